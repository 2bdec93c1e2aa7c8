//! Fetches what pods are made from.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use holdfast_codec::{Call, Method, collection_path, parse_rfc3339};
use holdfast_kube::clock::now;
use holdfast_kube::watch::FORBIDDEN_THRESHOLD as REFUSALS_TO_BELIEVE;
use holdfast_kube::{call as write, describe, status_of};
use holdfast_model::{Key, Kind, Name};
use holdfast_node::agent::{Data, Service, Source};
use http::StatusCode;
use kube::Client;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::escaped;

/// The Node authorizer learns of a new pod from a watch of its own, which may be behind ours.
const AUTHORIZER_LAG: Duration = Duration::from_millis(300);

type Texts = BTreeMap<String, String>;

/// What is read of any of them.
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

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "clusterIP")]
    cluster_ip: String,
    ports: Vec<holdfast_node::agent::ServicePort>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    token: String,
    expiration_timestamp: String,
}

fn call_for(source: &Source) -> Call {
    let path = |plural: &str, Key { namespace, name }: &Key| {
        format!("/api/v1/namespaces/{namespace}/{plural}/{}", escaped(name))
    };
    let get = |path| Call { method: Method::Get, path, body: None };
    match source {
        Source::ConfigMap(key) => get(path("configmaps", key)),
        Source::Secret(key) => get(path("secrets", key)),
        Source::RuntimeClass(name) => {
            get(format!("{}/{}", collection_path(Kind::RuntimeClass, ""), escaped(name)))
        }
        Source::Services { namespace, name } => {
            let only =
                name.as_ref().map(|own| format!("&fieldSelector=metadata.name%3D{own}")).unwrap_or_default();
            // From the API server's cache.
            get(format!("{}?resourceVersion=0{only}", collection_path(Kind::Service, namespace)))
        }
        Source::Token { pod, uid, account, audience, seconds } => {
            let audiences: Value =
                Some(audience.as_str()).filter(|own| !own.is_empty()).into_iter().collect();
            let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": uid});
            let spec = json!({"audiences": audiences, "expirationSeconds": seconds, "boundObjectRef": bound});
            let body =
                json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec});
            Call {
                method: Method::Post,
                path: path("serviceaccounts", &pod.sibling(account)) + "/token",
                body: Some(body),
            }
        }
    }
}

/// `None` if there is no such object.
pub(super) async fn fetch(client: &Client, source: &Source) -> Result<Option<Data>, Name> {
    let mut refusals = 0;
    loop {
        let error = match write::perform(client, call_for(source)).await {
            // The parser's message could quote a secret.
            Ok(text) => {
                return read(source, &text).map(Some).ok_or("the API server's answer cannot be read".into());
            }
            Err(error) => error,
        };
        refusals += 1;
        match status_of(&error) {
            Some(StatusCode::NOT_FOUND) => return Ok(None),
            Some(StatusCode::FORBIDDEN) if refusals < REFUSALS_TO_BELIEVE => {
                tokio::time::sleep(AUTHORIZER_LAG).await
            }
            _ => return Err(describe(&error).into()),
        }
    }
}

fn read(source: &Source, text: &str) -> Option<Data> {
    let Object { data, binary_data, handler, items, status, .. } = serde_json::from_str(text).ok()?;
    let decoded = |all: Texts| {
        all.into_iter()
            .map(|(key, value)| Some((key, BASE64_STANDARD.decode(value).ok()?)))
            .collect::<Option<_>>()
    };
    Some(match source {
        Source::ConfigMap(_) => {
            let plain = data.into_iter().map(|(key, value)| (key, value.into_bytes())).collect();
            Data::Entries { plain, binary: decoded(binary_data)? }
        }
        Source::Secret(_) => Data::Entries { plain: decoded(data)?, binary: BTreeMap::new() },
        Source::RuntimeClass(_) => Data::Handler(handler),
        Source::Services { .. } => {
            let addressed =
                items.into_iter().filter(|own| !matches!(own.spec.cluster_ip.as_str(), "" | "None"));
            let service = |Object { metadata, spec, .. }| Service {
                name: metadata.name,
                address: spec.cluster_ip,
                ports: spec.ports,
            };
            Data::Services(addressed.map(service).collect())
        }
        Source::Token { seconds, .. } => {
            // The server may grant less than was asked for.
            let lifetime =
                parse_rfc3339(&status.expiration_timestamp)?.since(now()).min(Duration::from_secs(*seconds));
            Data::Token { token: status.token, lifetime }
        }
    })
}
