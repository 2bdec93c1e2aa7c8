//! What consolidation tells the scheduler.

use holdfast_model::{Name, Set};

use crate::planner::Placements;

/// Where the plans under way want pods to go.
#[derive(Default, PartialEq, Eq)]
pub(crate) struct NodePlan {
    pub(crate) placements: Placements,
    /// The nodes that are about to start. A pod that has its place there waits, or it would take another pod's.
    pub(crate) awaited: Set<Name>,
}
