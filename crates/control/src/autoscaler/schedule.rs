//! When the autoscaler next has work.

use std::time::Duration;

use holdfast_model::Time;

use crate::context::LoopContext;
use crate::wake_up::WakeUp;

/// Pods come in bursts, so a scan waits this long for the rest.
pub(super) const BURST: Duration = Duration::from_secs(2);

/// When scans and passes are due. Any part of the autoscaler may bring one forward.
#[derive(Default)]
pub(super) struct Schedule {
    pub(super) scanned_at: Option<Time>,
    /// The first change that the last scan did not see.
    pub(super) changed_at: Option<Time>,
    /// Each scan resets it.
    pub(super) next_scan: WakeUp,
    /// Each pass resets it.
    pub(super) next_poll: WakeUp,
    /// When a watch last went down.
    pub(super) watch_down_at: Time,
    /// When the watches last came into sync, or the loop restarted.
    pub(super) synced_at: Time,
}

impl Schedule {
    pub(super) fn scan_due_at(&self, context: &LoopContext) -> Option<Time> {
        let Some(last) = self.scanned_at else { return Some(context.now) };
        let interval = context.settings.autoscaler.scan_interval;
        let after_change = self.changed_at.map(|at| (at + BURST.min(interval)).max(last + interval));
        after_change.into_iter().chain(self.next_scan.time()).min()
    }

    pub(super) fn note_change(&mut self, now: Time) {
        self.changed_at.get_or_insert(now);
    }
}
