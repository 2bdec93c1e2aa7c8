//! Keeps the webhook configurations pointing at this server and trusting its self-signed certificate.

use std::time::Duration;

use holdfast_codec::{Call, Method};
use holdfast_kube::call::perform;
use holdfast_kube::clock::now;
use holdfast_kube::{Error, describe, failed, status_of};
use holdfast_model::text::printable;
use holdfast_model::{Name, backoff};
use http::{StatusCode, Uri};
use k8s_openapi::ByteString;
use kube::Client;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};

use super::keyring::Keyring;

const REFRESH_EVERY: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(250);

/// How the API server reaches the webhook. A Service is reached on the port that we listen on.
#[derive(Clone, Debug)]
pub enum Route {
    Service { namespace: Name, name: Name },
    Url(Uri),
}

impl Route {
    /// Accepts only the URLs that the API server accepts.
    pub fn parse_url(text: &str) -> Result<Self, &'static str> {
        let is_plain = |url: &Uri| url.scheme_str() == Some("https") && !text.contains(['@', '?', '#']);
        let url = text.parse().ok().filter(is_plain);
        url.map(Self::Url).ok_or("expected an https URL with no user or query, such as https://10.0.0.7:9443")
    }

    fn host(&self) -> String {
        match self {
            Self::Service { namespace, name } => format!("{name}.{namespace}.svc"),
            Self::Url(url) => url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned(),
        }
    }

    /// The fields that holdfast sets, with the chart's values. Selectors are left to the administrator.
    fn webhook(&self, hook: Hook, port: u16, bundle: String) -> Value {
        let (path, resource, mut webhook) = match hook {
            Hook::Sizing => {
                ("/pods", "pods", json!({"sideEffects": "None", "reinvocationPolicy": "IfNeeded"}))
            }
            Hook::Evictions => ("/evictions", "pods/eviction", json!({"sideEffects": "NoneOnDryRun"})),
        };
        webhook["name"] = hook.name().into();
        let (service, url) = match self {
            Self::Service { namespace, name } => {
                (json!({"namespace": namespace, "name": name, "port": port, "path": path}), None)
            }
            Self::Url(url) => (Value::Null, Some(url.to_string())),
        };
        webhook["clientConfig"] =
            json!({"service": service, "url": url, "caBundle": ByteString(bundle.into_bytes())});
        webhook["rules"] = json!([{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource], "scope": "Namespaced"}]);
        webhook["failurePolicy"] = "Ignore".into();
        webhook["timeoutSeconds"] = 5.into();
        webhook["admissionReviewVersions"] = json!(["v1"]);
        webhook
    }
}

/// One of holdfast's admission webhooks.
#[derive(Clone, Copy)]
pub(super) enum Hook {
    Sizing,
    Evictions,
}

impl Hook {
    fn name(self) -> &'static str {
        match self {
            Self::Sizing => "vpa.holdfast.dev",
            Self::Evictions => "evictions.holdfast.dev",
        }
    }

    /// The kind and name of its webhook configuration.
    fn configuration(self) -> (&'static str, &'static str) {
        match self {
            Self::Sizing => ("MutatingWebhookConfiguration", "holdfast-vpa"),
            Self::Evictions => ("ValidatingWebhookConfiguration", "holdfast-evictions"),
        }
    }
}

/// Rotates the certificate, and reconciles the webhook configurations.
pub(super) struct Registrar {
    route: Route,
    hooks: Vec<Hook>,
    keyring: Keyring,
    pub(super) acceptor: watch::Sender<TlsAcceptor>,
}

impl Registrar {
    pub(super) fn new(route: Route, hooks: Vec<Hook>) -> Result<Self, Error> {
        let keyring = Keyring::new(route.host(), now()).map_err(cannot_make)?;
        Ok(Self { route, hooks, acceptor: watch::Sender::new(keyring.acceptor()?), keyring })
    }

    /// Calls `on_trusted` each time that it has found or put our certificate in the configurations.
    pub(super) async fn keep_registered(mut self, client: Client, port: u16, on_trusted: impl Fn()) {
        let mut failures = 0_u32;
        loop {
            match self.refresh(&client, port).await {
                Ok(()) => {
                    failures = 0;
                    on_trusted();
                    sleep(REFRESH_EVERY).await;
                }
                Err(error) => {
                    failures = failures.saturating_add(1);
                    if failures.is_power_of_two() {
                        warn!("{}; trying again", printable(error));
                    }
                    sleep(backoff(failures, FIRST_RETRY, REFRESH_EVERY)).await;
                }
            }
        }
    }

    async fn refresh(&mut self, client: &Client, port: u16) -> Result<(), Error> {
        self.keyring.renew(now()).map_err(cannot_make)?;
        for hook in &self.hooks {
            let (kind, name) = hook.configuration();
            let published = self.publish(client, *hook, port).await;
            published.map_err(|error| failed(format!("register the {kind} {name}"), describe(&error)))?;
        }
        if self.keyring.on_trusted(now()) {
            self.acceptor.send_replace(self.keyring.acceptor()?);
            info!("the webhook has renewed its certificate");
        }
        Ok(())
    }

    async fn publish(&self, client: &Client, hook: Hook, port: u16) -> kube::Result<()> {
        let (kind, name) = hook.configuration();
        let collection = format!("/apis/admissionregistration.k8s.io/v1/{}s", kind.to_lowercase());
        let path = format!("{collection}/{name}");
        let get = Call { method: Method::Get, path: path.clone(), body: None };
        let stored = match perform(client, get).await {
            Ok(text) => serde_json::from_str(&text).map_err(kube::Error::SerdeError)?,
            Err(error) if status_of(&error) == Some(StatusCode::NOT_FOUND) => Value::Null,
            Err(error) => return Err(error),
        };
        let mut webhooks = stored["webhooks"].as_array().into_iter().flatten();
        let current = webhooks.find(|webhook| webhook["name"] == hook.name()).unwrap_or(&Value::Null);
        let bundle = ByteString::deserialize(&current["clientConfig"]["caBundle"]).unwrap_or_default();
        let wanted =
            self.route.webhook(hook, port, self.keyring.added_to(&String::from_utf8_lossy(&bundle.0), now()));
        if includes(current, &wanted) {
            return Ok(());
        }
        // The resourceVersion keeps this write from dropping a certificate that another process just added.
        let body = Some(json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": kind,
            "metadata": {"name": name, "resourceVersion": stored["metadata"]["resourceVersion"]},
            "webhooks": [wanted],
        }));
        let call = match stored {
            Value::Null => Call { method: Method::Post, path: collection, body },
            _ => Call { method: Method::StrategicMergePatch, path, body },
        };
        perform(client, call).await?;
        info!("registered the {kind} {name}");
        Ok(())
    }
}

fn cannot_make(error: rcgen::Error) -> Error {
    failed("make a certificate for the webhook", error)
}

fn includes(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Object(fields) => fields.iter().all(|(key, value)| includes(&whole[key], value)),
        _ => whole == part,
    }
}
