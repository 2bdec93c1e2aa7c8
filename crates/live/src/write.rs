//! Sends requests and events. The loops bound how many requests are in flight.

use futures::StreamExt;
use holdfast_manifest::{Call, Method, event_call, request_call};
use holdfast_model::{Action, Event, Input, Name, REQUEST_TIMEOUT, Reply, Request};
use http::StatusCode;
use kube::Client;
use tokio::sync::mpsc::{self, Sender};
use tokio::time::timeout;
use tracing::warn;

use crate::clock::Clock;
use crate::driver::Message;
use crate::slim::Slim;
use crate::{describe, status_of};

const EVENTS_IN_FLIGHT: usize = 16;
/// Events beyond these are dropped, so that they never hold up a decision.
const EVENT_BACKLOG: usize = 16_384;

pub(crate) struct Writer {
    client: Client,
    clock: Clock,
    reporter: Name,
    replies: Sender<Message>,
    events: Sender<Call>,
}

impl Writer {
    pub(crate) fn start(client: Client, clock: Clock, reporter: Name, replies: Sender<Message>) -> Self {
        let (events, mut backlog) = mpsc::channel(EVENT_BACKLOG);
        let recorder = client.clone();
        tokio::spawn(async move {
            let calls = futures::stream::poll_fn(|context| backlog.poll_recv(context));
            let outcomes = calls.map(|call| perform(&recorder, call)).buffer_unordered(EVENTS_IN_FLIGHT);
            let failures = outcomes.filter_map(|outcome| std::future::ready(outcome.err())).enumerate();
            let report = |(earlier, error): (usize, kube::Error)| async move {
                if (earlier + 1).is_power_of_two() {
                    warn!("could not record an event ({} so far): {}", earlier + 1, describe(&error));
                }
            };
            failures.for_each(report).await;
        });
        Self { client, clock, reporter, replies, events }
    }

    pub(crate) fn send(&self, request: Request) {
        let (client, replies, call) =
            (self.client.clone(), self.replies.clone(), request_call(&request, self.clock.now()));
        tokio::spawn(async move {
            let reply = reply_to(&request, perform(&client, call).await);
            replies.send(Message::Input(Input::Reply(request.id, reply))).await.ok();
        });
    }

    pub(crate) fn record(&self, event: Event) {
        let was_dropped = self.events.try_send(event_call(&event, &self.reporter, self.clock.now())).is_err();
        if !was_dropped && self.events.capacity() == 0 {
            warn!("events are coming faster than the API server takes them; dropping some");
        }
    }
}

pub(crate) async fn perform(client: &Client, Call { method, path, body }: Call) -> kube::Result<String> {
    let (verb, content_type) = match method {
        Method::Get => (http::Method::GET, "application/json"),
        Method::Post | Method::DryRun => (http::Method::POST, "application/json"),
        Method::Delete => (http::Method::DELETE, "application/json"),
        Method::MergePatch => (http::Method::PATCH, "application/merge-patch+json"),
        Method::JsonPatch => (http::Method::PATCH, "application/json-patch+json"),
        Method::StrategicMergePatch => (http::Method::PATCH, "application/strategic-merge-patch+json"),
    };
    let dry_run = if method == Method::DryRun { "&dryRun=All" } else { "" };
    // The server gives up too, so the request cannot land long after we have.
    let request = http::Request::builder()
        .method(verb)
        .uri(format!("{path}?timeout={}s{dry_run}", REQUEST_TIMEOUT.as_secs()))
        .header(http::header::CONTENT_TYPE, content_type)
        .body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default())
        .map_err(kube::Error::HttpError)?;
    timeout(REQUEST_TIMEOUT, client.request_text(request))
        .await
        .map_err(|late| kube::Error::Service(late.into()))?
}

fn reply_to(request: &Request, outcome: kube::Result<String>) -> Reply {
    match outcome {
        Ok(body) if request.action == Action::Verify => {
            match serde_json::from_str::<Slim>(&body).map(|object| object.version()) {
                Ok(Some(version)) if version == request.target.version => Reply::Done,
                Ok(Some(_)) => Reply::Outdated,
                _ => Reply::Unknown,
            }
        }
        Ok(_) => Reply::Done,
        Err(error) => match status_of(&error) {
            Some(StatusCode::NOT_FOUND | StatusCode::CONFLICT) => Reply::Outdated,
            Some(status) if status.is_client_error() => Reply::Refused(describe(&error).into()),
            _ => {
                warn!(
                    "a request about {} may or may not have gone through: {}",
                    request.target.key,
                    describe(&error)
                );
                Reply::Unknown
            }
        },
    }
}
