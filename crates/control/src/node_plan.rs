//! What consolidation tells the scheduler.

use holdfast_model::{Name, Pod, Set, Uid};
use holdfast_placement::Engine;

use crate::planner::Placements;

/// Where the plans under way want pods to go.
#[derive(Default, PartialEq, Eq)]
pub(crate) struct NodePlan {
    pub(crate) placements: Placements,
    /// The nodes that are about to start. A pod that has its place there waits, or it would take another pod's.
    pub(crate) awaited: Set<Name>,
    /// All that are on their way for pending pods.
    pub(crate) launching: Set<Name>,
    /// Pods are being gathered for the next plan.
    pub(crate) is_gathering: bool,
    /// The owners that have more pending pods than places.
    pub(crate) unserved: Set<Uid>,
}

impl NodePlan {
    /// Why no autoscaler need launch a node for this pod, or for any other of its owner.
    pub(crate) fn wait_of(&self, engine: &Engine, pod: &Pod) -> Option<&'static str> {
        if self.unserved.contains(Placements::owner_of(pod)) {
            None
        } else if self.placements.open_to(engine, pod).any(|(node, _)| self.launching.contains(node)) {
            Some("a node has been launched for it")
        } else {
            self.is_gathering.then_some("a node is being planned for it")
        }
    }
}
