//! The agent's writes to the API. They need no more than the Node authorizer allows.

use holdfast_codec::{Call, Method, collection_path};
use holdfast_kube::{call as write, describe, status_of};
use holdfast_model::{Key, Kind, Labels, Reference, well_known};
use holdfast_node::agent::{ApiCall, NodeStatus, Outcome, Reply, Site};
use http::StatusCode;
use kube::Client;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tracing::warn;

use super::sources;

/// Not every name in a pod's spec has been validated.
pub(super) fn escaped(name: &str) -> impl std::fmt::Display {
    utf8_percent_encode(name, NON_ALPHANUMERIC)
}

fn path_of(kind: Kind, key: &Key) -> String {
    format!("{}/{}", collection_path(kind, &key.namespace), key.name)
}

pub(super) async fn perform(client: &Client, site: &Site, call: ApiCall) -> Outcome {
    let node = Key::global(&site.options.node);
    let (what, method, path, body) = match call {
        ApiCall::Fetch(source) => return sources::fetch(client, &source).await.map(Reply::Data),
        ApiCall::SetPodStatus(Reference { key, uid, version, .. }, status) => {
            let body = json!({"metadata": {"uid": uid, "resourceVersion": version}, "status": status});
            (
                format!("write the status of pod {key}"),
                Method::MergePatch,
                path_of(Kind::Pod, &key) + "/status",
                body,
            )
        }
        ApiCall::DeletePod(Reference { key, uid, .. }) => {
            let body = json!({"apiVersion": "v1", "kind": "DeleteOptions", "gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
            (format!("delete pod {key}"), Method::Delete, path_of(Kind::Pod, &key), body)
        }
        ApiCall::Register(status) => (
            "register the node".to_owned(),
            Method::Post,
            collection_path(Kind::Node, ""),
            new_node(site, &status),
        ),
        ApiCall::SetNodeStatus(status) => {
            let path = path_of(Kind::Node, &node) + "/status";
            ("write the node's status".to_owned(), Method::StrategicMergePatch, path, status_patch(&status))
        }
    };
    match write::perform(client, Call { method, path, body: Some(body) }).await {
        Err(error) if !matches!(status_of(&error), Some(StatusCode::CONFLICT | StatusCode::NOT_FOUND)) => {
            warn!("cannot {what}: {}", describe(&error));
            Err(describe(&error).into())
        }
        _ => Ok(Reply::Done),
    }
}

fn new_node(Site { options, facts, .. }: &Site, status: &NodeStatus) -> Value {
    let architecture = facts.architecture.as_str();
    let usual = Labels::from_iter([
        (well_known::HOSTNAME, options.node.as_str()),
        (well_known::OS, "linux"),
        (well_known::BETA_OS, "linux"),
        (well_known::ARCH, architecture),
        (well_known::BETA_ARCH, architecture),
    ]);
    let labels: Value =
        usual.merged(&options.labels).iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
    let taints = options
        .taints
        .iter()
        .map(|own| json!({"key": own.key, "value": own.value, "effect": own.effect.name()}));
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": options.node, "labels": labels},
        "spec": {"taints": taints.collect::<Value>(), "providerID": options.provider_id},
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
