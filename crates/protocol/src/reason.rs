//! Why a pod is terminated, and what else a loop has to report.

use std::fmt;

use holdfast_model::text::{counted, some_of};
use holdfast_model::{ConditionDetail, Key, Name, Reference, Uid, well_known};

use crate::behaviour::actors::ActorNames;
use crate::{AUTOSCALER, Attribution, AutoscalerEvent, Cause, Certainty, Countdown, Event, EventKind, Loop};

/// The actor name of holdfast's vertical autoscaler.
pub const VERTICAL_AUTOSCALER: &str = ActorNames::HOLDFAST.vertical;

/// Why a loop terminates pods. All victims of one decision share it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    Preemption(Preemption),
    Taint(TaintEviction),
    Resize(ResizeEviction),
    ScaleDown(Drain),
    /// The node is a NodePool's, and its pods cost less elsewhere.
    Consolidation(Drain),
    /// The cloud is taking the node, for a reason of this class.
    CloudDrain(Cause, Drain),
}

/// The emptying of a node that is about to go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drain {
    pub node: Name,
    /// Why the node goes.
    pub why: String,
}

/// An eviction by which a pod is recreated with new requests.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResizeEviction {
    pub autoscaler: Key,
    pub node: Name,
    /// Such as `the cpu request of app from 100m to 587m`.
    pub changes: Vec<String>,
    /// Why it was not resized in place.
    pub obstacle: String,
}

/// An eviction because of a NoExecute taint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaintEviction {
    pub countdown: Countdown,
    pub delay: Option<Delay>,
}

/// Why a pod goes later than its toleration says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Delay {
    #[error(
        "holdfast had not been seeing the cluster, so it waited up to one more node-monitor-grace-period"
    )]
    Unseen,
    #[error("the node was heard again but posted no status in one more node-monitor-grace-period")]
    HeartbeatReturned,
    #[error("the eviction was then held by a pause")]
    Paused,
    /// Stock keeps its timers in memory.
    #[error("stock sets its timer when it first sees the taint, again after a restart, and never moves it")]
    StockTimer,
}

/// The cause, actor and `DisruptionTarget` text of one kind of termination.
struct MarkFormat {
    cause: Cause,
    actor: &'static str,
    /// The reason of the `DisruptionTarget` condition.
    reason: &'static str,
    /// The end of stock's message. holdfast's message continues from it, for the tools that match on it.
    stock_message: &'static str,
}

const PREEMPTION: MarkFormat = MarkFormat {
    cause: Cause::Preemption,
    actor: ActorNames::HOLDFAST.scheduler,
    reason: well_known::PREEMPTION_BY_SCHEDULER,
    stock_message: ": preempting to accommodate a higher priority pod",
};

const TAINT: MarkFormat = MarkFormat {
    cause: Cause::Taint,
    actor: ActorNames::HOLDFAST.lifecycle,
    reason: well_known::DELETION_BY_TAINT_MANAGER,
    stock_message: "Taint manager: deleting due to NoExecute taint",
};

const RESIZE: MarkFormat = MarkFormat {
    cause: Cause::Resize,
    actor: VERTICAL_AUTOSCALER,
    reason: well_known::EVICTION_BY_API,
    stock_message: "Eviction API: evicting",
};

const SCALE_DOWN: MarkFormat = MarkFormat { cause: Cause::ScaleDown, actor: AUTOSCALER, ..RESIZE };

const CLOUD_DRAIN: MarkFormat = MarkFormat {
    cause: Cause::Cloud,
    actor: AUTOSCALER,
    reason: "DeletionBeforeCloudTermination",
    stock_message: "Cluster autoscaler: deleting before the machine is terminated",
};

const REBALANCE_DRAIN: MarkFormat =
    MarkFormat { cause: Cause::ZoneRebalance, reason: "DeletionBeforeZoneRebalance", ..CLOUD_DRAIN };

/// A decision to end pods on one node, to make room for a pod of higher priority.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Preemption {
    pub scheduler: Name,
    pub preemptor: Reference,
    pub priority: i32,
    pub node: Name,
    pub victims: Vec<Uid>,
    /// What kept the preemptor off the node, such as `3800m more cpu`.
    pub needs: Vec<String>,
    pub broken_budgets: Vec<Key>,
    pub search: Search,
    /// Why earlier victims were not enough.
    pub setback: Option<Setback>,
}

/// How the victims of a preemption were chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Search {
    Exact,
    /// The work bound was reached, so a cheaper set may exist.
    CutShort,
    /// They are part of a plan for this many pods that waited together.
    Together {
        pods: usize,
    },
    /// Chosen as kube-scheduler chooses.
    Stock,
}

/// Why a pod lost the room that it was nominated for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Setback {
    #[error("{pod} is stuck terminating on {node}, long past its grace period")]
    Stuck { node: Name, pod: Key },
    #[error("a pod of scheduler {scheduler} took the room on {node}")]
    TakenBy { node: Name, scheduler: Name },
    #[error("the room that it waited for on {node} is no longer enough")]
    NoLongerFits { node: Name },
}

impl Reason {
    fn mark_format(&self) -> &'static MarkFormat {
        match self {
            Self::Preemption(_) => &PREEMPTION,
            Self::Taint(_) => &TAINT,
            Self::Resize(_) => &RESIZE,
            Self::ScaleDown(_) | Self::Consolidation(_) => &SCALE_DOWN,
            Self::CloudDrain(Cause::ZoneRebalance, _) => &REBALANCE_DRAIN,
            Self::CloudDrain(..) => &CLOUD_DRAIN,
        }
    }

    pub fn cause(&self) -> Cause {
        self.mark_format().cause
    }

    /// The loop whose decision this is.
    pub fn decided_by(&self) -> Loop {
        match self {
            Self::Preemption(_) => Loop::Scheduler,
            Self::Taint(_) => Loop::NodeLifecycle,
            Self::Resize(_) => Loop::Vertical,
            Self::ScaleDown(_) | Self::CloudDrain(..) => Loop::Autoscaler,
            Self::Consolidation(_) => Loop::Consolidation,
        }
    }

    pub fn as_preemption(&self) -> Option<&Preemption> {
        if let Self::Preemption(preemption) = self { Some(preemption) } else { None }
    }

    /// The node that the victims are on.
    pub fn node(&self) -> &Name {
        match self {
            Self::Preemption(preemption) => &preemption.node,
            Self::Taint(eviction) => &eviction.countdown.node,
            Self::Resize(eviction) => &eviction.node,
            Self::ScaleDown(drain) | Self::Consolidation(drain) | Self::CloudDrain(_, drain) => &drain.node,
        }
    }

    pub fn attribution(&self) -> Attribution {
        let MarkFormat { cause, actor, .. } = self.mark_format();
        let chain = match self {
            Self::Taint(eviction) => eviction.countdown.chain(),
            _ => Vec::new(),
        };
        Attribution::new(*cause, Certainty::Decided, actor, self.to_string()).after(chain)
    }

    /// The `DisruptionTarget` condition, in which the reason reaches whoever watches the pod.
    pub fn mark(&self) -> ConditionDetail {
        let MarkFormat { reason, stock_message, .. } = self.mark_format();
        let scheduler = self.as_preemption().map_or("", |preemption| &preemption.scheduler);
        ConditionDetail::new(reason, format!("{scheduler}{stock_message}; {self}"))
    }

    /// The Event that tells of a termination, once the API server has accepted its request.
    pub fn event(&self, pod: Reference) -> Event {
        let (kind, note) = match self {
            Self::Preemption(Preemption { preemptor, node, .. }) => {
                (EventKind::Preempted, format!("Preempted by pod {} on node {node}: {self}", preemptor.uid))
            }
            Self::Resize(_) => (EventKind::EvictedForResize, self.to_string()),
            Self::ScaleDown(_) | Self::Consolidation(_) => {
                (EventKind::Autoscaler(AutoscalerEvent::ScaleDown), self.to_string())
            }
            Self::CloudDrain(..) => (EventKind::Autoscaler(AutoscalerEvent::CloudDrain), self.to_string()),
            Self::Taint(_) => {
                (EventKind::TaintManagerEviction, format!("Marking for deletion Pod {}: {self}", pod.key))
            }
        };
        let related = self.as_preemption().map(|preemption| preemption.preemptor.clone());
        Event { kind, regarding: pod, related, note }
    }

    /// The attribution in a `DisruptionTarget` condition, if one of holdfast's loops wrote it.
    pub fn read_mark(mark: &ConditionDetail) -> Option<Attribution> {
        let formats = [&PREEMPTION, &TAINT, &CLOUD_DRAIN, &REBALANCE_DRAIN];
        let format = formats.into_iter().find(|format| format.reason == mark.reason)?;
        let why = mark.message.split_once(format.stock_message)?.1.strip_prefix("; ")?;
        Some(Attribution::new(format.cause, Certainty::Decided, format.actor, why))
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Preemption(preemption) => preemption.fmt(f),
            Self::Taint(TaintEviction { countdown, delay: None }) => countdown.fmt(f),
            Self::Taint(TaintEviction { countdown, delay: Some(delay) }) => write!(f, "{countdown}; {delay}"),
            Self::ScaleDown(Drain { node, why }) => write!(f, "evicted to scale down {node}: {why}"),
            Self::Consolidation(Drain { node, why }) => write!(f, "evicted to consolidate {node}: {why}"),
            Self::CloudDrain(_, Drain { node, why }) => {
                write!(f, "drained from {node} before it goes: {why}")
            }
            Self::Resize(ResizeEviction { autoscaler, changes, obstacle, .. }) => {
                let changes = some_of(changes);
                write!(f, "evicted for VerticalPodAutoscaler {autoscaler}, to change {changes}; {obstacle}")
            }
        }
    }
}

impl fmt::Display for Preemption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { preemptor, priority, node, .. } = self;
        write!(f, "preempted for {} (priority {priority}), which needed ", preemptor.key)?;
        let needs = if self.needs.is_empty() { "room".to_owned() } else { self.needs.join(" and ") };
        write!(f, "{needs} on {node}; ")?;
        let victims = counted(self.victims.len(), "victim");
        match self.search {
            Search::Exact => write!(f, "the cheapest way on any node takes {victims}"),
            Search::CutShort => {
                write!(f, "the best way found before the search reached its work bound takes {victims}")
            }
            Search::Together { pods } => {
                write!(
                    f,
                    "the cheapest way found for the {pods} pods that waited together takes {victims} for this one"
                )
            }
            Search::Stock => write!(f, "kube-scheduler's rules take {victims}"),
        }?;
        if !self.broken_budgets.is_empty() {
            let budgets = some_of(&self.broken_budgets);
            write!(f, "; as a last resort, this breaks PodDisruptionBudget {budgets}")?;
        }
        self.setback
            .iter()
            .try_for_each(|setback| write!(f, "; this is a further attempt, because {setback}"))
    }
}
