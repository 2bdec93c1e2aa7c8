//! Requests and events as calls on the Kubernetes API.

mod autoscaler;
mod karpenter;
mod lease;
mod outline;
mod parts;
mod vertical;

use holdfast_model::autoscaler::NodeNote;
use holdfast_model::text::clipped;
use holdfast_model::{
    DisruptionLimit, Kind, OutageHistory, PodOwnership, Reference, Release, Time, well_known,
};
use holdfast_protocol::evidence::ObservedEvent;
use holdfast_protocol::{Action, Event, EventKind, Request};
use serde_json::{Value, json};

use self::autoscaler::unfinished_pods_path;
pub use self::lease::{lease_call, read_lease};
pub use self::outline::outline;
use self::parts::{condition, identity, labels, limit_status, node_condition, of_kind, reference, taints};

/// The name under which the vertical autoscaler reports its events.
pub const VPA_REPORTER: &str = "holdfast.dev/vpa";
pub const LIFECYCLE_REPORTER: &str = "holdfast.dev/node-lifecycle";
/// The name under which the cluster autoscaler reports its events.
pub const AUTOSCALER_REPORTER: &str = "holdfast.dev/autoscaler";

/// The kind of HTTP request that a `Call` makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Get,
    Post,
    /// A POST with `dryRun=All`, which passes through admission and stores nothing.
    DryRun,
    StrategicMergePatch,
    /// For custom resources, which take no strategic patch.
    MergePatch,
    JsonPatch,
    Delete,
}

/// One HTTP request to the API server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub method: Method,
    /// With its query, if it has one.
    pub path: String,
    pub body: Option<Value>,
}

impl Call {
    fn post(path: String, body: Value) -> Self {
        Self { method: Method::Post, path, body: Some(body) }
    }
}

/// The path of all objects of a kind, in one namespace or, with `""`, in all.
pub fn collection_path(kind: Kind, namespace: &str) -> String {
    let root = if kind.api_version().contains('/') { "apis" } else { "api" };
    let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    format!("/{root}/{}{scope}/{}", kind.api_version(), kind.plural())
}

/// Creates the default `DisruptionLimit`. Its definition fills in what `spec` leaves out.
pub fn create_limit_call(spec: &Value) -> Call {
    let limit = json!({"metadata": {"name": DisruptionLimit::NAME}, "spec": spec});
    Call::post(collection_path(Kind::DisruptionLimit, ""), of_kind(Kind::DisruptionLimit, limit))
}

pub fn request_call(request: &Request, now: Time) -> Call {
    let Reference { kind, key, uid, version } = &request.target;
    let collection = collection_path(*kind, &key.namespace);
    let path = format!("{collection}/{}", key.name);
    let call = |method, end: &str, body| Call { method, path: format!("{path}{end}"), body: Some(body) };
    let patch = |subresource: &str, body| call(Method::StrategicMergePatch, subresource, body);
    let preconditions = json!({"uid": uid, "resourceVersion": version.as_str()});
    let mut metadata = preconditions.clone();
    let with_status = |status: Value| json!({"metadata": preconditions, "status": status});
    let set_conditions = |list: Vec<Value>| patch("/status", with_status(json!({"conditions": list})));
    let remove_condition = |kind: &str| set_conditions(vec![json!({"type": kind, "$patch": "delete"})]);
    let patch_spec =
        |end: &str, metadata: Value, spec: Value| patch(end, json!({"metadata": metadata, "spec": spec}));
    let set_taints =
        |query: &str, metadata, list| patch_spec(query, metadata, json!({"taints": taints(list)}));
    let merge_status = |status| call(Method::MergePatch, "/status", with_status(status));

    let as_lifecycle = || format!("?fieldManager={}", well_known::LIFECYCLE_MANAGER);
    let since = Some(now.whole_seconds());
    match &request.action {
        Action::Verify => Call { method: Method::Get, path, body: None },
        Action::Bind { node } => {
            metadata["name"] = key.name.as_str().into();
            let target = json!({"kind": "Node", "name": node.as_str()});
            let body = json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target});
            call(Method::Post, "/binding", body)
        }
        Action::SetScheduling { scheduling, newly_unscheduled } => {
            let since = if *newly_unscheduled { since } else { None };
            let scheduled = condition("PodScheduled", "False", scheduling.unscheduled.as_ref(), since);
            if let Some(lost) = &scheduling.lost_rooms {
                metadata["annotations"] = json!({well_known::LOST_ROOMS: lost.to_string()});
            }
            let status =
                json!({"conditions": [scheduled], "nominatedNodeName": scheduling.nominated_node.as_deref()});
            patch("/status", json!({"metadata": metadata, "status": status}))
        }
        Action::Mark(mark) => {
            let status = if mark.is_some() { "True" } else { "False" };
            set_conditions(vec![condition("DisruptionTarget", status, mark.as_ref(), since)])
        }
        Action::Delete(_) | Action::DeleteCheckpoint | Action::DeleteNodeClaim(_) => {
            let body = json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": preconditions});
            call(Method::Delete, "", body)
        }
        Action::SelectNode { node } => {
            metadata["annotations"] = json!({well_known::SELECTED_NODE: node.as_str()});
            patch("", json!({"metadata": metadata}))
        }
        Action::ReserveVolume { claim, uid } => {
            metadata["annotations"] = json!({well_known::BOUND_BY_CONTROLLER: "yes"});
            let claim = of_kind(Kind::PersistentVolumeClaim, identity(claim, uid));
            patch_spec("", metadata, json!({"claimRef": claim}))
        }
        Action::SetConditions(conditions) => set_conditions(conditions.iter().map(node_condition).collect()),
        Action::SetTaints(taints) => set_taints("", metadata, taints),
        Action::ReconcileTaints { taints, labels: added } => {
            metadata["labels"] = labels(added);
            set_taints(&as_lifecycle(), metadata, taints)
        }
        Action::SetOutage { taints, history } => {
            let text = history.as_deref().map(OutageHistory::text);
            metadata["annotations"] = json!({OutageHistory::ANNOTATION: text});
            set_taints(&as_lifecycle(), metadata, taints)
        }
        Action::MarkNotReady => set_conditions(vec![condition("Ready", "False", None, since)]),
        Action::NoteHold(hold @ Some(_)) => {
            set_conditions(vec![condition(well_known::EVICTION_HELD, "True", hold.as_ref(), since)])
        }
        Action::NoteHold(None) => remove_condition(well_known::EVICTION_HELD),
        Action::SetSlowStarts(Some(slow)) => set_conditions(vec![parts::slow_start_condition(slow)]),
        Action::SetSlowStarts(None) => remove_condition(well_known::SLOW_STARTS),
        Action::CreateLimit => create_limit_call(&json!({})),
        Action::SetLimitStatus(status) => merge_status(limit_status(status)),
        Action::SetOwnership(PodOwnership { replica_set, release, is_released }) => {
            let hash = (!is_released).then_some(release.template_hash.as_str());
            metadata["labels"] = json!({well_known::TEMPLATE_HASH: hash});
            metadata["annotations"] = json!({Release::ANNOTATION: is_released.then(|| release.text())});
            metadata["ownerReferences"] = json!([{"uid": replica_set.uid, "controller": !is_released}]);
            patch("", json!({"metadata": metadata}))
        }
        Action::Evict(_, grace) => {
            // The annotation is needed because another replica's webhook may receive this eviction.
            let annotations = json!({well_known::PASSED_GATE: "true"});
            let mut eviction = json!({
                "apiVersion": "policy/v1",
                "kind": "Eviction",
                "metadata": {"namespace": key.namespace.as_str(), "name": key.name.as_str(), "annotations": annotations},
                "deleteOptions": {"preconditions": {"uid": uid}},
            });
            if let Some(grace) = grace {
                eviction["deleteOptions"]["gracePeriodSeconds"] = grace.as_secs().into();
            }
            call(Method::Post, "/eviction", eviction)
        }
        Action::Resize(sizing) => patch_spec("/resize", metadata, vertical::resized_spec(sizing)),
        Action::SetVerticalStatus(status) => merge_status(vertical::status(status)),
        Action::SaveCheckpoint { autoscaler, container, saved } => {
            let checkpoint = vertical::checkpoint(key, autoscaler, container, saved);
            if version.is_empty() {
                Call::post(collection, checkpoint)
            } else {
                call(Method::JsonPatch, "", vertical::checkpoint_patch(checkpoint, version))
            }
        }
        Action::Launch { claim, requests } => Call::post(collection, karpenter::node_claim(claim, requests)),
        Action::Probe => Call { method: Method::DryRun, path: collection, body: Some(vertical::probe(key)) },
        Action::SetNodeNote { note, taints, unschedulable } => {
            metadata["annotations"] = json!({NodeNote::ANNOTATION: note.as_deref().map(NodeNote::text)});
            patch_spec("", metadata, json!({"taints": parts::taints(taints), "unschedulable": unschedulable}))
        }
        Action::ConfirmPods(_) => {
            Call { method: Method::Get, path: unfinished_pods_path(&key.name), body: None }
        }
        Action::SaveAutoscaler { journal, status } => {
            let config_map = autoscaler::config_map(&request.target, journal, status, now);
            if version.is_empty() { Call::post(collection, config_map) } else { patch("", config_map) }
        }
    }
}

pub fn event_reason(kind: EventKind) -> &'static str {
    event_fields(kind, "")[2]
}

/// The reporter, the type, the reason and the action.
fn event_fields(kind: EventKind, scheduler: &str) -> [&str; 4] {
    const GUARD: &str = "holdfast.dev/node-guard";
    match kind {
        EventKind::Scheduled => [scheduler, "Normal", "Scheduled", "Binding"],
        EventKind::FailedScheduling => [scheduler, "Warning", "FailedScheduling", "Scheduling"],
        EventKind::Preempted => [scheduler, "Normal", "Preempted", "Preempting"],
        EventKind::NodeNotReady => [LIFECYCLE_REPORTER, "Warning", "NodeNotReady", "Monitoring"],
        EventKind::RemovingNode => [LIFECYCLE_REPORTER, "Normal", "RemovingNode", "Monitoring"],
        EventKind::TaintManagerEviction => [LIFECYCLE_REPORTER, "Normal", "TaintManagerEviction", "Evicting"],
        EventKind::EvictionHeld => [LIFECYCLE_REPORTER, "Warning", "EvictionHeld", "Evicting"],
        EventKind::ReadinessNotRestored => {
            [LIFECYCLE_REPORTER, "Warning", "ReadinessNotRestored", "Monitoring"]
        }
        EventKind::EvictedForResize => [VPA_REPORTER, "Normal", "EvictedByVPA", "Evicting"],
        EventKind::ResizedInPlace => [VPA_REPORTER, "Normal", "InPlaceResizedByVPA", "Resizing"],
        EventKind::EvictionRequested => {
            ["holdfast.dev/eviction-webhook", "Normal", ObservedEvent::EVICTION_REQUESTED, "Evicting"]
        }
        EventKind::SlowStarts => [GUARD, "Warning", "SlowStarts", "Monitoring"],
        EventKind::SlowStartsEnded => [GUARD, "Normal", "SlowStartsEnded", "Monitoring"],
        EventKind::RemovedOrphans => [GUARD, "Normal", "RemovedOrphans", "Repairing"],
        EventKind::Autoscaler(of) if of.is_warning() => {
            [AUTOSCALER_REPORTER, "Warning", of.name(), "Scaling"]
        }
        EventKind::Autoscaler(of) => [AUTOSCALER_REPORTER, "Normal", of.name(), "Scaling"],
    }
}

/// The scheduler's events are reported under its name, as kube-scheduler's are.
pub fn event_call(event: &Event, scheduler: &str, now: Time) -> Call {
    let [reporter, severity, reason, action] = event_fields(event.kind, scheduler);
    let key = &event.regarding.key;
    let body = json!({
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": {"generateName": format!("{}-", clipped(&key.name, 50).trim_end_matches('.'))},
        "eventTime": format!("{:.6}", now.timestamp()),
        "type": severity,
        "reason": reason,
        "action": action,
        "note": clipped(&event.note, Event::MAX_NOTE),
        "regarding": reference(&event.regarding),
        "related": event.related.as_ref().map(reference),
        "reportingController": reporter,
        "reportingInstance": reporter,
    });
    let namespace = if key.namespace.is_empty() { well_known::DEFAULT_NAMESPACE } else { &key.namespace };
    Call::post(format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events"), body)
}
