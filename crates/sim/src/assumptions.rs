//! What is assumed where the input is silent, and what is found during a run.

use std::collections::{BTreeMap, BTreeSet};

use holdfast_model::{Map, Name, Set, Uid, well_known};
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
    pub(crate) provisions_on_demand: bool,
    pub(crate) has_stand_in_nodes: bool,
    /// There are node groups, so every node has a providerID.
    pub(crate) is_in_a_cloud: bool,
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
