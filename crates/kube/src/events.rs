//! Records Events in the background.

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
use crate::clock::Clock;
use crate::error::describe;

const EVENTS_IN_FLIGHT: usize = 16;
/// Events beyond these are dropped, so that they never hold up a decision.
const EVENT_BACKLOG: usize = 16_384;
const LAST_EVENTS_WAIT: Duration = Duration::from_secs(2);

/// Queues Events and sends them to the API server, without making its caller wait.
pub struct EventRecorder {
    clock: Clock,
    events: Sender<(Event, Time)>,
    recording: JoinHandle<()>,
}

impl EventRecorder {
    pub fn start(client: Client, clock: Clock, reporter: Name) -> Self {
        let (events, mut backlog) = mpsc::channel(EVENT_BACKLOG);
        let recording = tokio::spawn(async move {
            let waiting = futures::stream::poll_fn(|context| backlog.poll_recv(context));
            let calls = waiting.map(|(event, at)| event_call(&event, &reporter, at));
            let mut outcomes = calls.map(|call| perform(&client, call)).buffer_unordered(EVENTS_IN_FLIGHT);
            let mut failures = 0_usize;
            while let Some(outcome) = outcomes.next().await {
                let Err(error) = outcome else { continue };
                failures += 1;
                if failures.is_power_of_two() {
                    warn!("could not record an event ({failures} so far): {}", describe(&error));
                }
            }
        });
        Self { clock, events, recording }
    }

    pub fn record(&self, event: Event) {
        let was_dropped = self.events.try_send((event, self.clock.now())).is_err();
        if !was_dropped && self.events.capacity() == 0 {
            warn!("events are coming faster than the API server takes them; dropping some");
        }
    }

    /// Waits briefly for the queued Events to be sent.
    pub async fn finish(self) {
        drop(self.events);
        timeout(LAST_EVENTS_WAIT, self.recording).await.ok();
    }
}
