//! How a limit follows its request. A request that is too low costs little, but such a limit starves or kills.
//!
//! So no limit goes below the template's, except in a Guaranteed pod, whose QoS class ties it to the request.

use std::cell::OnceCell;

use holdfast_model::admission::limit_range::template_with_defaults;
use holdfast_model::autoscaler::SafeToEvict;
use holdfast_model::horizontal::HorizontalAutoscaler;
use holdfast_model::storage::{Claim, Volume};
use holdfast_model::vertical::{SIZED, VerticalAutoscaler};
use holdfast_model::{Amount, Container, Kind, Pod, PodSpec, QosClass, Resource};

use super::target::workload_of;
use super::{Sizer, allowed_by};

/// Where the template is not known, a limit that rises goes to this many times its request at most.
const MAX_GUESSED_RATIO: Amount = 2;

/// What keeps a Guaranteed pod's limit, and so its request, above the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum TiedLimit {
    #[error("the container has needed that much before")]
    PastUse,
    #[error("that is not lowered on three days of history or less")]
    ShortHistory,
    // For each of the rest, the template's limit could not be given back at once after a kill.
    #[error("that is not from a template that holdfast can see")]
    UnknownTemplate,
    #[error("one kill could fail the Job")]
    Job,
    #[error("the pod could not be moved if it needed the limit back on a full node")]
    Immovable,
    #[error("giving that back would restart the container")]
    RestartsOnResize,
    #[error("a ResourceQuota might not allow it back")]
    Quota,
    #[error("other pods could take that room (see the setting assume-cluster-can-grow)")]
    RoomNotKept,
}

/// The condition of an autoscaler whose pods are assumed to get a new node whenever they need one.
pub(crate) const CLUSTER_CAN_GROW: &str = "ClusterCanGrow";

pub(crate) fn can_get_node(autoscaler: &VerticalAutoscaler) -> bool {
    autoscaler.status.condition(CLUSTER_CAN_GROW).is_some()
}

/// How one limit of one container is set.
#[derive(Clone, Copy)]
pub(crate) struct LimitRule {
    /// A running container with less gets this back at once.
    pub(crate) floor: Amount,
    /// The least that any new size has: the floor, or for memory what the last eight days needed.
    pub(super) lasting: Amount,
    /// Set for a Guaranteed pod.
    pub(crate) tie: Option<TiedLimit>,
    /// A request and its limit, in the proportion to keep.
    proportion: (Amount, Amount),
    /// The template has this limit, so a lower one was set by holdfast.
    is_from_template: bool,
}

impl LimitRule {
    /// A request that does not shrink never lowers its limit.
    pub(super) fn limit_for(&self, request: Amount, old_request: Amount, old_limit: Amount) -> Amount {
        if self.tie.is_some() {
            return request;
        }
        let moved = if request == old_request { 0 } else { in_proportion(self.proportion, request) };
        let kept = if request >= old_request || !self.is_from_template { old_limit } else { 0 };
        moved.max(kept).max(self.lasting)
    }
}

fn in_proportion((request, limit): (Amount, Amount), new_request: Amount) -> Amount {
    if request > 0 { limit.saturating_mul(new_request) / request } else { new_request }
}

/// The rules for the limits of one pod.
pub(crate) struct LimitRules<'a> {
    sizer: &'a Sizer<'a>,
    created: &'a Pod,
    template: OnceCell<Option<PodSpec>>,
}

impl<'a> LimitRules<'a> {
    /// `created` is the pod as its template makes it.
    pub(crate) fn new(sizer: &'a Sizer<'a>, created: &'a Pod) -> Self {
        Self { sizer, created, template: OnceCell::new() }
    }

    /// `None` if the container has no such limit, or the autoscaler may not change it.
    pub(crate) fn of(&self, container: &Container, resource: &Resource) -> Option<LimitRule> {
        let policy = self.sizer.autoscaler.policy_for(&container.name);
        if container.resources.limits.amount(resource) <= 0
            || !policy.scales_limits
            || !policy.controls(resource)
        {
            return None;
        }
        let size_in = |spec: &PodSpec| Some(spec.container(&container.name)?.resources.of(resource));
        let created = size_in(&self.created.spec).filter(|(_, limit)| *limit > 0);
        let (request, limit) = created.unwrap_or(container.resources.of(resource));
        let is_from_template = self.template().and_then(size_in).is_some_and(|(_, written)| written == limit);
        let proportion =
            (request, if is_from_template { limit } else { limit.min(request * MAX_GUESSED_RATIO) });
        let past = (self.sizer.past_use)(&container.name);
        let (mut floor, mut tie) = (limit, None);
        if self.created.spec.qos_class() == QosClass::Guaranteed {
            let written = &self.created.spec.container(&container.name).unwrap_or(container).resources.limits;
            let needed =
                past.and_then(|past| past.safe_limit(resource, written)).ok_or(TiedLimit::ShortHistory);
            let needed = self.check_reversible(container, resource, is_from_template).and(needed);
            let has_way_back = self.sizer.keeps_freed_room || can_get_node(self.sizer.autoscaler);
            let needed =
                needed.and_then(|needed| has_way_back.then_some(needed).ok_or(TiedLimit::RoomNotKept));
            floor = needed.map_or(limit, |needed| needed.min(limit));
            tie = Some(needed.err().unwrap_or(TiedLimit::PastUse));
        }
        let recent = match past {
            Some(past) if *resource == Resource::Memory => past.recent_memory_limit(),
            _ => 0,
        };
        let recent = recent.min(in_proportion(proportion, allowed_by(policy, resource, recent)));
        // Under a quota on limits, one that rose further than its request would keep other pods out.
        let proportion =
            if self.sizer.quotas.bound_limits(&self.created.spec, resource) { (1, 1) } else { proportion };
        Some(LimitRule { floor, lasting: floor.max(recent), tie, proportion, is_from_template })
    }

    /// The spec with each limit at its floor at least.
    pub(crate) fn restore(&self, spec: &PodSpec) -> PodSpec {
        let mut restored = spec.clone();
        for container in restored.main_containers_mut() {
            for resource in &SIZED {
                let Some(LimitRule { floor, .. }) = self.of(container, resource) else { continue };
                if floor > container.resources.limits.amount(resource) {
                    container.resources.limits.set(resource, floor);
                    if spec.qos_class() == QosClass::Guaranteed {
                        container.resources.requests.set(resource, floor);
                    }
                }
            }
        }
        restored
    }

    fn template(&self) -> Option<&PodSpec> {
        let Sizer { store, autoscaler, .. } = *self.sizer;
        let workload = || store.owner_of(&self.created.meta).or(workload_of(store, autoscaler));
        self.template.get_or_init(|| Some(template_with_defaults(store, workload()?))).as_ref()
    }

    /// A limit is lowered only where the template's can be given back at once.
    fn check_reversible(
        &self,
        container: &Container,
        resource: &Resource,
        is_from_template: bool,
    ) -> Result<(), TiedLimit> {
        let (Sizer { store, autoscaler, quotas, .. }, pod) = (*self.sizer, self.created);
        let volume_of = |claim| store.named::<Volume>(store.get::<Claim>(&claim)?.volume.as_ref()?);
        // A budget is judged at the fewest replicas, so that the limit does not follow each scaling.
        let mut hpas = store.in_namespace::<HorizontalAutoscaler>(pod.meta.namespace());
        let fewest = hpas.find(|hpa| hpa.target == autoscaler.target).map(|hpa| hpa.min_replicas as usize);
        let replicas = fewest.or_else(|| Some(workload_of(store, autoscaler)?.wanted())).unwrap_or(1).max(1);
        let (hints, mut rules) = (&pod.spec.hints, store.budgets_of(pod).filter_map(|budget| budget.rule));
        let is_immovable = !autoscaler.mode.evicts()
            || pod.is_daemon()
            || pod.spec.pinned_node().is_some()
            || (hints.local_volume.is_some() && hints.safe_to_evict != Some(SafeToEvict::Yes))
            || rules.any(|rule| rule.desired(replicas) >= replicas)
            || matches!(hints.safe_to_evict, Some(SafeToEvict::No | SafeToEvict::OnCompletion))
            || pod.claims().filter_map(volume_of).any(|volume| volume.may_be_local());
        let obstacles = [
            (!is_from_template, TiedLimit::UnknownTemplate),
            (pod.meta.is_owned_by(Kind::Job), TiedLimit::Job),
            (is_immovable, TiedLimit::Immovable),
            (container.restarts_on.contains(resource), TiedLimit::RestartsOnResize),
            (quotas.bound(&pod.spec, resource), TiedLimit::Quota),
        ];
        obstacles.into_iter().find(|(applies, _)| *applies).map_or(Ok(()), |(_, why)| Err(why))
    }
}
