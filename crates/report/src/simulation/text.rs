//! A report for someone on call: the verdict, then who died and why, then what is Pending and why.

use std::io::{self, Write};

use holdfast_model::text::{counted, printable, some_of};
use holdfast_model::vertical::SIZED;
use holdfast_model::{Kind, Map, Phase, Resource, Time, format_duration};
use holdfast_protocol::{Attribution, Cause, Disruption, Finding, Topic};
use holdfast_sim::Doubt;
use holdfast_sim::{Ending, GroupState, PodState, Report, Resized, RunStatistics, ScaleUp};

use super::costs::{Costs, node_pools};
use super::{runs, whatif};
use crate::html::Headline;
use crate::layout::{Entry, by_owner, count_by_cause, grouped, noun, place, plain, section};

/// `other` is the same run under the other policy.
pub fn write(
    out: &mut impl Write,
    report: &Report,
    stats: &RunStatistics,
    other: Option<&Report>,
) -> io::Result<()> {
    let judgement = report.judgement.as_ref();
    let is_news = |pod: &&PodState| judgement.is_none_or(|judged| !judged.waited_before.contains(&pod.key));
    let pending = report.pods.iter().filter(|pod| pod.phase == Phase::Pending).filter(is_news);
    let finding = |finding: &Finding| plain(format!("{}: {}", finding.severity.name(), finding.message));
    // The findings of `whatif` are its answer, so they come first.
    let findings = |is_due: bool| if is_due { &report.findings[..] } else { &[] }.iter().map(finding);
    writeln!(out, "{}", printable(verdict(report)))?;
    writeln!(out, "{}", circumstances(report, stats))?;
    section(out, "All runs", runs::entries(stats))?;
    section(out, "Costs", Costs::all(report, other).iter().map(Costs::entry))?;
    section(out, "Findings", findings(judgement.is_some()))?;
    section(out, "Failed expectations", report.failed_expectations().map(plain))?;
    section(out, "Broken promises", report.breaches.iter().map(finding))?;
    section(out, "Nodes drained", judgement.iter().flat_map(|judged| whatif::drains(report.began, judged)))?;
    section(out, "Died", deaths(report))?;
    let pending = grouped(pending, |pod| (&pod.why, &pod.no_scale_up));
    section(out, "Pending", pending.map(|group| waiting(&group)))?;
    let terminating = terminating(report).filter(is_news).map(|pod| (&pod.key, pod.owners.last()));
    section(out, "Still terminating", by_owner(terminating).map(plain))?;
    section(out, "Resized", resizes(report))?;
    section(out, "Scaled up", scale_ups(report))?;
    section(out, "Node groups", node_groups(report))?;
    section(out, "NodePools", node_pools(report))?;
    section(out, "Findings", findings(judgement.is_none()))?;
    let before = judgement.map_or(&[][..], |judged| &judged.before);
    section(out, "Not the action's doing", before.iter().map(plain))?;
    let assumptions =
        report.assumptions.iter().filter(|assumption| assumption.topic != Topic::EarlierProblem);
    section(out, "Assumptions", assumptions.map(plain))
}

fn terminating(report: &Report) -> impl Iterator<Item = &PodState> {
    report.pods.iter().filter(|pod| pod.terminating)
}

pub(crate) fn resizes(report: &Report) -> impl Iterator<Item = Entry> {
    grouped(&report.resizes, |resize| (&resize.pod.namespace, resize.owners.last()))
        .map(|group| resized(report.began, &group))
}

pub(crate) fn scale_ups(report: &Report) -> impl Iterator<Item = Entry> {
    grouped(&report.scale_ups, |scale_up| &scale_up.group).map(|all| scaled_up(report.began, &all))
}

pub(crate) fn node_groups(report: &Report) -> impl Iterator<Item = Entry> {
    let is_notable = |group: &&GroupState| group.min < group.max || group.target != group.instances.len();
    report.groups.iter().filter(is_notable).map(|group| node_group(report, group))
}

pub(crate) fn verdict(report: &Report) -> Headline {
    report.judgement.as_ref().map_or_else(|| summary(report), whatif::verdict)
}

fn summary(report: &Report) -> Headline {
    let pending = report.pods.iter().filter(|pod| pod.phase == Phase::Pending).count();
    let (kills, dead): (Vec<_>, Vec<_>) = (report.disruptions.iter())
        .filter(|death| death.subject.kind == Kind::Pod)
        .partition(|death| death.attribution.cause == Cause::Oom);
    let count = counted(dead.len(), "pod");
    let causes: Vec<_> = grouped(dead, |death| death.attribution.cause).collect();
    let mut parts = vec![match &causes[..] {
        [] => "no pod died".to_owned(),
        [only] => format!("{count} died ({})", only[0].attribution.cause.name()),
        _ => format!("{count} died ({})", count_by_cause(&causes)),
    }];
    parts.extend((!kills.is_empty()).then(|| counted(kills.len(), "OOM kill")));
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
    let broken = report.breaches.len();
    parts.extend((broken > 0).then(|| format!("{} broken", counted(broken, "promise"))));
    let errors = report.errors();
    for (count, noun) in [(errors, "error"), (report.findings.len() - errors, "warning")] {
        parts.extend((count > 0).then(|| counted(count, noun)));
    }
    let doubt = Doubt::summary(&report.doubts).map(|summary| format!("{summary}. As it was played, "));
    Headline::graded(report.grade(), format!("{}{}.", doubt.unwrap_or_default(), parts.join(", ")))
}

pub(crate) fn circumstances(report: &Report, stats: &RunStatistics) -> String {
    let elapsed = format_duration(report.elapsed);
    let ending = match report.ending {
        Ending::TimeUp => format!("Ran for {elapsed}"),
        Ending::Settled(at) => format!("Settled after {}", format_duration(at)),
        Ending::Unsettled => format!("Had not settled after {elapsed}"),
    };
    let running = report.pods.iter().filter(|pod| pod.phase == Phase::Running && !pod.terminating).count();
    let among = match *stats {
        RunStatistics { runs: 1, .. } => String::new(),
        RunStatistics { runs, failed, .. } => format!(", the worst of {runs} runs, of which {failed} failed"),
    };
    let (pods, nodes) = (counted(running, "pod"), counted(report.nodes.len(), "node"));
    let (policy, seed) = (report.policy.name(), report.seed);
    format!("{ending} with {pods} running on {nodes}. Policy {policy}, seed {seed}{among}.")
}

fn span(began: Time, first: Time, last: Time) -> String {
    let [from, to] = [first, last].map(|at| format_duration(at.since(began)));
    if from == to { format!("at {from}") } else { format!("from {from} to {to}") }
}

/// The pods that went down with a machine are told with its node, whose reason they share.
fn deaths(report: &Report) -> impl Iterator<Item = Entry> {
    let removed = report.disruptions.iter().filter(|death| death.subject.kind == Kind::Node);
    let nodes: Map<_, _> = removed.map(|node| (&node.subject.key.name, node)).collect();
    let lost_with = move |pod: &Disruption| {
        let node = *nodes.get(pod.subject.node.as_ref()?)?;
        (pod.attribution.cause == Cause::NodeLost && pod.attribution.actor == node.attribution.actor)
            .then_some(node)
    };
    let alike = grouped(&report.disruptions, move |death| {
        let Disruption { subject, attribution, .. } = lost_with(death).unwrap_or(death);
        (subject.kind, &attribution.actor, &attribution.why)
    });
    alike.map(|group| {
        let kind = group[0].subject.kind;
        let (dead, lost): (Vec<_>, Vec<_>) = group.into_iter().partition(|death| death.subject.kind == kind);
        let Entry(first, mut lines) = died(report.began, &dead);
        let pods = by_owner(lost.iter().map(|pod| (&pod.subject.key, pod.subject.owners.last())));
        lines.extend(pods.map(|pods| format!("node-lost: {pods}")));
        Entry(first, lines)
    })
}

fn died(began: Time, group: &[&Disruption]) -> Entry {
    let first = group[0];
    let when = span(began, first.at, group[group.len() - 1].at);
    let Attribution { cause, actor, why, .. } = &first.attribution;
    let noun = if *cause == Cause::Oom { "kill".to_owned() } else { noun(&first.subject) };
    let mut lines = vec![format!("why: {why}")];
    // One pod can be killed for lack of memory many times.
    let subjects = grouped(group, |death| &death.subject.uid).map(|same| &same[0].subject);
    lines.extend(by_owner(subjects.map(|subject| (&subject.key, subject.owners.last()))));
    Entry(format!("{} {when}, by {actor} ({})", counted(group.len(), &noun), cause.name()), lines)
}

fn resized(began: Time, group: &[&Resized]) -> Entry {
    let last = group[group.len() - 1];
    let in_place = group.iter().filter(|resize| resize.in_place).count();
    let [cpu, memory] = SIZED.map(|resource| last.requests.amount(&resource));
    let mebibytes = memory.unsigned_abs().div_ceil(1 << 20);
    let first = format!(
        "{}{}: {in_place} in place and {} at a pod's start, {}",
        last.owners.last().map_or(last.pod.name.as_str(), String::as_str),
        place(&last.pod),
        group.len() - in_place,
        span(began, group[0].at, last.at)
    );
    Entry(first, vec![format!("last to cpu {}, memory {mebibytes}Mi", Resource::Cpu.format(cpu))])
}

fn scaled_up(began: Time, all: &[&ScaleUp]) -> Entry {
    let added = counted(all.iter().map(|step| step.added).sum(), "node");
    let first = format!("{} by {added} {}", all[0].group, span(began, all[0].at, all[all.len() - 1].at));
    let steps = all.iter().map(|step| format!("{} {}", step.added, span(began, step.at, step.at)));
    Entry(first, if all.len() > 1 { steps.collect() } else { Vec::new() })
}

fn node_group(report: &Report, GroupState { name, min, max, target, instances, .. }: &GroupState) -> Entry {
    let nodes: Vec<_> = report.nodes.iter().filter(|node| node.group.as_ref() == Some(name)).collect();
    let size = format!("{} on {}", counted(nodes.len(), "node"), counted(instances.len(), "instance"));
    let first = format!("{name}: {size}, with a target of {target} (min {min}, max {max})");
    let reasons = nodes.iter().filter_map(|node| Some((&node.name, node.why(report.began)?)));
    let lines = grouped(reasons, |(_, why)| why.clone())
        .map(|alike| format!("{}: {}", some_of(alike.iter().map(|(name, _)| name)), alike[0].1));
    Entry(first, lines.collect())
}

fn waiting(group: &[&PodState]) -> Entry {
    let mut lines = vec![format!("why: {}", group[0].why.as_deref().unwrap_or_default())];
    lines.extend(group[0].no_scale_up.iter().map(|why| format!("autoscaler: {why}")));
    lines.extend(by_owner(group.iter().map(|pod| (&pod.key, pod.owners.last()))));
    Entry(counted(group.len(), "pod"), lines)
}
