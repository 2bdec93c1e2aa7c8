//! Limits that were lowered for an autoscaler which no longer watches them: it is deleted, `Off`, or has another policy or
//! target.
//!
//! A limit is lowered only if it can be restored in time. So each such container gets a placeholder: an autoscaler with
//! no history and no targets, which can only restore the template's limit.

use std::sync::Arc;

use holdfast_model::vertical::{Checkpoint, ContainerPolicy, SIZED, UpdateMode, VerticalAutoscaler};
use holdfast_model::{Kind, Meta, Pod, Resource, Store};
use holdfast_protocol::Settings;

use super::vpa_index::VpaWithPods;
use crate::sizing::target::{check_spec, workload_of};
use crate::usage_history::{LoweredLimits, is_history_of};
use crate::workload::template::as_created;

/// Whether the autoscaler would give this limit back if the container needed it.
pub(super) fn watches_limit(autoscaler: &VerticalAutoscaler, container: &str, resource: &Resource) -> bool {
    let policy = autoscaler.policy_for(container);
    autoscaler.mode != UpdateMode::Off
        && policy.scales_limits
        && policy.controls(resource)
        && check_spec(autoscaler).is_ok()
}

/// The placeholders that are needed. Each has the name of the original autoscaler and the UID of its checkpoint.
pub(super) fn placeholders(store: &Store, settings: &Settings) -> Vec<VerticalAutoscaler> {
    let checkpoints = store.all::<Checkpoint>().filter(|stored| settings.namespaces.cover(&stored.meta));
    checkpoints.filter_map(|checkpoint| placeholder(store, checkpoint)).collect()
}

fn placeholder(store: &Store, checkpoint: &Checkpoint) -> Option<VerticalAutoscaler> {
    let (key, container) = (checkpoint.meta.key.sibling(&checkpoint.autoscaler), &checkpoint.container);
    // Reading the history is slow, and every checkpoint comes here in every round.
    let watches_all = |autoscaler: &VerticalAutoscaler| {
        SIZED.iter().all(|resource| watches_limit(autoscaler, container, resource))
            && autoscaler.target.as_ref().is_some_and(|target| is_history_of(checkpoint, target))
    };
    if store.get::<VerticalAutoscaler>(&key).is_some_and(|autoscaler| watches_all(autoscaler)) {
        return None;
    }
    let LoweredLimits { target, workload, mut resources } = LoweredLimits::stored(checkpoint)?;
    let autoscalers = store.in_namespace::<VerticalAutoscaler>(&key.namespace);
    for autoscaler in autoscalers.filter(|autoscaler| autoscaler.target.as_ref() == Some(&target)) {
        resources.retain(|resource| !watches_limit(autoscaler, container, resource));
    }
    let is_needed = !resources.is_empty();
    let policy =
        |container, only| ContainerPolicy { container, controlled: Some(only), ..ContainerPolicy::UNSET };
    let placeholder = VerticalAutoscaler {
        meta: Meta { uid: checkpoint.meta.uid.clone(), ..Meta::named(key) },
        target: Some(target),
        mode: UpdateMode::InPlaceOrRecreate,
        policies: vec![policy(container.clone(), resources), policy("*".into(), Vec::new())],
        ..VerticalAutoscaler::default()
    };
    let is_same_workload = workload_of(store, &placeholder).is_some_and(|now| now.meta.uid == workload);
    (is_needed && is_same_workload).then_some(placeholder)
}

/// Whether the placeholder's autoscaler has another target now, and some pod has yet to get its template's limit back.
pub(super) fn is_left_behind(store: &Store, placeholder: &VpaWithPods<'_>) -> bool {
    let is_lowered = |pod: &Arc<Pod>| {
        as_created(store, pod).spec.containers.iter().any(|container| {
            let Some(running) = pod.running_size(&container.name) else { return false };
            let written = &container.resources.limits;
            SIZED.iter().any(|resource| running.limits.amount(resource) < written.amount(resource))
        })
    };
    let autoscaler = store.get::<VerticalAutoscaler>(placeholder.key());
    autoscaler.is_some_and(|autoscaler| autoscaler.target != placeholder.autoscaler.target)
        && placeholder.active_pods().any(is_lowered)
}

/// Whether any pod is autoscaled, or may have been.
pub fn has_autoscaled_pods(store: &Store) -> bool {
    let kinds = [Kind::VerticalPodAutoscaler, Kind::VerticalPodAutoscalerCheckpoint];
    kinds.into_iter().any(|kind| store.objects(kind).len() > 0)
}
