//! Follows pods and the cloud's replies between scans.

use std::sync::Arc;

use holdfast_model::{Change, DisruptionLimit, Node, Pod};
use holdfast_protocol::cloud::{CloudAction, CloudCall, CloudReply};
use holdfast_protocol::{RequestId, Rule};

use super::Autoscaler;
use super::down::{AbortReason, Utilization};
use crate::context::LoopContext;

impl Autoscaler {
    pub(super) fn on_pod(&mut self, context: &mut LoopContext, pod: &Arc<Pod>, exists: bool) {
        let is_pending = exists && pod.node.is_none() && pod.is_active() && pod.spec.gates.is_empty();
        if is_pending && context.settings.namespaces.cover(&pod.meta) {
            self.scale_up.pending.insert(pod.uid().clone(), pod.clone());
        } else if self.scale_up.pending.swap_remove(pod.uid()).is_some() {
            self.scale_up.no_scale_up_reasons.swap_remove(pod.uid());
        }
        if !exists || !context.settings.behaviour.autoscaler.resets_timers_between_scans {
            return;
        }
        // However briefly a node is needed, its timer starts again.
        let Some(name) = &pod.node else { return };
        if let Some(state) = self.scale_down.node_states.get(name).filter(|state| state.has_timer())
            && let Some(node) = context.view.store().named::<Node>(name)
            && let Err(reason) = Utilization::of(
                context.now,
                &context.view.engine,
                node,
                (&state.drain_rules(), &context.settings),
            )
        {
            self.scale_down.abort_removal(&mut self.cluster, context, name, AbortReason::Needed(reason));
        }
    }

    pub(super) fn on_cloud_reply(&mut self, context: &mut LoopContext, id: RequestId, reply: CloudReply) {
        let Some(CloudCall { group, action, .. }) = self.cluster.calls.close(id) else { return };
        let (verb, was_refused) = (action.verb(), matches!(reply, CloudReply::Refused(_)));
        if let (Some(why), Some(cloud)) = (reply.problem(), self.cluster.cloud.groups.get(&group)) {
            let is_unknown = matches!(reply, CloudReply::Unknown(_));
            let fate = if is_unknown { "may not have been carried out" } else { "failed" };
            let message = format!("the call to {verb} in group {group} {fate}: {why}");
            let mut finding = cloud.finding(Rule::CloudCallFailed, message);
            if action == CloudAction::SuspendRebalancing
                && let Some(risk) = cloud.rebalancing_finding()
            {
                finding.message += &format!("; {}", risk.message);
            }
            context.output.findings.push(finding);
        }
        match action {
            CloudAction::Grow { to } => self.cluster.on_grown(context, &group, to, reply),
            CloudAction::Terminate { instance, node } => {
                let node = node.as_deref();
                self.scale_down.on_terminated(&mut self.cluster, context, &group, &instance, node, reply)
            }
            CloudAction::DecreaseTarget { .. }
            | CloudAction::SetNewInstanceProtection { .. }
            | CloudAction::SetInstanceProtection { .. } => {
                self.instances.on_decrease_reply(context.now, &group, &action, &reply)
            }
            // A refusal means that the hook is no longer waiting.
            CloudAction::CompleteHook { instance, .. } if reply == CloudReply::Done || was_refused => {
                self.instances.on_hook_ended(instance.id());
            }
            _ => {}
        }
    }
}

/// Whether only the DisruptionLimit's status has changed.
pub(super) fn is_status_only(change: &Change) -> bool {
    let spec = |limit: &Arc<DisruptionLimit>| (limit.pods, limit.at_least, limit.per, limit.paused);
    let (before, after) = change.of::<DisruptionLimit>();
    before.map(spec) == after.map(spec)
}
