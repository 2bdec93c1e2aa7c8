//! One node's victims as kube-scheduler 1.34 chooses them: remove all lower-priority pods, then put back
//! those that fit. holdfast also falls back on this when its own search is cut short.

use std::cmp::Reverse;
use std::sync::Arc;

use holdfast_model::{Pod, Time};
use holdfast_placement::{Fit, NodeId, Occupancy, PodInfo, Trial};

use crate::gate::Allowances;
use crate::scheduler::attempt::Attempt;

/// The node's lower-priority pods, including those that are terminating.
pub(in crate::scheduler) fn lower_priority_pods<'e>(
    trial: &Trial<'e>,
    fit: &Fit<'e>,
    node: NodeId,
) -> Vec<Arc<Pod>> {
    (trial.node_info(node).pods.iter())
        .filter(|pod_info| is_lower_priority(pod_info, fit))
        .map(|pod_info| pod_info.pod.clone())
        .collect()
}

/// Sorts the most important pod first: by priority, then the oldest.
pub(in crate::scheduler) fn importance(pod: &Pod) -> (Reverse<i32>, Time) {
    (Reverse(pod.priority()), pod.status.started.unwrap_or(Time::from_millis(i64::MAX)))
}

/// The victims among `lower_priority`, and how many of them count as violating a budget.
pub(in crate::scheduler) fn victims_on<'e>(
    attempt: &Attempt<'_>,
    trial: &mut Trial<'e>,
    fit: &Fit<'e>,
    node: NodeId,
    mut lower_priority: Vec<Arc<Pod>>,
    allowances: &mut Allowances<'_>,
) -> Option<(Vec<Arc<Pod>>, usize)> {
    lower_priority.sort_by_key(|pod| (importance(pod), pod.meta.key.clone()));
    let overdrafts = allowances.overdrafts(trial.store(), &lower_priority);
    let mut pods: Vec<(bool, &Arc<Pod>)> =
        overdrafts.iter().map(|overdrawn| !overdrawn.is_empty()).zip(&lower_priority).collect();
    pods.sort_by_key(|(violates, _)| !violates);

    let fits = |trial: &mut Trial<'e>| {
        if attempt.behaviour().nominees_count_on_all_nodes {
            trial.fits(fit, node)
        } else {
            attempt.fits_with_nominated_pods(trial, fit, node)
        }
    };
    trial.without(lower_priority.iter().map(|pod| pod.uid()), |trial| {
        fits(trial).then_some(())?;
        pods.retain(|(_, pod)| {
            trial.place(pod, node);
            let is_victim = !fits(trial);
            if is_victim {
                trial.remove(pod.uid());
            }
            is_victim
        });
        let violations = pods.iter().filter(|(violates, _)| *violates).count();
        Some((pods.iter().map(|(_, pod)| Arc::clone(pod)).collect(), violations))
    })
}

/// Whether the pod has a lower priority than the preemptor, and is more than a reservation.
pub(super) fn is_lower_priority(pod_info: &PodInfo, preemptor: &Fit<'_>) -> bool {
    pod_info.occupancy != Occupancy::Held && pod_info.pod.priority() < preemptor.pod.priority()
}
