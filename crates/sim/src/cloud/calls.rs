//! The autoscaler's calls, as a provider and the cloud behind it answer them.

use holdfast_model::{Name, Node, Set, Time, instance_id};
use holdfast_protocol::cloud::{CloudAction, CloudCall, CloudReason, CloudReply, Instance};
use holdfast_protocol::{AUTOSCALER, Attribution, Cause, Certainty};

use super::group::Group;
use super::machine::{Machine, Stage};
use super::{Cloud, ScaleUp, UNAVAILABLE};

impl Cloud {
    pub(crate) fn serve(&mut self, now: Time, call: &CloudCall) -> CloudReply {
        if !self.is_up {
            return CloudReply::Busy(UNAVAILABLE);
        }
        let outcome = self.carry_out(now, &call.group, &call.action);
        outcome.unwrap_or_else(|why| CloudReply::Refused(why.into()))
    }

    fn carry_out(&mut self, now: Time, name: &Name, action: &CloudAction) -> Result<CloudReply, String> {
        let confirms = self.confirms_terminations;
        let group = self.group_mut(name)?;
        let before = group.target;
        match action {
            CloudAction::Grow { to } => group.resize(before.max(*to))?,
            CloudAction::Shrink { to } => group.resize(before.min(*to))?,
            CloudAction::DecreaseTarget { to } => {
                // The provider reads the listing first, which may be stale.
                let listed = group.listing.shown().map_or(0, |listed| listed.staying().count());
                group.resize(before.min(listed.max(*to)))?
            }
            CloudAction::SetNewInstanceProtection { is_protected } => {
                group.protects_new_instances = *is_protected
            }
            CloudAction::SetInstanceProtection { instances, is_protected } => {
                let ids: Set<&str> = instances.iter().map(Name::as_str).collect();
                for machine in &mut group.machines {
                    if ids.contains(instance_id(&machine.provider_id)) {
                        machine.is_protected = *is_protected;
                    }
                }
            }
            // The provider looks first.
            CloudAction::Terminate { instance, .. }
                if !group.lists_as_staying(instance) || (confirms && group.has_taken(instance)) =>
            {
                return Ok(CloudReply::AlreadyLeaving);
            }
            CloudAction::Terminate { instance, node } => group.remove(now, instance, node.as_deref())?,
            CloudAction::SuspendRebalancing => group.is_rebalancing_suspended = true,
            CloudAction::KeepHookAlive { hook, instance } => {
                let timeout = group.spec.hook.as_ref().map(|hook| hook.heartbeat_timeout).unwrap_or_default();
                group.end_hook_at(now + timeout, hook, instance)?
            }
            CloudAction::CompleteHook { hook, instance } => group.end_hook_at(now, hook, instance)?,
        }
        group.advance(now);
        if let added @ 1.. = group.target.saturating_sub(before) {
            self.scale_ups.push(ScaleUp { at: now, group: name.clone(), added });
        }
        Ok(CloudReply::Done)
    }
}

fn attribution(node: Option<&Node>) -> Attribution {
    let why = "its instance was terminated as one that had not joined the cluster";
    let noted = node.and_then(|node| Attribution::of_scale_down(node.note.as_ref()?, node.meta.name()));
    noted.unwrap_or_else(|| Attribution::new(Cause::ScaleDown, Certainty::Decided, AUTOSCALER, why))
}

impl Group {
    fn resize(&mut self, target: usize) -> Result<(), String> {
        let (name, (min, max)) = (&self.spec.name, self.bounds().into_inner());
        if target < min {
            return Err(format!("a target of {target} is below the minimum of {name}, which is {min}"));
        }
        if target > max {
            return Err(format!("a target of {target} is above the maximum of {name}, which is {max}"));
        }
        self.set_target(target);
        Ok(())
    }

    fn lists_as_staying(&self, instance: &Instance) -> bool {
        let listed = self.listing.shown().and_then(|group| group.instance(instance.id()));
        listed.is_some_and(|listed| !listed.is_leaving())
    }

    /// AWS also tells of an earlier call of the autoscaler's. That is not played, because the journal must prevent a
    /// second call to the other providers too.
    fn has_taken(&self, instance: &Instance) -> bool {
        self.departure_of(instance.id())
            .is_some_and(|reason| reason != CloudReason::Request { shrinks: true })
    }

    /// The target is lowered even for an instance that is leaving already.
    fn remove(&mut self, now: Time, instance: &Instance, node: Option<&Node>) -> Result<(), String> {
        let is_it =
            |machine: &Machine| machine.is_staying() && instance_id(&machine.provider_id) == instance.id();
        let lower =
            self.target.checked_sub(1).ok_or_else(|| format!("{} has a target of 0", self.spec.name))?;
        self.resize(lower)?;
        if let Some(index) = self.machines.iter().position(is_it) {
            self.scaled_down.extend(node.map(|node| (instance.id().into(), node.meta.name().clone())));
            self.terminate(now, index, CloudReason::Request { shrinks: true }, Some(attribution(node)));
        }
        Ok(())
    }

    fn end_hook_at(&mut self, end: Time, hook: &Name, instance: &Instance) -> Result<(), String> {
        let has_hook = self.spec.hook.as_ref().is_some_and(|known| known.name == *hook);
        let machine = self.machines.iter_mut().find(|machine| machine.provider_id == instance.provider_id);
        match machine.map(|machine| &mut machine.stage) {
            Some(Stage::Hooked { until, at_most, .. }) if has_hook => *until = end.min(*at_most),
            _ => return Err(format!("no hook {hook} holds {}", instance.id())),
        }
        Ok(())
    }
}
