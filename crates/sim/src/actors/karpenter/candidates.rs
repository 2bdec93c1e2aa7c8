//! The nodes that Karpenter may disrupt, and what that would cost.

use std::sync::Arc;

use holdfast_model::catalog::Price;
use holdfast_model::karpenter::{Consolidation, ConsolidationPolicy, NodeClaim, NodePool};
use holdfast_model::{Key, Name, Node, Pod, Store, Time};
use holdfast_placement::capacity::Fleet;

use super::provisioning::is_reschedulable;
use super::{Context, Karpenter, catalog, emit_event};

/// A node that nothing keeps from drifting away.
#[derive(Clone)]
pub(super) struct Candidate {
    pub(super) claim: Arc<NodeClaim>,
    pub(super) node: Arc<Node>,
    pub(super) pool: Arc<NodePool>,
    pub(super) price: Price,
    /// 1, and more for each pod that would have to move.
    pub(super) cost: f64,
    /// Set once its `consolidateAfter` has passed, unless a pod keeps it.
    pub(super) consolidation: Option<Consolidation>,
}

/// What keeps a node, in Karpenter's words.
#[derive(Debug, thiserror::Error)]
enum Blocker {
    #[error("disruption is blocked through the \"karpenter.sh/do-not-disrupt\" annotation")]
    Node,
    #[error("pod {0} has the \"karpenter.sh/do-not-disrupt\" annotation")]
    Pod(Key),
    #[error("PodDisruptionBudget {0} prevents pod evictions")]
    Budget(Key),
}

impl Candidate {
    pub(super) fn name(&self) -> &Name {
        self.node.meta.name()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.cost <= 1.0
    }
}

fn eviction_cost(pod: &Pod) -> f64 {
    (1.0 + f64::from(pod.deletion_cost) / f64::from(1 << 27) + f64::from(pod.priority()) / f64::from(1 << 25))
        .clamp(0.0, 10.0)
}

fn blocker(store: &Store, now: Time, pod: &Pod) -> Option<Blocker> {
    let budgets = Vec::from_iter(store.budgets_of(pod).filter(|_| pod.is_active() && !pod.mirror));
    let is_spent = |budget: &&&Arc<holdfast_model::Budget>| {
        budgets.len() > 1
            || (budget.status.allowed == 0 && !budget.lets_go_freely(pod, budget.status.healthy))
    };
    let by_budget = || budgets.iter().find(is_spent).map(|budget| Blocker::Budget(budget.meta.key.clone()));
    pod.blocks_disruption(now).then(|| Blocker::Pod(pod.meta.key.clone())).or_else(by_budget)
}

impl Karpenter {
    /// Also returns when time alone next adds one.
    pub(super) fn candidates(&mut self, cx: &mut Context, fleet: &Fleet) -> (Vec<Candidate>, Option<Time>) {
        let (now, catalog) = (cx.now(), catalog(cx.api.store()));
        let (mut candidates, mut timers) = (Vec::new(), Vec::new());
        for machine in fleet.machines().filter(|machine| machine.is_initialized() && !machine.is_leaving()) {
            let (store, claim) = (cx.api.store(), machine.claim.clone());
            let pool =
                claim.pool().and_then(|name| store.named::<NodePool>(name)).filter(|pool| !pool.is_static);
            let Some((node, pool)) = machine.node.clone().zip(pool.cloned()) else { continue };
            let name = node.meta.name();
            let nominated_until = self.nominated.get(name).copied().filter(|until| now < *until);
            let quiet_since =
                self.last_pod_event.get(name).copied().or(claim.meta.created).unwrap_or_default();
            let is_holdfasts =
                cx.api.settings().behaviour.runs_holdfast && pool.planned_by_holdfast(&catalog, true).is_ok();
            let own = pool.consolidation.filter(|_| !is_holdfasts).and_then(|own| {
                match cx.premises.spared.get(name) {
                    Some(may_go) => {
                        may_go.then_some(Consolidation { policy: ConsolidationPolicy::WhenEmpty, ..own })
                    }
                    None => Some(own),
                }
            });
            if own.is_none() && claim.drift.is_none() {
                continue;
            }
            let due = own.map(|consolidation| quiet_since + consolidation.after);
            let pods = || cx.api.unfinished_pods_on(name);
            timers.extend([nominated_until, due, pool.next_budget_change(now)]);
            timers.extend(pods().map(|pod| pod.disruptable_from()));
            let blocker = node
                .do_not_disrupt
                .then_some(Blocker::Node)
                .or_else(|| pods().find_map(|pod| blocker(store, now, pod)));
            let cost =
                1.0 + pods().filter(|pod| is_reschedulable(pod)).map(|pod| eviction_cost(pod)).sum::<f64>();
            // A node's deadline overrides its pods, so drift does not wait for them.
            let may_drift =
                !node.do_not_disrupt && claim.spec.termination_grace.is_some() && claim.drift.is_some();
            match &blocker {
                Some(blocker) => self.keep(cx, &node, "DisruptionBlocked", blocker.to_string()),
                None => _ = self.kept.swap_remove(name),
            }
            if nominated_until.is_none() && (blocker.is_none() || may_drift) {
                let price = catalog
                    .price_of(&node.meta.labels)
                    .or_else(|| (!catalog.has_prices()).then(|| Price::estimate(node.size())));
                let consolidation = own.filter(|_| blocker.is_none() && due <= Some(now));
                candidates.push(Candidate {
                    claim,
                    node,
                    pool,
                    price: price.unwrap_or_default(),
                    cost,
                    consolidation,
                });
            }
        }
        (candidates, timers.into_iter().flatten().filter(|at| now < *at).min())
    }

    fn keep(&mut self, cx: &mut Context, node: &Node, reason: &'static str, message: String) {
        if self.kept.get(node.meta.name()) != Some(&message) {
            emit_event(cx, node.reference(), reason, &message);
            self.kept.insert(node.meta.name().clone(), message);
        }
    }
}
