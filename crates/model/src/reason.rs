//! Why a pod is terminated, and what else a loop has to report.

use std::fmt;

use crate::text::{counted, some_of};
use crate::{Condition, Key, Name, Reference, Uid, well_known};

/// The classes of cause that outside scripts know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Preemption,
    Eviction,
    Owner,
    Deleted,
    NodeLost,
}

impl Cause {
    pub const ALL: [Self; 5] = [Self::Preemption, Self::Eviction, Self::Owner, Self::Deleted, Self::NodeLost];

    pub fn name(self) -> &'static str {
        match self {
            Self::Preemption => "preemption",
            Self::Eviction => "eviction",
            Self::Owner => "owner",
            Self::Deleted => "deleted",
            Self::NodeLost => "node-lost",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Certainty {
    /// One of our loops did it.
    Decided,
    Observed,
}

impl Certainty {
    pub fn name(self) -> &'static str {
        match self {
            Self::Decided => "decided",
            Self::Observed => "observed",
        }
    }
}

/// Why a loop terminates pods. All victims of one decision share it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    Preemption(Preemption),
}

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Search {
    Exact,
    /// The work bound was reached, so a cheaper set may exist.
    CutShort,
    /// Chosen as kube-scheduler chooses.
    Stock,
}

/// Why a pod lost the room that it was nominated for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Setback {
    Stuck { node: Name, pod: Key },
    TakenBy { node: Name, scheduler: Name },
    NoLongerFits { node: Name },
}

impl Reason {
    pub fn cause(&self) -> Cause {
        match self {
            Self::Preemption(_) => Cause::Preemption,
        }
    }

    /// The node that the victims are on.
    pub fn node(&self) -> &Name {
        match self {
            Self::Preemption(preemption) => &preemption.node,
        }
    }

    pub fn actor(&self) -> &'static str {
        match self {
            Self::Preemption(_) => "holdfast/scheduler",
        }
    }

    /// The `DisruptionTarget` condition, which begins as stock's does for the tools that read it.
    pub fn mark(&self) -> Condition {
        match self {
            Self::Preemption(preemption) => Condition {
                reason: well_known::PREEMPTION_BY_SCHEDULER.into(),
                message: format!(
                    "{}: preempting to accommodate a higher priority pod; {self}",
                    preemption.scheduler
                )
                .into(),
            },
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Preemption(preemption) => preemption.fmt(f),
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
            Search::Stock => write!(f, "kube-scheduler's rules take {victims}"),
        }?;
        if !self.broken_budgets.is_empty() {
            write!(
                f,
                "; as a last resort, this breaks PodDisruptionBudget {}",
                some_of(&self.broken_budgets)
            )?;
        }
        self.setback
            .as_ref()
            .map_or(Ok(()), |setback| write!(f, "; this is a further attempt, because {setback}"))
    }
}

impl fmt::Display for Setback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stuck { node, pod } => {
                write!(f, "{pod} is stuck terminating on {node}, long past its grace period")
            }
            Self::TakenBy { node, scheduler } => {
                write!(f, "a pod of scheduler {scheduler} took the room on {node}")
            }
            Self::NoLongerFits { node } => {
                write!(f, "the room that it waited for on {node} is no longer enough")
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Error,
    Warning,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    pub severity: Severity,
    pub rule: &'static str,
    /// `Kind/name`.
    pub object: String,
    pub message: String,
}
