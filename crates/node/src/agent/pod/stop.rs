//! Ends one run: its `preStop` hook, and then the signal, with what is left of the grace period.

use std::time::Duration;

use holdfast_model::Time;

use super::action::{Hook, Subject};
use crate::agent::calls::{Context, Lane};
use crate::agent::notes::Happening;
use crate::agent::protocol::RuntimeCall;
use crate::cri;

/// Between the signal and the kill, however long the hook has taken.
const LEAST_GRACE: Duration = Duration::from_secs(2);

pub(super) struct Stopper {
    /// When the grace period ends.
    by: Time,
    /// Until it is over.
    hook: Option<Hook>,
    /// With the `by` that it was sent for.
    lane: Lane<Time>,
}

impl Stopper {
    pub(super) fn new(now: Time, by: Time) -> Self {
        Self { by, hook: (by > now).then(Hook::default), lane: Lane::default() }
    }

    pub(super) fn hasten(&mut self, by: Time) {
        self.by = self.by.min(by);
    }

    /// Returns whether the runtime may have changed.
    pub(super) fn receive(&mut self, context: &mut Context<'_>) -> bool {
        let Some((_, outcome)) = self.lane.receive(context) else { return false };
        match outcome {
            Ok(_) => self.lane.rest_until(context.now + LEAST_GRACE),
            Err(why) => context.note(Happening::FailedKillPod, format!("error killing container: {why}")),
        }
        true
    }

    /// Without `is_its_turn`, the signal waits for as long as the grace period lasts.
    pub(super) fn step(&mut self, context: &mut Context<'_>, subject: Subject<'_>, is_its_turn: bool) {
        if let (Some(hook), Some(action)) = (&mut self.hook, &subject.container.lifecycle.pre_stop) {
            let Some(outcome) = hook.step(context, subject, action, self.by) else { return };
            outcome.unwrap_or_else(|why| {
                context.note(Happening::FailedPreStopHook, format!("PreStopHook failed: {why}"))
            });
        }
        self.hook = None;
        let is_too_slow =
            self.lane.purpose().is_some_and(|sent| *sent > self.by.max(context.now + LEAST_GRACE));
        if (is_its_turn || context.is_due(self.by)) && (is_too_slow || self.lane.is_free(context)) {
            let seconds = self.by.since(context.now).max(LEAST_GRACE).as_millis().div_ceil(1000);
            let (id, seconds) = (subject.id.to_owned(), seconds.try_into().unwrap_or(i64::MAX));
            self.lane.send(context, self.by, RuntimeCall::Stop(cri::StopContainer { id, seconds }));
        }
    }

    pub(super) fn end(mut self, context: &mut Context<'_>) {
        self.lane.abandon(context);
        self.hook.iter_mut().for_each(|hook| hook.abandon(context));
    }
}
