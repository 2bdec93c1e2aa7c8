//! Records Events in the background.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::StreamExt;
use holdfast_codec::event_call;
use holdfast_model::{Name, Time};
use holdfast_protocol::Event;
use kube::Client;
use tokio::sync::mpsc::{self, Sender};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tracing::warn;

use crate::call::perform;
use crate::error::describe;

const LOOPS_IN_FLIGHT: usize = 16;
const LOOPS_BACKLOG: usize = 16_384;

const LAST_EVENTS_WAIT: Duration = Duration::from_secs(2);

/// Queues Events and sends them to the API server, without making its caller wait.
pub struct EventRecorder<E> {
    events: Sender<E>,
    recording: JoinHandle<()>,
    dropped: AtomicUsize,
}

impl EventRecorder<(Event, Time)> {
    /// Records the Events of the control loops and the guard, each with its time.
    pub fn of_loops(client: Client, reporter: Name) -> Self {
        Self::start(LOOPS_BACKLOG, LOOPS_IN_FLIGHT, move |(event, at)| {
            let (client, call) = (client.clone(), event_call(&event, &reporter, at));
            async move { perform(&client, call).await }
        })
    }
}

impl<E: Send + 'static> EventRecorder<E> {
    /// Events beyond the `backlog` are dropped, so that they never hold up a decision.
    pub fn start<F>(backlog: usize, in_flight: usize, send: impl Fn(E) -> F + Send + 'static) -> Self
    where
        F: Future<Output = kube::Result<String>> + Send + 'static,
    {
        let (events, mut waiting) = mpsc::channel(backlog);
        let waiting = futures::stream::poll_fn(move |context| waiting.poll_recv(context));
        let mut outcomes = waiting.map(send).buffer_unordered(in_flight);
        let recording = tokio::spawn(async move {
            let mut failures = 0_usize;
            while let Some(outcome) = outcomes.next().await {
                let Err(error) = outcome else { continue };
                failures += 1;
                if failures.is_power_of_two() {
                    warn!("could not record an event ({failures} so far): {}", describe(&error));
                }
            }
        });
        Self { events, recording, dropped: AtomicUsize::new(0) }
    }

    pub fn record(&self, event: E) {
        if self.events.try_send(event).is_err() {
            let dropped = self.dropped.fetch_add(1, Ordering::Relaxed) + 1;
            if dropped.is_power_of_two() {
                warn!("events are coming faster than the API server takes them ({dropped} dropped so far)");
            }
        }
    }

    /// Waits briefly for the queued Events to be sent.
    pub async fn finish(self) {
        drop(self.events);
        timeout(LAST_EVENTS_WAIT, self.recording).await.ok();
    }
}
