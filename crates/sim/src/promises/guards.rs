//! The guards taint no more than their share, and remove nothing of a pod that is still there.

use holdfast_model::text::counted;
use holdfast_model::{IntOrPercent, Name, Node, Set, Uid, well_known};
use holdfast_node::guard::Repair;
use holdfast_protocol::Rule;

use super::{Checker, named};
use crate::api::Api;

impl Checker {
    /// A guard has just written its node's taints.
    pub(crate) fn on_guards_taints(&mut self, api: &Api, node: &Name) {
        let tainted = api.store().all::<Node>().filter(|node| node.has_taint(well_known::SLOW_STARTS_TAINT));
        let tainted: Vec<&Name> = tainted.map(|node| node.meta.name()).collect();
        // Guards learn only after a while that the cluster has shrunk.
        let is_within_share = match self.guards_share.unwrap_or(IntOrPercent::Count(0)) {
            IntOrPercent::Count(most) => tainted.len() <= most as usize,
            IntOrPercent::Percent(percent) => {
                tainted.len().saturating_sub(1) * 100 < self.most_nodes * percent as usize
            }
        };
        if tainted.contains(&node) && !is_within_share {
            let share = format!("{} of {}", tainted.len(), counted(self.most_nodes, "node"));
            let message = format!(
                "the guard's taint on {node} made it {share}, which is more than node-guard-max-tainted"
            );
            self.breach(Rule::PromiseGuardsShare, format!("Node/{node}"), message);
        }
    }

    pub(crate) fn on_repairs(&mut self, api: &Api, node: &Name, repairs: &[Repair]) {
        let repaired: Set<Uid> = repairs.iter().map(|repair| repair.pod.as_str().into()).collect();
        for pod in api.pods_on(node).filter(|pod| repaired.contains(pod.uid())) {
            let message = format!("the guard on {node} removed the mounts or the slice of {}", pod.meta.key);
            self.breach(Rule::PromiseOnlyOrphans, named(pod), message);
        }
    }
}
