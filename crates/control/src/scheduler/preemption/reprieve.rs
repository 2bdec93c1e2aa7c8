//! One node's victims as kube-scheduler 1.34 chooses them: remove all lower-priority pods, then put back
//! those that fit. holdfast also falls back on this when its own search is cut short.

use std::cmp::Reverse;
use std::sync::Arc;

use holdfast_model::{Key, Pod, Time};
use holdfast_placement::{NodeId, Occupancy, PodInfo, Trial};

use crate::gate::Allowances;
use crate::scheduler::attempt::Attempt;
use crate::view::pods_where;

/// The pods that could not be put back, and how many of them count as violating a budget.
pub(in crate::scheduler) struct Victims {
    pub(in crate::scheduler) pods: Vec<Arc<Pod>>,
    pub(in crate::scheduler) violations: usize,
}

/// Sorts the most important pod first: by priority, then the oldest, then by name.
pub(super) fn importance(pod: &Pod) -> (Reverse<i32>, Time, &Key) {
    (Reverse(pod.priority()), pod.status.started.unwrap_or(Time::from_millis(i64::MAX)), &pod.meta.key)
}

impl<'e> Attempt<'_, 'e> {
    /// Whether the pod has a lower priority than the preemptor, and is more than a reservation.
    pub(super) fn outranks(&self, other: &PodInfo) -> bool {
        other.occupancy != Occupancy::Held && other.pod.priority() < self.pod().priority()
    }

    /// The node's lower-priority pods, including those that are terminating.
    pub(in crate::scheduler) fn lower_priority_pods(&self, trial: &Trial<'e>, node: NodeId) -> Vec<Arc<Pod>> {
        pods_where(trial.node_info(node), |other| self.outranks(other))
    }

    /// The victims among `lower_priority`.
    pub(in crate::scheduler) fn reprieve(
        &self,
        trial: &mut Trial<'e>,
        node: NodeId,
        mut lower_priority: Vec<Arc<Pod>>,
        allowances: &mut Allowances<'_>,
    ) -> Option<Victims> {
        lower_priority.sort_by(|a, b| importance(a).cmp(&importance(b)));
        let overdrafts = allowances.overdrafts(trial.store(), &lower_priority);
        let mut pods: Vec<_> = overdrafts.iter().map(|keys| !keys.is_empty()).zip(&lower_priority).collect();
        pods.sort_by_key(|(violates, _)| !violates);

        let fits = |trial: &mut Trial<'e>| {
            if self.behaviour().nominees_count_on_all_nodes {
                trial.fits(self.prepared, node)
            } else {
                self.fits_with_nominated_pods(trial, node)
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
            Some(Victims { pods: pods.iter().map(|(_, pod)| Arc::clone(pod)).collect(), violations })
        })
    }
}
