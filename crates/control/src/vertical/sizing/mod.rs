//! From a recommendation to the size of a pod. The webhook and the updater share it, so the updater
//! knows what a replacement will get.

mod approach;
mod bounds;
pub(super) mod stock;

use std::sync::Arc;

use holdfast_model::admission::limit_range::with_defaults;
use holdfast_model::{
    Amount, Container, ContainerPolicy, HorizontalAutoscaler, Pod, PodSpec, Policy, Requirements, Resource,
    Role, SIZED, Settings, Sizing, Store, UpdateMode, VerticalAutoscaler,
};

use self::approach::approach;
pub(super) use self::bounds::{Bounds, Quotas};
use super::fleet::{autoscaler_of, check_spec, workload_of};
use super::hold::Hold;
use super::status::LOW_CONFIDENCE;

/// The requests and limits for a pod in admission, which has the defaults of its LimitRanges already.
pub fn size_new_pod(store: &Store, settings: &Settings, pod: &Pod) -> Option<Sizing> {
    let autoscaler = autoscaler_of(store, &pod.meta)
        .filter(|own| settings.namespaces.cover(&own.meta))
        .filter(|own| own.mode != UpdateMode::Off && check_spec(own).is_ok())?;
    let sized = match settings.policy {
        Policy::Stock => stock::sized(store, autoscaler, &pod.spec),
        Policy::Holdfast => size_in_admission(store, autoscaler, &pod.spec).0,
    };
    difference(autoscaler, &pod.spec, &sized)
}

/// What keeps a new pod of this spec from the autoscaler's targets.
pub fn holds_on(store: &Store, autoscaler: &VerticalAutoscaler, spec: &PodSpec) -> Vec<Hold> {
    size_in_admission(store, autoscaler, spec).1
}

fn size_in_admission(store: &Store, autoscaler: &VerticalAutoscaler, spec: &PodSpec) -> (PodSpec, Vec<Hold>) {
    let quotas = Quotas::around(store, autoscaler);
    let bounds = Bounds::for_new_pod(store, autoscaler, &quotas, None);
    size(store, autoscaler, [spec; 2], &bounds, |_, _| Freedom::Both)
}

/// The spec with which a pod's replacement would reach the scheduler.
pub(crate) fn replacement_spec(store: &Store, settings: &Settings, pod: &Pod) -> Arc<PodSpec> {
    let Some(autoscaler) = autoscaler_of(store, &pod.meta) else { return pod.spec.clone() };
    let mut replacement =
        Pod { meta: pod.meta.clone(), spec: as_created(store, autoscaler, pod).into(), ..Pod::default() };
    if let Some(sizing) = size_new_pod(store, settings, &replacement) {
        sizing.apply_to(Arc::make_mut(&mut replacement.spec));
    }
    replacement.spec
}

pub(super) fn difference(autoscaler: &VerticalAutoscaler, from: &PodSpec, to: &PodSpec) -> Option<Sizing> {
    let changed =
        from.containers.iter().zip(&to.containers).filter(|(from, to)| from.resources != to.resources);
    let containers: Vec<_> = changed.map(|(_, to)| (to.name.clone(), to.resources.clone())).collect();
    (!containers.is_empty()).then(|| Sizing { autoscaler: autoscaler.meta.name().clone(), containers })
}

pub(super) fn allowed_by(policy: &ContainerPolicy, resource: &Resource, amount: Amount) -> Amount {
    // Stock takes a maximum of zero for none.
    let most = policy.max.get(resource).filter(|most| *most > 0).unwrap_or(Amount::MAX);
    amount.max(policy.min.amount(resource)).min(most)
}

/// What a container runs with, which during a resize is not what its spec says.
pub(super) fn running_size<'a>(pod: &'a Pod, container: &str) -> Option<&'a Requirements> {
    let applied =
        pod.status.applied.iter().find(|(name, size)| name == container && !size.requests.is_empty());
    let specified = || pod.spec.containers.iter().find(|own| own.name == container).map(|own| &own.resources);
    applied.map(|(_, size)| size).or_else(specified)
}

/// The spec with which a replacement would reach the webhook.
pub(super) fn as_created(store: &Store, autoscaler: &VerticalAutoscaler, pod: &Pod) -> PodSpec {
    let mut spec = PodSpec::clone(&pod.spec);
    let Some(owner) = store.owner_of(&pod.meta).or(workload_of(store, autoscaler)) else { return spec };
    for container in &mut spec.containers {
        if let Some(written) = owner.template.spec.containers.iter().find(|own| own.name == container.name) {
            container.resources = written.resources.clone();
        }
    }
    with_defaults(store, pod.meta.namespace(), spec)
}

/// Sets a request, and moves its limit in proportion where the policy says so.
fn set_request(size: &mut Requirements, policy: &ContainerPolicy, resource: &Resource, request: Amount) {
    let (old, limit) = (size.requests.amount(resource), size.limits.amount(resource));
    let capped = if limit > 0 && !policy.scales_limits { request.min(limit) } else { request };
    size.requests.set(resource, capped);
    if limit > 0 && policy.scales_limits {
        size.limits.set(resource, if old > 0 { limit.saturating_mul(request) / old } else { request });
    }
}

/// As `set_request`, in the proportion of `created`. A request that grows never lowers its limit.
fn move_request(
    size: &mut Requirements,
    created: &Requirements,
    policy: &ContainerPolicy,
    resource: &Resource,
    request: Amount,
) {
    let (old, limit) = (size.requests.amount(resource), size.limits.amount(resource));
    if request == old {
        return;
    }
    set_request(size, policy, resource, request);
    if policy.scales_limits && limit > 0 && created.limits.amount(resource) > 0 {
        let mut scaled = created.clone();
        set_request(&mut scaled, policy, resource, request);
        size.limits.set(resource, scaled.limits.amount(resource).max(if request > old { limit } else { 0 }));
    }
}

/// Which way a request may move.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Freedom {
    Neither,
    Up,
    Both,
}

/// The size nearest to the target that the bounds allow, and what keeps it from the target.
/// Limits keep the proportion that they have in `created`, which a capped resize may since have lost.
pub(super) fn size(
    store: &Store,
    autoscaler: &VerticalAutoscaler,
    [from, created]: [&PodSpec; 2],
    bounds: &Bounds<'_>,
    freedom: impl Fn(&Container, &Resource) -> Freedom,
) -> (PodSpec, Vec<Hold>) {
    if from.pod_level != Requirements::default() {
        return (from.clone(), vec![Hold::PodLevel]);
    }
    let (goal, mut holds) = goal(store, autoscaler, [from, created], freedom);
    if goal == *from || bounds.check(from, &goal).is_ok() {
        return (goal, holds);
    }
    (approach(from, &goal, bounds, &mut holds), holds)
}

/// The size that the autoscaler's own rules give.
fn goal(
    store: &Store,
    autoscaler: &VerticalAutoscaler,
    [from, created]: [&PodSpec; 2],
    freedom: impl Fn(&Container, &Resource) -> Freedom,
) -> (PodSpec, Vec<Hold>) {
    let thin = Hold::Thin.names().0;
    let is_thin = autoscaler.status.condition(LOW_CONFIDENCE).is_some_and(|own| own.said.reason == thin);
    let horizontals = store.in_namespace::<HorizontalAutoscaler>(autoscaler.meta.namespace());
    let rivals: Vec<_> = horizontals.filter(|rival| rival.target == autoscaler.target).collect();
    let (mut goal, mut holds) = (from.clone(), Vec::new());
    for (container, created) in
        goal.containers.iter_mut().zip(&created.containers).filter(|(own, _)| own.role == Role::Main)
    {
        let Some(recommendation) = autoscaler.status.recommendation(&container.name) else { continue };
        let policy = autoscaler.policy_for(&container.name);
        for resource in SIZED.iter().filter(|resource| policy.controls(resource)) {
            let freedom = freedom(container, resource);
            let target = recommendation.target.get(resource).filter(|target| *target > 0);
            let Some(target) = target.filter(|_| freedom != Freedom::Neither) else { continue };
            if let Some(rival) = horizontal_rival(&rivals, container, resource) {
                holds.push(rival);
                continue;
            }
            let least = if is_thin || freedom == Freedom::Up {
                container.resources.requests.amount(resource)
            } else {
                0
            };
            let request = allowed_by(policy, resource, target.max(least));
            move_request(&mut container.resources, &created.resources, policy, resource, request);
            if least > 0 && recommendation.upper.get(resource).is_some_and(|upper| request > upper) {
                holds.push(Hold::Thin);
            }
            if container.resources.requests.amount(resource) < request {
                holds.push(Hold::ContainerLimit(container.name.clone(), resource.clone()));
            }
        }
    }
    (goal, holds)
}

fn horizontal_rival(
    rivals: &[&Arc<HorizontalAutoscaler>],
    container: &Container,
    resource: &Resource,
) -> Option<Hold> {
    let measures = |rival: &HorizontalAutoscaler| {
        rival
            .utilisation_metrics()
            .any(|metric| metric.resource == *resource && metric.covers(&container.name))
    };
    let rival = rivals.iter().find(|rival| measures(rival))?;
    Some(Hold::Horizontal(rival.meta.name().clone(), resource.clone()))
}
