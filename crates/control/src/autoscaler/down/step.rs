//! Advances a removal: taint the node, let bindings land, drain it, and terminate its instance.
//!
//! Each step is worked out from the node and its pods, so the removal resumes after a restart.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::autoscaler::{Removal, RemovalPurpose};
use holdfast_model::{Name, Node, Pod, Set, Time, Uid, format_duration, well_known};
use holdfast_placement::PodInfo;
use holdfast_protocol::cloud::{Instance, NodeGroup};
use holdfast_protocol::{Action, Loop, Reply};

use super::ScaleDown;
use super::node_state::{NodeState, Recheck};
use super::removal::{AbortReason, cluster_wide_blocker};
use super::rules::{Utilization, check_volumes, local_volumes};
use super::unremovable::UnremovableReason;
use crate::autoscaler::cluster_state::ClusterState;
use crate::autoscaler::demand::{is_movable, overdue_at};
use crate::context::LoopContext;

/// A check that has passed is good for this long.
const CHECK_LASTS: Duration = Duration::from_secs(2);
/// However short `max-pod-eviction-time` is, the other steps get this long.
const MIN_STEP_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_DELETION_DELAY: Duration = Duration::from_secs(120);
pub(super) const RETRY_AFTER: Duration = Duration::from_secs(10);

/// One attempt to advance one removal. The node's state is out of `ScaleDown`'s map meanwhile.
pub(super) struct RemovalStep<'a> {
    pub(super) cluster: &'a mut ClusterState,
    pub(super) scale_down: &'a ScaleDown,
    /// The pods whose new node is still booting.
    pub(super) awaiting_nodes: &'a Set<Uid>,
    pub(super) context: &'a mut LoopContext,
    pub(super) state: &'a mut NodeState,
    pub(super) node: &'a Arc<Node>,
    pub(super) instance: &'a Instance,
    pub(super) removal: &'a Removal,
}

impl ScaleDown {
    pub(crate) fn advance_removal(
        &mut self,
        cluster: &mut ClusterState,
        awaiting_nodes: &Set<Uid>,
        context: &mut LoopContext,
        name: &Name,
    ) {
        let Some(node) = context.view.store().named::<Node>(name).cloned() else { return };
        let Some(mut state) = self.node_states.swap_remove(name) else { return };
        let mut outcome = Ok(());
        if let (Some(instance), Some(removal)) = (&state.instance.clone(), &state.note.removal.clone()) {
            let (scale_down, state, node) = (&*self, &mut state, &node);
            outcome =
                RemovalStep { cluster, scale_down, awaiting_nodes, context, state, node, instance, removal }
                    .take();
        }
        self.node_states.insert(name.clone(), state);
        if let Err(abort_reason) = outcome {
            self.abort_removal(cluster, context, name, abort_reason);
        }
    }

    /// Handles the end of a fresh read of the node's pods. `reply` is `None` if a change to the node ended it.
    pub(crate) fn on_pods_checked(&mut self, now: Time, node: &Name, reply: Option<&Reply>) {
        let is_asked = |state: &&mut NodeState| state.progress.check == Some(Recheck::Asked);
        let Some(state) = self.node_states.get_mut(node).filter(is_asked) else { return };
        state.progress.check = (reply == Some(&Reply::Done)).then_some(Recheck::PassedAt(now));
        if let Some(reply) = reply.filter(|reply| **reply != Reply::Done) {
            // The watch will bring the pod that the read has found.
            state.progress.next_try = now + CHECK_LASTS;
            state.progress.refusal = Some(match reply {
                Reply::Refused(why) => format!("its pods could not be read: {why}"),
                _ => "a fresh read of its pods did not agree with the watch".to_owned(),
            });
        }
    }
}

impl RemovalStep<'_> {
    fn take(&mut self) -> Result<(), AbortReason> {
        let (now, name) = (self.context.now, self.node.meta.name());
        let is_ours = self.removal.purpose != RemovalPurpose::Cloud;
        if is_ours && self.cluster.is_terminating(self.state.group(), self.instance.id()) {
            return Ok(());
        }
        let pods = self.context.view.engine.pods_on(name).iter().filter(|pod_info| pod_info.lives_on(name));
        // A pod that the taint does not keep out would come back after each eviction, until the cloud's deadline.
        let closed_by = self.state.progress.closed_at.map(|at| at + self.state.settings.delay_after_taint);
        let has_returned = |pod: &Pod| !is_ours && closed_by.is_some_and(|by| pod.meta.created > Some(by));
        let pods = pods.map(|pod_info| &pod_info.pod);
        let pods: Vec<Arc<Pod>> = pods.filter(|pod| !pod.mirror && !has_returned(pod)).cloned().collect();
        let movable: Vec<Arc<Pod>> = pods.iter().filter(|pod| is_movable(pod)).cloned().collect();
        let is_stopping =
            pods.iter().filter_map(|pod| overdue_at(pod)).max().is_some_and(|at| !self.has_come(at));
        // Each pod is evicted, and then stops.
        let steps_left =
            movable.len() + pods.iter().filter(|pod| !pod.is_daemon() || pod.is_terminating()).count();
        let advanced = &mut self.state.progress.advanced;
        *advanced = (if steps_left < advanced.1 { now } else { advanced.0 }, steps_left);
        if is_ours {
            self.check_still_right(&movable)?;
        } else if self.has_come(self.cloud_deadline()) {
            self.release_to_cloud();
            return Ok(());
        }
        if !self.is_closed() {
            return Ok(());
        }
        let behaviour = self.context.settings.behaviour.autoscaler;
        if is_ours && behaviour.evicts_terminating_pods {
            self.evict_terminating(&pods);
        }
        if !movable.is_empty() {
            if is_ours && !behaviour.extends_advancing_drains {
                self.check_eviction_time()?;
            }
            if is_ours {
                return self.drain(&movable);
            }
            self.evict_for_cloud(&movable);
            return Ok(());
        }
        // DaemonSet pods are evicted last, because the other pods may need them.
        if is_stopping || !self.has_evicted_daemons(&pods)? {
            return Ok(());
        }
        let emptied_at = *self.state.progress.emptied_at.get_or_insert(now);
        let is_drain = self.removal.purpose == RemovalPurpose::Drain;
        if is_drain && !behaviour.watches_evicted_pods && !self.has_polled_since(emptied_at) {
            return Ok(());
        }
        if is_ours && self.node.delays_deletion && !self.has_come(emptied_at + MAX_DELETION_DELAY) {
            self.state.progress.advanced.0 = emptied_at + MAX_DELETION_DELAY;
            return Ok(());
        }
        if is_ours {
            return self.terminate();
        }
        if !self.state.progress.is_drained && self.is_checked() {
            self.release_to_cloud();
        }
        Ok(())
    }

    fn check_still_right(&mut self, movable: &[Arc<Pod>]) -> Result<(), AbortReason> {
        let (state, context) = (&*self.state, &*self.context);
        if let Some(pod) = movable.iter().find(|pod| !state.progress.expected.contains(pod.uid())) {
            return Err(AbortReason::Needed(UnremovableReason::NeededByPod(pod.meta.key.clone())));
        }

        state.check(self.node).map_err(AbortReason::Needed)?;
        let rules = (&*state.drain_rules(), &context.settings);
        Utilization::of(context.now, &context.view.engine, self.node, rules).map_err(AbortReason::Needed)?;
        let blocker = cluster_wide_blocker(self.cluster, context);
        if let Some(reason @ (UnremovableReason::Gate(_) | UnremovableReason::Journal { .. })) = blocker {
            return Err(AbortReason::Held(reason));
        }
        let timeout = state.settings.max_eviction_time.max(MIN_STEP_TIMEOUT);
        let stops_by = |pod_info: &PodInfo| overdue_at(&pod_info.pod).map(|at| at + MIN_STEP_TIMEOUT);
        let stopped_by = context.view.engine.pods_on(self.node.meta.name()).iter().filter_map(stops_by).max();
        let (advanced_at, waits_until) = (state.progress.advanced.0, state.progress.waits_until);
        let stalled_at = advanced_at + state.settings.delay_after_taint + timeout;
        if self.has_come(stalled_at.max(stopped_by.unwrap_or_default()).max(waits_until)) {
            let last = blocker.map(|reason| reason.to_string()).or(self.state.progress.refusal.take());
            let cause = last.map(|why| format!("; {why}")).unwrap_or_default();
            let waited = format_duration(timeout.max(waits_until.since(advanced_at)));
            return Err(AbortReason::Failed(format!("it made no progress in {waited}{cause}")));
        }
        Ok(())
    }

    /// Whether the taint has stood long enough for the bindings that were in flight to land.
    fn is_closed(&mut self) -> bool {
        let is_marked = self.node.has_taint(well_known::TO_BE_DELETED)
            && self.node.removal().is_some_and(|stored| {
                (stored.began, stored.purpose) == (self.removal.began, self.removal.purpose)
            });
        let progress = &mut self.state.progress;
        progress.closed_at = is_marked.then(|| progress.closed_at.unwrap_or(self.context.now));
        progress.closed_at.is_some_and(|at| self.has_come(at + self.state.settings.delay_after_taint))
    }

    /// Whether a scan, a cloud snapshot and a read of the node's pods, all made for this step, have found nothing
    /// wrong.
    pub(super) fn is_checked(&mut self) -> bool {
        let now = self.context.now;
        if !self.has_come(self.state.progress.next_try) {
            return false;
        }
        if !self.context.settings.behaviour.autoscaler.rechecks_before_acting {
            return true;
        }
        let since = match self.state.progress.check {
            Some(Recheck::PassedAt(at)) if now <= at + CHECK_LASTS => return true,
            Some(Recheck::Asked) => return false,
            Some(Recheck::WantedAt(since)) => since,
            Some(Recheck::PassedAt(_)) | None => now,
        };
        self.state.progress.check = Some(Recheck::WantedAt(since));
        let has_fresh_snapshot =
            self.removal.purpose == RemovalPurpose::Cloud || self.cluster.cloud.was_read_since(since);
        if has_fresh_snapshot
            && self.cluster.schedule.scanned_at < self.cluster.cloud.changed_at().max(Some(since))
        {
            self.cluster.schedule.next_scan.set(now);
        } else if has_fresh_snapshot && !self.context.writes.is_open(&self.node.meta.uid) {
            let pods = self.context.view.engine.pods_on(self.node.meta.name());
            let known = pods.iter().map(|pod_info| pod_info.pod.uid().clone()).collect();
            self.context.writes.send(
                now,
                Loop::Autoscaler,
                self.node.reference(),
                Action::ConfirmPods(known),
            );
            self.state.progress.check = Some(Recheck::Asked);
        }
        false
    }

    fn terminate(&mut self) -> Result<(), AbortReason> {
        let (group, id) = (self.state.group().clone(), self.instance.id());
        let node = Some(self.node.meta.name());
        if !self.has_come(self.state.progress.next_try)
            || self.cluster.cloud.outage.is_some()
            || !self.cluster.intend_termination(self.context, &group, id, node)
            || !self.is_checked()
        {
            return Ok(());
        }
        self.check_volumes()?;
        if self.waits_for_its_group()? {
            self.cluster.drop_intent(&group, id);
        } else {
            (self.state.progress.check, self.state.progress.next_try) =
                (None, self.context.now + RETRY_AFTER);
            self.cluster.terminate(self.context, &group, self.instance, Some(self.node.clone()));
        }
        Ok(())
    }

    /// `None` if the cloud does not list the node's group, or it is not this cluster's.
    pub(super) fn group(&self) -> Option<&Arc<NodeGroup>> {
        self.cluster.cloud.groups.get(self.state.group())
    }

    pub(super) fn check_volumes(&self) -> Result<(), AbortReason> {
        let store = self.context.view.store();
        check_volumes(store, &local_volumes(store, &self.context.settings), self.node)
            .map_err(AbortReason::Needed)
    }

    /// Puts the step off while the cloud is resizing the group. Fails if the group can no longer do without the node.
    pub(super) fn waits_for_its_group(&mut self) -> Result<bool, AbortReason> {
        let unlisted = UnremovableReason::Unlisted { group: self.state.group().clone() };
        let cloud = self.group().ok_or(AbortReason::Needed(unlisted))?;
        let group_size =
            self.scale_down.group_size(self.cluster, self.context, cloud, Some(self.instance.id()));
        group_size.check_minimum().and(group_size.check_zones(self.instance)).map_err(AbortReason::Held)?;
        let Err(mismatch) = group_size.check_stable() else { return Ok(false) };
        let progress = &mut self.state.progress;
        (progress.check, progress.next_try) = (None, self.context.now + RETRY_AFTER);
        progress.refusal = Some(mismatch.to_string());
        self.cluster.schedule.next_poll.set(progress.next_try);
        Ok(true)
    }

    fn release_to_cloud(&mut self) {
        if !std::mem::replace(&mut self.state.progress.is_drained, true) {
            self.cluster.schedule.next_scan.set(self.context.now);
        }
    }

    pub(super) fn has_come(&mut self, time: Time) -> bool {
        self.cluster.schedule.next_poll.has_come(self.context.now, time)
    }
}
