//! When a loop is to be woken.

use holdfast_model::Time;

/// The earliest of the times that some work has asked to be woken at.
#[derive(Clone, Copy, Default)]
pub(crate) struct WakeUp(Option<Time>);

impl WakeUp {
    pub(crate) fn time(self) -> Option<Time> {
        self.0
    }

    pub(crate) fn set(&mut self, time: impl Into<Option<Time>>) {
        self.0 = self.0.into_iter().chain(time.into()).min();
    }

    /// Whether `time` has come. If not, the alarm is set for it.
    pub(crate) fn has_come(&mut self, now: Time, time: Time) -> bool {
        self.set((now < time).then_some(time));
        time <= now
    }
}
