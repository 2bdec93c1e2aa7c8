//! The pod that a controller creates in place of another, before any autoscaler sizes it.
//!
//! It comes from the current template. What the running pod has beyond its template is assumed to come from
//! webhooks, which will add it again. In doubt, the replacement is assumed to be the harder pod to place.

use std::sync::Arc;

use holdfast_model::admission::{label_keys, limit_range, runtime_class};
use holdfast_model::{
    Kind, Meta, NodeSelector, Pod, PodSpec, PodVolume, Store, Strategy, Workload, daemon_tolerations,
    well_known,
};

/// The replacement as it reaches the vertical autoscaler's webhook. It keeps the UID, which its own claims name.
pub(crate) fn as_created(store: &Store, pod: &Pod) -> Pod {
    let mut replacement =
        Pod { meta: Meta { deletion: None, ..pod.meta.clone() }, spec: pod.spec.clone(), ..Pod::default() };
    let Some(owner) = store.owner_of(&pod.meta) else { return replacement };
    let template = &owner.template;
    let mut spec = if may_be_outdated(owner, pod) && !is_below_partition(owner, pod) {
        replacement.meta.labels = pod.meta.labels.merged(&template.labels);
        let mut spec = from_edited_template(owner, pod);
        runtime_class::apply(store, &mut spec);
        label_keys::merge(&mut spec, &replacement.meta.labels);
        spec
    } else {
        PodSpec::clone(&pod.spec)
    };
    for container in &mut spec.containers {
        if let Some(written) = template.spec.container(&container.name) {
            container.resources.clone_from(&written.resources);
        }
    }
    if let Some(node) = &template.node {
        spec.node_rules.affinity = Some(NodeSelector::only(node));
    }
    let spec = limit_range::with_defaults(store, pod.meta.namespace(), spec);
    if spec != *pod.spec {
        replacement.spec = Arc::new(spec);
    }
    replacement
}

/// A StatefulSet makes such a pod again from the revision that it has now.
fn is_below_partition(owner: &Workload, pod: &Pod) -> bool {
    let Strategy::StatefulSet(set) = &owner.strategy else { return false };
    let first_updated = set.partition.map(|partition| set.first_ordinal as usize + partition as usize);
    pod.ordinal_in(owner.meta.name()).zip(first_updated).is_some_and(|(ordinal, first)| ordinal < first)
}

fn may_be_outdated(owner: &Workload, pod: &Pod) -> bool {
    let revision = owner.template.revision.as_ref();
    match owner.kind() {
        _ if owner.template.is_guessed => false,
        Kind::Job => false,
        // A controller makes a new ReplicaSet for each template.
        Kind::ReplicaSet => owner.meta.owner.is_none(),
        _ => revision.is_none() || revision != pod.meta.labels.get(well_known::REVISION_HASH),
    }
}

/// The template's spec, with whatever else the pod has that makes it harder to place.
fn from_edited_template(owner: &Workload, pod: &Pod) -> PodSpec {
    let (written, living) = (&*owner.template.spec, &*pod.spec);
    let mut spec = written.clone();
    let injected = living.containers.iter().filter(|container| written.container(&container.name).is_none());
    spec.containers.extend(injected.cloned());
    spec.node_rules.selector = living.node_rules.selector.merged(&written.node_rules.selector);
    spec.node_rules.affinity = spec.node_rules.affinity.or_else(|| living.node_rules.affinity.clone());
    spec.priority_class = spec.priority_class.or_else(|| living.priority_class.clone());
    (spec.priority, spec.may_preempt) = (living.priority, living.may_preempt);
    if written.scheduler == well_known::DEFAULT_SCHEDULER {
        spec.scheduler = living.scheduler.clone();
    }
    if written.runtime_class.is_none() || written.runtime_class == living.runtime_class {
        (spec.runtime_class, spec.overhead) = (living.runtime_class.clone(), living.overhead.clone());
    }
    if written.spread.is_empty() {
        spec.spread.clone_from(&living.spread);
    }
    if written.affinity.required.is_empty() {
        spec.affinity.required.clone_from(&living.affinity.required);
    }
    if written.anti_affinity.required.is_empty() {
        spec.anti_affinity.required.clone_from(&living.anti_affinity.required);
    }
    match &owner.strategy {
        Strategy::StatefulSet(set) => {
            let is_claimed = |name: &str| set.claim_templates.iter().any(|claim| claim.meta.name() == name);
            spec.volumes
                .retain(|volume| !matches!(volume, PodVolume::Claim { volume, .. } if is_claimed(volume)));
        }
        Strategy::DaemonSet(_) => {
            spec.tolerations = daemon_tolerations(written);
            spec.node_rules.affinity = pod.node.as_ref().map(NodeSelector::only);
        }
        _ => {}
    }
    spec.volumes.retain(|volume| !living.volumes.contains(volume));
    spec.volumes.splice(..0, living.volumes.iter().cloned());
    spec
}
