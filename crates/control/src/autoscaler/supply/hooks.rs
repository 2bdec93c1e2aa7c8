//! Instances that the cloud is terminating, and that a lifecycle hook holds back for us.

use std::time::Duration;

use holdfast_model::settings::AutoscalerSettings;
use holdfast_model::text::some_of;
use holdfast_model::{CloudAction, CloudReason, Finding, Hook, InstanceState, Name, NodeGroup, Policy, Time};

use crate::Shared;
use crate::autoscaler::Autoscaler;
use crate::autoscaler::fleet::Group;
use crate::writes::DEADLINE;

const SPOT_NOTICE: Duration = Duration::from_secs(120);
const LONGEST_BETWEEN_HEARTBEATS: Duration = Duration::from_secs(60);

/// The next call about one instance's hook.
#[derive(Clone, Copy)]
pub(in crate::autoscaler) enum HookCall {
    Heartbeat(Time),
    Completion(Time),
    None,
}

/// A group's other hooks are other programs' to complete.
fn own_hook<'a>(group: &'a NodeGroup, settings: &AutoscalerSettings) -> Option<&'a Hook> {
    match (&settings.lifecycle_hook, group.hooks.as_slice()) {
        (Some(name), hooks) => hooks.iter().find(|hook| hook.name == *name),
        (None, [only]) => Some(only),
        (None, _) => None,
    }
}

/// When the machine goes, drained or not. `noticed` stands in where the cloud has not said when it began.
pub(in crate::autoscaler) fn deadline(
    group: &NodeGroup,
    settings: &AutoscalerSettings,
    instance: &str,
    noticed: Time,
) -> Time {
    let departure = group.departure_of(instance);
    let unattended = || group.hooks.iter().map(|hook| hook.heartbeat_timeout).max();
    let limits = [
        own_hook(group, settings).map(|hook| hook.total_timeout).or_else(unattended),
        departure.filter(|own| own.reason == CloudReason::Spot).map(|_| SPOT_NOTICE),
    ];
    let time = limits.into_iter().flatten().fold(settings.cloud_drain_timeout, Duration::min);
    departure.map_or(noticed, |own| own.at.min(noticed)) + time
}

impl Autoscaler {
    pub(super) fn tend_hooks(
        &mut self,
        shared: &mut Shared,
        group: &Group,
        anonymous: Option<&Name>,
        findings: &mut Vec<Finding>,
    ) {
        if shared.settings.policy == Policy::Stock {
            return;
        }
        let (now, name, hook) = (shared.now, group.name(), own_hook(&group.cloud, &group.settings));
        if group.cloud.hooks.len() > 1 && group.settings.lifecycle_hook.is_none() {
            let hooks = some_of(group.cloud.hooks.iter().map(|hook| &hook.name));
            let message = format!(
                "group {name} has the termination hooks {hooks}; its nodes are drained, but no hook is completed \
                 until lifecycle-hook names one"
            );
            findings.push(group.cloud.finding("lifecycle-hook", message));
        }
        for member in group.members.iter().filter(|member| member.instance.state == InstanceState::Hooked) {
            let instance = member.instance.clone();
            let is_done = match &member.node {
                Some(node) => self.drain_for_cloud(shared, group, &instance, node),
                None => anonymous.is_none(),
            };
            let Some(Hook { name: hook, heartbeat_timeout, .. }) = hook.cloned() else { continue };
            let call = self.hook_calls.entry(instance.id().into()).or_insert(HookCall::Heartbeat(now));
            if is_done && matches!(call, HookCall::Heartbeat(_)) {
                *call = HookCall::Completion(now);
            }
            let (at, every, action) = match call {
                // It could be any node, so the hook is left to time out.
                HookCall::Heartbeat(_) if member.node.is_none() => continue,
                HookCall::Heartbeat(at) => {
                    let every =
                        (heartbeat_timeout / 4).clamp(Duration::from_secs(1), LONGEST_BETWEEN_HEARTBEATS);
                    (at, every, CloudAction::KeepHookAlive { hook, instance })
                }
                HookCall::Completion(at) => (at, DEADLINE, CloudAction::CompleteHook { hook, instance }),
                HookCall::None => continue,
            };
            if *at <= now {
                *at = now + every;
                self.calls.send(shared, name, action);
            }
            self.next_scan.set(*at);
        }
    }
}
