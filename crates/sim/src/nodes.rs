//! What a simulated Node has from its kubelet and its cloud.

use std::sync::Arc;

use holdfast_model::{
    Amount, ConditionDetail, ConditionStatus, Name, Node, NodeCondition, NodeConditionType, Object, Resource,
    Taint, Time, well_known,
};
use holdfast_protocol::Topic;

use crate::actors::pressures_of;
use crate::assumptions::Guesses;

const DEFAULT_POD_SLOTS: Amount = 110;

/// In AWS's form, which makes the name the instance's id.
pub(crate) fn provider_id(node: &str) -> Name {
    format!("aws:///{node}").into()
}

pub(crate) fn ready(since: Option<Time>) -> NodeCondition {
    let detail = ConditionDetail::new("KubeletReady", "kubelet is posting ready status");
    let (condition_type, status) = (NodeConditionType::Ready, ConditionStatus::True);
    NodeCondition { condition_type, status, detail, since, posted: since }
}

/// Adds what a kubelet and the node controller would have, where a written node leaves it out.
pub(crate) fn completed_node(mut node: Node, guesses: &mut Guesses) -> Node {
    let (name, labels) = (node.meta.name().clone(), &mut node.meta.labels);
    let mut say = |guess: &str| guesses.add(Topic::InitialState, format!("Node/{name}"), guess);
    let defaults = [(well_known::HOSTNAME, name.as_str(), "its name"), (well_known::OS, "linux", "linux")];
    for (key, value, told) in defaults {
        if labels.get(key).is_none() {
            *labels = labels.with(key, value);
            say(&format!("no label {key}, so it is taken to be {told}"));
        }
    }
    if node.allocatable.is_empty() {
        say("no status.allocatable, so only pods that request nothing fit");
    }
    if node.allocatable.get(&Resource::Pods).is_none() {
        node.allocatable.set(&Resource::Pods, DEFAULT_POD_SLOTS);
        say(&format!("no pod limit, so it is taken to be {DEFAULT_POD_SLOTS}"));
    }
    match node.readiness() {
        None => node.set_condition(ready(None)),
        Some(ConditionStatus::True) => {}
        Some(_) => say("not Ready, and taken to stay so until it recovers: its pods neither start nor stop"),
    }
    for pressure in pressures_of(&node) {
        say(&format!("has {pressure}, and is taken to keep it until it recovers; that alone evicts no pod"));
    }
    let taints = node.reconciled_taints();
    let is_stale = |taint: &&Taint| !taints.contains(taint) || (taint.is_for_outage() && node.is_ready());
    for taint in node.taints.iter().filter(is_stale).filter(|taint| taint.key != well_known::UNSCHEDULABLE) {
        say(&format!("its conditions do not call for the taint {taint}, so that is removed"));
    }
    (node.taints, node.meta.labels) = (taints, node.meta.labels.merged(&node.lagging_labels()));
    node
}

/// The placement engine ignores holdfast's preemption taint. Under another key it counts, as it does for kube-scheduler.
pub(crate) fn reveal_preemption_taint(object: &mut Object) {
    if let Object::Node(node) = object
        && node.has_taint(well_known::PREEMPTION_TAINT)
    {
        Arc::make_mut(node).taints.push(Taint::no_schedule("holdfast-preemption"));
    }
}
