//! Which NodePools holdfast plans, and what they can launch.

use std::collections::BTreeSet;
use std::sync::Arc;

use holdfast_model::catalog::{InstanceCatalog, Price};
use holdfast_model::karpenter::{Consolidation, LeftAlone, NODE_POOL, NodePool};
use holdfast_model::{Kind, Map, Name, Node, Store, well_known};
use holdfast_placement::capacity::{Fleet, Offering};
use holdfast_protocol::{Finding, Rule};

use super::launching::Launches;
use crate::context::LoopContext;
use crate::planner::Market;
use crate::warning::warning;

/// The pools and their offerings, as of the last change to either.
#[derive(Default)]
pub(super) struct Pools {
    takes_over: bool,
    is_current: bool,
    pub(super) catalog: Arc<InstanceCatalog>,
    /// Of all pools, since a pod may belong in one that is Karpenter's alone.
    pub(super) offerings: Arc<[Offering]>,
    /// Those that holdfast plans, with what they ask of it.
    pub(super) planned: Map<Name, (Arc<NodePool>, Consolidation)>,
    /// So that each is reported once while it lasts.
    findings: BTreeSet<Finding>,
}

impl Pools {
    pub(super) fn new(takes_over: bool) -> Self {
        Self { takes_over, ..Self::default() }
    }

    pub(super) fn mark_stale(&mut self) {
        self.is_current = false;
    }

    /// The first Ready node of a type tells its size.
    pub(super) fn on_node(&mut self, before: Option<&Arc<Node>>, after: Option<&Arc<Node>>) {
        let Some(node) =
            after.filter(|node| node.is_ready() && !before.is_some_and(|before| before.is_ready()))
        else {
            return;
        };
        let [pool, name] = [NODE_POOL, well_known::INSTANCE_TYPE].map(|key| node.meta.labels.get(key));
        let is_its_type = |offering: &&Offering| {
            Some(&offering.pool) == pool && offering.labels().get(well_known::INSTANCE_TYPE) == name
        };
        let known =
            self.offerings.iter().find(is_its_type).map(|offering| &offering.template.node.allocatable);
        self.is_current &= pool.is_none() || known == Some(&node.allocatable);
    }

    pub(super) fn refresh(&mut self, context: &mut LoopContext) {
        if std::mem::replace(&mut self.is_current, true) {
            return;
        }
        let store = context.view.store();
        self.catalog = InstanceCatalog::in_force(store)
            .cloned()
            .unwrap_or_else(|| Arc::new(InstanceCatalog::of_nodes(store)));
        self.planned.clear();
        let mut findings = BTreeSet::new();
        for pool in store.all::<NodePool>() {
            let name = pool.meta.name();
            let mut warn = |rule, message| findings.insert(warning(rule, Kind::NodePool, name, message));
            match pool.planned_by_holdfast(&self.catalog, self.takes_over) {
                Err(LeftAlone::NotAsked) => {}
                Ok(_) if !context.view.is_available(Kind::NodeClaim) => {
                    warn(
                        Rule::NodePoolLeftAlone,
                        format!("holdfast leaves NodePool {name} alone, because it cannot read NodeClaims"),
                    );
                }
                Err(why) => {
                    _ = warn(
                        Rule::NodePoolLeftAlone,
                        format!("holdfast leaves NodePool {name} alone, because {why}"),
                    )
                }
                Ok(wanted) => _ = self.planned.insert(name.clone(), (pool.clone(), wanted)),
            }
        }
        if !self.catalog.has_prices() && !self.planned.is_empty() {
            let message =
                "no InstanceCatalog gives prices, so consolidation minimises CPU and memory".to_owned();
            findings.insert(Finding::warning(Rule::NoPrices, "Cluster", message));
        }
        self.offerings = match self.planned.is_empty() {
            true => Arc::default(),
            false => Offering::of_pools(&context.view.engine, &self.catalog).into(),
        };
        context.output.findings.extend(findings.difference(&self.findings).cloned());
        self.findings = findings;
    }

    /// `None` if other nodes have a price, and this one's is not known.
    pub(super) fn price_of(&self, node: &Node) -> Option<Price> {
        let estimate = || {
            let known =
                node.meta.labels.get(well_known::INSTANCE_TYPE).and_then(|name| self.catalog.types.get(name));
            Price::estimate(known.map_or(node.size(), |instance_type| &instance_type.capacity))
        };
        if self.catalog.has_prices() { self.catalog.price_of(&node.meta.labels) } else { Some(estimate()) }
    }

    /// The highest weight among the untainted pools of no known type. Only Karpenter can tell whether one takes a pod.
    pub(super) fn weight_of_unknown(&self, store: &Store) -> u32 {
        let is_unknown = |pool: &&Arc<NodePool>| {
            pool.spec.taints.is_empty()
                && !pool.is_unready
                && !pool.is_static
                && !self.offerings.iter().any(|offering| offering.pool == *pool.meta.name())
        };
        store.all::<NodePool>().filter(is_unknown).map(|pool| pool.weight).max().unwrap_or(0)
    }

    pub(super) fn market<'a>(
        &self,
        offerings: &'a [Offering],
        store: &Store,
        fleet: &Fleet,
        launches: &Launches,
        is_wanted: impl Fn(&Offering) -> bool,
    ) -> Market<'a> {
        let limits = |pool: &Arc<NodePool>| {
            let mut limits = fleet.limits_of(pool);
            launches.unsized_in(fleet, pool.meta.name()).for_each(|capacity| limits.take(capacity));
            (pool.meta.name().clone(), limits)
        };
        let pools = store.all::<NodePool>().map(|pool| pool.meta.name());
        let closed = pools.filter(|name| !self.planned.contains_key(*name));
        let limits = store.all().map(limits).collect();
        let mut market = Market::new(offerings, limits, closed.cloned().collect(), |offering| {
            launches.is_in_stock(offering) && is_wanted(offering)
        });
        store
            .all::<Node>()
            .for_each(|node| market.count(node, self.price_of(node).unwrap_or_default().per_hour()));
        market
    }
}
