//! Attributes a pod's death by the traces that each cause leaves. Where they are inconclusive, the attribution says
//! so.

use std::sync::Arc;
use std::time::Duration;

use holdfast_codec::{LIFECYCLE_REPORTER, VPA_REPORTER};
use holdfast_model::{ConditionDetail, Crash, Namespace, Node, Pod, Resource, format_duration, well_known};
use holdfast_protocol::behaviour::actors::ActorNames;
use holdfast_protocol::evidence::ObservedEvent;
use holdfast_protocol::{
    Attribution, CausalStep, Cause, Certainty, Countdown, Delay, Event, Reason, TaintTimer,
    VERTICAL_AUTOSCALER,
};

use super::case::{Case, Ending, PodDeath};
use super::{announcements, drains, motives, node_name, nodes, owners, rivals, unknown};
use crate::programs::{KUBELET, POD_COLLECTOR};

/// A mark (the `DisruptionTarget` condition) is only an intent. Its writer deletes the pod at once, or else has
/// failed to.
const MARK_IS_FRESH_FOR: Duration = Duration::from_secs(15);
/// Stock's timer and the stamp on the taint agree to within this.
const ON_TIME: Duration = Duration::from_secs(3);

const TAINT_CONTROLLER: &str = ActorNames::STOCK.lifecycle;
const STOCK_UPDATER: &str = ActorNames::STOCK.vertical;

pub(super) fn attribution(death: PodDeath) -> Attribution {
    let PodDeath { case, pod, evidence, .. } = death;
    let mark = pod.status.disruption.as_ref();
    match (&case.ending, mark) {
        (Ending::OutOfMemory(crash), _) => out_of_memory(case, pod, crash),
        (Ending::Restarted(containers), _) => Attribution::restart(containers),
        (Ending::Failed, Some(mark)) if mark.reason == well_known::DELETION_BY_POD_GC => by_mark(death, mark),
        (Ending::Failed, _) => failure(pod),
        (Ending::Deleted, Some(mark)) if rivals::was_marked_after_delete(death, mark) => unmarked(death),
        (Ending::Deleted, Some(mark)) if case.mark_age <= MARK_IS_FRESH_FOR => by_mark(death, mark),
        (Ending::Deleted | Ending::Vanished, Some(mark)) => {
            let mut attribution = by_mark(death, mark);
            attribution.doubt("it outlived that mark, so someone else may have deleted it in the end");
            attribution
        }
        (Ending::Deleted, None) => unmarked(death),
        (Ending::Vanished, None) => {
            let lost_node = case.node.as_ref().filter(|node| evidence.gone_since(&node.meta).is_some());
            let step = |name| CausalStep::new(None, format!("its node {name} is gone too"));
            nodes::vanished().after(lost_node.map(|node| step(node.meta.name())))
        }
    }
}

fn by_mark(death: PodDeath, mark: &ConditionDetail) -> Attribution {
    let PodDeath { case, pod, evidence, .. } = death;
    let node = node_name(pod);
    match (mark.reason.as_str(), Reason::read_mark(mark)) {
        (well_known::DELETION_BY_TAINT_MANAGER, decided) => taint_eviction(death, decided),
        (_, Some(decided)) => decided,
        (well_known::PREEMPTION_BY_SCHEDULER, _) => {
            let scheduler = mark.message.split_once(": ").map_or(Attribution::NOBODY_KNOWN, |(name, _)| name);
            let why = format!("preempted on {node} for a pod of higher priority");
            Attribution::observed(Cause::Preemption, scheduler, why)
        }
        (well_known::EVICTION_BY_API, _) => {
            let why =
                "evicted through the Eviction API; only the audit log or holdfast's webhook sees by whom";
            Attribution::observed(Cause::Eviction, Attribution::NOBODY_KNOWN, why)
                .after(case.node.iter().flat_map(|node| nodes::signs_of_removal(node)))
        }
        (well_known::DELETION_BY_DEVICE_TAINT_MANAGER, _) => {
            let why = "a device that it used was tainted NoExecute";
            Attribution::observed(Cause::Taint, "device-taint-eviction-controller", why)
        }
        (well_known::DELETION_BY_POD_GC, _) => {
            let history = case.node.iter().flat_map(|node| {
                let step = |at| CausalStep::new(at, format!("{} is deleted", node.meta.name()));
                let deleted = evidence.gone_since(&node.meta).map(step);
                nodes::history(node, &evidence.store, evidence.grace).into_iter().chain(deleted)
            });
            Attribution::observed(Cause::NodeLost, POD_COLLECTOR, format!("its node {node} no longer exists"))
                .after(history)
        }
        (well_known::TERMINATION_BY_KUBELET, _) => failure(pod),
        _ => unknown(format!("it was marked for disruption in a way that holdfast does not know ({mark})")),
    }
}

/// Stock's mark does not name the taint, so that is worked out from the node.
fn taint_eviction(
    PodDeath { case, pod, evidence, .. }: PodDeath,
    decided: Option<Attribution>,
) -> Attribution {
    let store = &evidence.store;
    let count_down = |node: &Arc<Node>| {
        // If the death was found later, the node may have taints that were added too late to be its cause.
        let timer = TaintTimer::shortest(node, pod, case.at)
            .filter(|timer| timer.taint.added <= Some(case.at + ON_TIME))?;
        Some(Countdown::new(store, node, pod, &timer, evidence.grace))
    };
    let later = pod.node.as_ref().and_then(|name| store.named::<Node>(name));
    let countdown = case.node.iter().chain(later).find_map(count_down);
    let attribution = decided.unwrap_or_else(|| {
        let node = node_name(pod);
        let unnamed = || format!("its node {node} had a NoExecute taint; the evidence does not show which");
        let mut why = countdown.as_ref().map_or_else(unnamed, Countdown::to_string);
        if case.not_before.is_none()
            && let Some(end) = countdown.as_ref().and_then(Countdown::end)
        {
            let (gap, word) =
                if end < case.at { (case.at.since(end), "later") } else { (end.since(case.at), "sooner") };
            if gap > ON_TIME {
                let gap = format_duration(gap);
                why += &format!("; it went {gap} {word} than that says: {}", Delay::StockTimer);
            }
        }
        Attribution::observed(Cause::Taint, TAINT_CONTROLLER, why)
    });
    attribution.after(countdown.iter().flat_map(Countdown::chain))
}

/// Why its kubelet stopped or rejected it, if it did.
pub(super) fn kubelet_reason(pod: &Pod) -> Option<&ConditionDetail> {
    let mark =
        pod.status.disruption.as_ref().filter(|mark| mark.reason == well_known::TERMINATION_BY_KUBELET);
    pod.status.failure.as_ref().filter(|detail| !detail.reason.is_empty()).or(mark)
}

/// A kubelet's actions, as (status reason, message prefix, cause, description). The prefix is for pods that have
/// only the mark.
const KUBELET_ACTIONS: [(&str, &str, Cause, &str); 6] = [
    ("", "Pod was rejected", Cause::Failed, "rejected it"),
    (well_known::EVICTED, "The node was low on resource", Cause::NodePressure, "evicted it"),
    (well_known::EVICTED, "The node had condition", Cause::NodePressure, "evicted it"),
    ("Preempting", "Pod was preempted by Kubelet", Cause::Preemption, "made room for a critical pod"),
    (
        "Terminated",
        "Pod was terminated in response to imminent node shutdown",
        Cause::NodeLost,
        "stopped it, as the node shut down",
    ),
    (
        "DeadlineExceeded",
        "Pod was active on the node longer",
        Cause::Failed,
        "stopped it at its activeDeadlineSeconds",
    ),
];

fn failure(pod: &Pod) -> Attribution {
    let Some(detail) = kubelet_reason(pod) else {
        return pod.fatal_crash().map_or(unknown("it failed, and its status does not say why"), |crash| {
            let Crash { container, exit_code, reason, .. } = crash;
            let why =
                format!("its container {container} ended with exit code {exit_code} ({reason}), for good");
            Attribution::observed(Cause::Failed, KUBELET, why)
        });
    };
    let is_it = |reason, message| detail.reason == reason || detail.message.starts_with(message);
    let known = KUBELET_ACTIONS.into_iter().find(|(reason, message, ..)| is_it(*reason, *message));
    let (.., cause, action) = known.unwrap_or(("", "", Cause::Unknown, "stopped it"));
    let node = node_name(pod);
    Attribution::observed(cause, KUBELET, format!("the kubelet on {node} {action} ({detail})"))
}

fn out_of_memory(case: &Case, pod: &Pod, crash: &Crash) -> Attribution {
    let container = pod.spec.containers.iter().find(|container| container.name == crash.container);
    // The spec can be ahead of the limit that is in force.
    let size = pod.applied_size(&crash.container).or(container.map(|container| &container.resources));
    let limit = size.and_then(|size| size.limits.get(&Resource::Memory));
    let limit = limit.or(pod.spec.pod_level.limits.get(&Resource::Memory));
    // The pod may have been resized between the kill and the list that showed it.
    let when = if case.visibility.saw_every_version() { "" } else { "when that was noticed, " };
    let limit = limit.map_or("it had no memory limit of its own".to_owned(), |bytes| {
        format!("its memory limit was {}", Resource::Memory.format(bytes))
    });
    let why = format!("its container {} was killed for lack of memory; {when}{limit}", crash.container);
    Attribution::observed(Cause::Oom, "kernel", why)
}

fn unmarked(death: PodDeath) -> Attribution {
    let PodDeath { case, pod, evidence, .. } = death;
    let namespace = evidence.store.named::<Namespace>(pod.meta.namespace());
    if let Some(at) = namespace.and_then(|namespace| evidence.deleted_since(&namespace.meta)) {
        let why = format!("its namespace {} was deleted", pod.meta.namespace());
        return Attribution::inferred(Cause::Deleted, "namespace-controller", &why)
            .after([CausalStep::new(at, why)]);
    }
    owners::by_circumstance(death).unwrap_or_else(|| {
        let why =
            "a plain delete, with no mark of an eviction or a preemption; only the audit log sees by whom";
        // An owner's delete leaves no more than an Event, and those get lost.
        let is_sure = pod.meta.owner.is_none() && case.visibility.saw_every_version();
        let certainty = if is_sure { Certainty::Observed } else { Certainty::Inferred };
        Attribution::new(Cause::Deleted, certainty, Attribution::NOBODY_KNOWN, why)
    })
}

/// Adds what the Events say.
pub(super) fn with_events(death: PodDeath, mut attribution: Attribution) -> Attribution {
    let case = death.case;
    if let Ending::Restarted(_) = case.ending {
        return match death.last_event(ObservedEvent::RESIZE_IN_PLACE) {
            Some(event) if event.reporter == VPA_REPORTER => {
                attribution.requested_by(Certainty::Decided, VERTICAL_AUTOSCALER, &event.message)
            }
            Some(event) => attribution.requested_by(Certainty::Observed, STOCK_UPDATER, &event.message),
            None => attribution,
        };
    }
    if !matches!(case.ending, Ending::Deleted | Ending::Vanished) {
        return attribution;
    }
    let (by_mark, certainty) = (attribution.cause, attribution.certainty);
    if attribution.certainty == Certainty::Decided {
        rivals::doubt_if_contested(death, by_mark, &mut attribution);
        return attribution;
    }
    let known = &attribution;
    let told = by_preemption_event(death, known)
        .or_else(|| by_resize_event(death, known))
        .or_else(|| announcements::on_pod(death, known))
        .or_else(|| drains::by_event(death, known))
        .or_else(|| by_taint_event(death, known))
        .or_else(|| owners::by_event(death, known))
        .or_else(|| drains::by_node(death, known))
        .or_else(|| announcements::on_node_of(death, known));
    let eviction =
        told.as_ref().filter(|told| by_mark == Cause::Eviction && told.certainty <= Certainty::Observed);
    let doubt = eviction.and_then(|told| rivals::doubt_of_eviction(death, told));
    let mut attribution = told.unwrap_or(attribution);
    if by_mark == Cause::Eviction && case.visibility.saw_every_version() {
        attribution.withdraw(Event::WATCH_LAGGED);
    }
    if [Event::REPLY_LOST, Event::WATCH_LAGGED].iter().any(|doubt| attribution.why.ends_with(doubt)) {
        attribution.certainty = Certainty::Inferred;
    } else if let Some(doubt) = doubt {
        attribution.doubt(doubt);
    } else if matches!(by_mark, Cause::Eviction | Cause::Unknown) {
        attribution = announcements::with_requester(death, attribution);
    }
    rivals::doubt_if_contested(death, by_mark, &mut attribution);
    rivals::doubt_if_held_up(death, certainty, &mut attribution);
    motives::explained(death, attribution, by_mark == Cause::Owner)
}

/// The Event with this reason, if it can tell more of a death that has this cause by its mark.
fn event_for<'a>(
    death: PodDeath<'a>,
    known: &Attribution,
    cause: Cause,
    reason: &'static str,
) -> Option<&'a ObservedEvent> {
    // Without a mark, the Event may be about a pod that was already terminating.
    let is_timely =
        |event: &&ObservedEvent| known.cause == Cause::Unknown && death.case.coincides_with(event.at);
    death.last_event(reason).filter(|event| known.cause == cause || is_timely(event))
}

fn by_preemption_event(death: PodDeath, known: &Attribution) -> Option<Attribution> {
    let event = event_for(death, known, Cause::Preemption, ObservedEvent::PREEMPTED)?;
    // holdfast reports under its scheduler's name, which can be any, and so is known by its words.
    let is_ours = |why: &str| why.starts_with("preempted for ") && why.contains("), which needed ");
    if let Some((_, why)) = event.message.split_once(": ").filter(|(_, why)| is_ours(why)) {
        return Some(Attribution::new(
            Cause::Preemption,
            Certainty::Decided,
            ActorNames::HOLDFAST.scheduler,
            why,
        ));
    }
    // Stock's Event comes even if the pod was already terminating, so it lifts no doubt about a mark that was seen.
    if known.certainty == Certainty::Inferred && death.case.ending == Ending::Deleted {
        return None;
    }
    let node = event.word_after("on node ").unwrap_or(node_name(death.pod));
    let why = event.related.as_ref().map_or(event.message.clone(), |other| {
        format!("preempted on {node} for {other}, which has a higher priority")
    });
    let names = [&known.actor, &event.reporter].map(|name| name.as_str());
    let actor = names.into_iter().find(|name| !["", Attribution::NOBODY_KNOWN].contains(name));
    Some(
        Attribution::observed(Cause::Preemption, actor.unwrap_or(Attribution::NOBODY_KNOWN), why)
            .after([event.step()]),
    )
}

/// The Eviction API writes its own mark over any other, so here our reason too comes in an Event.
fn by_resize_event(death: PodDeath, known: &Attribution) -> Option<Attribution> {
    let event = event_for(death, known, Cause::Eviction, ObservedEvent::RESIZE_EVICTION)?;
    if event.reporter == VPA_REPORTER {
        return Some(Attribution::new(
            Cause::Resize,
            Certainty::Decided,
            VERTICAL_AUTOSCALER,
            &event.message,
        ));
    }
    let why = "evicted by the vertical autoscaler, so that its replacement gets the recommended requests";
    Some(Attribution::observed(Cause::Resize, STOCK_UPDATER, why).after([event.step()]))
}

pub(super) fn is_taint_eviction(event: &ObservedEvent) -> bool {
    event.reason == ObservedEvent::TAINT_EVICTION && event.message.starts_with("Marking")
}

fn by_taint_event(death: PodDeath, known: &Attribution) -> Option<Attribution> {
    let is_of_this_death = |event: &&ObservedEvent| {
        is_taint_eviction(event) && death.is_meant_by(event) && death.case.coincides_with(event.at)
    };
    let event = death.all_events().find(is_of_this_death).filter(|_| known.cause == Cause::Unknown)?;
    if let Some((_, why)) = event.message.split_once(": ").filter(|_| event.reporter == LIFECYCLE_REPORTER) {
        return Some(Attribution::new(Cause::Taint, Certainty::Decided, ActorNames::HOLDFAST.lifecycle, why));
    }
    // Stock's Event comes before the delete, which can fail.
    let node = death.pod.node.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
    let why = format!("it was evicted for a NoExecute taint on its node{node}");
    let outage = nodes::last_event(death, ObservedEvent::NODE_NOT_READY).map(ObservedEvent::step);
    Some(Attribution::inferred(Cause::Taint, TAINT_CONTROLLER, why).after(outage).after([event.step()]))
}
