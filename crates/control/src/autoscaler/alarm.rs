//! The earliest of the times that a piece of work has asked to be woken at.

use holdfast_model::Time;

#[derive(Clone, Copy, Default)]
pub(super) struct Alarm(Option<Time>);

impl Alarm {
    pub(super) fn time(self) -> Option<Time> {
        self.0
    }

    pub(super) fn set(&mut self, time: impl Into<Option<Time>>) {
        self.0 = self.0.into_iter().chain(time.into()).min();
    }

    /// Whether `time` has come. If not, the alarm rings then.
    pub(super) fn has_come(&mut self, now: Time, time: Time) -> bool {
        self.set((now < time).then_some(time));
        time <= now
    }
}
