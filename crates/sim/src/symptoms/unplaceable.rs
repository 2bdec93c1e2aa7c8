//! Pods that have room, and that their own rules about other pods keep off every node.

use std::time::Duration;

use holdfast_model::text::counted;
use holdfast_model::{Kind, Map, Pod, Time};
use holdfast_protocol::{Finding, Rule};

use crate::actors::Cluster;

/// Longer than a rollout's old pod takes to go, or a new node to come.
const LONG_WAIT: Duration = Duration::from_secs(10 * 60);

/// The scheduler's words for a rule that conflicts with where other pods are.
const CONFLICTS: [(&str, &str); 2] = [
    ("didn't match pod topology spread constraints", "topology spread constraints"),
    ("anti-affinity rules", "pod anti-affinity"),
];
/// The scheduler's words for a node that might do, with more room or in better health.
const SHORTAGES: [&str; 5] =
    ["Insufficient", "Too many", "unschedulable", "node.kubernetes.io/", "free ports"];

pub(super) fn findings(cluster: &Cluster, end: Time) -> impl Iterator<Item = Finding> {
    let store = cluster.store();
    let has_waited = |pod: &Pod| pod.meta.created.is_some_and(|created| created + LONG_WAIT <= end);
    // Stand-ins say nothing of the nodes that there really are.
    let pods = (!cluster.cx.premises.has_stand_in_nodes).then(|| store.all::<Pod>()).into_iter().flatten();
    let mut stuck: Map<_, (usize, &str)> = Map::default();
    for pod in pods.filter(|pod| pod.node.is_none() && pod.is_active() && has_waited(pod)) {
        let Some(detail) = &pod.scheduling.unscheduled else { continue };
        let verdict = detail.message.split(" preemption:").next().unwrap_or_default();
        let conflict = CONFLICTS.iter().find(|(words, _)| verdict.contains(words));
        if let Some((_, rules)) = conflict
            && !SHORTAGES.iter().any(|words| verdict.contains(words))
        {
            let owner = cluster.cx.top_owner(Kind::Pod, &pod.meta);
            stuck.entry((pod.meta.namespace(), owner)).or_insert((0, rules)).0 += 1;
        }
    }
    stuck.into_iter().map(|((_, owner), (count, rules))| {
let pods = counted(count, "pod");
let message = format!(
"{owner} has {pods} that can never be scheduled on these nodes: there is room, but no node satisfies its {rules}"
);
Finding::warning(Rule::ConstraintsUnsatisfiable, owner, message)
})
}
