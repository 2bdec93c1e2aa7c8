//! What the runtime has of a pod. Nothing is started or removed on a status that is older than our last change.

use std::time::Duration;

use holdfast_model::Time;

use crate::PodUid;
use crate::agent::context::{CallSlot, Context};
use crate::agent::protocol::{Reply, RuntimeCall, RuntimeState};

/// Not every change shows in the runtime's listing.
const MAX_AGE: Duration = Duration::from_secs(60);

/// Tracks whether what was last read of a pod from the runtime is still current.
#[derive(Default)]
pub(super) struct RuntimeCache {
    slot: CallSlot,
    /// The read that is under way, or else the last one, began after the last change.
    is_current: bool,
    seen_at: Time,
    fingerprint: Option<u64>,
}

impl RuntimeCache {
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
        self.is_current && !self.slot.is_busy()
    }

    pub(super) fn has_seen(&self) -> bool {
        self.fingerprint.is_some()
    }

    /// Returns what has just been found.
    pub(super) fn step(&mut self, context: &mut Context<'_>, pod: &PodUid) -> Option<RuntimeState> {
        let mut found = None;
        match self.slot.receive(context) {
            Some(((), Ok(Reply::RuntimeState(state)))) => {
                (self.fingerprint, self.seen_at) = (Some(state.fingerprint()), context.now);
                found = Some(state);
            }
            Some(_) => self.invalidate(),
            None => {}
        }
        let is_old = context.is_due(self.seen_at + MAX_AGE);
        if (is_old || !self.is_current) && self.slot.is_free(context) {
            self.is_current = true;
            self.slot.send(context, (), RuntimeCall::Inspect(pod.clone()));
        }
        found
    }
}
