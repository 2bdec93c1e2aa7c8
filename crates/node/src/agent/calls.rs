//! The calls that are under way. Each has a deadline, so a call that hangs blocks nothing for ever.

use std::time::Duration;

use holdfast_model::{Map, Time, format_duration};

use super::protocol::{Call, CallId, Outcome};
use crate::PodUid;

/// Who is woken by the outcome of a call: a pod or, with `None`, the node.
pub(super) type Caller = Option<PodUid>;

/// The calls that await an answer, and those that the driver has yet to send or cancel.
#[derive(Default)]
pub(super) struct Calls {
    serial: u64,
    open: Map<CallId, Open>,
    pub(super) to_send: Vec<(CallId, Call)>,
    pub(super) abandoned: Vec<CallId>,
}

/// A call that has been sent, with its outcome once that has come.
struct Open {
    caller: Caller,
    timeout: Duration,
    deadline: Time,
    outcome: Option<Outcome>,
}

impl Calls {
    pub(super) fn send(&mut self, now: Time, caller: Caller, call: Call) -> CallId {
        self.serial += 1;
        let (id, timeout) = (CallId(self.serial), call.timeout());
        self.open.insert(id, Open { caller, timeout, deadline: now + timeout, outcome: None });
        self.to_send.push((id, call));
        id
    }

    /// Stores the outcome of a call. Returns who waits for it, if anybody still does.
    pub(super) fn settle(&mut self, id: CallId, outcome: Outcome) -> Option<Caller> {
        let open = self.open.get_mut(&id).filter(|open| open.outcome.is_none())?;
        open.outcome = Some(outcome);
        Some(open.caller.clone())
    }

    /// Fails the calls that are overdue, and returns who waits for them.
    pub(super) fn expire(&mut self, now: Time) -> Vec<Caller> {
        let overdue = self.open.iter_mut().filter(|(_, open)| open.outcome.is_none() && open.deadline <= now);
        let fail = |(id, open): (&CallId, &mut Open)| {
            open.outcome = Some(Err(format!("no answer within {}", format_duration(open.timeout)).into()));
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

    pub(super) fn abandon_all_of(&mut self, pod: &PodUid) {
        let of_pod = self.open.iter().filter(|(_, open)| open.caller.as_ref() == Some(pod));
        of_pod.map(|(id, _)| *id).collect::<Vec<_>>().into_iter().for_each(|id| self.abandon(id));
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.open.values().filter(|open| open.outcome.is_none()).map(|open| open.deadline).min()
    }
}
