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
    /// The owners that have more pending pods than places.
    pub(crate) unserved: Set<Uid>,
}

impl NodePlan {
    /// Whether a node is on its way for this pod, and for all others of its owner.
    pub(crate) fn serves(&self, engine: &Engine, pod: &Pod) -> bool {
        self.placements.open_to(engine, pod).any(|(node, _)| self.launching.contains(node))
            && !self.unserved.contains(Placements::owner_of(pod))
    }
}
