//! `kubectl logs`.

use std::sync::Arc;
use std::time::Duration;

use holdfast_codec::parse_rfc3339;
use holdfast_kube::clock::now;
use holdfast_kube::server::response;
use holdfast_model::Key;
use holdfast_node::agent::Agent;
use http::StatusCode;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tower::BoxError;

use super::{Answer, Query, Server, internal_error};
use crate::host::{LogQuery, LogReader};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(250);

/// A log that is being sent to a caller.
struct LogStream {
    reader: LogReader,
    /// The run whose end ends the log, if it is followed: its pod, its container and its id.
    followed: Option<(Key, String, String)>,
    agent: Arc<Mutex<Agent>>,
}

impl LogStream {
    async fn next(mut self) -> Result<Option<(Frame<Bytes>, Self)>, BoxError> {
        loop {
            // Asked first, so that a container's last lines are read after its end.
            let may_grow = match &self.followed {
                Some((pod, container, id)) => {
                    let run = self.agent.lock().await.locate(pod, container, false);
                    run.is_ok_and(|run| run.id == *id && run.is_running)
                }
                None => false,
            };
            let text;
            (text, self) = spawn_blocking(|| self.reader.read().map(|text| (text, self))).await??;
            if !text.is_empty() {
                return Ok(Some((Frame::data(text.into()), self)));
            } else if !may_grow || self.reader.has_reached_limit() {
                return Ok(None);
            }
            tokio::time::sleep(FOLLOW_INTERVAL).await;
        }
    }
}

impl Server {
    pub(super) async fn logs(&self, pod: Key, container: &str, query: &Query) -> Answer {
        query.value("stream", |value| (value == "All").then_some(()))?;
        let ago =
            query.value("sinceSeconds", |text| Some(now() - Duration::from_secs(text.parse().ok()?)))?;
        let wanted = LogQuery {
            tail: query.value("tailLines", |text| text.parse().ok())?,
            since: query.value("sinceTime", parse_rfc3339)?.or(ago),
            limit: query.value("limitBytes", |text| text.parse().ok())?,
            has_timestamps: query.is_set("timestamps"),
        };
        let run = self.agent.lock().await.locate(&pod, container, query.is_set("previous"));
        let run = run.map_err(|why| (StatusCode::BAD_REQUEST, why))?;
        let reader =
            spawn_blocking(move || LogReader::open(&run.log, wanted)).await.map_err(internal_error)?;
        let unreadable =
            |why| internal_error(format!("unable to retrieve container logs for {}: {why}", run.id));
        let (reader, agent) = (reader.map_err(unreadable)?, self.agent.clone());
        let followed = query.is_set("follow").then(|| (pod, container.to_owned(), run.id));
        let frames = futures::stream::try_unfold(LogStream { reader, followed, agent }, LogStream::next);
        Ok(response(StatusCode::OK, "text/plain", StreamBody::new(frames).boxed_unsync()))
    }
}
