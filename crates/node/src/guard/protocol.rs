//! What passes between the guard and the world that it runs in.

use std::sync::Arc;

use holdfast_model::text::printable;
use holdfast_model::{Name, Node, Reference, Set, Time, Uid};
use holdfast_protocol::{Action, Event};

use crate::PodUid;
use crate::Reading;

/// The outcome of something that the guard asked for.
#[derive(Clone, Debug)]
pub enum Input {
    /// Follows each `Output::wants_look`, unless the node could not be read at all.
    Looked(Option<Box<Reading>>),
    /// Follows each `Output::ask`. A write that failed may have landed, or may within `REQUEST_TIMEOUT`.
    Answered(Result<Answer, Name>),
    /// Follows each batch of `Output::repairs`, with those that were tried.
    Repaired(Vec<Repaired>),
}

/// What the guard asks for. It has one look, one call on the API and one batch of repairs under way at most.
#[derive(Clone, Debug, Default)]
pub struct Output {
    pub wants_look: bool,
    pub ask: Option<Ask>,
    pub repairs: Vec<Repair>,
    pub events: Vec<Event>,
    pub wake_at: Option<Time>,
}

/// A call on the API. Reads go past every cache.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ask {
    /// Reads the guard's node. It fails if there is none, or if that is another machine's.
    Node,
    /// Applies only to this very version of the node.
    Write(Reference, Action),
    /// The UIDs of the pods that are bound to the node, and of the static pods that they mirror.
    Pods,
    /// Lists the Leases of all guards, and counts the nodes.
    Leases,
    /// Creates the Lease of this number for the node. It is `Outdated` if that is taken.
    Claim(usize, Reference),
    Release(TaintLease),
}

/// The API server's reply to an `Ask`.
#[derive(Clone, Debug)]
pub enum Answer {
    Node(Arc<Node>),
    Pods(Set<PodUid>),
    Leases(TaintLeases),
    Done,
    /// Nothing was done, because the target has changed or is gone.
    Outdated,
}

/// A guard taints its node only while it holds a Lease, so the number of Leases caps the tainted nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TaintLeases {
    pub taken: Vec<TaintLease>,
    /// In the whole cluster.
    pub nodes: usize,
}

/// The right to taint one node, which messages call a place. It lasts until it is released or its node is deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaintLease {
    pub number: usize,
    /// The UID of the node.
    pub holder: Uid,
    /// Tells it from a later Lease of the same number.
    pub uid: Uid,
}

/// Removes what is left of a pod that is gone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repair {
    pub pod: PodUid,
    pub mounts: bool,
    pub slice: bool,
}

/// What one `Repair` removed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Repaired {
    pub pod: PodUid,
    pub mounts: usize,
    pub slices: usize,
    /// Why something was left.
    pub trouble: Option<Name>,
}

impl Repaired {
    pub fn warning(&self) -> Option<String> {
        let trouble = self.trouble.as_ref()?;
        Some(printable(format_args!("Something of pod {} stays: {trouble}.", self.pod)))
    }
}
