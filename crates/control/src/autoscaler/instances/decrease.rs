//! Lowers a target that the cloud cannot fill, as far as the machines that exist.
//!
//! A launch may succeed at any moment, and a listing may hide that it has. The group is then above its new
//! target, and the cloud would choose a victim. So:
//!
//! 1. New instances, and then all listed ones, are protected from scale-in.
//! 2. The target is lowered once a listing shows both. That listing has every instance that is older than the first.
//! 3. If the group turns out to have more instances, the target is raised to meet them.
//! 4. Once no listing can be hiding one, the protection is put back as it was.
//!
//! A process that stops on the way leaves instances protected, which ends no machine and holds up no launch.
//! If the cloud keeps refusing the protection, the target stays as it is.

use std::time::Duration;

use holdfast_model::autoscaler::{DecreasePhase, TargetDecrease};
use holdfast_model::{Name, Time};
use holdfast_protocol::AutoscalerEvent;
use holdfast_protocol::behaviour::autoscaler::UnfilledTarget;
use holdfast_protocol::cloud::{CloudAction, CloudReply, CloudSnapshot, NodeGroup};

use super::{Instances, Reconciler};
use crate::autoscaler::cluster_state::ClusterState;
use crate::autoscaler::down::cluster_wide_blocker;
use crate::autoscaler::inventory::{GroupState, InstanceStage};
use crate::autoscaler::termination::{SENT_WITHIN, shown_by};
use crate::writes::DEADLINE;

/// A refusal is most likely a missing permission, which a person must fix.
const RETRY_AFTER_REFUSAL: Duration = Duration::from_secs(30 * 60);
/// A single refusal may only mean that an instance has just left.
const MAX_PROTECTION_REFUSALS: u32 = 3;

/// The calls that this process makes for one group's `TargetDecrease`.
#[derive(Default)]
pub(crate) struct DecreaseCalls {
    /// The last call, and when it may be repeated.
    last: Option<(CloudAction, Time)>,
    /// After a refusal, the target is left as it is until this time.
    refused_until: Time,
    /// Refusals in a row, during this decrease.
    protection_refusals: u32,
    /// This process has begun the decrease, and has not asked for it yet.
    is_unsent: bool,
    /// A call is due once the journal has been written.
    awaits_journal: bool,
}

impl Instances {
    /// Whether a call is due once the journal has been written.
    pub(crate) fn awaits_journal(&self) -> bool {
        self.decreases.values().any(|calls| calls.awaits_journal)
    }

    pub(crate) fn on_decrease_reply(
        &mut self,
        now: Time,
        group: &Name,
        action: &CloudAction,
        reply: &CloudReply,
    ) {
        let Some(calls) = self.decreases.get_mut(group) else { return };
        let protects = matches!(
            action,
            CloudAction::SetNewInstanceProtection { is_protected: true }
                | CloudAction::SetInstanceProtection { is_protected: true, .. }
        );
        match reply {
            CloudReply::Busy(_) | CloudReply::Unknown(_) => return,
            CloudReply::Refused(_) if protects && calls.protection_refusals + 1 < MAX_PROTECTION_REFUSALS => {
                return calls.protection_refusals += 1;
            }
            CloudReply::Refused(_) => calls.refused_until = now + RETRY_AFTER_REFUSAL,
            CloudReply::Done if protects => calls.protection_refusals = 0,
            CloudReply::Done | CloudReply::AlreadyLeaving => {}
        }
        if let Some((_, again_at)) = calls.last.as_mut().filter(|(last, _)| last == action) {
            *again_at = now + CloudSnapshot::MAX_LAG;
        }
    }
}

impl Reconciler<'_> {
    pub(super) fn decrease_target(&mut self, group: &mut GroupState) {
        if self.context.settings.behaviour.autoscaler.unfilled_target != UnfilledTarget::ProtectAndDecrease {
            return;
        }
        let (name, cloud) = (group.name().clone(), group.cloud.clone());
        self.instances.decreases.entry(name.clone()).or_default().awaits_journal = false;
        let wanted = self.wanted_target(group);
        let Self { instances, cluster, context, .. } = self;
        let calls = &mut instances.decreases[&name];
        let mut decrease = match cluster.records.of(&name).target_decrease.clone() {
            Some(decrease) => decrease,
            None if wanted.is_some() => {
                (calls.is_unsent, calls.protection_refusals) = (true, 0);
                begin(context.now, &cloud)
            }
            None => return,
        };
        let is_protected = cloud.scale_in_protection.is_some();
        // A listing that shows the protection proves nothing once we have begun to undo it. A provider without
        // protection takes a difference, which is not safe to repeat.
        let may_go_on = decrease.phase != DecreasePhase::Restoring && (is_protected || calls.is_unsent);
        let has_surplus = is_protected
            && decrease.phase == DecreasePhase::Decreasing
            && cloud.staying().count().min(cloud.max) > cloud.target;

        let action = if may_go_on && let Some(to) = wanted {
            Some(protect(&mut decrease, &cloud).unwrap_or(CloudAction::DecreaseTarget { to }))
        } else if has_surplus {
            if group.size <= cloud.max {
                cluster.grow(context, group, 0);
            }
            None
        } else if decrease.phase == DecreasePhase::Restoring || is_shown(cluster, context.now, &decrease) {
            let action = restore(&decrease, &cloud);
            if action.is_none() && is_shown(cluster, context.now, &decrease) {
                cluster.records.of(&name).target_decrease = None;
                return cluster.schedule.note_change(context.now);
            }
            decrease.phase = DecreasePhase::Restoring;
            action
        } else {
            None
        };
        self.record_and_send(&name, decrease, action);
    }

    /// What the target should be lowered to, if at all.
    fn wanted_target(&mut self, group: &GroupState) -> Option<usize> {
        let Self { instances, cluster, scale_down, context, .. } = self;
        let (now, name) = (context.now, group.name());
        let journal = cluster.records.group(name)?;
        let (short_since, to) = (journal.short_since?, group.staying().count().max(group.cloud.min));
        if !journal.is_given_up || journal.asked_for.is_some() || to >= group.cloud.target {
            return None;
        }
        let is_launching = group.members.iter().any(|member| member.stage == InstanceStage::Unregistered);
        // An instance that the cloud leaves out cannot be protected.
        let has_unlisted_node = scale_down.has_unlisted_node(name);
        // While pods wait, the cloud's own retries get the time that a new node is allowed.
        let timeout = if self.has_pending { group.settings.max_provision_time } else { Duration::ZERO };
        let due = (short_since + timeout).max(instances.decreases.get(name)?.refused_until);
        let is_held = is_launching || has_unlisted_node || cluster_wide_blocker(cluster, context).is_some();
        (!is_held && cluster.schedule.next_scan.has_come(now, due)).then_some(to)
    }

    /// Makes the call if it is due, but only once the journal has been saved.
    fn record_and_send(&mut self, group: &Name, mut decrease: TargetDecrease, action: Option<CloudAction>) {
        let Self { instances, cluster, context, .. } = self;
        let (now, calls) = (context.now, instances.decreases.entry(group.clone()).or_default());
        let action = action.filter(|action| {
            let repeated = calls.last.as_ref().filter(|(last, _)| last == action);
            repeated.is_none_or(|(_, at)| cluster.schedule.next_scan.has_come(now, *at))
        });
        let lowers = matches!(action, Some(CloudAction::DecreaseTarget { .. }));
        if lowers {
            decrease.phase = DecreasePhase::Decreasing;
        }
        if action.is_some() && decrease.at + SENT_WITHIN < now {
            decrease.at = now;
        }
        cluster.records.of(group).target_decrease = Some(decrease);
        let Some(action) = action else { return };
        calls.awaits_journal =
            !cluster.records.is_stored(context, group, |journal| journal.target_decrease.clone());
        if calls.awaits_journal {
            return;
        }
        (calls.last, calls.is_unsent) = (Some((action.clone(), now + DEADLINE)), false);
        cluster.schedule.next_scan.set(now + DEADLINE);
        cluster.calls.send(context, group, action);
        // The pods that wait would otherwise raise the target again at once.
        if lowers && self.has_pending {
            let why = cluster.records.of(group).backoff.as_ref().map(|backoff| backoff.why.clone());
            cluster.back_off(context, group, AutoscalerEvent::ScaleUpTimedOut, why.unwrap_or_default());
        }
    }
}

/// Whether the last cloud snapshot shows the effect of every call so far.
fn is_shown(cluster: &mut ClusterState, now: Time, decrease: &TargetDecrease) -> bool {
    let certain_at = shown_by(decrease.at);
    cluster.schedule.next_scan.has_come(now, certain_at) && cluster.cloud.was_read_since(certain_at)
}

/// Records the group's protection as it is now.
fn begin(now: Time, group: &NodeGroup) -> TargetDecrease {
    let covered_new_instances =
        group.scale_in_protection.as_ref().is_some_and(|protection| protection.covers_new_instances);
    let exceptions = ids_with_protection(group, !covered_new_instances).collect();
    TargetDecrease { at: now, phase: DecreasePhase::Protecting, covered_new_instances, exceptions }
}

/// The next call that the group needs before its target can be lowered.
fn protect(decrease: &mut TargetDecrease, group: &NodeGroup) -> Option<CloudAction> {
    if !group.scale_in_protection.as_ref()?.covers_new_instances {
        return Some(CloudAction::SetNewInstanceProtection { is_protected: true });
    }
    let instances: Vec<Name> = ids_with_protection(group, false).collect();
    if decrease.covered_new_instances {
        decrease.exceptions.extend(instances.iter().cloned());
    }
    (!instances.is_empty()).then_some(CloudAction::SetInstanceProtection { instances, is_protected: true })
}

/// The next call that takes away protection which was ours.
fn restore(decrease: &TargetDecrease, group: &NodeGroup) -> Option<CloudAction> {
    if group.scale_in_protection.as_ref()?.covers_new_instances && !decrease.covered_new_instances {
        return Some(CloudAction::SetNewInstanceProtection { is_protected: false });
    }
    let was_unprotected = |id: &Name| decrease.covered_new_instances == decrease.exceptions.contains(id);
    let instances: Vec<Name> = ids_with_protection(group, true).filter(was_unprotected).collect();
    (!instances.is_empty()).then_some(CloudAction::SetInstanceProtection { instances, is_protected: false })
}

fn ids_with_protection(group: &NodeGroup, is_protected: bool) -> impl Iterator<Item = Name> {
    let protected = group.scale_in_protection.as_ref().map(|protection| &protection.instances);
    let ids = group.staying().map(|instance| Name::from(instance.id()));
    ids.filter(move |id| protected.is_some_and(|protected| protected.contains(id)) == is_protected)
}
