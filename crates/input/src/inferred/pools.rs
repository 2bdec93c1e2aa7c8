//! Pools: the nodes that one of the well-known labels puts together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use holdfast_model::{Labels, Name, Node, Resource, Taint, Variant, well_known};
use holdfast_placement::capacity::is_transient_taint;

use crate::{GroupSpec, Input};

/// Labels that name a node's pool. The first that a node has counts, since eksctl's is on EKS's managed nodes too.
const POOL_LABELS: [&str; 11] = [
    holdfast_model::karpenter::NODE_POOL,
    "karpenter.sh/provisioner-name",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "kops.k8s.io/instancegroup",
    "doks.digitalocean.com/node-pool",
    "hypershift.openshift.io/nodePool",
    "machine.openshift.io/cluster-api-machineset",
];
/// The prefix of Karpenter's labels and taints.
const KARPENTER: &str = "karpenter.sh/";
const DOKS_POOL_ID: &str = "doks.digitalocean.com/node-pool-id";
const CONTROL_PLANE_LABELS: [&str; 2] =
    ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

/// The nodes that have the same value of a node pool label.
pub(super) struct Pool {
    pub(super) name: Name,
    pub(super) label: &'static str,
    /// At least one.
    pub(super) nodes: Vec<Arc<Node>>,
}

pub(super) fn pools(input: &Input) -> Vec<Pool> {
    let mut nodes: Vec<_> = input.objects.iter().filter_map(|object| Node::within(&object.value)).collect();
    // A manifest of a node that is also dumped only patches it.
    nodes.sort_by_key(|node| !node.meta.uid.is_empty());
    let nodes: BTreeMap<_, _> = nodes.into_iter().map(|node| (node.meta.name(), node)).collect();
    let mut pools = BTreeMap::new();
    for node in nodes.into_values() {
        let naming = |label| Some((label, node.meta.labels.get(label).filter(|name| !name.is_empty())?));
        if let Some((label, name)) = POOL_LABELS.into_iter().find_map(naming) {
            let empty = || Pool { name: name.clone(), label, nodes: Vec::new() };
            pools.entry(name).or_insert_with(empty).nodes.push(node.clone());
        }
    }
    pools.into_values().collect()
}

impl Pool {
    pub(super) fn is_karpenters(&self) -> bool {
        self.label.starts_with(KARPENTER)
    }

    /// GKE, AKS and DOKS run theirs with the control plane.
    pub(super) fn has_managed_autoscaler(&self) -> bool {
        ["gke-nodepool", "agentpool", "digitalocean.com/node-pool"]
            .iter()
            .any(|end| self.label.ends_with(end))
    }

    pub(super) fn is_control_plane(&self) -> bool {
        let has_label = |label: &&str| self.nodes.iter().any(|node| node.meta.labels.get(label).is_some());
        CONTROL_PLANE_LABELS.iter().any(has_label)
    }

    pub(super) fn is_on_aws(&self) -> bool {
        let has_aws_id =
            |node: &Arc<Node>| node.provider_id.as_ref().is_some_and(|id| id.starts_with("aws://"));
        self.label.contains("eks") || self.nodes.iter().any(has_aws_id)
    }

    /// Whether the autoscaler's group of this name is the pool, or its part in one zone.
    pub(super) fn is_called(&self, listed: &str) -> bool {
        let (name, listed) = (self.name.as_str(), listed.rsplit('/').next().unwrap_or(listed));
        let is_uuid =
            |text: &str| text.len() == 36 && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
        // GKE and AKS name a node after its instance group or scale set.
        let stem = listed.strip_suffix("grp").or(listed.ends_with("-vmss").then_some(listed));
        let tells = |node: &Arc<Node>| {
            stem.is_some_and(|stem| node.meta.name().starts_with(stem))
                || node.meta.labels.get(DOKS_POOL_ID).is_some_and(|id| id == listed)
        };
        // kops appends the cluster's domain.
        listed.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
            || listed.strip_prefix(&format!("eks-{name}-")).is_some_and(is_uuid)
            || listed.contains(&format!("-nodegroup-{name}-NodeGroup-"))
            || self.nodes.iter().any(tells)
    }

    pub(super) fn members(&self) -> Vec<Name> {
        self.nodes.iter().map(|node| node.meta.name().clone()).collect()
    }

    /// A group of fixed size. Its new nodes get the labels and taints that all these nodes share, and the allocatable
    /// resources of the smallest.
    pub(super) fn as_group(&self) -> GroupSpec {
        let nodes = || self.nodes.iter();
        let labels = || nodes().take(1).flat_map(|node| node.meta.labels.iter());
        let is_shared = |(key, value): &&(Name, Name)| {
            key != well_known::HOSTNAME && nodes().all(|node| node.meta.labels.get(key) == Some(value))
        };
        let tells_zone = |key: &&Name| nodes().all(|node| node.meta.labels.get(key) == node.zone());
        let taints = nodes().take(1).flat_map(|node| &node.taints);
        let lasting = taints.filter(|taint| !is_transient_taint(taint));
        let zones: BTreeSet<Name> = nodes().filter_map(|node| node.zone().cloned()).collect();
        let is_on_all =
            |taint: &&Taint| nodes().all(|node| node.taints.iter().any(|other| other.is_like(taint)));
        let allocatables =
            nodes().map(|node| &node.allocatable).filter(|allocatable| !allocatable.is_empty());
        let smallest = allocatables
            .min_by_key(|allocatable| (allocatable.get(&Resource::Cpu), allocatable.get(&Resource::Memory)));
        GroupSpec {
            members: self.members(),
            size: Some(self.nodes.len()),
            zones: zones.into_iter().collect(),
            labels: labels().filter(is_shared).cloned().collect::<Labels>(),
            zone_labels: labels().map(|(key, _)| key).filter(tells_zone).cloned().collect(),
            taints: lasting.filter(is_on_all).map(|taint| Taint { added: None, ..taint.clone() }).collect(),
            allocatable: smallest.cloned().unwrap_or_default(),
            ..GroupSpec::named(self.name.clone())
        }
    }
}
