//! The task that owns the loops and the witness, and passes every input to them.

mod log;
mod output;
mod requesters;
mod start;
mod subscription;
mod watches;

use std::time::Duration;

use holdfast_control::EnabledLoops;
use holdfast_input::ConflictingController;
use holdfast_kube::events::EventRecorder;
use holdfast_kube::exporter::Health;
use holdfast_kube::runtime::run_to_end;
use holdfast_kube::signals::stop_signal;
use holdfast_kube::{Access, clock};
use holdfast_model::vertical::Sizing;
use holdfast_model::{Kind, Map, Object, Set, Time};
use holdfast_protocol::telemetry::Gauges;
use holdfast_protocol::{Event, Input, Loop, Loops, Settings};
use tokio::sync::{mpsc, oneshot};
use tracing::{info, warn};

use self::requesters::Requesters;
use self::watches::Watches;
use crate::cloud::{CloudCaller, SnapshotLogger, SnapshotRequests};
use crate::conflicts::StockPodFilter;
use crate::error::{Error, HOW_TO_INSTALL};
use crate::message::{EvictionReview, Message, TaskContext};
use crate::metrics::MetricsRecorder;
use crate::prometheus::Prometheus;
use crate::recorder::{Recorder, Recording, log_not_recording};
use crate::webhook::Endpoint;
use crate::{queries, usage};

/// When this many messages are waiting, their senders stop reading.
const BACKLOG: usize = 4096;
const RECORD_EVERY: Duration = Duration::from_millis(250);
/// The custom kinds without which the vertical autoscaler does not start.
const VERTICAL_KINDS: [Kind; 3] =
    [Kind::DisruptionLimit, Kind::VerticalPodAutoscaler, Kind::VerticalPodAutoscalerCheckpoint];

/// What `run` and `watch` are started with.
pub struct Options {
    pub access: Access,
    pub settings: Settings,
    /// `None` to watch only.
    pub work: Option<Work>,
    pub recording: Option<Recording>,
}

/// The loops and webhooks to run.
pub struct Work {
    pub enabled_loops: EnabledLoops,
    pub mode: Mode,
    pub webhook: Option<Endpoint>,
    /// These loops run even if a conflicting controller is detected.
    pub despite_stock: Vec<Loop>,
}

/// Whether the loops run under leader election, without it, or as a dry run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Elected,
    /// It takes no Lease, so nothing keeps a second replica from doing the same.
    Alone,
    DryRun,
}

/// The loops, and the clients that carry out their decisions.
struct Runner {
    loops: Box<dyn Loops>,
    mode: Mode,
    events: EventRecorder<(Event, Time)>,
    /// Has its own connections, so that a flood of writes cannot delay the renewal of a Lease.
    election: Option<TaskContext>,
    /// Only with the cluster autoscaler, so nothing else can change the cloud.
    caller: Option<CloudCaller>,
    prometheus: Option<Prometheus>,
    stock_pod_filter: StockPodFilter,
    /// The loops that have a conflicting controller. `None` until the first scan, before which the loops are not
    /// polled.
    conflicts: Option<Vec<Loop>>,
    has_stopped: bool,
}

/// The state of the main task.
struct Driver {
    context: TaskContext,
    messages: mpsc::Receiver<Message>,
    watches: Watches,
    runner: Option<Runner>,
    recorder: Option<Recorder>,
    metrics: MetricsRecorder,
    /// With the cluster autoscaler, or for a ledger that was given a cloud.
    snapshot_requests: Option<SnapshotRequests>,
    snapshot_logger: SnapshotLogger,
    /// How often to read the metrics API. Only with the vertical autoscaler.
    usage_interval: Option<Duration>,
    enforces_limit: bool,
    /// Tells the webhook that every kind has been listed.
    synced: Option<oneshot::Sender<()>>,
    is_webhook_ready: Box<dyn Fn() -> bool>,
    /// The kinds that have not yet had their first list.
    unlisted: Set<Kind>,
    /// By `Eviction::id`.
    reviews: Map<u64, EvictionReview>,
    requesters: Requesters,
    /// By the id in `Message::NewPod`.
    new_pods: Map<u64, oneshot::Sender<Option<Sizing>>>,
    wake_at: Option<Time>,
    record_at: Option<Time>,
}

/// Runs until the process is told to stop and has released its Leases.
pub fn run(options: Options) -> Result<(), Error> {
    run_to_end(async {
        let stop = stop_signal()?;
        let mut driver = Driver::start(options).await?;
        let outcome = tokio::select! {
            outcome = driver.drive() => outcome,
            () = stop => Ok(()),
        };
        // Stop the loops in order even after a failure, so that a successor need not wait for a Lease to expire.
        if driver.runner.as_ref().is_some_and(|runner| runner.conflicts.is_some()) {
            driver.send_to_loops(Input::Stop);
            driver.poll_loops();
            while driver.drive().await.is_err() {}
        }
        if let Some(runner) = driver.runner {
            runner.events.finish().await;
        }
        driver.recorder.into_iter().for_each(Recorder::finish);
        outcome
    })
}

impl Driver {
    /// Returns when the loops have stopped. It can be cancelled and called again.
    async fn drive(&mut self) -> Result<(), Error> {
        let mut batch = Vec::new();
        while !self.runner.as_ref().is_some_and(|runner| runner.has_stopped) {
            tokio::select! {
                biased;
                Some(message) = self.messages.recv() => batch.push(message),
                Some(message) = self.watches.receiver.recv() => batch.push(message),
                () = self.context.clock.sleep_until(self.wake_at.into_iter().chain(self.record_at).min()) => {}
            }
            for source in [&mut self.watches.receiver, &mut self.messages] {
                batch.extend(std::iter::from_fn(|| source.try_recv().ok()).take(BACKLOG));
            }
            let now = self.context.clock.now();
            if !batch.is_empty() || self.wake_at.is_some_and(|at| at <= now) {
                batch.drain(..).try_for_each(|message| self.take(message))?;
                self.poll_loops();
            }
            if self.record_at.is_some_and(|at| at <= now) {
                self.record(now)?;
            }
        }
        Ok(())
    }

    fn record(&mut self, now: Time) -> Result<(), Error> {
        self.record_at = Some(now + RECORD_EVERY);
        match self.recorder.as_mut().map(Recorder::flush) {
            Some(Err(failure)) if self.runner.is_none() => return Err(failure),
            Some(Err(failure)) => {
                log_not_recording(&failure);
                (self.recorder, self.record_at) = (None, None);
            }
            _ => {}
        }
        Ok(())
    }

    fn take(&mut self, message: Message) -> Result<(), Error> {
        let now = clock::now();
        match (message, &mut self.recorder) {
            (Message::Input(input), recorder) => {
                recorder.iter_mut().for_each(|recorder| recorder.witness.handle(now, &input));
                self.name_requesters(&input);
                self.track_sync(&input)?;
                self.update_cloud(&input);
                self.runner.iter().for_each(|runner| runner.stock_pod_filter.observe(&input));
                self.send_to_loops(input);
            }
            (Message::EvictionReview(review), _) => {
                let eviction = review.eviction.clone();
                debug_assert!(!self.reviews.contains_key(&eviction.id), "each review has its own id");
                self.reviews.insert(eviction.id, review);
                self.send_to_loops(Input::Eviction(eviction));
            }
            (Message::NewPod(id, pod, reply), _) => {
                self.new_pods.insert(id, reply);
                self.send_to_loops(Input::NewPod(id, pod));
            }
            (Message::Conflicts(conflicts), _) => self.on_conflicts(conflicts)?,
            (Message::Check(reply), _) => drop(reply.send(self.check())),
            (Message::Event(event), Some(recorder)) => recorder.witness.on_event(now, event),
            (Message::Audited(call), Some(recorder)) => recorder.witness.on_audited(call),
            (Message::MalformedAuditLines(count), Some(recorder)) => {
                recorder.witness.on_malformed_audit_lines(count)
            }
            (Message::Query(query), Some(recorder)) => {
                tokio::spawn(queries::answer(self.context.client.clone(), recorder.reader.clone(), query));
            }
            (_, None) => {}
        }
        Ok(())
    }

    fn name_requesters(&mut self, input: &Input) {
        if let (Input::Changed(Object::Pod(pod)), Some(runner)) = (input, &self.runner) {
            let now = self.context.clock.now();
            self.requesters
                .events_for(now, pod)
                .into_iter()
                .for_each(|event| runner.events.record((event, now)));
        }
    }

    fn check(&mut self) -> Health {
        let is_synced = self.recorder.as_ref().is_some_and(|recorder| recorder.witness.is_synced());
        let without_loops = Gauges { is_synced, ..Gauges::default() };
        let gauges = self.runner.as_ref().map_or(without_loops, |runner| runner.loops.gauges());
        let is_ready = gauges.is_synced && (self.is_webhook_ready)();
        self.metrics.update_loops(gauges);
        self.recorder.iter_mut().for_each(|recorder| recorder.update_metrics(&self.metrics));
        if is_ready { Health::Ready } else { Health::Unready }
    }

    /// A conflict at startup is a configuration error, and is fatal. A later one must not stop the other loops.
    fn on_conflicts(&mut self, conflicts: Vec<ConflictingController>) -> Result<(), Error> {
        let Some(runner) = &mut self.runner else { return Ok(()) };
        if let (None, [conflict, ..]) = (&runner.conflicts, conflicts.as_slice()) {
            return Err(Error::Conflict(conflict.clone()));
        }
        let loops: Vec<Loop> = conflicts.iter().map(|conflict| conflict.of).collect();
        log::conflicts(&runner.conflicts.replace(loops.clone()).unwrap_or_default(), &conflicts);
        self.metrics.on_conflicts(&loops);
        self.send_to_loops(Input::ConflictingControllers(loops));
        Ok(())
    }

    fn track_sync(&mut self, input: &Input) -> Result<(), Error> {
        let (Input::Listed(kind, _) | Input::Unavailable(kind)) = input else { return Ok(()) };
        let is_first = self.unlisted.swap_remove(kind);
        let is_missing = matches!(input, Input::Unavailable(_));
        if is_missing && is_first && self.usage_interval.is_some() && VERTICAL_KINDS.contains(kind) {
            return Err(Error::VerticalLacks(*kind));
        }
        if is_missing && *kind == Kind::DisruptionLimit && self.runner.is_some() {
            if is_first && self.enforces_limit {
                return Err(Error::NoLimit);
            }
            warn!(
                "going on without a DisruptionLimit: nothing can be paused, and terminations are not counted. If the \
                 cluster has no definition of it, {HOW_TO_INSTALL}"
            );
        }
        if is_first && self.unlisted.is_empty() {
            info!("the cluster is in view");
            self.synced.take().map(|webhook| webhook.send(()));
            self.usage_interval.map(|interval| tokio::spawn(usage::poll(self.context.clone(), interval)));
        }
        Ok(())
    }

    fn update_cloud(&mut self, input: &Input) {
        match (input, self.runner.as_ref().and_then(|runner| runner.caller.as_ref())) {
            (Input::WatchDown(kind), Some(caller)) => caller.on_watch_down(*kind),
            (Input::CloudSnapshot(snapshot), caller) => {
                self.snapshot_logger.log_groups(snapshot);
                if caller.is_none() {
                    self.snapshot_logger.log_warnings(snapshot);
                }
            }
            _ => {}
        }
    }

    fn send_to_loops(&mut self, input: Input) {
        if let Some(runner) = &mut self.runner {
            runner.loops.handle(self.context.clock.now(), input);
        }
    }
}
