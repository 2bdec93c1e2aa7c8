//! Which pods to change, and how.

mod criteria;
pub(super) mod dispatcher;
mod in_place;
mod placement;
mod planner;
mod reclaim;
mod replacement_check;
mod resize_failures;
mod restoration;
mod restriction;
pub(super) mod stock;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::vertical::{SIZED, Sizing, VerticalAutoscaler};
use holdfast_model::{Amount, Name, Pod, PodSpec, Reference, Resize, ResizeStage, Resource, Time};

pub(super) use self::criteria::DisruptionCriteria;
pub(super) use self::placement::ReplacementPlacer;
pub(super) use self::planner::UpdatePlanner;
pub(super) use self::reclaim::{GrowthReclaimer, NodeShortage};
pub(crate) use self::reclaim::{growth_is_in_the_way, has_grown, is_shrinking};
pub(super) use self::replacement_check::ReplacementCheck;
pub(super) use self::resize_failures::ResizeFailures;
pub(super) use self::restriction::restrict;
use crate::disruption::{Consent, Plan};

/// How long a pod may wait for room on its own node.
const DEFERRED_FOR: Duration = Duration::from_secs(5 * 60);
const IN_PROGRESS_FOR: Duration = Duration::from_secs(3600);

/// A planned change to the size of one pod.
#[derive(Clone)]
pub(super) struct Update {
    pub(super) autoscaler: Reference,
    /// Of the autoscaler's spec.
    pub(super) generation: i64,
    pub(super) pod: Arc<Pod>,
    pub(super) action: UpdateAction,
    /// The changes that justify the update come first.
    pub(super) changes: Vec<SizeChange>,
    /// A limit below its template's has killed or throttled the pod.
    pub(super) is_starved: bool,
    /// For minutes it has used more than a request that is below its template's.
    pub(super) is_short: bool,
}

/// An update that ends or restarts a pod, and that its workload can bear.
pub(super) struct Disruption {
    pub(super) update: Update,
    pub(super) plan: Plan,
    /// What allows a gap, should there be no room for a successor beside the pod.
    pub(super) consent: Option<Consent>,
    /// The share of the replicas that may be down at once, in millionths.
    pub(super) batch: u32,
}

/// How an update gives the pod its new size.
#[derive(Clone)]
pub(super) enum UpdateAction {
    Resize(Sizing),
    /// A resize that restarts a container.
    Restart(Sizing),
    /// With the reason why a resize in place is not possible.
    Evict(String),
}

/// A change to one request or limit of one container.
#[derive(Clone, Debug)]
pub(super) struct SizeChange {
    container: Name,
    resource: Resource,
    is_limit: bool,
    from: Amount,
    to: Amount,
}

impl SizeChange {
    /// The changes of limits between two specs of one pod, or of a pod and its replacement.
    fn of_limits(from: &PodSpec, to: &PodSpec) -> Vec<Self> {
        let pairs = from.containers.iter().filter_map(|old| Some((old, to.container(&old.name)?)));
        let changes = pairs.flat_map(|(old, new)| {
            SIZED.map(|resource| {
                let [from, to] = [old, new].map(|container| container.resources.limits.amount(&resource));
                Self { container: old.name.clone(), resource, is_limit: true, from, to }
            })
        });
        changes.filter(|change| change.from != change.to).collect()
    }
    fn grows(&self) -> bool {
        self.to > self.from
    }

    fn exceeds_percent(&self, percent: Amount) -> bool {
        (self.to - self.from).abs().saturating_mul(100) > self.from.saturating_mul(percent)
    }
}

impl fmt::Display for SizeChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { container, resource, is_limit, from, to } = self;
        let field = if *is_limit { "limit" } else { "request" };
        // A target is exact to the byte, which nobody can read.
        let [from, to] = [*from, *to].map(|amount| match resource {
            Resource::Memory => format!("{}Mi", amount.unsigned_abs().div_ceil(1 << 20)),
            _ => resource.format(amount),
        });
        write!(f, "the {resource} {field} of {container} from {from} to {to}")
    }
}

impl Update {
    fn new(
        autoscaler: &VerticalAutoscaler,
        pod: &Arc<Pod>,
        action: UpdateAction,
        changes: Vec<SizeChange>,
    ) -> Self {
        let (autoscaler, generation, pod) = (autoscaler.reference(), autoscaler.generation, pod.clone());
        Self { autoscaler, generation, pod, action, changes, is_starved: false, is_short: false }
    }

    pub(super) fn is_eviction(&self) -> bool {
        matches!(self.action, UpdateAction::Evict(_))
    }

    /// Whether the pod is short of resources because of a size that holdfast gave it.
    fn is_undersized(&self) -> bool {
        self.is_starved || self.is_short
    }

    /// Whether it replaces a pod that a lowered limit keeps down. That pod serves nobody and would only be killed
    /// again, so it waits for neither its budget nor the limit.
    fn is_rescue(&self) -> bool {
        self.is_eviction() && self.is_starved && !self.pod.is_ready() && was_oom_killed(&self.pod)
    }

    pub(super) fn grows(&self) -> bool {
        self.changes.first().is_some_and(SizeChange::grows)
    }
}

/// The changes of requests from those that the pod runs with.
fn changes(pod: &Pod, to: &PodSpec) -> Vec<SizeChange> {
    let mut changes = Vec::new();
    for container in &to.containers {
        for resource in SIZED {
            let from = pod.running_size(&container.name).map_or(0, |size| size.requests.amount(&resource));
            let to = container.resources.requests.amount(&resource);
            if from != to {
                let container = container.name.clone();
                changes.push(SizeChange { container, resource, is_limit: false, from, to });
            }
        }
    }
    changes
}

/// The pod's spec with the sizes that it runs with.
fn running_spec(pod: &Pod) -> PodSpec {
    let mut spec = PodSpec::clone(&pod.spec);
    for container in spec.main_containers_mut() {
        if pod.status.resize.is_some() {
            container.resources = pod.running_size(&container.name).unwrap_or(&container.resources).clone();
        }
    }
    spec
}

fn stuck_at(resize: Resize) -> String {
    format!("the kubelet has left a resize in place at {:?}", resize.stage)
}

fn meets_requirements(autoscaler: &VerticalAutoscaler, changes: &[SizeChange]) -> bool {
    autoscaler.eviction_requirements.iter().all(|requirement| {
        changes.iter().any(|change| {
            requirement.resources.contains(&change.resource) && change.grows() == requirement.is_growth
        })
    })
}

/// Whether the pod has a resize in place that its kubelet may still finish.
fn is_resizing(pod: &Pod, now: Time) -> bool {
    pod.status.resize.is_some_and(|Resize { stage, since }| match stage {
        ResizeStage::Infeasible => false,
        ResizeStage::Deferred | ResizeStage::Error => now < since + DEFERRED_FOR,
        ResizeStage::InProgress => now < since + IN_PROGRESS_FOR,
    })
}

pub(super) fn has_limits(pod: &Pod) -> bool {
    pod.spec.containers.iter().any(|container| !container.resources.limits.is_empty())
}

fn was_oom_killed(pod: &Pod) -> bool {
    pod.status.crashes.iter().any(|crash| crash.is_oom())
}
