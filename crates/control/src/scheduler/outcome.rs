//! What an attempt can decide.

use std::sync::Arc;

use holdfast_model::{Key, LostRooms, Name, Pod, Time, Uid};
use holdfast_placement::{Diagnosis, VolumeStep};
use holdfast_protocol::{Reason, Rule, Setback};

use super::other_schedulers::CompetingPod;
use super::queue::QueueingHint;
use crate::gate::GateRefusal;

/// The decision of one scheduling attempt.
pub(super) enum Outcome {
    /// The pod fits, and is bound once its volumes are.
    Place { node: Name, volume_steps: Vec<VolumeStep> },
    /// No node would take it, whatever ran there.
    Blocked(String),
    /// These nominees are about to lose their room, and so must first spare the victims that are
    /// not yet deleted. The pod is then tried again, and does not count on those going.
    SpareFirst(Vec<Uid>),
    /// It needs victims, and waits for other pods that do.
    Gather,
    /// It fits on no node now.
    NoRoom { diagnosis: Diagnosis, post_filter: PostFilterResult, setback: Option<Setback> },
}

impl Outcome {
    /// The node on which it takes room.
    pub(super) fn node(&self) -> Option<&Name> {
        use PostFilterResult::{Await, Preempt};
        match self {
            Self::Place { node, .. }
            | Self::NoRoom { post_filter: Await { node, .. } | Preempt { node, .. }, .. } => Some(node),
            _ => None,
        }
    }
}

/// What is done for a pod that fits on no node now.
pub(super) enum PostFilterResult {
    /// Its nomination is still valid.
    KeepWaiting { node: Name, has_victims: bool },
    /// Pods that are leaving anyway will make room, for it or for the replicas whose turn comes first.
    Await { node: Name, waits_until: Option<Time> },
    /// These victims are to make room.
    Preempt { node: Name, victims: Vec<Arc<Pod>>, reason: Arc<Reason>, waits_until: Option<Time> },
    /// It will take victims on this node, unless a short wait shows that it need not.
    Postpone { node: Name, why_not: NoPreemptionReason },
    /// It gets no nomination.
    None(NoPreemptionReason),
}

/// Why nothing is preempted.
#[derive(Debug, thiserror::Error)]
pub(super) enum NoPreemptionReason {
    #[error("no set of lower-priority pods on any node would make room")]
    NoVictims,
    /// The search reached its work bound.
    #[error("no victims were found within preemption-search-steps")]
    CutShort,
    #[error("no more pods are taken on the node where {0}, an earlier victim, is stuck terminating")]
    StuckVictim(Key),
    #[error("not eligible due to preemptionPolicy=Never")]
    PolicyNever,
    #[error("put off until a nominated pod is bound, as topology rules tie the two together")]
    Nominee,
    #[error("put off until it is known whether DaemonSet {name} replaces its pod on {node}")]
    DaemonSet { name: Name, node: Name },
    #[error("put off until it is known whether {0} is stuck terminating")]
    MaybeStuck(Key),
    #[error(
        "put off, because scheduler {scheduler} could give the victims' room to {0}. Let one scheduler \
         serve both, or make room for that pod elsewhere",
        scheduler = .0.pod.spec.scheduler
    )]
    Contested(CompetingPod),
    #[error(
        "given up, because {} times its victims' room went to pods of scheduler {}. Let one \
         scheduler serve both, then recreate this pod",
        .0.count, .0.to
    )]
    LostRooms(LostRooms),
    #[error("held, because {0}")]
    Held(GateRefusal),
    /// The autoscaler may bring a node by this time.
    #[error("put off for up to preemption-scale-up-wait, as a new node may serve it")]
    NewNode(Time),
    /// The vertical autoscaler has until this time to take back the pod's growth.
    #[error("put off while the vertical autoscaler takes back growth that is in the way")]
    Grown(Time),
    /// The pods on the node have until this time to shrink.
    #[error("put off while the vertical autoscaler takes back growth that is in the way")]
    Resizes(Time),
    /// It is the new pod of a rollout, which can wait until this time for a new node.
    #[error("put off, as a new node may serve it and its Deployment's older pods still run")]
    Rollout(Time),
}

impl NoPreemptionReason {
    pub(super) fn ends(&self) -> Option<Time> {
        match self {
            Self::NewNode(at) | Self::Grown(at) | Self::Resizes(at) | Self::Rollout(at) => Some(*at),
            _ => None,
        }
    }

    /// The rule under which it is reported, if it is.
    pub(super) fn rule(&self) -> Option<Rule> {
        match self {
            Self::Contested(_) | Self::LostRooms(_) => Some(Rule::PreemptionContested),
            Self::Held(_) => Some(Rule::PreemptionHeld),
            _ => None,
        }
    }

    pub(super) fn hint(&self) -> QueueingHint {
        match self {
            Self::Nominee => QueueingHint::Nominee,
            Self::DaemonSet { .. } | Self::MaybeStuck(_) => QueueingHint::OtherPods,
            Self::Contested(_) => QueueingHint::CompetingPods,
            Self::Held(_) => QueueingHint::Gate,
            Self::NewNode(_) | Self::Rollout(_) => QueueingHint::NewNode,
            _ => QueueingHint::Room,
        }
    }
}
