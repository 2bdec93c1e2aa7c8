//! The calls that are under way. Each has a deadline, so nothing that hangs holds anything for good.

use std::time::Duration;

use holdfast_model::{Map, Time, Uid, backoff, format_duration};

use super::notes::Happening;
use super::protocol::{Call, CallId, HostInventory, Outcome};
use super::site::Site;
use super::sources::Sources;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(15);

/// Who is woken by the outcome of a call: a pod or, with `None`, the node.
pub(super) type Caller = Option<Uid>;

#[derive(Default)]
pub(super) struct Calls {
    serial: u64,
    open: Map<CallId, Open>,
    pub(super) to_send: Vec<(CallId, Call)>,
    pub(super) abandoned: Vec<CallId>,
}

struct Open {
    caller: Caller,
    patience: Duration,
    deadline: Time,
    outcome: Option<Outcome>,
}

impl Calls {
    pub(super) fn send(&mut self, now: Time, caller: Caller, call: Call) -> CallId {
        self.serial += 1;
        let (id, patience) = (CallId(self.serial), call.patience());
        self.open.insert(id, Open { caller, patience, deadline: now + patience, outcome: None });
        self.to_send.push((id, call));
        id
    }

    /// Returns who waits for it, if anybody still does.
    pub(super) fn settle(&mut self, id: CallId, outcome: Outcome) -> Option<Caller> {
        let open = self.open.get_mut(&id).filter(|own| own.outcome.is_none())?;
        open.outcome = Some(outcome);
        Some(open.caller.clone())
    }

    /// Fails those that are overdue, and returns who waits for them.
    pub(super) fn expire(&mut self, now: Time) -> Vec<Caller> {
        let overdue = self.open.iter_mut().filter(|(_, own)| own.outcome.is_none() && own.deadline <= now);
        let fail = |(id, open): (&CallId, &mut Open)| {
            open.outcome = Some(Err(format!("no answer within {}", format_duration(open.patience)).into()));
            self.abandoned.push(*id);
            open.caller.clone()
        };
        overdue.map(fail).collect()
    }

    pub(super) fn take(&mut self, id: CallId) -> Option<Outcome> {
        self.open.get(&id)?.outcome.as_ref()?;
        self.open.swap_remove(&id)?.outcome
    }

    pub(super) fn abandon(&mut self, id: CallId) {
        self.abandoned.extend(self.open.swap_remove(&id).map(|_| id));
    }

    pub(super) fn abandon_all_of(&mut self, pod: &Uid) {
        let own = self.open.iter().filter(|(_, open)| open.caller.as_ref() == Some(pod));
        own.map(|(id, _)| *id).collect::<Vec<_>>().into_iter().for_each(|id| self.abandon(id));
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.open.values().filter(|own| own.outcome.is_none()).map(|own| own.deadline).min()
    }
}

/// What one step of a pod, or of the node, has to work with.
pub(super) struct Context<'a> {
    pub(super) now: Time,
    pub(super) site: &'a Site,
    pub(super) snapshot: &'a HostInventory,
    pub(super) caller: Caller,
    pub(super) calls: &'a mut Calls,
    pub(super) sources: &'a mut Sources,
    pub(super) wake_at: Option<Time>,
    pub(super) detail: Vec<(Happening, String)>,
}

impl Context<'_> {
    /// If it is not, there will be another step when it is.
    pub(super) fn is_due(&mut self, at: Time) -> bool {
        if at > self.now {
            self.wake_at = Some(self.wake_at.map_or(at, |own| own.min(at)));
        }
        at <= self.now
    }

    pub(super) fn note(&mut self, happening: Happening, message: impl Into<String>) {
        self.detail.push((happening, message.into()));
    }
}

/// One call at a time, with a rest after each failure. `T` is what the call is for.
pub(super) struct Lane<T = ()> {
    open: Option<(CallId, T)>,
    failures: u32,
    rests_until: Time,
}

impl<T> Default for Lane<T> {
    fn default() -> Self {
        Self { open: None, failures: 0, rests_until: Time::default() }
    }
}

impl<T> Lane<T> {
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
        self.open.is_none() && context.is_due(self.rests_until)
    }

    pub(super) fn send(&mut self, context: &mut Context<'_>, purpose: T, call: impl Into<Call>) {
        self.abandon(context);
        self.open = Some((context.calls.send(context.now, context.caller.clone(), call.into()), purpose));
    }

    /// Sends the call, unless the lane is busy or resting.
    pub(super) fn offer(&mut self, context: &mut Context<'_>, purpose: T, call: impl Into<Call>) {
        if self.is_free(context) {
            self.send(context, purpose, call);
        }
    }

    pub(super) fn receive(&mut self, context: &mut Context<'_>) -> Option<(T, Outcome)> {
        let outcome = context.calls.take(self.open.as_ref()?.0)?;
        self.failures = if outcome.is_ok() { 0 } else { self.failures.saturating_add(1) };
        if outcome.is_err() {
            self.rests_until = context.now + backoff(self.failures, FIRST_RETRY, LONGEST_RETRY);
        }
        Some((self.open.take()?.1, outcome))
    }

    pub(super) fn rest_until(&mut self, time: Time) {
        self.rests_until = time;
    }

    pub(super) fn abandon(&mut self, context: &mut Context<'_>) {
        if let Some((id, _)) = self.open.take() {
            context.calls.abandon(id);
        }
    }
}

impl Lane {
    /// Makes a call again and again, with this pause after each. Returns the outcome of each.
    pub(super) fn repeat(
        &mut self,
        context: &mut Context<'_>,
        pause: Duration,
        call: impl Into<Call>,
    ) -> Option<Outcome> {
        let outcome = self.receive(context).map(|((), outcome)| outcome);
        match outcome {
            Some(Ok(_)) => self.rests_until = context.now + pause,
            Some(Err(_)) => self.rests_until = self.rests_until.min(context.now + pause),
            None => {}
        }
        self.offer(context, (), call);
        outcome
    }
}
