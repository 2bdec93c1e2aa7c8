//! What is left of each PodDisruptionBudget.

use std::sync::Arc;

use holdfast_model::{Budget, Key, Map, Pod, Store};
use holdfast_protocol::behaviour::gate::BudgetCounting;

use super::Gate;

/// The budgets as they stand for one decision, each worked out when it is first needed.
pub(crate) struct Allowances<'a> {
    gate: &'a Gate,
    counting: BudgetCounting,
    known: Map<Key, Allowance>,
}

/// How many more disruptions one budget allows, and how many of its pods are healthy.
struct Allowance {
    left: usize,
    healthy: usize,
}

/// Whether kube-scheduler overlooks that the budget selects the pod.
pub(crate) fn is_ignored_by_scheduler(budget: &Budget, pod: &Pod) -> bool {
    let is_disrupted =
        !budget.status.disrupted.is_empty() && budget.status.disrupted.contains(pod.meta.name());
    is_disrupted || budget.selector.is_empty() || pod.meta.labels.is_empty()
}

impl<'a> Allowances<'a> {
    pub(crate) fn new(gate: &'a Gate, counting: BudgetCounting) -> Self {
        Self { gate, counting, known: Map::default() }
    }

    /// The budgets that terminating the pod would count against, as indices for `left`.
    pub(crate) fn drawn_on_by(&mut self, store: &Store, pod: &Pod) -> Vec<usize> {
        store.budgets_of(pod).filter_map(|budget| self.drawn_on(store, budget, pod)).collect()
    }

    /// The same for one budget that selects the pod.
    pub(crate) fn drawn_on(&mut self, store: &Store, budget: &Budget, pod: &Pod) -> Option<usize> {
        let index = self.known.get_index_of(&budget.meta.key).unwrap_or_else(|| {
            let allowance = self.compute(store, budget);
            self.known.insert_full(budget.meta.key.clone(), allowance).0
        });
        let is_exempt = match self.counting {
            BudgetCounting::Live => {
                budget.status.disrupted.contains(pod.meta.name())
                    || budget.lets_go_freely(pod, self.known[index].healthy)
            }
            BudgetCounting::Status => is_ignored_by_scheduler(budget, pod),
        };
        (!is_exempt).then_some(index)
    }

    pub(crate) fn left(&self, budget: usize) -> usize {
        self.known[budget].left
    }

    /// For each victim in order, the budgets that its termination would violate.
    pub(crate) fn overdrafts(&mut self, store: &Store, victims: &[Arc<Pod>]) -> Vec<Vec<Key>> {
        let mut spent: Map<usize, usize> = Map::default();
        let overdrawn_by = |victim: &Arc<Pod>| {
            let drawn_on = self.drawn_on_by(store, victim).into_iter();
            let overdrawn = drawn_on.filter_map(|budget| {
                let (spent, (key, allowance)) =
                    (spent.entry(budget).or_default(), self.known.get_index(budget)?);
                *spent += 1;
                (*spent > allowance.left).then(|| key.clone())
            });
            overdrawn.collect()
        };
        victims.iter().map(overdrawn_by).collect()
    }

    /// A budget's status lags behind our own terminations. Counting the healthy pods ourselves
    /// covers that lag, counts no pod twice, and needs no memory across a restart.
    fn compute(&self, store: &Store, budget: &Budget) -> Allowance {
        let status = &budget.status;
        if self.counting == BudgetCounting::Status {
            return Allowance { left: status.allowed, healthy: status.healthy };
        }
        let is_healthy = |pod: &Pod| {
            pod.is_ready()
                && pod.is_active()
                && !self.gate.is_condemned(pod.uid())
                && !status.disrupted.contains(pod.meta.name())
        };
        let pods = store.pods_selected(budget.meta.namespace(), &budget.selector);
        let healthy = pods.into_iter().filter(|pod| is_healthy(pod)).count();
        let left = status.allowed.min(healthy.saturating_sub(status.desired));
        Allowance { left: if status.current { left } else { 0 }, healthy }
    }
}
