//! What a run gathers as it goes, and the report that is made of it.

use holdfast_model::karpenter::NODE_POOL;
use holdfast_model::text::counted;
use holdfast_model::{Map, Node, Pod, Time, Uid, well_known};
use holdfast_protocol::{Disruption, Rule, Topic};

use super::World;
use crate::actors::{self, Cluster};
use crate::bill::{Bill, price_of};
use crate::cloud::ScaleUp;
use crate::expectations;
use crate::report::{Ending, NodeState, PodState, Report};
use crate::simulation::Simulation;
use crate::symptoms::Symptoms;
use crate::timeline::{Monitor, Timeline, Tracker};

/// What a run gathers that the cluster at its end does not show.
#[derive(Default)]
pub(super) struct History {
    pub(super) disruptions: Vec<Disruption>,
    /// By pod, the note of its `NotTriggerScaleUp` event.
    pub(super) no_scale_ups: Map<Uid, String>,
    /// By node, the note of its last `Unconsolidatable` event.
    pub(super) kept: Map<holdfast_model::Name, String>,
    pub(super) workloads: Tracker,
    pub(super) monitor: Option<Monitor>,
    pub(super) symptoms: Symptoms,
    pub(super) terms: usize,
    pub(super) bill: Bill,
}

impl History {
    /// Begins with the cluster as it is now.
    pub(super) fn new(simulation: &Simulation, cluster: &Cluster) -> Self {
        let monitor = simulation.options.records_metrics.then(|| Monitor::new(cluster));
        let mut bill = Bill::default();
        bill.read(cluster.now(), cluster.store());
        Self { workloads: Tracker::new(cluster), monitor, bill, ..Self::default() }
    }
}

impl World<'_> {
    pub(super) fn into_report(self, end: Time, ending: Ending) -> Report {
        let World { simulation, began, mut cluster, cloud, guards, history, .. } = self;
        if let Some(waiting) = &self.outage {
            let steps = counted(waiting.len(), "step");
            let message = format!("the API server is still down at the end, and {steps} could not be taken");
            cluster.cx.remarks.warn(Rule::ApiServerDown, "Cluster", message);
        }
        if self.checker.unjudged > 0 {
            let preemptions = counted(self.checker.unjudged, "preemption");
            let message = format!(
                "There were too many preemptions to search each for a cheaper way, and {preemptions} were not"
            );
            cluster.cx.remarks.assume(Topic::Controller, message);
        }
        let holders = cluster.store().all::<Node>().filter(|node| guards.has_place(&node.meta.uid));
        let place_holders = holders.map(|node| node.meta.name().clone()).collect();
        let episodes = guards.finish(began, &mut cluster.cx.remarks.findings);
        let metrics = history.monitor.map(|monitor| monitor.finish(&cluster));
        let mut findings = actors::drain_findings(&cluster);
        findings.append(&mut cluster.cx.remarks.findings);
        history.symptoms.diagnose(&cluster, end, matches!(ending, Ending::Settled(_)), &mut findings);
        let tracks = history.workloads.tracks();
        if simulation.script.action.is_none() {
            let expected = &simulation.script.expectations;
            let unforeseen = tracks
                .iter()
                .filter(|track| !expected.iter().any(|own| expectations::foresees_outage(own, track)));
            findings.extend(history.symptoms.outages.findings(
                &cluster,
                began,
                unforeseen,
                &history.disruptions,
            ));
        }
        let slow_starts = cluster.hosts.slow_starts(end, &mut findings);
        let store = cluster.cx.api.store();
        let node = |node: &Node| NodeState {
            name: node.meta.name().clone(),
            ready: node.is_ready(),
            zone: node.zone().cloned(),
            group: cloud.group_of(node.meta.name()).or(node.meta.labels.get(NODE_POOL)).cloned(),
            instance_type: node.meta.labels.get(well_known::INSTANCE_TYPE).cloned(),
            price: price_of(store, node),
            kept: cluster
                .karpenter
                .kept
                .get(node.meta.name())
                .or(history.kept.get(node.meta.name()))
                .cloned(),
            note: node.note.clone(),
            is_tainted: node.has_taint(well_known::SLOW_STARTS_TAINT),
            leaked: cluster.hosts.leaked_on(node.meta.name()),
        };
        let pod = |pod: &Pod| PodState {
            key: pod.meta.key.clone(),
            owners: store.owner_chain(&pod.meta),
            node: pod.node.clone(),
            phase: pod.status.phase,
            terminating: pod.is_terminating(),
            why: actors::explain_status(pod, &cluster),
            no_scale_up: if pod.node.is_none() { history.no_scale_ups.get(pod.uid()).cloned() } else { None },
            requests: pod.spec.requests(),
            limits: pod.spec.limits(),
        };
        let mut scale_ups = cloud.scale_ups.clone();
        // NodeClaims that were asked for together are launched within a moment.
        for launches in cluster.cx.launches.chunk_by(|a, b| a.1 == b.1 && b.0.since(a.0).as_secs() == 0) {
            scale_ups.push(ScaleUp {
                at: launches[0].0,
                group: launches[0].1.clone(),
                added: launches.len(),
            });
        }
        scale_ups.sort_by_key(|scale_up| scale_up.at);
        let mut report = Report {
            policy: simulation.options.policy,
            seed: self.seed,
            began,
            elapsed: end.since(began),
            ending,
            groups: cloud.states(),
            nodes: store.all::<Node>().map(|object| node(object)).collect(),
            expectations: Vec::new(),
            pods: store.all::<Pod>().map(|object| pod(object)).collect(),
            disruptions: history.disruptions,
            resizes: cluster.cx.resizes,
            scale_ups,
            bill: history.bill,
            slow_starts,
            episodes,
            place_holders,
            terms: history.terms,
            timeline: Timeline { workloads: tracks, metrics },
            transcript: cluster.cx.api.transcript.take().unwrap_or_default(),
            judgement: None,
            doubts: Vec::new(),
            breaches: self.checker.findings,
            findings: findings.into_iter().collect(),
            assumptions: cluster.cx.remarks.assumptions.into_values().collect(),
            cluster: cluster.cx.api.into_store(),
        };
        let check = |expectation| expectations::check(expectation, &report, &cloud);
        report.expectations = simulation.script.expectations.iter().map(check).collect();
        report
    }
}
