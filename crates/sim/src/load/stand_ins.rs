//! Stand-ins for the priority classes, nodes and volumes that the input's pods refer to but it lacks.

use std::collections::BTreeMap;
use std::sync::Arc;

use holdfast_model::storage::{Claim, Volume};
use holdfast_model::{
    Key, Kind, Labels, Map, Meta, Name, Node, Pod, PriorityClass, Resources, SelectorOperator, well_known,
};
use holdfast_protocol::Topic;

use super::Start;
use crate::actors::zone_of;
use crate::assumptions::Guesses;
use crate::nodes::ready;

fn pods(start: &Start) -> Vec<Arc<Pod>> {
    start.api.store().all::<Pod>().cloned().collect()
}

/// A dumped pod tells the value of its class, and a class the priority of a pod that lacks one.
pub(super) fn priority_classes(start: &mut Start, guesses: &mut Guesses) {
    for pod in pods(start) {
        let Some(name) = &pod.spec.priority_class else { continue };
        match (start.api.store().named::<PriorityClass>(name).cloned(), pod.spec.priority) {
            (None, Some(value)) => {
                let class = start.api.put(class_like(&pod, name, value));
                let guess = "not in the input, so its value is taken from its pods";
                guesses.add(Topic::MissingObject, class, guess);
            }
            (Some(class), None) => start.api.edit_pod(&pod, |pod| {
                let spec = Arc::make_mut(&mut pod.spec);
                spec.priority = Some(class.value);
                spec.may_preempt.get_or_insert(class.may_preempt);
            }),
            _ => {}
        }
    }
}

pub(super) fn class_like(pod: &Pod, name: &str, value: i32) -> PriorityClass {
    let may_preempt = pod.spec.may_preempt.unwrap_or(true);
    PriorityClass { meta: Meta::named(Key::global(name)), value, is_default: false, may_preempt }
}

pub(super) fn nodes(start: &mut Start, guesses: &mut Guesses) {
    let mut missing: BTreeMap<Name, Vec<Arc<Pod>>> = BTreeMap::new();
    for pod in pods(start) {
        let daemon_node = if pod.meta.is_owned_by(Kind::DaemonSet) { pod.spec.pinned_node() } else { None };
        let is_missing = |node: &&Name| start.api.store().named::<Node>(node).is_none();
        if let Some(node) = pod.node.as_ref().or(daemon_node).filter(is_missing) {
            missing.entry(node.clone()).or_default().push(pod.clone());
        }
    }
    start.premises.has_stand_in_nodes = !missing.is_empty();
    for (name, pods) in missing {
        let linux = [well_known::OS, well_known::BETA_OS].map(|key| (key, "linux"));
        let mut labels = Labels::from_iter(linux).with(well_known::HOSTNAME, &name);
        let mut allocatable = Resources::default();
        for pod in &pods {
            labels = labels.merged(&labels_wanted_by(pod));
            if !pod.is_finished() {
                allocatable.add(&pod.footprint());
            }
        }
        let meta = Meta { labels, ..Meta::named(Key::global(&name)) };
        let node =
            start.api.put(Node { meta, allocatable, conditions: vec![ready(None)], ..Node::default() });
        let guess = "not in the input, so a stand-in has just the room and the labels that its pods need";
        guesses.add(Topic::MissingObject, node, guess);
    }
}

fn labels_wanted_by(pod: &Pod) -> Labels {
    let rules = &pod.spec.node_rules;
    let first_term = rules.affinity.iter().filter_map(|affinity| affinity.0.first());
    let required = first_term.flat_map(|term| term.labels.requirements()).filter_map(|requirement| {
        match &requirement.test {
            SelectorOperator::In(values) => Some((requirement.key.clone(), values.first()?.clone())),
            SelectorOperator::Exists => Some((requirement.key.clone(), Name::default())),
            _ => None,
        }
    });
    required.chain(rules.selector.iter().cloned()).collect()
}

/// A pod that is running has its claims, and a bound claim has its volume.
pub(super) fn storage(start: &mut Start, guesses: &mut Guesses) {
    let mut users: Map<Key, Arc<Pod>> = Map::default();
    for pod in pods(start).into_iter().filter(|pod| pod.node.is_some()) {
        users.extend(pod.claims().map(|claim| (claim, pod.clone())));
    }
    if !start.premises.provisions_on_demand {
        let missing: Vec<_> =
            users.keys().filter(|key| start.api.store().get::<Claim>(key).is_none()).collect();
        for key in missing {
            let volume = Some(format!("pvc-{}-{}", key.namespace, key.name).into());
            let claim = Claim { meta: Meta::named(key.clone()), volume, bound: true, ..Claim::default() };
            let guess = "not in the input, but in use, so it is taken to be bound";
            guesses.add(Topic::MissingObject, start.api.put(claim), guess);
        }
    }
    for claim in start.api.store().all::<Claim>().cloned().collect::<Vec<_>>() {
        let (store, key) = (start.api.store(), &claim.meta.key);
        let is_presumed = claim.bound || start.premises.provisions_on_demand || users.contains_key(key);
        let needs_stand_in = |name: &&Name| is_presumed && store.named::<Volume>(name).is_none();
        let Some(name) = claim.volume.as_ref().filter(needs_stand_in) else { continue };
        let node = users.get(key).and_then(|pod| store.named::<Node>(pod.node.as_ref()?));
        let volume = start.api.put(Volume {
            meta: Meta::named(Key::global(name)),
            terms: claim.terms.clone(),
            claim: Some((key.clone(), claim.meta.uid.clone())),
            affinity: node.and_then(|node| zone_of(node)),
            ..Volume::default()
        });
        start.premises.stand_in_volumes.insert(name.clone());
        let guess = "not in the input, so a stand-in is in the zone of the pod that uses it, if there is one";
        guesses.add(Topic::MissingObject, volume, guess);
    }
}
