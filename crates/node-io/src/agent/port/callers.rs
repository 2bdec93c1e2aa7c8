//! Who calls, and whether they may. A cluster's authority signs for every node and user, so its signature is not enough.

use std::time::Duration;

use holdfast_codec::{Call, Method};
use holdfast_kube::call::perform;
use holdfast_kube::describe;
use holdfast_model::{Map, Name};
use http::StatusCode;
use kube::Client;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::Instant;
use x509_parser::prelude::AttributeTypeAndValue;

use super::{HttpError, internal_error};

/// As in the kubelet, a right that is taken away lasts this much longer.
const CACHE_TTL: Duration = Duration::from_secs(5 * 60);

/// The user and the groups that a client certificate names.
pub(super) struct Caller {
    user: String,
    groups: Vec<String>,
}

impl Caller {
    /// Reads a certificate as the API server does.
    pub(super) fn of(certificate: &[u8]) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
        let subject = certificate.subject();
        let text = |attribute: &AttributeTypeAndValue<'_>| attribute.as_str().ok().map(str::to_owned);
        let groups = subject.iter_organization().filter_map(text).chain(["system:authenticated".to_owned()]);
        Some(Self { user: subject.iter_common_name().last().and_then(text)?, groups: groups.collect() })
    }
}

/// Asks the API server whether a caller may use the port, and caches each permission.
pub(super) struct Authorizer {
    client: Client,
    node: Name,
    /// When each permission was granted, by the text of its review.
    granted: Mutex<Map<String, Instant>>,
}

impl Authorizer {
    pub(super) fn new(client: Client, node: Name) -> Self {
        Self { client, node, granted: Mutex::default() }
    }

    pub(super) async fn check(
        &self,
        caller: &Caller,
        verb: &str,
        subresource: &str,
    ) -> Result<(), HttpError> {
        let Caller { user, groups } = caller;
        let attributes = json!({"version": "v1", "resource": "nodes", "subresource": subresource, "name": self.node, "verb": verb});
        let spec = json!({"user": user, "groups": groups, "resourceAttributes": attributes});
        let question = spec.to_string();
        if self.granted.lock().await.get(&question).is_some_and(|at| at.elapsed() < CACHE_TTL) {
            return Ok(());
        }
        let body =
            json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec});
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews".to_owned();
        let review = perform(&self.client, Call { method: Method::Post, path, body: Some(body) }).await;
        let review = review.map_err(|error| {
            internal_error(format!("cannot tell whether this is allowed: {}", describe(&error)))
        })?;
        if serde_json::from_str::<Value>(&review).map_err(internal_error)?["status"]["allowed"] != true {
            let request = format!("user={user}, verb={verb}, resource=nodes, subresource={subresource}");
            return Err((StatusCode::FORBIDDEN, format!("Forbidden ({request})")));
        }
        let mut granted = self.granted.lock().await;
        granted.retain(|_, at| at.elapsed() < CACHE_TTL);
        granted.insert(question, Instant::now());
        Ok(())
    }
}
