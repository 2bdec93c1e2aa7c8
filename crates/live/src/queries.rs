//! LedgerQuery, through which `why` asks a ledger in the cluster.
//!
//! The query and its answer go through the API server, so its authentication and RBAC decide who may ask.

use std::time::Duration;

use holdfast_codec::{Call, Method};
use holdfast_kube::call::perform;
use holdfast_kube::{describe, status_of};
use holdfast_ledger::{Excerpt, Query};
use holdfast_model::text::printable;
use http::StatusCode;
use kube::Client;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::recorder::LedgerReader;

pub(crate) const COLLECTION: &str = "/apis/holdfast.dev/v1alpha1/ledgerqueries";
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_EVERY: Duration = Duration::from_millis(100);
/// The ledger deletes a query after this long, in case the client was interrupted before it could.
const KEPT_FOR: Duration = Duration::from_secs(60);

fn call_on(query: &Value, method: Method, subresource: &str, body: Option<Value>) -> Call {
    let name = query["metadata"]["name"].as_str().unwrap_or_default();
    Call { method, path: format!("{COLLECTION}/{name}{subresource}"), body }
}

async fn delete(client: &Client, query: &Value) {
    let options = json!({"preconditions": {"uid": query["metadata"]["uid"]}});
    perform(client, call_on(query, Method::Delete, "", Some(options))).await.ok();
}

pub(crate) async fn answer(client: Client, ledger: LedgerReader, query: Value) {
    if query["status"].is_null() {
        let excerpt = match Query::deserialize(&query["spec"]) {
            Ok(asked) => ledger.excerpt(asked).await,
            Err(error) => Err(error.to_string()),
        };
        let status = excerpt.map_or_else(|problem| json!({"problem": problem}), Excerpt::into_status);
        let body = json!({"metadata": {"uid": query["metadata"]["uid"]}, "status": status});
        if let Err(error) = perform(&client, call_on(&query, Method::MergePatch, "/status", Some(body))).await
            && status_of(&error) != Some(StatusCode::NOT_FOUND)
        {
            warn!("could not answer a LedgerQuery: {}", describe(&error));
        }
    }
    let query = json!({"metadata": query["metadata"]});
    sleep(KEPT_FOR).await;
    delete(&client, &query).await;
}

/// `None` if the cluster has no definition of LedgerQuery, and so no ledger to ask.
pub(crate) async fn ask(client: &Client, query: &Query) -> Option<Result<Excerpt, String>> {
    let metadata = json!({"generateName": "why-"});
    let body = json!({"apiVersion": "holdfast.dev/v1alpha1", "kind": "LedgerQuery", "metadata": metadata, "spec": query});
    // Authorisation comes before the API server looks for the kind, so a refusal would not show that it exists.
    let discovery = Call { method: Method::Get, path: "/apis/holdfast.dev/v1alpha1".to_owned(), body: None };
    let kinds = read(client, discovery).await.ok()?;
    kinds["resources"].as_array()?.iter().find(|resource| resource["kind"] == "LedgerQuery")?;
    Some(create_and_await(client, body).await)
}

async fn create_and_await(client: &Client, query: Value) -> Result<Excerpt, String> {
    let create = Call { method: Method::Post, path: COLLECTION.to_owned(), body: Some(query) };
    let created = read(client, create).await?;
    let excerpt = timeout(ANSWER_TIMEOUT, await_answer(client, &created)).await;
    delete(client, &created).await;
    excerpt.unwrap_or(Err("nothing answered; is `holdfast watch --answer-queries` running?".to_owned()))
}

async fn await_answer(client: &Client, query: &Value) -> Result<Excerpt, String> {
    loop {
        sleep(POLL_EVERY).await;
        let status = &read(client, call_on(query, Method::Get, "", None)).await?["status"];
        if let Some(problem) = status["problem"].as_str() {
            return Err(printable(problem));
        } else if !status.is_null() {
            return Excerpt::from_status(status);
        }
    }
}

async fn read(client: &Client, call: Call) -> Result<Value, String> {
    let text = perform(client, call).await.map_err(|error| describe(&error))?;
    serde_json::from_str(&text).map_err(|error| error.to_string())
}
