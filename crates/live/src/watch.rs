//! Lists one feed, then watches it for good.
//!
//! kube's own watcher does not say when a broken watch is back, and the loops must know: they decide
//! nothing while blind.

use std::time::Duration;

use futures::{AsyncBufReadExt, StreamExt};
use holdfast_manifest::{Lean, Sharing};
use holdfast_model::text::printable;
use holdfast_model::{Input, Kind, Name, backoff};
use http::StatusCode;
use kube::Client;
use kube::core::params::WatchParams;
use serde::Deserialize;
use tokio::sync::mpsc::Sender;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

use crate::driver::Message;
use crate::feed::{Break, Feed, list, to_notice, to_object};

/// The server ends each watch after this long. One that is silent for much longer is a dead connection.
const WATCH_SECONDS: u32 = 60;
const SILENCE_LIMIT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 15);
/// A restarted server accepts an old version first, and only then says that it has expired.
const PROBATION: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// A server that has just started forbids everything for a moment.
pub(crate) const REFUSALS_TO_BELIEVE: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    Required,
    /// If the cluster lacks it, or has never shown it to us, the work goes on without.
    Optional,
}

#[derive(Deserialize)]
struct WatchLine {
    r#type: String,
    object: Lean,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sight {
    /// Also before the first list.
    Clear,
    Blind,
    DoingWithout,
}

struct Watcher {
    client: Client,
    feed: Feed,
    need: Need,
    requests: kube::core::Request,
    messages: Sender<Message>,
    /// The last version seen. `None` when a list is needed.
    version: Option<String>,
    has_listed: bool,
    /// Breaks since the watch last worked.
    failures: u32,
    refusals: u32,
    sight: Sight,
    sharing: Sharing,
}

/// In one namespace or, with `""`, in all.
pub(crate) async fn follow(
    client: Client,
    feed: Feed,
    namespace: Name,
    need: Need,
    messages: Sender<Message>,
) {
    let (requests, sight) = (feed.requests(&namespace), Sight::Clear);
    let mut watcher = Watcher {
        client,
        feed,
        need,
        requests,
        messages,
        version: None,
        has_listed: false,
        failures: 0,
        refusals: 0,
        sight,
        sharing: Sharing::default(),
    };
    while !watcher.messages.is_closed() {
        let outcome = match watcher.version.clone() {
            Some(version) => watcher.watch(&version).await,
            None => watcher.list().await,
        };
        if let Err(cause) = outcome {
            watcher.on_break(&cause).await;
        }
    }
}

/// Whether the watch can go on from its last version, rather than list again.
fn can_resume(cause: &Break) -> bool {
    match cause {
        Break::Unreadable(error) => error.is_eof(),
        Break::Told(_) => false,
        _ => !matches!(cause.status(), Some(StatusCode::GONE | StatusCode::NOT_FOUND)),
    }
}

impl Watcher {
    async fn list(&mut self) -> Result<(), Break> {
        let (client, requests, fields) = (&self.client, &self.requests, self.feed.field_selector());
        let version = match self.feed {
            Feed::Objects(kind) => {
                let (objects, version) =
                    list(client, requests, fields, |item| to_object(kind, item, &mut self.sharing)).await?;
                self.send(Message::Input(Input::Listed(kind, objects))).await;
                version
            }
            Feed::Events(_) => {
                let (notices, version) = list(client, requests, fields, to_notice).await?;
                for notice in notices.into_iter().flatten() {
                    self.send(Message::Notice(notice)).await;
                }
                version
            }
            Feed::Queries => {
                let (queries, version) = list(client, requests, fields, |Lean(query)| query).await?;
                for query in queries {
                    self.send(Message::Query(query)).await;
                }
                version
            }
        };
        (self.version, self.has_listed) = (Some(version), true);
        self.regain_sight();
        Ok(())
    }

    /// Returns when the server ends the watch in good order.
    async fn watch(&mut self, version: &str) -> Result<(), Break> {
        let params = WatchParams {
            field_selector: self.feed.field_selector(),
            ..WatchParams::default().timeout(WATCH_SECONDS)
        };
        let stream =
            timeout(SILENCE_LIMIT, self.client.request_stream(self.requests.watch(&params, version)?))
                .await??;
        let mut lines = std::pin::pin!(stream.lines());
        let proven_at = Instant::now() + PROBATION;
        loop {
            let is_proven = Instant::now() >= proven_at;
            if is_proven {
                self.failures = 0;
                if self.sight == Sight::Blind {
                    self.regain_sight();
                    self.tell(Input::Resumed).await;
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
        let version = object.version().map(str::to_owned);
        let message = match (r#type.as_str(), self.feed) {
            ("ADDED" | "MODIFIED", Feed::Objects(kind)) => {
                Some(Message::Input(Input::Changed(to_object(kind, object, &mut self.sharing))))
            }
            ("ADDED" | "MODIFIED", Feed::Events(_)) => to_notice(object).map(Message::Notice),
            ("DELETED", Feed::Objects(kind)) => Some(Message::Input(Input::Removed(
                kind,
                to_object(kind, object, &mut self.sharing).key().clone(),
            ))),
            ("ADDED", Feed::Queries) => Some(Message::Query(object.0)),
            ("MODIFIED" | "DELETED" | "BOOKMARK", _) => None,
            _ => {
                return Err(Break::Told(printable(object.0["message"].as_str().unwrap_or(&r#type))));
            }
        };
        if let Some(message) = message {
            self.send(message).await;
        }
        self.version = version.or(self.version.take());
        Ok(())
    }

    async fn on_break(&mut self, cause: &Break) {
        self.failures += 1;
        self.refusals = if cause.status() == Some(StatusCode::FORBIDDEN) { self.refusals + 1 } else { 0 };
        self.version.take_if(|_| !can_resume(cause));
        // A pause that we have seen must not end because we may no longer look.
        let is_withheld = self.refusals >= REFUSALS_TO_BELIEVE && !self.has_listed;
        if self.need == Need::Optional && (is_withheld || cause.status() == Some(StatusCode::NOT_FOUND)) {
            if std::mem::replace(&mut self.sight, Sight::DoingWithout) != Sight::DoingWithout {
                match is_withheld {
                    true => warn!("cannot list {}, and doing without them: {cause}", self.feed),
                    false => info!("the cluster has no {}", self.feed),
                }
                self.has_listed = false;
                self.tell(Input::Unavailable).await;
            }
        } else if self.sight != Sight::DoingWithout {
            if self.failures.is_power_of_two() {
                warn!("cannot watch {}, and waiting until that is back: {cause}", self.feed);
            }
            if std::mem::replace(&mut self.sight, Sight::Blind) == Sight::Clear {
                self.tell(Input::Blind).await;
            }
        }
        sleep(backoff(self.failures, FIRST_RETRY, LONGEST_RETRY)).await;
    }

    fn regain_sight(&mut self) {
        if std::mem::replace(&mut self.sight, Sight::Clear) != Sight::Clear {
            info!("watching {} again", self.feed);
        }
    }

    async fn tell(&self, news: fn(Kind) -> Input) {
        if let Feed::Objects(kind) = self.feed {
            self.send(Message::Input(news(kind))).await;
        }
    }

    /// The channel closes only when the process is stopping.
    async fn send(&self, message: Message) {
        self.messages.send(message).await.ok();
    }
}
