//! The spells in which we could not see the cluster. A node may have come back in one, unheard.

use std::time::Duration;

use holdfast_model::Time;

#[derive(Default)]
pub(super) struct Blackouts {
    /// The start of the one that we are in.
    current: Option<Time>,
    recent: Vec<Blackout>,
}

struct Blackout {
    /// `None` for the time before this process.
    from: Option<Time>,
    to: Time,
    /// As far as this process knows.
    length: Duration,
}

impl Blackouts {
    pub(super) fn begin(&mut self, at: Time) {
        self.current = Some(self.current.map_or(at, |earlier| earlier.min(at)));
    }

    pub(super) fn has_ever_ended(&self) -> bool {
        !self.recent.is_empty()
    }

    pub(super) fn end(&mut self, now: Time, grace: Duration) {
        let Some(began) = self.current.take() else { return };
        let from = self.has_ever_ended().then_some(began);
        self.recent.retain(|blackout| now < blackout.to + 2 * grace);
        self.recent.push(Blackout { from, to: now, length: now.since(began) });
    }

    /// Until when the nodes may still be reconnecting: for as long as we were blind, up to `grace`.
    pub(super) fn reconnecting_until(&self, grace: Duration) -> Time {
        self.recent.iter().map(|own| own.to + own.length.min(grace)).max().unwrap_or_default()
    }

    /// One more grace period for a deadline that passed unseen.
    pub(super) fn extension(&self, deadline: Time, grace: Duration) -> Option<Time> {
        let covering = self.recent.iter().filter(|own| own.from <= Some(deadline) && deadline < own.to);
        covering.map(|own| own.to + grace).max()
    }
}
