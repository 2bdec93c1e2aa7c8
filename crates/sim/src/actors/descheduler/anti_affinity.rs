//! `RemovePodsViolatingInterPodAntiAffinity`: a pod leaves a domain that has a pod which it must stay away from.

use std::rc::Rc;
use std::sync::Arc;

use holdfast_model::descheduler::PodFilter;
use holdfast_model::{Map, Name, Pod, PodAffinityTerm, Set, Uid};

use super::evictor::{NodeInfo, Pass, eviction_order, repels};

/// The nodes of each value of a topology key.
type Domains<'a> = Map<&'a Name, Vec<&'a NodeInfo>>;

pub(super) fn deschedule(pass: &mut Pass<'_>, filter: &PodFilter) {
    let infos = pass.infos.clone();
    let mut by_key: Map<&Name, Domains<'_>> = Map::default();
    // Once one of two pods is evicted, the other may stay.
    let mut evicted: Set<&Uid> = Set::default();
    for info in &infos {
        let mut pods: Vec<&Arc<Pod>> =
            info.pods.iter().filter(|pod| !pod.spec.anti_affinity.required.is_empty()).collect();
        pods.sort_by_key(|pod| eviction_order(pod));
        for pod in pods {
            let conflict = pod.spec.anti_affinity.required.iter().find_map(|term| {
                let PodAffinityTerm { topology_key, .. } = term;
                let domains = by_key.entry(topology_key).or_insert_with(|| domains(&infos, topology_key));
                let domain = info.node.meta.labels.get(topology_key).and_then(|value| domains.get(value));
                // A node without the label is a domain of its own.
                let alone = [&**info];
                let nodes = domain.map_or(alone.as_slice(), Vec::as_slice);
                let other = nodes.iter().flat_map(|node| &node.pods).find(|other| {
                    repels(term, pod, other) && filter.covers(other) && !evicted.contains(other.uid())
                })?;
                Some(format!("its anti-affinity forbade it the same {topology_key} as {}", other.meta.key))
            });
            if conflict.is_some_and(|why| pass.accepts(filter, pod) && pass.evict(pod, &why)) {
                evicted.insert(pod.uid());
            }
        }
    }
}

fn domains<'a>(infos: &'a [Rc<NodeInfo>], topology_key: &Name) -> Domains<'a> {
    let mut domains = Domains::default();
    for info in infos {
        if let Some(value) = info.node.meta.labels.get(topology_key) {
            domains.entry(value).or_default().push(info);
        }
    }
    domains
}
