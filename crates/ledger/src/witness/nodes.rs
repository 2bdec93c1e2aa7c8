//! Why a Node object was removed, where nothing tells of its machine.

use std::time::Duration;

use holdfast_codec::AUTOSCALER_REPORTER;
use holdfast_model::{Deletion, Kind, Node, NodeConditionType, Store, Time, well_known};
use holdfast_protocol::cloud::InstanceTermination;
use holdfast_protocol::evidence::ObservedEvent;
use holdfast_protocol::{
    AUTOSCALER, Attribution, CausalStep, Cause, Certainty, STOCK_AUTOSCALER, last_heartbeat, outage_chain,
};

use super::case::{Case, Ending, PodDeath};
use super::evidence::Evidence;
use super::{announcements, removals, unknown};
use crate::programs::{Announced, CLOUD_CONTROLLER, Program, Proof};

/// An Event about a node that is older than this explains nothing that happens there.
pub(super) const RELEVANT_FOR: Duration = Duration::from_secs(6 * 3600);

pub(super) fn vanished() -> Attribution {
    unknown("it went while holdfast was not watching, and left no evidence of how")
}

pub(super) fn attribution(case: &Case, node: &Node, evidence: &Evidence) -> Attribution {
    // holdfast deletes no Node. The note stays if it stops, and anyone may then delete the node.
    if let Some(attribution) = removals::ours(node, case.at) {
        return Attribution { certainty: Certainty::Inferred, ..attribution };
    }
    let attribution = if let Some(note) = removals::cloud_drain_note(node, case.at) {
        Attribution::inferred(removals::cloud_cause(note), InstanceTermination::ACTOR, &note.why)
    } else if removals::is_tainted_by_stock(node, case.at) {
        let why = "the cluster autoscaler had tainted it for removal";
        Attribution::inferred(Cause::ScaleDown, STOCK_AUTOSCALER, why)
    } else if let Some(attribution) = announcements::by_taint(node, case.at) {
        announcements::of_node_itself(attribution)
    } else if case.ending == Ending::Vanished {
        vanished()
    } else if node.provider_id.is_some() {
        // The cloud controller removes the Node of a machine that is gone, and its Event can be lost.
        deleted(Certainty::Inferred)
    } else {
        deleted(Certainty::Observed)
    };
    attribution.after(history(node, &evidence.store, evidence.grace))
}

pub(super) fn deleted(certainty: Certainty) -> Attribution {
    let why = "its Node object was deleted; only the audit log sees by whom";
    Attribution::new(Cause::Deleted, certainty, Attribution::NOBODY_KNOWN, why)
}

/// The newest Event with this reason about the pod's node, up to the pod's death.
pub(super) fn last_event<'a>(death: PodDeath<'a>, reason: &str) -> Option<&'a ObservedEvent> {
    death.node_events(death.case.times(RELEVANT_FOR)).into_iter().rfind(|event| event.reason == reason)
}

/// The state that a node was last in.
pub(super) fn history(node: &Node, store: &Store, grace: Option<Duration>) -> Vec<CausalStep> {
    let not_ready = if node.is_ready() { None } else { node.condition(NodeConditionType::Ready) };
    let outage =
        not_ready.map(|ready| outage_chain(node.meta.name(), ready, last_heartbeat(store, node), grace));
    signs_of_removal(node).chain(outage.into_iter().flatten()).collect()
}

pub(super) fn signs_of_removal(node: &Node) -> impl Iterator<Item = CausalStep> {
    let name = node.meta.name();
    let cordon =
        (node.unschedulable == Some(true)).then(|| CausalStep::new(None, format!("{name} is cordoned")));
    let announcements = node.taints.iter().filter_map(move |taint| {
        let remover = Program::of_taint(taint)?.0.name;
        Some(CausalStep::new(taint.added, format!("{remover} taints {name} with {}", taint.key)))
    });
    removals::steps(node).chain(cordon).chain(announcements)
}

/// The first sign that the pod's node was being drained, among those that still stood at its death.
pub(super) fn drain_began(death: PodDeath) -> Option<Time> {
    let (case, born) = (death.case, death.pod.meta.created.unwrap_or_default());
    let by_node = case.node.iter().flat_map(|node| {
        let cordon = node.taints.iter().find(|taint| taint.key == well_known::UNSCHEDULABLE);
        let times = [cordon.and_then(|taint| taint.added), node.meta.deletion.map(Deletion::began)];
        signs_of_removal(node).map(|step| step.at).chain(times).flatten()
    });
    let events = death.node_events(born..=case.at + RELEVANT_FOR);
    let earlier = of_last_node(&events, case).iter().filter(|event| event.began() <= case.at);
    let signs =
        earlier.rev().take_while(|event| event.reason != ObservedEvent::UNCORDONED).filter_map(|event| {
            match event.reason.as_str() {
                ObservedEvent::FAILED_DRAINING => Some(event.began()),
                ObservedEvent::CORDONED => Some(event.at),
                _ => Announced::in_event(event)
                    .filter(|told| told.what.proof != Proof::Context)
                    .map(|_| event.at),
            }
        });
    by_node.chain(signs).min()
}

pub(super) fn with_events(attribution: Attribution, case: &Case, evidence: &Evidence) -> Attribution {
    let events: Vec<_> =
        evidence.events_in(Kind::Node.name(), case.object.key(), case.times(RELEVANT_FOR)).collect();
    let events = of_last_node(&events, case);
    let gone = events
        .iter()
        .rfind(|event| event.reason == ObservedEvent::INSTANCE_GONE && case.coincides_with(event.at));
    let last_step = gone.map(|event| event.step());
    if attribution.certainty <= Certainty::Observed && !attribution.is_unknown() {
        return attribution.after(last_step);
    }
    let announced = announcements::on_node(events, case.at).map(announcements::of_node_itself);
    let by_cloud = || {
        // Whatever ended the machine, it is the cloud controller that removes the object.
        let why = "its machine no longer existed, so the cloud controller deleted it";
        gone.map(|_| Attribution::inferred(Cause::Cloud, CLOUD_CONTROLLER, why))
    };
    let unexplained =
        || by_autoscaler_event(events, case).or_else(by_cloud).filter(|_| attribution.is_unknown());
    match announced.or_else(unexplained) {
        Some(mut told) => {
            told.chain.splice(..0, attribution.chain);
            told.after(last_step)
        }
        None => attribution.after(last_step),
    }
}

/// Leaves out the Events of an earlier node that had the same name.
pub(super) fn of_last_node<'a, 'e>(events: &'a [&'e ObservedEvent], case: &Case) -> &'a [&'e ObservedEvent] {
    // A node's pods are collected within a few minutes of its removal.
    let long_before = *case.times(Duration::from_secs(5 * 60)).start();
    let is_earlier_end =
        |event: &&ObservedEvent| event.reason == ObservedEvent::NODE_REMOVED && event.at < long_before;
    &events[events.iter().rposition(is_earlier_end).map_or(0, |last| last + 1)..]
}

/// Whether stock's autoscaler tells that it has had the machine terminated.
pub(super) fn is_scaled_down(event: &ObservedEvent) -> bool {
    removals::is_from_stock(event) && event.message.contains("removed by cluster autoscaler")
}

fn by_autoscaler_event(events: &[&ObservedEvent], case: &Case) -> Option<Attribution> {
    // Its first Event begins a drain, which can be given up.
    let is_recent = |event: &&&ObservedEvent| case.times(Duration::from_secs(3600)).contains(&event.at);
    let event = events.iter().filter(is_recent).rfind(|event| event.reason == ObservedEvent::SCALE_DOWN)?;
    let attribution = match event.message.split_once(": ") {
        Some((_, why)) if event.reporter == AUTOSCALER_REPORTER => {
            Attribution::inferred(Cause::ScaleDown, AUTOSCALER, why)
        }
        _ if is_scaled_down(event) => {
            Attribution::observed(Cause::ScaleDown, STOCK_AUTOSCALER, "the cluster autoscaler removed it")
        }
        _ => Attribution::inferred(
            Cause::ScaleDown,
            STOCK_AUTOSCALER,
            "the cluster autoscaler had marked it for removal",
        ),
    };
    Some(attribution.after([event.step()]))
}
