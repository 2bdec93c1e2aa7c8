//! The nodes that could be launched, each with its price.

use std::cmp::Reverse;
use std::sync::Arc;

use holdfast_model::catalog::{InstanceCatalog, Price};
use holdfast_model::karpenter::{CAPACITY_TYPE, DO_NOT_DISRUPT, NODE_POOL, NodePool};
use holdfast_model::well_known::{INSTANCE_TYPE, ZONE};
use holdfast_model::{
    Labels, Map, Meta, Name, Node, Pod, PodVolume, RequiredNodeAffinity, Resources, Set, Store, Toleration,
};

use super::NodeTemplate;
use crate::{Engine, PreparedPod};

/// One instance type in one zone, as the node of one NodePool or node group.
pub struct Offering {
    pub pool: Name,
    /// A pod goes to the pool of the highest weight that can take it.
    pub weight: u32,
    pub price: Price,
    pub template: NodeTemplate,
    /// What its daemons leave of its allocatable.
    pub room: Resources,
}

/// All of a pod that decides which nodes it accepts, but for its size and for other pods.
#[derive(PartialEq, Eq, Hash)]
pub struct NodeRules(RequiredNodeAffinity, Vec<Toleration>, Vec<PodVolume>, Name);

/// The keys under which nodes tell their zone. Storage drivers add their own once a node has started.
pub struct ZoneKeys(Set<Name>);

impl ZoneKeys {
    pub fn of(store: &Store) -> Self {
        let keys = store.all::<Node>().flat_map(|node| node.meta.labels.iter().map(|(key, _)| key));
        Self(keys.filter(|key| key.ends_with("/zone")).cloned().collect())
    }

    pub fn added_to(&self, labels: &Labels) -> Labels {
        let zones = self.0.iter().filter_map(|key| Some((key.clone(), labels.get(ZONE)?.clone())));
        zones.collect::<Labels>().merged(labels)
    }
}

impl PreparedPod<'_> {
    pub fn node_rules(&self) -> NodeRules {
        let Pod { meta, spec, .. } = &*self.pod;
        let scope = if spec.volumes.is_empty() { Name::default() } else { meta.namespace().clone() };
        NodeRules(spec.node_rules.clone(), spec.tolerations.clone(), spec.volumes.clone(), scope)
    }
}

impl Offering {
    pub fn new(pool: Name, weight: u32, price: Price, template: NodeTemplate) -> Self {
        let mut room = template.node.allocatable.clone();
        template.daemons.iter().for_each(|daemon| room.subtract(&daemon.footprint()));
        Self { pool, weight, price, template, room }
    }

    pub fn holds(&self, requests: &Resources) -> bool {
        requests.iter().all(|(resource, amount)| amount <= self.room.amount(resource).max(0))
    }

    pub fn labels(&self) -> &Labels {
        &self.template.node.meta.labels
    }

    /// The labels that tell one of a cloud's machines from another.
    pub fn machine_of(labels: &Labels) -> Labels {
        labels
            .iter()
            .filter(|(key, _)| [INSTANCE_TYPE, ZONE, CAPACITY_TYPE].contains(&key.as_str()))
            .cloned()
            .collect()
    }

    /// Those of all NodePools that launch nodes for pods. The pools are in Karpenter's order, and each one's cheapest first.
    pub fn of_pools(engine: &Engine, catalog: &InstanceCatalog) -> Vec<Self> {
        let launches =
            |pool: &&Arc<NodePool>| !pool.is_unready && !pool.is_static && pool.meta.deletion.is_none();
        let mut pools = Vec::from_iter(engine.store().all::<NodePool>().filter(launches));
        pools.sort_by_key(|pool| Reverse((pool.weight, pool.meta.name())));
        pools.into_iter().flat_map(|pool| Self::of_pool(engine, catalog, pool)).collect()
    }

    fn of_pool(engine: &Engine, catalog: &InstanceCatalog, pool: &NodePool) -> Vec<Self> {
        let is_member = |node: &&Arc<Node>| node.meta.labels.get(NODE_POOL) == Some(pool.meta.name());
        let members = || engine.store().all::<Node>().filter(is_member).filter(|node| node.is_ready());
        // A pool's NodeClass sets the disk and the reservations, so its nodes know their size better than a catalog.
        let samples: Map<&Name, &Arc<Node>> =
            members().filter_map(|node| Some((node.meta.labels.get(INSTANCE_TYPE)?, node))).collect();
        let zone_keys = ZoneKeys::of(engine.store());
        let mut offerings = Vec::new();
        for instance_type in catalog.types.values().filter(|instance_type| pool.may_allow(instance_type)) {
            let sample = samples.get(&instance_type.name);
            let mut allocatable = sample.map(|node| node.allocatable.clone()).unwrap_or_default();
            allocatable.fill_from(&instance_type.allocatable);
            for labels in instance_type.machines().flat_map(|machine| pool.label_choices(catalog, &machine)) {
                let price = instance_type
                    .price_of(&labels)
                    .unwrap_or_else(|| Price::estimate(&instance_type.capacity));
                let node = Node {
                    meta: Meta { labels: zone_keys.added_to(&labels), ..Meta::default() },
                    taints: pool.spec.taints.clone(),
                    allocatable: allocatable.clone(),
                    capacity: instance_type.capacity.clone(),
                    do_not_disrupt: pool.annotations.get(DO_NOT_DISRUPT).is_some_and(|value| value == "true"),
                    ..Node::default()
                };
                let template = NodeTemplate::new(engine, node, Vec::new());
                offerings.push(Self::new(pool.meta.name().clone(), pool.weight, price, template));
            }
        }
        offerings.sort_by_key(|offering| offering.price);
        offerings
    }
}
