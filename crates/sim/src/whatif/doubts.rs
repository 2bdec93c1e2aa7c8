//! Finds the guesses that a run has leaned on, and grades the answer UNKNOWN if one of them could change it.

use std::sync::Arc;

use holdfast_model::custom::CustomKind;
use holdfast_model::storage::{Claim, StorageClass, Volume};
use holdfast_model::{Budget, Kind, Name, Node, Pod, Set, Store, Variant, Workload, well_known};
use holdfast_protocol::{Rule, Severity};

use super::{Action, Answer, Rehearsal};
use crate::assumptions::Premises;
use crate::doubt::Doubt;
use crate::judgement::Grade;
use crate::load::{Start, is_superseded};
use crate::report::Report;
use crate::timeline::holder_of;

/// Each costs a run.
const MAX_TRIED_ALONE: usize = 4;

/// The guesses that bore on the run. `report` is the judged one.
pub(crate) fn in_play(start: &Start, rehearsal: &Rehearsal<'_>, report: &Report) -> Vec<Doubt> {
    let (store, premises) = (start.api.store(), &start.premises);
    let is_blamed =
        |pod: &Arc<Pod>| report.judgement.iter().any(|judgement| judgement.unplaced.contains(&pod.meta.key));
    let mut doubts = of_capacity(premises, report, is_blamed);
    let is_drain = matches!(rehearsal.action, Action::Drain(..));
    let died = report.pod_deaths().filter_map(|death| store.pod(&death.subject.key, &death.subject.uid));
    // A pod that was made from a manifest is not in the input, and a finished one was not hit.
    let given = rehearsal.nodes.iter().flat_map(|node| start.api.pods_on(node));
    let hit = given.chain(&rehearsal.pods_hit).filter(|pod| !pod.goes_with_its_node());
    let mut seen = Set::default();
    for pod in hit.chain(died).filter(|pod| seen.insert(pod.uid())) {
        doubts.extend(of_pod(start, pod, is_drain));
    }
    let is_removed = |node: &Name| report.cluster.named::<Node>(node).is_none();
    let presumed =
        start.node_groups.iter().filter(|group| premises.presumed_rebalancing.contains(&group.name));
    let shrunk = presumed.filter(|group| is_drain && group.members.iter().any(is_removed));
    doubts.extend(shrunk.map(|group| Doubt::ZoneRebalance(group.name.clone())));
    let stuck = || report.cluster.all::<Pod>().filter(|pod| pod.node.is_none() && is_blamed(pod));
    let has_zones = store.all::<Node>().filter_map(|node| node.zone()).collect::<Set<_>>().len() > 1;
    for pod in stuck().filter(|_| has_zones && start.is_dump) {
        let missing =
            pod.claims().find(|claim| store.get::<Claim>(claim).is_none() && start.api.is_in_use(claim));
        let object = holder_of(&report.cluster, Kind::Pod, &pod.meta);
        doubts.extend(missing.map(|claim| Doubt::MissingClaim { object, claim: claim.name.clone() }));
    }
    for blocker in
        rehearsal.drains.iter().flat_map(|drain| &drain.blockers).filter(|blocker| blocker.is_inherent)
    {
        let Some(budget) = store.get::<Budget>(&blocker.budget) else { continue };
        let pods = store.pods_selected(budget.meta.namespace(), &budget.selector);
        let is_known = |kind: &str| {
            Kind::named(kind).is_some()
                || pods.iter().any(|pod| CustomKind::owning(kind, &pod.meta.labels).is_some())
        };
        if let Some(owner) = budget.meta.owner.as_ref().filter(|owner| !is_known(&owner.kind)) {
            doubts.push(Doubt::OperatorBudget {
                owner: format!("{}/{}", owner.kind, owner.name),
                budget: blocker.budget.clone(),
            });
        }
    }
    let is_replicated = |pod: &Arc<Pod>| pod.meta.owner.is_some() && !pod.goes_with_its_node();
    let bears_on = |kind: &&Kind| match kind {
        Kind::PodDisruptionBudget => is_drain && rehearsal.pods_hit.iter().any(is_replicated),
        Kind::Pod | Kind::Node => true,
        Kind::ResourceQuota | Kind::LimitRange => {
            matches!(rehearsal.action, Action::Apply(..) | Action::Scale(..))
        }
        _ => false,
    };
    doubts.extend(premises.forbidden.iter().filter(bears_on).map(|kind| Doubt::Forbidden(kind.plural())));
    if let Action::Apply(objects, _) = rehearsal.action {
        let is_unchanged = |new: &Workload| {
            let mut known = start.superseded.iter().filter_map(Workload::within);
            known.any(|old| {
                (&old.meta.key, old.replicas, old.template.digest)
                    == (&new.meta.key, new.replicas, new.template.digest)
            })
        };
        let operated =
            objects.iter().filter(|object| is_superseded(store, object)).filter_map(Workload::within);
        let changed = operated.filter(|new| !is_unchanged(new)).filter_map(|new| new.meta.owner.as_ref());
        doubts.extend(changed.map(|owner| Doubt::OperatorRollout(format!("{}/{}", owner.kind, owner.name))));
    }
    let mut known = Set::default();
    doubts.retain(|doubt| known.insert(doubt.to_string()));
    doubts
}

/// The guesses behind the nodes that were added, and behind the `is_new` pods that found none.
pub(crate) fn of_capacity(
    premises: &Premises,
    report: &Report,
    is_new: impl Fn(&Arc<Pod>) -> bool,
) -> Vec<Doubt> {
    let grown: Set<_> = report.scale_ups.iter().map(|scale_up| &scale_up.group).collect();
    let guessed = grown.into_iter().filter(|group| premises.unbounded_groups.contains(*group));
    let mut doubts: Vec<_> = guessed.cloned().map(Doubt::GroupBounds).collect();
    let is_unplaced =
        |pod: &&Arc<Pod>| pod.is_active() && pod.node.is_none() && pod.spec.gates.is_empty() && is_new(pod);
    let mut seen = Set::default();
    for pod in report.cluster.all::<Pod>().filter(is_unplaced) {
        let object = holder_of(&report.cluster, Kind::Pod, &pod.meta);
        if !seen.insert(object.clone()) {
            continue;
        }
        if let Some(why) = &pod.spec.unsupported {
            doubts.push(Doubt::Placement { object, why: why.to_string() });
        } else if !premises.serves(&pod.spec.scheduler) {
            doubts.push(Doubt::Placement {
                object,
                why: format!("it is for scheduler {}", pod.spec.scheduler),
            });
        } else if is_tied_to_a_node(&report.cluster, pod) {
            // No other node would help it.
        } else if premises.has_karpenter {
            doubts.push(Doubt::Karpenter(object));
        } else if premises.may_hide_autoscaler {
            doubts.push(Doubt::HiddenAutoscaler(object));
        } else if premises.has_stand_in_nodes {
            doubts.push(Doubt::MissingNodes(object));
        }
    }
    doubts
}

fn is_tied_to_a_node(store: &Store, pod: &Pod) -> bool {
    let volume_of = |claim| store.named::<Volume>(store.get::<Claim>(&claim)?.volume.as_ref()?);
    let is_local = |volume: &Arc<Volume>| {
        store.all::<Node>().any(|node| volume.is_local_to(node, store.all().map(Arc::as_ref)))
    };
    pod.spec.pinned_node().or(pod.spec.node_rules.selector.get(well_known::HOSTNAME)).is_some()
        || pod.claims().filter_map(volume_of).any(is_local)
}

/// The guesses about a pod of the input that the action ends.
fn of_pod(start: &Start, pod: &Pod, is_drain: bool) -> Vec<Doubt> {
    let (store, premises, mut doubts) = (start.api.store(), &start.premises, Vec::new());
    let (object, owner) = (holder_of(store, Kind::Pod, &pod.meta), store.owner_of(&pod.meta));
    // A drain waits until the pod is gone, and so does a StatefulSet.
    if let Some(finalizer) =
        pod.spec.finalizer.clone().filter(|_| is_drain || pod.meta.is_owned_by(Kind::StatefulSet))
    {
        doubts.push(Doubt::Finalizer { object: object.clone(), finalizer });
    }
    let Some(owner) = owner.filter(|_| !pod.is_finished()) else { return doubts };
    for claim in pod.claims().filter_map(|claim| store.get::<Claim>(&claim)) {
        let class = claim.terms.class.as_ref().and_then(|class| store.named::<StorageClass>(class));
        let may_be_local = class.is_none_or(|class| {
            !class.provisions() || ["local", "lvm"].iter().any(|word| class.provisioner.contains(word))
        });
        let volume =
            claim.volume.clone().filter(|volume| may_be_local && premises.stand_in_volumes.contains(volume));
        doubts.extend(volume.map(|volume| Doubt::MissingVolume { object: object.clone(), volume }));
    }
    if newest_crashes(start, owner) {
        doubts.push(Doubt::CrashLoop { object: object.clone(), owner: owner.meta.uid.clone() });
    }
    let budget = store.budgets_of(pod).next().filter(|_| is_drain);
    let custom = owner.stands_in_for().and_then(|custom| CustomKind::owning(&custom.kind, &pod.meta.labels));
    let is_lone_primary =
        custom.is_some_and(|kind| kind.switches_over) && !owner.template.is_guessed && owner.wanted() == 1;
    if is_drain && is_lone_primary && budget.is_none() {
        doubts.push(Doubt::UnseenBudget(object.clone()));
    }
    if let Some(budget) = budget.filter(|_| start.is_given(pod))
        && owner.kind() == Kind::Job
        && pod.spec.runs_for.is_none()
    {
        doubts.push(Doubt::JobDuration { object, budget: budget.meta.name().clone() });
    }
    let top = store.owner_of(&owner.meta).unwrap_or(owner);
    if let Some(kind) = top
        .stands_in_for()
        .map(|custom| &custom.kind)
        .filter(|kind| CustomKind::owning(kind, &pod.meta.labels).is_none())
    {
        if top.template.is_guessed {
            doubts.push(Doubt::Replacement(kind.clone()));
        }
        if budget.is_some_and(|budget| budget.needs_scale()) && !premises.scales.contains_key(kind) {
            doubts.push(Doubt::Scale(kind.clone()));
        }
    }
    doubts
}

/// An older pod that crashes, beside newer ones that run, says nothing of the next.
fn newest_crashes(start: &Start, owner: &Workload) -> bool {
    let pods = || start.api.unfinished_pods_of(&owner.meta.uid).filter(|pod| pod.is_active_on_node());
    let newest = pods().map(|pod| pod.meta.created).max();
    pods().any(|pod| Some(pod.meta.created) == newest && pod.is_crash_looping())
}

/// Plays the doubts the other way where that can be done, and keeps those that could change the grade.
pub(super) fn settle(mut report: Report, play: impl Fn(&[Doubt]) -> Answer) -> Answer {
    let Some(judgement) = &mut report.judgement else { return Ok(report) };
    let has_failed = judgement.grade == Grade::Failed;
    let doubts = std::mem::take(&mut report.doubts).into_iter();
    let (playable, mut open): (Vec<_>, Vec<_>) =
        doubts.filter(|doubt| doubt.could_help() == has_failed).partition(Doubt::is_playable);
    let flips = |doubts: &[Doubt]| {
        let other = play(doubts)?;
        let is_open = |doubt: &Doubt| doubt.could_help() && !doubt.is_playable();
        let may_pass = other.doubts.iter().any(is_open) && !fails_wherever_pods_go(&other);
        Ok::<_, super::WhatIfError>(other.has_failed() != has_failed || (has_failed && may_pass))
    };
    if has_failed && fails_wherever_pods_go(&report) {
        open.clear();
    }
    if !playable.is_empty() && flips(&playable)? {
        let mut alone = Vec::new();
        for doubt in playable.iter().take(if playable.len() > 1 { MAX_TRIED_ALONE } else { 0 }) {
            alone.extend(flips(std::slice::from_ref(doubt))?.then(|| doubt.clone()));
        }
        open.splice(..0, if alone.is_empty() { playable } else { alone });
    }
    Ok(with_doubts(report, open))
}

fn fails_wherever_pods_go(report: &Report) -> bool {
    let drains = report.judgement.iter().flat_map(|judgement| &judgement.drains);
    let is_decisive =
        |rule| matches!(rule, Rule::PodStranded | Rule::AdmissionRefused | Rule::DrainUnfinished);
    drains.flat_map(|drain| &drain.blockers).any(|blocker| blocker.is_inherent)
        || report
            .findings
            .iter()
            .any(|finding| finding.severity == Severity::Error && is_decisive(finding.rule))
}

/// What rests on a guess is no error.
pub(crate) fn with_doubts(mut report: Report, doubts: Vec<Doubt>) -> Report {
    let Some(summary) = Doubt::summary(&doubts) else { return report };
    let mut lists = vec![&mut report.findings];
    if let Some(judgement) = &mut report.judgement {
        judgement.grade = Grade::Unknown;
        judgement.verdict = format!("{summary}. As it was played, {}", judgement.verdict);
        lists.push(&mut judgement.findings);
    }
    for findings in lists {
        findings.iter_mut().for_each(|finding| finding.severity = Severity::Warning);
        findings.extend(doubts.iter().map(Doubt::finding));
        findings.sort();
    }
    Report { doubts, ..report }
}
