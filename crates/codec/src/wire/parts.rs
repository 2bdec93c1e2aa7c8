//! Pieces of API objects, as JSON.

use holdfast_model::{
    Condition, DisruptionLimit, Labels, LimitStatus, NodeCondition, Reference, SpendingEntry, Taint, Time,
    total_spent,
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

pub(super) fn condition(kind: &str, status: &str, detail: Option<&Condition>, since: Option<Time>) -> Value {
    let (reason, message) = detail.map(|detail| (detail.reason.as_str(), detail.message.as_str())).unzip();
    let condition = json!({"type": kind, "status": status, "reason": reason, "message": message});
    with_time(condition, "lastTransitionTime", since)
}

pub(super) fn node_condition(
    NodeCondition { condition_type, status, detail, since, posted }: &NodeCondition,
) -> Value {
    with_time(
        condition(condition_type.name(), status.name(), Some(detail), *since),
        "lastHeartbeatTime",
        *posted,
    )
}

pub(super) fn taint(Taint { key, value, effect, added }: &Taint) -> Value {
    with_time(
        json!({"key": key.as_str(), "value": value.as_str(), "effect": effect.name()}),
        "timeAdded",
        *added,
    )
}

pub(super) fn labels(labels: &Labels) -> Value {
    labels.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect()
}

pub(super) fn reference(Reference { kind, key, uid, .. }: &Reference) -> Value {
    json!({
        "apiVersion": kind.api_version(),
        "kind": kind.name(),
        "namespace": key.namespace.as_str(),
        "name": key.name.as_str(),
        "uid": uid.as_str(),
    })
}

pub(super) fn limit_status(status: &LimitStatus) -> Value {
    let spend = |SpendingEntry { at, pods, pod }: &SpendingEntry| {
        let mut spend = json!({"at": rfc3339(*at), "pods": pods});
        if let Some((key, uid)) = pod {
            spend["pod"] =
                json!({"namespace": key.namespace.as_str(), "name": key.name.as_str(), "uid": uid.as_str()});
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
