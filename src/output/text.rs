//! A report for someone on call: the verdict, then who died and why, then what is Pending and why.

use std::fmt::Display;
use std::hash::Hash;
use std::io::{self, Write};

use holdfast_model::text::{counted, printable, some_of};
use holdfast_model::{Finding, Key, Kind, Map, Phase, Severity, format_duration, well_known};
use holdfast_sim::{Disruption, Ending, PodState, Report};

use super::Runs;

/// A section shows this many entries, and an entry this many lines. The JSON has them all.
const MOST_ENTRIES: usize = 25;
const MOST_LINES: usize = 10;

/// A first line, and the lines that are indented below it.
struct Entry(String, Vec<String>);

pub(super) fn write(out: &mut impl Write, report: &Report, runs: Runs) -> io::Result<()> {
    let pending: Vec<&PodState> = report.pods.iter().filter(|pod| pod.phase == Phase::Pending).collect();
    writeln!(out, "{}", verdict(report, pending.len()))?;
    writeln!(out, "{}", circumstances(report, runs))?;
    let finding =
        |finding: &Finding| Entry(format!("{}: {}", finding.severity.name(), finding.message), Vec::new());
    section(out, "Failed expectations", report.failed_expectations().map(plain))?;
    section(out, "Broken promises", report.breaches.iter().map(finding))?;
    section(
        out,
        "Died",
        grouped(&report.disruptions, |own| (own.kind, own.actor, &own.why)).map(|group| died(&group)),
    )?;
    section(out, "Pending", grouped(pending, |pod| &pod.why).map(|group| waiting(&group)))?;
    section(
        out,
        "Still terminating",
        by_owner(terminating(report).map(|pod| (&pod.key, pod.owners.last()))).map(plain),
    )?;
    section(out, "Findings", report.findings.iter().map(finding))?;
    section(out, "Assumptions", report.assumptions.iter().map(plain))
}

fn terminating(report: &Report) -> impl Iterator<Item = &PodState> {
    report.pods.iter().filter(|pod| pod.terminating)
}

fn verdict(report: &Report, pending: usize) -> String {
    let dead = report.disruptions.iter().filter(|own| own.kind == Kind::Pod);
    let causes: Vec<_> =
        grouped(dead, |own| own.cause.name()).map(|group| (group.len(), group[0].cause.name())).collect();
    let mut parts = vec![match causes[..] {
        [] => "no pod died".to_owned(),
        [(count, cause)] => format!("{} died ({cause})", counted(count, "pod")),
        _ => {
            let by_cause: Vec<_> = causes.iter().map(|(count, cause)| format!("{count} {cause}")).collect();
            format!(
                "{} pods died ({})",
                causes.iter().map(|(count, _)| count).sum::<usize>(),
                by_cause.join(", ")
            )
        }
    }];
    parts.push(match pending {
        0 => "none is Pending".to_owned(),
        count => format!("{count} {} Pending", if count == 1 { "is" } else { "are" }),
    });
    let terminating = terminating(report).count();
    parts.extend((terminating > 0).then(|| format!("{terminating} still terminating")));
    parts.extend(match (report.expectations.len(), report.failed_expectations().count()) {
        (0, _) => None,
        (all, 0) => Some(format!("{} met", counted(all, "expectation"))),
        (all, failed) => Some(format!("{failed} of {} failed", counted(all, "expectation"))),
    });
    parts.extend(
        (!report.breaches.is_empty())
            .then(|| format!("{} broken", counted(report.breaches.len(), "promise"))),
    );
    let errors = report.findings.iter().filter(|finding| finding.severity == Severity::Error).count();
    for (count, noun) in [(errors, "error"), (report.findings.len() - errors, "warning")] {
        parts.extend((count > 0).then(|| counted(count, noun)));
    }
    let needs_a_look =
        !report.findings.is_empty() || !report.breaches.is_empty() || report.ending == Ending::Unsettled;
    let word = match (
        report.failures() > 0,
        needs_a_look || (pending + terminating > 0 && report.expectations.is_empty()),
    ) {
        (true, _) => "FAILED",
        (false, true) => "WARNING",
        (false, false) => "OK",
    };
    format!("{word}: {}.", parts.join(", "))
}

fn circumstances(report: &Report, runs: Runs) -> String {
    let elapsed = format_duration(report.elapsed);
    let ending = match report.ending {
        Ending::TimeUp => format!("Ran for {elapsed}"),
        Ending::Settled(at) => format!("Settled after {}", format_duration(at)),
        Ending::Unsettled => format!("Had not settled after {elapsed}"),
    };
    let running = report.pods.iter().filter(|pod| pod.phase == Phase::Running && !pod.terminating).count();
    let among = match runs {
        Runs { made: 1, .. } => String::new(),
        Runs { made, failed } => format!(", the worst of {made} runs, of which {failed} failed"),
    };
    let (pods, nodes) = (counted(running, "pod"), counted(report.nodes.len(), "node"));
    format!(
        "{ending} with {pods} running on {nodes}. Policy {}, seed {}{among}.",
        report.policy.name(),
        report.seed
    )
}

fn died(group: &[&Disruption]) -> Entry {
    let first = group[0];
    let [from, to] = [first, group[group.len() - 1]].map(|own| format_duration(own.at));
    let when = if from == to { format!("at {from}") } else { format!("from {from} to {to}") };
    let what = counted(group.len(), &first.kind.name().to_lowercase());
    let mut lines = vec![format!("why: {}", first.why)];
    lines.extend(by_owner(group.iter().map(|own| (&own.key, own.owners.last()))));
    Entry(format!("{what} {when}, by {} ({})", first.actor, first.cause.name()), lines)
}

fn waiting(group: &[&PodState]) -> Entry {
    let mut lines = vec![format!("why: {}", group[0].why.as_deref().unwrap_or_default())];
    lines.extend(by_owner(group.iter().map(|pod| (&pod.key, pod.owners.last()))));
    Entry(counted(group.len(), "pod"), lines)
}

fn by_owner<'a>(pods: impl Iterator<Item = (&'a Key, Option<&'a String>)>) -> impl Iterator<Item = String> {
    let mut pods: Vec<_> = pods.collect();
    pods.sort();
    grouped(pods, |(key, owner)| (&key.namespace, *owner)).map(|group| {
        let (key, owner) = group[0];
        let is_implied = key.namespace.is_empty() || key.namespace == well_known::DEFAULT_NAMESPACE;
        let place = if is_implied { String::new() } else { format!(" in {}", key.namespace) };
        let names = some_of(group.iter().map(|(key, _)| &key.name));
        owner.map_or(format!("{names}{place}"), |owner| format!("{} of {owner}{place}: {names}", group.len()))
    })
}

/// Groups that are never empty, in the order of their first members.
fn grouped<T, K: Hash + Eq>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> impl Iterator<Item = Vec<T>> {
    let mut groups: Map<K, Vec<T>> = Map::default();
    for item in items {
        groups.entry(key(&item)).or_default().push(item);
    }
    groups.into_values()
}

fn plain(line: impl Display) -> Entry {
    Entry(line.to_string(), Vec::new())
}

fn section(out: &mut impl Write, heading: &str, entries: impl Iterator<Item = Entry>) -> io::Result<()> {
    let mut entries = entries.peekable();
    if entries.peek().is_some() {
        writeln!(out, "\n{heading}")?;
    }
    for Entry(first, rest) in entries.by_ref().take(MOST_ENTRIES) {
        writeln!(out, "  {}", printable(first))?;
        rest.iter().take(MOST_LINES).try_for_each(|line| writeln!(out, "    {}", printable(line)))?;
        more(out, "    ", rest.len().saturating_sub(MOST_LINES))?;
    }
    more(out, "  ", entries.count())
}

fn more(out: &mut impl Write, indent: &str, count: usize) -> io::Result<()> {
    if count == 0 { Ok(()) } else { writeln!(out, "{indent}and {count} more; -o json lists them all") }
}
