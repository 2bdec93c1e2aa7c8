//! Accounts for each group's machines: those on their way in, those that will never come, and those that
//! the cloud takes away.

mod decrease;
mod hooks;
mod unregistered;
mod warm_pool;

use std::time::Duration;

use holdfast_model::text::{counted, some_of};
use holdfast_model::{Map, Name, Time, format_duration};
use holdfast_protocol::behaviour::autoscaler::UnfilledTarget;
use holdfast_protocol::cloud::{CloudAction, CloudSnapshot, InstanceState, NodeGroup};
use holdfast_protocol::{AutoscalerEvent, Finding, Rule};

use self::decrease::DecreaseCalls;
use self::hooks::HookCall;
use self::unregistered::possible_node;
use super::cloud::GroupClaim;
use super::cluster_state::ClusterState;
use super::down::ScaleDown;
use super::inventory::{GroupMember, GroupState, InstanceStage, NodeInventory};
use super::records::backed_off;
use super::stock;
use crate::context::LoopContext;

/// A launch that failed this long before we saw the group short still tells why it is.
const FAILURE_LEAD: Duration = Duration::from_secs(30);
const SUSPENSION_RETRY: Duration = Duration::from_secs(5 * 60);

/// What the cloud has stopped doing until somebody tells it to go on.
fn needs_operator(group: &NodeGroup) -> impl Iterator<Item = Finding> {
    let name = &group.name;
    let suspension = group.launch_suspension.iter().map(move |why| {
        let message = format!(
            "group {name} can neither grow nor replace a machine, because its Launch process is suspended ({why}); \
             resume it once the cause is mended"
        );
        group.finding(Rule::GroupSuspended, message)
    });
    let retained = group.instances.iter().filter(|instance| instance.state == InstanceState::Retained);
    suspension.chain(retained.map(move |instance| {
        let message = format!(
            "group {name} retains instance {}, because a hook abandoned its termination; it runs until you finish \
             the hook's work and terminate it",
            instance.id()
        );
        group.finding(Rule::InstanceRetained, message)
    }))
}

/// The calls that keep each group's instances in order. A scan updates it through a `Reconciler`, and the cloud's
/// replies do between scans.
#[derive(Default)]
pub(super) struct Instances {
    /// By group.
    decreases: Map<Name, DecreaseCalls>,
    /// By instance.
    hook_calls: Map<Name, HookCall>,
    /// By group, when the cloud may next be asked to suspend rebalancing.
    suspensions: Map<Name, Time>,
}

/// One scan's work on the instances of all groups.
pub(super) struct Reconciler<'a> {
    pub(super) instances: &'a mut Instances,
    pub(super) cluster: &'a mut ClusterState,
    pub(super) scale_down: &'a mut ScaleDown,
    pub(super) context: &'a mut LoopContext,
    pub(super) findings: &'a mut Vec<Finding>,
    /// Some pods are pending.
    pub(super) has_pending: bool,
}

impl Reconciler<'_> {
    /// Works out each group's upcoming nodes and size, and acts on instances that are late or leaving.
    pub(super) fn reconcile(&mut self, inventory: &mut NodeInventory, is_healthy: bool) {
        let now = self.context.now;
        self.find_omissions(inventory);
        for node in self.cluster.review_terminations(self.context) {
            self.cluster.schedule.note_change(now);
            if let Some(state) = self.scale_down.node_states.get_mut(&node) {
                state.restart_progress(now);
            }
        }
        for group in &mut inventory.groups {
            self.track_new_instances(group);
            self.track_missing_instances(group);
            self.taint_late_nodes(group);
            self.take_back_reused(group);
            let without_id = inventory.without_provider_id.as_ref();
            let possible_node = possible_node(self.cluster, group, without_id, &inventory.ungrouped);
            self.serve_hooks(group, possible_node.as_ref());
            if self.cluster.cloud.outage.is_none() {
                if is_healthy {
                    self.remove_long_unregistered(group, possible_node.as_ref());
                }
                self.decrease_target(group);
                self.suspend_rebalancing(group);
            }
            self.findings.extend(needs_operator(&group.cloud));
            if !self.context.settings.autoscaler.suspends_rebalancing {
                self.findings.extend(group.cloud.rebalancing_finding());
            }
            let backoff = backed_off(self.cluster.records.of(group.name()), now);
            self.cluster.schedule.next_scan.set(backoff.map(|(_, until)| until));
        }

        let Self { instances, cluster, context, .. } = self;
        let is_listed = |id: &Name| cluster.cloud.groups.values().any(|group| group.instance(id).is_some());
        instances.hook_calls.retain(|instance, _| is_listed(instance));
        instances.decreases.retain(|group, _| cluster.cloud.groups.contains_key(group));
        cluster.node_deleted_at.retain(|instance, _| is_listed(instance));
        // The record of a group that the cloud leaves out for a while must not be lost with it.
        let reset = context.settings.autoscaler.backoff_reset;
        cluster.records.journal.groups.retain(|name, journal| {
            let failed = journal.backoff.as_ref().map(|backoff| backoff.since);
            let latest = journal.scaled_up.max(journal.scaled_down).max(failed);
            let is_recent = latest.is_some_and(|at| now < at + reset);
            cluster.cloud.groups.contains_key(name)
                || !journal.terminations.is_empty()
                || journal.ownership.is_some()
                || is_recent
        });
    }

    fn suspend_rebalancing(&mut self, group: &GroupState) {
        let Self { instances, cluster, context, .. } = self;
        let retry_at = instances.suspensions.get(group.name());
        if context.settings.autoscaler.suspends_rebalancing
            && cluster.cloud.claim(group.name()) != Some(GroupClaim::Empty)
            && group.cloud.is_prone_to_rebalance()
            && retry_at.is_none_or(|at| cluster.schedule.next_scan.has_come(context.now, *at))
        {
            instances.suspensions.insert(group.name().clone(), context.now + SUSPENSION_RETRY);
            cluster.schedule.next_scan.set(context.now + SUSPENSION_RETRY);
            cluster.calls.send(context, group.name(), CloudAction::SuspendRebalancing);
        }
    }

    fn track_missing_instances(&mut self, group: &mut GroupState) {
        let Self { cluster, context, .. } = self;
        let (now, name) = (context.now, group.name().clone());
        let target = cluster.target_of(context, group);
        let present = group.staying().count() + group.omitted.len();
        let missing = target.saturating_sub(present);
        let journal = cluster.records.of(&name);
        // The listed target may still count those that we have terminated.
        let listed_late =
            group.members_at(InstanceStage::Leaving).filter(|member| !member.instance.is_leaving());
        let is_short = missing > listed_late.count();
        journal.short_since = is_short.then(|| journal.short_since.unwrap_or(now));
        journal.is_given_up &= missing > 0;

        if let Some(since) = journal.short_since
            && !journal.is_given_up
            && cluster.cloud.outage.is_none()
        {
            let known = journal.backoff.as_ref().map(|backoff| backoff.since).max(Some(since - FAILURE_LEAD));
            let timeout = group.settings.max_provision_time;

            let failure = match &group.cloud.launch_failure {
                _ if group.is_launch_suspended(&context.settings) => {
                    Some((AutoscalerEvent::ScaleUpFailed, "its Launch process is suspended".into()))
                }
                Some((at, why)) if Some(*at) > known => Some((AutoscalerEvent::ScaleUpFailed, why.clone())),
                _ if cluster.schedule.next_scan.has_come(now, since + timeout) => {
                    let (missing, timeout) = (counted(missing, "instance"), format_duration(timeout));
                    let why = format!("{missing} did not launch in {timeout}");
                    Some((AutoscalerEvent::ScaleUpTimedOut, why.into()))
                }
                _ => None,
            };
            if let Some((event, why)) = failure {
                journal.is_given_up = true;
                cluster.back_off(context, &name, event, why);
                if context.settings.behaviour.autoscaler.unfilled_target == UnfilledTarget::ShrinkAtOnce {
                    cluster.calls.send(context, &name, CloudAction::Shrink { to: present });
                }
            }
        }

        let journal = cluster.records.of(&name);
        let expected = if journal.is_given_up { 0 } else { missing };
        // An instance whose Node was deleted counts as its own upcoming replacement, for as long as the cloud's listing
        // may lag.
        let is_coming = |member: &&GroupMember| {
            let lost_at = cluster.node_deleted_at.get(member.instance.id());
            lost_at.is_none_or(|at| !cluster.schedule.next_scan.has_come(now, *at + CloudSnapshot::MAX_LAG))
        };
        let unregistered = group.members_at(InstanceStage::Unregistered).filter(is_coming);
        let zones = unregistered.map(|member| member.instance.zone.clone());
        group.upcoming = zones.chain(std::iter::repeat_n(None, expected)).collect();
        group.size = present + expected;
        if !context.settings.behaviour.autoscaler.expects_all_launches {
            stock::forget_unrequested_launches(now, journal, group);
        }
    }

    fn find_omissions(&mut self, inventory: &mut NodeInventory) {
        let Self { cluster, scale_down, context, findings, .. } = self;
        let mut omitted = Map::<Name, Vec<Name>>::default();
        for (name, state) in &scale_down.node_states {
            // A node outlives its machine until its silence is noticed.
            let alive_at =
                state.unlisted_since.map(|since| since + 2 * context.settings.node_monitor_grace_period);
            if alive_at.is_some_and(|at| cluster.schedule.next_scan.has_come(context.now, at)) {
                omitted.entry(state.group().clone()).or_default().push(name.clone());
            }
        }
        for (name, nodes) in omitted {
            let message = format!(
                "the cloud no longer lists {} in group {name}, though still Ready; no such node is removed",
                some_of(&nodes)
            );
            let unlisted = NodeGroup { name: name.clone(), ..Default::default() };
            findings.push(unlisted.finding(Rule::CloudOmission, message));
            if let Some(group) = inventory.groups.iter_mut().find(|group| *group.name() == name) {
                // A machine that was taken out of the group on purpose is no longer in its target.
                let unaccounted = group.cloud.target.saturating_sub(group.staying().count());
                group.omitted = nodes.into_iter().take(unaccounted).collect();
            }
        }
    }
}
