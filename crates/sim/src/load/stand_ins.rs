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
                guesses.add(
                    Topic::MissingObject,
                    class,
                    "not in the input, so its value is taken from its pods",
                );
            }
            (Some(class), None) => start.api.edit_pod(&pod, |pod| {
                let spec = Arc::make_mut(&mut pod.spec);
                (spec.priority, spec.may_preempt) =
                    (Some(class.value), spec.may_preempt.or(Some(class.may_preempt)));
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
        if let Some(node) =
            pod.node.as_ref().or(daemon_node).filter(|node| start.api.store().named::<Node>(node).is_none())
        {
            missing.entry(node.clone()).or_default().push(pod.clone());
        }
    }
    start.premises.has_stand_in_nodes = !missing.is_empty();
    for (name, pods) in missing {
        let mut labels = Labels::from_iter([
            (well_known::HOSTNAME, name.as_str()),
            (well_known::OS, "linux"),
            (well_known::BETA_OS, "linux"),
        ]);
        let mut allocatable = Resources::default();
        for pod in &pods {
            labels = labels.merged(&labels_wanted_by(pod));
            if !pod.is_finished() {
                allocatable.add(&pod.footprint());
            }
        }
        let node = start.api.put(Node {
            meta: Meta { labels, ..Meta::named(Key::global(&name)) },
            allocatable,
            conditions: vec![ready(None)],
            ..Node::default()
        });
        guesses.add(
            Topic::MissingObject,
            node,
            "not in the input, so a stand-in has just the room and the labels that its pods need",
        );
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
        for key in
            users.keys().filter(|key| start.api.store().get::<Claim>(key).is_none()).collect::<Vec<_>>()
        {
            let volume = Some(format!("pvc-{}-{}", key.namespace, key.name).into());
            let claim = start.api.put(Claim {
                meta: Meta::named(key.clone()),
                volume,
                bound: true,
                ..Claim::default()
            });
            guesses.add(
                Topic::MissingObject,
                claim,
                "not in the input, but in use, so it is taken to be bound",
            );
        }
    }
    for claim in start.api.store().all::<Claim>().cloned().collect::<Vec<_>>() {
        let (store, key) = (start.api.store(), &claim.meta.key);
        let is_presumed = claim.bound || start.premises.provisions_on_demand || users.contains_key(key);
        let Some(name) =
            claim.volume.as_ref().filter(|name| is_presumed && store.named::<Volume>(name).is_none())
        else {
            continue;
        };
        let node = users.get(key).and_then(|pod| store.named::<Node>(pod.node.as_ref()?));
        let volume = start.api.put(Volume {
            meta: Meta::named(Key::global(name)),
            terms: claim.terms.clone(),
            claim: Some((key.clone(), claim.meta.uid.clone())),
            affinity: node.and_then(|node| zone_of(node)),
            ..Volume::default()
        });
        guesses.add(
            Topic::MissingObject,
            volume,
            "not in the input, so a stand-in is in the zone of the pod that uses it, if there is one",
        );
    }
}
