//! The LimitRanger admission plugin.

use super::AdmissionResult;
use crate::{LimitRange, LimitRangeItem, PodSpec, ResourceRequirements, Resources, Store, Workload};

/// The workload's template, with its sizes filled in.
pub fn template_with_defaults(store: &Store, workload: &Workload) -> PodSpec {
    with_defaults(store, workload.meta.namespace(), PodSpec::clone(&workload.template.spec))
}

/// A template's sizes as the API server fills them in.
pub fn with_defaults(store: &Store, namespace: &str, mut spec: PodSpec) -> PodSpec {
    spec.request_what_is_limited();
    apply_defaults(store, namespace, &mut spec);
    spec
}

pub fn apply_defaults(store: &Store, namespace: &str, spec: &mut PodSpec) {
    for range in store.in_namespace::<LimitRange>(namespace) {
        // Within one LimitRange the last item wins.
        for limits in range.containers.iter().rev() {
            for container in &mut spec.containers {
                container.resources.limits.fill_from(&limits.default_limits);
                container.resources.requests.fill_from(&limits.default_requests);
            }
        }
    }
}

pub fn check(store: &Store, namespace: &str, spec: &PodSpec) -> AdmissionResult {
    for range in store.in_namespace::<LimitRange>(namespace) {
        let refusal = |problem| format!("LimitRange {}: {problem}", range.meta.name());
        for limits in &range.containers {
            for container in &spec.containers {
                within(limits, &container.resources, "Container").map_err(refusal)?;
            }
        }
        for limits in &range.pods {
            let bare = PodSpec { overhead: Resources::default(), ..spec.clone() };
            within(limits, &ResourceRequirements { requests: bare.requests(), limits: bare.limits() }, "Pod")
                .map_err(refusal)?;
        }
    }
    Ok(())
}

fn within(bounds: &LimitRangeItem, size: &ResourceRequirements, scope: &str) -> AdmissionResult {
    let ResourceRequirements { requests, limits } = size;
    for (resource, least) in bounds.min.iter() {
        let rule = || format!("minimum {resource} usage per {scope} is {}", resource.format(least));
        let request =
            requests.get(resource).ok_or_else(|| format!("{}, but no request is specified", rule()))?;
        let low = if request < least { request } else { limits.get(resource).unwrap_or(request) };
        if low < least {
            return Err(format!("{}, but it asks for {}", rule(), resource.format(low)));
        }
    }
    for (resource, most) in bounds.max.iter() {
        let rule = || format!("maximum {resource} usage per {scope} is {}", resource.format(most));
        let limit = limits.get(resource).ok_or_else(|| format!("{}, but no limit is specified", rule()))?;
        let high = limit.max(requests.amount(resource));
        if high > most {
            return Err(format!("{}, but it asks for {}", rule(), resource.format(high)));
        }
    }
    for (resource, thousandths) in bounds.max_ratio.iter() {
        let (request, limit) = size.of(resource);
        if request == 0 || limit == 0 || limit * 1000 > request.saturating_mul(thousandths) {
            let (ratio, request, limit) =
                (thousandths as f64 / 1000.0, resource.format(request), resource.format(limit));
            return Err(format!(
                "{resource} max limit to request ratio per {scope} is {ratio}, but it has {limit} to {request}"
            ));
        }
    }
    Ok(())
}
