//! What a sync works with, and how it makes its calls.

use std::time::Duration;

use holdfast_model::{Time, backoff};

use super::calls::{Caller, Calls};
use super::node::LocalNode;
use super::protocol::{Call, CallId, EventReason, HostInventory, Outcome, Source};
use super::sources::{Fetched, SourceCache};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(15);

/// What one sync of a pod, or of the node, has to work with.
pub(super) struct Context<'a> {
    pub(super) now: Time,
    pub(super) node: &'a LocalNode,
    pub(super) inventory: &'a HostInventory,
    pub(super) caller: Caller,
    pub(super) calls: &'a mut Calls,
    pub(super) sources: &'a mut SourceCache,
    pub(super) wake_at: Option<Time>,
    pub(super) events: Vec<(EventReason, String)>,
}

impl Context<'_> {
    /// Whether this time has come. If it has not, another sync is scheduled for then.
    pub(super) fn is_due(&mut self, at: Time) -> bool {
        if at > self.now {
            self.wake_at = Some(self.wake_at.map_or(at, |earliest| earliest.min(at)));
        }
        at <= self.now
    }

    pub(super) fn fetch_all(&mut self, wanted: Vec<Source>, since: Time) -> Option<Fetched> {
        self.sources.fetch_all(self.calls, (self.now, self.caller.as_ref()), wanted, since)
    }

    pub(super) fn emit(&mut self, reason: EventReason, message: impl Into<String>) {
        self.events.push((reason, message.into()));
    }
}

/// Makes one call at a time, and backs off after each failure. `T` says what the call is for.
pub(super) struct CallSlot<T = ()> {
    open: Option<(CallId, T)>,
    failures: u32,
    idle_until: Time,
}

impl<T> Default for CallSlot<T> {
    fn default() -> Self {
        Self { open: None, failures: 0, idle_until: Time::default() }
    }
}

impl<T> CallSlot<T> {
    pub(super) fn purpose(&self) -> Option<&T> {
        self.open.as_ref().map(|(_, purpose)| purpose)
    }

    pub(super) fn is_busy(&self) -> bool {
        self.open.is_some()
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failures > 0
    }

    pub(super) fn is_free(&self, context: &mut Context<'_>) -> bool {
        self.open.is_none() && context.is_due(self.idle_until)
    }

    pub(super) fn send(&mut self, context: &mut Context<'_>, purpose: T, call: impl Into<Call>) {
        self.abandon(context);
        self.open = Some((context.calls.send(context.now, context.caller.clone(), call.into()), purpose));
    }

    /// Sends the call, unless the slot is busy or backing off.
    pub(super) fn offer(&mut self, context: &mut Context<'_>, purpose: T, call: impl Into<Call>) {
        if self.is_free(context) {
            self.send(context, purpose, call);
        }
    }

    pub(super) fn receive(&mut self, context: &mut Context<'_>) -> Option<(T, Outcome)> {
        let outcome = context.calls.take(self.open.as_ref()?.0)?;
        self.failures = if outcome.is_ok() { 0 } else { self.failures.saturating_add(1) };
        if outcome.is_err() {
            self.idle_until = context.now + backoff(self.failures, FIRST_RETRY, MAX_RETRY);
        }
        Some((self.open.take()?.1, outcome))
    }

    /// Returns the purpose of a call that has succeeded. A failure becomes an Event that begins with `prefix`.
    pub(super) fn finish(
        &mut self,
        context: &mut Context<'_>,
        reason: EventReason,
        prefix: &str,
    ) -> Option<T> {
        let (purpose, outcome) = self.receive(context)?;
        outcome.map(|_| purpose).map_err(|why| context.emit(reason, format!("{prefix}{why}"))).ok()
    }

    pub(super) fn wait_until(&mut self, time: Time) {
        self.idle_until = time;
    }

    pub(super) fn abandon(&mut self, context: &mut Context<'_>) {
        if let Some((id, _)) = self.open.take() {
            context.calls.abandon(id);
        }
    }
}

impl CallSlot {
    /// Makes a call again and again, with this pause after each. Returns the outcome of each.
    pub(super) fn repeat(
        &mut self,
        context: &mut Context<'_>,
        pause: Duration,
        call: impl Into<Call>,
    ) -> Option<Outcome> {
        let outcome = self.receive(context).map(|((), outcome)| outcome);
        match outcome {
            Some(Ok(_)) => self.idle_until = context.now + pause,
            Some(Err(_)) => self.idle_until = self.idle_until.min(context.now + pause),
            None => {}
        }
        self.offer(context, (), call);
        outcome
    }
}
