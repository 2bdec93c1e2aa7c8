//! The range of outcomes over several runs, as text and as JSON.

use std::time::Duration;

use holdfast_model::format_duration;
use holdfast_sim::{Frequency, Range, RunStatistics};
use serde::Serialize;
use serde_json::Number;

use crate::json::seconds;
use crate::layout::{Entry, plain};

/// The ranges over all runs. Empty for a single run.
pub(crate) fn entries(stats: &RunStatistics) -> impl Iterator<Item = Entry> {
    let RunStatistics { runs, unsettled, .. } = *stats;
    let count = |range| Some(between(range, |count: usize| count.to_string()));
    let time = |range: Option<Range<Duration>>| range.map(|range| between(range, format_duration));
    let outage = stats.longest_outage.filter(|range| !range.most.is_zero());
    let figures = [
        ("the drain takes", time(stats.drained_after)),
        ("the longest spell at zero that ends", time(outage)),
        ("pods that die", count(stats.pods_died)),
        ("pods Pending at the end", count(stats.pods_pending)),
        ("nodes at the end", count(stats.nodes)),
        ("settled after", time(stats.settled_after)),
        ("never settled", (unsettled > 0).then(|| format!("{unsettled} of {runs}"))),
    ];
    let figures = figures.into_iter().filter_map(|(what, range)| Some(format!("{what}: {}", range?)));
    let findings = stats.findings.iter().map(move |((severity, rule, object), frequency)| {
        let share = match frequency {
            Frequency { runs: these, .. } if *these == runs => "every run".to_owned(),
            Frequency { runs: these, seed } => format!("{these} of {runs}, such as seed {seed}"),
        };
        format!("{}: {rule} for {object}, in {share}", severity.name())
    });
    (runs > 1).then(|| figures.chain(findings).map(plain)).into_iter().flatten()
}

fn between<T>(Range { least, most }: Range<T>, text: impl Fn(T) -> String) -> String {
    let [least, most] = [least, most].map(text);
    if least == most { least } else { format!("{least} to {most}") }
}

/// The statistics of several runs.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Runs<'a> {
    count: usize,
    failed: usize,
    unsettled: usize,
    pods_died: Bounds<usize>,
    pods_pending: Bounds<usize>,
    nodes: Bounds<usize>,
    settled_at: Option<Bounds<Number>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    drain_seconds: Option<Bounds<Number>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    longest_outage_seconds: Option<Bounds<Number>>,
    findings: Vec<FindingCount<'a>>,
}

/// The least and the greatest value over all runs.
#[derive(Serialize)]
struct Bounds<T> {
    min: T,
    max: T,
}

/// In how many runs a finding occurred, with one of their seeds.
#[derive(Serialize)]
struct FindingCount<'a> {
    rule: &'a str,
    severity: &'a str,
    object: &'a str,
    runs: usize,
    seed: u64,
}

/// `None` for one run.
pub(crate) fn json(stats: &RunStatistics) -> Option<Runs<'_>> {
    let count = |Range { least, most }| Bounds { min: least, max: most };
    let time = |Range { least, most }| Bounds { min: seconds(least), max: seconds(most) };
    let findings = stats.findings.iter().map(|((severity, rule, object), &Frequency { runs, seed })| {
        FindingCount { rule: rule.name(), severity: severity.name(), object, runs, seed }
    });
    (stats.runs > 1).then(|| Runs {
        count: stats.runs,
        failed: stats.failed,
        unsettled: stats.unsettled,
        pods_died: count(stats.pods_died),
        pods_pending: count(stats.pods_pending),
        nodes: count(stats.nodes),
        settled_at: stats.settled_after.map(time),
        drain_seconds: stats.drained_after.map(time),
        longest_outage_seconds: stats.longest_outage.map(time),
        findings: findings.collect(),
    })
}
