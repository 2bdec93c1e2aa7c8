//! The machines of the NodePools: each NodeClaim with its Node, and what they leave of each pool's limits and budgets.

use std::cell::LazyCell;
use std::sync::Arc;

use holdfast_model::karpenter::{ClaimStage, DISRUPTED, DisruptionReason, NodeClaim, NodePool};
use holdfast_model::{Amount, Map, Name, Node, Resource, Resources, Store, Time};

use super::{NodeTemplate, ZoneKeys, as_available, is_startup_taint};
use crate::Engine;

/// A NodeClaim, with its Node once that has registered.
#[derive(Clone)]
pub struct Machine {
    pub claim: Arc<NodeClaim>,
    pub node: Option<Arc<Node>>,
}

/// What is left of one pool's limits.
#[derive(Clone, Default)]
pub struct Limits(Resources);

/// All NodeClaims, by their names.
#[derive(Default)]
pub struct Fleet(pub Map<Name, Machine>);

impl Machine {
    /// The name of its node, or what stands for that.
    pub fn name(&self) -> &Name {
        self.node.as_ref().map_or(self.claim.meta.name(), |node| node.meta.name())
    }

    /// Whether its pods are about to need other nodes.
    pub fn is_leaving(&self) -> bool {
        let is_doomed = |node: &Arc<Node>| node.meta.deletion.is_some() || node.has_taint(DISRUPTED);
        self.claim.meta.deletion.is_some() || self.node.as_ref().is_some_and(is_doomed)
    }

    pub fn is_initialized(&self) -> bool {
        self.claim.stage == ClaimStage::Initialized && self.node.is_some()
    }

    /// Whether it has been launched and has yet to start.
    pub fn is_starting(&self) -> bool {
        !(self.claim.stage == ClaimStage::Created || self.is_initialized() || self.is_leaving())
    }

    /// What its node will be.
    fn template(&self, engine: &Engine, zone_keys: &ZoneKeys) -> NodeTemplate {
        let NodeClaim { meta, spec, allocatable, capacity, .. } = &*self.claim;
        let blank = || Node { taints: spec.taints.clone(), capacity: capacity.clone(), ..Node::default() };
        let mut node = self.node.as_deref().map_or_else(blank, as_available);
        node.meta.labels = zone_keys.added_to(&meta.labels.merged(&node.meta.labels));
        node.allocatable.raise_to(allocatable);
        node.taints.retain(|taint| {
            let passes = spec.startup_taints.iter().any(|startup| startup.key == taint.key);
            !(passes || is_startup_taint(taint) || taint.key.starts_with("karpenter.sh/"))
        });
        NodeTemplate::new(engine, node, Vec::new())
    }
}

impl Limits {
    /// Whether one more node of this capacity is within them.
    pub fn allow(&self, capacity: &Resources) -> bool {
        self.0.iter().all(|(resource, left)| charge(capacity, resource) <= left)
    }

    pub fn take(&mut self, capacity: &Resources) {
        self.0 = self
            .0
            .iter()
            .map(|(resource, left)| (resource.clone(), left - charge(capacity, resource)))
            .collect();
    }

    /// `None` if nothing limits it.
    pub fn left(&self, resource: &Resource) -> Option<Amount> {
        let is_full = self.0.get(&Resource::named(NODES)).is_some_and(|nodes| nodes <= 0);
        if is_full { Some(0) } else { self.0.get(resource).map(|left| left.max(0)) }
    }

    pub fn of_nodes(nodes: usize) -> Self {
        Self([(Resource::named(NODES), nodes as Amount)].into_iter().collect())
    }
}

const NODES: &str = "nodes";

fn charge(capacity: &Resources, resource: &Resource) -> Amount {
    if resource.name() == NODES { 1 } else { capacity.amount(resource) }
}

impl Fleet {
    pub fn of(store: &Store) -> Self {
        let nodes: Map<&Name, &Arc<Node>> =
            store.all::<Node>().filter_map(|node| Some((node.provider_id.as_ref()?, node))).collect();
        let machine = |claim: &Arc<NodeClaim>| {
            let node = claim.provider_id.as_ref().and_then(|id| nodes.get(id)).copied().cloned();
            (claim.meta.name().clone(), Machine { claim: claim.clone(), node })
        };
        Self(store.all().map(machine).collect())
    }

    pub fn machines(&self) -> impl Iterator<Item = &Machine> {
        self.0.values()
    }

    /// The machines that are starting, each with what its node will be.
    pub fn starting(&self, engine: &Engine) -> Vec<(&Machine, NodeTemplate)> {
        let zone_keys = LazyCell::new(|| ZoneKeys::of(engine.store()));
        let starting = self.machines().filter(|machine| machine.is_starting());
        starting.map(|machine| (machine, machine.template(engine, &zone_keys))).collect()
    }

    pub fn members<'a>(&'a self, pool: &'a NodePool) -> impl Iterator<Item = &'a Machine> {
        self.machines().filter(|machine| machine.claim.pool() == Some(pool.meta.name()))
    }

    /// Like Karpenter, it does not count the machines that are leaving.
    pub fn limits_of(&self, pool: &NodePool) -> Limits {
        self.limits_without(pool, &[])
    }

    pub fn limits_without(&self, pool: &NodePool, nodes: &[&Name]) -> Limits {
        let mut limits = Limits(pool.limits.clone());
        self.members(pool)
            .filter(|machine| !machine.is_leaving() && !nodes.contains(&machine.name()))
            .for_each(|machine| limits.take(&machine.claim.capacity));
        limits
    }

    /// How many more of the pool's nodes may be disrupted now. Those that are not Ready or are leaving count as disrupted.
    pub fn disruptions_left(&self, now: Time, pool: &NodePool, reason: DisruptionReason) -> usize {
        let members = || self.members(pool).filter(|machine| machine.is_initialized());
        let is_down = |machine: &&Machine| {
            machine.is_leaving() || !machine.node.as_ref().is_some_and(|node| node.is_ready())
        };
        pool.allowed_disruptions(now, reason, members().count())
            .saturating_sub(members().filter(is_down).count())
    }
}
