//! What a node's conditions and taints should be.

use std::sync::Arc;

use holdfast_model::well_known::{NODE_STATUS_NEVER_UPDATED, NODE_STATUS_UNKNOWN};
use holdfast_model::{
    ConditionDetail, ConditionStatus, Node, NodeCondition, NodeConditionType, OutageHistory, Taint, Time,
};
use holdfast_protocol::Action;

use super::NodeReconciler;
use super::heartbeats::Liveness;

/// The conditions that a kubelet keeps up. `NetworkUnavailable` is the network plugin's.
const KUBELET_CONDITIONS: [NodeConditionType; 4] = [
    NodeConditionType::Ready,
    NodeConditionType::MemoryPressure,
    NodeConditionType::DiskPressure,
    NodeConditionType::PidPressure,
];

/// The conditions, taints and notes that a node should have.
pub(super) struct DesiredNode {
    /// It is silent, and its conditions do not say so yet.
    has_gone_silent: bool,
    pub(super) taints: Vec<Taint>,
    outage_history: Option<Arc<OutageHistory>>,
    /// What keeps it from getting its NoExecute taint.
    pub(super) hold: Option<ConditionDetail>,
}

impl NodeReconciler<'_> {
    pub(super) fn desired_node(&mut self) -> DesiredNode {
        let (now, node) = (self.context.now, self.node);
        let has_gone_silent = match self.lifecycle.heartbeats.check(self.context, node) {
            Liveness::Silent => !node.is_unreachable(),
            Liveness::Undecided(until) => {
                self.requeue_at(until);
                false
            }
        };
        let mut taints = node.reconciled_taints();
        self.lifecycle.time_added.correct(now, node, &mut taints, self.behaviour().corrects_early_time_added);
        let earlier = taints.iter().find(|taint| taint.is_for_outage()).cloned();
        let hold = self.settle_outage_taint(&mut taints);
        let outage_history = self.history(earlier.as_ref(), &taints);
        DesiredNode { has_gone_silent, taints, outage_history, hold }
    }

    /// Sends only the first write that is needed, because an object has one write open at most.
    pub(super) fn update_node(&mut self, desired: DesiredNode, pause: Option<ConditionDetail>) {
        let (node, labels, hold) = (self.node, self.node.lagging_labels(), desired.hold.or(pause));
        let action = if desired.has_gone_silent {
            Action::SetConditions(unknown_conditions(self.context.now, node))
        } else if desired.outage_history != node.outage_history {
            Action::SetOutage { taints: desired.taints, history: desired.outage_history }
        } else if desired.taints != node.taints || !labels.is_empty() {
            Action::ReconcileTaints { taints: desired.taints, labels }
        } else if hold != node.eviction_hold {
            Action::NoteHold(hold)
        } else {
            return;
        };
        self.write(node.reference(), action);
    }
}

fn unknown_conditions(now: Time, node: &Node) -> Vec<NodeCondition> {
    let (status, since) = (ConditionStatus::Unknown, Some(now.rounded_up()));
    let unknown = |condition_type| {
        let (reason, message, posted) = match node.condition(condition_type) {
            Some(known) if known.status == status => return None,
            Some(known) => (NODE_STATUS_UNKNOWN, "Kubelet stopped posting node status.", known.posted),
            None => (NODE_STATUS_NEVER_UPDATED, "Kubelet never posted node status.", node.meta.created),
        };
        Some(NodeCondition {
            condition_type,
            status,
            detail: ConditionDetail::new(reason, message),
            since,
            posted,
        })
    };
    KUBELET_CONDITIONS.into_iter().filter_map(unknown).collect()
}
