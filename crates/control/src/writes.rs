//! The writes under way, and how each comes to an end.
//!
//! A write names the version that it assumed, and an object has one write open at most. So the next
//! version that the watch shows settles the matter: it is either that write, or proof that the write
//! can never land. Replies matter only when they report a failure, and to tell whose request has ended a pod.

use std::collections::BTreeSet;
use std::time::Duration;

use holdfast_model::{Change, Kind, Map, Pod, Reference, Time, Uid};
use holdfast_protocol::{Action, Finding, Loop, REQUEST_TIMEOUT, Reply, Request, RequestId, Rule};

use crate::announcements::Announcements;
use crate::warning::warning;

/// Loops start nothing new while this many requests await a reply.
const MAX_IN_FLIGHT: usize = 64;
/// The gate may go further, so that a flood of bindings holds up no termination.
const GATE_RESERVE: usize = 16;

/// Past this, a request can no longer take effect.
pub(crate) const DEADLINE: Duration = REQUEST_TIMEOUT.saturating_add(Duration::from_secs(5));

/// Who hears of it if a write fails.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Sender {
    Loop(Loop),
    Gate,
    /// The gate sent it on behalf of this loop, so both hear of it.
    GateFor(Loop),
}

impl From<Loop> for Sender {
    fn from(sender: Loop) -> Self {
        Self::Loop(sender)
    }
}

/// A request that is not yet known to have landed or failed.
#[derive(Debug)]
pub(crate) struct Write {
    pub(crate) sender: Sender,
    pub(crate) target: Reference,
    pub(crate) action: Action,
    /// The write itself, or the read that checks on it.
    latest: RequestId,
    is_verifying: bool,
    deadline: Time,
}

/// The end of a request that no change on the watch has settled: a write that has not landed and will
/// not, or else a read or a creation, which end with their reply.
pub(crate) struct WriteResult {
    pub(crate) write: Write,
    pub(crate) reply: Reply,
}

impl WriteResult {
    /// The API server never answered it, so it says nothing of what the server would accept.
    pub(crate) fn was_lost(&self) -> bool {
        self.write.is_verifying
    }

    pub(crate) fn finding(&self) -> Option<Finding> {
        let (Write { target, action, .. }, Reply::Refused(cause)) = (&self.write, &self.reply) else {
            return None;
        };
        let verb = match action {
            Action::Bind { .. } => "bind",
            Action::Delete(_) | Action::DeleteCheckpoint | Action::DeleteNodeClaim(_) => "delete",
            Action::Verify | Action::ConfirmPods(_) => "read",
            Action::CreateLimit | Action::Launch { .. } => "create",
            Action::Resize(_) => "resize",
            // The autoscaler that wanted it reports these.
            Action::Evict(..) | Action::Probe => return None,
            _ => "update",
        };
        let kind = if target.kind == Kind::Pod { String::new() } else { format!("{} ", target.kind) };
        let message = format!("could not {verb} {kind}{}: {cause}", target.key);
        Some(warning(Rule::WriteFailed, target.kind, &target.key.name, message))
    }
}

impl Write {
    /// These make no new version of their target.
    fn ends_with_reply(&self) -> bool {
        match self.action {
            Action::Verify | Action::ConfirmPods(_) | Action::CreateLimit | Action::Probe => true,
            Action::Launch { .. } => true,
            Action::SaveCheckpoint { .. } | Action::SaveAutoscaler { .. } => self.target.version.is_empty(),
            _ => false,
        }
    }
}

/// The open writes, at most one for each object, and the requests that have yet to be sent.
#[derive(Default)]
pub(crate) struct Writes {
    open: Map<Uid, Write>,
    in_flight: Map<RequestId, Uid>,
    deadlines: BTreeSet<(Time, Uid)>,
    pub(crate) announcements: Announcements,
    outbox: Vec<Request>,
    requests_made: u64,
}

impl Writes {
    /// Drops all writes but keeps the request counter, so that a late reply matches no new request.
    pub(crate) fn abandoned(self) -> Self {
        Self { requests_made: self.requests_made, announcements: self.announcements, ..Self::default() }
    }

    /// Also for calls on the cloud.
    pub(crate) fn new_id(&mut self) -> RequestId {
        self.requests_made += 1;
        RequestId(self.requests_made)
    }

    pub(crate) fn is_open(&self, uid: &Uid) -> bool {
        self.open.contains_key(uid)
    }

    pub(crate) fn has_open(&self, is_it: impl Fn(&Action) -> bool) -> bool {
        self.open.values().any(|write| is_it(&write.action))
    }

    pub(crate) fn is_resizing(&self, pod: &Uid) -> bool {
        self.open.get(pod).is_some_and(|write| matches!(write.action, Action::Resize(_)))
    }

    /// Whether a resize that restarts one of the pod's containers is on its way.
    pub(crate) fn is_restarting(&self, pod: &Pod) -> bool {
        let Some(Write { action: Action::Resize(sizing), .. }) = self.open.get(pod.uid()) else {
            return false;
        };
        let mut resized =
            sizing.containers.iter().filter_map(|(name, size)| Some((pod.spec.container(name)?, size)));
        resized.any(|(container, size)| container.restarts_between(&container.resources, size))
    }

    /// Whether the gate has so many writes open that a few lost ones cannot account for it.
    pub(crate) fn is_gate_busy(&self) -> bool {
        let of_gate =
            self.open.values().filter(|write| matches!(write.sender, Sender::Gate) && !write.is_verifying);
        of_gate.count() >= GATE_RESERVE
    }

    pub(crate) fn has_room(&self) -> bool {
        self.in_flight.len() < MAX_IN_FLIGHT
    }

    pub(crate) fn has_room_for_gate(&self) -> bool {
        self.in_flight.len() < MAX_IN_FLIGHT + GATE_RESERVE
    }

    /// The target must have no open write.
    pub(crate) fn send(&mut self, now: Time, sender: impl Into<Sender>, target: Reference, action: Action) {
        debug_assert!(!self.is_open(&target.uid), "a second write to {}", target.key);
        let (sender, latest) = (sender.into(), self.request(&target, action.clone()));
        if let Action::Delete(reason) | Action::Evict(reason, _) = &action {
            let is_eviction = matches!(action, Action::Evict(..));
            self.announcements.add(latest, now + DEADLINE, reason.event(target.clone()), is_eviction);
        }
        self.track(Write { sender, target, action, latest, is_verifying: false, deadline: now + DEADLINE });
    }

    /// The write that this change confirms or refutes.
    pub(crate) fn settle(&mut self, change: &Change) -> Option<Write> {
        self.close(&change.before.as_ref()?.meta().uid)
    }

    pub(crate) fn take_reply(&mut self, id: RequestId, reply: Reply) -> Option<WriteResult> {
        let uid = self.in_flight.swap_remove(&id)?;
        let write = self.open.get(&uid)?;
        let reply = match (write.is_verifying, reply) {
            (_, reply) if write.ends_with_reply() => reply,
            (false, refused @ Reply::Refused(_)) => refused,
            (true, Reply::Done) => Reply::Refused("the request had no effect in time".into()),
            (true, Reply::Outdated) => {
                // Something has changed, and only the watch can say what.
                self.deadlines.remove(&(write.deadline, uid));
                return None;
            }
            _ => return None,
        };
        self.close(&uid).map(|write| WriteResult { write, reply })
    }

    /// Checks on each write past its deadline with a fresh read. None is sent again before that.
    pub(crate) fn verify_overdue(&mut self, now: Time) -> Vec<WriteResult> {
        let mut unanswered = Vec::new();
        while let Some((_, uid)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now).cloned()
            && let Some(write) = self.close(&uid)
        {
            if write.ends_with_reply() {
                unanswered.push(WriteResult { write, reply: Reply::Unknown });
            } else {
                let latest = self.request(&write.target, Action::Verify);
                self.track(Write { latest, is_verifying: true, deadline: now + DEADLINE, ..write });
            }
        }
        unanswered
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.deadlines
            .first()
            .map(|(deadline, _)| *deadline)
            .into_iter()
            .chain(self.announcements.next_deadline())
            .min()
    }

    pub(crate) fn take_requests(&mut self) -> Vec<Request> {
        std::mem::take(&mut self.outbox)
    }

    fn request(&mut self, target: &Reference, action: Action) -> RequestId {
        let id = self.new_id();
        self.in_flight.insert(id, target.uid.clone());
        self.outbox.push(Request { id, target: target.clone(), action });
        id
    }

    fn track(&mut self, write: Write) {
        self.deadlines.insert((write.deadline, write.target.uid.clone()));
        self.open.insert(write.target.uid.clone(), write);
        debug_assert!(self.in_flight.len() <= self.open.len(), "a request in flight has no open write");
        debug_assert!(self.deadlines.len() <= self.open.len(), "a deadline has no open write");
    }

    fn close(&mut self, uid: &Uid) -> Option<Write> {
        let write = self.open.swap_remove(uid)?;
        self.in_flight.swap_remove(&write.latest);
        self.deadlines.remove(&(write.deadline, uid.clone()));
        Some(write)
    }
}
