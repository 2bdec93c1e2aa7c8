//! The agent's Events, under the kubelet's reasons.

use std::time::Duration;

use holdfast_model::{Map, Reference, Time, digest};

use super::protocol::{Event, EventReason};

/// An Event's reason and message, before correlation.
type NewEvent = (EventReason, String);

/// An Event that repeats sooner than this is only counted.
const MIN_REPEAT_INTERVAL: Duration = Duration::from_secs(30);
/// A bound for each object, so that messages that differ each time cannot use up memory.
const MAX_SERIES: usize = 32;
/// As in the kubelet, an object has a burst of Events, and then earns them back one by one.
const BURST: u32 = 25;
const REFILL_INTERVAL: Duration = Duration::from_secs(10);

/// Counts the repeats of one object's Events, and limits their rate.
#[derive(Default)]
pub(super) struct EventCorrelator {
    /// The least recent comes first.
    series: Map<u64, Series>,
    /// When the whole burst will have been earned back.
    refilled_at: Time,
}

/// The repeats of one Event.
struct Series {
    count: u32,
    first: Time,
    sent: Option<Time>,
}

impl EventCorrelator {
    /// Returns the Event unless it is to be suppressed.
    pub(super) fn correlate(&mut self, now: Time, about: Reference, new: NewEvent) -> Option<Event> {
        let (reason, message) = new;
        let key = digest(format!("{reason:?}{message}").as_bytes());
        let new = Series { count: 0, first: now, sent: None };
        let mut series = self.series.shift_remove(&key).unwrap_or(new);
        series.count = series.count.saturating_add(1);
        let is_due = series.sent.is_none_or(|sent| now >= sent + MIN_REPEAT_INTERVAL)
            && self.refilled_at.since(now) < BURST * REFILL_INTERVAL;
        if is_due {
            (series.sent, self.refilled_at) = (Some(now), self.refilled_at.max(now) + REFILL_INTERVAL);
        }
        let Series { count, first, .. } = series;
        if self.series.len() == MAX_SERIES {
            self.series.shift_remove_index(0);
        }
        self.series.insert(key, series);
        let series = key ^ digest(format!("{}{}", about.uid, first.millis()).as_bytes());
        is_due.then_some(Event { about, reason, message, series, count, first })
    }
}
