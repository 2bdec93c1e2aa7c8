//! What a scan reads of every node, packed so that thousands of nodes stay in the processor's cache.

use holdfast_model::{Amount, Effect, Node};

use crate::amounts::to_i64;
use crate::node_info::SCORED;
use crate::{Amounts, NodeInfo};

/// The few numbers of a node that the fast filter and the scores read.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct NodeSummary {
    pub(crate) free: Amounts,
    pub(crate) is_settled: bool,
    /// This and the next are in the order of `SCORED`.
    pub(crate) capacity: [f64; 2],
    /// Capacity less the pods' scoring footprints.
    pub(crate) spare: [f64; 2],
    pub(crate) has_soft_taints: bool,
}

/// Goes by way of `i64`, from which the processor converts directly.
pub(crate) fn to_f64(amount: Amount) -> f64 {
    to_i64(amount) as f64
}

impl NodeSummary {
    pub(crate) fn of(node_info: &NodeInfo) -> Self {
        let of_node = |node: &Node| Self {
            capacity: SCORED.map(|resource| to_f64(node.allocatable.amount(&resource))),
            has_soft_taints: node.taints.iter().any(|taint| taint.effect == Effect::PreferNoSchedule),
            ..Self::default()
        };
        let mut summary = node_info.node.as_deref().map(of_node).unwrap_or_default();
        summary.update_usage(node_info);
        summary
    }

    pub(crate) fn update_usage(&mut self, node_info: &NodeInfo) {
        self.free = Amounts::of(&node_info.free);
        self.is_settled = node_info.is_settled();
        self.spare = std::array::from_fn(|at| self.capacity[at] - to_f64(node_info.scoring_used[at]));
    }
}

/// What tells why a node has no room. It is apart from the summary, which the scores read far more often.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct NodeRoom {
    pub(crate) allocatable: Amounts,
    /// What is free or only held.
    pub(crate) unbound: Amounts,
}

impl NodeRoom {
    pub(crate) fn of(node_info: &NodeInfo) -> Self {
        let allocatable = node_info.node.as_ref().map(|node| Amounts::of(&node.allocatable));
        Self { allocatable: allocatable.unwrap_or_default(), unbound: Amounts::of(&node_info.unbound) }
    }
}
