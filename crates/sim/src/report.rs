//! What a run leaves behind.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::autoscaler::NodeNote;
use holdfast_model::{
    Key, Map, Name, Node, Phase, Pod, Resources, Store, Time, Uid, format_duration, well_known,
};
use holdfast_protocol::{Assumption, Disruption, Finding, Policy, Severity};

use crate::actors::{self, Cluster, Resized};
use crate::cloud::{Cloud, GroupState, ScaleUp};
use crate::symptoms::{Symptoms, is_cycle};
use crate::timeline::{Monitor, Tracker};
use crate::whatif::Judgement;
use crate::{Episode, Leaked, Simulation, SlowStart, Timeline, expectations};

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
    pub slow_starts: Vec<SlowStart>,
    /// Node by node, in order of time.
    pub episodes: Vec<Episode>,
    /// The nodes that hold a guard's place at the end.
    pub place_holders: Vec<Name>,
    /// How often a replica began to run loops.
    pub terms: usize,
    pub timeline: Timeline,
    /// For `whatif`, what its action comes to.
    pub judgement: Option<Judgement>,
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
    pub note: Option<Arc<NodeNote>>,
    /// Whether its guard has tainted it.
    pub is_tainted: bool,
    pub leaked: Leaked,
}

impl NodeState {
    /// What keeps it and until when, or why it goes, if the autoscaler has said. `began` is time 0.
    pub fn why(&self, began: Time) -> Option<String> {
        let note = self.note.as_ref()?;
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

/// What a run gathers that the cluster at its end does not show.
#[derive(Default)]
pub(crate) struct History {
    pub(crate) disruptions: Vec<Disruption>,
    pub(crate) breaches: Vec<Finding>,
    /// By pod, the note of its `NotTriggerScaleUp` event.
    pub(crate) no_scale_ups: Map<Uid, String>,
    pub(crate) workloads: Tracker,
    pub(crate) monitor: Option<Monitor>,
    pub(crate) symptoms: Symptoms,
    pub(crate) episodes: Vec<Episode>,
    pub(crate) place_holders: Vec<Name>,
    pub(crate) terms: usize,
}

impl History {
    /// Begins with the cluster as it is now.
    pub(crate) fn new(simulation: &Simulation, cluster: &Cluster) -> Self {
        let monitor = simulation.records_metrics.then(|| Monitor::new(cluster));
        Self { workloads: Tracker::new(cluster), monitor, ..Self::default() }
    }
}

impl Report {
    pub(crate) fn new(
        simulation: &Simulation,
        seed: u64,
        Range { start: began, end }: Range<Time>,
        ending: Ending,
        mut cluster: Cluster,
        cloud: Cloud,
        History {
            disruptions,
            breaches,
            no_scale_ups,
            workloads,
            monitor,
            symptoms,
            episodes,
            place_holders,
            terms,
        }: History,
    ) -> Self {
        let metrics = monitor.map(|monitor| monitor.finish(&cluster));
        let mut findings = actors::drain_findings(&cluster);
        findings.append(&mut cluster.cx.remarks.findings);
        let has_settled = matches!(ending, Ending::Settled(_));
        symptoms.diagnose(&cluster, end, has_settled, &mut findings);
        let slow_starts = cluster.hosts.slow_starts(end, &mut findings);
        let store = cluster.cx.api.store();
        let node = |node: &Node| NodeState {
            name: node.meta.name().clone(),
            ready: node.is_ready(),
            zone: node.zone().cloned(),
            group: cloud.group_of(node.meta.name()).cloned(),
            note: node.note.clone(),
            is_tainted: node.has_taint(well_known::SLOW_STARTS_TAINT),
            leaked: cluster.hosts.leaked_on(node.meta.name()),
        };
        let pod = |pod: &Pod| PodState {
            key: pod.meta.key.clone(),
            owners: cluster.cx.api.store().owner_chain(&pod.meta),
            node: pod.node.clone(),
            phase: pod.status.phase,
            terminating: pod.is_terminating(),
            why: actors::explain_status(pod, &cluster),
            no_scale_up: if pod.node.is_none() { no_scale_ups.get(pod.uid()).cloned() } else { None },
            requests: pod.spec.requests(),
            limits: pod.spec.limits(),
        };
        let mut report = Self {
            policy: simulation.policy,
            seed,
            began,
            elapsed: end.since(began),
            ending,
            groups: cloud.states(),
            nodes: store.all::<Node>().map(|object| node(object)).collect(),
            expectations: Vec::new(),
            pods: store.all::<Pod>().map(|object| pod(object)).collect(),
            disruptions,
            resizes: cluster.cx.resizes,
            scale_ups: cloud.scale_ups.clone(),
            slow_starts,
            episodes,
            place_holders,
            terms,
            timeline: Timeline { workloads: workloads.tracks(), metrics },
            judgement: None,
            breaches,
            findings: findings.into_iter().collect(),
            assumptions: cluster.cx.remarks.assumptions.values().cloned().collect(),
            cluster: cluster.cx.api.into_store(),
        };
        let expectations = simulation.script.expectations.iter();
        report.expectations =
            expectations.map(|expectation| expectations::check(expectation, &report, &cloud)).collect();
        report
    }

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

    /// Orders runs, the worst last.
    pub fn badness(&self) -> impl Ord + use<> {
        let pending = self.pods.iter().filter(|pod| pod.phase == Phase::Pending).count();
        let judgement = self.judgement.as_ref();
        (
            (self.has_failed(), self.failures(), self.errors()),
            (self.findings.iter().any(is_cycle), self.ending == Ending::Unsettled),
            (self.breaches.len(), self.findings.len(), self.disruptions.len(), pending),
            judgement.map(|judgement| (judgement.longest_outage(), judgement.drained_after)),
        )
    }
}
