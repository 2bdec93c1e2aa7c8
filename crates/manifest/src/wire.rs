//! Requests and events as calls on the Kubernetes API.

use holdfast_model::text::clipped;
use holdfast_model::{Action, Condition, Event, EventKind, Kind, Reference, Request, Time, well_known};
use serde_json::{Value, json};

/// The API refuses an Event with a longer note.
const LONGEST_NOTE: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Get,
    Post,
    StrategicMergePatch,
    Delete,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub method: Method,
    pub path: String,
    pub body: Option<Value>,
}

/// The path of all objects of a kind, in one namespace or, with `""`, in all.
pub fn collection_path(kind: Kind, namespace: &str) -> String {
    let root = if kind.api_version().contains('/') { "apis" } else { "api" };
    let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    format!("/{root}/{}{scope}/{}", kind.api_version(), kind.plural())
}

fn timestamp(time: Time) -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(time.millis()).unwrap_or_default()
}

pub fn request_call(request: &Request, now: Time) -> Call {
    let Reference { kind, key, uid, version } = &request.target;
    let preconditions = json!({"uid": uid.as_str(), "resourceVersion": version.as_str()});
    let mut metadata = preconditions.clone();
    let since = json!(timestamp(now.whole_seconds()).to_string());
    let condition = |kind: &str, status: &str, said: Option<&Condition>| {
        let (reason, message) = said.map(|said| (said.reason.as_str(), said.message.as_str())).unzip();
        json!({"type": kind, "status": status, "reason": reason, "message": message})
    };
    let (method, subresource, body) = match &request.action {
        Action::Verify => (Method::Get, "", None),
        Action::Bind { node } => {
            metadata["name"] = key.name.as_str().into();
            let target = json!({"kind": "Node", "name": node.as_str()});
            (
                Method::Post,
                "/binding",
                Some(json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target})),
            )
        }
        Action::SetScheduling { scheduling, newly_unscheduled } => {
            let mut scheduled = condition("PodScheduled", "False", scheduling.unscheduled.as_ref());
            if *newly_unscheduled {
                scheduled["lastTransitionTime"] = since;
            }
            if let Some(lost) = &scheduling.lost_rooms {
                metadata["annotations"] = json!({well_known::LOST_ROOMS: lost.to_string()});
            }
            let status =
                json!({"conditions": [scheduled], "nominatedNodeName": scheduling.nominated_node.as_deref()});
            (Method::StrategicMergePatch, "/status", Some(json!({"metadata": metadata, "status": status})))
        }
        Action::Mark(mark) => {
            let mut target =
                condition("DisruptionTarget", if mark.is_some() { "True" } else { "False" }, mark.as_ref());
            target["lastTransitionTime"] = since;
            (
                Method::StrategicMergePatch,
                "/status",
                Some(json!({"metadata": metadata, "status": {"conditions": [target]}})),
            )
        }
        Action::Delete(_) => (
            Method::Delete,
            "",
            Some(json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": preconditions})),
        ),
        Action::SelectNode { node } => {
            metadata["annotations"] = json!({well_known::SELECTED_NODE: node.as_str()});
            (Method::StrategicMergePatch, "", Some(json!({"metadata": metadata})))
        }
        Action::ReserveVolume { claim, uid } => {
            metadata["annotations"] = json!({well_known::BOUND_BY_CONTROLLER: "yes"});
            let claim = reference(&Reference {
                kind: Kind::PersistentVolumeClaim,
                key: claim.clone(),
                uid: uid.clone(),
                version: "".into(),
            });
            (
                Method::StrategicMergePatch,
                "",
                Some(json!({"metadata": metadata, "spec": {"claimRef": claim}})),
            )
        }
    };
    Call {
        method,
        path: format!("{}/{}{subresource}", collection_path(*kind, &key.namespace), key.name),
        body,
    }
}

fn reference(Reference { kind, key, uid, .. }: &Reference) -> Value {
    json!({
        "apiVersion": kind.api_version(),
        "kind": kind.name(),
        "namespace": key.namespace.as_str(),
        "name": key.name.as_str(),
        "uid": uid.as_str(),
    })
}

pub fn event_call(event: &Event, reporter: &str, now: Time) -> Call {
    let (severity, reason, action) = match event.kind {
        EventKind::Scheduled => ("Normal", "Scheduled", "Binding"),
        EventKind::FailedScheduling => ("Warning", "FailedScheduling", "Scheduling"),
        EventKind::Preempted => ("Normal", "Preempted", "Preempting"),
    };
    let key = &event.regarding.key;
    let body = json!({
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": {"generateName": format!("{}-", clipped(&key.name, 50).trim_end_matches('.'))},
        "eventTime": format!("{:.6}", timestamp(now)),
        "type": severity,
        "reason": reason,
        "action": action,
        "note": clipped(&event.note, LONGEST_NOTE),
        "regarding": reference(&event.regarding),
        "related": event.related.as_ref().map(reference),
        "reportingController": reporter,
        "reportingInstance": reporter,
    });
    Call {
        method: Method::Post,
        path: format!("/apis/events.k8s.io/v1/namespaces/{}/events", key.namespace),
        body: Some(body),
    }
}
