//! What only a report draws: the nodes' states, the size of the limit, and requests against use.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::autoscaler::ScaleDownStage;
use holdfast_model::{Change, DisruptionLimit, Kind, Name, Node, Pod, Time};

use crate::actors::{self, Cluster, Footprint};

/// Use is measured by visiting every pod. A run may take this many visits for each doubling of its length, or so.
const VISITS: usize = 500_000;
const FEWEST_READINGS: usize = 50;

/// In order of time. Each value differs from the last, and holds until the next.
pub type Steps<T> = Vec<(Time, T)>;

/// The state of the nodes, the limit and resource use over time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterMetrics {
    /// Before its first step, a node did not exist.
    pub nodes: BTreeMap<Name, Steps<NodeStatus>>,
    /// Under the `stock` policy, what it would have been.
    pub limit: Steps<Allowance>,
    /// In the order of `SIZED`, for the running containers whose use is known. In a large cluster, changes
    /// that follow closely on each other are taken together.
    pub footprint: Steps<[Footprint; 2]>,
}

/// The state in which a timeline shows a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeStatus {
    Ready,
    /// A cluster autoscaler has it down for removal.
    Unneeded,
    /// By a drain, or by an autoscaler's taint.
    Cordoned,
    /// The API server still takes it for Ready.
    Silent,
    NotReady,
    Gone,
}

/// How many pods the disruption limit allows in a period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allowance {
    pub pods: usize,
    pub per: Duration,
}

/// Records the [`ClusterMetrics`] during a run.
#[derive(Default)]
pub(crate) struct Monitor {
    metrics: ClusterMetrics,
    began: Time,
    running: usize,
    measured_at: Time,
    /// Whether something has happened since then that could change the footprint.
    is_stale: bool,
}

impl Monitor {
    /// Begins with the cluster as it is now.
    pub(crate) fn new(cluster: &Cluster) -> Self {
        let (store, now) = (cluster.store(), cluster.now());
        let running = store.all::<Pod>().filter(|pod| pod.is_running()).count();
        let mut monitor = Self { began: now, running, measured_at: now, is_stale: true, ..Self::default() };
        store.all::<Node>().for_each(|node| monitor.on_node(cluster, node.meta.name()));
        monitor
    }

    pub(crate) fn on_change(&mut self, cluster: &Cluster, change: &Change) {
        match change.latest() {
            Some(object) if object.kind() == Kind::Node => self.on_node(cluster, object.meta().name()),
            Some(object) if object.kind() == Kind::Pod => {
                let (before, after) = change.of::<Pod>();
                let count = |pod: Option<&Arc<Pod>>| usize::from(pod.is_some_and(|pod| pod.is_running()));
                self.running = (self.running + count(after)).saturating_sub(count(before));
                self.is_stale = true;
            }
            _ => {}
        }
    }

    pub(crate) fn on_node(&mut self, cluster: &Cluster, name: &Name) {
        let status = match cluster.store().named::<Node>(name) {
            None => NodeStatus::Gone,
            Some(node) if !node.is_ready() => NodeStatus::NotReady,
            Some(_) if cluster.cx.is_silent(name) => NodeStatus::Silent,
            Some(node) if node.is_cordoned() => NodeStatus::Cordoned,
            Some(node) => match node.scale_down_progress().map(|standing| standing.stage) {
                Some(ScaleDownStage::Removing) => NodeStatus::Cordoned,
                Some(ScaleDownStage::Unneeded) => NodeStatus::Unneeded,
                Some(ScaleDownStage::Kept) | None => NodeStatus::Ready,
            },
        };
        record(self.metrics.nodes.entry(name.clone()).or_default(), cluster.now(), status);
        self.is_stale = true;
    }

    /// The cluster stays as it is until `next`, or for good.
    pub(crate) fn on_idle(&mut self, cluster: &Cluster, next: Option<Time>) {
        let (store, now) = (cluster.store(), cluster.now());
        if next == Some(now) {
            return;
        }
        let limit = DisruptionLimit::in_force(store).cloned().unwrap_or_default();
        record(&mut self.metrics.limit, now, Allowance { pods: limit.allowed(self.running), per: limit.per });

        self.is_stale |= cluster.cx.last_usage_change() == now;
        let readings = (VISITS / self.running.max(1)).max(FEWEST_READINGS);
        let gap = (now.since(self.began) / readings as u32).max(Duration::from_secs(1));
        if self.is_stale && next.is_none_or(|next| self.measured_at + gap <= next) {
            (self.measured_at, self.is_stale) = (now, false);
            record(&mut self.metrics.footprint, now, actors::footprint(&cluster.cx));
        }
    }

    pub(crate) fn finish(mut self, cluster: &Cluster) -> ClusterMetrics {
        self.on_idle(cluster, None);
        self.metrics
    }
}

fn record<T: PartialEq>(steps: &mut Steps<T>, now: Time, value: T) {
    steps.pop_if(|(at, _)| *at == now);
    if steps.last().is_none_or(|(_, last)| *last != value) {
        steps.push((now, value));
    }
}
