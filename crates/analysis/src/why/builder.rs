//! Builds the answer: deaths from a ledger, and live objects from a cluster, files or the ledger.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::Duration;

use holdfast_control::Forecaster;
use holdfast_input::{Input, InputError};
use holdfast_ledger::{Excerpt, InventoryEntry, LedgerMetadata, Query, Question, Record, Target, Witness};
use holdfast_model::text::{counted, some_of, suggestion};
use holdfast_model::{Kind, Name, Node, Object, Pod, Store, Time, Variant, format_duration, well_known};
use holdfast_protocol::settings::GRACE;
use holdfast_protocol::{Assumption, Cause, Policy, Settings, Subject, Topic};
use holdfast_sim::{Options, Simulation};

use super::scale_down::ClusterState;
use super::{Alive, Answer, Epoch, GuardStatus};
use crate::unmet_label::UnmetLabel;

/// A ledger that has been silent this long has no writer, which would update it every few seconds.
const STALE_AFTER: Duration = Duration::from_secs(15);

/// The policy and the seed with which to simulate files.
#[derive(Clone, Copy, Default)]
pub struct Play {
    pub policy: Policy,
    pub seed: u64,
}

/// Why there is no answer.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error("{0}")]
    Setting(String),
    #[error("there is no {0}, and only a ledger (--ledger) knows of what has gone{1}")]
    NotFound(String, String),
}

/// Builds an [`Answer`] from what the caller has read: a ledger, and a cluster or files.
#[derive(Default)]
pub struct AnswerBuilder {
    question: Question,
    window: Option<Duration>,
    /// The settings from `--set`.
    given: Vec<(Name, Name)>,
    /// The node-monitor-grace-period that the ledger recorded.
    recorded_grace: Option<Duration>,
    /// The namespace to prefer if several have the target.
    home: Name,
    has_ledger: bool,
    /// Some nodes are stand-ins, whose labels say nothing.
    lacks_nodes: bool,
    /// The names that a target of this kind could have had.
    names: BTreeSet<String>,
    answer: Answer,
}

fn forecaster_for<'a>(simulation: &Simulation, cluster: &ClusterState<'a>) -> Forecaster<'a> {
    let forecaster = cluster.forecaster(simulation.was_given(GRACE));
    if simulation.lacks_nodes() { forecaster.without_rate_limits() } else { forecaster }
}

impl AnswerBuilder {
    pub fn new(
        target: Option<Target>,
        namespace: Option<Name>,
        window: Option<Duration>,
        given: Vec<(Name, Name)>,
    ) -> Self {
        let answer = Answer { target: target.clone(), ..Answer::default() };
        let question = Question { target, namespace, since: None };
        Self {
            answer,
            question,
            window,
            given,
            home: well_known::DEFAULT_NAMESPACE.into(),
            ..Self::default()
        }
    }

    pub fn question(&self) -> &Question {
        &self.question
    }

    /// What to ask a ledger for.
    pub fn query(&self) -> Query {
        Query::new(&self.question, self.window)
    }

    pub fn has_ledger(&self) -> bool {
        self.has_ledger
    }

    /// Adds a live cluster, after any ledger. `home` is its default namespace; `withheld` was forbidden.
    pub fn add_cluster(
        &mut self,
        now: Time,
        store: &Store,
        home: Name,
        withheld: &[Kind],
    ) -> Result<(), Error> {
        self.home = home;
        self.answer.sources.insert(0, "From the cluster as it is now.".to_owned());
        if !withheld.is_empty() {
            let kinds = some_of(withheld.iter().map(|kind| kind.plural()));
            let message = format!("You may not list {kinds}, so the answer does without them");
            self.assume(Topic::MissingObject.assume(message));
        }
        let cluster = ClusterState { now, store, settings: &self.settings()? };
        self.add_objects(&cluster, &cluster.forecaster(self.knows_grace()));
        Ok(())
    }

    /// Adds the objects that a ledger last saw alive, for when there is no cluster to ask.
    pub fn add_living(&mut self, facts: &LedgerMetadata, living: Vec<InventoryEntry>) -> Result<(), Error> {
        let mut store = Store::default();
        living.iter().for_each(|living| drop(store.put(living.object.clone())));
        let now = facts.seen_until.unwrap_or_default();
        let cluster = ClusterState { now, store: &store, settings: &self.settings()? };
        self.add_alive(&cluster, &cluster.forecaster(self.knows_grace()).paused(facts.is_paused), living);
        Ok(())
    }

    /// Whether the target is neither among the deaths so far nor among `living`.
    pub fn misses_target(&self, living: &[InventoryEntry]) -> bool {
        self.answer.is_empty() && !living.iter().any(|one| self.question.concerns(&one.subject))
    }

    /// Adds files, after any ledger. Without `play`, they are simulated only if the answer needs it.
    pub fn add_files(&mut self, input: Input, play: Option<Play>) -> Result<(), Error> {
        let Play { policy, seed } = play.unwrap_or_default();
        let options = Options { policy, settings: self.given.clone(), ..Options::default() };
        // Only once the autoscaler has run is it known what keeps a group's nodes, or whether anything does.
        let awaits_autoscaler =
            !input.node_groups.is_empty() && self.question.target.as_ref().is_some_and(Target::is_of_nodes);
        let simulation = Simulation::new(input, &options)?;
        self.lacks_nodes = simulation.lacks_nodes();
        let (began, start, assumptions) = simulation.start();
        if self.has_ledger
            || (play.is_none() && !simulation.has_steps() && !awaits_autoscaler && self.is_scheduled(start))
        {
            self.answer.sources.push("From the files as they are, with nothing played.".to_owned());
            self.answer.assumptions.extend(assumptions.cloned());
            let cluster = ClusterState { now: began, store: start, settings: simulation.settings() };
            self.add_objects(&cluster, &forecaster_for(&simulation, &cluster));
            return Ok(());
        }
        let report = simulation.run(seed)?;
        let end = began + report.elapsed;
        self.answer.epoch = Epoch::Simulated(began);
        self.answer.policy = Some(policy);
        let how = play.map(|_| format!(" Policy {}, seed {seed}.", policy.name())).unwrap_or_default();
        let elapsed = format_duration(report.elapsed);
        self.answer.sources.push(format!("From a simulation of the files, at its end after {elapsed}.{how}"));
        self.answer.assumptions.extend(report.assumptions);
        self.add_deaths(end, report.disruptions.into_iter().map(Record::from));
        let cluster = ClusterState { now: end, store: &report.cluster, settings: simulation.settings() };
        let living = InventoryEntry::all_in(&report.cluster);
        self.add_alive(&cluster, &forecaster_for(&simulation, &cluster), living);
        Ok(())
    }

    pub fn finish(mut self) -> Result<Answer, Error> {
        if let Some(target) = self.question.target.clone() {
            if self.answer.is_empty() && !self.names.contains(target.name.as_str()) {
                let namespace = self.question.namespace.as_ref();
                let place = namespace.map(|name| format!(" in namespace {name}")).unwrap_or_default();
                let hint = suggestion(&target.name, self.names.iter().map(String::as_str));
                if !self.has_ledger {
                    return Err(Error::NotFound(format!("{target}{place}"), hint));
                }
                self.note_gap(format!("No {target}{place} is on record, alive or dead{hint}"));
            }
            if target.is_namespaced() && self.question.namespace.is_none() {
                self.answer.prefer_namespace(&self.home);
            }
        }
        self.answer.qualify_nodes();
        let Answer { deaths, alive, .. } = &self.answer;
        let has_terms = alive.iter().any(|alive| !alive.forecast.terms.is_empty());
        let has_taints = deaths.iter().any(|record| record.disruption.attribution.cause == Cause::Taint);
        if alive.iter().any(|alive| alive.guard.is_some()) {
            self.assume(Topic::InitialState.assume("A guard's condition and taint stay as they are if it stops; `holdfast node guard --once` on the node looks afresh"));
        }
        if has_terms {
            self.assume(Topic::Controller.assume("Stock's controller adds up to twice node-monitor-period (5s by default), and nodes that fail together \
                 are tainted one at a time, at node-eviction-rate"));
        }
        let mut known = self.answer.assumptions.iter();
        let says_so = known.any(|known| known.objects.contains("Setting/pod-eviction-timeout"));
        if (has_terms || has_taints) && self.question.target.is_some() && !says_so {
            let message = "pod-eviction-timeout plays no part: Kubernetes dropped it";
            self.assume(Topic::DeadSetting.assume(message));
        }
        self.answer.deaths.sort_by_key(|record| record.disruption.at);
        Ok(self.answer)
    }

    pub fn assume(&mut self, assumption: Assumption) {
        self.answer.assumptions.push(assumption);
    }

    /// Says what the evidence cannot tell.
    fn note_gap(&mut self, message: impl Into<String>) {
        self.assume(Topic::Evidence.assume(message));
    }

    fn knows_grace(&self) -> bool {
        self.recorded_grace.is_some() || self.given.iter().any(|(name, _)| name == GRACE)
    }

    fn settings(&mut self) -> Result<Settings, Error> {
        let mut settings = Settings::default();
        settings.node_monitor_grace_period =
            self.recorded_grace.unwrap_or(settings.node_monitor_grace_period);
        for (name, value) in &self.given {
            self.answer.assumptions.extend(settings.set(name, value).map_err(Error::Setting)?);
        }
        Ok(settings)
    }

    /// Whether the input has the target's pods, each with a node or with its scheduler's verdict.
    fn is_scheduled(&self, store: &Store) -> bool {
        let concerned =
            store.objects(Kind::Pod).filter(|pod| self.question.concerns(&Subject::of(store, pod)));
        let mut pods = concerned.filter_map(Pod::within).peekable();
        let has_any = pods.peek().is_some() || store.workloads().next().is_none();
        has_any && pods.all(|pod| pod.node.is_some() || pod.is_finished() || pod.why_unbound().is_some())
    }

    /// Adds the deaths from the ledger called `name`.
    pub fn add_excerpt(&mut self, excerpt: Excerpt, name: impl Display, now: Time) -> LedgerMetadata {
        let Excerpt { facts, since, deaths, omitted, has_earlier, blind_spots, forgotten_until } = excerpt;
        if facts.is_simulated {
            self.answer.epoch = Epoch::Simulated(facts.since.unwrap_or_default());
        }
        if has_earlier && let Some(target) = &self.question.target {
            self.names.insert(target.name.to_string());
        }
        (self.question.since, self.has_ledger, self.recorded_grace) = (since, true, facts.grace);
        if omitted > 0 {
            let (shown, all) = (deaths.len(), deaths.len() + omitted);
            self.note_gap(format!(
                "Only the newest {shown} of {all} deaths fit in the answer, so every count is too low; --since or a target narrows it"
            ));
        }
        (self.answer.deaths, self.answer.blind_spots) = (deaths, blind_spots);

        let epoch = self.answer.epoch;
        self.answer.sources.push(match (facts.since, facts.seen_until) {
            (Some(since), Some(until)) if facts.is_simulated => {
                let length = format_duration(until.since(since));
                format!("From {name}, the ledger of a simulation that lasted {length}.")
            }
            (Some(since), Some(until)) => {
                format!("From {name}, which covers {} to {}.", epoch.text(since), epoch.text(until))
            }
            _ => format!("From {name}, whose writer has not yet seen the cluster."),
        });
        let is_stale = |until: &Time| !facts.is_simulated && *until + STALE_AFTER < now;
        if let Some(until) = facts.seen_until.filter(is_stale) {
            let until = epoch.text(until);
            self.note_gap(format!(
                "Nothing has been recorded since {until}, so what is called alive may be gone"
            ));
        }
        if let Some(until) = forgotten_until.filter(|until| since <= Some(*until)) {
            self.note_gap(format!("The ledger's caps have removed the deaths up to {}", epoch.text(until)));
        }
        if let malformed @ 1.. = facts.malformed_audit_lines {
            let lines = counted(malformed as usize, "malformed line");
            self.note_gap(format!("The audit log had {lines} skipped, so a caller may be missing"));
        }
        facts
    }

    /// Adds a cluster's live objects, and the deaths whose objects still exist.
    fn add_objects(&mut self, cluster: &ClusterState<'_>, forecaster: &Forecaster<'_>) {
        let ClusterState { now, store, .. } = *cluster;
        if !self.has_ledger {
            self.note_gap("Without a ledger, only the deaths whose pods are still there are known; `holdfast watch` keeps one");
        }
        let recorded: BTreeSet<_> = self.answer.deaths.iter().map(Record::identity).collect();
        let found =
            Witness::examine(now, store).into_iter().filter(|record| !recorded.contains(&record.identity()));
        self.add_deaths(now, found);
        self.add_alive(cluster, forecaster, InventoryEntry::all_in(store));
        for workload in store.workloads() {
            let subject = Subject::of(store, &Object::Workload(workload.clone()));
            let owners = vec![format!("{}/{}", subject.kind, subject.key.name)];
            self.note_name(&Subject { owners, ..subject });
        }
    }

    fn add_deaths(&mut self, now: Time, records: impl Iterator<Item = Record>) {
        for record in records {
            let is_recent = self.window.is_none_or(|window| now - window <= record.disruption.at);
            self.note_name(&record.disruption.subject);
            if is_recent && self.question.concerns(&record.disruption.subject) {
                self.answer.deaths.push(record);
            }
        }
    }

    fn add_alive(&mut self, cluster: &ClusterState, forecaster: &Forecaster, living: Vec<InventoryEntry>) {
        if self.question.target.is_none() {
            return;
        }
        let nodes: Vec<_> = cluster.store.all::<Node>().collect();
        for InventoryEntry { subject, object, .. } in living {
            self.note_name(&subject);
            if self.question.concerns(&subject)
                && let Some(mut forecast) = forecaster.of(&object)
            {
                let unbound = Pod::within(&object).filter(|pod| pod.node.is_none() && !self.lacks_nodes);
                if let Some(label) = unbound.and_then(|pod| UnmetLabel::of(&pod.spec, &nodes)) {
                    forecast.why = format!("{} {label}.", forecast.why);
                }
                let (scale_down, guard) =
                    (cluster.scale_down(&object), GuardStatus::of(cluster.store, &object));
                self.answer.alive.push(Alive { subject, forecast, scale_down, guard });
            }
        }
    }

    /// Remembers a name that exists, to suggest it for a mistyped target.
    pub fn note_name(&mut self, subject: &Subject) {
        let Question { target, namespace, .. } = &self.question;
        if namespace.as_ref().is_none_or(|namespace| subject.key.namespace == *namespace) {
            self.names.extend(target.iter().flat_map(|target| target.names_of(subject)).map(str::to_owned));
        }
    }
}
