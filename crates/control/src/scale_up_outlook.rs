//! What the cluster autoscaler tells the other loops.

use holdfast_model::{Name, Set, Uid};

/// What the other loops need to know of scale-ups.
#[derive(Default, PartialEq, Eq)]
pub(crate) struct ScaleUpOutlook {
    /// The pending pods that no new node will serve in time.
    pub(crate) unserved: Set<Uid>,
    /// The groups that could be asked for another node.
    pub(crate) growable_groups: Set<Name>,
    /// A scan has found groups of this cluster.
    pub(crate) has_groups: bool,
}
