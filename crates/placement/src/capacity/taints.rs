//! Which taints are transient, and so say nothing of how a group's nodes are set up.

use holdfast_model::{Node, Taint, karpenter, well_known};

/// Key prefixes of the taints that describe one node's current state.
const STATE_TAINTS: [&str; 9] = [
    "aws-node-termination-handler/",
    "karpenter.sh/",
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    karpenter::CONSOLIDATING,
    well_known::DELETION_CANDIDATE,
    well_known::TO_BE_DELETED,
    well_known::SLOW_STARTS_TAINT,
];

/// Key prefixes of the taints that a node has until it has finished starting.
const STARTUP_TAINTS: [&str; 5] = [
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/uninitialized",
    well_known::NOT_READY,
    well_known::NETWORK_UNAVAILABLE,
];

pub fn is_startup_taint(taint: &Taint) -> bool {
    STARTUP_TAINTS.iter().any(|prefix| taint.key.starts_with(prefix))
}

/// Whether a new node of the same group would be without the taint, once it has started.
pub fn is_transient_taint(taint: &Taint) -> bool {
    is_startup_taint(taint) || STATE_TAINTS.iter().any(|prefix| taint.key.starts_with(prefix))
}

/// Whether the node takes no pods for a transient reason.
pub fn is_unavailable(node: &Node) -> bool {
    node.is_cordoned() || !node.is_ready() || node.has_taint(well_known::SLOW_STARTS_TAINT)
}

/// The node without its cordon, its conditions, and the taints that stand for those.
pub fn as_available(node: &Node) -> Node {
    let mut node = Node { unschedulable: None, conditions: Vec::new(), ..node.clone() };
    node.taints = node.reconciled_taints();
    node.taints.retain(|taint| !taint.is_for_outage() && taint.key != well_known::SLOW_STARTS_TAINT);
    node
}
