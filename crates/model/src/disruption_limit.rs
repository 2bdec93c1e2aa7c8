//! The `DisruptionLimit`: one rate for all evictions that can wait, and one switch that pauses them.

use std::time::Duration;

use crate::{IntOrPercent, Key, Meta, Name, Time, Uid};

/// holdfast's custom resource that limits how many pods are evicted in a period, across the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DisruptionLimit {
    pub meta: Meta,
    pub pods: IntOrPercent,
    /// Applies to a percentage only.
    pub at_least: u32,
    pub per: Duration,
    pub paused: bool,
    pub status: LimitStatus,
}

/// The status of a `DisruptionLimit`, which records recent evictions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LimitStatus {
    /// Oldest first.
    pub spending: Vec<SpendingEntry>,
    /// The size of the limit when this was written. It is informational.
    pub allowed: usize,
    /// Differs for each write, so that a process can tell its own from another's.
    pub writer: Name,
    /// A later release wrote it, in a form that this one must not overwrite.
    pub is_from_the_future: bool,
}

/// Evictions that were counted against the limit at one time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SpendingEntry {
    /// When the evictions happened, rounded up.
    pub at: Time,
    pub pods: usize,
    /// A recent eviction by another program names its pod, so that it can be refunded if it fails.
    pub pod: Option<(Key, Uid)>,
}

/// The limit that applies when the cluster has no `DisruptionLimit`.
impl Default for DisruptionLimit {
    fn default() -> Self {
        Self {
            meta: Meta::named(Key::global(Self::NAME)),
            pods: IntOrPercent::Percent(2),
            at_least: 10,
            per: Duration::from_secs(10 * 60),
            paused: false,
            status: LimitStatus::default(),
        }
    }
}

impl DisruptionLimit {
    /// The only name that its definition accepts.
    pub const NAME: &str = "default";
    pub const STATUS_VERSION: i64 = 1;

    /// How many pods may go in one window, while this many are running.
    pub fn allowed(&self, running: usize) -> usize {
        match self.pods {
            IntOrPercent::Count(count) => count as usize,
            share @ IntOrPercent::Percent(_) => share.rounded_down(running).max(self.at_least as usize),
        }
    }
}

pub fn total_spent(spending: &[SpendingEntry]) -> usize {
    spending.iter().fold(0, |total, spend| total.saturating_add(spend.pods))
}
