//! Logs the agent's Events, and records them in the API. A repeat raises the count of the first.

use holdfast_codec::{Call, Method, rfc3339};
use holdfast_kube::call::perform;
use holdfast_kube::events::EventRecorder;
use holdfast_model::text::{clipped, printable};
use holdfast_model::{Name, Time, well_known};
use holdfast_node::agent::Event;
use kube::Client;
use serde_json::json;

use tracing::{info, warn};

use super::api::patch_or_create;

/// Events beyond these are only logged.
const BACKLOG: usize = 1024;
const MAX_MESSAGE: usize = 1024;
const REPORTER: &str = "holdfast.dev/node-agent";

/// Logs Events, and sends them to the API server in the background.
pub(super) struct EventLog(EventRecorder<(Event, Time)>);

impl EventLog {
    pub(super) fn start(client: Client, node: Name) -> Self {
        // One at a time, so that a repeat finds the Event whose count it raises.
        Self(EventRecorder::start(BACKLOG, 1, move |(event, at)| {
            let (client, node) = (client.clone(), node.clone());
            async move { record(&client, &node, &event, at).await }
        }))
    }

    pub(super) fn record(&self, event: Event, now: Time) {
        let Event { about, reason, message, .. } = &event;
        let line = printable(format_args!("{} {}: {reason:?}: {message}", about.kind, about.key));
        if reason.is_warning() {
            warn!("{line}")
        } else {
            info!("{line}")
        }
        self.0.record((event, now));
    }
}

/// Writes to the core API, because nodes may not write to `events.k8s.io`.
async fn record(client: &Client, node: &str, event: &Event, at: Time) -> kube::Result<String> {
    let Event { about, reason, message, series, count, first } = event;
    let namespace = &about.key.namespace;
    let namespace = if namespace.is_empty() { well_known::DEFAULT_NAMESPACE } else { namespace };
    let path = format!("/api/v1/namespaces/{namespace}/events");
    let name = format!("{}.{series:016x}", clipped(&about.key.name, 200));
    let body = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": name},
        "involvedObject": {"apiVersion": "v1", "kind": about.kind.name(), "namespace": about.key.namespace, "name": about.key.name, "uid": about.uid},
        "type": if reason.is_warning() { "Warning" } else { "Normal" },
        "reason": format!("{reason:?}"),
        "message": clipped(message, MAX_MESSAGE),
        "source": {"component": REPORTER, "host": node},
        "reportingComponent": REPORTER,
        "reportingInstance": node,
        "count": count,
        "firstTimestamp": rfc3339(*first),
        "lastTimestamp": rfc3339(at),
    });
    if *count > 1 {
        return patch_or_create(client, path, &name, body).await;
    }
    perform(client, Call { method: Method::Post, path, body: Some(body) }).await
}
