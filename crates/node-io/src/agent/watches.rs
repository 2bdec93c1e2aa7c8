//! The agent watches its own node, and that node's pods.

use std::fmt;

use holdfast_codec::{collection_path, from_api};
use holdfast_kube::list::{ListWatchError as Break, list};
use holdfast_kube::watch::{Change, Need, WatchHandler as Audience, follow};
use holdfast_model::{Kind, Name, Object};
use holdfast_node::agent::{Assigned, Input, NodeStatus, Registration};
use kube::Client;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::mpsc::Sender;

struct Own {
    kind: Kind,
    node: Name,
    inputs: Sender<Input>,
}

pub(super) fn start(client: &Client, node: &Name, inputs: &Sender<Input>) {
    for kind in [Kind::Node, Kind::Pod] {
        tokio::spawn(follow(
            client.clone(),
            Own { kind, node: node.clone(), inputs: inputs.clone() },
            Need::Required,
        ));
    }
}

fn assigned(object: Value) -> Option<Assigned> {
    let (Object::Pod(pod), _) = from_api(Kind::Pod, &object) else { return None };
    Some(Assigned::new(pod, &object))
}

fn registration(object: Value) -> Option<Box<Registration>> {
    let (Object::Node(node), _) = from_api(Kind::Node, &object) else { return None };
    let status = NodeStatus::deserialize(&object["status"]).unwrap_or_default();
    let pod_networks = Vec::deserialize(&object["spec"]["podCIDRs"]).unwrap_or_default();
    Some(Registration { node, status, pod_networks }.into())
}

impl fmt::Display for Own {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind.plural())
    }
}

impl Audience for Own {
    type Item = Value;

    fn requests(&self) -> kube::core::Request {
        kube::core::Request::new(collection_path(self.kind, ""))
    }

    fn field_selector(&self) -> Option<String> {
        Some(format!(
            "{}={}",
            if self.kind == Kind::Pod { "spec.nodeName" } else { "metadata.name" },
            self.node
        ))
    }

    async fn list(&mut self, client: &Client) -> Result<String, Break> {
        let (requests, fields) = (self.requests(), self.field_selector());
        let (input, version) = if self.kind == Kind::Pod {
            let (pods, version) = list(client, &requests, fields, assigned).await?;
            (Input::Pods(pods.into_iter().flatten().collect()), version)
        } else {
            let (mut nodes, version) = list(client, &requests, fields, registration).await?;
            (Input::Node(nodes.pop().flatten()), version)
        };
        self.inputs.send(input).await.ok();
        Ok(version)
    }

    async fn take(&mut self, change: Change, object: Value) {
        let input = match (self.kind, change) {
            (Kind::Pod, Change::Deleted) => {
                object["metadata"]["uid"].as_str().map(|uid| Input::PodGone(uid.into()))
            }
            (Kind::Pod, _) => assigned(object).map(|pod| Input::Pod(pod.into())),
            _ => Some(Input::Node(registration(object).filter(|_| change != Change::Deleted))),
        };
        if let Some(input) = input {
            self.inputs.send(input).await.ok();
        }
    }

    /// Pods go on as they are while the API cannot be seen.
    async fn tell(&self, _: fn(Kind) -> holdfast_protocol::Input) {}

    fn has_left(&self) -> bool {
        self.inputs.is_closed()
    }
}
