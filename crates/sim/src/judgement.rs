//! The part of a report that only `whatif` fills in.

use std::time::Duration;

use holdfast_model::{Key, Name, Set, Time};
use holdfast_protocol::Finding;

use crate::actors::NodeDrain;

/// What an action comes to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Judgement {
    pub grade: Grade,
    /// The whole answer in one sentence.
    pub verdict: String,
    /// In the order in which the nodes are drained.
    pub drains: Vec<NodeDrain>,
    /// `None` unless the action is a drain, and that finishes.
    pub drained_after: Option<Duration>,
    /// The longest first.
    pub outages: Vec<Outage>,
    /// What was wrong before the action, and is not blamed on it.
    pub before: Vec<String>,
    /// The pods that were Pending or terminating before it.
    pub waited_before: Set<Key>,
    /// The pods that it leaves Pending.
    pub(crate) unplaced: Set<Key>,
    /// Those of the report's findings that are about where the action ends.
    pub(crate) findings: Vec<Finding>,
}

impl Judgement {
    /// The length of the longest outage that ends.
    pub fn longest_outage(&self) -> Duration {
        self.outages.iter().filter_map(Outage::length).max().unwrap_or_default()
    }
}

/// Best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grade {
    Ok,
    Warning,
    /// A guess or a gap in the input could change the answer.
    Unknown,
    Failed,
}

impl Grade {
    pub fn word(self) -> &'static str {
        match self {
            Self::Ok => "OK",
            Self::Warning => "WARNING",
            Self::Unknown => "UNKNOWN",
            Self::Failed => "FAILED",
        }
    }
}

/// A period in which a workload that had a ready pod has none, though it wants some.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outage {
    pub namespace: Name,
    /// `Kind/name`.
    pub object: String,
    pub from: Time,
    /// `None` if it is for good.
    pub until: Option<Time>,
}

impl Outage {
    /// `None` if it is for good.
    pub fn length(&self) -> Option<Duration> {
        self.until.map(|until| until.since(self.from))
    }
}
