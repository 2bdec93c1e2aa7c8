//! When the autoscaler next has work.

use std::time::Duration;

use holdfast_model::Time;

use crate::context::LoopContext;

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

/// The earliest of the times that some work has asked to be woken at.
#[derive(Clone, Copy, Default)]
pub(super) struct WakeUp(Option<Time>);

impl WakeUp {
    pub(super) fn time(self) -> Option<Time> {
        self.0
    }

    pub(super) fn set(&mut self, time: impl Into<Option<Time>>) {
        self.0 = self.0.into_iter().chain(time.into()).min();
    }

    /// Whether `time` has come. If not, the alarm is set for it.
    pub(super) fn has_come(&mut self, now: Time, time: Time) -> bool {
        self.set((now < time).then_some(time));
        time <= now
    }
}
