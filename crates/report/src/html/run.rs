//! How the workloads and the nodes fared over a simulated run.

use std::time::Duration;

use holdfast_model::{Key, Map, Name, Phase, Time, well_known};
use holdfast_sim::{Allowance, ClusterMetrics, Report, Steps, Track};

use crate::html::legend::State;
use crate::layout::group_by;

/// Manifests have no pods at time 0. The chart of all pods leaves out this much of their start.
const START_UP: Duration = Duration::from_secs(15);

/// How the cluster fared from time 0 to the end.
pub struct History {
    pub(crate) began: Time,
    pub(crate) end: Time,
    pub(crate) workloads: Map<String, WorkloadHistory>,
    /// The sum over all workloads, once they have started. One's surplus does not offset another's shortfall.
    pub(crate) total: Steps<PodCount>,
    pub(crate) metrics: ClusterMetrics,
    /// The number of Pending pods at the end.
    pub(crate) pending: usize,
    /// The number of nodes at the end.
    pub(crate) nodes: usize,
}

/// One workload's states over a run.
pub(crate) struct WorkloadHistory {
    pub(crate) states: Steps<State>,
    /// Its counts at the lowest share of ready pods, if it was ever short.
    pub(crate) fewest: Option<PodCount>,
}

/// How many pods are ready, and how many are wanted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PodCount {
    pub(crate) ready: usize,
    pub(crate) wanted: usize,
}

impl History {
    pub(crate) fn new(report: &Report) -> Self {
        let began = report.began;
        let deaths =
            group_by(&report.disruptions, |death| workload_of(&death.subject.key, &death.subject.owners));
        let (mut workloads, mut all_counts) = (Map::default(), Vec::new());
        for Track { namespace, object, is_batch, steps } in &report.timeline.workloads {
            let name = workload_name(object, namespace);
            let counts =
                steps.iter().map(|step| (step.at, PodCount { ready: step.ready, wanted: step.wanted }));
            let counts: Steps<PodCount> = counts.collect();
            let first_death = deaths.get(&name).and_then(|all| all.first()).map(|death| death.at);
            let workload = WorkloadHistory::new(began, &counts, *is_batch, first_death);
            if workload.states.iter().any(|(_, state)| *state != State::Absent) {
                workloads.insert(name, workload);
            }
            all_counts.push(counts);
        }
        let calm_until = report.disruptions.iter().map(|death| death.at).fold(began + START_UP, Time::min);
        let start_ups = workloads.values().filter_map(WorkloadHistory::started).filter(|at| *at < calm_until);
        let ClusterMetrics { nodes, limit, footprint } = report.timeline.metrics.clone().unwrap_or_default();
        Self {
            began,
            end: began + report.elapsed,
            total: since(start_ups.max().unwrap_or(began), total(&all_counts)),
            workloads,
            metrics: ClusterMetrics {
                nodes: nodes.into_iter().map(|(name, steps)| (name, since(began, steps))).collect(),
                limit: since(began, limit),
                footprint: since(began, footprint),
            },
            pending: report.pods.iter().filter(|pod| pod.phase == Phase::Pending).count(),
            nodes: report.nodes.len(),
        }
    }

    pub(crate) fn last_change(&self) -> Option<Time> {
        fn last<T>(steps: &Steps<T>) -> Option<Time> {
            steps.last().map(|(at, _)| *at)
        }
        let ClusterMetrics { nodes, limit, footprint } = &self.metrics;
        let rows =
            nodes.values().map(last).chain(self.workloads.values().map(|workload| last(&workload.states)));
        rows.chain([last(&self.total), last(limit), last(footprint)]).max().flatten()
    }

    pub(crate) fn allowance(&self, at: Time) -> Option<Allowance> {
        let limits = &self.metrics.limit;
        limits[..limits.partition_point(|(from, _)| *from <= at)].last().map(|(_, limit)| *limit)
    }

    /// The first moment at which the most pods were missing.
    pub(crate) fn greatest_shortfall(&self) -> Option<(Time, PodCount)> {
        let short = self.total.iter().rev().filter(|(_, count)| count.ready < count.wanted);
        short.max_by_key(|(_, count)| count.wanted - count.ready).copied()
    }
}

impl WorkloadHistory {
    fn new(began: Time, counts: &Steps<PodCount>, is_batch: bool, first_death: Option<Time>) -> Self {
        let started = start_up(counts).filter(|at| first_death.is_none_or(|death| *at < death));
        let state = |&(at, PodCount { ready, wanted }): &(Time, PodCount)| match (ready, wanted) {
            (0, 0) => State::Absent,
            _ if Some(at) < started => State::Starting,
            (0, _) if !is_batch => State::AtZero,
            _ if ready < wanted => State::Short,
            _ => State::Ready,
        };
        let steps = since(began, counts.iter().map(|step| (step.0, (state(step), step.1))).collect());
        let short =
            steps.iter().filter(|(_, (state, _))| *state > State::Starting).map(|(_, (_, count))| *count);
        let fewest = short.min_by(|a, b| (a.ready * b.wanted).cmp(&(b.ready * a.wanted)));
        let mut states: Steps<State> = steps.iter().map(|(at, (state, _))| (*at, *state)).collect();
        states.dedup_by_key(|(_, state)| *state);
        Self { states, fewest }
    }

    fn started(&self) -> Option<Time> {
        self.states.windows(2).find(|pair| pair[0].1 == State::Starting).map(|pair| pair[1].0)
    }

    pub(crate) fn was_at_zero(&self) -> bool {
        self.states.iter().any(|(_, state)| *state == State::AtZero)
    }
}

/// When it had all its pods, if it began with none and only gained until then.
fn start_up(counts: &Steps<PodCount>) -> Option<Time> {
    let full = counts.iter().position(|(_, count)| 0 < count.wanted && count.wanted <= count.ready)?;
    let is_rising = counts[0].1.ready == 0 && counts[..=full].is_sorted_by_key(|(_, count)| count.ready);
    is_rising.then_some(counts[full].0)
}

/// Drops what came before `began`, but for the value that held then.
fn since<T>(began: Time, mut steps: Steps<T>) -> Steps<T> {
    steps.drain(..steps.partition_point(|(at, _)| *at <= began).saturating_sub(1));
    steps.iter_mut().take(1).for_each(|(at, _)| *at = began.max(*at));
    steps
}

fn total(all: &[Steps<PodCount>]) -> Steps<PodCount> {
    let mut changes: Vec<(Time, PodCount, PodCount)> = Vec::new();
    for counts in all {
        let mut last = PodCount::default();
        for &(at, PodCount { ready, wanted }) in counts {
            let count = PodCount { ready: ready.min(wanted), wanted };
            changes.push((at, std::mem::replace(&mut last, count), count));
        }
    }
    changes.sort_by_key(|(at, ..)| *at);
    let mut sum = PodCount::default();
    let step = |at_once: &[(Time, PodCount, PodCount)]| {
        for (_, old, new) in at_once {
            sum.ready = sum.ready + new.ready - old.ready;
            sum.wanted = sum.wanted + new.wanted - old.wanted;
        }
        (at_once[0].0, sum)
    };
    changes.chunk_by(|a, b| a.0 == b.0).map(step).collect()
}

/// The topmost owner, or else the pod itself.
pub(crate) fn workload_of(key: &Key, owners: &[String]) -> String {
    // A static pod is owned by its node.
    let owner = owners.last().filter(|owner| !owner.starts_with("Node/"));
    workload_name(&owner.cloned().unwrap_or_else(|| format!("Pod/{}", key.name)), &key.namespace)
}

fn workload_name(owner: &str, namespace: &Name) -> String {
    let is_implied = namespace == well_known::DEFAULT_NAMESPACE;
    if is_implied { owner.to_owned() } else { format!("{owner} in {namespace}") }
}
