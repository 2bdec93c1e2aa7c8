//! What passes between the loops and the driver that runs them, live or simulated.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::autoscaler::{Journal, NodeNote};
use holdfast_model::karpenter::NodeClaim;
use holdfast_model::text::clipped;
use holdfast_model::vertical::{CheckpointStatus, HistoryQuery, Sample, Sizing, VerticalStatus};
use holdfast_model::{
    ConditionDetail, Key, Kind, Labels, LimitStatus, Name, NodeCondition, Object, OutageHistory, Pod,
    PodOwnership, Reference, Resources, Scheduling, SlowStartCondition, Taint, Time, Uid,
};

use crate::attribution::BUT;
use crate::cloud::{CloudCall, CloudReply, CloudSnapshot};
use crate::election::{Fence, LeaseCall, LeaseReply};
use crate::telemetry::{Gauges, Observation};
use crate::{AutoscalerEvent, AutoscalerStatus, Finding, Loop, Reason, RequestId};

pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

/// The control loops, as a driver (live or simulated) runs them: `handle` whatever has happened, then `poll`.
/// Poll again after more input, or at `Output::wake_at`.
pub trait Loops {
    fn handle(&mut self, now: Time, input: Input);
    fn poll(&mut self, now: Time) -> Output;

    /// As of the last poll.
    fn gauges(&self) -> Gauges {
        Gauges::default()
    }
}

/// An event that the driver passes to the loops.
#[derive(Clone, Debug)]
pub enum Input {
    /// All objects of a kind; any others are gone. The watch goes on from here.
    Listed(Kind, Vec<Object>),
    Changed(Object),
    Removed(Kind, Key),
    /// The watch of this kind is down, so the view may be out of date.
    WatchDown(Kind),
    /// The watch is up again, and missed nothing.
    Resumed(Kind),
    /// The cluster does not have this kind, or does not show it to us. A list may yet come.
    Unavailable(Kind),
    /// The reply to a call. It may never arrive.
    Reply(RequestId, Reply),
    /// Gets an answer in `Output::answers`, within `ANSWER_TIMEOUT`.
    Eviction(Eviction),
    /// A pod on its way through admission, with a number that tells it from all others. It gets an entry
    /// in `Output::sizings` at the next poll, unless the cluster is out of view.
    NewPod(u64, Arc<Pod>),
    /// The latest metrics, or why there are none. The driver gives one every `recommender-interval`, and
    /// the vertical autoscaler does its round on it.
    Usage(Result<Arc<Vec<Sample>>, Name>),
    /// The answer to a `HistoryQuery` of this autoscaler. May never come.
    History(Key, Result<Vec<Sample>, Name>),
    /// The driver sends one at the start, within `scan-interval` of any change in the cloud, and soon after
    /// `Output::wants_cloud_snapshot`, in the order in which they began. Each is valid until the next.
    CloudSnapshot(CloudSnapshot),
    /// The reply to a call. It may never arrive.
    CloudReply(RequestId, CloudReply),
    /// Only under the `stock` policy, where each loop stands for a process of its own.
    Restarted(Loop),
    /// The reply to a call. It may never arrive.
    LeaseReply(RequestId, LeaseReply),
    /// Stock controllers are doing the work of exactly these loops, so these loops must not run.
    ConflictingControllers(Vec<Loop>),
    /// The process must hand over its Leases, and then sets `Output::has_stopped`.
    Stop,
}

impl Input {
    /// The loop that an input is for, if it concerns only one.
    pub fn recipient(&self) -> Option<Loop> {
        match self {
            Self::CloudSnapshot(_) | Self::CloudReply(..) => Some(Loop::Autoscaler),
            Self::Usage(_) | Self::History(..) => Some(Loop::Vertical),
            _ => None,
        }
    }
}

/// An eviction that another program has asked the API server for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Eviction {
    /// Tells this request from all others.
    pub id: u64,
    pub pod: Key,
    /// The caller's precondition.
    pub uid: Option<Uid>,
    pub is_dry_run: bool,
    /// A replica of holdfast sent it, after its own gate had passed it.
    pub has_passed_gate: bool,
}

/// The eviction webhook's answer to an `Eviction`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EvictionAnswer {
    /// It is allowed, and has been counted against the limit.
    Granted,
    /// It does not count against the limit, or is not holdfast's to refuse. If it happens, it is counted afterwards.
    LetThrough,
    Refused(String),
}

/// What the loops ask of the driver after a poll.
#[derive(Clone, Debug, Default)]
pub struct Output {
    pub requests: Vec<Request>,
    pub events: Vec<Event>,
    pub findings: Vec<Finding>,
    /// By `Eviction::id`.
    pub answers: Vec<(u64, EvictionAnswer)>,
    /// For each `Input::NewPod`; `None` leaves the pod as it is.
    pub sizings: Vec<(u64, Option<Sizing>)>,
    pub history_queries: Vec<HistoryQuery>,
    pub cloud_calls: Vec<CloudCall>,
    /// Asks for a cloud snapshot that begins no earlier than now.
    pub wants_cloud_snapshot: bool,
    pub observations: Vec<Observation>,
    pub lease_calls: Vec<LeaseCall>,
    /// It bounds these `requests` and `cloud_calls`. The driver checks it just before it sends each.
    pub fence: Fence,
    /// Asks the driver to drop what its watches have yet to deliver, and to list every kind anew, past
    /// every cache. For a replica, that is also when the watches first begin.
    pub wants_lists: bool,
    pub has_stopped: bool,
    pub wake_at: Option<Time>,
    /// When the election next needs a poll. The election never stops, so this is no sign of pending work.
    pub elect_at: Option<Time>,
    /// When a poll would only bring a status up to date for people to read. The driver may skip it.
    pub tidy_at: Option<Time>,
}

/// A request to the API server. Any write but an eviction applies only to the version in `target`, so a late or
/// repeated one does no harm.
#[derive(Clone, Debug)]
pub struct Request {
    pub id: RequestId,
    pub target: Reference,
    pub action: Action,
}

/// What a `Request` does to its target.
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
    Mark(Option<ConditionDetail>),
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
    /// Sets these conditions of a node, and leaves the others.
    SetConditions(Vec<NodeCondition>),
    /// Replaces a node's taints.
    SetTaints(Vec<Taint>),
    /// Replaces a node's taints with those that node lifecycle has checked, and adds the labels.
    ReconcileTaints {
        taints: Vec<Taint>,
        labels: Labels,
    },
    /// Replaces a node's taints with those that node lifecycle has checked, and the history of its outage with them.
    SetOutage {
        taints: Vec<Taint>,
        history: Option<Arc<OutageHistory>>,
    },
    MarkNotReady,
    /// Says on a pod or a node that evictions are held, or with `None` no longer does.
    NoteHold(Option<ConditionDetail>),
    /// Sets the guard's condition on a node, or with `None` removes it.
    SetSlowStarts(Option<SlowStartCondition>),
    /// Creates the default `DisruptionLimit`. The reply is `Outdated` if it is there already.
    CreateLimit,
    SetLimitStatus(LimitStatus),
    SetOwnership(PodOwnership),
    DeleteCheckpoint,
    /// Through the Eviction API, which minds PodDisruptionBudgets. The grace period replaces the pod's own.
    /// It names only the pod's UID, because the API server spends the budget before it checks a version.
    Evict(Arc<Reason>, Option<Duration>),
    /// In place, through `pods/resize`.
    Resize(Sizing),
    SetVerticalStatus(VerticalStatus),
    /// A target without a version is created. The reply is `Outdated` if it is there already.
    SaveCheckpoint {
        autoscaler: Name,
        container: Name,
        saved: Arc<CheckpointStatus>,
    },
    /// Creates the target, a pod with the label `well_known::PROBE`, as a dry run. The reply is `Done`
    /// only if our webhook changed it.
    Probe,
    /// Replaces a node's taints and the autoscaler's note, and sets or lifts its cordon.
    SetNodeNote {
        note: Option<Arc<NodeNote>>,
        taints: Vec<Taint>,
        unschedulable: bool,
    },
    /// Asks, past every cache, which unfinished pods are bound to the target, a node. The reply is `Done`
    /// if all are among these, and `Outdated` if not.
    ConfirmPods(Vec<Uid>),
    /// Writes the autoscaler's ConfigMap, and always makes a new version of it. A target without a version
    /// is created; the reply is `Outdated` if it is there already.
    SaveAutoscaler {
        journal: Arc<Journal>,
        status: Arc<AutoscalerStatus>,
    },
    /// Creates the target, a NodeClaim, for pods that request this much.
    Launch {
        claim: Arc<NodeClaim>,
        requests: Resources,
    },
    /// Deletes the target, a NodeClaim, for this reason. Karpenter then terminates its machine.
    DeleteNodeClaim(Name),
}

impl Action {
    /// Whether the action stores nothing.
    pub fn is_read(&self) -> bool {
        matches!(self, Self::Verify | Self::ConfirmPods(_) | Self::Probe)
    }
}

/// The outcome of a `Request`.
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

impl Event {
    /// The API refuses a note of more bytes.
    pub const MAX_NOTE: usize = 1024;
    /// Ends the note about a pod that went after a request of holdfast's to which no reply came.
    pub const REPLY_LOST: &str = "the API server's reply was lost, so someone else may have come first";
    /// Ends the note about a pod whose eviction was granted, and of which the watch has not shown what came first.
    pub const WATCH_LAGGED: &str = "holdfast's watch lagged, so someone may have deleted it first";

    pub fn new(kind: EventKind, regarding: Reference, note: String) -> Self {
        Self { kind, regarding, related: None, note }
    }

    pub fn with_doubt(self, doubt: &str) -> Self {
        let ending = format!("{BUT}{doubt}");
        let note = clipped(&self.note, Self::MAX_NOTE - ending.len()).to_owned() + &ending;
        Self { note, ..self }
    }
}

/// The kind of an Event, which determines its reporter, type, reason and action.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    Scheduled,
    FailedScheduling,
    Preempted,
    NodeNotReady,
    RemovingNode,
    TaintManagerEviction,
    EvictionHeld,
    ReadinessNotRestored,
    /// Stock's `EvictedByVPA`, on the pod.
    EvictedForResize,
    /// Stock's `InPlaceResizedByVPA`, on the pod.
    ResizedInPlace,
    Autoscaler(AutoscalerEvent),
    /// Names the caller of an eviction that the webhook has seen, on the pod.
    EvictionRequested,
    SlowStarts,
    SlowStartsEnded,
    RemovedOrphans,
}
