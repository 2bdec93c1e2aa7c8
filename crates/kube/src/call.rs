//! Performs one API call, with a deadline and no retry.

use std::time::Duration;

use holdfast_codec::{Call, Method};
use holdfast_protocol::REQUEST_TIMEOUT;
use kube::Client;
use tokio::time::timeout;

pub async fn perform(client: &Client, call: Call) -> kube::Result<String> {
    perform_within(client, call, REQUEST_TIMEOUT).await
}

pub async fn perform_within(client: &Client, call: Call, time: Duration) -> kube::Result<String> {
    let Call { method, path, body } = call;
    let (verb, content_type) = match method {
        Method::Get => (http::Method::GET, "application/json"),
        Method::Post | Method::DryRun => (http::Method::POST, "application/json"),
        Method::Delete => (http::Method::DELETE, "application/json"),
        Method::MergePatch => (http::Method::PATCH, "application/merge-patch+json"),
        Method::JsonPatch => (http::Method::PATCH, "application/json-patch+json"),
        Method::StrategicMergePatch => (http::Method::PATCH, "application/strategic-merge-patch+json"),
    };
    let dry_run = if method == Method::DryRun { "&dryRun=All" } else { "" };
    let separator = if path.contains('?') { '&' } else { '?' };
    // The server gets the same timeout, so the request cannot take effect long after the client gave up.
    let request = http::Request::builder()
        .method(verb)
        .uri(format!("{path}{separator}timeout={}ms{dry_run}", time.as_millis()))
        .header(http::header::CONTENT_TYPE, content_type)
        .body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default())
        .map_err(kube::Error::HttpError)?;
    timeout(time, client.request_text(request)).await.map_err(|late| kube::Error::Service(late.into()))?
}
