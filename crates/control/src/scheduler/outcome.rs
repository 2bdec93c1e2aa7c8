//! What an attempt can decide.

use std::fmt;
use std::sync::Arc;

use holdfast_model::{Key, LostRooms, Name, Pod, Time, Uid};
use holdfast_placement::{Diagnosis, VolumeStep};
use holdfast_protocol::{Reason, Setback};

use super::competitors::CompetingPod;
use super::queue::QueueingHint;
use crate::gate::GateRefusal;

/// The decision of one scheduling attempt.
pub(super) enum Outcome {
    Place {
        node: Name,
        volume_steps: Vec<VolumeStep>,
    },
    /// No node would take it, whatever ran there.
    Blocked(String),
    /// These nominees are about to lose their room, and so must first spare the victims that are
    /// not yet deleted. The pod is then tried again, and does not count on those going.
    SpareFirst(Vec<Uid>),
    NoRoom {
        diagnosis: Diagnosis,
        post_filter: PostFilterResult,
        setback: Option<Setback>,
    },
}

/// What is done for a pod that fits on no node now.
pub(super) enum PostFilterResult {
    /// Its nomination is still valid.
    KeepWaiting {
        node: Name,
        has_victims: bool,
    },
    /// Pods that are leaving anyway will make room.
    Await {
        node: Name,
        waits_until: Option<Time>,
    },
    Preempt {
        node: Name,
        victims: Vec<Arc<Pod>>,
        reason: Arc<Reason>,
        waits_until: Option<Time>,
    },
    None(NoPreemptionReason),
}

/// Why nothing is preempted.
pub(super) enum NoPreemptionReason {
    NoVictims,
    /// The search reached its work bound before it found any.
    CutShort,
    /// The only victims are on the node where this earlier one is stuck.
    StuckVictim(Key),
    PolicyNever,
    Nominee,
    DaemonSet {
        name: Name,
        node: Name,
    },
    MaybeStuck(Key),
    /// Another scheduler could give the victims' room to this pod.
    Contested(CompetingPod),
    LostRooms(LostRooms),
    Held(GateRefusal),
    /// The autoscaler may bring a node by this time.
    NewNode(Time),
    /// The vertical autoscaler has until this time to take back the pod's growth.
    Grown(Time),
    /// The pods on the node have until this time to shrink.
    Resizes(Time),
    /// It is the new pod of a rollout, which can wait until this time for a new node.
    Rollout(Time),
}

impl NoPreemptionReason {
    pub(super) fn ends(&self) -> Option<Time> {
        match self {
            Self::NewNode(until) | Self::Grown(until) | Self::Resizes(until) | Self::Rollout(until) => {
                Some(*until)
            }
            _ => None,
        }
    }
    pub(super) fn hint(&self, diagnosis: &Diagnosis) -> QueueingHint {
        match self {
            Self::Nominee | Self::DaemonSet { .. } | Self::MaybeStuck(_) => QueueingHint::OtherPods,
            Self::Contested(_) => QueueingHint::CompetingPods,
            Self::Held(_) => QueueingHint::Gate,
            Self::NewNode(_) | Self::Rollout(_) => QueueingHint::NewNode,
            _ if diagnosis.resolvable_nodes() == 0 => QueueingHint::Nothing,
            _ => QueueingHint::Room,
        }
    }
}

impl fmt::Display for NoPreemptionReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoVictims => f.write_str("no set of lower-priority pods on any node would make room"),
            Self::CutShort => f.write_str("no victims were found within preemption-search-steps"),
            Self::StuckVictim(pod) => write!(
                f,
                "no more pods are taken on the node where {pod}, an earlier victim, is stuck terminating"
            ),
            Self::PolicyNever => f.write_str("not eligible due to preemptionPolicy=Never"),
            Self::Nominee => {
                f.write_str("put off until a nominated pod is bound, as topology rules tie the two together")
            }
            Self::DaemonSet { name, node } => {
                write!(f, "put off until it is known whether DaemonSet {name} replaces its pod on {node}")
            }
            Self::MaybeStuck(pod) => {
                write!(f, "put off until it is known whether {pod} is stuck terminating")
            }
            Self::Contested(competitor) => write!(
                f,
                "put off, because scheduler {} could give the victims' room to {competitor}. Let one scheduler \
                 serve both, or make room for that pod elsewhere",
                competitor.pod.spec.scheduler
            ),
            Self::LostRooms(LostRooms { count, to }) => write!(
                f,
                "given up, because {count} times its victims' room went to pods of scheduler {to}. Let one \
                 scheduler serve both, then recreate this pod"
            ),
            Self::NewNode(_) => {
                f.write_str("put off for up to preemption-scale-up-wait, as a new node may serve it")
            }
            Self::Rollout(_) => {
                f.write_str("put off, as a new node may serve it and its Deployment's older pods still run")
            }
            Self::Grown(_) | Self::Resizes(_) => {
                f.write_str("put off while the vertical autoscaler takes back growth that is in the way")
            }
            Self::Held(held) => write!(f, "held, because {held}"),
        }
    }
}
