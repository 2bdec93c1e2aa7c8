//! What a scan reads of every node, packed so that thousands of nodes stay in the processor's cache.

use holdfast_model::{Amount, Effect, Node, Resource};

use crate::NodeInfo;
use crate::node_info::SCORED;

/// The first two are `SCORED`.
pub(crate) static SUMMARY_RESOURCES: [Resource; 4] =
    [Resource::Cpu, Resource::Memory, Resource::Pods, Resource::EphemeralStorage];

/// The few numbers of a node that the fast filter and the scores read.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct NodeSummary {
    /// In the order of `SUMMARY_RESOURCES`.
    pub(crate) free: [i64; 4],
    /// This and the next are in the order of `SCORED`.
    pub(crate) capacity: [f64; 2],
    /// Capacity less the pods' scoring footprints.
    pub(crate) spare: [f64; 2],
    /// The node exists, and a pod needs no toleration to run on it.
    pub(crate) is_open: bool,
    pub(crate) has_soft_taints: bool,
}

fn to_i64(amount: Amount) -> i64 {
    amount.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

/// Goes by way of `i64`, from which the processor converts directly.
pub(crate) fn to_f64(amount: Amount) -> f64 {
    to_i64(amount) as f64
}

impl NodeSummary {
    pub(crate) fn of(node_info: &NodeInfo) -> Self {
        let of_node = |node: &Node| Self {
            capacity: SCORED.map(|resource| to_f64(node.allocatable.amount(&resource))),
            is_open: !node.is_cordoned() && node.admits_for_holdfast(&[]),
            has_soft_taints: node.taints.iter().any(|taint| taint.effect == Effect::PreferNoSchedule),
            ..Self::default()
        };
        let mut summary = node_info.node.as_deref().map(of_node).unwrap_or_default();
        summary.update_usage(node_info);
        summary
    }

    pub(crate) fn update_usage(&mut self, node_info: &NodeInfo) {
        self.free = SUMMARY_RESOURCES.each_ref().map(|resource| to_i64(node_info.free.amount(resource)));
        self.spare = [0, 1].map(|index| self.capacity[index] - to_f64(node_info.scoring_used[index]));
    }
}
