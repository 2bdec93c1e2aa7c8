//! The steps of a scenario that act through the API, as kubectl would.

use std::collections::BTreeMap;
use std::sync::Arc;

use holdfast_input::{Target, Usage};
use holdfast_model::text::many_of;
use holdfast_model::{
    ConditionStatus, Container, Key, Kind, Labels, Meta, Node, NodeCondition, Object, Pod, Strategy,
    Template, Time, Toleration, Variant, Workload,
};
use holdfast_protocol::{Attribution, Cause, Rule, Topic};

use crate::actors::{self, Cluster, revision_of};
use crate::api::{Refusal, check_requests, key_of, kind_and_key};
use crate::assumptions::Guesses;
use crate::load::{follow_template_references, is_superseded};
use crate::nodes::{completed_node, provider_id};

/// `kubectl apply`, which remembers the manifests that it last applied.
pub(crate) struct Kubectl {
    /// What the last manifest had and the next lacks is taken away; the rest of an object stays.
    pub(crate) last_applied: BTreeMap<(Kind, Key), Object>,
}

/// `None` if the target does not exist.
pub(crate) fn find(cluster: &Cluster, target: &Target) -> Option<Object> {
    cluster.store().object(target.kind, &key_of(target)).cloned()
}

pub(crate) fn delete(cluster: &mut Cluster, object: &Object) {
    if Pod::within(object).is_some_and(|pod| pod.mirror) {
        let what = "a static pod, so deleting it stops nothing";
        return cluster.cx.remarks.assume_of(Topic::Scenario, object, what);
    }
    let why = format!("the scenario deleted {object}");
    cluster.cx.api.delete(object, &Attribution::observed(Cause::Deleted, "kubectl delete", why));
}

/// Fails if the step names a container that the workload or pod does not run.
pub(crate) fn set_usage(cluster: &mut Cluster, target: &Target, usage: &Usage) -> Result<(), String> {
    let spec = match find(cluster, target) {
        Some(Object::Workload(workload)) => Some(workload.template.spec.clone()),
        Some(Object::Pod(pod)) => Some(pod.spec.clone()),
        _ => None,
    };
    if let Some((wanted, spec)) = usage.container.as_ref().zip(spec)
        && !spec.lasting_containers().any(|container| container.name == *wanted)
    {
        let names = many_of(spec.lasting_containers().map(|container| &container.name));
        return Err(format!("{target} runs no container {wanted}; expected one of {names}"));
    }
    actors::set_usage(&mut cluster.cx, target.kind, key_of(target), usage);
    Ok(())
}

pub(crate) fn scale(cluster: &mut Cluster, workload: &Workload, replicas: u32) {
    // A stand-in for a StatefulSet now fills the gaps between its pods.
    if let Some(names) = cluster.cx.premises.stand_ins.get_mut(&workload.meta.uid) {
        names.clear();
    }
    cluster.hpas.warn_below_minimum(&mut cluster.cx, workload, replicas as usize, "kubectl scale");
    cluster.cx.api.put(Workload { replicas: Some(replicas), ..workload.clone() });
}

impl Kubectl {
    /// Creates or updates each object, classes and quotas before the pods that need them.
    pub(crate) fn apply(&mut self, cluster: &mut Cluster, objects: &[Object]) {
        let mut objects: Vec<&Object> = objects.iter().collect();
        objects.sort_by_key(|object| object.kind());
        let mut guesses = Guesses::default();
        for object in objects {
            let name = kind_and_key(object);
            // What an operator has made is not replaced by our reading of its resource.
            if is_superseded(cluster.store(), object) {
                continue;
            }
            if let Err(refusal) = apply(cluster, object.clone(), self.last_applied.get(&name), &mut guesses) {
                let message = format!("applying {object} failed: {refusal}");
                cluster.cx.remarks.warn(Rule::AdmissionRefused, object, message);
            } else {
                self.last_applied.insert(name, object.clone());
            }
        }
        follow_template_references(&mut cluster.cx.api);
        guesses.add_to(&mut cluster.cx.remarks);
    }
}

fn apply(
    cluster: &mut Cluster,
    mut object: Object,
    last: Option<&Object>,
    guesses: &mut Guesses,
) -> Result<(), Refusal> {
    let (store, key) = (cluster.cx.api.store(), object.key().clone());
    if let Some(owner) = &mut object.meta_mut().owner
        && let Some(kind) = Kind::named(&owner.kind)
        && let Some(known) = store.workload(kind, &key.sibling(&owner.name))
    {
        *owner = known.as_owner();
    }
    if let Object::Workload(workload) = &object {
        check_requests(&workload.template.spec)?;
    }
    let Some(existing) = store.object(object.kind(), &key).cloned() else {
        if let Object::Node(node) = &object {
            cluster.set_silent(node.meta.name(), node.is_unreachable());
            let made_up = || cluster.cx.premises.is_in_a_cloud.then(|| provider_id(node.meta.name()));
            let provider_id = node.provider_id.clone().or_else(made_up);
            object = completed_node(Node { provider_id, ..Node::clone(node) }, guesses).into();
        }
        return cluster.cx.api.create(object).map(drop);
    };

    let was_applied = |key: &str| last.is_some_and(|last| last.meta().labels.get(key).is_some());
    let labels: Labels =
        existing.meta().labels.iter().filter(|(key, _)| !was_applied(key)).cloned().collect();
    let mut meta = Meta { labels: labels.merged(&object.meta().labels), ..existing.meta().clone() };
    match (&mut object, &existing) {
        (Object::Workload(new), Object::Workload(old)) => {
            let new = Arc::make_mut(new);
            if last.and_then(Workload::within).is_none_or(|last| last.replicas.is_none()) {
                new.replicas = new.replicas.or(old.replicas);
            }
            let last_restart = last.and_then(Workload::within).and_then(|last| last.template.restart);
            if new.template.restart.is_none() && last_restart.is_none() {
                new.template = new.template.clone().restarted(old.template.restart);
            }
            match cluster.cx.premises.stand_ins.swap_remove(&old.meta.uid) {
                Some(_) => replace_stand_in(cluster, new, old, guesses),
                None => update_workload(new, old)?,
            }
            let how = match new.replicas {
                Some(_) => "applying a manifest that sets replicas",
                None => "applying a manifest that has dropped replicas, which then default to 1,",
            };
            cluster.hpas.warn_below_minimum(&mut cluster.cx, old, new.wanted(), how);
        }
        (Object::Pod(new), Object::Pod(old)) => {
            *new = updated_pod(new, old)?.into();
            if store.owner_of(&meta).is_some_and(|owner| !owner.selector.matches(&meta.labels)) {
                meta.owner = None;
            }
        }
        (Object::Node(new), Object::Node(old)) => {
            if let Some(readiness) = new.readiness() {
                cluster.set_silent(old.meta.name(), readiness == ConditionStatus::Unknown);
            }
            *new = updated_node(cluster.now(), new, old, last.and_then(Node::within)).into()
        }
        (Object::DisruptionLimit(new), Object::DisruptionLimit(old)) => {
            Arc::make_mut(new).status = old.status.clone()
        }
        (Object::VerticalAutoscaler(new), Object::VerticalAutoscaler(old)) => {
            let new = Arc::make_mut(new);
            (new.meta, new.status, new.generation) = (old.meta.clone(), old.status.clone(), old.generation);
            new.generation = old.generation.saturating_add((*new != **old).into());
        }
        (Object::PriorityClass(new), Object::PriorityClass(old))
            if (new.value, new.may_preempt) != (old.value, old.may_preempt) =>
        {
            return Err(immutable("value or preemptionPolicy"));
        }
        (Object::Budget(new), _) => Arc::make_mut(new).status.current = false,
        // What binds a claim to its volume is not the manifest's to change.
        (Object::Claim(_) | Object::Volume(_), _) => object = existing.clone(),
        _ => {}
    }
    *object.meta_mut() = meta;
    if let Object::Node(node) = &object {
        object = completed_node(Node::clone(node), guesses).into();
    }
    if object != existing {
        cluster.cx.api.put(object);
    }
    Ok(())
}

fn immutable(field: &str) -> Refusal {
    Refusal(format!("its {field} cannot be changed"))
}

fn update_workload(new: &mut Workload, old: &Workload) -> Result<(), Refusal> {
    let is_same = new.template.digest == old.template.digest;
    new.template.revision = if is_same { old.template.revision.clone() } else { None };
    match (&mut new.strategy, &old.strategy) {
        (Strategy::Job(new), Strategy::Job(old)) => new.finished = old.finished,
        (Strategy::ReplicationController | Strategy::CronJob(_), _) => {}
        (Strategy::Deployment(settings), _) if settings.template_from.is_some() => {
            (new.template, new.selector) = (old.template.clone(), old.selector.clone());
        }
        _ if new.selector != old.selector => return Err(immutable("selector")),
        (Strategy::StatefulSet(new), Strategy::StatefulSet(old))
            if (new.parallel, &new.claim_templates) != (old.parallel, &old.claim_templates) =>
        {
            return Err(immutable("podManagementPolicy or volumeClaimTemplates"));
        }
        _ => {}
    }
    // A dumped Job's template has labels that the API server added.
    let is_other_job = old.kind() == Kind::Job && !is_same && !looks_like(&new.template, &old.template);
    if is_other_job { Err(immutable("template")) } else { Ok(()) }
}

/// A stand-in's template was made from a pod, so only its images and requests can be compared.
fn replace_stand_in(cluster: &mut Cluster, new: &mut Workload, old: &Workload, guesses: &mut Guesses) {
    if !looks_like(&new.template, &old.template) {
        return;
    }
    let guess =
        "applied with the images and requests that its pods have, so its template is taken to be unchanged";
    guesses.add(Topic::Input, format!("{}/{}", new.kind(), new.meta.name()), guess);
    new.template.revision = Some(revision_of(&old.template));
    let is_current = |set: &&Arc<Workload>| set.template.digest == old.template.digest;
    let current = cluster.cx.api.workloads_of(&old.meta.uid).find(is_current).cloned();
    if let Some(set) = current {
        let template = Template { digest: new.template.digest, ..set.template.clone() };
        cluster.cx.api.put(Workload { template, ..Workload::clone(&set) });
    }
}

fn looks_like(written: &Template, known: &Template) -> bool {
    let is_known = |new: &Container| {
        known.spec.containers.iter().any(|old| old.image == new.image && keeps_requests(new, old))
    };
    written.spec.containers.iter().all(is_known)
}

/// Admission may have added requests that a manifest does not have.
fn keeps_requests(new: &Container, old: &Container) -> bool {
    let (wanted, kept) = (&new.resources.requests, &old.resources.requests);
    wanted.iter().all(|(resource, amount)| kept.get(resource) == Some(amount))
}

/// Conditions in the manifest stand for what the kubelet reports from now on.
fn updated_node(now: Time, new: &Node, old: &Node, last: Option<&Arc<Node>>) -> Node {
    let mut node = old.clone();
    if new.unschedulable.is_some() || last.is_some_and(|last| last.unschedulable.is_some()) {
        node.unschedulable = new.unschedulable;
    }
    if !new.taints.is_empty() || last.is_some_and(|last| !last.taints.is_empty()) {
        node.write_taints(new.taints.clone(), now);
    }
    let applied =
        |was: bool, has: fn(&Node) -> bool| has(new) || (was && !last.is_some_and(|last| has(last)));
    node.is_scale_down_disabled = applied(old.is_scale_down_disabled, |node| node.is_scale_down_disabled);
    node.delays_deletion = applied(old.delays_deletion, |node| node.delays_deletion);
    for condition in &new.conditions {
        if old.condition(condition.condition_type).is_none_or(|old| old.status != condition.status) {
            node.set_condition(NodeCondition { since: Some(now.whole_seconds()), ..condition.clone() });
        }
    }
    new.allocatable.iter().for_each(|(resource, amount)| node.allocatable.set(resource, amount));
    node
}

/// Of a pod's spec, only images and annotations can change, gates be lifted, and tolerations be added or given other seconds.
fn updated_pod(new: &Pod, old: &Pod) -> Result<Pod, Refusal> {
    let (wanted, mut pod) = (&new.spec, old.clone());
    let spec = Arc::make_mut(&mut pod.spec);
    let keeps_size = wanted.containers.len() == spec.containers.len()
        && wanted.containers.iter().zip(&spec.containers).all(|(new, old)| keeps_requests(new, old));
    let keeps_place = new.node.as_ref().is_none_or(|node| old.node.as_ref() == Some(node))
        && (!spec.gates.is_empty() || spec.node_rules.selector.contains_all(&wanted.node_rules.selector));
    let keeps_class = wanted.priority_class.is_none() || wanted.priority_class == spec.priority_class;
    let adds_no_gate = wanted.gates.iter().all(|gate| spec.gates.contains(gate));
    if !(keeps_size && keeps_place && keeps_class && adds_no_gate) {
        return Err(Refusal("a pod's spec cannot be changed like this; delete the pod first".to_owned()));
    }
    if !spec.gates.is_empty() {
        spec.node_rules = wanted.node_rules.clone();
    }
    for (container, new) in spec.containers.iter_mut().zip(&wanted.containers) {
        container.image.clone_from(&new.image);
    }
    spec.gates.clone_from(&wanted.gates);
    spec.hints.clone_from(&wanted.hints);
    let timeless = |toleration: &Toleration| Toleration { seconds: None, ..toleration.clone() };
    spec.tolerations.retain(|old| !wanted.tolerations.iter().any(|new| timeless(new) == timeless(old)));
    spec.tolerations.splice(..0, wanted.tolerations.iter().cloned());
    Ok(pod)
}
