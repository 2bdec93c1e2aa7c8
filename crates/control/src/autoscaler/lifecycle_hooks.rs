//! What a group's lifecycle hooks mean for an instance that the cloud is terminating.

use std::time::Duration;

use holdfast_model::Time;
use holdfast_protocol::cloud::{CloudReason, Hook, NodeGroup};
use holdfast_protocol::settings::AutoscalerSettings;

const SPOT_NOTICE: Duration = Duration::from_secs(120);

/// Any hook that the operator has not named is another program's, even a group's only one.
pub(super) fn named_hook<'a>(group: &'a NodeGroup, settings: &AutoscalerSettings) -> Option<&'a Hook> {
    group.hooks.iter().find(|hook| Some(&hook.name) == settings.lifecycle_hook.as_ref())
}

/// Whether another program may have work to do on a terminating instance. EKS's hook only drains it.
pub(super) fn has_other_hook(group: &NodeGroup, settings: &AutoscalerSettings) -> bool {
    let is_other =
        |hook: &Hook| hook.name != Hook::OF_EKS && Some(&hook.name) != settings.lifecycle_hook.as_ref();
    group.has_unknown_hooks || group.hooks.iter().any(is_other)
}

/// Whether another program decides when the machine goes. AWS does not show its heartbeats.
pub(super) fn is_open_ended(group: &NodeGroup, settings: &AutoscalerSettings, instance: &str) -> bool {
    let can_be_extended = |hook: &Hook| hook.unattended_timeout() < hook.total_timeout;
    named_hook(group, settings).is_none()
        && has_other_hook(group, settings)
        && (group.has_unknown_hooks || group.hooks.iter().any(can_be_extended))
        && group.departure_of(instance).is_none_or(|departure| departure.reason != CloudReason::Spot)
}

/// When the machine goes, drained or not. `noticed` is when we first saw the instance waiting on its hooks.
///
/// A termination's activity starts earlier than its hooks do, by as long as a load balancer takes to deregister it.
pub(super) fn deadline(group: &NodeGroup, settings: &AutoscalerSettings, id: &str, noticed: Time) -> Time {
    let departure = group.departure_of(id);
    let activity_began = departure.map(|departure| departure.at.min(noticed));
    // We may have noticed late by one wait for a cloud snapshot, and another for a scan.
    let hooks_began = (noticed - 2 * settings.scan_interval).max(activity_began.unwrap_or_default());
    let given_up = noticed + settings.cloud_drain_timeout;
    let hooks_end = match named_hook(group, settings) {
        Some(hook) => given_up.min(hooks_began + hook.total_timeout),
        None => {
            group.hooks.iter().map(|hook| hooks_began + hook.unattended_timeout()).max().unwrap_or(given_up)
        }
    };
    match activity_began {
        Some(began) if departure.is_some_and(|departure| departure.reason == CloudReason::Spot) => {
            hooks_end.min(began + SPOT_NOTICE)
        }
        _ => hooks_end,
    }
}
