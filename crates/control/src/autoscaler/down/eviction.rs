//! Evictions from a tainted node: of its DaemonSet pods, and of all its pods when the cloud is terminating it.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::autoscaler::{RemovalPurpose, SafeToEvict};
use holdfast_model::{Pod, Time};
use holdfast_protocol::{Cause, Drain, Reason};

use super::removal::AbortReason;
use super::step::{RETRY_AFTER, RemovalStep};
use crate::autoscaler::lifecycle_hooks::{deadline, has_other_hook, is_open_ended};
use crate::disruption::{Assessor, Method, Objection};
use crate::gate;

/// A delete is sent this much before the last moment at which the pod would get its whole grace period.
const DELETE_LEAD: Duration = Duration::from_secs(5);

impl RemovalStep<'_> {
    /// The machine goes whatever we do, so only budgets set the pace.
    pub(super) fn evict_for_cloud(&mut self, pods: &[Arc<Pod>]) {
        if !self.group().is_some_and(|group| is_open_ended(group, &self.state.settings, self.instance.id())) {
            self.delete_the_overdue(pods);
        }
        let (mut pods, assessor) = (pods.to_vec(), Assessor::of(self.context));
        // Pods that must not be disrupted, or have no node to go to yet, run for as long as the machine lasts.
        pods.retain(|pod| {
            matches!(assessor.check_pod(pod), Ok(()) | Err(Objection::NodeNotReady))
                && self.context.settings.namespaces.cover(&pod.meta)
                && !self.awaiting_nodes.contains(pod.uid())
        });
        pods.retain(|pod| pod.node.is_some() && self.is_free_to_evict(pod));
        if !pods.is_empty() && self.has_come(self.state.progress.next_evictions) && self.is_checked() {
            pods.iter().for_each(|pod| self.send_eviction(pod, &Method::Direct));
            let progress = &mut self.state.progress;
            (progress.check, progress.next_evictions) = (None, self.context.now + RETRY_AFTER);
        }
    }

    /// Each DaemonSet pod is evicted once, only to give it a clean stop. A refusal does not hold the node.
    pub(super) fn has_evicted_daemons(&mut self, pods: &[Arc<Pod>]) -> Result<bool, AbortReason> {
        let settings = &self.state.settings;
        let by_default = if self.removal.purpose == RemovalPurpose::Empty {
            settings.evicts_daemons_of_empty
        } else {
            // Another program's hook may be waiting for a daemon's work, such as a backup.
            let is_spared = self.context.settings.behaviour.autoscaler.guards_terminating_instances
                && self.group().is_some_and(|group| has_other_hook(group, &self.context.settings.autoscaler));
            settings.evicts_daemons_of_drained.unwrap_or(!is_spared)
        };
        // A pod that tolerates the taint comes straight back, so pods newer than the removal are left.
        let is_due = |pod: &&Arc<Pod>| {
            let may_evict = pod.spec.hints.safe_to_evict != Some(SafeToEvict::No);
            pod.is_active_on_node()
                && self.context.settings.namespaces.cover(&pod.meta)
                && pod.spec.hints.evicts_as_daemon.unwrap_or(by_default && may_evict)
                && pod.meta.created < Some(self.removal.began)
        };
        let daemons: Vec<Arc<Pod>> = pods.iter().filter(is_due).cloned().collect();
        let is_untried = |pod: &&Arc<Pod>| !self.state.progress.evicted_daemons.contains(pod.uid());
        let untried: Vec<Arc<Pod>> = daemons.iter().filter(is_untried).cloned().collect();
        let may_wait = self.removal.purpose != RemovalPurpose::Cloud
            && self.context.settings.behaviour.autoscaler.waits_for_stable_group;
        if !untried.is_empty()
            && untried.iter().all(|pod| self.is_free_to_evict(pod))
            && self.is_checked()
            && !(may_wait && self.waits_for_its_group()?)
        {
            for pod in &untried {
                self.state.progress.evicted_daemons.insert(pod.uid().clone());
                self.send_eviction(pod, &Method::Direct);
            }
        }
        Ok(untried.is_empty() && !daemons.iter().any(|pod| self.context.gate.is_condemned(pod.uid())))
    }

    pub(super) fn cloud_deadline(&self) -> Time {
        let began = self.removal.began;
        self.group().map_or(began, |group| deadline(group, &self.state.settings, self.instance.id(), began))
    }

    /// Deletes the pods that a budget still holds near the cloud's deadline, so that they get their grace period.
    fn delete_the_overdue(&mut self, pods: &[Arc<Pod>]) {
        let (deadline, reason) = (self.cloud_deadline(), Arc::new(self.reason(&Method::Direct)));
        let longest_grace = deadline.since(self.removal.began) / 2;
        for pod in pods {
            let is_overdue = self.has_come(deadline - pod.spec.grace.min(longest_grace) - DELETE_LEAD);
            if is_overdue && pod.node.is_some() && self.context.gate.can_terminate(self.context.now, pod) {
                self.context.gate.condemn(std::slice::from_ref(pod), &reason);
            }
        }
    }

    pub(super) fn is_free_to_evict(&self, pod: &Pod) -> bool {
        !self.context.gate.is_condemned(pod.uid()) && !self.context.writes.is_open(pod.uid())
    }

    pub(super) fn longest_grace(&self) -> Option<Duration> {
        let by_default = self.context.settings.behaviour.autoscaler.default_max_grace_seconds;
        let seconds = self.state.settings.max_grace_seconds.or(by_default);
        seconds.map(|seconds| Duration::from_secs(seconds as u64))
    }

    pub(super) fn send_eviction(&mut self, pod: &Arc<Pod>, method: &Method) {
        let is_ours = self.removal.purpose != RemovalPurpose::Cloud;
        let grace = self.longest_grace().filter(|longest| is_ours && *longest < pod.spec.grace);
        let reason = self.reason(method);
        gate::evict(self.context, pod, reason, grace);
    }

    fn reason(&self, method: &Method) -> Reason {
        let drain =
            Drain { node: self.node.meta.name().clone(), why: method.added_to(self.state.note.why.clone()) };
        if self.removal.purpose != RemovalPurpose::Cloud {
            return Reason::ScaleDown(drain);
        }
        let departure = self.group().and_then(|group| group.departure_of(self.instance.id()));
        Reason::CloudDrain(departure.map_or(Cause::Cloud, |departure| departure.reason.cause()), drain)
    }
}
