//! The status of PodDisruptionBudgets.

use std::sync::Arc;

use holdfast_model::{
    Budget, BudgetRule, BudgetStatus, Change, IntOrPercent, Key, Map, Meta, Object, Owner, Pod, Time,
    Workload,
};

use super::{Actor, Context, PodTransition, Task};

/// The disruption controller, which keeps the status of each budget up to date.
#[derive(Default)]
pub(crate) struct DisruptionController {
    /// By budget, from its first sync.
    tallies: Map<Key, Tally>,
}

/// The pods that a budget selects, kept so that a change to one costs no pass over the others.
#[derive(Default)]
struct Tally {
    pods: usize,
    healthy: usize,
    /// For each of their owners, one of its pods and their number.
    owners: Map<Owner, (Arc<Pod>, usize)>,
}

fn is_healthy(pod: &Pod) -> bool {
    pod.is_ready() && !pod.is_terminating()
}

impl Tally {
    fn count(&mut self, pod: &Arc<Pod>, delta: isize) {
        self.pods = self.pods.saturating_add_signed(delta);
        self.healthy = self.healthy.saturating_add_signed(if is_healthy(pod) { delta } else { 0 });
        if let Some(owner) = &pod.meta.owner {
            let (_, count) = self.owners.entry(owner.clone()).or_insert_with(|| (pod.clone(), 0));
            *count = count.saturating_add_signed(delta);
            if *count == 0 {
                self.owners.swap_remove(owner);
            }
        }
    }
}

impl Actor for DisruptionController {
    type Key = Key;

    fn on_start(&mut self, cx: &mut Context, object: &Object) {
        if let Object::Budget(budget) = object {
            cx.wake(Task::Budget(budget.meta.key.clone()));
        }
    }

    fn on_change(&mut self, cx: &mut Context, change: &Change, _: ()) {
        match change.latest() {
            Some(Object::Workload(workload)) => wake_budgets_over(cx, workload),
            Some(Object::Budget(budget)) => {
                let (before, after) = change.of::<Budget>();
                if before.map(|old| &old.selector) != after.map(|new| &new.selector) {
                    self.tallies.swap_remove(&budget.meta.key);
                }
                cx.wake(Task::Budget(budget.meta.key.clone()));
            }
            Some(Object::Pod(_)) if !self.tallies.is_empty() => {
                let (before, after) = change.of::<Pod>();
                let [old, new] = [before, after]
                    .map(|pod| pod.map(|pod| (is_healthy(pod), &pod.meta.labels, &pod.meta.owner)));
                let counted = before.map(|pod| (pod, -1)).into_iter().chain(after.map(|pod| (pod, 1)));
                for (pod, delta) in counted.filter(|_| old != new) {
                    for budget in cx.api.store().budgets_of(pod) {
                        self.tallies
                            .get_mut(&budget.meta.key)
                            .into_iter()
                            .for_each(|tally| tally.count(pod, delta));
                    }
                }
            }
            _ => {}
        }
    }

    fn after_pod_transition(&mut self, cx: &mut Context, change: &PodTransition<'_>) {
        change.before.into_iter().chain(change.after).for_each(|pod| wake_budgets_of(cx, pod));
    }

    fn sync(&mut self, cx: &mut Context, key: &Key, _: ()) -> Option<Time> {
        let budget = cx.api.store().get::<Budget>(key)?;
        let selected = || cx.api.store().pods_selected(&key.namespace, &budget.selector);
        let Tally { pods, healthy, ref owners } = *self.tallies.entry(key.clone()).or_insert_with(|| {
            let mut tally = Tally::default();
            selected().into_iter().for_each(|pod| tally.count(pod, 1));
            tally
        });
        debug_assert_eq!(
            [pods, healthy],
            [selected().len(), selected().iter().filter(|pod| is_healthy(pod)).count()]
        );
        let one_of_each: Vec<&Arc<Pod>> = owners.values().map(|(pod, _)| pod).collect();
        let failure = budget.status.failure.clone();
        let (expected, desired) = match budget.rule {
            _ if failure.is_some() => (0, 0),
            None => (0, 0),
            Some(BudgetRule::MinAvailable(IntOrPercent::Count(count))) => (pods, count as usize),
            Some(rule) => scale_of(cx, &one_of_each).map_or((0, 0), |scale| (scale, rule.desired(scale))),
        };
        let allowed = if expected == 0 { 0 } else { healthy.saturating_sub(desired) };
        let status = BudgetStatus {
            current: true,
            allowed,
            healthy,
            desired,
            expected,
            failure,
            disrupted: Vec::new(),
        };
        if status != budget.status {
            cx.api.put(Budget { status, ..Budget::clone(budget) });
        }
        None
    }
}

/// The replicas of the pods' owners, all together. `None` if an owner has no scale, in which case
/// the real controller allows no disruption. Pods without an owner are left out.
pub(super) fn scale_of(cx: &Context, pods: &[&Arc<Pod>]) -> Option<usize> {
    let store = cx.api.store();
    let mut scales = Map::default();
    for pod in pods.iter().filter(|pod| pod.meta.owner.is_some()) {
        let nearest = store.owner_of(&pod.meta).filter(|owner| owner.kind().has_replicas())?;
        let owner = store.owner_of(&nearest.meta).unwrap_or(nearest);
        // The controller knows a real ReplicaSet's or StatefulSet's replicas, whoever owns that.
        if nearest.template.is_guessed && !cx.premises.has_scale(owner) {
            return None;
        }
        // It looks past a ReplicaSet only to a real Deployment.
        let owner = if owner.stands_in_for().is_some() { nearest } else { owner };
        scales.insert(&owner.meta.uid, owner.wanted());
    }
    Some(scales.values().sum())
}

/// A budget can depend on a workload's scale.
pub(super) fn wake_budgets_over(cx: &mut Context, workload: &Workload) {
    let meta = Meta { labels: workload.template.labels.clone(), ..Meta::named(workload.meta.key.clone()) };
    wake_budgets_of(cx, &Pod { meta, ..Pod::default() });
}

fn wake_budgets_of(cx: &mut Context, pod: &Pod) {
    cx.wake_all(cx.api.store().budgets_of(pod).map(|budget| Task::Budget(budget.meta.key.clone())).collect());
}
