//! Fetches what pods are made from.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use holdfast_codec::{Call, Method, collection_path, parse_rfc3339};
use holdfast_kube::clock::now;
use holdfast_kube::watch::FORBIDDEN_THRESHOLD;
use holdfast_kube::{call, describe, status_of};
use holdfast_model::{Kind, Name, NamespacedName, well_known};
use holdfast_node::agent::{Data, Service, Source};
use http::StatusCode;
use kube::Client;
use serde::Deserialize;
use serde_json::json;
use tokio::time::sleep;

use super::api::escaped;

/// The Node authorizer learns of a new pod from a watch of its own, which may be behind ours.
const AUTHORIZER_LAG: Duration = Duration::from_millis(300);

type Texts = BTreeMap<String, String>;

/// The fields that are read from any of the fetched objects.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Object {
    data: Texts,
    binary_data: Texts,
    handler: String,
    items: Vec<Object>,
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

/// The `metadata` of a Service.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
}

/// The `spec` of a Service.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "clusterIP")]
    cluster_ip: String,
    ports: Vec<holdfast_node::agent::ServicePort>,
}

/// The `status` of a TokenRequest.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    token: String,
    expiration_timestamp: String,
}

fn call_for(source: &Source) -> Call {
    let path = |plural: &str, NamespacedName { namespace, name }: &NamespacedName| {
        format!("/api/v1/namespaces/{namespace}/{plural}/{}", escaped(name))
    };
    // Version 0 is served from the API server's cache.
    let services = |namespace: &str| collection_path(Kind::Service, namespace) + "?resourceVersion=0";
    let get = |path| Call { method: Method::Get, path, body: None };
    match source {
        Source::ConfigMap(key) => get(path("configmaps", key)),
        Source::Secret(key) => get(path("secrets", key)),
        Source::RuntimeClass(name) => get(collection_path(Kind::RuntimeClass, "") + "/" + &escaped(name)),
        Source::Services(namespace) => get(services(namespace)),
        Source::ApiServerService => {
            get(services(well_known::DEFAULT_NAMESPACE) + "&fieldSelector=metadata.name%3Dkubernetes")
        }
        Source::Token { pod, uid, account, audience, seconds } => {
            let audiences = if audience.is_empty() { json!([]) } else { json!([audience]) };
            let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": uid});
            let spec = json!({"audiences": audiences, "expirationSeconds": seconds, "boundObjectRef": bound});
            let body =
                json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec});
            let path = path("serviceaccounts", &pod.sibling(account)) + "/token";
            Call { method: Method::Post, path, body: Some(body) }
        }
    }
}

/// `None` if there is no such object.
pub(super) async fn fetch(client: &Client, source: &Source) -> Result<Option<Data>, Name> {
    let mut refusals = 0;
    loop {
        let error = match call::perform(client, call_for(source)).await {
            // The parser's message could quote a secret.
            Ok(text) => {
                return Ok(Some(read(source, &text).ok_or("the API server's answer cannot be read")?));
            }
            Err(error) => error,
        };
        refusals += 1;
        match status_of(&error) {
            Some(StatusCode::NOT_FOUND) => return Ok(None),
            Some(StatusCode::FORBIDDEN) if refusals < FORBIDDEN_THRESHOLD => sleep(AUTHORIZER_LAG).await,
            _ => return Err(describe(&error).into()),
        }
    }
}

fn read(source: &Source, text: &str) -> Option<Data> {
    let Object { data, binary_data, handler, items, status, .. } = serde_json::from_str(text).ok()?;
    let decode = |(key, value): (String, String)| Some((key, BASE64_STANDARD.decode(value).ok()?));
    let decoded = |all: Texts| all.into_iter().map(decode).collect::<Option<_>>();
    Some(match source {
        Source::ConfigMap(_) => {
            let plain = data.into_iter().map(|(key, value)| (key, value.into_bytes())).collect();
            Data::Entries { plain, binary: decoded(binary_data)? }
        }
        Source::Secret(_) => Data::Entries { plain: decoded(data)?, binary: BTreeMap::new() },
        Source::RuntimeClass(_) => Data::Handler(handler),
        Source::Services(_) | Source::ApiServerService => {
            let service = |Object { metadata, spec: Spec { cluster_ip: address, ports }, .. }| {
                (!matches!(address.as_str(), "" | "None")).then_some(Service {
                    name: metadata.name,
                    address,
                    ports,
                })
            };
            Data::Services(items.into_iter().filter_map(service).collect())
        }
        Source::Token { seconds, .. } => {
            // The server may grant less than was asked for.
            let granted = parse_rfc3339(&status.expiration_timestamp)?.since(now());
            Data::Token { token: status.token, lifetime: granted.min(Duration::from_secs(*seconds)) }
        }
    })
}
