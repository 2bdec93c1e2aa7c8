//! Logs the agent's notes, and records them as Events. A repeat raises the count of the first.

use holdfast_codec::{Call, Method, rfc3339};
use holdfast_kube::call::perform;
use holdfast_kube::{describe, status_of};
use holdfast_model::text::{clipped, printable};
use holdfast_model::{Name, Time, well_known};
use holdfast_node::agent::Note;
use http::StatusCode;
use kube::Client;
use serde_json::json;
use tokio::sync::mpsc::{self, Sender};
use tracing::{info, warn};

/// Events beyond these are only logged.
const BACKLOG: usize = 1024;
const LONGEST_MESSAGE: usize = 1024;
const REPORTER: &str = "holdfast.dev/node-agent";

pub(super) struct Recorder(Sender<(Note, Time)>);

impl Recorder {
    pub(super) fn start(client: Client, node: Name) -> Self {
        let (sender, mut backlog) = mpsc::channel(BACKLOG);
        tokio::spawn(async move {
            let mut failures = 0_u64;
            while let Some((note, at)) = backlog.recv().await {
                let Err(error) = record(&client, &node, &note, at).await else { continue };
                failures += 1;
                if failures.is_power_of_two() {
                    warn!("could not record an event ({failures} so far): {}", describe(&error));
                }
            }
        });
        Self(sender)
    }

    pub(super) fn record(&self, note: Note, now: Time) {
        let line = printable(format_args!(
            "{} {}: {:?}: {}",
            note.about.kind, note.about.key, note.happening, note.message
        ));
        if note.happening.is_warning() {
            warn!("{line}")
        } else {
            info!("{line}")
        }
        self.0.try_send((note, now)).ok();
    }
}

/// In the core API, which is the one that nodes may write to.
async fn record(client: &Client, node: &str, note: &Note, at: Time) -> kube::Result<String> {
    let Note { about, happening, message, series, count, first } = note;
    let namespace =
        if about.key.namespace.is_empty() { well_known::DEFAULT_NAMESPACE } else { &about.key.namespace };
    let (path, name) = (
        format!("/api/v1/namespaces/{namespace}/events"),
        format!("{}.{series:016x}", clipped(&about.key.name, 200)),
    );
    let body = Some(json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": name},
        "involvedObject": {"apiVersion": "v1", "kind": about.kind.name(), "namespace": about.key.namespace, "name": about.key.name, "uid": about.uid},
        "type": if happening.is_warning() { "Warning" } else { "Normal" },
        "reason": format!("{happening:?}"),
        "message": clipped(message, LONGEST_MESSAGE),
        "source": {"component": REPORTER, "host": node},
        "reportingComponent": REPORTER,
        "reportingInstance": node,
        "count": count,
        "firstTimestamp": rfc3339(*first),
        "lastTimestamp": rfc3339(at),
    }));
    if *count > 1 {
        match perform(
            client,
            Call { method: Method::MergePatch, path: format!("{path}/{name}"), body: body.clone() },
        )
        .await
        {
            Err(error) if status_of(&error) == Some(StatusCode::NOT_FOUND) => {}
            patched => return patched,
        }
    }
    perform(client, Call { method: Method::Post, path, body }).await
}
