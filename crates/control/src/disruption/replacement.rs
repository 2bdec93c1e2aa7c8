//! The pod that a controller will really make in place of another.

use std::sync::Arc;

use holdfast_model::admission::{limit_range, priority};
use holdfast_model::{Meta, Pod, PodSpec, PriorityClass, Store};
use holdfast_protocol::Settings;

use crate::sizing::admission::size_at_target;
use crate::workload::Controller;
use crate::workload::objection::Objection;
use crate::workload::quota::Quotas;
use crate::workload::template::as_created;

/// The replacement as it leaves admission, or why it would not be created or scheduled.
pub(super) fn admitted(
    store: &Store,
    settings: &Settings,
    quotas: &Quotas<'_>,
    pod: &Pod,
) -> Result<Arc<Pod>, Objection> {
    let mut replacement = sized(store, settings, quotas, pod);
    let template = store.owner_of(&pod.meta).map(|owner| &owner.template.spec);
    if let Some(gate) = template.and_then(|spec| spec.gates.first()) {
        return Err(Objection::ReplacementGated(gate.clone()));
    }
    let mut spec = PodSpec::clone(&replacement.spec);
    // A class that the template does not name was the default or a webhook's choice, and binds no later pod.
    let is_named = template.is_some_and(|template| template.priority_class.is_some());
    spec.priority_class.take_if(|class| !is_named && store.named::<PriorityClass>(class).is_none());
    (spec.priority, spec.may_preempt) = (None, None);
    priority::resolve(store, &mut spec)
        .and_then(|()| limit_range::check(store, pod.meta.namespace(), &spec))
        .and_then(|()| quotas.check_stated(&spec))
        .map_err(Objection::ReplacementRefused)?;
    let controller = Controller::of(store, &pod.meta);
    quotas.check(controller.as_ref(), None, &spec, Some(pod)).map_err(Objection::ReplacementOverQuota)?;
    if spec != *replacement.spec {
        replacement.spec = Arc::new(spec);
    }
    Ok(Arc::new(replacement))
}

/// The replacement, if the pod is like another of its ReplicaSet, whose replacement is known.
pub(super) fn like_that_of(sibling: &Pod, replacement: &Pod, pod: &Pod) -> Option<Arc<Pod>> {
    let is_steady = |pod: &Pod| pod.is_active() && pod.status.resize.is_none();
    let is_like = is_steady(pod)
        && is_steady(sibling)
        && (&pod.meta.labels, &pod.spec, &pod.status.granted)
            == (&sibling.meta.labels, &sibling.spec, &sibling.status.granted);
    is_like.then(|| {
        let meta = Meta { labels: replacement.meta.labels.clone(), ..pod.meta.clone() };
        Arc::new(Pod { meta, spec: replacement.spec.clone(), ..Pod::default() })
    })
}

/// The replacement at the size that it will get, whether or not it is admitted.
pub(crate) fn sized(store: &Store, settings: &Settings, quotas: &Quotas<'_>, pod: &Pod) -> Pod {
    let mut replacement = as_created(store, pod);
    match size_at_target(store, settings, quotas, &replacement, Some(pod)) {
        Some(spec) => replacement.spec = Arc::new(spec),
        None => keep_larger_sizes(&mut replacement, pod),
    }
    replacement
}

/// The replacement, for a caller that does not ask the vertical autoscaler for its size.
pub(crate) fn at_present_size(store: &Store, pod: &Pod) -> Pod {
    let mut replacement = as_created(store, pod);
    keep_larger_sizes(&mut replacement, pod);
    replacement
}

/// Another program has given the pod what its template does not ask for, and may do so again.
fn keep_larger_sizes(replacement: &mut Pod, pod: &Pod) {
    if Arc::ptr_eq(&replacement.spec, &pod.spec) {
        return;
    }
    for container in &mut Arc::make_mut(&mut replacement.spec).containers {
        if let Some(living) = pod.spec.container(&container.name) {
            container.resources.requests.raise_to(&living.resources.requests);
            container.resources.limits.raise_to(&living.resources.limits);
        }
    }
}
