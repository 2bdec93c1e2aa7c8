//! How the outcomes of several runs differ.

use std::collections::BTreeMap;
use std::time::Duration;

use holdfast_protocol::{Rule, Severity};

use crate::report::{Checked, Ending, Report};

/// The least and the most, among the runs that have the figure at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range<T> {
    pub least: T,
    pub most: T,
}

impl<T: Ord + Copy> Range<T> {
    fn only(value: T) -> Self {
        Self { least: value, most: value }
    }

    fn join(self, other: Self) -> Self {
        Self { least: self.least.min(other.least), most: self.most.max(other.most) }
    }
}

/// The runs that had one finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frequency {
    pub runs: usize,
    /// The lowest.
    pub seed: u64,
}

/// The same whatever the order in which the runs are joined.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunStatistics {
    pub runs: usize,
    pub failed: usize,
    pub unsettled: usize,
    pub pods_died: Range<usize>,
    pub pods_pending: Range<usize>,
    pub nodes: Range<usize>,
    pub settled_after: Option<Range<Duration>>,
    pub drained_after: Option<Range<Duration>>,
    /// Of the outages that end.
    pub longest_outage: Option<Range<Duration>>,
    /// By severity, rule and object.
    pub findings: BTreeMap<(Severity, Rule, String), Frequency>,
}

impl RunStatistics {
    pub fn of(report: &Report) -> Self {
        let findings = report.breaches.iter().chain(&report.findings);
        let unmet = |checked: &Checked| (Severity::Error, Rule::ExpectationFailed, checked.object.clone());
        let kinds = findings.map(|finding| (finding.severity, finding.rule, finding.object.clone()));
        let kinds = kinds.chain(report.failed_expectations().map(unmet));
        let judgement = report.judgement.as_ref();
        Self {
            runs: 1,
            failed: report.has_failed().into(),
            unsettled: (report.ending == Ending::Unsettled).into(),
            pods_died: Range::only(report.pod_deaths().count()),
            pods_pending: Range::only(report.pods_pending()),
            nodes: Range::only(report.nodes.len()),
            settled_after: if let Ending::Settled(at) = report.ending { Some(Range::only(at)) } else { None },
            drained_after: judgement.and_then(|judgement| judgement.drained_after).map(Range::only),
            longest_outage: judgement.map(|judgement| Range::only(judgement.longest_outage())),
            findings: kinds.map(|kind| (kind, Frequency { runs: 1, seed: report.seed })).collect(),
        }
    }

    #[must_use]
    pub fn join(mut self, other: Self) -> Self {
        let join = |a: Option<Range<Duration>>, b| a.into_iter().chain(b).reduce(Range::join);
        for (kind, more) in other.findings {
            let known = self.findings.entry(kind).or_insert(Frequency { runs: 0, ..more });
            *known = Frequency { runs: known.runs + more.runs, seed: known.seed.min(more.seed) };
        }
        Self {
            runs: self.runs + other.runs,
            failed: self.failed + other.failed,
            unsettled: self.unsettled + other.unsettled,
            pods_died: self.pods_died.join(other.pods_died),
            pods_pending: self.pods_pending.join(other.pods_pending),
            nodes: self.nodes.join(other.nodes),
            settled_after: join(self.settled_after, other.settled_after),
            drained_after: join(self.drained_after, other.drained_after),
            longest_outage: join(self.longest_outage, other.longest_outage),
            findings: self.findings,
        }
    }
}
