//! The status of PodDisruptionBudgets.

use std::sync::Arc;

use holdfast_model::{
    Budget, BudgetRule, BudgetStatus, Change, IntOrPercent, Key, Map, Meta, Object, Pod, Time, Workload,
};

use super::{Actor, Context, PodTransition, Task};

/// The disruption controller, which keeps the status of each budget up to date.
#[derive(Default)]
pub(crate) struct DisruptionController {}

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
            Some(Object::Budget(budget)) => cx.wake(Task::Budget(budget.meta.key.clone())),
            _ => {}
        }
    }

    fn after_pod_transition(&mut self, cx: &mut Context, change: &PodTransition<'_>) {
        change.before.into_iter().chain(change.after).for_each(|pod| wake_budgets_of(cx, pod));
    }

    fn sync(&mut self, cx: &mut Context, key: &Key, _: ()) -> Option<Time> {
        let budget = cx.api.store().get::<Budget>(key)?;
        let pods = cx.api.store().pods_selected(&key.namespace, &budget.selector);
        let healthy = pods.iter().filter(|pod| pod.is_ready() && !pod.is_terminating()).count();
        let failure = budget.status.failure.clone();
        let (expected, desired) = match budget.rule {
            _ if failure.is_some() => (0, 0),
            None => (0, 0),
            Some(BudgetRule::MinAvailable(IntOrPercent::Count(count))) => (pods.len(), count as usize),
            Some(rule) => scale_of(cx, &pods).map_or((0, 0), |scale| (scale, rule.desired(scale))),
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
