//! Ends one run: its `preStop` hook, and then the signal, with what is left of the grace period.

use std::time::Duration;

use holdfast_model::Time;

use super::action::{Hook, Subject};
use crate::agent::context::{CallSlot, Context};
use crate::agent::protocol::{EventReason, RuntimeCall};
use crate::cri;

/// The least time between the signal and the kill, however long the hook has taken.
const MIN_GRACE: Duration = Duration::from_secs(2);

/// Stops one run of a container.
pub(super) struct Stopper {
    /// When the grace period ends.
    by: Time,
    /// `None` once the hook is over.
    hook: Option<Hook>,
    /// Its purpose is the `by` that the signal was sent with.
    slot: CallSlot<Time>,
}

impl Stopper {
    pub(super) fn new(now: Time, by: Time) -> Self {
        Self { by, hook: (by > now).then(Hook::default), slot: CallSlot::default() }
    }

    pub(super) fn shorten_grace(&mut self, by: Time) {
        self.by = self.by.min(by);
    }

    /// Returns whether the runtime may have changed.
    pub(super) fn receive(&mut self, context: &mut Context<'_>) -> bool {
        let Some((_, outcome)) = self.slot.receive(context) else { return false };
        match outcome {
            Ok(_) => self.slot.wait_until(context.now + MIN_GRACE),
            Err(why) => context.emit(EventReason::FailedKillPod, format!("error killing container: {why}")),
        }
        true
    }

    /// Without `is_its_turn`, the signal waits for as long as the grace period lasts.
    pub(super) fn step(&mut self, context: &mut Context<'_>, subject: Subject<'_>, is_its_turn: bool) {
        if let (Some(hook), Some(action)) = (&mut self.hook, &subject.container.lifecycle.pre_stop) {
            let Some(outcome) = hook.step(context, subject, action, self.by) else { return };
            outcome.unwrap_or_else(|why| {
                context.emit(EventReason::FailedPreStopHook, format!("PreStopHook failed: {why}"))
            });
        }
        self.hook = None;
        let kill_at = self.by.max(context.now + MIN_GRACE);
        let is_too_slow = self.slot.purpose().is_some_and(|sent| *sent > kill_at);
        if (is_its_turn || context.is_due(self.by)) && (is_too_slow || self.slot.is_free(context)) {
            let seconds = self.by.since(context.now).max(MIN_GRACE).as_millis().div_ceil(1000);
            let (id, seconds) = (subject.run.id.clone(), seconds.try_into().unwrap_or(i64::MAX));
            self.slot.send(context, self.by, RuntimeCall::Stop(cri::StopContainer { id, seconds }));
        }
    }

    pub(super) fn end(mut self, context: &mut Context<'_>) {
        self.slot.abandon(context);
        self.hook.iter_mut().for_each(|hook| hook.abandon(context));
    }
}
