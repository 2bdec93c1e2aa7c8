//! What has kept pods from being resized in place. A restart only makes them wait longer.

use std::time::Duration;

use holdfast_model::{Map, Name, Time, Uid};

use super::DEFERRED_FOR;

/// Fewer refusals than this may be a passing fault of the API server.
const MAX_REFUSALS: u32 = 3;
const RETRY_AFTER: Duration = Duration::from_secs(30 * 60);

/// The pods whose resize in place was refused or lacks room.
#[derive(Default)]
pub(crate) struct ResizeFailures {
    refused: Map<Uid, Refusals>,
    /// For each pod, the first and the last round in which its node lacked room.
    lacking_room: Map<Uid, (Time, Time)>,
}

/// The refused resizes of one pod.
struct Refusals {
    count: u32,
    last: Time,
    why: String,
}

impl ResizeFailures {
    pub(crate) fn on_refusal(&mut self, pod: &Uid, now: Time, why: &Name) {
        let count = self.refused.get(pod).map_or(0, |refusals| refusals.count) + 1;
        let why = format!("the API server refused a resize in place: {why}");
        self.refused.insert(pod.clone(), Refusals { count, last: now, why });
    }

    pub(super) fn give_up(&mut self, pod: &Uid, now: Time, why: String) {
        self.refused.insert(pod.clone(), Refusals { count: MAX_REFUSALS, last: now, why });
    }

    pub(super) fn has_refusals(&self) -> bool {
        !self.refused.is_empty()
    }

    pub(super) fn was_refused(&self, pod: &Uid) -> bool {
        self.refused.contains_key(pod)
    }

    /// Why no resize is tried for now.
    pub(super) fn given_up(&self, pod: &Uid) -> Option<String> {
        let refusals = self.refused.get(pod)?;
        (refusals.count >= MAX_REFUSALS).then(|| refusals.why.clone())
    }

    /// Notes that the pod lacks room in this round. Returns whether it has waited long enough.
    pub(super) fn note_lack_of_room(&mut self, pod: &Uid, now: Time) -> bool {
        let (since, last) = self.lacking_room.entry(pod.clone()).or_insert((now, now));
        *last = now;
        now >= *since + DEFERRED_FOR
    }

    pub(crate) fn end_round(&mut self, now: Time) {
        self.refused.retain(|_, refusals| now < refusals.last + RETRY_AFTER);
        self.lacking_room.retain(|_, (_, last)| *last == now);
    }
}
