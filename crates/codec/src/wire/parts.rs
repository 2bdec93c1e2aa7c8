//! Pieces of API objects, as JSON.

use holdfast_model::{
    ConditionDetail, DisruptionLimit, Key, Kind, Labels, LimitStatus, NodeCondition, Reference,
    SlowStartCondition, SpendingEntry, Taint, Time, Uid, total_spent, well_known,
};
use serde_json::{Value, json};

use crate::rfc3339;

/// Sets `key` if there is a time. In a patch, a null would erase the one that is there.
pub(super) fn with_time(mut object: Value, key: &str, time: Option<Time>) -> Value {
    if let Some(time) = time {
        object[key] = rfc3339(time).into();
    }
    object
}

pub(super) fn condition(
    kind: &str,
    status: &str,
    detail: Option<&ConditionDetail>,
    since: Option<Time>,
) -> Value {
    let (reason, message) = detail.map(|detail| (detail.reason.as_str(), detail.message.as_str())).unzip();
    let condition = json!({"type": kind, "status": status, "reason": reason, "message": message});
    with_time(condition, "lastTransitionTime", since)
}

pub(super) fn node_condition(of_node: &NodeCondition) -> Value {
    let NodeCondition { condition_type, status, detail, since, posted } = of_node;
    let condition = condition(condition_type.name(), status.name(), Some(detail), *since);
    with_time(condition, "lastHeartbeatTime", *posted)
}

pub(super) fn slow_start_condition(SlowStartCondition { detail, since }: &SlowStartCondition) -> Value {
    condition(well_known::SLOW_STARTS, "True", Some(detail), *since)
}

pub(super) fn taints(taints: &[Taint]) -> Value {
    let taint = |Taint { key, value, effect, added }: &Taint| {
        let taint = json!({"key": key.as_str(), "value": value.as_str(), "effect": effect.name()});
        with_time(taint, "timeAdded", *added)
    };
    taints.iter().map(taint).collect()
}

/// The fields that identify an object.
pub(super) fn identity(key: &Key, uid: &Uid) -> Value {
    json!({"namespace": key.namespace.as_str(), "name": key.name.as_str(), "uid": uid})
}

pub(super) fn labels(labels: &Labels) -> Value {
    labels.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect()
}

pub(super) fn reference(Reference { kind, key, uid, .. }: &Reference) -> Value {
    of_kind(*kind, identity(key, uid))
}

pub(super) fn of_kind(kind: Kind, mut object: Value) -> Value {
    (object["apiVersion"], object["kind"]) = (kind.api_version().into(), kind.name().into());
    object
}

pub(super) fn limit_status(status: &LimitStatus) -> Value {
    let spend = |SpendingEntry { at, pods, pod }: &SpendingEntry| {
        let mut spend = json!({"at": rfc3339(*at), "pods": pods});
        if let Some((key, uid)) = pod {
            spend["pod"] = identity(key, uid);
        }
        spend
    };
    json!({
        "version": DisruptionLimit::STATUS_VERSION,
        "spent": total_spent(&status.spending),
        "allowed": status.allowed,
        "spending": status.spending.iter().map(spend).collect::<Value>(),
        "writer": status.writer.as_str(),
    })
}
