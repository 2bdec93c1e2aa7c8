//! Whether a group can do without a machine: its minimum, and the balance of its zones.

use std::sync::Arc;

use holdfast_model::{Map, Name, Set};
use holdfast_protocol::cloud::{CloudSnapshot, Instance, NodeGroup};

use super::ScaleDown;
use super::unremovable::{UnremovableReason, require};
use crate::autoscaler::cluster_state::ClusterState;
use crate::autoscaler::inventory::is_leaving;
use crate::context::LoopContext;

/// A group's size, in all and by zone. A removal in progress may succeed or not, so each check assumes whichever is
/// worse.
#[derive(Clone)]
pub(crate) struct GroupSize {
    group: Arc<NodeGroup>,
    /// The size if every removal succeeds.
    size: usize,
    /// By zone: the instances that are sure to stay, and those that are present.
    zones: Map<Option<Name>, (usize, usize)>,
    balances_zones: bool,
    /// The cloud is about to launch or terminate an instance, or its listing is incomplete.
    is_resizing: bool,
}

impl ScaleDown {
    /// Whether the cloud's listing leaves out a Ready node of the group.
    pub(crate) fn has_unlisted_node(&self, group: &Name) -> bool {
        self.node_states.values().any(|state| state.group() == group && state.unlisted_since.is_some())
    }

    /// `except` is an instance whose own removal is in question.
    pub(crate) fn group_size(
        &self,
        cluster: &ClusterState,
        context: &LoopContext,
        group: &Arc<NodeGroup>,
        except: Option<&str>,
    ) -> GroupSize {
        let journal = cluster.records.group(&group.name);
        let removals =
            self.leaving.iter().filter_map(|node| Some(self.node_states.get(node)?.instance.as_ref()?.id()));
        let sent = journal.into_iter().flat_map(|journal| journal.terminations.keys()).map(Name::as_str);
        let sent = sent.filter(|id| !cluster.unsent_terminations.contains(*id));
        let going: Set<&str> = removals.chain(sent).filter(|id| Some(*id) != except).collect();

        let mut zones = Map::<Option<Name>, (usize, usize)>::default();
        for instance in group.instances.iter().filter(|instance| !is_leaving(group, journal, instance)) {
            let (staying, present) = zones.entry(instance.zone.clone()).or_default();
            *staying += usize::from(!going.contains(instance.id()));
            *present += 1;
        }
        let (staying, present) = zones.values().fold((0, 0), |sum, zone| (sum.0 + zone.0, sum.1 + zone.1));
        let behaviour = &context.settings.behaviour.autoscaler;
        let balances_zones = behaviour.keeps_zones_balanced && group.is_prone_to_rebalance();
        let is_awaited = present < group.target && !journal.is_some_and(|journal| journal.is_given_up);
        let omits = present < group.target && self.has_unlisted_node(&group.name);
        let is_lost = |instance: &Instance| {
            let deleted_at = cluster.node_deleted_at.get(instance.id());
            deleted_at.is_some_and(|at| context.now < *at + CloudSnapshot::MAX_LAG)
                && !is_leaving(group, journal, instance)
        };
        let has_lost_one = group.instances.iter().any(is_lost);
        // A call that has no reply may have been lost, so it excuses no instance beyond the target.
        let is_resizing = behaviour.waits_for_stable_group
            && (present > group.target
                || journal.is_some_and(|journal| journal.asked_for.is_some())
                || omits
                || has_lost_one
                || (balances_zones && is_awaited));
        GroupSize {
            group: group.clone(),
            size: staying.min(group.target),
            zones,
            balances_zones,
            is_resizing,
        }
    }
}

impl GroupSize {
    pub(crate) fn check_minimum(&self) -> Result<(), UnremovableReason> {
        let (group, size) = (self.group.name.clone(), self.group.min);
        require(self.size > size, UnremovableReason::NodeGroupMinSizeReached { group, size })
    }

    /// Taking from a fullest zone is the only way never to leave two zones more than one apart.
    pub(crate) fn check_zones(&self, instance: &Instance) -> Result<(), UnremovableReason> {
        let staying_in_zone = self.zones.get(&instance.zone).map_or(0, |(staying, _)| *staying);
        let mut others = self.zones.iter().filter(|(zone, _)| **zone != instance.zone);
        let is_fullest = others.all(|(_, (_, present))| *present <= staying_in_zone);
        let is_abandoned = instance.zone.as_ref().is_some_and(|zone| !self.group.zones.contains(zone));
        let may_go = !self.balances_zones || is_fullest || is_abandoned;
        require(may_go, UnremovableReason::ZoneImbalance { group: self.group.name.clone() })
    }

    pub(crate) fn check_stable(&self) -> Result<(), UnremovableReason> {
        require(!self.is_resizing, UnremovableReason::GroupSizeMismatch { group: self.group.name.clone() })
    }

    pub(crate) fn check(&self, instance: &Instance) -> Result<(), UnremovableReason> {
        self.check_stable().and(self.check_zones(instance)).and(self.check_minimum())
    }

    /// Counts an instance whose removal has begun.
    pub(crate) fn take(&mut self, instance: &Instance) {
        self.size = self.size.saturating_sub(1);
        if let Some((staying, _)) = self.zones.get_mut(&instance.zone) {
            *staying = staying.saturating_sub(1);
        }
    }

    /// Counts an instance as if its removal had succeeded.
    pub(super) fn forget(&mut self, instance: &Instance) {
        self.take(instance);
        if let Some((_, present)) = self.zones.get_mut(&instance.zone) {
            *present = present.saturating_sub(1);
        }
    }
}
