//! Drains a node that we have chosen to remove. Each batch of evictions is first reserved under the
//! DisruptionLimit.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{Name, Pod, ReleasePurpose};
use holdfast_protocol::EvictionAnswer;

use super::ScaleDown;
use super::drain_plan::{DrainPlan, EvictionBatch, kept_by};
use super::node_state::LimitReservation;
use super::removal::AbortReason;
use super::step::{RETRY_AFTER, RemovalStep};
use super::unremovable::UnremovableReason;
use crate::autoscaler::cluster_state::ClusterState;
use crate::context::LoopContext;
use crate::disruption::{Assessor, Objection, Plan, start_timeout, surge};
use crate::gate;
use crate::gate::{LimitWait, Requester};

/// A reservation is used within this time, or made again. The gate refunds one that is much older.
const RESERVATION_LASTS: Duration = Duration::from_secs(15);

impl RemovalStep<'_> {
    pub(super) fn drain(&mut self, pods: &[Arc<Pod>]) -> Result<(), AbortReason> {
        let now = self.context.now;
        if matches!(self.state.progress.reservation, Some(LimitReservation::Asked(_)))
            || !self.has_come(self.state.progress.next_evictions)
        {
            return Ok(());
        }
        let batch = self.next_batch(pods)?;
        if batch.is_empty() {
            self.state.progress.next_evictions = now + RETRY_AFTER;
            self.cluster.schedule.next_poll.set(now + RETRY_AFTER);
            return Ok(());
        }
        if !self.is_checked() {
            return Ok(());
        }
        self.check_volumes()?;
        if self.waits_for_its_group()? {
            return Ok(());
        }

        let victims: Vec<Arc<Pod>> =
            batch.iter().filter(|plan| !plan.begins_surge()).map(|plan| plan.pod.clone()).collect();
        let is_reserved = |pod: &Arc<Pod>| matches!(&self.state.progress.reservation, Some(LimitReservation::Made(pods, at)) if pods.contains(pod.uid()) && now < *at + RESERVATION_LASTS);
        if self.context.settings.behaviour.autoscaler.obeys_disruption_limit
            && !victims.iter().all(is_reserved)
        {
            self.state.progress.reservation =
                Some(LimitReservation::Asked(victims.iter().map(|pod| pod.uid().clone()).collect()));
            gate::ask_for_drain(self.context, Requester::Drain(self.node.meta.name().clone()), &victims);
            return Ok(());
        }
        for plan in batch {
            if plan.begins_surge() {
                surge::release(self.context, &plan.pod, ReleasePurpose::ScaleDown);
            } else {
                self.send_eviction(&plan.pod, &plan.method);
            }
        }
        let progress = &mut self.state.progress;
        (progress.check, progress.reservation, progress.next_evictions) = (None, None, now + RETRY_AFTER);
        Ok(())
    }

    /// The pods that can be evicted now. If there are none, records how long the drain may wait.
    fn next_batch(&mut self, pods: &[Arc<Pod>]) -> Result<Vec<Plan>, AbortReason> {
        let (now, context) = (self.context.now, &*self.context);
        let free: Vec<Arc<Pod>> =
            pods.iter().filter(|pod| pod.node.is_some() && self.is_free_to_evict(pod)).cloned().collect();
        let on_node = context.view.engine.pods_on(self.node.meta.name());
        let is_settling =
            free.len() < pods.len() || on_node.iter().any(|pod_info| pod_info.pod.is_terminating());
        let mut assessor = Assessor::of(context);
        let drain_plan = match DrainPlan::of(&mut assessor, &context.settings, &free) {
            Ok(DrainPlan { unfinished: Some(reason), .. }) => return Err(AbortReason::Held(reason)),
            Ok(drain_plan) => drain_plan,
            // A pod that is stopping still counts against its quota.
            Err(_) if is_settling => return Ok(Vec::new()),
            Err(reason) => return Err(AbortReason::Needed(reason)),
        };
        let room = if context.settings.behaviour.autoscaler.obeys_disruption_limit {
            context.gate.room_for(now, context.view.store(), &free)
        } else {
            Ok(free.len())
        };
        let progress = &mut self.state.progress;
        let EvictionBatch { plans, waiting } = match room {
            Ok(room) => drain_plan.next_batch(&mut assessor, room),
            Err(LimitWait::Spent { until: Some(until), .. }) => {
                progress.waits_until = until + RETRY_AFTER * 2;
                return Ok(Vec::new());
            }
            Err(wait) => {
                return Err(AbortReason::Held(UnremovableReason::DisruptionLimit { pods: free.len(), wait }));
            }
        };
        if !plans.is_empty() {
            if now < std::mem::take(&mut progress.waits_until) {
                progress.advanced.0 = now;
            }
            return Ok(plans);
        }
        let has_begun = pods.len() < progress.expected.len();
        for (pod, objection) in waiting {
            // If the drain has evicted nothing yet, none of its replacements will refill a budget.
            if has_begun || !matches!(objection, Objection::Budgets(_)) {
                let due =
                    objection.until().unwrap_or_default().max(progress.advanced.0 + start_timeout(&pod));
                progress.waits_until = progress.waits_until.max(due + RETRY_AFTER);
            }
            progress.refusal = Some(kept_by(&pod, objection).to_string());
        }
        Ok(Vec::new())
    }
}

impl ScaleDown {
    /// Handles the gate's answer to a reservation.
    pub(crate) fn on_reservation(
        &mut self,
        cluster: &mut ClusterState,
        context: &LoopContext,
        node: &Name,
        answer: EvictionAnswer,
    ) {
        let Some(progress) = self.node_states.get_mut(node).map(|state| &mut state.progress) else {
            return;
        };
        let Some(LimitReservation::Asked(pods)) = progress.reservation.take() else { return };
        cluster.schedule.next_poll.set(context.now);
        let refusal = match answer {
            EvictionAnswer::Granted => {
                return progress.reservation = Some(LimitReservation::Made(pods, context.now));
            }
            EvictionAnswer::Refused(why) => why,
            EvictionAnswer::LetThrough => "the DisruptionLimit could not be written".to_owned(),
        };
        (progress.refusal, progress.next_evictions) = (Some(refusal), context.now + RETRY_AFTER);
    }
}
