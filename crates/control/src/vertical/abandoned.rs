//! Limits that were lowered for an autoscaler which no longer watches them: it is deleted, `Off`, or has another policy or
//! target.
//!
//! A limit is lowered only if it can be restored in time. So each such container gets a placeholder: an autoscaler with
//! no history and no targets, which can only restore the template's limit.

use std::sync::Arc;

use holdfast_model::vertical::{Checkpoint, ContainerPolicy, SIZED, UpdateMode, VerticalAutoscaler};
use holdfast_model::{Kind, Meta, Name, Reference, Resource, Store, Time, digest};
use holdfast_protocol::{Action, Settings};

use super::recommender::{checkpoint_target, has_expired};
use crate::sizing::target::{check_spec, workload_of};
use crate::usage_history::{LoweredLimits, checkpoint_key, is_history_of};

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

/// An autoscaler that has another target now is about to overwrite the only record of the limits to restore. So that is
/// first copied, as the checkpoint of an autoscaler that does not exist.
pub(super) fn missing_copy(
    store: &Store,
    placeholder: &VerticalAutoscaler,
    now: Time,
) -> Option<(Reference, Action)> {
    store
        .get::<VerticalAutoscaler>(&placeholder.meta.key)
        .filter(|current| current.target != placeholder.target)?;
    let container = placeholder.policies.first()?.container.clone();
    let saved = store.get::<Checkpoint>(&checkpoint_key(placeholder, &container))?.saved.clone().ok()?;
    let workload = digest(workload_of(store, placeholder)?.meta.uid.to_string().as_bytes()) as u32;
    let autoscaler = Name::from(format!("{}-{workload:08x}", placeholder.meta.name()));
    let key = placeholder.meta.key.sibling(&format!("{autoscaler}-{container}"));
    let copy = store.get::<Checkpoint>(&key);
    let copied = copy.and_then(|copy| copy.saved.as_ref().ok()?.updated);
    // An expired copy would be deleted again at once.
    if copied >= saved.updated || has_expired(&saved, now) {
        return None;
    }
    let action = Action::SaveCheckpoint { autoscaler, container, saved: Arc::new(saved) };
    Some((checkpoint_target(copy, key), action))
}

/// Whether any pod is autoscaled, or may have been.
pub fn has_autoscaled_pods(store: &Store) -> bool {
    let kinds = [Kind::VerticalPodAutoscaler, Kind::VerticalPodAutoscalerCheckpoint];
    kinds.into_iter().any(|kind| store.objects(kind).len() > 0)
}
