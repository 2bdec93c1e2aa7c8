//! The decisions that can be compared: read off our own requests, and off the changes that stock makes.

use std::fmt;
use std::sync::Arc;

use holdfast_model::text::some_of;
use holdfast_model::vertical::{SIZED, VerticalStatus};
use holdfast_model::{Amount, Name, Node, Object, Pod, Resources, Uid, well_known};
use holdfast_protocol::{Action, Cause, Loop, Namespaces, Reason};

/// Two targets are the same within this share of the larger. The recommenders weigh history differently.
const TARGET_TOLERANCE_PERCENT: Amount = 15;

/// The object or node group that a decision is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Subject {
    pub(super) name: String,
    uid: Uid,
}

impl Subject {
    pub(super) fn of(object: &Object) -> Self {
        Self { name: format!("{} {}", object.kind(), object.key()), uid: object.meta().uid.clone() }
    }

    pub(super) fn group(name: &str) -> Self {
        Self { name: format!("NodeGroup {name}"), uid: Uid::default() }
    }
}

/// Something that holdfast or stock has decided to do to a subject.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Decision {
    Bind(Name),
    LeavePending(Name),
    /// Only ours has its reason. `Cause::Eviction` is by a program that does not say which it is.
    End(Cause, Option<Arc<Reason>>),
    Resize,
    /// By container.
    Recommend(Vec<(Name, Resources)>),
    DeclareUnreachable,
    RemoveNode,
    Grow(usize),
}

/// What a decision is about. A subject has one open decision on each topic at most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Topic {
    Place,
    Size,
    Health,
    End,
}

impl Topic {
    pub(super) const ALL: [Self; 4] = [Self::Place, Self::Size, Self::Health, Self::End];
}

impl Decision {
    pub(super) fn topic(&self) -> Topic {
        match self {
            Self::Bind(_) | Self::LeavePending(_) => Topic::Place,
            Self::Resize | Self::Recommend(_) | Self::Grow(_) => Topic::Size,
            Self::DeclareUnreachable => Topic::Health,
            Self::End(..) | Self::RemoveNode => Topic::End,
        }
    }

    /// The loop that makes such a decision. `None` where that cannot be told.
    pub(super) fn decided_by(&self) -> Option<Loop> {
        match self {
            Self::Bind(_) | Self::LeavePending(_) | Self::End(Cause::Preemption, _) => Some(Loop::Scheduler),
            Self::DeclareUnreachable | Self::End(Cause::Taint, _) => Some(Loop::NodeLifecycle),
            Self::Resize | Self::Recommend(_) | Self::End(Cause::Resize, _) => Some(Loop::Vertical),
            Self::End(Cause::Eviction, _) => None,
            Self::End(..) | Self::RemoveNode | Self::Grow(_) => Some(Loop::Autoscaler),
        }
    }

    pub(super) fn agrees_with(&self, theirs: &Self) -> bool {
        match (self, theirs) {
            (Self::End(ours, _), Self::End(Cause::Eviction, _)) => {
                !matches!(ours, Cause::Preemption | Cause::Taint)
            }
            (Self::End(ours, _), Self::End(theirs, _)) => ours == theirs,
            (Self::Recommend(ours), Self::Recommend(theirs)) => ours.iter().all(|(container, ours)| {
                theirs.iter().any(|(name, theirs)| name == container && are_close(ours, theirs))
            }),
            _ => self == theirs,
        }
    }
}

fn are_close(ours: &Resources, theirs: &Resources) -> bool {
    SIZED.iter().map(|resource| (ours.amount(resource), theirs.amount(resource))).all(|(ours, theirs)| {
        (ours - theirs).abs().saturating_mul(100) <= ours.max(theirs).saturating_mul(TARGET_TOLERANCE_PERCENT)
    })
}

/// Worded to follow "would" or "chose to".
impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bind(node) => write!(f, "bind it to {node}"),
            Self::LeavePending(why) => write!(f, "leave it Pending ({why})"),
            Self::End(_, Some(reason)) => write!(f, "end it ({reason})"),
            Self::End(cause, None) => write!(f, "end it ({})", cause.name()),
            Self::Resize => f.write_str("resize it in place"),
            Self::Recommend(targets) => {
                let amounts = targets.iter().flat_map(|(container, target)| {
                    target.iter().map(move |(resource, amount)| {
                        format!("{} {resource} for {container}", resource.format(amount))
                    })
                });
                write!(f, "recommend {}", some_of(amounts))
            }
            Self::DeclareUnreachable => f.write_str("declare it unreachable"),
            Self::RemoveNode => f.write_str("remove it"),
            Self::Grow(to) => write!(f, "raise its target to {to}"),
        }
    }
}

fn recommendation(status: &VerticalStatus) -> Option<Decision> {
    let targets = status.recommendations.iter().map(|each| (each.container.clone(), each.target.clone()));
    (!status.recommendations.is_empty()).then(|| Decision::Recommend(targets.collect()))
}

fn decision_on_node(before: &Node, after: &Node) -> Option<Decision> {
    let is_going = |node: &Node| node.has_taint(well_known::TO_BE_DELETED);
    if after.is_unreachable() && !before.is_unreachable() {
        return Some(Decision::DeclareUnreachable);
    }
    (is_going(after) && !is_going(before)).then_some(Decision::RemoveNode)
}

pub(super) fn of_action(target: &Object, action: &Action) -> Option<Decision> {
    match (action, target) {
        (Action::Bind { node }, _) => Some(Decision::Bind(node.clone())),
        (Action::SetScheduling { scheduling, .. }, _) => {
            Some(Decision::LeavePending(scheduling.unscheduled.as_ref()?.message.clone()))
        }
        (Action::Delete(reason) | Action::Evict(reason, _), _) => {
            Some(Decision::End(reason.cause(), Some(reason.clone())))
        }
        (Action::Resize(_), _) => Some(Decision::Resize),
        (Action::SetVerticalStatus(status), _) => recommendation(status),
        (_, Object::Node(before)) => match action.applied_to(target, Default::default())? {
            Object::Node(after) => decision_on_node(before, &after),
            _ => None,
        },
        _ => None,
    }
}

/// The pods that the loops of the dry run are responsible for.
pub(super) struct Scope {
    pub(super) scheduler_names: Vec<Name>,
    pub(super) namespaces: Namespaces,
}

impl Scope {
    pub(super) fn stock_decision(&self, before: &Object, after: &Object) -> Option<Decision> {
        match (before, after) {
            (Object::Node(before), Object::Node(after)) => decision_on_node(before, after),
            _ if !self.namespaces.cover(after.meta()) => None,
            (Object::Pod(before), Object::Pod(after)) => match &after.node {
                Some(node) if before.node.is_none() => {
                    self.scheduler_names.contains(&after.spec.scheduler).then(|| Decision::Bind(node.clone()))
                }
                _ if before.is_active_on_node() && after.is_terminating() => self.end_of(after),
                _ => is_resized(before, after).then_some(Decision::Resize),
            },
            (Object::VerticalAutoscaler(before), Object::VerticalAutoscaler(after)) => {
                if before.status == after.status { None } else { recommendation(&after.status) }
            }
            _ => None,
        }
    }

    /// A pod without a grace period is never seen terminating.
    pub(super) fn stock_decision_on_removal(&self, gone: &Object) -> Option<Decision> {
        let Object::Pod(pod) = gone else { return None };
        if pod.is_active_on_node() && self.namespaces.cover(&pod.meta) { self.end_of(pod) } else { None }
    }

    fn end_of(&self, pod: &Pod) -> Option<Decision> {
        let mark = pod.status.disruption.as_ref()?;
        let is_ours = self.scheduler_names.iter().any(|name| mark.message.split(':').next() == Some(name));
        let cause = match mark.reason.as_str() {
            well_known::PREEMPTION_BY_SCHEDULER if is_ours => Cause::Preemption,
            well_known::DELETION_BY_TAINT_MANAGER => Cause::Taint,
            well_known::EVICTION_BY_API => Cause::Eviction,
            _ => return None,
        };
        Some(Decision::End(cause, None))
    }
}

pub(super) fn is_resized(before: &Pod, after: &Pod) -> bool {
    let mut containers = before.spec.containers.iter().zip(&after.spec.containers);
    containers.any(|(before, after)| before.resources != after.resources)
}
