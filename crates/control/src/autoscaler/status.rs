//! The status that people read in the ConfigMap.

use holdfast_model::Time;
use holdfast_protocol::{AutoscalerHealth, AutoscalerStatus, GroupStatus, NodeCounts, Timestamped};

use super::cluster_state::ClusterState;
use super::down::ScaleDown;
use super::inventory::{GroupState, InstanceStage, NodeInventory, is_healthy};
use super::records::backed_off;
use crate::context::LoopContext;

pub(super) fn status(
    cluster: &ClusterState,
    scale_down: &ScaleDown,
    context: &LoopContext,
    inventory: &NodeInventory,
) -> AutoscalerStatus {
    let (now, before) = (context.now, &cluster.records.status);
    let vitals = |before: Option<&AutoscalerHealth>, nodes: NodeCounts, groups: &[GroupState]| {
        let nodes_in_groups = groups.iter().flat_map(GroupState::nodes);
        let states = nodes_in_groups.filter_map(|(_, node)| scale_down.node_states.get(node.meta.name()));
        let candidates = states.filter(|state| state.has_timer());
        let is_growing = |group: &GroupState| {
            !group.upcoming.is_empty() || group.members_at(InstanceStage::Starting).next().is_some()
        };
        let is_scaling_up = groups.iter().any(is_growing);
        let is_healthy = is_healthy(&nodes, &context.settings.autoscaler);
        AutoscalerHealth {
            is_healthy: lasting(now, before.map(|health| health.is_healthy), is_healthy),
            is_scaling_up: lasting(now, before.map(|health| health.is_scaling_up), is_scaling_up),
            candidates: lasting(now, before.map(|health| health.candidates), candidates.count()),
            nodes,
        }
    };
    let group_status = |group: &GroupState| {
        let before =
            before.groups.iter().find(|status| status.name == *group.name()).map(|status| &status.vitals);
        let backoff = cluster.records.group(group.name()).and_then(|journal| backed_off(journal, now));
        GroupStatus {
            name: group.name().clone(),
            min: group.cloud.min,
            max: group.cloud.max,
            target: group.cloud.target,
            backoff: backoff.map(|(why, _)| why.clone()),
            vitals: vitals(before, group.counts(), std::slice::from_ref(group)),
        }
    };
    let cluster_before = cluster.schedule.scanned_at.map(|_| &before.cluster);
    AutoscalerStatus {
        message: cluster.cloud.outage.clone(),
        cluster: vitals(cluster_before, inventory.counts(), &inventory.groups),
        groups: inventory.groups.iter().map(group_status).collect(),
    }
}

/// The time of the last transition changes only when the value becomes its default, or stops being so.
fn lasting<T: Default + PartialEq>(now: Time, before: Option<Timestamped<T>>, value: T) -> Timestamped<T> {
    let unbroken = before.filter(|before| (before.value == T::default()) == (value == T::default()));
    Timestamped { since: unbroken.map_or(now, |before| before.since), value }
}
