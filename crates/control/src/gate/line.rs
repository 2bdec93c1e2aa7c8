//! Which loop is served first while the limit is spent.
//!
//! A drain needs room for all its pods at once, and resizes would take each bit of room as it came free.

use holdfast_model::Time;

#[derive(Default)]
pub(super) struct Line {
    drain_since: Option<Time>,
    /// Since when resizes have been turned away, and when that lapses unless they ask again.
    resizes: Option<(Time, Time)>,
}

impl Line {
    pub(super) fn set_drain_waiting(&mut self, now: Time, is_waiting: bool) {
        self.drain_since = self.drain_since.or(Some(now)).filter(|_| is_waiting);
    }

    pub(super) fn on_resize_refused(&mut self, now: Time, lapses: Time) {
        self.resizes = Some((self.resizes_since(now).unwrap_or(now), lapses));
    }

    pub(super) fn on_resize_served(&mut self) {
        self.resizes = None;
    }

    pub(super) fn has_drain(&self) -> bool {
        self.drain_since.is_some()
    }

    pub(super) fn is_drain_first(&self, now: Time) -> bool {
        self.has_drain() && self.resizes_first_until(now).is_none()
    }

    /// If resizes have waited longer than any drain, when their place lapses.
    pub(super) fn resizes_first_until(&self, now: Time) -> Option<Time> {
        let is_first = self.resizes_since(now)? < self.drain_since.unwrap_or(now);
        self.resizes.filter(|_| is_first).map(|(_, lapses)| lapses)
    }

    fn resizes_since(&self, now: Time) -> Option<Time> {
        self.resizes.filter(|(_, lapses)| now < *lapses).map(|(since, _)| since)
    }
}
