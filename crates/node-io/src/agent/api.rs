//! The agent's writes to the API. They need no more than the Node authorizer allows.

use holdfast_codec::{Call, Method, collection_path};
use holdfast_kube::{call, describe, status_of};
use holdfast_model::{Key, Kind, Labels, Reference, Taint, well_known};
use holdfast_node::agent::{ApiCall, LocalNode, NodeStatus, Outcome, Reply};
use http::StatusCode;
use kube::Client;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tracing::warn;

use super::sources;

/// Escapes a name for a path, since not every name in a pod's spec has been validated.
pub(super) fn escaped(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}

/// Patches the object of this name in a collection, or creates it if it is missing.
pub(super) async fn patch_or_create(
    client: &Client,
    path: String,
    name: &str,
    body: Value,
) -> kube::Result<String> {
    let patch = Call { method: Method::MergePatch, path: format!("{path}/{name}"), body: Some(body.clone()) };
    match call::perform(client, patch).await {
        Err(error) if status_of(&error) == Some(StatusCode::NOT_FOUND) => {
            call::perform(client, Call { method: Method::Post, path, body: Some(body) }).await
        }
        patched => patched,
    }
}

fn path_of(kind: Kind, key: &Key) -> String {
    format!("{}/{}", collection_path(kind, &key.namespace), key.name)
}

pub(super) async fn perform(client: &Client, node: &LocalNode, request: ApiCall) -> Outcome {
    let (what, method, path, body) = match request {
        ApiCall::Fetch(source) => return sources::fetch(client, &source).await.map(Reply::Data),
        ApiCall::SetPodStatus(Reference { key, uid, version, .. }, status) => {
            let body = json!({"metadata": {"uid": uid, "resourceVersion": version}, "status": status});
            let path = path_of(Kind::Pod, &key) + "/status";
            (format!("write the status of pod {key}"), Method::MergePatch, path, body)
        }
        ApiCall::DeletePod(Reference { key, uid, .. }) => {
            let body = json!({"apiVersion": "v1", "kind": "DeleteOptions", "gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
            (format!("delete pod {key}"), Method::Delete, path_of(Kind::Pod, &key), body)
        }
        ApiCall::Register(status) => {
            let path = collection_path(Kind::Node, "");
            ("register the node".to_owned(), Method::Post, path, new_node(node, &status))
        }
        ApiCall::SetNodeStatus(status) => {
            let path = path_of(Kind::Node, &Key::global(&node.options.node_name)) + "/status";
            ("write the node's status".to_owned(), Method::StrategicMergePatch, path, status_patch(&status))
        }
    };
    match call::perform(client, Call { method, path, body: Some(body) }).await {
        Err(error) if !matches!(status_of(&error), Some(StatusCode::CONFLICT | StatusCode::NOT_FOUND)) => {
            warn!("cannot {what}: {}", describe(&error));
            Err(describe(&error).into())
        }
        _ => Ok(Reply::Done),
    }
}

fn new_node(LocalNode { options, machine, .. }: &LocalNode, status: &NodeStatus) -> Value {
    let architecture = machine.info.architecture.as_str();
    let usual = Labels::from_iter([
        (well_known::HOSTNAME, options.node_name.as_str()),
        (well_known::OS, "linux"),
        (well_known::BETA_OS, "linux"),
        (well_known::ARCH, architecture),
        (well_known::BETA_ARCH, architecture),
    ]);
    let labels = usual.merged(&options.labels);
    let labels: Value = labels.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
    let taint =
        |taint: &Taint| json!({"key": taint.key, "value": taint.value, "effect": taint.effect.name()});
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": options.node_name, "labels": labels},
        "spec": {"taints": Value::from_iter(options.taints.iter().map(taint)), "providerID": options.provider_id},
        "status": status,
    })
}

/// Only the conditions are merged. What an earlier kubelet has offered, such as devices, must go.
fn status_patch(status: &NodeStatus) -> Value {
    let mut status = json!(status);
    for resources in ["capacity", "allocatable"] {
        status[resources]["$patch"] = "replace".into();
    }
    status["addresses"].as_array_mut().into_iter().for_each(|all| all.push(json!({"$patch": "replace"})));
    json!({"status": status})
}
