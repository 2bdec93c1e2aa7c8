//! The guard's calls on the API. It watches nothing, so thousands of idle guards cost the server nothing.

use std::collections::BTreeMap;

use holdfast_codec::{Call, Method, TrimmedJson, collection_path, event_call, from_api, request_call};
use holdfast_kube::call::perform;
use holdfast_kube::list::{ListWatchError as Break, PAGE_TIMEOUT};
use holdfast_kube::{describe, status_of};
use holdfast_model::text::printable;
use holdfast_model::{Kind, Name, Object, Reference, Set, Time, Uid};
use holdfast_node::guard::{Answer, Ask, Place, Places};
use holdfast_protocol::{Event, Request, RequestId};
use http::StatusCode;
use kube::Client;
use kube::core::params::ListParams;
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;
use tracing::warn;

use super::Setup;
use crate::error::Error;

const PLACE_PREFIX: &str = "holdfast-guard-";
const PLACE_LABEL: &str = "holdfast.dev/guard-place";
/// The label's value is the version of the format.
const PLACE_VERSION: &str = "v1";
/// On a mirror pod: the UID that the kubelet and the runtime know its static pod by.
const MIRROR: &str = "kubernetes.io/config.mirror";

pub(super) struct Api {
    client: Client,
    node: Name,
    namespace: Name,
    boot_id: Name,
}

#[derive(Deserialize)]
struct Page {
    metadata: PageMetadata,
    items: Option<Vec<Item>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMetadata {
    r#continue: Option<String>,
    remaining_item_count: Option<usize>,
}

#[derive(Deserialize)]
struct Item {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    annotations: BTreeMap<String, String>,
    owner_references: Vec<Metadata>,
}

impl Api {
    pub(super) async fn connect(
        Setup { machine, node, access, namespace, .. }: &Setup,
    ) -> Result<Self, Error> {
        let (client, _) = access.connect().await?;
        Ok(Self { client, node: node.clone(), namespace: namespace.clone(), boot_id: machine.boot_id()? })
    }

    pub(super) async fn ask(&self, ask: Ask, now: Time) -> Result<Answer, Name> {
        match ask {
            Ask::Node => self.node().await,
            Ask::Pods => self.pods().await.map(Answer::Pods),
            Ask::Places => self.places().await.map(Answer::Places),
            Ask::Write(target, action) => {
                let call = request_call(&Request { id: RequestId(0), target, action }, now);
                self.write("change the node", call).await
            }
            Ask::Claim(number, node) => self.write("create a Lease", self.claim(number, &node, now)).await,
            Ask::Release(Place { number, uid, .. }) => {
                let path = format!("{}/{PLACE_PREFIX}{number}", self.leases());
                let body = json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": uid.as_str()}});
                self.write("delete a Lease", Call { method: Method::Delete, path, body: Some(body) }).await
            }
        }
    }

    pub(super) fn record(&self, event: &Event, now: Time) {
        let (client, call) = (self.client.clone(), event_call(event, "", now));
        tokio::spawn(async move {
            if let Err(error) = perform(&client, call).await {
                warn!("could not record an event: {}", describe(&error));
            }
        });
    }

    /// Under a wrong name the guard would taint another node, and take this one's pods for gone.
    pub(super) async fn node(&self) -> Result<Answer, Name> {
        let failed =
            |why: String| Name::from(printable(format_args!("cannot read node {}: {why}", self.node)));
        let path = format!("{}/{}", collection_path(Kind::Node, ""), self.node);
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

    pub(super) async fn pods(&self) -> Result<Set<Uid>, Name> {
        let on_node = ListParams::default().fields(&format!("spec.nodeName={}", self.node));
        let pods =
            self.list(collection_path(Kind::Pod, ""), on_node).await.map_err(cannot_list(Kind::Pod))?;
        let uids = |mut pod: Metadata| [Some(pod.uid), pod.annotations.remove(MIRROR)];
        Ok(pods.into_iter().flat_map(uids).flatten().map(Uid::from).collect())
    }

    async fn places(&self) -> Result<Places, Name> {
        let labelled = ListParams::default().labels(PLACE_LABEL);
        let leases = self.list(self.leases(), labelled).await.map_err(cannot_list(Kind::Lease))?;
        let place = |lease: Metadata| {
            let number = lease.name.strip_prefix(PLACE_PREFIX)?.parse().ok()?;
            let holder = lease.owner_references.first().map(|node| node.uid.as_str()).unwrap_or_default();
            Some(Place { number, holder: holder.into(), uid: lease.uid.into() })
        };
        let nodes = self.count_nodes().await.map_err(cannot_list(Kind::Node))?;
        Ok(Places { taken: leases.into_iter().filter_map(place).collect(), nodes })
    }

    /// A page of one says how many more there are, as a rule.
    async fn count_nodes(&self) -> Result<usize, Break> {
        let path = collection_path(Kind::Node, "");
        let Page { metadata, items } = self.page(&path, &ListParams::default().limit(1)).await?;
        Ok(match metadata.remaining_item_count {
            Some(more) => items.map_or(0, |first| first.len()) + more,
            None => self.list(path, ListParams::default()).await?.len(),
        })
    }

    /// The node owns it, so it is collected with the node.
    fn claim(&self, number: usize, node: &Reference, now: Time) -> Call {
        let name = node.key.name.as_str();
        let lease = json!({
            "apiVersion": Kind::Lease.api_version(),
            "kind": Kind::Lease.name(),
            "metadata": {
                "name": format!("{PLACE_PREFIX}{number}"),
                "labels": {PLACE_LABEL: PLACE_VERSION},
                "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": node.uid.as_str()}],
            },
            "spec": {"holderIdentity": name, "acquireTime": format!("{:.6}", now.timestamp())},
        });
        Call { method: Method::Post, path: self.leases(), body: Some(lease) }
    }

    fn leases(&self) -> String {
        collection_path(Kind::Lease, &self.namespace)
    }

    async fn write(&self, what: &str, call: Call) -> Result<Answer, Name> {
        let is_create = call.method == Method::Post;
        match perform(&self.client, call).await {
            Ok(_) => Ok(Answer::Done),
            Err(error) => match status_of(&error) {
                Some(StatusCode::CONFLICT) => Ok(Answer::Outdated),
                Some(StatusCode::NOT_FOUND) if !is_create => Ok(Answer::Outdated),
                _ => Err(format!("cannot {what}: {}", describe(&error)).into()),
            },
        }
    }

    async fn list(&self, path: String, selectors: ListParams) -> Result<Vec<Metadata>, Break> {
        // Small pages keep the guard small.
        let (mut all, mut params) = (Vec::new(), selectors.limit(200));
        loop {
            let Page { metadata, items } = self.page(&path, &params).await?;
            all.extend(items.into_iter().flatten().map(|item| item.metadata));
            params.continue_token = metadata.r#continue.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(all);
            }
        }
    }

    async fn page(&self, path: &str, params: &ListParams) -> Result<Page, Break> {
        let request = kube::core::Request::new(path).list_metadata(params)?;
        Ok(serde_json::from_str(&timeout(PAGE_TIMEOUT, self.client.request_text(request)).await??)?)
    }
}

fn cannot_list(kind: Kind) -> impl FnOnce(Break) -> Name {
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

        let place = Place { number: 3, holder: "uid-of-n1".into(), uid: "uid-of-the-lease".into() };
        assert_eq!(api.places().await.unwrap().taken, [place]);
    }
}
