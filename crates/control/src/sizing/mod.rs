//! From a recommendation to the size of a pod. The webhook and the updater share it, so the updater
//! knows what a replacement will get.

pub(crate) mod admission;
mod approach;
mod bounds;
pub(crate) mod hold;
mod limits;
pub(crate) mod stock;
pub(crate) mod target;

use holdfast_model::horizontal::HorizontalAutoscaler;
use holdfast_model::vertical::{ContainerPolicy, SIZED, Sizing, VerticalAutoscaler};
use holdfast_model::{Amount, Container, Name, Pod, PodSpec, Resource, ResourceRequirements, Store};

pub(crate) use self::approach::approach;
pub(crate) use self::bounds::{Room, SizeBounds};
use self::hold::{LOW_CONFIDENCE, UpdateHold};
pub(crate) use self::limits::{CLUSTER_CAN_GROW, LimitRule, LimitRules, TiedLimit, can_get_node};
use crate::usage_history::PastUse;
use crate::workload::quota::Quotas;

/// A size, and what keeps it from the target.
pub(crate) type CappedSize = (PodSpec, Vec<UpdateHold>);

/// Computes the sizes of one autoscaler's pods from its recommendations.
#[derive(Clone, Copy)]
pub(crate) struct Sizer<'a> {
    pub(crate) store: &'a Store,
    pub(crate) autoscaler: &'a VerticalAutoscaler,
    pub(crate) quotas: &'a Quotas<'a>,
    /// By container.
    pub(crate) past_use: &'a dyn Fn(&Name) -> Option<PastUse>,
    /// What a lower limit frees on the pod's node is given to no other pod.
    pub(crate) keeps_freed_room: bool,
}

/// Which way a request may move.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AllowedDirection {
    Neither,
    Up,
    Both,
}

impl Sizer<'_> {
    /// The size nearest to the target that the bounds allow, and what keeps it from the target.
    /// `created` is the pod as its template makes it.
    pub(crate) fn size(
        &self,
        from: &PodSpec,
        created: &Pod,
        bounds: &SizeBounds<'_>,
        direction: impl Fn(&Container, &Resource) -> AllowedDirection,
    ) -> CappedSize {
        if from.pod_level != ResourceRequirements::default() {
            return (from.clone(), vec![UpdateHold::PodLevel]);
        }
        let (goal, mut holds) = self.goal(from, created, direction);
        let (reached, caps) = approach(from, &goal, bounds);
        holds.extend(caps);
        (reached, holds)
    }

    /// What the replacement of `leaving` would get, given a node with room for it.
    pub(crate) fn size_replacement(&self, created: &Pod, leaving: Option<&Pod>) -> CappedSize {
        let template = leaving.and(self.store.owner_of(&created.meta)).map(|owner| &owner.template.spec);
        // Another webhook adds any other container, perhaps after ours has had its turn.
        let direction = |container: &Container, _: &Resource| match template {
            Some(written) if written.container(&container.name).is_none() => AllowedDirection::Neither,
            _ => AllowedDirection::Both,
        };
        let bounds = SizeBounds::new(self, &created.meta, leaving, Room::EmptyNode);
        // A new pod may be put on a node that has no room for its template's size.
        Sizer { keeps_freed_room: false, ..*self }.size(&created.spec, created, &bounds, direction)
    }

    /// The size that the autoscaler's own rules give.
    fn goal(
        &self,
        from: &PodSpec,
        created: &Pod,
        direction: impl Fn(&Container, &Resource) -> AllowedDirection,
    ) -> CappedSize {
        let (autoscaler, thin) = (self.autoscaler, UpdateHold::ThinHistory.names().0);
        let low_confidence = autoscaler.status.condition(LOW_CONFIDENCE);
        let is_thin = low_confidence.is_some_and(|condition| condition.detail.reason == thin);
        let horizontals = self.store.in_namespace::<HorizontalAutoscaler>(autoscaler.meta.namespace());
        let hpas: Vec<_> = horizontals.filter(|hpa| hpa.target == autoscaler.target).collect();
        let (mut goal, mut holds, rules) = (from.clone(), Vec::new(), LimitRules::new(self, created));
        for container in goal.main_containers_mut() {
            let Some(recommendation) = autoscaler.status.recommendation(&container.name) else { continue };
            let policy = autoscaler.policy_for(&container.name);
            for resource in SIZED.iter().filter(|resource| policy.controls(resource)) {
                let direction = direction(container, resource);
                let target = recommendation.target.get(resource).filter(|target| *target > 0);
                let Some(target) = target else { continue };
                if direction == AllowedDirection::Neither {
                    continue;
                }
                let (present, rule) =
                    (container.resources.requests.amount(resource), rules.of(container, resource));
                let is_far_above =
                    |request| recommendation.upper.get(resource).is_some_and(|upper| request > upper);
                let conflicting = hpas.iter().find(|hpa| scales_by(hpa, &container.name, resource));
                let mut request = if let Some(hpa) = conflicting {
                    holds.push(UpdateHold::Horizontal(hpa.meta.name().clone(), resource.clone()));
                    present
                } else if is_thin || direction == AllowedDirection::Up {
                    let request = allowed_by(policy, resource, target.max(present));
                    holds.extend((present > 0 && is_far_above(request)).then_some(UpdateHold::ThinHistory));
                    request
                } else {
                    allowed_by(policy, resource, target)
                };
                if let Some(LimitRule { tie: Some(why), lasting, .. }) = rule
                    && lasting > request
                {
                    request = lasting;
                    let hold = || UpdateHold::TiedLimit(container.name.clone(), resource.clone(), why);
                    holds.extend(is_far_above(request).then(hold));
                }
                set_size(&mut container.resources, resource, request, rule);
                if container.resources.requests.amount(resource) < request {
                    holds.push(UpdateHold::ContainerLimit(container.name.clone(), resource.clone()));
                }
            }
        }
        (goal, holds)
    }
}

/// Sets a request and its limit. Without a rule the limit stays as it is, and caps the request.
fn set_size(size: &mut ResourceRequirements, resource: &Resource, request: Amount, rule: Option<LimitRule>) {
    let (old_request, old_limit) = size.of(resource);
    let limit = rule.map_or(old_limit, |rule| rule.limit_for(request, old_request, old_limit));
    if limit != old_limit {
        size.limits.set(resource, limit);
    }
    if request != old_request {
        size.requests.set(resource, if limit > 0 { request.min(limit) } else { request });
    }
}

pub(crate) fn difference(autoscaler: &VerticalAutoscaler, from: &PodSpec, to: &PodSpec) -> Option<Sizing> {
    let changed =
        from.containers.iter().zip(&to.containers).filter(|(from, to)| from.resources != to.resources);
    let containers: Vec<_> = changed.map(|(_, to)| (to.name.clone(), to.resources.clone())).collect();
    (!containers.is_empty()).then(|| Sizing { autoscaler: autoscaler.meta.name().clone(), containers })
}

pub(crate) fn allowed_by(policy: &ContainerPolicy, resource: &Resource, amount: Amount) -> Amount {
    // Stock takes a maximum of zero for none.
    let most = policy.max.get(resource).filter(|most| *most > 0).unwrap_or(Amount::MAX);
    amount.max(policy.min.amount(resource)).min(most)
}

fn scales_by(hpa: &HorizontalAutoscaler, container: &str, resource: &Resource) -> bool {
    hpa.utilisation_metrics().any(|metric| metric.resource == *resource && metric.covers(container))
}
