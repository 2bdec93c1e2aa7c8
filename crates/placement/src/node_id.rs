//! The index by which the engine knows a node.

/// The index of a node in the engine. It is used again once the node and its pods are gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(crate) usize);

impl NodeId {
    /// Ids are small, so a table by node can be a `Vec`.
    #[inline]
    pub fn index(self) -> usize {
        self.0
    }
}
