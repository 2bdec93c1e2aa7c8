//! Joins the cloud's groups to the cluster's nodes.

use std::sync::Arc;

use holdfast_model::autoscaler::{GroupJournal, Journal};
use holdfast_model::{Amount, ConditionStatus, Map, Name, Node, Resource, Store, Taint, Time};
use holdfast_placement::capacity::Headroom;
use holdfast_placement::capacity::is_startup_taint;
use holdfast_protocol::cloud::{Instance, NodeGroup};
use holdfast_protocol::settings::{AutoscalerSettings, MILLION};
use holdfast_protocol::{Finding, NodeCounts, Rule, Settings};

use crate::wake_up::WakeUp;

/// Whether a flag names the taint as one that a node has until it has finished starting.
pub(super) fn is_flagged_for_startup(key: &Name, settings: &AutoscalerSettings) -> bool {
    settings.startup_taints.contains(key) || settings.ignored_taints.contains(key)
}

/// All groups with their instances and nodes, as one scan sees them.
pub(super) struct NodeInventory {
    pub(super) groups: Vec<GroupState>,
    /// The nodes that are in no group, each with its stage.
    pub(super) ungrouped: Vec<(Arc<Node>, InstanceStage)>,
    /// By node, another that names the same machine and may be alive.
    pub(super) duplicates: Map<Name, Name>,
    /// A node without a providerID, which any instance that seems to have no Node could be.
    pub(super) without_provider_id: Option<Name>,
}

/// A node group, with the state of each of its instances.
pub(super) struct GroupState {
    pub(super) cloud: Arc<NodeGroup>,
    /// The settings, with the group's overrides applied.
    pub(super) settings: Arc<AutoscalerSettings>,
    pub(super) members: Vec<GroupMember>,
    /// Its Ready nodes that the cloud has stopped listing, with no word of why.
    pub(super) omitted: Vec<Name>,
    /// The zone, if it is known, of each machine that will soon be a node and has no Node yet.
    pub(super) upcoming: Vec<Option<Name>>,
    /// The machines that it has, and those that it is still expected to get.
    pub(super) size: usize,
}

/// An instance of a group, with its Node if it has one.
pub(super) struct GroupMember {
    pub(super) instance: Instance,
    pub(super) node: Option<Arc<Node>>,
    pub(super) stage: InstanceStage,
}

/// Where an instance is in its life, in cluster-autoscaler's terms of readiness.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum InstanceStage {
    Unregistered,
    /// It has no Node, and is no longer expected to get one.
    LongUnregistered,
    Starting,
    Ready,
    Unready,
    /// Its machine is being terminated.
    Leaving,
}

/// What is needed to build a `NodeInventory`.
pub(super) struct InventoryBuilder<'a> {
    pub(super) now: Time,
    pub(super) settings: &'a Settings,
    pub(super) journal: &'a Journal,
    pub(super) wake_up: &'a mut WakeUp,
    pub(super) findings: &'a mut Vec<Finding>,
}

impl InventoryBuilder<'_> {
    pub(super) fn join<'a>(
        mut self,
        store: &Store,
        groups: impl Iterator<Item = &'a Arc<NodeGroup>>,
    ) -> NodeInventory {
        let mut nodes: Vec<&Arc<Node>> = store.all().collect();
        // If two Nodes name one machine, the last of them is the one that it runs.
        nodes.sort_by_key(|node| (node.is_ready(), node.meta.created));
        let (mut by_instance, mut ungrouped, mut duplicates) = (Map::default(), Vec::new(), Map::default());
        for node in nodes.iter().copied() {
            match node.instance_id().map(|id| by_instance.insert(id, node)) {
                None => ungrouped.push(node),
                Some(None) => {}
                Some(Some(other)) => {
                    ungrouped.push(other);
                    let (name, other_name) = (node.meta.name(), other.meta.name());
                    duplicates.insert(other_name.clone(), name.clone());
                    duplicates.extend(other.is_ready().then(|| (name.clone(), other_name.clone())));
                }
            }
        }
        let groups = groups.map(|group| self.group(group, &mut by_instance)).collect();
        ungrouped.extend(by_instance.into_values());
        let ungrouped = ungrouped.into_iter().map(|node| (node.clone(), self.stage(node, None))).collect();
        let without_id = nodes.iter().find(|node| node.provider_id.is_none());
        let without_provider_id = without_id.map(|node| node.meta.name().clone());
        NodeInventory { groups, ungrouped, duplicates, without_provider_id }
    }

    fn group(&mut self, cloud: &Arc<NodeGroup>, nodes: &mut Map<&str, &Arc<Node>>) -> GroupState {
        let mut settings = self.settings.clone();
        for (name, value) in &cloud.overrides {
            if let Err(problem) = settings.set(name, value) {
                let message =
                    format!("group {} has a setting of its own that is ignored: {problem}", cloud.name);
                self.findings.push(cloud.finding(Rule::GroupSetting, message));
            }
        }
        let journal = self.journal.groups.get(&cloud.name);
        let mut members = Vec::new();
        for instance in &cloud.instances {
            let node = nodes.swap_remove(instance.id()).cloned();
            let stage = match &node {
                _ if is_leaving(cloud, journal, instance) => InstanceStage::Leaving,
                Some(node) if self.is_back_from_warm_pool(cloud, instance, node) => InstanceStage::Starting,
                Some(node) => self.stage(node, cloud.template.as_deref()),
                None => InstanceStage::Unregistered,
            };
            members.push(GroupMember { instance: instance.clone(), node, stage });
        }
        let (cloud, settings) = (cloud.clone(), Arc::new(settings.autoscaler));
        GroupState { cloud, settings, members, omitted: Vec::new(), upcoming: Vec::new(), size: 0 }
    }

    /// A reused instance boots under its old Node, whose age says nothing of how long it has had.
    fn is_back_from_warm_pool(&mut self, cloud: &NodeGroup, instance: &Instance, node: &Node) -> bool {
        let since =
            self.journal.groups.get(&cloud.name).and_then(|journal| journal.unregistered.get(instance.id()));
        let timeout = self.settings.autoscaler.max_provision_time;
        cloud.reuses_instances
            && !node.is_ready()
            && since.is_some_and(|since| !self.wake_up.has_come(self.now, *since + timeout))
    }

    fn stage(&mut self, node: &Node, template: Option<&Node>) -> InstanceStage {
        let settings = &self.settings.autoscaler;
        let is_startup =
            |taint: &Taint| is_startup_taint(taint) || is_flagged_for_startup(&taint.key, settings);
        let has_startup_taint = node.taints.iter().any(is_startup);
        // A device plugin offers its devices some time after the node is Ready.
        let mut expected = template.into_iter().flat_map(|template| template.allocatable.iter());
        let lacks_devices = expected.any(|(resource, amount)| {
            matches!(resource, Resource::Other(_)) && amount > 0 && node.allocatable.amount(resource) == 0
        });
        let is_unfinished = match node.readiness() {
            Some(ConditionStatus::Unknown) => false,
            Some(ConditionStatus::True) => has_startup_taint || lacks_devices,
            Some(ConditionStatus::False) | None => true,
        };
        let given_until = node.meta.created.unwrap_or_default() + self.settings.autoscaler.max_provision_time;
        if is_unfinished && !self.wake_up.has_come(self.now, given_until) {
            InstanceStage::Starting
        } else if node.is_ready() && !has_startup_taint {
            InstanceStage::Ready
        } else {
            InstanceStage::Unready
        }
    }
}

/// The listing may lag behind both the cloud's own activities and its replies to us.
pub(super) fn is_leaving(group: &NodeGroup, journal: Option<&GroupJournal>, instance: &Instance) -> bool {
    let termination = journal.and_then(|journal| journal.terminations.get(instance.id()));
    instance.is_leaving()
        || termination.is_some_and(|termination| termination.is_confirmed)
        || group.departure_of(instance.id()).is_some()
}

impl GroupState {
    pub(super) fn name(&self) -> &Name {
        &self.cloud.name
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = (&GroupMember, &Arc<Node>)> {
        self.members.iter().filter_map(|member| Some((member, member.node.as_ref()?)))
    }

    pub(super) fn staying(&self) -> impl Iterator<Item = &GroupMember> {
        self.members.iter().filter(|member| member.stage != InstanceStage::Leaving)
    }

    pub(super) fn members_at(&self, stage: InstanceStage) -> impl Iterator<Item = &GroupMember> {
        self.members.iter().filter(move |member| member.stage == stage)
    }

    pub(super) fn is_launch_suspended(&self, settings: &Settings) -> bool {
        settings.behaviour.autoscaler.detects_launch_trouble && self.cloud.launch_suspension.is_some()
    }

    pub(super) fn counts(&self) -> NodeCounts {
        counts(self.stages())
    }

    fn stages(&self) -> impl Iterator<Item = InstanceStage> {
        let stage = |member: &GroupMember| match &member.node {
            Some(node) if node.removal().is_some() => Some(InstanceStage::Leaving),
            None if member.stage == InstanceStage::Leaving => None,
            _ => Some(member.stage),
        };
        self.members.iter().filter_map(stage)
    }
}

impl NodeInventory {
    pub(super) fn counts(&self) -> NodeCounts {
        let ungrouped_stage = |(node, stage): &(Arc<Node>, InstanceStage)| {
            if node.removal().is_some() { InstanceStage::Leaving } else { *stage }
        };
        let grouped = self.groups.iter().flat_map(GroupState::stages);
        counts(grouped.chain(self.ungrouped.iter().map(ungrouped_stage)))
    }

    /// What the limits on the whole cluster leave beside its nodes.
    pub(super) fn headroom(&self, settings: &AutoscalerSettings) -> Headroom {
        let nodes = if settings.max_nodes_total > 0 { settings.max_nodes_total } else { usize::MAX };
        let (cores, gibibytes) = (settings.cores_total.max as Amount, settings.memory_total.max as Amount);
        let mut headroom =
            Headroom { cpu: cores * 1000, memory: gibibytes << 30, ..Headroom::of_nodes(nodes) };
        self.staying_nodes().for_each(|node| headroom.take(node.size()));
        headroom
    }

    /// The nodes whose machines are not being terminated.
    pub(super) fn staying_nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        let ungrouped = self.ungrouped.iter().map(|(node, _)| node).filter(|node| node.removal().is_none());
        let members = self.groups.iter().flat_map(GroupState::staying);
        members.filter_map(|member| member.node.as_ref()).chain(ungrouped)
    }
}

fn counts(stages: impl Iterator<Item = InstanceStage>) -> NodeCounts {
    let mut counts = NodeCounts::default();
    for stage in stages {
        *match stage {
            InstanceStage::Unregistered => &mut counts.unregistered,
            InstanceStage::LongUnregistered => &mut counts.long_unregistered,
            InstanceStage::Starting => &mut counts.not_started,
            InstanceStage::Ready => &mut counts.ready,
            InstanceStage::Unready => &mut counts.unready,
            InstanceStage::Leaving => &mut counts.being_deleted,
        } += 1;
    }
    counts
}

/// With too many nodes down, the trouble is more likely the network's than theirs.
pub(super) fn is_healthy(counts: &NodeCounts, settings: &AutoscalerSettings) -> bool {
    let share = counts.unready as u64 * 100 * u64::from(MILLION);
    counts.unready <= settings.ok_unready_count
        || share <= u64::from(settings.max_unready_percentage) * counts.registered() as u64
}
