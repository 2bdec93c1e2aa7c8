//! How a node's pods would be moved, and which of them can go next.

use std::sync::Arc;

use holdfast_model::{Map, Pod, Uid};
use holdfast_protocol::Settings;

use super::unremovable::{BlockingPodReason, UnremovableReason};
use crate::autoscaler::stock;
use crate::disruption::{Assessor, MAX_BATCH, Method, Objection, Plan};

/// The plans for the pods that a drain would evict.
pub(crate) struct DrainPlan {
    plans: Map<Uid, Plan>,
    /// The pods that are evicted without regard to the other replicas of their workload.
    unpaced: Vec<Uid>,
    /// Set if a pod must run to completion first. The node's timer runs meanwhile.
    pub(super) unfinished: Option<UnremovableReason>,
}

/// The pods whose turn has come, and what each of the others waits for.
#[derive(Default)]
pub(super) struct EvictionBatch {
    pub(super) plans: Vec<Plan>,
    pub(super) waiting: Vec<(Arc<Pod>, Objection)>,
}

pub(super) fn kept_by(pod: &Pod, objection: Objection) -> UnremovableReason {
    BlockingPodReason::Objection(objection).of(pod)
}

impl DrainPlan {
    pub(super) fn of(
        assessor: &mut Assessor<'_>,
        settings: &Settings,
        pods: &[Arc<Pod>],
    ) -> Result<Self, UnremovableReason> {
        let mut drain_plan = Self { plans: Map::default(), unpaced: Vec::new(), unfinished: None };
        for pod in pods {
            let is_expendable = pod.priority() < settings.autoscaler.expendable_below;
            let is_assessed = settings.behaviour.autoscaler.assesses_disruptions;
            let plan = if !is_assessed {
                stock::eviction_plan(pod)
            } else if is_expendable {
                // An expendable pod needs no replacement.
                let plan = Plan { pod: pod.clone(), replacement: None, method: Method::Direct };
                assessor.check_pod(pod).map(|()| plan)
            } else {
                assessor.assess(pod, None)
            };
            match plan {
                Ok(plan) => drop(drain_plan.plans.insert(pod.uid().clone(), plan)),
                Err(objection) if objection.ends_with_completion() => {
                    drain_plan.unfinished.get_or_insert_with(|| kept_by(pod, objection));
                }
                Err(objection) => return Err(kept_by(pod, objection)),
            }
            drain_plan.unpaced.extend((is_expendable || !is_assessed).then(|| pod.uid().clone()));
        }
        Ok(drain_plan)
    }

    pub(super) fn plan_for(&self, pod: &Pod) -> Option<&Plan> {
        self.plans.get(pod.uid())
    }

    /// Fails if some workload could not spare even one pod, so that a drain would only stand and wait.
    pub(super) fn check_replicas(&self, assessor: &mut Assessor<'_>) -> Result<(), UnremovableReason> {
        let mut paced =
            self.plans.values().map(|plan| &plan.pod).filter(|pod| !self.unpaced.contains(pod.uid()));
        paced.try_for_each(|pod| {
            assessor.check_replicas(pod, MAX_BATCH).map_err(|objection| kept_by(pod, objection))
        })
    }

    /// The pods to evict next, at most `room` of them.
    pub(super) fn next_batch(self, assessor: &mut Assessor<'_>, room: usize) -> EvictionBatch {
        let mut batch = EvictionBatch::default();
        for plan in self.plans.into_values() {
            if batch.plans.len() == room {
                break;
            }
            let is_paced = !self.unpaced.contains(plan.pod.uid());
            let turn = if is_paced { assessor.take_turn(&plan.pod, MAX_BATCH) } else { Ok(()) };
            match turn {
                Ok(()) => batch.plans.push(plan),
                Err(objection) => batch.waiting.push((plan.pod, objection)),
            }
        }
        batch
    }
}
