use holdfast_model::{Budget, Kind};

use super::Rule;
use crate::check::cluster::{App, Cluster};
use crate::check::hazard::Hazard;

pub(super) const RULE: Rule = Rule {
    id: "budget-selects-nothing",
    title: "A PodDisruptionBudget covers no pod",
    help: "A budget whose selector or namespace does not match its workload protects nothing, and a drain \
           may then evict all replicas at once. Correct the selector, or delete the budget.",
    judge,
};

pub(super) fn idle_budgets(cluster: &Cluster) -> impl Iterator<Item = &Budget> {
    cluster.budgets.iter().filter(|(_, covered)| covered.is_empty()).map(|(budget, _)| &**budget)
}

/// An operator's pods can have labels that its resource does not show. A dump would have those pods.
pub(super) fn may_select_unseen_pods(cluster: &Cluster, budget: &Budget) -> bool {
    let is_operated = |app: &App| {
        let custom = app.workload.as_ref().and_then(|workload| workload.stands_in_for());
        app.key.namespace == *budget.meta.namespace()
            && custom.is_some_and(|owner| owner.uid.is_empty())
            && app.workload.iter().all(|workload| workload.kind() != Kind::Deployment)
    };
    budget.status.expected == 0 && (!cluster.unknown_kinds.is_empty() || cluster.apps.iter().any(is_operated))
}

fn judge(cluster: &Cluster) -> Vec<Hazard> {
    let idle = idle_budgets(cluster)
        .filter(|budget| !cluster.apps.is_empty() && !may_select_unseen_pods(cluster, budget));
    idle.map(|budget| {
        cluster.sources.about(Kind::PodDisruptionBudget, &budget.meta.key).warning(
            "It selects no pod and no pod template in the input, so it protects nothing",
            "Match its selector and namespace to the workload's pods, or delete it",
        )
    })
    .collect()
}
