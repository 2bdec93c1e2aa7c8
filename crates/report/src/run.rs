//! The story of a simulated run.

use holdfast_ledger::Record;
use holdfast_model::text::counted;
use holdfast_model::{Finding, Map, Phase, Time};
use holdfast_sim::{PodState, Report, Steps, Track, Vitals};

use crate::fold::grouped;
use crate::lanes::workload_name;
use crate::legend::State;
use crate::story::{Listing, Note, Story, Tone, Verdict};

/// How the cluster fared from time 0 to the end.
pub struct History {
    pub(crate) began: Time,
    pub(crate) end: Time,
    pub(crate) workloads: Map<String, Workload>,
    /// Of all workloads. Pods beyond those that one wants do not make up for another's.
    pub(crate) total: Steps<Head>,
    pub(crate) vitals: Vitals,
    /// Pods, at the end.
    pub(crate) pending: usize,
    /// At the end.
    pub(crate) nodes: usize,
}

pub(crate) struct Workload {
    pub(crate) states: Steps<State>,
    /// When it had the smallest share of the pods that it wanted, if it was ever short.
    pub(crate) fewest: Option<Head>,
}

/// A head count of pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Head {
    pub(crate) ready: usize,
    pub(crate) wanted: usize,
}

impl Story {
    pub fn of_run(report: &Report, verdict: Verdict, circumstances: String) -> Self {
        let failed = |checked| Note { tone: Tone::Bad, title: format!("{checked}"), ..Note::default() };
        let stuck = |is_stuck: fn(&PodState) -> bool| stuck(report.pods.iter().filter(|pod| is_stuck(pod)));
        Self {
            verdict,
            circumstances,
            policy: Some(report.policy),
            origin: Some(report.began),
            concerns: vec![
                Listing {
                    heading: "Failed expectations",
                    notes: report.failed_expectations().map(failed).collect(),
                },
                Listing { heading: "Broken promises", notes: findings(&report.breaches) },
                Listing { heading: "Findings", notes: findings(&report.findings) },
                Listing { heading: "Pending", notes: stuck(|pod| pod.phase == Phase::Pending) },
                Listing { heading: "Still terminating", notes: stuck(|pod| pod.terminating) },
            ],
            deaths: report.disruptions.iter().cloned().map(Record::from).collect(),
            assumptions: report.assumptions.clone(),
            history: Some(History::new(report)),
            ..Self::default()
        }
    }
}

/// Errors first.
fn findings(findings: &[Finding]) -> Vec<Note> {
    let note = |Finding { severity, rule, object, message }: &Finding| Note {
        tone: (*severity).into(),
        title: message.clone(),
        lines: vec![format!("{} {rule}, on {object}", severity.name())],
        names: Vec::new(),
    };
    let mut notes: Vec<Note> = findings.iter().map(note).collect();
    notes.sort_by_key(|note| note.tone);
    notes
}

/// Together where the workload and the reason are the same. The largest groups come first.
fn stuck<'a>(pods: impl Iterator<Item = &'a PodState>) -> Vec<Note> {
    let mut groups =
        grouped(pods, |&pod| (&pod.key.namespace, pod.owners.last(), &pod.why, &pod.no_scale_up));
    groups.sort_by_key(|_, pods| std::cmp::Reverse(pods.len()));
    let note = |((namespace, owner, why, no_scale_up), pods): (
        (_, Option<&String>, &Option<_>, &Option<_>),
        Vec<&PodState>,
    )| {
        let (title, names) = match pods.as_slice() {
            [pod] => (format!("pod {}", pod.key), Vec::new()),
            _ => (counted(pods.len(), "pod"), pods.iter().map(|pod| pod.key.to_string()).collect()),
        };
        let owner = owner.map(|owner| format!(" of {}", workload_name(owner, namespace))).unwrap_or_default();
        let lines =
            why.iter().cloned().chain(no_scale_up.iter().map(|why: &String| format!("autoscaler: {why}")));
        Note { tone: Tone::Doubtful, title: title + &owner, lines: lines.collect(), names }
    };
    groups.into_iter().map(note).collect()
}

impl History {
    fn new(report: &Report) -> Self {
        let began = report.began;
        let heads = |track: &Track| {
            let steps = track.steps.iter().map(|own| (own.at, Head { ready: own.ready, wanted: own.wanted }));
            since(began, steps.collect())
        };
        let tracks: Vec<(&Track, Steps<Head>)> =
            report.timeline.workloads.iter().map(|own| (own, heads(own))).collect();
        let workloads =
            tracks.iter().filter(|(_, heads)| heads.iter().any(|(_, head)| *head != Head::default()));
        let workloads = workloads.map(|(track, heads)| {
            (workload_name(&track.object, &track.namespace), Workload::new(heads, track.is_batch))
        });
        let Vitals { nodes, limit, footprint } = report.timeline.vitals.clone().unwrap_or_default();
        Self {
            began,
            end: began + report.elapsed,
            workloads: workloads.collect(),
            total: total(tracks.iter().map(|(_, heads)| heads)),
            vitals: Vitals {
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
        let Vitals { nodes, limit, footprint } = &self.vitals;
        let lanes = nodes.values().map(last).chain(self.workloads.values().map(|own| last(&own.states)));
        lanes.chain([last(&self.total), last(limit), last(footprint)]).max().flatten()
    }

    /// The first moment at which the most pods were missing.
    pub(crate) fn greatest_shortfall(&self) -> Option<(Time, Head)> {
        let short = self.total.iter().rev().filter(|(_, head)| head.ready < head.wanted);
        short.max_by_key(|(_, head)| head.wanted - head.ready).copied()
    }
}

impl Workload {
    fn new(heads: &Steps<Head>, is_batch: bool) -> Self {
        let state = |Head { ready, wanted }: Head| match (ready, wanted) {
            (0, 0) => State::Absent,
            (0, _) if !is_batch => State::AtZero,
            _ if ready < wanted => State::Short,
            _ => State::Ready,
        };
        let mut states: Steps<State> = heads.iter().map(|(at, head)| (*at, state(*head))).collect();
        states.dedup_by_key(|(_, state)| *state);
        let short = heads.iter().map(|(_, head)| *head).filter(|head| head.ready < head.wanted);
        Self { states, fewest: short.min_by(|a, b| (a.ready * b.wanted).cmp(&(b.ready * a.wanted))) }
    }

    /// A new workload starts with no pod ready, which is no fall.
    pub(crate) fn fell_to_zero(&self) -> bool {
        self.states
            .windows(2)
            .any(|pair| matches!((pair[0].1, pair[1].1), (State::Ready | State::Short, State::AtZero)))
    }
}

/// Drops what came before time 0, but for the value that held then.
fn since<T>(began: Time, mut steps: Steps<T>) -> Steps<T> {
    steps.drain(..steps.partition_point(|(at, _)| *at <= began).saturating_sub(1));
    steps.iter_mut().take(1).for_each(|(at, _)| *at = began.max(*at));
    steps
}

fn total<'a>(all: impl Iterator<Item = &'a Steps<Head>>) -> Steps<Head> {
    let mut changes: Vec<(Time, Head, Head)> = Vec::new();
    for heads in all {
        let mut last = Head::default();
        for &(at, Head { ready, wanted }) in heads {
            let head = Head { ready: ready.min(wanted), wanted };
            changes.push((at, std::mem::replace(&mut last, head), head));
        }
    }
    changes.sort_by_key(|(at, ..)| *at);
    let mut sum = Head::default();
    let step = |at_once: &[(Time, Head, Head)]| {
        for (_, old, new) in at_once {
            sum = Head {
                ready: sum.ready + new.ready - old.ready,
                wanted: sum.wanted + new.wanted - old.wanted,
            };
        }
        (at_once[0].0, sum)
    };
    changes.chunk_by(|a, b| a.0 == b.0).map(step).collect()
}
