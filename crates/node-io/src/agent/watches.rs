//! The agent watches its own node, and that node's pods.

use std::fmt;

use holdfast_codec::{collection_path, from_api};
use holdfast_kube::list::{ListWatchError, list};
use holdfast_kube::watch::{Change, Need, WatchHandler, follow};
use holdfast_model::{Kind, Name, Object};
use holdfast_node::agent::{BoundPod, Input, NodeStatus, ObservedNode};
use kube::Client;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::mpsc::Sender;

/// The watch on this node's Node object, or on its pods.
struct NodeWatch {
    kind: Kind,
    node: Name,
    inputs: Sender<Input>,
}

pub(super) fn start(client: &Client, node: &Name, inputs: &Sender<Input>) {
    for kind in [Kind::Node, Kind::Pod] {
        let handler = NodeWatch { kind, node: node.clone(), inputs: inputs.clone() };
        tokio::spawn(follow(client.clone(), handler, Need::Required));
    }
}

fn bound_pod(object: Value) -> Option<BoundPod> {
    let (Object::Pod(pod), _) = from_api(Kind::Pod, &object) else { return None };
    Some(BoundPod::new(pod, &object))
}

fn observed_node(object: Value) -> Option<Box<ObservedNode>> {
    let (Object::Node(node), _) = from_api(Kind::Node, &object) else { return None };
    let status = NodeStatus::deserialize(&object["status"]).unwrap_or_default();
    let pod_networks = Vec::deserialize(&object["spec"]["podCIDRs"]).unwrap_or_default();
    Some(ObservedNode { node, status, pod_networks }.into())
}

impl fmt::Display for NodeWatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind.plural())
    }
}

impl WatchHandler for NodeWatch {
    type Item = Value;

    fn requests(&self) -> kube::core::Request {
        kube::core::Request::new(collection_path(self.kind, ""))
    }

    fn field_selector(&self) -> Option<String> {
        let field = if self.kind == Kind::Pod { "spec.nodeName" } else { "metadata.name" };
        Some(format!("{field}={}", self.node))
    }

    async fn list(&mut self, client: &Client) -> Result<String, ListWatchError> {
        let (requests, fields) = (self.requests(), self.field_selector());
        let (input, version) = if self.kind == Kind::Pod {
            let (pods, version) = list(client, &requests, fields, bound_pod).await?;
            (Input::Pods(pods.into_iter().flatten().collect()), version)
        } else {
            let (mut nodes, version) = list(client, &requests, fields, observed_node).await?;
            (Input::Node(nodes.pop().flatten()), version)
        };
        self.inputs.send(input).await.ok();
        Ok(version)
    }

    async fn take(&mut self, change: Change, object: Value) {
        let is_deleted = change == Change::Deleted;
        let input = match self.kind {
            Kind::Pod if is_deleted => object["metadata"]["uid"].as_str().map(Name::from).map(Input::PodGone),
            Kind::Pod => bound_pod(object).map(|pod| Input::Pod(pod.into())),
            _ => Some(Input::Node(if is_deleted { None } else { observed_node(object) })),
        };
        if let Some(input) = input {
            self.inputs.send(input).await.ok();
        }
    }

    /// Pods go on as they are while the API cannot be seen.
    async fn tell(&self, _: fn(Kind) -> holdfast_protocol::Input) {}

    fn is_closed(&self) -> bool {
        self.inputs.is_closed()
    }
}
