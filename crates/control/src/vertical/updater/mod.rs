//! Which pods to change, and how.

mod canary;
mod cause;
pub(super) mod dispatch;
mod in_place;
mod needs;
mod restraint;
mod room;
mod setbacks;
pub(super) mod stock;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{
    Amount, Name, Pod, PodSpec, Reference, Resize, ResizeStage, Resource, SIZED, Sizing, Time,
    VerticalAutoscaler,
};

pub(super) use self::canary::Canary;
pub(super) use self::cause::Judge;
pub(super) use self::needs::Needs;
pub(super) use self::restraint::restrain;
pub(super) use self::room::Room;
pub(super) use self::setbacks::Setbacks;
use super::sizing::running_size;

/// How long a pod may wait for room on its own node.
const DEFERRED_FOR: Duration = Duration::from_secs(5 * 60);
const IN_PROGRESS_FOR: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub(super) struct Update {
    pub(super) autoscaler: Reference,
    /// Of the autoscaler's spec.
    pub(super) generation: i64,
    pub(super) pod: Arc<Pod>,
    pub(super) act: Act,
    /// Those that make it worth doing come first.
    pub(super) changes: Vec<RequestChange>,
}

#[derive(Clone)]
pub(super) enum Act {
    Resize(Sizing),
    /// A resize that restarts a container.
    Restart(Sizing),
    /// With the replacement's spec, and why no resize will do.
    Evict(Arc<PodSpec>, String),
}

#[derive(Clone, Debug)]
pub(super) struct RequestChange {
    container: Name,
    resource: Resource,
    from: Amount,
    to: Amount,
}

impl RequestChange {
    fn grows(&self) -> bool {
        self.to > self.from
    }

    fn exceeds_percent(&self, percent: Amount) -> bool {
        (self.to - self.from).abs().saturating_mul(100) > self.from.saturating_mul(percent)
    }
}

impl fmt::Display for RequestChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { container, resource, from, to } = self;
        // A target is exact to the byte, which nobody can read.
        let [from, to] = [*from, *to].map(|amount| match resource {
            Resource::Memory => format!("{}Mi", amount.unsigned_abs().div_ceil(1 << 20)),
            _ => resource.format(amount),
        });
        write!(f, "the {resource} request of {container} from {from} to {to}")
    }
}

impl Update {
    fn new(autoscaler: &VerticalAutoscaler, pod: &Arc<Pod>, act: Act, changes: Vec<RequestChange>) -> Self {
        Self {
            autoscaler: autoscaler.reference(),
            generation: autoscaler.generation,
            pod: pod.clone(),
            act,
            changes,
        }
    }

    pub(super) fn grows(&self) -> bool {
        self.changes.first().is_some_and(RequestChange::grows)
    }
}

/// From what the pod runs with.
fn changes(pod: &Pod, to: &PodSpec) -> Vec<RequestChange> {
    let mut changes = Vec::new();
    for (container, resource) in to.containers.iter().flat_map(|own| SIZED.map(|resource| (own, resource))) {
        let from = running_size(pod, &container.name).map_or(0, |size| size.requests.amount(&resource));
        let to = container.resources.requests.amount(&resource);
        changes.extend((from != to).then(|| RequestChange {
            container: container.name.clone(),
            resource,
            from,
            to,
        }));
    }
    changes
}

fn meets_requirements(autoscaler: &VerticalAutoscaler, changes: &[RequestChange]) -> bool {
    autoscaler.eviction_requirements.iter().all(|requirement| {
        changes
            .iter()
            .any(|own| requirement.resources.contains(&own.resource) && own.grows() == requirement.is_growth)
    })
}

fn is_stuck(Resize { stage, since }: Resize, now: Time) -> bool {
    match stage {
        ResizeStage::Infeasible => true,
        ResizeStage::Deferred | ResizeStage::Error => now >= since + DEFERRED_FOR,
        ResizeStage::InProgress => now >= since + IN_PROGRESS_FOR,
    }
}

fn was_oom_killed(pod: &Pod) -> bool {
    pod.status.crashes.iter().any(|crash| crash.is_oom())
}
