//! Pods and their status.

use holdfast_model::{Condition, Kind, Meta, Phase, Pod, PodStatus, Scheduling, well_known};

use super::pod_spec::pod_spec;
use super::{annotation, condition, witness_conditions};
use crate::field::Field;

pub(super) fn pod(meta: Meta, root: Field<'_>) -> Pod {
    let status = root.get("status");
    // Anyone can write an annotation, so a bad one is ignored, as Kubernetes ignores it.
    let text_of = |key| annotation(root, key).value.as_str();
    Pod {
        mirror: text_of("kubernetes.io/config.mirror").is_some() || meta.is_owned_by(Kind::Node),
        meta,
        spec: pod_spec(root).into(),
        node: root.get("spec").get("nodeName").word(),
        deletion_cost: text_of("controller.kubernetes.io/pod-deletion-cost")
            .and_then(|cost| cost.parse().ok())
            .unwrap_or(0),
        scheduling: Scheduling {
            unscheduled: condition(status, "PodScheduled", false).map(reason_and_message),
            nominated_node: status.get("nominatedNodeName").word(),
            lost_rooms: text_of(well_known::LOST_ROOMS).and_then(|text| text.parse().ok()),
        },
        status: pod_status(status),
    }
}

fn reason_and_message(field: Field<'_>) -> Condition {
    Condition {
        reason: field.get("reason").text().unwrap_or_default(),
        message: field.get("message").text().unwrap_or_default(),
    }
}

fn pod_status(status: Field<'_>) -> PodStatus {
    witness_conditions(status);
    let phase =
        status.get("phase").choice(&Phase::ALL.map(|phase| (phase.name(), phase))).unwrap_or_default();
    let started = status.get("startTime").time();
    let mut granted = Vec::new();
    for container in
        status.get("containerStatuses").items().chain(status.get("initContainerStatuses").items())
    {
        for (_, state) in container.get("state").entries() {
            state.get("startedAt").time();
            state.get("finishedAt").time();
        }
        if let Some(applied) = container.get("resources").present() {
            let mut resources = applied.get("requests").resources();
            resources.raise_to(&container.get("allocatedResources").resources());
            granted.push((container.get("name").text().unwrap_or_default(), resources));
        }
    }
    let ready = condition(status, "Ready", true);
    PodStatus {
        phase,
        started,
        ready_since: ready
            .map(|ready| ready.get("lastTransitionTime").time().or(started).unwrap_or_default()),
        disruption: condition(status, "DisruptionTarget", true).map(reason_and_message),
        failure: (phase == Phase::Failed).then(|| reason_and_message(status)),
        granted,
        resize_infeasible: condition(status, "PodResizePending", true)
            .is_some_and(|pending| pending.get("reason").value == "Infeasible"),
    }
}
