//! The guard's calls on the API. It watches nothing, so thousands of idle guards cost the server nothing.

use std::collections::BTreeMap;

use holdfast_codec::{Call, Method, TrimmedJson, collection_path, from_api, request_call};
use holdfast_kube::call::perform;
use holdfast_kube::list::{ListWatchError, list_pages, read_page};
use holdfast_kube::{describe, status_of};
use holdfast_model::text::printable;
use holdfast_model::{Kind, Name, Object, Reference, Set, Time};
use holdfast_node::PodUid;
use holdfast_node::guard::{Answer, Ask, TaintLease, TaintLeases};
use holdfast_protocol::{Request, RequestId};
use http::StatusCode;
use kube::Client;
use kube::core::params::ListParams;
use serde::Deserialize;
use serde_json::json;

use super::Setup;
use crate::error::Error;

const LEASE_PREFIX: &str = "holdfast-guard-";
const LEASE_LABEL: &str = "holdfast.dev/guard-place";
/// The label's value is the version of the format.
const LEASE_VERSION: &str = "v1";
/// On a mirror pod: the UID that the kubelet and the runtime know its static pod by.
const MIRROR: &str = "kubernetes.io/config.mirror";

/// The guard's client for the API server.
#[derive(Clone)]
pub(super) struct Api {
    pub(super) client: Client,
    node: Name,
    namespace: Name,
    boot_id: Name,
}

/// An item of a list of metadata.
#[derive(Deserialize)]
struct Item {
    metadata: Metadata,
}

/// The fields of an object's metadata, or of an owner reference, that the guard reads.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    annotations: BTreeMap<String, String>,
    owner_references: Vec<Metadata>,
}

impl Api {
    pub(super) async fn connect(setup: &Setup) -> Result<Self, Error> {
        let Setup { machine, node, access, namespace, .. } = setup;
        let (client, _) = access.connect().await?;
        Ok(Self { client, node: node.clone(), namespace: namespace.clone(), boot_id: machine.boot_id()? })
    }

    pub(super) async fn ask(&self, ask: Ask, now: Time) -> Result<Answer, Name> {
        match ask {
            Ask::Node => self.node().await,
            Ask::Pods => self.pods().await.map(Answer::Pods),
            Ask::Leases => self.leases().await.map(Answer::Leases),
            Ask::Write(target, action) => {
                let call = request_call(&Request { id: RequestId(0), target, action }, now);
                self.write("change the node", call).await
            }
            Ask::Claim(number, node) => self.write("create a Lease", self.claim(number, &node, now)).await,
            Ask::Release(TaintLease { number, uid, .. }) => {
                let path =
                    format!("{}/{LEASE_PREFIX}{number}", collection_path(Kind::Lease, &self.namespace));
                let body =
                    json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": uid}});
                self.write("delete a Lease", Call { method: Method::Delete, path, body: Some(body) }).await
            }
        }
    }

    /// Under a wrong name the guard would taint another node, and take this one's pods for gone.
    pub(super) async fn node(&self) -> Result<Answer, Name> {
        let name = &self.node;
        let failed = |why: String| Name::from(printable(format_args!("cannot read node {name}: {why}")));
        let path = format!("{}/{name}", collection_path(Kind::Node, ""));
        let text = perform(&self.client, Call { method: Method::Get, path, body: None }).await;
        let text = text.map_err(|error| match status_of(&error) {
            Some(StatusCode::NOT_FOUND) => failed("there is none of that name; see --node-name".to_owned()),
            _ => failed(describe(&error)),
        })?;
        let TrimmedJson(node) = serde_json::from_str(&text).map_err(|error| failed(error.to_string()))?;
        let boot_id = node["status"]["nodeInfo"]["bootID"].as_str().unwrap_or_default();
        match from_api(Kind::Node, &node).0 {
            Object::Node(node) if boot_id.is_empty() || boot_id == self.boot_id => Ok(Answer::Node(node)),
            _ => Err(failed(format!(
                "its boot id is {boot_id}, and this machine's is {}. Either its kubelet has not reported since \
                 a reboot, or it is another machine; see --node-name",
                self.boot_id
            ))),
        }
    }

    pub(super) async fn pods(&self) -> Result<Set<PodUid>, Name> {
        let on_node = ListParams::default().fields(&format!("spec.nodeName={}", self.node));
        let pods = self.list(Kind::Pod, "", on_node).await?;
        let uids = |mut pod: Metadata| [Some(pod.uid), pod.annotations.remove(MIRROR)];
        Ok(pods.into_iter().flat_map(uids).flatten().map(PodUid::from).collect())
    }

    async fn leases(&self) -> Result<TaintLeases, Name> {
        let leases =
            self.list(Kind::Lease, &self.namespace, ListParams::default().labels(LEASE_LABEL)).await?;
        let lease = |lease: Metadata| {
            let number = lease.name.strip_prefix(LEASE_PREFIX)?.parse().ok()?;
            let holder = lease.owner_references.first().map(|node| node.uid.as_str()).unwrap_or_default();
            Some(TaintLease { number, holder: holder.into(), uid: lease.uid.into() })
        };
        Ok(TaintLeases {
            taken: leases.into_iter().filter_map(lease).collect(),
            nodes: self.count_nodes().await?,
        })
    }

    /// A page of one says how many more there are, as a rule.
    async fn count_nodes(&self) -> Result<usize, Name> {
        let requests = kube::core::Request::new(collection_path(Kind::Node, ""));
        let (first, mut count) = (ListParams::default().limit(1), 0);
        let page =
            async { read_page(&self.client, requests.list_metadata(&first)?, |_: Item| count += 1).await };
        Ok(match page.await.map_err(cannot_list(Kind::Node))?.remaining_item_count {
            Some(more) => count + more,
            None => self.list(Kind::Node, "", ListParams::default()).await?.len(),
        })
    }

    /// The node owns it, so it is collected with the node.
    fn claim(&self, number: usize, node: &Reference, now: Time) -> Call {
        let name = node.key.name.as_str();
        let lease = json!({
            "apiVersion": Kind::Lease.api_version(),
            "kind": Kind::Lease.name(),
            "metadata": {
                "name": format!("{LEASE_PREFIX}{number}"),
                "labels": {LEASE_LABEL: LEASE_VERSION},
                "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": node.uid}],
            },
            "spec": {"holderIdentity": name, "acquireTime": format!("{:.6}", now.timestamp())},
        });
        Call { method: Method::Post, path: collection_path(Kind::Lease, &self.namespace), body: Some(lease) }
    }

    async fn write(&self, what: &str, call: Call) -> Result<Answer, Name> {
        let is_create = call.method == Method::Post;
        let Err(error) = perform(&self.client, call).await else { return Ok(Answer::Done) };
        match status_of(&error) {
            Some(StatusCode::CONFLICT) => Ok(Answer::Outdated),
            Some(StatusCode::NOT_FOUND) if !is_create => Ok(Answer::Outdated),
            _ => Err(format!("cannot {what}: {}", describe(&error)).into()),
        }
    }

    async fn list(&self, kind: Kind, namespace: &str, selectors: ListParams) -> Result<Vec<Metadata>, Name> {
        let requests = kube::core::Request::new(collection_path(kind, namespace));
        let request = |params: &ListParams| requests.list_metadata(params);
        let listed = list_pages(&self.client, request, selectors, |item: Item| item.metadata).await;
        Ok(listed.map_err(cannot_list(kind))?.0)
    }
}

fn cannot_list(kind: Kind) -> impl FnOnce(ListWatchError) -> Name {
    move |cause| format!("cannot list {}: {cause}", kind.plural()).into()
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use kube::client::Body;
    use serde_json::Value;

    use super::*;

    #[tokio::test]
    async fn the_lease_of_an_earlier_release_still_holds_its_place() {
        let stored = include_str!("../../../../tests/stored/v1/guard-lease.json");
        let mut lease: Value = serde_json::from_str(stored).unwrap();
        lease["metadata"]["uid"] = "uid-of-the-lease".into();
        let server = tower::service_fn(move |request: http::Request<Body>| {
            let query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
            let is_selected = query
                .filter(|(key, _)| key == "labelSelector")
                .any(|(_, label)| lease["metadata"]["labels"][&*label].is_string());
            let items = if is_selected { vec![&lease] } else { Vec::new() };
            let list = json!({"metadata": {}, "items": items}).to_string();
            std::future::ready(Ok::<_, Infallible>(http::Response::new(Body::from(list.into_bytes()))))
        });
        let client = Client::new(server, "default");
        let api = Api { client, node: "n2".into(), namespace: "kube-system".into(), boot_id: "".into() };

        let lease = TaintLease { number: 3, holder: "uid-of-n1".into(), uid: "uid-of-the-lease".into() };
        assert_eq!(api.leases().await.unwrap().taken, [lease]);
    }
}
