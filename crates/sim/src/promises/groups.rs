//! Whether the loop's calls touched only what is this cluster's, and made the cloud take no more than it had chosen.

use holdfast_model::{Map, Name, Node, Set, Time};
use holdfast_protocol::cloud::{CloudAction, CloudCall, CloudReason, CloudSnapshot, Instance, NodeGroup};
use holdfast_protocol::{REQUEST_TIMEOUT, Rule};

use super::Checker;
use crate::api::Api;
use crate::cloud::CloudEvent;

/// What the checker remembers of the node groups.
#[derive(Default)]
pub(super) struct Groups {
    /// The instances for which a call has lowered a target.
    decremented: Set<Name>,
    /// By group, when it last launched an instance, or ended one that the loop had not named.
    moved_at: Map<Name, Time>,
    /// By group, the node whose scale-down has left its zones uneven.
    tipped_by: Map<Name, Name>,
    /// The groups that a call has left above their target, which only scale-in protection keeps whole.
    above_target: Set<Name>,
}

/// The truth about a group, before a call and after it.
type Versions<'a> = (&'a NodeGroup, &'a NodeGroup);

fn staying(group: &NodeGroup) -> impl Iterator<Item = &Instance> {
    group.instances.iter().filter(|instance| !instance.is_leaving())
}

fn is_uneven(group: &NodeGroup) -> bool {
    let count = |zone| staying(group).filter(|instance| instance.zone.as_ref() == Some(zone)).count();
    let counts = || group.zones.iter().map(count);
    counts().max() > counts().min().map(|fewest| fewest + 1)
}

impl Checker {
    /// A call has reached the cloud. It is a breach whether or not the cloud carries it out.
    pub(crate) fn check_ownership(&mut self, call: &CloudCall, is_of_other_cluster: bool) {
        let whose = match &call.action {
            _ if is_of_other_cluster => "the group is another cluster's",
            CloudAction::KeepHookAlive { hook, .. } | CloudAction::CompleteHook { hook, .. }
                if self.settings.autoscaler.lifecycle_hook.as_ref() != Some(hook) =>
            {
                "lifecycle-hook does not name that hook"
            }
            _ => return,
        };
        let message = format!("{} was asked to {}, though {whose}", call.group, call.action.verb());
        self.breach(Rule::PromiseNoNeedlessDeath, format!("NodeGroup/{}", call.group), message);
    }

    /// The cloud has served a call.
    pub(crate) fn on_cloud_call(&mut self, api: &Api, call: &CloudCall, (before, after): Versions<'_>) {
        let is_lowered = after.target < before.target;
        let was_above_target = self.groups.above_target.swap_remove(&call.group);
        let is_ours = was_above_target || (is_lowered && staying(before).count() <= before.target);
        if is_ours && staying(after).count() > after.target {
            self.groups.above_target.insert(call.group.clone());
        }
        let lifts_protection =
            matches!(call.action, CloudAction::SetInstanceProtection { is_protected: false, .. });
        if !(is_lowered || (was_above_target && lifts_protection)) {
            return;
        }
        if let CloudAction::Terminate { instance, node } = &call.action {
            if self.groups.decremented.insert(instance.id().into()) {
                return self.on_scale_down(api, instance, node.is_some(), before, after);
            }
            let message = format!("the target of {} was lowered again for {}", call.group, instance.id());
            self.breach(Rule::PromiseRestartChangesNothing, format!("NodeGroup/{}", call.group), message);
        }
        let survivors: Set<&str> = staying(after).map(Instance::id).collect();
        for victim in staying(before).map(Instance::id).filter(|id| !survivors.contains(id)) {
            let message = format!(
                "the cloud chose to terminate {victim}, because the target of {} was lowered to {}",
                call.group, after.target
            );
            self.breach(Rule::PromiseNoNeedlessDeath, format!("NodeGroup/{}", call.group), message);
        }
    }

    fn on_scale_down(
        &mut self,
        api: &Api,
        instance: &Instance,
        knows_node: bool,
        before: &NodeGroup,
        after: &NodeGroup,
    ) {
        if !is_uneven(after) {
            self.groups.tipped_by.swap_remove(&after.name);
        }
        // A stale listing may have hidden that the cloud was first.
        if !staying(before).any(|listed| listed.id() == instance.id()) {
            return;
        }
        let mut nodes = api.store().all::<Node>().filter(|node| node.instance_id() == Some(instance.id()));
        let Some(node) = nodes.next() else { return };
        let has_just_joined = node.meta.created.is_some_and(|at| api.now <= at + self.lag + REQUEST_TIMEOUT);
        if has_just_joined && !knows_node {
            return;
        }
        self.check_termination(api, node);
        nodes.filter(|twin| twin.is_ready()).for_each(|twin| self.check_termination(api, twin));
        let may_be_misled =
            self.groups.moved_at.get(&after.name).is_some_and(|at| api.now < *at + CloudSnapshot::MAX_LAG);
        if !is_uneven(before) && is_uneven(after) && !may_be_misled {
            self.groups.tipped_by.insert(after.name.clone(), node.meta.name().clone());
        }
    }

    pub(crate) fn on_cloud_event(&mut self, now: Time, event: &CloudEvent) {
        let (group, is_to_rebalance) = match event {
            CloudEvent::Launched { group, is_to_rebalance } => (group, *is_to_rebalance),
            CloudEvent::Leaving { reason: CloudReason::Request { shrinks: true }, .. } => return,
            CloudEvent::Leaving { group, .. } => (group, false),
            CloudEvent::Booted(_) | CloudEvent::Dead(..) => return,
        };
        self.groups.moved_at.insert(group.clone(), now);
        if let Some(node) = self.groups.tipped_by.swap_remove(group)
            && is_to_rebalance
        {
            let message = format!("the scale-down of {node} set off zone rebalancing in {group}");
            self.breach(Rule::PromiseNoNeedlessDeath, format!("NodeGroup/{group}"), message);
        }
    }
}
