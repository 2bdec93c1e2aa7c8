//! What a page tells.

use std::cmp::Reverse;

use holdfast_ledger::{BlindSpot, Record};
use holdfast_model::text::some_of;
use holdfast_model::{Name, Phase, Set, Time};
use holdfast_protocol::{Assumption, Finding, Policy, Severity};
use holdfast_sim::whatif::Grade;
use holdfast_sim::{PodState, Report};

use crate::html::run::{History, workload_of};
use crate::layout::group_by;

/// All that the page shows of one run, or of one answer of `why`.
#[derive(Default)]
pub struct Outcome {
    pub verdict: Headline,
    /// How the run was made, or where the answer comes from.
    pub circumstances: String,
    pub policy: Option<Policy>,
    /// Time 0. Without it, times are those of the calendar.
    pub origin: Option<Time>,
    /// What needs attention. It comes straight after the verdict.
    pub concerns: Vec<Listing>,
    /// In order of time.
    pub deaths: Vec<Record>,
    pub blind_spots: Vec<BlindSpot>,
    /// What comes after the deaths.
    pub details: Vec<Listing>,
    pub assumptions: Vec<Assumption>,
    /// Only a run has one.
    pub history: Option<History>,
}

/// The headline of an outcome.
#[derive(Clone, Debug, Default)]
pub struct Headline {
    pub tone: Tone,
    /// Such as `FAILED`, or what was asked about.
    pub word: String,
    pub sentence: String,
}

impl Headline {
    pub(crate) fn graded(grade: Grade, sentence: String) -> Self {
        let tone = match grade {
            Grade::Ok => Tone::Good,
            Grade::Warning | Grade::Unknown => Tone::Doubtful,
            Grade::Failed => Tone::Bad,
        };
        Self { tone, word: grade.word().to_owned(), sentence }
    }
}

impl std::fmt::Display for Headline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.word, self.sentence)
    }
}

/// How good or bad something is, which sets its colour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Bad,
    Doubtful,
    Good,
    #[default]
    Plain,
}

impl Tone {
    pub(crate) fn class(self) -> &'static str {
        match self {
            Self::Bad => "bad",
            Self::Doubtful => "doubtful",
            Self::Good => "good",
            Self::Plain => "plain",
        }
    }
}

impl From<Severity> for Tone {
    fn from(severity: Severity) -> Self {
        match severity {
            Severity::Error => Self::Bad,
            Severity::Warning => Self::Doubtful,
            Severity::Info => Self::Plain,
        }
    }
}

/// Notes under one heading. It is left out if it has none.
pub struct Listing {
    pub heading: &'static str,
    pub notes: Vec<Note>,
}

/// One item of a listing, such as a finding or a group of Pending pods.
#[derive(Default, PartialEq, Eq)]
pub struct Note {
    pub tone: Tone,
    pub title: String,
    /// One that begins with a space is a row of a table, and keeps its spacing.
    pub lines: Vec<String>,
    /// All that it is about, where the title has only a number or a few names.
    pub names: Vec<String>,
}

impl Outcome {
    pub(crate) fn is_answer(&self) -> bool {
        self.history.is_none()
    }

    pub fn of_run(report: &Report, verdict: Headline, circumstances: String) -> Self {
        let failed = |checked| Note { tone: Tone::Bad, title: format!("{checked}"), ..Note::default() };
        let failures = report.failed_expectations().map(failed);
        let stuck = |is_stuck: fn(&PodState) -> bool| stuck(report.pods.iter().filter(|pod| is_stuck(pod)));
        Self {
            verdict,
            circumstances,
            policy: Some(report.policy),
            origin: Some(report.began),
            concerns: vec![
                Listing { heading: "Failed expectations", notes: failures.collect() },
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
        lines: vec![format!("{object} · {} · {rule}", severity.name())],
        names: Vec::new(),
    };
    let mut notes: Vec<Note> = findings.iter().map(note).collect();
    notes.sort_by_key(|note| note.tone);
    notes
}

/// Groups stuck pods by their reason. The largest groups come first.
fn stuck<'a>(pods: impl Iterator<Item = &'a PodState>) -> Vec<Note> {
    let mut groups = group_by(pods, |&pod| (&pod.why, &pod.no_scale_up));
    groups.sort_by_key(|_, pods| Reverse(pods.len()));
    groups.values().map(|pods| stuck_alike(pods)).collect()
}

fn stuck_alike(pods: &[&PodState]) -> Note {
    let mut workloads = group_by(pods, |pod| workload_of(&pod.key, &pod.owners));
    workloads.sort_by_key(|_, pods| Reverse(pods.len()));
    let whose = some_of(workloads.iter().map(|(name, pods)| match (workloads.len(), pods.len()) {
        (1, _) | (_, 1) => name.clone(),
        (_, count) => format!("{name} ({count})"),
    }));
    let PodState { why, no_scale_up, .. } = pods[0];
    let nodes: Set<&Name> = pods.iter().filter_map(|pod| pod.node.as_ref()).collect();
    let lines = [
        why.clone(),
        no_scale_up.as_ref().map(|why| format!("autoscaler: {why}")),
        (!nodes.is_empty()).then(|| format!("on {}", some_of(nodes))),
    ];
    let name = |pod: &&PodState| match &pod.node {
        Some(node) => format!("{} on {node}", pod.key),
        None => pod.key.to_string(),
    };
    let (title, names) = match pods {
        [pod] if pod.owners.is_empty() => (whose, Vec::new()),
        [pod] => (format!("{} of {whose}", pod.key.name), Vec::new()),
        _ => (format!("{} pods: {whose}", pods.len()), pods.iter().map(name).collect()),
    };
    Note { tone: Tone::Doubtful, title, lines: lines.into_iter().flatten().collect(), names }
}
