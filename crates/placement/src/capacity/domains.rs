//! The topology domains that a pod could go to, whether or not they have a node yet.

use std::sync::Arc;

use holdfast_model::{Labels, Name, Node, PodSpec, Resources, digest, well_known};

use super::new_node_meta;
use crate::{NodeId, Trial};

/// The keys of the pod's required topology rules, but for the hostname.
pub fn domain_keys(spec: &PodSpec) -> Vec<Name> {
    let terms = spec.affinity.required.iter().chain(&spec.anti_affinity.required);
    let keys =
        terms.map(|term| &term.topology_key).chain(spec.hard_spread().map(|spread| &spread.topology_key));
    let mut keys = Vec::from_iter(keys.filter(|key| *key != well_known::HOSTNAME).cloned());
    keys.sort();
    keys.dedup();
    keys
}

/// The node's values for those keys.
pub fn domain_of(node: &Node, keys: &[Name]) -> Labels {
    keys.iter().filter_map(|key| Some((key.clone(), node.meta.labels.get(key)?.clone()))).collect()
}

/// Adds a node like the sample, so that its domain counts. It is at least as large as the footprint.
pub fn stand_in(trial: &mut Trial<'_>, sample: &Node, role: &str, footprint: &Resources) -> NodeId {
    let name =
        format!("{role} {:x}", digest(format!("{:?}{:?}", sample.meta.labels, sample.taints).as_bytes()));
    let known = trial.node_id(&name).and_then(|id| trial.node_info(id).node.as_ref());
    let mut allocatable = known.map(|node| node.allocatable.clone()).unwrap_or_default();
    allocatable.raise_to(footprint);
    let meta = new_node_meta(sample.meta.labels.iter().cloned(), &name, None);
    trial.put_node(Arc::new(Node { meta, allocatable, taints: sample.taints.clone(), ..Node::default() }))
}
