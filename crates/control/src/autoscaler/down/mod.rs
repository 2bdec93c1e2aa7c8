//! Scale-down: decides which nodes can go, and removes them.
//!
//! A node is *unneeded* while its pods may be evicted (`rules`, `drain_plan`) and fit elsewhere (`simulation`).
//! Once it has been so for long enough, and nothing else keeps it (`planner`), it is removed (`removal`, `step`,
//! `drain`).

mod drain;
mod drain_plan;
mod eviction;
mod group_size;
mod node_state;
mod notes;
mod planner;
mod removal;
mod rules;
mod simulation;
mod step;
mod stock;
mod sync;
mod unremovable;

use holdfast_model::{Map, Name, Set};

pub(super) use self::node_state::NodeState;
use self::notes::Notes;
pub(super) use self::planner::{ScaleDownPlanner, Verdict};
pub(super) use self::removal::{AbortReason, cluster_wide_blocker};
pub(super) use self::rules::Utilization;
pub(crate) use self::rules::check_drain_rules;
pub(super) use self::rules::may_go_with_pods;
pub(crate) use self::unremovable::UnremovableReason;

/// The state of scale-down. Scans and watch events update it, and each pass advances its removals.
#[derive(Default)]
pub(super) struct ScaleDown {
    /// The nodes that are or were in a group, by name.
    pub(super) node_states: Map<Name, NodeState>,
    /// The nodes that are being removed.
    pub(super) leaving: Set<Name>,
    pub(super) notes: Notes,
}
