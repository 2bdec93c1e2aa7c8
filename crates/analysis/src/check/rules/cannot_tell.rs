use holdfast_model::Kind;
use holdfast_model::text::some_of;

use super::Rule;
use super::budget_selects_nothing::{idle_budgets, may_select_unseen_pods};
use crate::check::cluster::Cluster;
use crate::check::hazard::{Hazard, ObjectRef};

pub(super) const RULE: Rule = Rule {
    id: "cannot-tell",
    title: "The input does not tell enough to judge an object",
    help: "A budget may be meant for pods that an operator makes, and that no manifest shows. Check a snapshot \
           of the cluster, which has those pods.",
    judge,
};

fn judge(cluster: &Cluster) -> Vec<Hazard> {
    let makers = if cluster.unknown_kinds.is_empty() {
        "an operator".to_owned()
    } else {
        some_of(&cluster.unknown_kinds)
    };
    let unjudged = idle_budgets(cluster).filter(|budget| may_select_unseen_pods(cluster, budget));
    let hazard = |key| {
        cluster.sources.about(Kind::PodDisruptionBudget, key).warning(
            format!("It selects no pod that the input shows, but {makers} may make such pods, so it may block drains"),
            "Check a snapshot of the running cluster, or add the pods",
        )
    };
    let unlisted = [Kind::Pod, Kind::Node, Kind::PodDisruptionBudget]
        .into_iter()
        .filter(|kind| cluster.forbidden.contains(kind));
    let gap = |kind: Kind| {
        let message = format!(
            "Whatever made the input did not or may not list {}, so their hazards are not found",
            kind.plural()
        );
        ObjectRef::cluster()
            .warning(message, format!("Add `kubectl get {} -A -o json`", kind.plural()))
            .cluster_wide()
    };
    unjudged.map(|budget| hazard(&budget.meta.key)).chain(unlisted.map(gap)).collect()
}
