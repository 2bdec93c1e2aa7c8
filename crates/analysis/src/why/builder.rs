//! Builds the answer: deaths from a ledger, and live objects from a cluster, files or the ledger.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use holdfast_control::Forecaster;
use holdfast_input::{Input, InputError};
use holdfast_ledger::logs::Logs;
use holdfast_ledger::{
    Excerpt, Hindsight, InventoryEntry, LedgerMetadata, Listing, Query, Question, Record, Target,
};
use holdfast_model::text::{some_of, suggestion};
use holdfast_model::{Kind, Name, Node, Object, Pod, Set, Store, Time, Variant, format_duration, well_known};
use holdfast_protocol::evidence::ObservedEvent;
use holdfast_protocol::settings::GRACE;
use holdfast_protocol::{Assumption, Cause, Policy, Settings, Subject, Topic};
use holdfast_sim::{Options, Simulation};

use super::scale_down::ClusterState;
use super::trouble::{Examiner, quote};
use super::{Alive, Answer, Epoch, GuardStatus, Period, summary};
use crate::unmet_label::UnmetLabel;

/// What was read from a live cluster.
pub struct Cluster<'a> {
    pub now: Time,
    pub store: &'a Store,
    pub logs: &'a Logs,
    /// The namespace of the kubeconfig's context.
    pub home: Name,
    /// The resources that may not be listed.
    pub withheld: &'a [&'a str],
}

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
    #[error(
        "there is no {0}, and only a ledger (--ledger), Events or an audit log (-f) know of what has gone{1}"
    )]
    NotFound(String, String),
}

/// Builds an [`Answer`] from what the caller has read: a ledger, and a cluster or files.
#[derive(Default)]
pub struct AnswerBuilder {
    question: Question,
    period: Period,
    /// The settings from `--set`.
    given: Vec<(Name, Name)>,
    /// The node-monitor-grace-period that the ledger recorded.
    recorded_grace: Option<Duration>,
    /// The namespace to prefer if several have the target.
    home: Name,
    has_ledger: bool,
    /// The times in which the ledger missed nothing.
    watched: Vec<RangeInclusive<Time>>,
    has_logs: bool,
    /// The end of the evidence, from which `--since` and `--until` count back.
    end: Option<Time>,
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

/// The dumped pods that a later one of the same name replaces.
fn earlier_pods(input: &Input) -> Vec<Object> {
    let pods = input.objects.iter().rev().map(|own| &own.value).filter(|object| object.kind() == Kind::Pod);
    let mut names = Set::default();
    pods.filter(|pod| !names.insert(pod.key()) && !pod.meta().uid.is_empty()).cloned().collect()
}

impl AnswerBuilder {
    pub fn new(
        target: Option<Target>,
        namespace: Option<Name>,
        period: Period,
        given: Vec<(Name, Name)>,
        shows_deadlines: bool,
    ) -> Self {
        let answer = Answer { target: target.clone(), shows_deadlines, ..Answer::default() };
        let question = Question { target, namespace, since: None };
        Self {
            answer,
            question,
            period,
            given,
            home: well_known::DEFAULT_NAMESPACE.into(),
            ..Self::default()
        }
    }

    pub fn question(&self) -> &Question {
        &self.question
    }

    /// What to ask a ledger for.
    pub fn query(&self, now: Time) -> Query {
        Query::new(&self.question, self.period.window(now))
    }

    pub fn has_ledger(&self) -> bool {
        self.has_ledger
    }

    /// Adds a live cluster, after any ledger.
    pub fn add_cluster(
        &mut self,
        Cluster { now, store, logs, home, withheld }: Cluster<'_>,
    ) -> Result<(), Error> {
        (self.home, self.end) = (home, Some(now));
        self.answer.sources.insert(0, "From the cluster as it is now.".to_owned());
        if !withheld.is_empty() {
            let message = format!("You may not list {}, so the answer does without them", some_of(withheld));
            self.assume(Topic::MissingObject.assume(message));
        }
        self.lacks_nodes = withheld.contains(&Kind::Node.plural());
        let cluster = ClusterState { now, store, settings: &self.settings()?, logs };
        let forecaster = cluster.forecaster(self.knows_grace());
        self.add_objects(
            &cluster,
            &if self.lacks_nodes { forecaster.without_nodes() } else { forecaster },
            None,
        );
        Ok(())
    }

    /// Adds the objects that a ledger last saw alive, for when there is no cluster to ask.
    pub fn add_living(&mut self, facts: &LedgerMetadata, living: Vec<InventoryEntry>) -> Result<(), Error> {
        let mut store = Store::default();
        living.iter().for_each(|living| drop(store.put(living.object.clone())));
        let now = facts.seen_until.unwrap_or_default();
        let cluster =
            ClusterState { now, store: &store, settings: &self.settings()?, logs: &Logs::default() };
        self.add_alive(&cluster, &cluster.forecaster(self.knows_grace()).paused(facts.is_paused), living);
        Ok(())
    }

    /// Whether the target is neither among the deaths so far nor among `living`.
    pub fn misses_target(&self, living: &[InventoryEntry]) -> bool {
        self.answer.is_empty() && !living.iter().any(|one| self.question.concerns(&one.subject))
    }

    /// Adds files that hold only Events and audit logs, after any ledger.
    pub fn add_logs(&mut self, input: Input, logs: &Logs) {
        self.answer.assumptions.extend(input.assumptions);
        self.end = self.end.max(logs.end());
        self.look_back(None, logs);
    }

    /// Adds files, after any ledger. Without `play`, they are simulated only if the answer needs it.
    pub fn add_files(&mut self, input: Input, logs: &Logs, play: Option<Play>) -> Result<(), Error> {
        let Play { policy, seed } = play.unwrap_or_default();
        let options = Options { policy, settings: self.given.clone(), ..Options::default() };
        // Only once the autoscaler has run is it known what keeps the nodes of a `NodeGroup`, or whether anything does.
        let awaits_autoscaler =
            !input.group_origins.is_empty() && self.question.target.as_ref().is_some_and(Target::is_of_nodes);
        let is_dump = input
            .objects
            .iter()
            .any(|own| own.value.kind() == Kind::Pod && own.value.meta().created.is_some());
        let other_versions = earlier_pods(&input);
        let simulation = Simulation::new(input, &options)?;
        self.lacks_nodes = simulation.lacks_nodes();
        let (began, start, assumptions) = simulation.start();
        let is_at_rest =
            !awaits_autoscaler && ((is_dump && simulation.is_dump()) || self.is_scheduled(start));
        if self.has_ledger || (play.is_none() && !simulation.has_steps() && (is_at_rest || !logs.is_empty()))
        {
            self.answer.sources.push("From the files as they are, with nothing played.".to_owned());
            let is_for_playing = |own: &&Assumption| {
                matches!(
                    own.topic,
                    Topic::NodeGroup | Topic::InitialState | Topic::Controller | Topic::NotModelled
                )
            };
            self.answer.assumptions.extend(assumptions.filter(|own| !is_for_playing(own)).cloned());
            self.end = self.end.max(logs.end()).max(Some(began));
            let cluster = ClusterState { now: began, store: start, settings: simulation.settings(), logs };
            self.add_objects(&cluster, &forecaster_for(&simulation, &cluster), Some(&other_versions));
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
        self.end = Some(end);
        self.set_deaths(report.disruptions.into_iter().map(Record::from).collect());
        let (store, settings) = (&report.cluster, simulation.settings());
        let cluster = ClusterState { now: end, store, settings, logs: &Logs::default() };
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
                let may_exist =
                    self.has_ledger || self.has_logs || (self.lacks_nodes && target.is_of_nodes());
                if !may_exist {
                    return Err(Error::NotFound(format!("{target}{place}"), hint));
                }
                self.answer.note_gap(format!("No {target}{place} is on record, alive or dead{hint}"));
            }
            if target.is_namespaced() && self.question.namespace.is_none() {
                self.answer.prefer_namespace(&self.home);
            }
        }
        self.answer.qualify_nodes();
        let Answer { deaths, alive, shows_deadlines, .. } = &mut self.answer;
        let has_taints = deaths.iter().any(|record| record.disruption.attribution.cause == Cause::Taint);
        // Where nothing is wrong, or a deadline has just run out, deadlines are what is asked about.
        let is_untroubled = |alive: &Alive| alive.trouble.facts.is_empty() && alive.scale_down.is_none();
        *shows_deadlines |= has_taints || (deaths.is_empty() && alive.iter().all(is_untroubled));
        let has_terms = *shows_deadlines && alive.iter().any(|alive| !alive.forecast.terms.is_empty());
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
        let Answer { deaths, epoch, .. } = &self.answer;
        let (bursts, repeats) = (summary::bursts(deaths, *epoch), summary::repeats(deaths, *epoch));
        Ok(Answer { bursts, repeats, ..self.answer })
    }

    pub fn assume(&mut self, assumption: Assumption) {
        self.answer.assumptions.push(assumption);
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
        let facts = excerpt.facts.clone();
        if facts.is_simulated {
            self.answer.epoch = Epoch::Simulated(facts.since.unwrap_or_default());
        }
        if excerpt.has_earlier
            && let Some(target) = &self.question.target
        {
            self.names.insert(target.name.to_string());
        }
        self.answer.note_ledger(&excerpt, name, now);
        let end = if facts.is_simulated { facts.seen_until.unwrap_or_default() } else { now };
        (self.end, self.has_ledger, self.recorded_grace) = (Some(end), true, facts.grace);
        self.watched = excerpt.watched();
        self.set_deaths(excerpt.deaths);
        self.answer.blind_spots = excerpt.blind_spots;
        self.answer.blind_spots.retain(|spot| self.period.overlaps(end, spot.from, spot.to));
        facts
    }

    /// Revises the deaths so far by the objects and the logs, and adds those that only these show.
    fn look_back(&mut self, listing: Option<Listing<'_>>, logs: &Logs) {
        let (recorded, target) = (std::mem::take(&mut self.answer.deaths), self.question.target.as_ref());
        self.set_deaths(Hindsight { recorded, watched: &self.watched, listing, logs, target }.deaths());
        self.has_logs = !logs.is_empty() && listing.is_none_or(|listing| !listing.is_complete);
        self.answer.note_logs(logs, self.has_ledger);
        if let Some(target) = &self.question.target {
            let is_listed = |event: &ObservedEvent| {
                let is_shown = |kind: &Kind| [Kind::Pod, Kind::Node].contains(kind);
                listing.zip(Kind::named(&event.kind).filter(is_shown)).is_some_and(|(listing, kind)| {
                    listing.is_complete || listing.store.object(kind, &event.key).is_some()
                })
            };
            let is_asked = |event: &&ObservedEvent| {
                target.may_name(&event.kind, &event.key)
                    && self
                        .question
                        .namespace
                        .as_ref()
                        .is_none_or(|own| [own.as_str(), ""].contains(&event.key.namespace.as_str()))
                    && self.period.overlaps(self.end.unwrap_or_default(), event.began(), event.at)
            };
            let events = logs.all_complaints().filter(is_asked).filter(|event| !is_listed(event));
            let report = |event: &ObservedEvent| {
                quote(self.answer.epoch, &format!("{}/{}", event.kind, event.key.name), event)
            };
            self.answer.reports = events.map(report).collect();
        }
    }

    /// `other_versions` are the pods of several dumps that share a name. `None` for a live cluster.
    fn add_objects(
        &mut self,
        cluster: &ClusterState<'_>,
        forecaster: &Forecaster<'_>,
        other_versions: Option<&[Object]>,
    ) {
        let ClusterState { now, store, logs, .. } = *cluster;
        let (is_complete, other_versions) = (other_versions.is_none(), other_versions.unwrap_or_default());
        self.look_back(Some(Listing { at: now, store, is_complete, other_versions }), logs);
        // A dump can be older than the logs.
        let ended =
            self.answer.deaths.iter().filter(|own| own.occurrence.is_empty() && now < own.disruption.at);
        let ended: Set<_> = ended.map(|record| record.disruption.subject.uid.clone()).collect();
        let mut living = InventoryEntry::all_in(store);
        living.retain(|own| own.object.meta().deletion.is_some() || !ended.contains(&own.subject.uid));
        self.add_alive(cluster, forecaster, living);
        for workload in store.workloads() {
            let subject = Subject::of(store, &Object::Workload(workload.clone()));
            let owners = vec![format!("{}/{}", subject.kind, subject.key.name)];
            self.note_name(&Subject { owners, ..subject });
        }
    }

    /// Keeps those that are asked about.
    fn set_deaths(&mut self, mut deaths: Vec<Record>) {
        deaths.iter().for_each(|record| self.note_name(&record.disruption.subject));
        let end = self.end.unwrap_or_default();
        deaths.retain(|record| {
            self.period.may_hold(end, record) && self.question.concerns(&record.disruption.subject)
        });
        self.answer.deaths = deaths;
    }

    fn add_alive(&mut self, cluster: &ClusterState, forecaster: &Forecaster, living: Vec<InventoryEntry>) {
        if self.question.target.is_none() {
            return;
        }
        let (&ClusterState { now, store, logs, .. }, epoch) = (cluster, self.answer.epoch);
        let (nodes, examiner) = (Vec::from_iter(store.all::<Node>()), Examiner { now, epoch, store, logs });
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
                let trouble = examiner.trouble_of(&object);
                self.answer.alive.push(Alive { subject, forecast, scale_down, guard, trouble });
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
