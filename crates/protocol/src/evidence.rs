//! What a cluster's Events, its audit log and its cloud record, as far as that can explain a death.

use std::fmt;
use std::sync::Arc;

use holdfast_model::{Key, Kind, Name, Pod, Time, Uid, named};

use crate::cloud::InstanceTermination;
use crate::{AutoscalerEvent, CausalStep};

/// One record of a log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LogEntry {
    Event(ObservedEvent),
    Call(Call),
    /// The cloud's record of a machine's end, with its group.
    Termination(Name, InstanceTermination),
    /// An audited request that ended nothing. It only shows that the log covers this time.
    OtherRequest(Time),
}

/// The fields of a Kubernetes Event that attribution uses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ObservedEvent {
    pub reason: Name,
    /// Empty where an older client wrote it.
    pub reporter: Name,
    /// For a kubelet, its node.
    pub host: Name,
    /// The kind of the object that it is about.
    pub kind: Name,
    pub key: Key,
    /// Some reporters leave it empty.
    pub uid: Uid,
    pub related: Option<Key>,
    pub message: String,
    /// When it last occurred, by its reporter's clock.
    pub at: Time,
    /// When it first occurred, if it has been repeated word for word.
    pub first: Option<Time>,
    pub count: u32,
}

impl ObservedEvent {
    pub const SCHEDULED: &str = "Scheduled";
    pub const KILLING: &str = "Killing";
    pub const SANDBOX_CHANGED: &str = "SandboxChanged";
    pub const JOB_COMPLETED: &str = "Completed";
    pub const JOB_DEADLINE: &str = "DeadlineExceeded";
    pub const JOB_BACKOFF_LIMIT: &str = "BackoffLimitExceeded";
    pub const JOB_SUSPENDED: &str = "Suspended";
    pub const SCALE_DOWN_FAILED: &str = "ScaleDownFailed";
    pub const FAILED_DRAINING: &str = "FailedDraining";
    pub const PREEMPTED: &str = "Preempted";
    pub const TAINT_EVICTION: &str = "TaintManagerEviction";
    pub const OWNER_CREATED: &str = "SuccessfulCreate";
    pub const OWNER_DELETED: &str = "SuccessfulDelete";
    pub const SCALED: &str = "ScalingReplicaSet";
    pub const RESCALED: &str = "SuccessfulRescale";
    pub const DEACTIVATED: &str = "KEDAScaleTargetDeactivated";
    pub const ROLLOUT_ABORTED: &str = "RolloutAborted";
    pub const CORDONED: &str = "NodeNotSchedulable";
    pub const UNCORDONED: &str = "NodeSchedulable";
    pub const NODE_NOT_READY: &str = "NodeNotReady";
    pub const NODE_REMOVED: &str = "RemovingNode";
    pub const INSTANCE_GONE: &str = "DeletingNode";
    pub const RESIZE_EVICTION: &str = "EvictedByVPA";
    pub const RESIZE_IN_PLACE: &str = "InPlaceResizedByVPA";
    pub const SCALE_DOWN: &str = AutoscalerEvent::ScaleDown.name();
    pub const CLOUD_DRAIN: &str = AutoscalerEvent::CloudDrain.name();
    /// holdfast's eviction webhook names the caller of an eviction in an Event with this reason.
    pub const EVICTION_REQUESTED: &str = "EvictionRequested";
    /// The message of that Event is this, and then the caller.
    pub const REQUESTED_BY: &str = "The eviction was requested by ";

    /// Its message as a step of a chain.
    pub fn step(&self) -> CausalStep {
        CausalStep::new(self.at, &self.message)
    }

    /// The same, with the object that it is about.
    pub fn step_with_object(&self) -> CausalStep {
        CausalStep::new(self.at, format!("{}/{}: {}", self.kind, self.key.name, self.message))
    }

    /// When it was first told.
    pub fn began(&self) -> Time {
        self.first.unwrap_or(self.at)
    }

    pub fn is_about(&self, kind: Kind) -> bool {
        self.kind == kind.name()
    }

    /// The word of the message that follows `words`, in whatever case those are written.
    pub fn word_after(&self, words: &str) -> Option<&str> {
        let start = self.message.to_ascii_lowercase().find(words)? + words.len();
        self.message[start..].split_whitespace().next()
    }
}

/// A successful request to delete or evict a pod, or to delete a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub kind: Kind,
    /// The name is empty for a delete of a whole collection.
    pub key: Key,
    pub verb: Verb,
    /// When the API server received it, and when it answered.
    pub from: Time,
    pub to: Time,
    pub caller: Caller,
    /// The pod that the API server answered with. Only the audit level `RequestResponse` has it.
    pub pod: Option<Arc<Pod>>,
}

named! {
    /// Whether a request was a delete or an eviction.
    Verb {
        Delete = "delete",
        Evict = "evict",
    }
}

/// Who sent a request: the user, whom it impersonated, its user agent and its source address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Caller {
    pub user: String,
    pub acting_as: Option<String>,
    pub agent: Option<String>,
    pub address: Option<String>,
}

impl Call {
    /// Whether a kubelet has removed a pod that it has stopped. That only finishes what someone else began.
    pub fn is_cleanup(&self) -> bool {
        let has_agent = |name| self.caller.agent.as_ref().is_some_and(|agent| agent.starts_with(name));
        let is_kubelet = has_agent("kubelet/") || (self.caller.node().is_some() && !has_agent("kubectl"));
        (self.kind, self.verb) == (Kind::Pod, Verb::Delete) && is_kubelet
    }
}

impl Caller {
    /// The user in whose name the request was made. A proxy such as Teleport or Rancher impersonates its users.
    pub fn principal(&self) -> &str {
        self.acting_as.as_ref().unwrap_or(&self.user)
    }

    /// The node whose credentials these are.
    pub fn node(&self) -> Option<&str> {
        self.user.strip_prefix("system:node:")
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.user)?;
        let details = [("as", &self.acting_as), ("with", &self.agent), ("from", &self.address)];
        details.iter().try_for_each(|(word, detail)| {
            detail.as_ref().map_or(Ok(()), |detail| write!(f, ", {word} {detail}"))
        })
    }
}
