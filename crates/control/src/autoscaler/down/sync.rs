//! Keeps a `NodeState` for each node that is in a group, or was.

use std::sync::Arc;

use holdfast_model::autoscaler::RemovalPurpose;
use holdfast_model::{Node, Time, well_known};
use holdfast_protocol::AutoscalerEvent;
use holdfast_protocol::cloud::InstanceState;
use holdfast_protocol::settings::AutoscalerSettings;

use super::ScaleDown;
use super::node_state::NodeState;
use super::removal::AbortReason;
use super::unremovable::UnremovableReason;
use crate::autoscaler::cluster_state::ClusterState;
use crate::autoscaler::demand::movable_pods;
use crate::autoscaler::inventory::{InstanceStage, NodeInventory};
use crate::autoscaler::records::emit_event;
use crate::context::LoopContext;

impl ScaleDown {
    pub(crate) fn on_node_gone(
        &mut self,
        cluster: &mut ClusterState,
        context: &mut LoopContext,
        node: &Node,
    ) {
        let name = node.meta.name();
        self.leaving.swap_remove(name);
        if let Some(state) = self.node_states.swap_remove(name) {
            let instance = node.instance_id().unwrap_or_default();
            cluster.drop_intent(state.group(), instance);
            if !state.is_departing && state.duplicate.is_none() {
                cluster.node_deleted_at.insert(instance.into(), context.now);
            }
            let lost = movable_pods(&context.view.engine, name).filter(|pod| pod.node.is_some());
            context.gate.count_lost(context.now, lost.count());
        }
    }

    /// Updates the node states from the inventory. A new state resumes from the note on its node.
    pub(crate) fn sync_node_states(
        &mut self,
        cluster: &mut ClusterState,
        context: &mut LoopContext,
        inventory: &NodeInventory,
    ) {
        for group in &inventory.groups {
            for (member, node) in group.nodes() {
                let (name, is_departing) = (node.meta.name(), member.stage == InstanceStage::Leaving);
                let state = self.node_state(context, node, &group.settings, is_departing);
                (state.note.group, state.settings) = (group.name().clone(), group.settings.clone());
                (state.instance, state.unlisted_since) = (Some(member.instance.clone()), None);
                (state.is_departing, state.duplicate) =
                    (is_departing, inventory.duplicates.get(name).cloned());
                let purpose = state.note.removal.as_ref().map(|removal| removal.purpose);
                let is_for_cloud = purpose == Some(RemovalPurpose::Cloud);
                if is_for_cloud && !is_departing {
                    let reason = UnremovableReason::GroupSizeMismatch { group: group.name().clone() };
                    self.abort_removal(cluster, context, name, AbortReason::Needed(reason));
                } else if is_departing && !(is_for_cloud && member.instance.state == InstanceState::Hooked) {
                    self.leaving.swap_remove(name);
                    cluster.drop_intent(group.name(), member.instance.id());
                } else if purpose.is_some() {
                    self.leaving.insert(name.clone());
                }
            }
        }
        let settings = Arc::new(context.settings.autoscaler.clone());
        for (node, _) in &inventory.ungrouped {
            let (name, id) = (node.meta.name(), node.instance_id().unwrap_or_default());
            let known = self.node_states.get(name).map(|state| &state.note).or(node.note.as_deref());
            let Some(note) = known else { continue };
            let (group, purpose) = (note.group.clone(), note.removal.as_ref().map(|removal| removal.purpose));
            cluster.drop_intent(&group, id);
            let is_departing = purpose == Some(RemovalPurpose::Cloud)
                || cluster.is_terminating(&group, id)
                || cluster.cloud.groups.get(&group).is_some_and(|cloud| cloud.departure_of(id).is_some());
            let state = self.node_state(context, node, &settings, is_departing);
            (state.instance, state.is_departing) = (None, state.is_departing || is_departing);
            state.duplicate = inventory.duplicates.get(name).cloned();
            let is_omitted = node.is_ready() && !state.is_departing && state.duplicate.is_none();
            state.unlisted_since = is_omitted.then(|| state.unlisted_since.unwrap_or(context.now));
            let duplicate = state.duplicate.clone().map(UnremovableReason::DuplicateProviderId);
            let reason = duplicate.unwrap_or(UnremovableReason::Unlisted { group });
            if state.is_departing {
                self.leaving.swap_remove(name);
            } else if !state.is_kept_for(&reason) {
                self.abort_removal(cluster, context, name, AbortReason::Needed(reason));
            }
        }
    }

    fn node_state(
        &mut self,
        context: &mut LoopContext,
        node: &Node,
        settings: &Arc<AutoscalerSettings>,
        is_departing: bool,
    ) -> &mut NodeState {
        self.node_states.entry(node.meta.name().clone()).or_insert_with(|| {
            let resumes = context.settings.behaviour.autoscaler.survives_restart || is_departing;
            let stored =
                if resumes { node.scale_down_progress().and_then(|standing| standing.note) } else { None };
            let mut state = NodeState::new(stored.cloned().unwrap_or_default(), settings.clone());
            let purpose = state.note.removal.as_ref().map(|removal| removal.purpose);
            let is_drain = purpose == Some(RemovalPurpose::Drain);
            let expected = is_drain.then(|| movable_pods(&context.view.engine, node.meta.name()));
            state.expect(context.now, expected.into_iter().flatten().map(|pod| pod.uid().clone()));
            state.allow_for_outage(node, Time::default(), context.now);
            if purpose.is_none() && !is_departing && node.has_taint(well_known::TO_BE_DELETED) {
                let note = "removed the taint of a removal that was abandoned".to_owned();
                emit_event(context, AutoscalerEvent::Cleanup, node.reference(), note);
            }
            state
        })
    }
}
