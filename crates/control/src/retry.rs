//! Exponential back-off after failed writes.

use std::ops::RangeInclusive;
use std::time::Duration;

use holdfast_model::{Time, backoff};

/// The first and the longest wait after a failed write to a node, or to a pod that runs on it.
pub(crate) const NODE_BACKOFF: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(60);

/// How often a write has failed, and when it may next be sent.
#[derive(Clone, Copy, Default)]
pub(crate) struct Retry {
    pub(crate) failures: u32,
    pub(crate) at: Time,
}

impl Retry {
    /// Each failure doubles the wait, from the start of `waits` up to its end.
    pub(crate) fn on_failure(&mut self, now: Time, waits: RangeInclusive<Duration>) {
        self.failures += 1;
        self.at = now + backoff(self.failures, *waits.start(), *waits.end());
    }
}
