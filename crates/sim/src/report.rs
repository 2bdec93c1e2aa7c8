//! What a run leaves behind.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::autoscaler::NodeNote;
use holdfast_model::catalog::Price;
use holdfast_model::{Key, Kind, Name, Phase, Resources, Store, Time, format_duration};
use holdfast_protocol::{Assumption, Cause, Disruption, Finding, Policy, Severity};

use crate::actors::{Leaked, Resized, SlowStart};
use crate::bill::Bill;
use crate::cloud::{GroupState, ScaleUp};
use crate::doubt::Doubt;
use crate::guards::Episode;
use crate::judgement::{Grade, Judgement};
use crate::symptoms::is_cycle;
use crate::timeline::Timeline;
use crate::transcript::Transcript;

/// The outcome of one run.
#[derive(Clone, Debug)]
pub struct Report {
    pub policy: Policy,
    pub seed: u64,
    /// Time 0.
    pub began: Time,
    pub elapsed: Duration,
    pub ending: Ending,
    pub groups: Vec<GroupState>,
    pub nodes: Vec<NodeState>,
    pub pods: Vec<PodState>,
    /// In order of time.
    pub disruptions: Vec<Disruption>,
    /// In order of time.
    pub resizes: Vec<Resized>,
    /// In order of time.
    pub scale_ups: Vec<ScaleUp>,
    pub bill: Bill,
    pub slow_starts: Vec<SlowStart>,
    /// Node by node, in order of time.
    pub episodes: Vec<Episode>,
    /// The nodes that hold a guard's place at the end.
    pub place_holders: Vec<Name>,
    /// How often a replica began to run loops.
    pub terms: usize,
    pub timeline: Timeline,
    /// Empty without `Options::records_transcript`.
    pub transcript: Transcript,
    /// For `whatif`, what its action comes to.
    pub judgement: Option<Judgement>,
    /// The guesses that could change the answer.
    pub doubts: Vec<Doubt>,
    pub expectations: Vec<Checked>,
    /// Broken promises. Under the `stock` policy they are warnings.
    pub breaches: Vec<Finding>,
    pub findings: Vec<Finding>,
    pub assumptions: Vec<Assumption>,
    /// The objects at the end of the run.
    pub cluster: Store,
}

/// Why a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    TimeUp,
    /// Nothing changed after this time.
    Settled(Duration),
    Unsettled,
}

/// A node at the end of a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeState {
    pub name: Name,
    pub ready: bool,
    pub zone: Option<Name>,
    pub group: Option<Name>,
    pub instance_type: Option<Name>,
    pub price: Option<Price>,
    pub note: Option<Arc<NodeNote>>,
    /// What was last said to keep it from being consolidated.
    pub kept: Option<String>,
    /// Whether its guard has tainted it.
    pub is_tainted: bool,
    pub leaked: Leaked,
}

impl NodeState {
    /// What keeps it and until when, or why it goes, if the autoscaler has said. `began` is time 0.
    pub fn why(&self, began: Time) -> Option<String> {
        let Some(note) = &self.note else { return self.kept.clone() };
        let until = note.until.map(|until| format!(", until {}", format_duration(until.since(began))));
        Some(format!("{}{}", note.why, until.unwrap_or_default()))
    }
}

/// A pod at the end of a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodState {
    pub key: Key,
    /// Each as `Kind/name`, nearest first.
    pub owners: Vec<String>,
    pub node: Option<Name>,
    pub phase: Phase,
    pub terminating: bool,
    /// Why it is Pending, why it failed, or what holds its eviction.
    pub why: Option<String>,
    /// Why the autoscaler adds no node for it, while it has none.
    pub no_scale_up: Option<String>,
    pub requests: Resources,
    pub limits: Resources,
}

/// An expectation, and how it came out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checked {
    /// `Kind/name`, or `Cluster`.
    pub object: String,
    /// Such as `3 running`.
    pub expected: String,
    pub actual: usize,
    pub is_met: bool,
}

impl fmt::Display for Checked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: expected {}, found {}", self.object, self.expected, self.actual)
    }
}

impl Report {
    pub fn failed_expectations(&self) -> impl Iterator<Item = &Checked> {
        self.expectations.iter().filter(|checked| !checked.is_met)
    }

    /// Failed expectations and broken promises: what makes a run fail.
    pub fn failures(&self) -> usize {
        self.failed_expectations().count()
            + self.breaches.iter().filter(|breach| breach.severity == Severity::Error).count()
    }

    /// Findings of that severity.
    pub fn errors(&self) -> usize {
        self.findings.iter().filter(|finding| finding.severity == Severity::Error).count()
    }

    /// Only `whatif` is failed by its findings.
    pub fn has_failed(&self) -> bool {
        self.failures() > 0 || (self.judgement.is_some() && self.errors() > 0)
    }

    pub fn grade(&self) -> Grade {
        let is_unwell = || {
            self.pods.iter().any(|pod| pod.phase == Phase::Pending || pod.terminating)
                || self.disruptions.iter().any(|death| death.attribution.cause == Cause::Oom)
        };
        match &self.judgement {
            Some(judgement) => judgement.grade,
            None if self.failures() > 0 => Grade::Failed,
            None if !self.doubts.is_empty() => Grade::Unknown,
            None if !self.findings.is_empty()
                || !self.breaches.is_empty()
                || self.ending == Ending::Unsettled =>
            {
                Grade::Warning
            }
            None if self.expectations.is_empty() && is_unwell() => Grade::Warning,
            None => Grade::Ok,
        }
    }

    pub(crate) fn pods_pending(&self) -> usize {
        self.pods.iter().filter(|pod| pod.phase == Phase::Pending).count()
    }

    /// The disruptions that ended a pod.
    pub(crate) fn pod_deaths(&self) -> impl Iterator<Item = &Disruption> {
        self.disruptions.iter().filter(|disruption| disruption.subject.kind == Kind::Pod)
    }

    /// Orders runs, the worst last.
    pub fn badness(&self) -> impl Ord + use<> {
        let judgement = self.judgement.as_ref();
        (
            (self.has_failed(), self.failures(), self.errors(), !self.doubts.is_empty()),
            (self.findings.iter().any(is_cycle), self.ending == Ending::Unsettled),
            (self.breaches.len(), self.findings.len(), self.disruptions.len(), self.pods_pending()),
            judgement.map(|judgement| (judgement.longest_outage(), judgement.drained_after)),
        )
    }
}
