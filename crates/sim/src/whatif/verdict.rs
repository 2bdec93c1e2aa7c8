//! The answer in one sentence: what becomes of the action, then of the workloads.

use std::time::Duration;

use holdfast_model::text::{counted, some_of};
use holdfast_model::{Set, format_duration};
use holdfast_protocol::{Cause, Disruption, Loop, Rule, Severity};

use super::judge::{Harm, Rehearsal};
use super::situation::{Holder, Trouble};
use super::{Action, Nodes};
use crate::actors::DRAINER;
use crate::report::{Ending, Report};

/// `drained` is how long a drain took, if it finished.
pub(super) fn sentence(
    rehearsal: &Rehearsal<'_>,
    harm: &Harm<'_>,
    report: &Report,
    drained: Option<Duration>,
) -> String {
    let mut clauses = vec![match rehearsal.action {
        Action::Drain(nodes, _) => drain(rehearsal, nodes, report, drained),
        _ => other_action(rehearsal, harm, report),
    }];
    let victims = report.pod_deaths().filter(|death| death.attribution.cause == Cause::Preemption);
    let victims: Vec<Holder> = victims.map(holder_of).collect();
    if !victims.is_empty() {
        let holders: Set<&Holder> = victims.iter().collect();
        clauses.push(format!("it preempts {} ({})", counted(victims.len(), "pod"), some_of(holders)));
    } else if matches!(rehearsal.action, Action::Apply(..) | Action::Scale(..)) {
        clauses.push("it preempts nothing".to_owned());
    }
    clauses.extend(outages(harm));
    clauses.extend(troubles(harm));
    for (rule, singular, plural) in [
        (Rule::JobFailed, "fails for good", "fail for good"),
        (Rule::PodReturns, "comes back to the node", "come back to the node"),
        (Rule::DataLeftBehind, "leaves local data behind", "leave local data behind"),
    ] {
        let objects: Set<_> = report
            .findings
            .iter()
            .filter(|finding| finding.rule == rule)
            .map(|finding| &finding.object)
            .collect();
        clauses.extend(subject(objects.into_iter().collect(), singular, plural));
    }
    let added: usize = report.scale_ups.iter().map(|scale_up| scale_up.added).sum();
    clauses.extend((added > 0).then(|| format!("the autoscaler adds {}", counted(added, "node"))));
    if rehearsal.baseline.situation.restless_since.is_some() {
        clauses.push("the cluster did not settle before the action either".to_owned());
    } else if report.ending == Ending::Unsettled {
        clauses.push("the cluster never settles again".to_owned());
    }
    format!("{}{}.", clauses.join("; "), already(rehearsal))
}

fn holder_of(Disruption { subject, .. }: &Disruption) -> Holder {
    let object = subject.owners.last().cloned().unwrap_or_else(|| format!("Pod/{}", subject.key.name));
    Holder::new(&subject.key.namespace, object)
}

/// `a is`, or `a, b are`. `None` for nobody.
fn subject<T: std::fmt::Display>(names: Vec<T>, singular: &str, plural: &str) -> Option<String> {
    let verb = if names.len() == 1 { singular } else { plural };
    (!names.is_empty()).then(|| format!("{} {verb}", some_of(names)))
}

fn with_count(nodes: &Nodes, rehearsal: &Rehearsal<'_>) -> String {
    match (nodes.to_string(), rehearsal.nodes.as_slice()) {
        (named, found) if named == some_of(found) => named,
        (named, found) => format!("{named} ({})", counted(found.len(), "node")),
    }
}

fn drain(
    rehearsal: &Rehearsal<'_>,
    nodes: &Nodes,
    report: &Report,
    drained_after: Option<Duration>,
) -> String {
    let nodes = with_count(nodes, rehearsal);
    if let Some(time) = drained_after {
        let evicted = report.pod_deaths().filter(|death| death.attribution.actor == DRAINER).count();
        let evicted = if evicted == 0 { "no pod".to_owned() } else { counted(evicted, "pod") };
        return format!("the drain of {nodes} finishes in {} and evicts {evicted}", format_duration(time));
    }
    let stuck = || rehearsal.drains.iter().filter(|drain| drain.began.is_some() && drain.finished.is_none());
    let budgets: Set<_> = stuck().flat_map(|drain| &drain.blockers).collect();
    let obstacle = match budgets.first() {
        Some(first) => {
            let budget =
                Holder::new(&first.budget.namespace, format!("PodDisruptionBudget/{}", first.budget.name));
            let more = (budgets.len() > 1).then(|| format!(" and {} more", budgets.len() - 1));
            format!("it is blocked by {budget} ({}){}", first.gist, more.unwrap_or_default())
        }
        None => format!("it waits for ever for {}", some_of(stuck().flat_map(|drain| &drain.left))),
    };
    let place = (rehearsal.drains.len() > 1).then(|| {
        let done = rehearsal.drains.iter().filter(|drain| drain.finished.is_some()).count();
        format!("on {}, with {} drained, ", some_of(stuck().map(|drain| &drain.node)), counted(done, "node"))
    });
    format!("the drain of {nodes} never finishes: {}{obstacle}", place.unwrap_or_default())
}

fn other_action(rehearsal: &Rehearsal<'_>, harm: &Harm<'_>, report: &Report) -> String {
    let action = match rehearsal.action {
        Action::Drain(nodes, _) | Action::Lose(nodes) => format!("losing {}", with_count(nodes, rehearsal)),
        Action::Apply(objects, groups) => match (objects.as_slice(), groups.len()) {
            ([only], 0) => format!("applying {only}"),
            (all, groups) => format!("applying {}", counted(all.len() + groups, "object")),
        },
        Action::Scale(kind, key, replicas) => {
            format!("scaling {} to {replicas}", holdfast_model::custom::display_name(*kind, &key.name))
        }
        Action::ScaleGroup(name, size) => format!("scaling NodeGroup/{name} to {size}"),
        Action::Restart(only) => format!("restarting {}", only.map_or("every loop", Loop::name)),
    };
    if !rehearsal.refusals.is_empty() {
        let refused = some_of(rehearsal.refusals.iter().map(|finding| &finding.object));
        return format!("{action} fails: the API server refuses {refused}");
    }
    if rehearsal.was_idle && matches!(rehearsal.action, Action::Apply(..) | Action::Scale(..)) {
        return format!("{action} changes nothing, as the cluster is so already");
    }
    let mut effects = vec![match rehearsal.action {
        // Where nothing evicts them, they are lost all the same.
        Action::Lose(_) => format!("takes down {}", counted(rehearsal.pods_hit.len(), "pod")),
        _ => match report.pod_deaths().count() {
            0 => "ends no pod".to_owned(),
            count => format!("ends {}", counted(count, "pod")),
        },
    }];
    let resized = report.resizes.iter().filter(|resize| resize.in_place).count();
    effects.extend((resized > 0).then(|| format!("resizes {} in place", counted(resized, "pod"))));
    let has_failed = report.findings.iter().any(|finding| finding.severity == Severity::Error);
    if let Some(time) = recovery(rehearsal, report)
        && !has_failed
    {
        let who = if harm.lost.is_empty() { "the last new pod" } else { "the last replacement" };
        effects.push(format!("{who} is ready after {}", format_duration(time)));
    }
    format!("{action} {}", effects.join(", and "))
}

/// When the last workload that comes to rest gains a ready pod.
fn recovery(rehearsal: &Rehearsal<'_>, report: &Report) -> Option<Duration> {
    let at_rest =
        rehearsal.after.tracks.iter().filter(|(holder, _)| rehearsal.after.lately(holder).len() <= 1);
    let steps = at_rest.filter(|(_, track)| !track.is_batch).flat_map(|(_, track)| track.steps.windows(2));
    steps.filter(|pair| pair[1].ready > pair[0].ready).map(|pair| pair[1].at.since(report.began)).max()
}

fn outages(harm: &Harm<'_>) -> Vec<String> {
    let (lasting, passing): (Vec<_>, Vec<_>) = harm.outages.iter().partition(|outage| outage.until.is_none());
    let lasting: Vec<Holder> = lasting.into_iter().map(Holder::of).collect();
    let mut clauses =
        Vec::from_iter(subject(lasting, "is", "are").map(|who| format!("{who} at zero for good")));
    let holders: Set<Holder> = passing.iter().copied().map(Holder::of).collect();
    let bound = if passing.len() > 1 { "up to " } else { "" };
    let longest = passing.first().and_then(|outage| outage.length()).map(format_duration);
    let who = subject(holders.into_iter().collect(), "is", "are");
    clauses.extend(who.zip(longest).map(|(who, longest)| format!("{who} at zero for {bound}{longest}")));
    if clauses.is_empty() {
        clauses.push("no workload reaches zero".to_owned());
    }
    clauses
}

fn troubles(harm: &Harm<'_>) -> impl Iterator<Item = String> {
    let of = |wanted| harm.troubles.iter().filter(move |(_, trouble, _)| *trouble == wanted);
    let pods = |trouble, singular: &str, plural: &str| {
        let count: usize = of(trouble).map(|(.., pods)| pods.len()).sum();
        let (holders, verb) =
            (some_of(of(trouble).map(|(holder, ..)| holder)), if count == 1 { singular } else { plural });
        (count > 0).then(|| format!("{} ({holders}) {verb}", counted(count, "pod")))
    };
    let stalled = of(Trouble::Outdated).map(|(holder, ..)| holder).collect();
    let clauses = [
        subject(stalled, "stalls", "stall").map(|who| format!("the rollout of {who}")),
        pods(Trouble::Unplaced, "has nowhere to go", "have nowhere to go"),
        pods(Trouble::Stranded, "is never replaced", "are never replaced"),
        subject(harm.short.clone(), "stays short of pods", "stay short of pods"),
        subject(harm.lost.clone(), "is gone for good", "are gone for good"),
    ];
    clauses.into_iter().flatten()
}

/// ` (already before: 2 pods Pending)`, or nothing.
fn already(rehearsal: &Rehearsal<'_>) -> String {
    let pending = rehearsal
        .baseline
        .situation
        .troubles
        .iter()
        .filter(|((_, trouble), _)| *trouble == Trouble::Unplaced);
    let counts = [
        (pending.map(|(_, pods)| pods.len()).sum(), "pod", "Pending"),
        (rehearsal.down_before().len(), "workload", "down"),
    ];
    let facts = counts.iter().filter(|(count, ..)| *count > 0);
    let facts: Vec<_> =
        facts.map(|(count, noun, state)| format!("{} {state}", counted(*count, noun))).collect();
    if facts.is_empty() { String::new() } else { format!(" (already before: {})", facts.join(", ")) }
}
