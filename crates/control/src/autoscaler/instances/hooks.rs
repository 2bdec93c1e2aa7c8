//! Instances that the cloud is terminating, and that a lifecycle hook holds back.

use std::time::Duration;

use holdfast_model::Time;
use holdfast_model::text::some_of;
use holdfast_protocol::Rule;
use holdfast_protocol::cloud::{CloudAction, Hook, InstanceState};

use super::unregistered::PossibleNode;
use super::{Instances, Reconciler};
use crate::autoscaler::inventory::GroupState;
use crate::autoscaler::lifecycle_hooks::{has_other_hook, named_hook};
use crate::writes::DEADLINE;

const MAX_BETWEEN_HEARTBEATS: Duration = Duration::from_secs(60);

/// The next call about one instance's hook.
#[derive(Clone, Copy)]
pub(crate) enum HookCall {
    Heartbeat(Time),
    Completion(Time),
    None,
}

impl Instances {
    pub(crate) fn on_hook_ended(&mut self, instance: &str) {
        self.hook_calls.insert(instance.into(), HookCall::None);
    }
}

impl Reconciler<'_> {
    pub(super) fn serve_hooks(&mut self, group: &GroupState, possible_node: Option<&PossibleNode>) {
        let Self { instances, cluster, scale_down, context, findings, .. } = self;
        if !context.settings.behaviour.autoscaler.guards_terminating_instances {
            return;
        }
        let (now, name, hook) = (context.now, group.name(), named_hook(&group.cloud, &group.settings));
        if hook.is_none() && !group.cloud.has_unknown_hooks && has_other_hook(&group.cloud, &group.settings) {
            let hooks = some_of(group.cloud.hooks.iter().map(|hook| &hook.name));
            let message = format!(
                "the nodes of group {name} are drained under its termination hooks ({hooks}), but none of these is \
                 kept alive or completed; if one is meant for holdfast, name it with lifecycle-hook"
            );
            findings.push(group.cloud.finding(Rule::LifecycleHook, message));
        }
        for member in group.members.iter().filter(|member| member.instance.state == InstanceState::Hooked) {
            let instance = member.instance.clone();
            let is_done = match &member.node {
                Some(node) => scale_down.drain_for_cloud(cluster, context, group, &instance, node),
                None => possible_node.is_none(),
            };
            let Some(Hook { name: hook, heartbeat_timeout, .. }) = hook.cloned() else { continue };
            let call = instances.hook_calls.entry(instance.id().into()).or_insert(HookCall::Heartbeat(now));
            if is_done && matches!(call, HookCall::Heartbeat(_)) {
                *call = HookCall::Completion(now);
            }
            let (at, every, action) = match call {
                // The instance could be any node, so the hook is left to time out.
                HookCall::Heartbeat(_) if member.node.is_none() => continue,
                HookCall::Heartbeat(at) => {
                    let every = (heartbeat_timeout / 4).clamp(Duration::from_secs(1), MAX_BETWEEN_HEARTBEATS);
                    (at, every, CloudAction::KeepHookAlive { hook, instance })
                }
                HookCall::Completion(at) => (at, DEADLINE, CloudAction::CompleteHook { hook, instance }),
                HookCall::None => continue,
            };
            if *at <= now {
                *at = now + every;
                cluster.calls.send(context, name, action);
            }
            cluster.schedule.next_scan.set(*at);
        }
    }
}
