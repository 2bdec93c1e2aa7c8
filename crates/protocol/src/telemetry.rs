//! What the loops tell their operators, for logs and metrics. Losing any of it changes no decision.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::autoscaler::RemovalPurpose;
use holdfast_model::{Name, named};

use crate::{AutoscalerStatus, Cause, Loop};

/// Something that a loop did, for logs and metrics.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Observation {
    /// From now on this replica runs just these loops.
    Leads(Vec<Loop>),
    /// Another replica has the loop's Lease.
    Follows(Loop, Name),
    /// The scheduler found no node that a pod fits as it is. It may have looked for victims.
    Unschedulable {
        sought_victims: bool,
    },
    /// A pod is bound, this long after the scheduler first saw it.
    Bound {
        waited: Duration,
    },
    VictimsChosen(usize),
    /// The gate has ended a pod.
    Terminated(Cause),
    NodesAskedFor(usize),
    NodeRemoved(RemovalPurpose),
    DryRunDecided(DryRunDecision),
}

/// A decision of a dry run, or how one compares with stock's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DryRunDecision {
    pub by: Loop,
    pub comparison: Comparison,
    /// Such as `Pod shop/web-1`.
    pub object: String,
    pub text: String,
}

named! {
    /// How a dry run's decision compares with stock's.
    Comparison {
        /// holdfast has decided, and stock's move is awaited.
        Open = "open",
        Same = "same",
        Different = "different",
        OnlyHoldfast = "only-holdfast",
        /// Only stock acted, or it acted before holdfast decided.
        OnlyStock = "only-stock",
    }
}

/// The current state of the loops, for metrics. Each part is present only while its loop runs in this process.
#[derive(Clone, Debug, Default)]
pub struct Gauges {
    pub is_synced: bool,
    pub limit: Option<LimitGauges>,
    pub queue: Option<QueueGauges>,
    pub zones: Vec<ZoneGauges>,
    /// The autoscaler's status, with the number of pods that no node has room for.
    pub autoscaler: Option<(Arc<AutoscalerStatus>, usize)>,
}

/// The current use of the `DisruptionLimit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LimitGauges {
    pub allowed: usize,
    pub spent: usize,
    pub is_paused: bool,
}

/// The number of pods in each of the scheduler's queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueGauges {
    pub active: usize,
    pub backing_off: usize,
    pub unschedulable: usize,
}

/// The node counts of one zone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ZoneGauges {
    pub region: Name,
    pub zone: Name,
    pub nodes: usize,
    pub not_ready: usize,
}
