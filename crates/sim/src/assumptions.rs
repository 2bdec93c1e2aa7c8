//! What is assumed where the input is silent, and what is found during a run.

use std::collections::{BTreeMap, BTreeSet};

use std::sync::Arc;

use crate::load::injected::Injection;
use holdfast_model::custom::{CustomKind, Replacement};
use holdfast_model::{Kind, Map, Name, Set, Time, Uid, Workload, well_known};
use holdfast_protocol::{Assumption, Finding, Rule, Topic};

/// The scheduler names that are served.
pub(crate) const SCHEDULER_NAMES: [&str; 2] = [well_known::DEFAULT_SCHEDULER, well_known::HOLDFAST_SCHEDULER];

/// What was guessed and what was found, each said once.
#[derive(Clone, Default)]
pub(crate) struct Remarks {
    /// By message.
    pub(crate) assumptions: Map<String, Assumption>,
    pub(crate) findings: BTreeSet<Finding>,
}

impl Remarks {
    pub(crate) fn add(&mut self, assumption: Assumption) {
        match self.assumptions.get_mut(&assumption.message) {
            Some(known) => known.objects.extend(assumption.objects),
            None => drop(self.assumptions.insert(assumption.message.clone(), assumption)),
        }
    }

    /// An assumption about the whole cluster.
    pub(crate) fn assume(&mut self, topic: Topic, message: impl Into<String>) {
        self.add(topic.assume(message));
    }

    /// An assumption about an object that the message does not name.
    pub(crate) fn assume_about(&mut self, topic: Topic, object: impl ToString, message: impl Into<String>) {
        self.add(topic.assume(message).about([object]));
    }

    /// An assumption whose message begins with the object's name.
    pub(crate) fn assume_of(&mut self, topic: Topic, object: impl ToString, what: &str) {
        self.add(topic.assume_of([object], what));
    }

    pub(crate) fn warn(&mut self, rule: Rule, object: impl ToString, message: String) {
        self.findings.insert(Finding::warning(rule, object, message));
    }
}

/// What the input leaves open, as it was settled when the cluster was loaded.
#[derive(Clone, Default)]
pub(crate) struct Premises {
    /// Workloads that stand in for missing ones. A DaemonSet's has the nodes that it keeps to, and a
    /// StatefulSet's the names of its pods.
    pub(crate) stand_ins: Map<Uid, BTreeSet<Name>>,
    /// Pods that were past their deletion time at the start, and never stop.
    pub(crate) stuck: Set<Uid>,
    /// Pods that had only just been bound at the start, and go on to become Ready.
    pub(crate) starting: Set<Uid>,
    pub(crate) provisions_on_demand: bool,
    pub(crate) has_stand_in_nodes: bool,
    /// There are node groups, so every node has a providerID.
    pub(crate) is_in_a_cloud: bool,
    /// Karpenter could launch nodes that the input does not tell of.
    pub(crate) has_karpenter: bool,
    pub(crate) may_hide_autoscaler: bool,
    /// The groups that are taken to have no maximum, because none is known.
    pub(crate) unbounded_groups: Vec<Name>,
    /// The groups whose AZRebalance is a guess.
    pub(crate) presumed_rebalancing: Vec<Name>,
    /// The kinds that whatever made the input could not list.
    pub(crate) forbidden: Vec<Kind>,
    pub(crate) stand_in_volumes: Set<Name>,
    /// The schedulers that have bound pods of the dump. They are taken to place pods as the default one does.
    pub(crate) other_schedulers: Set<Name>,
    /// By workload.
    pub(crate) injections: Map<Uid, Arc<Injection>>,
    /// By custom kind, whether it has the scale subresource, where the input shows that.
    pub(crate) scales: Map<Name, bool>,
    /// Unknown kinds that are taken to replace a pod only once it is gone.
    pub(crate) name_keepers: Set<Name>,
    /// The workloads whose new pods never become Ready.
    pub(crate) crashing: Set<Uid>,
    /// The input's Jobs that tell no duration never end.
    pub(crate) jobs_go_on: bool,
    pub(crate) cron_runs: CronRuns,
    /// What Karpenter would do later than this by time alone is not waited for.
    pub(crate) horizon: Time,
    /// Karpenter only launches nodes.
    pub(crate) keeps_nodes: bool,
    /// It does not consolidate a node that has pods, because that would rest on guessed prices.
    pub(crate) spares_underutilized: bool,
    /// The nodes that Karpenter does not consolidate, each with whether it may still go once it is empty.
    pub(crate) spared: holdfast_model::Map<holdfast_model::Name, bool>,
}

/// When CronJobs make their Jobs. A run that waits for the cluster to settle cannot follow their schedules.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum CronRuns {
    #[default]
    OnSchedule,
    /// At the start, and for each new template.
    Once,
    /// For each new template.
    WhenApplied,
}

impl Premises {
    pub(crate) fn serves(&self, scheduler: &Name) -> bool {
        SCHEDULER_NAMES.contains(&scheduler.as_str()) || self.other_schedulers.contains(scheduler)
    }

    /// Whether the workload stands in for an owner that replaces a pod only once it is gone.
    pub(crate) fn keeps_pod_names(&self, workload: &Workload) -> bool {
        workload.stands_in_for().is_some_and(|owner| {
            match CustomKind::owning(&owner.kind, &workload.template.labels) {
                Some(kind) => kind.replacement == Replacement::OnceGone,
                None => self.name_keepers.contains(&owner.kind),
            }
        })
    }

    /// Whether a budget's controller could learn the workload's replicas.
    pub(crate) fn has_scale(&self, workload: &Workload) -> bool {
        let Some(owner) = workload.stands_in_for() else { return workload.kind().has_replicas() };
        let known = self.scales.get(&owner.kind).copied();
        known
            .or(CustomKind::owning(&owner.kind, &workload.template.labels).map(|kind| kind.has_scale))
            .unwrap_or(true)
    }
}

/// Assumptions, each with the objects that it is about.
#[derive(Default)]
pub(crate) struct Guesses(BTreeMap<(String, Topic), BTreeSet<String>>);

impl Guesses {
    pub(crate) fn add(&mut self, topic: Topic, subject: impl ToString, guess: impl Into<String>) {
        self.0.entry((guess.into(), topic)).or_default().insert(subject.to_string());
    }

    pub(crate) fn add_to(self, remarks: &mut Remarks) {
        for ((guess, topic), subjects) in self.0 {
            remarks.add(topic.assume_of(subjects, guess));
        }
    }
}
