//! What passes between the loops and the world that they run in.

use std::sync::Arc;
use std::time::Duration;

use crate::{Condition, Finding, Key, Kind, Name, Object, Reason, Reference, Scheduling, Time, Uid};

/// A world must see to it that a request takes effect within this time, or never.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// The control loops, as a world drives them: `handle` whatever has happened, then `poll`.
/// Poll again after more input, or at `Output::wake_at`.
pub trait Loops {
    fn handle(&mut self, now: Time, input: Input);
    fn poll(&mut self, now: Time) -> Output;
}

#[derive(Clone, Debug)]
pub enum Input {
    /// All objects of a kind; any others are gone. The watch goes on from here.
    Listed(Kind, Vec<Object>),
    Changed(Object),
    Removed(Kind, Key),
    /// The watch of this kind is down, so the view may be out of date.
    Blind(Kind),
    /// The watch is up again, and missed nothing.
    Resumed(Kind),
    /// May never come.
    Reply(RequestId, Reply),
}

#[derive(Clone, Debug, Default)]
pub struct Output {
    pub requests: Vec<Request>,
    pub events: Vec<Event>,
    pub findings: Vec<Finding>,
    pub wake_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub u64);

/// A write applies only to the very version in `target`, so a late or repeated one does no harm.
#[derive(Clone, Debug)]
pub struct Request {
    pub id: RequestId,
    pub target: Reference,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Asks, past every cache, whether the target is still the current version.
    /// The reply is `Done` if it is, and `Outdated` if not.
    Verify,
    Bind {
        node: Name,
    },
    /// `newly_unscheduled` says that the condition's transition time is now.
    SetScheduling {
        scheduling: Scheduling,
        newly_unscheduled: bool,
    },
    /// Sets a pod's `DisruptionTarget` condition, or with `None` turns it false.
    Mark(Option<Condition>),
    Delete(Arc<Reason>),
    /// Asks for a claim's volume to be provisioned where this node can use it.
    SelectNode {
        node: Name,
    },
    /// Reserves an existing volume for a claim.
    ReserveVolume {
        claim: Key,
        uid: Uid,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Done,
    /// Nothing was done, because the target has changed or is gone.
    Outdated,
    /// Nothing was done, for this reason.
    Refused(Name),
    /// It may have taken effect, or may yet.
    Unknown,
}

/// A Kubernetes Event. Losing one changes no decision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub kind: EventKind,
    pub regarding: Reference,
    pub related: Option<Reference>,
    pub note: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    Scheduled,
    FailedScheduling,
    Preempted,
}
