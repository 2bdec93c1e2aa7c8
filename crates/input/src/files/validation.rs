//! The checks and defaults for objects in files, which no API server may have seen.

use std::sync::Arc;

use holdfast_codec::convert::{self, annotation};
use holdfast_codec::field::{Field, Log, Problem};
use holdfast_model::{
    Budget, BudgetRule, IntOrPercent, Kind, Object, Phase, Pod, RollingUpdate, Selector, Strategy, Workload,
    well_known,
};
use serde_json::Value;

use super::descheduler::embedded;

/// The highest value of a PriorityClass that a user defines.
const MAX_PRIORITY: i32 = 1_000_000_000;
const NOT_SIMULATED: &str = "this is not simulated";

/// The API server's limits, in bytes.
pub(super) const MAX_NAME: usize = 253;
const MAX_NAMESPACE: usize = 63;
/// The most pods that Kubernetes supports in a cluster.
const MAX_DUMPED_REPLICAS: u32 = 150_000;
/// What stands for a larger number.
const MANY_REPLICAS: u32 = 5_000;

/// Whether an API server has accepted the object.
pub(super) fn is_dumped(object: &Value) -> bool {
    object["metadata"]["uid"].as_str().is_some_and(|uid| !uid.is_empty())
}

pub(super) fn check_length(name: Field<'_>, most: usize) -> Field<'_> {
    if name.value.as_str().is_some_and(|name| name.len() > most) {
        name.reject::<()>(format!("expected at most {most} characters"));
    }
    name
}

/// Turns the problem of an object that an API server accepted into a note. One that no server returns is left.
pub(crate) fn approximate(object: &Object, log: &mut Log) {
    let has_containers = match object {
        Object::Pod(pod) => !pod.spec.containers.is_empty(),
        Object::Workload(workload) => !workload.template.spec.containers.is_empty(),
        _ => true,
    };
    let (name, namespace) = (object.meta().name(), object.meta().namespace());
    // The API server sets no length for a budget's name.
    let is_short = name.len() <= MAX_NAME || object.kind() == Kind::PodDisruptionBudget;
    let is_named = !name.is_empty() && is_short && namespace.len() <= MAX_NAMESPACE;
    if log.is_dumped.get()
        && has_containers
        && is_named
        && let Some(Problem { path, message }) = log.problem.take()
    {
        let message = format!("{message}; an API server accepted it, so it is approximated");
        log.notes.get_mut().push(Problem { path, message });
    }
}

pub(crate) fn convert_file_object(kind: Kind, root: Field<'_>) -> Object {
    let (is_dumped, metadata) = (is_dumped(root.value), root.get("metadata"));
    root.log.is_dumped.set(is_dumped);
    for (key, most) in [("name", MAX_NAME), ("generateName", MAX_NAME), ("namespace", MAX_NAMESPACE)] {
        check_length(metadata.get(key), most);
    }
    let mut object = convert::object(kind, root);
    let (version, served) = (root.get("apiVersion"), kind.api_version());
    let is_hpa_v1 = |written: &str| kind == Kind::HorizontalPodAutoscaler && written == "autoscaling/v1";
    if version.word().is_some_and(|written| written != served && !is_hpa_v1(&written)) {
        version.note(format!("Kubernetes 1.34 does not serve this version; it is read as {served}"));
    }
    let is_valid = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b".-".contains(&byte);
    let name = metadata.get("name");
    if !is_dumped && object.meta().name().contains("{{") {
        name.reject::<()>("expected a name");
    } else if !is_dumped && !object.meta().name().bytes().all(is_valid) {
        name.note("accepted, though a real API server takes only a-z, 0-9, '-' and '.'");
    }
    if is_dumped {
        bound_replicas(&mut object, root);
    }
    match &mut object {
        Object::Pod(pod) => complete_pod(Arc::make_mut(pod), root),
        Object::Workload(workload) => complete_workload(Arc::make_mut(workload), root),
        Object::ConfigMap(map) => Arc::make_mut(map).descheduler = embedded(root, !map.meta.uid.is_empty()),
        Object::Budget(budget) => check_budget(budget, root),
        Object::PriorityClass(class)
            if class.value > MAX_PRIORITY && !class.meta.name().starts_with("system-") =>
        {
            root.get("value")
                .note(format!("accepted, though a real API server takes at most {MAX_PRIORITY}"));
        }
        Object::LimitRange(_) => {
            let limits = root.get("spec").get("limits").items();
            let for_claims = limits.filter(|item| item.get("type").value == "PersistentVolumeClaim");
            for_claims.for_each(|item| item.note("limits on claims are not simulated"));
        }
        _ => {}
    }
    object
}

/// The API server takes any number, which a quota or the size of the cluster then keeps from being reached.
fn bound_replicas(object: &mut Object, root: Field<'_>) {
    let note = |wanted: u32| {
        root.note(format!(
            "it asks for {wanted} pods, more than any cluster holds, so {MANY_REPLICAS} stand for them"
        ))
    };
    match object {
        Object::Workload(workload)
            if let Some(wanted) = workload.replicas.filter(|wanted| *wanted > MAX_DUMPED_REPLICAS) =>
        {
            note(wanted);
            Arc::make_mut(workload).replicas = Some(MANY_REPLICAS);
        }
        Object::HorizontalAutoscaler(autoscaler) if autoscaler.min_replicas > MAX_DUMPED_REPLICAS => {
            note(autoscaler.min_replicas);
            let autoscaler = Arc::make_mut(autoscaler);
            (autoscaler.min_replicas, autoscaler.max_replicas) = (MANY_REPLICAS, MANY_REPLICAS);
        }
        _ => {}
    }
}

/// `holder` is a pod or a pod template.
fn check_pod_spec(holder: Field<'_>) {
    let spec = holder.get("spec");
    if spec.get("containers").items().next().is_none() {
        spec.get("containers").fail("expected at least one container");
    }
    // It is parsed here only to report a mistake.
    annotation(holder, well_known::RUNS_FOR).duration();
    note_if_set(spec.get("activeDeadlineSeconds"));
}

fn note_if_set(unsimulated: Field<'_>) {
    unsimulated.present().inspect(|field| field.note(NOT_SIMULATED));
}

/// A pod with a node is running there, unless its status says otherwise.
fn complete_pod(pod: &mut Pod, root: Field<'_>) {
    check_pod_spec(root.with_known_keys("apiVersion kind metadata spec status"));
    let (written, status) = (root.get("status"), &mut pod.status);
    if pod.node.is_some() && !written.get("phase").is_set() {
        status.phase = Phase::Running;
    }
    let tells_readiness = written.get("conditions").items().any(|entry| entry.get("type").value == "Ready");
    if status.phase == Phase::Running && !tells_readiness {
        (status.ready_since, status.would_be_ready) = (Some(status.started.unwrap_or_default()), true);
    }
}

fn complete_workload(workload: &mut Workload, root: Field<'_>) {
    let root = root.with_known_keys("apiVersion kind metadata spec status");
    let root = if workload.kind() == Kind::CronJob { root.get("spec").get("jobTemplate") } else { root };
    let spec = root.get("spec");
    check_pod_spec(spec.get("template"));
    // The mismatch is logged already. A dump goes on, and its workload must own the pods that it makes.
    if !workload.selector.matches(&workload.template.labels) {
        workload.selector = Selector::of_labels(&workload.template.labels);
    }
    let is_none = |share| matches!(share, IntOrPercent::Count(0) | IntOrPercent::Percent(0));
    let is_stuck = |rolling: RollingUpdate| is_none(rolling.max_surge) && is_none(rolling.max_unavailable);
    match &workload.strategy {
        Strategy::CronJob(_) | Strategy::Job(_) => {
            let pod = Arc::make_mut(&mut workload.template.spec);
            pod.runs_for = pod.runs_for.or(annotation(root, well_known::RUNS_FOR).duration());
            let keys = "successPolicy ttlSecondsAfterFinished";
            keys.split(' ').for_each(|key| note_if_set(spec.get(key)));
        }
        _ if workload.selector.is_empty() => {
            spec.get("selector").fail("expected a selector, and labels in spec.template for it to match")
        }
        Strategy::Deployment(deployment) if deployment.rolling.is_some_and(is_stuck) => {
            spec.get("strategy").fail("expected maxSurge or maxUnavailable to be more than 0");
        }
        Strategy::StatefulSet(_) => {
            let retention = spec.get("persistentVolumeClaimRetentionPolicy");
            if retention.entries().any(|(_, policy)| policy.value == "Delete") {
                retention.note("claims are always retained");
            }
        }
        _ => {}
    }
}

fn check_budget(budget: &Budget, root: Field<'_>) {
    if let Some(BudgetRule::MinAvailable(share) | BudgetRule::MaxUnavailable(share)) = budget.rule
        && matches!(share, IntOrPercent::Percent(101..))
    {
        root.get("spec").fail("expected a percentage of at most 100%");
    }
}
