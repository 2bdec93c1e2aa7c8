//! The checks and defaults for objects in files, which no API server may have seen.

use std::sync::Arc;

use holdfast_codec::convert::{self, annotation};
use holdfast_codec::field::Field;
use holdfast_model::{
    Budget, BudgetRule, IntOrPercent, Kind, Object, Phase, Pod, RollingUpdate, Strategy, Workload, well_known,
};

use super::descheduler::embedded;

/// The highest value of a PriorityClass that a user defines.
const MAX_PRIORITY: i32 = 1_000_000_000;
const NOT_SIMULATED: &str = "this is not simulated";

pub(crate) fn convert_file_object(kind: Kind, root: Field<'_>) -> Object {
    let mut object = convert::object(kind, root);
    let (version, served) = (root.get("apiVersion"), kind.api_version());
    let is_hpa_v1 = |written: &str| kind == Kind::HorizontalPodAutoscaler && written == "autoscaling/v1";
    if version.word().is_some_and(|written| written != served && !is_hpa_v1(&written)) {
        version.note(format!("Kubernetes 1.34 does not serve this version; it is read as {served}"));
    }
    let is_valid = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b".-".contains(&byte);
    if object.meta().uid.is_empty() && !object.meta().name().bytes().all(is_valid) {
        let name = root.get("metadata").get("name");
        name.note("accepted, though a real API server takes only a-z, 0-9, '-' and '.'");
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
