//! The status of a pod in words.

use holdfast_model::{Phase, Pod};

use super::Cluster;

/// Why a pod is Pending, why it failed, or what holds its eviction.
pub(crate) fn explain_status(pod: &Pod, cluster: &Cluster) -> Option<String> {
    let (spec, is_served) = (&pod.spec, cluster.cx.premises.serves(&pod.spec.scheduler));
    match (pod.status.phase, &pod.node) {
        (Phase::Failed, _) => {
            let failure = pod.status.failure.as_ref().filter(|failure| !failure.reason.is_empty())?;
            Some(format!("{}: {}", failure.reason, failure.message))
        }
        (Phase::Pending, Some(node)) => Some(match cluster.attachments.attached_elsewhere(&pod.meta.key) {
            Some((claim, other)) => format!(
                "Multi-Attach error on {node}: the ReadWriteOnce volume of claim {} is in use on {other}",
                claim.name
            ),
            None if cluster.hosts.holds_up(pod) => {
                format!("bound to {node}, where its start waits for systemd")
            }
            None => format!("bound to {node}, where its containers have not started"),
        }),
        (Phase::Pending, None) if spec.gates.is_empty() && !is_served => {
            Some(format!("it waits for scheduler {}, which is not simulated", spec.scheduler))
        }
        (Phase::Pending, None) => {
            pod.why_unbound().or(Some("the scheduler has not come to it yet".to_owned()))
        }
        _ => pod.status.eviction_hold.as_ref().map(|hold| hold.message.to_string()),
    }
}
