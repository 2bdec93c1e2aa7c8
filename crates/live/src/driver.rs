//! The one task that owns the loops and the witness, and hands them whatever happens.

use std::time::Duration;

use holdfast_cloud::Cloud;
use holdfast_control::{Control, Duties};
use holdfast_ledger::{Call, Notice, Witness};
use holdfast_model::settings::AutoscalerSettings;
use holdfast_model::text::printable;
use holdfast_model::{
    Answer, AutoscalerEvent, Event, EventKind, Input, Kind, Loops, Map, Name, Output, Set, Settings, Sizing,
    Time, Webhook,
};
use tokio::sync::mpsc::{self, Receiver};
use tokio::sync::oneshot;
use tracing::{error, info, warn};

use crate::clock::{Clock, now as wall_time};
use crate::cloud::{Caller, Remarks, Surveyor};
use crate::feed::Feed;
use crate::recorder::{Recorder, in_full};
use crate::signals::stop_signal;
use crate::vertical::Measurements;
use crate::watch::{Need, follow};
use crate::webhook::{NewPod, Review};
use crate::write::Writer;
use crate::{Access, Endpoint, Error, HOW_TO_INSTALL, Recording, audit, block_on, webhook};

/// When this many messages are waiting, the watches stop reading.
const BACKLOG: usize = 4096;
const RECORD_EVERY: Duration = Duration::from_millis(250);
/// The kinds that a cluster has only once their definitions are installed.
const CUSTOM: [Kind; 3] =
    [Kind::DisruptionLimit, Kind::VerticalPodAutoscaler, Kind::VerticalPodAutoscalerCheckpoint];

pub struct Options {
    pub access: Access,
    pub settings: Settings,
    /// `None` to watch only, and write nothing to the cluster.
    pub duties: Option<Duties>,
    pub webhook: Option<Endpoint>,
    pub recording: Option<Recording>,
}

pub(crate) enum Message {
    Input(Input),
    Notice(Notice),
    Audited(Call),
    /// How many there have been so far.
    MalformedAuditLines(u64),
    Review(Review),
    NewPod(NewPod),
}

struct Driver {
    clock: Clock,
    loops: Option<(Control, Writer)>,
    recorder: Option<Recorder>,
    /// Only with the vertical autoscaler.
    measurements: Option<Measurements>,
    /// With the cluster autoscaler, or for a ledger that was given a cloud.
    surveyor: Option<Surveyor>,
    remarks: Remarks,
    /// Only with the cluster autoscaler, so nothing else can change the cloud.
    caller: Option<Caller>,
    enforces_limit: bool,
    /// Tells the webhook that the cluster is in view.
    first_sight: Option<oneshot::Sender<()>>,
    /// The kinds that have not yet had their first list.
    unlisted: Set<Kind>,
    /// By `Eviction::id`.
    reviews: Map<u64, Review>,
    /// By `NewPod::id`.
    new_pods: Map<u64, oneshot::Sender<Option<Sizing>>>,
    wake_at: Option<Time>,
}

/// Runs until the process is told to stop.
pub fn run(options: Options) -> Result<(), Error> {
    block_on(async {
        let stop = stop_signal()?;
        let (mut driver, messages) = Driver::start(options).await?;
        let outcome = tokio::select! {
            failure = driver.drive(messages) => Err(failure),
            () = stop => Ok(()),
        };
        driver.recorder.into_iter().for_each(Recorder::finish);
        outcome
    })
}

impl Driver {
    async fn start(
        Options { access, settings, duties, webhook, recording }: Options,
    ) -> Result<(Self, Receiver<Message>), Error> {
        let (client, url) = access.connect().await?;
        let scales = duties.as_ref().is_some_and(|own| own.autoscaler);
        let cloud = match scales || (recording.is_some() && names_a_cloud(&settings.autoscaler)) {
            true => Some(Cloud::connect(&settings.autoscaler).await?),
            false => None,
        };
        let (clock, (sender, messages)) = (Clock::start(), mpsc::channel(BACKLOG));
        let sizes_pods = duties.as_ref().is_some_and(|own| own.vertical.is_some());
        let measurements =
            sizes_pods.then(|| Measurements::new(client.clone(), &settings, sender.clone())).transpose()?;
        let start_watch = |feed, need| {
            let is_confined = feed == Feed::Objects(Kind::ConfigMap);
            let namespace = if is_confined { settings.autoscaler.namespace.clone() } else { Name::default() };
            tokio::spawn(follow(client.clone(), feed, namespace, need, sender.clone()));
        };
        let mut kinds: Map<Kind, Need> = Map::default();
        let mut recorder = None;
        if let Some(recording) = recording {
            if let Some(path) = &recording.audit_log {
                audit::follow(path, sender.clone())?;
            }
            let grace =
                duties.as_ref().filter(|own| own.node_lifecycle).map(|_| settings.node_monitor_grace_period);
            recorder = Some(Recorder::start(recording, grace)?);
            kinds.extend(Witness::WANTS.map(|kind| (kind, Need::Optional)));
            kinds.extend(Witness::NEEDS.map(|kind| (kind, Need::Required)));
            for reason in Notice::REASONS {
                start_watch(Feed::Events(reason), Need::Optional);
            }
        }
        let (first_sight, on_first_sight) = oneshot::channel();
        if let Some(endpoint) = webhook {
            webhook::serve(endpoint, client.clone(), sender.clone(), on_first_sight).await?;
        }
        let need = |kind| (kind, if CUSTOM.contains(&kind) { Need::Optional } else { Need::Required });
        let watched: Vec<Kind> = duties.iter().flat_map(|duties| duties.watched(&settings)).collect();
        kinds.extend(watched.iter().copied().map(need));
        for (kind, need) in &kinds {
            start_watch(Feed::Objects(*kind), *need);
        }
        info!("{} at {url}", duties.as_ref().map_or("watching the cluster".to_owned(), describe_duties));

        let interval = settings.autoscaler.scan_interval;
        let surveyor = cloud.clone().map(|cloud| Surveyor::start(cloud, interval, clock, sender.clone()));
        let caller = cloud.filter(|_| scales).map(|cloud| Caller::new(cloud, clock, watched, sender.clone()));
        let enforces_limit = settings.eviction_webhook == Webhook::Enforce;
        let loops = duties.map(|duties| {
            let scheduler = duties.scheduler_names.first().cloned().unwrap_or_default();
            let seed = clock.now().millis().cast_unsigned() ^ (u64::from(std::process::id()) << 42);
            (Control::new(settings, duties, seed), Writer::start(client, clock, scheduler, sender))
        });
        let driver = Self {
            clock,
            loops,
            recorder,
            measurements,
            surveyor,
            remarks: Remarks::default(),
            caller,
            enforces_limit,
            first_sight: Some(first_sight),
            unlisted: kinds.into_keys().collect(),
            reviews: Map::default(),
            new_pods: Map::default(),
            // The loops are polled at once, so that they know how long they then went without sight.
            wake_at: Some(clock.now()),
        };
        Ok((driver, messages))
    }

    async fn drive(&mut self, mut messages: Receiver<Message>) -> Error {
        let (mut batch, mut record_at) = (Vec::new(), self.recorder.as_ref().map(|_| self.clock.now()));
        loop {
            tokio::select! {
                biased;
                _ = messages.recv_many(&mut batch, BACKLOG) => {}
                () = self.clock.sleep_until(self.wake_at.into_iter().chain(record_at).min()) => {}
            }
            let now = self.clock.now();
            if !batch.is_empty() || self.wake_at.is_some_and(|at| at <= now) {
                if let Err(failure) = batch.drain(..).try_for_each(|message| self.take(message)) {
                    return failure;
                }
                self.poll_loops();
            }
            if record_at.is_some_and(|at| at <= now) {
                record_at = Some(now + RECORD_EVERY);
                match self.recorder.as_mut().map(Recorder::flush) {
                    Some(Err(failure)) if self.loops.is_none() => return failure,
                    Some(Err(failure)) => {
                        error!("NOT RECORDING: {}; everything else goes on", in_full(&failure));
                        (self.recorder, record_at) = (None, None);
                    }
                    _ => {}
                }
            }
        }
    }

    fn take(&mut self, message: Message) -> Result<(), Error> {
        let now = wall_time();
        match (message, self.recorder.as_mut().map(|recorder| &mut recorder.witness)) {
            (Message::Input(input), witness) => {
                if let Some(witness) = witness {
                    witness.handle(now, &input);
                }
                self.note_progress(&input)?;
                self.note_for_cloud(&input);
                self.tell_loops(input);
            }
            (Message::Review(review), _) => {
                let eviction = review.eviction.clone();
                self.reviews.insert(eviction.id, review);
                self.tell_loops(Input::Eviction(eviction));
            }
            (Message::NewPod(NewPod { id, pod, reply }), _) => {
                self.new_pods.insert(id, reply);
                self.tell_loops(Input::NewPod(id, pod));
            }
            (Message::Notice(notice), Some(witness)) => witness.on_notice(now, notice),
            (Message::Audited(call), Some(witness)) => witness.on_audited(call),
            (Message::MalformedAuditLines(count), Some(witness)) => witness.on_malformed_audit_lines(count),
            (_, None) => {}
        }
        Ok(())
    }

    fn note_progress(&mut self, input: &Input) -> Result<(), Error> {
        let (Input::Listed(kind, _) | Input::Unavailable(kind)) = input else { return Ok(()) };
        let is_first = self.unlisted.swap_remove(kind);
        if matches!(input, Input::Unavailable(_))
            && is_first
            && self.measurements.is_some()
            && CUSTOM.contains(kind)
        {
            return Err(Error::VerticalLacks(*kind));
        }
        if matches!(input, Input::Unavailable(Kind::DisruptionLimit)) && self.loops.is_some() {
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
            self.first_sight.take().map(|webhook| webhook.send(()));
            self.measurements.iter().for_each(Measurements::start_polling);
        }
        Ok(())
    }

    fn note_for_cloud(&mut self, input: &Input) {
        match (input, &self.caller) {
            (Input::Blind(kind), Some(caller)) => caller.on_blind(*kind),
            (Input::Survey(survey), caller) => {
                self.remarks.tell_groups(survey);
                if caller.is_none() {
                    self.remarks.warn_of_trouble(survey);
                }
            }
            _ => {}
        }
    }

    fn tell_loops(&mut self, input: Input) {
        if let Some((loops, _)) = &mut self.loops {
            loops.handle(self.clock.now(), input);
        }
    }

    fn poll_loops(&mut self) {
        self.wake_at = None;
        let Some((loops, writer)) = &mut self.loops else { return };
        let now = self.clock.now();
        let Output {
            requests,
            events,
            findings,
            answers,
            sizings,
            history_queries,
            cloud_calls,
            wants_survey,
            wake_at,
            tidy_at,
        } = loops.poll(now);
        self.wake_at = wake_at.into_iter().chain(tidy_at).min();
        requests.into_iter().for_each(|request| writer.send(request));
        findings.iter().for_each(|finding| warn!("{}", printable(&finding.message)));
        for event in events {
            if is_news(&event) {
                info!("{}", printable(format_args!("{}: {}", event.regarding.key, event.note)));
            }
            writer.record(event);
        }
        if let Some(caller) = &self.caller {
            cloud_calls.into_iter().for_each(|call| caller.send(call, now));
        }
        if let Some(surveyor) = self.surveyor.as_ref().filter(|_| wants_survey) {
            surveyor.hasten(now);
        }
        if let Some(measurements) = &self.measurements {
            history_queries.into_iter().for_each(|query| measurements.ask(query));
        }
        for (id, sizing) in sizings {
            self.new_pods.swap_remove(&id).map(|reply| reply.send(sizing));
        }
        // Loops that are blind never answer, and the webhook gives up.
        self.new_pods.retain(|_, reply| !reply.is_closed());
        for (id, answer) in answers {
            let Some(review) = self.reviews.swap_remove(&id) else { continue };
            if !matches!(answer, Answer::Refused(_)) && !review.eviction.is_dry_run {
                info!(
                    "{}",
                    printable(format_args!("{}: {} asks to evict it", review.eviction.pod, review.caller))
                );
                self.recorder
                    .iter_mut()
                    .for_each(|recorder| recorder.witness.on_admitted(review.as_call(wall_time())));
            }
            review.answer(answer);
        }
    }
}

fn names_a_cloud(settings: &AutoscalerSettings) -> bool {
    settings.cloud_provider.is_some()
        || settings.cloud_config.is_some()
        || !settings.named_groups.is_empty()
        || !settings.discovered_groups.is_empty()
}

/// Whether an event is worth a line in the log. Those that every pending pod gets are not.
fn is_news(event: &Event) -> bool {
    match event.kind {
        EventKind::NodeNotReady => event.regarding.kind == Kind::Node,
        EventKind::Autoscaler(AutoscalerEvent::TriggeredScaleUp | AutoscalerEvent::NotTriggerScaleUp) => {
            false
        }
        EventKind::Autoscaler(_)
        | EventKind::Preempted
        | EventKind::TaintManagerEviction
        | EventKind::EvictedForResize
        | EventKind::ResizedInPlace => true,
        _ => false,
    }
}

fn describe_duties(duties: &Duties) -> String {
    let scheduling =
        duties.scheduler_names.iter().map(|name| format!("scheduling the pods with schedulerName {name}"));
    let lifecycle = duties.node_lifecycle.then(|| "running node lifecycle".to_owned());
    let vertical =
        duties.vertical.as_ref().map(|namespace| format!("sizing pods (own namespace: {namespace})"));
    let autoscaler = duties.autoscaler.then(|| "scaling node groups".to_owned());
    let all: Vec<String> = scheduling.chain(lifecycle).chain(vertical).chain(autoscaler).collect();
    if all.is_empty() { "guarding evictions".to_owned() } else { printable(all.join(" and ")) }
}
