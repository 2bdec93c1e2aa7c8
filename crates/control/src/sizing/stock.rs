//! Stock's sizing, which minds LimitRanges and nothing else.

use holdfast_model::vertical::{ContainerPolicy, Recommendation, SIZED, VerticalAutoscaler};
use holdfast_model::{
    Amount, Container, ContainerRole, LimitRange, LimitRangeItem, PodSpec, Resource, ResourceRequirements,
    Resources, Store,
};

use super::allowed_by;

/// One column of the recommendations, by container, as stock caps it. Each column is capped on its own.
pub(crate) fn capped(
    store: &Store,
    autoscaler: &VerticalAutoscaler,
    spec: &PodSpec,
    column: fn(&Recommendation) -> &Resources,
) -> Vec<Resources> {
    let ranges = || store.in_namespace::<LimitRange>(autoscaler.meta.namespace());
    let mut amounts = vec![Resources::default(); spec.containers.len()];
    for resource in &SIZED {
        let recommended = |index: usize| {
            let Container { name, role, .. } = &spec.containers[index];
            let is_controlled =
                *role == ContainerRole::Main && autoscaler.policy_for(name).controls(resource);
            if is_controlled { column(autoscaler.status.recommendation(name)?).get(resource) } else { None }
        };
        // LimitRanges bound limits, so a maximum shrinks by the ratio of request to limit.
        let limit_for = |index: usize, request: Amount| match spec.containers[index].resources.of(resource) {
            (old @ 1.., limit @ 1..) => limit.saturating_mul(request) / old,
            _ => request,
        };
        let total: Amount =
            (0..amounts.len()).filter_map(|index| Some(limit_for(index, recommended(index)?))).sum();
        let (_, pod_most) = span(ranges().flat_map(|range| &range.pods), resource);
        let (least, most) = span(ranges().flat_map(|range| &range.containers), resource);
        for (index, container) in spec.containers.iter().enumerate() {
            let Some(mut amount) = recommended(index) else { continue };
            if total > pod_most {
                amount = amount.saturating_mul(pod_most) / total;
            }
            if limit_for(index, amount) > most {
                amount = amount.saturating_mul(most) / limit_for(index, amount);
            }
            let (policy, mut size) = (autoscaler.policy_for(&container.name), container.resources.clone());
            set_request(&mut size, policy, resource, allowed_by(policy, resource, amount.max(least)));
            amounts[index].set(resource, size.requests.amount(resource));
        }
    }
    amounts
}

/// Sets a request, and moves its limit in proportion where the policy says so.
fn set_request(
    size: &mut ResourceRequirements,
    policy: &ContainerPolicy,
    resource: &Resource,
    request: Amount,
) {
    let (old, limit) = size.of(resource);
    let capped = if limit > 0 && !policy.scales_limits { request.min(limit) } else { request };
    size.requests.set(resource, capped);
    if limit > 0 && policy.scales_limits {
        size.limits.set(resource, if old > 0 { limit.saturating_mul(request) / old } else { request });
    }
}

/// The highest minimum and the lowest maximum.
fn span<'a>(limits: impl Iterator<Item = &'a LimitRangeItem>, resource: &Resource) -> (Amount, Amount) {
    limits.fold((0, Amount::MAX), |(least, most), LimitRangeItem { min, max, .. }| {
        (least.max(min.amount(resource)), max.get(resource).map_or(most, |max| max.clamp(0, most)))
    })
}

pub(crate) fn sized(store: &Store, autoscaler: &VerticalAutoscaler, from: &PodSpec) -> PodSpec {
    let mut spec = from.clone();
    let targets = capped(store, autoscaler, from, |recommendation| &recommendation.target);
    for (container, targets) in spec.containers.iter_mut().zip(targets) {
        for (resource, target) in targets.iter() {
            set_request(&mut container.resources, autoscaler.policy_for(&container.name), resource, target);
        }
    }
    spec
}
