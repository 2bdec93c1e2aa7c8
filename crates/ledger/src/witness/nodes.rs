//! Why a Node object was removed, where nothing tells of its machine.

use std::time::Duration;

use holdfast_model::{Kind, Node, NodeConditionType, Store};
use holdfast_protocol::cloud::InstanceTermination;
use holdfast_protocol::{
    Attribution, CausalStep, Cause, Certainty, STOCK_AUTOSCALER, last_heartbeat, outage_chain,
};

use super::case::{Case, Ending};
use super::evidence::Evidence;
use super::{removals, unknown};
use crate::ObservedEvent;

/// The taints with which other programs announce that they are removing a node.
const REMOVERS: [(&str, &str); 2] = [
    ("karpenter.sh/disrupted", "Karpenter"),
    ("node.cloudprovider.kubernetes.io/shutdown", "the cloud controller"),
];

pub(super) fn vanished() -> Attribution {
    unknown("it went while holdfast was not watching, and left no evidence of how")
}

pub(super) fn attribution(case: &Case, node: &Node, evidence: &Evidence) -> Attribution {
    if let Some(mut attribution) = removals::ours(node, case.at) {
        // The removal may have been given up while nobody was watching.
        if case.ending == Ending::Vanished {
            attribution.certainty = Certainty::Inferred;
        }
        return attribution;
    }
    let attribution = if let Some(note) = removals::cloud_drain_note(node, case.at) {
        Attribution::inferred(removals::cloud_cause(note), InstanceTermination::ACTOR, &note.why)
    } else if removals::is_tainted_by_stock(node, case.at) {
        let why = "the cluster autoscaler had tainted it for removal";
        Attribution::inferred(Cause::ScaleDown, STOCK_AUTOSCALER, why)
    } else if case.ending == Ending::Vanished {
        vanished()
    } else {
        let why = "its Node object was deleted; only the audit log sees by whom";
        Attribution::observed(Cause::Deleted, Attribution::NOBODY_KNOWN, why)
    };
    attribution.after(history(node, &evidence.store, evidence.grace))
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
        let (_, remover) = REMOVERS.iter().find(|(key, _)| taint.key == *key)?;
        Some(CausalStep::new(taint.added, format!("{remover} taints {name} with {}", taint.key)))
    });
    removals::steps(node).chain(cordon).chain(announcements)
}

pub(super) fn with_events(attribution: Attribution, case: &Case, evidence: &Evidence) -> Attribution {
    let mut events = evidence.events(Kind::Node.name(), case.object.key(), ObservedEvent::INSTANCE_GONE);
    let Some(event) = events.find(|event| case.coincides_with(event.at)) else { return attribution };

    // Whatever ended the machine, it is the cloud controller that removes the object.
    if !matches!(attribution.cause, Cause::Deleted | Cause::Unknown) {
        return attribution.after([event.step()]);
    }
    let why = "its machine no longer existed, so the cloud controller deleted it";
    let observed = Attribution::observed(Cause::Cloud, "cloud-node-lifecycle-controller", why);
    observed.after(attribution.chain).after([event.step()])
}
