//! The few fields that the ledger keeps of a running pod or a node, as an object that `from_api` can read.

use holdfast_model::autoscaler::NodeNote;
use holdfast_model::{
    ConditionDetail, Effect, Meta, Node, NodeCondition, NodeConditionType, Object, OutageHistory, Pod,
    Toleration, well_known,
};
use serde_json::{Value, json};

use super::parts::{condition, identity, labels, node_condition, slow_start_condition, taints, with_time};

/// The labels that decide in which zone node lifecycle counts a node.
const ZONE_LABELS: [&str; 5] = [
    well_known::ZONE,
    well_known::REGION,
    well_known::BETA_ZONE,
    well_known::BETA_REGION,
    well_known::EXCLUDE_DISRUPTION,
];

const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

/// The fields that later show whether the object has ended, or when it would. Containers are left out, and with them
/// any environment values.
pub fn outline(object: &Object) -> Option<Value> {
    let mut outline = match object {
        Object::Pod(pod) => pod_outline(pod),
        Object::Node(node) => node_outline(node),
        _ => return None,
    };
    drop_nulls(&mut outline);
    Some(outline)
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|_, field| {
            drop_nulls(field);
            !field.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

fn metadata(meta: &Meta) -> Value {
    let mut metadata = with_time(identity(&meta.key, &meta.uid), "creationTimestamp", meta.created);
    if let Some(deletion) = meta.deletion {
        metadata = with_time(metadata, "deletionTimestamp", Some(deletion.due));
        metadata["deletionGracePeriodSeconds"] = deletion.grace.as_secs().into();
    }
    if let Some(owner) = &meta.owner {
        let (kind, name, uid) = (owner.kind.as_str(), owner.name.as_str(), &owner.uid);
        metadata["ownerReferences"] = json!([{"kind": kind, "name": name, "uid": uid, "controller": true}]);
    }
    metadata
}

fn detail(kind: &str, status: &str, detail: &Option<ConditionDetail>) -> Option<Value> {
    detail.as_ref().map(|detail| condition(kind, status, Some(detail), None))
}

fn pod_outline(pod: &Pod) -> Value {
    let (spec, status) = (&pod.spec, &pod.status);
    let toleration = |Toleration { key, value, effect, seconds }: &Toleration| {
        json!({
            "key": key.as_str(),
            "operator": if value.is_some() { "Equal" } else { "Exists" },
            "value": value.as_deref(),
            "effect": effect.map(Effect::name),
            "tolerationSeconds": seconds,
        })
    };
    let can_delay_eviction =
        |toleration: &&Toleration| toleration.effect.is_none_or(|effect| effect == Effect::NoExecute);
    let conditions = [
        detail("PodScheduled", "False", &pod.scheduling.unscheduled),
        status.bound_at.map(|at| condition("PodScheduled", "True", None, Some(at))),
        detail("DisruptionTarget", "True", &status.disruption),
        detail(well_known::EVICTION_HELD, "True", &status.eviction_hold),
    ];
    json!({
        "metadata": metadata(&pod.meta),
        "spec": {
            "containers": [],
            "nodeName": pod.node.as_deref(),
            "schedulerName": spec.scheduler.as_str(),
            "schedulingGates": spec.gates.iter().map(|gate| json!({"name": gate.as_str()})).collect::<Value>(),
            "tolerations": spec.tolerations.iter().filter(can_delay_eviction).map(toleration).collect::<Value>(),
        },
        "status": {"phase": status.phase.name(), "conditions": conditions.into_iter().flatten().collect::<Value>()},
    })
}

fn node_outline(node: &Node) -> Value {
    // Without the time of the last post, the outline of a healthy node stays the same.
    let ready = node.condition(NodeConditionType::Ready).cloned();
    let ready = ready.map(|ready| node_condition(&NodeCondition { posted: None, ..ready }));
    let conditions = ready.into_iter().chain(detail(well_known::EVICTION_HELD, "True", &node.eviction_hold));
    let slow_starts = node.slow_starts.as_ref().map(slow_start_condition);
    let mut metadata = metadata(&node.meta);
    let kept = node.meta.labels.iter().filter(|(key, _)| ZONE_LABELS.contains(&key.as_str()));
    metadata["labels"] = labels(&kept.cloned().collect());
    metadata["annotations"] = json!({
        NodeNote::ANNOTATION: node.note.as_ref().map(|note| note.text()),
        OutageHistory::ANNOTATION: node.outage_history.as_ref().map(|history| history.text()),
        SCALE_DOWN_DISABLED: node.is_scale_down_disabled.then_some("true"),
    });
    json!({
        "metadata": metadata,
        "spec": {"providerID": node.provider_id.as_deref(), "taints": taints(&node.taints)},
        "status": {"conditions": conditions.chain(slow_starts).collect::<Value>()},
    })
}
