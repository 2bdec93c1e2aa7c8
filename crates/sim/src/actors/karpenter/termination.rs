//! Drains the node of a NodeClaim that is being deleted, and then terminates its machine.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::karpenter::{DISRUPTED, KARPENTER, NodeClaim};
use holdfast_model::{DisruptionLimit, Kind, Name, Node, Pod, Taint, Time, well_known};
use holdfast_protocol::{AUTOSCALER, Attribution, Cause, Certainty, EvictionAnswer, WebhookMode};

use super::lifecycle::FORCEFUL;
use super::machines::{Machines, record_node_loss};
use super::{Context, Karpenter, Task, Work, emit_event};

/// Its retries slow down to this.
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// It no longer waits for a pod that is this far past its deletion time.
const STUCK_AFTER: Duration = Duration::from_secs(60);

/// Adds or lifts Karpenter's taint.
pub(super) fn set_tainted(cx: &mut Context, node: &Name, is_tainted: bool) {
    let Some(node) = cx.node(node).filter(|node| node.has_taint(DISRUPTED) != is_tainted) else { return };
    let mut node = Node::clone(node);
    let others = node.taints.iter().filter(|taint| taint.key != DISRUPTED).cloned();
    node.write_taints(others.chain(is_tainted.then_some(Taint::no_schedule(DISRUPTED))).collect(), cx.now());
    cx.api.put(node);
}

/// Ordinary pods go first, then daemons, critical pods and critical daemons.
fn wave(pod: &Pod) -> (bool, bool) {
    (pod.priority() >= well_known::SYSTEM_CRITICAL_PRIORITY, pod.is_daemon())
}

impl Karpenter {
    pub(super) fn terminate(
        &mut self,
        cx: &mut Context,
        machines: &mut Machines,
        claim: &NodeClaim,
        node: &Node,
    ) -> Option<Time> {
        let (now, name) = (cx.now(), node.meta.name());
        let by_others = || match cx.api.claim_notes.get(&claim.meta.uid) {
            Some(why) => {
                (Attribution::new(Cause::ScaleDown, Certainty::Decided, AUTOSCALER, why.as_str()), FORCEFUL)
            }
            None => (
                Attribution::observed(
                    Cause::Eviction,
                    KARPENTER,
                    "Karpenter removed the node, as its NodeClaim was deleted",
                ),
                FORCEFUL,
            ),
        };
        let (attribution, _) = self.claims[claim.meta.name()].end.get_or_insert_with(by_others).clone();
        set_tainted(cx, name, true);

        let stuck_at = |pod: &Pod| pod.meta.deletion.map(|deletion| deletion.due + STUCK_AFTER);
        let is_drained = |pod: &&Arc<Pod>| {
            !pod.mirror
                && !Taint::no_schedule(DISRUPTED).is_tolerated(&pod.spec.tolerations)
                && stuck_at(pod).is_none_or(|at| now < at)
        };
        let pods: Vec<Arc<Pod>> = cx.api.unfinished_pods_on(name).filter(is_drained).cloned().collect();
        let deadline = claim
            .meta
            .deletion
            .zip(claim.spec.termination_grace)
            .map(|(deletion, grace)| deletion.began() + grace);
        let Some(first) =
            pods.iter().map(|pod| wave(pod)).min().filter(|_| deadline.is_none_or(|at| now < at))
        else {
            machines.on_leaving(cx, name, attribution.clone());
            let attribution = record_node_loss(cx, name, attribution);
            cx.api.remove(Kind::Node, &node.meta.key);
            machines.mark_dead(cx, name, attribution);
            cx.api.remove(Kind::NodeClaim, &claim.meta.key);
            return None;
        };
        let deleted_at = |pod: &Pod| deadline.map(|at| at - pod.spec.grace);
        for pod in pods.iter().filter(|pod| !pod.is_terminating()) {
            if deleted_at(pod).is_some_and(|at| at <= now) {
                let why = "Karpenter deleted it despite any budget, as the node's terminationGracePeriod was running out";
                emit_event(
                    cx,
                    pod.reference(),
                    "Disrupted",
                    "Deleting the pod to accommodate the terminationTime of the node",
                );
                cx.api.delete_pod(pod, Attribution::observed(Cause::Deleted, KARPENTER, why));
            } else if wave(pod) == first && !pod.blocks_disruption(now) {
                self.request_eviction(cx, claim.meta.name(), pod);
            }
        }
        let timers =
            pods.iter().flat_map(|pod| [stuck_at(pod), deleted_at(pod), pod.disruptable_from(), deadline]);
        timers.flatten().filter(|at| now < *at).min()
    }

    fn request_eviction(&mut self, cx: &mut Context, claim: &Name, pod: &Arc<Pod>) {
        if cx.api.settings().eviction_webhook != WebhookMode::Enforce {
            self.evict(cx, claim, pod);
        } else if !self.at_webhook.values().any(|(_, other)| other.uid() == pod.uid()) {
            self.at_webhook.insert(cx.webhook_calls.make(pod), (claim.clone(), pod.clone()));
        }
    }

    fn evict(&self, cx: &mut Context, claim: &Name, pod: &Pod) -> Option<Arc<Pod>> {
        let (attribution, reason) = self.claims.get(claim)?.end.clone()?;
        let pod = cx.api.store().pod(&pod.meta.key, pod.uid()).filter(|pod| !pod.is_terminating())?.clone();
        let attribution =
            Attribution { actor: KARPENTER.into(), certainty: Certainty::Observed, ..attribution };
        cx.api.evict(&pod.meta.key, attribution).ok()?;
        emit_event(cx, pod.reference(), "Evicted", &format!("Evicted pod: {reason}"));
        Some(pod)
    }

    /// Only the retries that could end differently are played.
    pub(super) fn wake_terminations(&self, cx: &mut Context) {
        for (name, _) in self.claims.iter().filter(|(_, state)| state.end.is_some()) {
            cx.tasks.add(cx.now() + Duration::from_secs(1), Task::Karpenter(Work::Claim(name.clone())));
        }
    }

    pub(in crate::actors) fn awaits(&self, call: u64) -> bool {
        self.at_webhook.contains_key(&call)
    }

    /// Returns the pod, if it was evicted.
    pub(in crate::actors) fn on_answer(
        &mut self,
        cx: &mut Context,
        id: u64,
        answer: &EvictionAnswer,
    ) -> Option<Arc<Pod>> {
        let (claim, pod) = self.at_webhook.shift_remove(&id)?;
        if !matches!(answer, EvictionAnswer::Refused(_)) {
            return self.evict(cx, &claim, &pod);
        }
        // Time alone ends no pause.
        if DisruptionLimit::pausing(cx.api.store()).is_none() {
            cx.tasks.add(cx.now() + RETRY_AFTER, Task::Karpenter(Work::Claim(claim)));
        }
        None
    }

    pub(in crate::actors) fn drop_webhook_calls(&mut self, cx: &mut Context, fail_open: bool) {
        for (claim, pod) in std::mem::take(&mut self.at_webhook).into_values().filter(|_| fail_open) {
            self.evict(cx, &claim, &pod);
        }
        self.wake_terminations(cx);
    }
}
