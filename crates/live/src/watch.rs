//! Lists one kind in pages, then watches it for good.
//!
//! kube's own watcher does not say when a broken watch is back, and the loops must know: they decide
//! nothing while blind.

use std::time::Duration;

use futures::{AsyncBufReadExt, StreamExt};
use holdfast_manifest::{collection_path, from_api};
use holdfast_model::text::printable;
use holdfast_model::{Input, Kind, Object, backoff};
use kube::Client;
use kube::core::params::{ListParams, WatchParams};
use serde::Deserialize;
use tokio::sync::mpsc::Sender;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

use crate::describe;
use crate::slim::{Metadata, Slim};

const PAGE_SIZE: u32 = 500;
const PAGE_TIMEOUT: Duration = Duration::from_secs(70);
/// The server ends each watch after this long. One that is silent for much longer is a dead connection.
const WATCH_SECONDS: u32 = 60;
const SILENCE_LIMIT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 15);
/// A restarted server accepts an old version first, and only then says that it has expired.
const PROBATION: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
struct Page {
    metadata: Metadata,
    items: Option<Vec<Slim>>,
}

#[derive(Deserialize)]
struct WatchLine {
    r#type: String,
    object: Slim,
}

#[derive(Debug, thiserror::Error)]
enum Break {
    #[error("{}", describe(.0))]
    Request(#[from] kube::Error),
    #[error("{0}")]
    Malformed(#[from] kube::core::request::Error),
    #[error("the connection broke: {0}")]
    Connection(#[from] std::io::Error),
    #[error("no answer in time")]
    Silence(#[from] tokio::time::error::Elapsed),
    #[error("the answer is not what the API sends: {0}")]
    Unreadable(#[from] serde_json::Error),
    #[error("{0}")]
    Told(String),
}

impl Break {
    /// Whether the watch can go on from its last version, rather than list again.
    fn can_resume(&self) -> bool {
        match self {
            Self::Request(kube::Error::Api(status)) => status.code != http::StatusCode::GONE,
            Self::Unreadable(error) => error.is_eof(),
            Self::Told(_) => false,
            _ => true,
        }
    }
}

struct Watcher {
    client: Client,
    kind: Kind,
    requests: kube::core::Request,
    inputs: Sender<Input>,
    /// The last version seen. `None` when a list is needed.
    version: Option<String>,
    /// Breaks since the watch last worked.
    failures: u32,
    is_blind: bool,
}

pub(crate) async fn follow(client: Client, kind: Kind, inputs: Sender<Input>) {
    let requests = kube::core::Request::new(collection_path(kind, ""));
    let mut watcher = Watcher { client, kind, requests, inputs, version: None, failures: 0, is_blind: false };
    while !watcher.inputs.is_closed() {
        let outcome = match watcher.version.clone() {
            Some(version) => watcher.watch(&version).await,
            None => watcher.list().await,
        };
        if let Err(cause) = outcome {
            watcher.go_blind(&cause).await;
        }
    }
}

impl Watcher {
    async fn list(&mut self) -> Result<(), Break> {
        let mut objects = Vec::new();
        let mut params = ListParams::default().limit(PAGE_SIZE);
        loop {
            let text =
                timeout(PAGE_TIMEOUT, self.client.request_text(self.requests.list(&params)?)).await??;
            let Page { metadata, items } = serde_json::from_str(&text)?;
            objects.extend(items.into_iter().flatten().map(|item| self.convert(item)));
            params.continue_token = metadata.text("continue");
            if params.continue_token.is_none() {
                self.version = Some(
                    metadata
                        .text("resourceVersion")
                        .ok_or(Break::Told("the list has no version".to_owned()))?,
                );
                self.regain_sight(Input::Listed(self.kind, objects)).await;
                return Ok(());
            }
        }
    }

    /// Returns when the server ends the watch in good order.
    async fn watch(&mut self, version: &str) -> Result<(), Break> {
        let request = self.requests.watch(&WatchParams::default().timeout(WATCH_SECONDS), version)?;
        let stream = timeout(SILENCE_LIMIT, self.client.request_stream(request)).await??;
        let mut lines = std::pin::pin!(stream.lines());
        let proven_at = Instant::now() + PROBATION;
        loop {
            let is_proven = Instant::now() >= proven_at;
            if is_proven {
                self.failures = 0;
                if self.is_blind {
                    self.regain_sight(Input::Resumed(self.kind)).await;
                }
            }
            match timeout_at(if is_proven { Instant::now() + SILENCE_LIMIT } else { proven_at }, lines.next())
                .await
            {
                Ok(Some(line)) => self.take(serde_json::from_str(&line?)?).await?,
                Ok(None) if is_proven => return Ok(()),
                Ok(None) => return Err(std::io::Error::from(std::io::ErrorKind::UnexpectedEof).into()),
                Err(silence) if is_proven => return Err(silence.into()),
                Err(_) => {}
            }
        }
    }

    async fn take(&mut self, WatchLine { r#type, object }: WatchLine) -> Result<(), Break> {
        let version = object.version();
        match r#type.as_str() {
            "ADDED" | "MODIFIED" => self.send(Input::Changed(self.convert(object))).await,
            "DELETED" => self.send(Input::Removed(self.kind, self.convert(object).key().clone())).await,
            "BOOKMARK" => {}
            _ => {
                return Err(Break::Told(printable(
                    object.into_value()["message"].as_str().unwrap_or(&r#type),
                )));
            }
        }
        self.version = version.or(self.version.take());
        Ok(())
    }

    fn convert(&self, object: Slim) -> Object {
        let (object, problem) = from_api(self.kind, &object.into_value());
        if let Some(problem) = problem {
            warn!(
                "{}",
                printable(format_args!("{} {} is not wholly understood: {problem}", self.kind, object.key()))
            );
        }
        object
    }

    async fn go_blind(&mut self, cause: &Break) {
        self.failures += 1;
        if self.failures.is_power_of_two() {
            warn!("cannot watch {}, and deciding nothing until that is back: {cause}", self.kind.plural());
        }
        self.version.take_if(|_| !cause.can_resume());
        if !std::mem::replace(&mut self.is_blind, true) {
            self.send(Input::Blind(self.kind)).await;
        }
        sleep(backoff(self.failures, FIRST_RETRY, LONGEST_RETRY)).await;
    }

    async fn regain_sight(&mut self, input: Input) {
        if std::mem::take(&mut self.is_blind) {
            info!("watching {} again", self.kind.plural());
        }
        self.send(input).await;
    }

    /// The channel closes only when the process is stopping.
    async fn send(&self, input: Input) {
        self.inputs.send(input).await.ok();
    }
}
