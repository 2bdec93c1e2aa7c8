//! What the runtime has of a pod. Nothing is started or removed on a sight that is older than our last change.

use std::time::Duration;

use holdfast_model::{Time, Uid};

use crate::agent::calls::{Context, Lane};
use crate::agent::protocol::{Found, Reply, RuntimeCall};

/// Not every change shows in the runtime's listing.
const LONGEST_TRUST: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Sight {
    lane: Lane,
    /// The look that is under way, or else the last one, began after the last change.
    is_current: bool,
    seen_at: Time,
    fingerprint: Option<u64>,
}

impl Sight {
    pub(super) fn invalidate(&mut self) {
        self.is_current = false;
    }

    /// Returns whether the listing calls for another look.
    pub(super) fn compare(&mut self, listed: u64) -> bool {
        let differs = self.is_fresh() && self.fingerprint != Some(listed);
        self.is_current &= !differs;
        differs
    }

    pub(super) fn is_fresh(&self) -> bool {
        self.is_current && !self.lane.is_busy()
    }

    pub(super) fn has_seen(&self) -> bool {
        self.fingerprint.is_some()
    }

    /// Returns what has just been found.
    pub(super) fn step(&mut self, context: &mut Context<'_>, pod: &Uid) -> Option<Found> {
        let found = match self.lane.receive(context) {
            Some(((), Ok(Reply::Found(found)))) => Some(found),
            Some(_) => {
                self.invalidate();
                None
            }
            None => None,
        };
        if let Some(found) = &found {
            (self.fingerprint, self.seen_at) = (Some(found.fingerprint()), context.now);
        }
        let is_old = context.is_due(self.seen_at + LONGEST_TRUST);
        if (is_old || !self.is_current) && self.lane.is_free(context) {
            self.is_current = true;
            self.lane.send(context, (), RuntimeCall::Inspect(pod.clone()));
        }
        found
    }
}
