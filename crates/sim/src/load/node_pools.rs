//! Completes what the input tells of Karpenter: a NodeClaim for each of its nodes, and the types that it can launch.

use std::sync::Arc;

use holdfast_model::catalog::InstanceCatalog;
use holdfast_model::karpenter::{ClaimStage, NODE_POOL, NodeClaim, NodePool};
use holdfast_model::text::{counted, some_of};
use holdfast_model::{Kind, Node, Set};
use holdfast_protocol::Topic;

use super::Start;
use crate::assumptions::Guesses;
use crate::nodes::provider_id;

pub(super) fn complete(start: &mut Start, guesses: &mut Guesses) {
    let pools: Vec<Arc<NodePool>> = start.api.store().all().cloned().collect();
    if pools.is_empty() {
        return;
    }
    let has_catalog = InstanceCatalog::in_force(start.api.store()).is_some();
    let has_all_pools = add_claims(start, guesses);
    start.premises.has_karpenter &= !(has_catalog && has_all_pools);
    if !has_catalog {
        let catalog = InstanceCatalog::of_nodes(start.api.store());
        let message = match catalog.types.len() {
            0 => "With no InstanceCatalog and no node of a NodePool, no instance type is known, so no node is launched".to_owned(),
            count => format!(
                "With no InstanceCatalog, NodePools launch only the {} that their nodes have ({}), in any of those nodes' zones",
                counted(count, "instance type"),
                some_of(catalog.types.keys())
            ),
        };
        start.remarks.assume(Topic::MissingObject, message);
        start.api.put(catalog);
    }
    let catalog = InstanceCatalog::in_force(start.api.store()).cloned().unwrap_or_default();
    if !catalog.has_prices() && !catalog.types.is_empty() {
        start.remarks.assume(
            Topic::MissingObject,
            "No InstanceCatalog gives prices, so the NodePools minimise CPU and memory",
        );
    }
    let nodes = Vec::from_iter(start.api.store().all::<Node>().filter(|_| catalog.has_prices()));
    for Node { meta, .. } in nodes.into_iter().map(Arc::as_ref) {
        let guess = match catalog.price_of(&meta.labels) {
            None => "the InstanceCatalog has no price for its type, so the bill leaves it out",
            _ if catalog.lacks_spot_price(&meta.labels) => {
                "its type has no spotPricePerHour, so it is billed as on demand"
            }
            _ => continue,
        };
        guesses.add(Topic::MissingObject, format!("{}/{}", Kind::Node, meta.name()), guess);
    }
    for pool in pools {
        let mut say =
            |topic, guess: &str| guesses.add(topic, format!("NodePool/{}", pool.meta.name()), guess);
        if let Some(key) = pool.opaque_requirement(&catalog) {
            say(
                Topic::NotModelled,
                &format!("no instance type has the label {key}, so all are taken to meet that requirement"),
            );
        }
        if pool.is_static {
            say(Topic::NotModelled, "it has replicas, and is taken to keep the nodes that it has");
        }
        if pool.is_unready {
            say(Topic::InitialState, "not Ready, and taken to stay so: it launches no node");
        }
        match (pool.opt_in, pool.consolidation) {
            _ if !start.api.settings().behaviour.runs_holdfast => {}
            (None, None) => say(
                Topic::Controller,
                "its consolidateAfter is Never, and it does not opt in, so holdfast leaves it alone",
            ),
            (None, _) if pool.planned_by_holdfast(&catalog, true).is_ok() => {
                say(Topic::Controller, "taken to have opted in, with Karpenter's own consolidation off")
            }
            _ => {}
        }
    }
}

/// Returns whether each node's pool is in the input.
fn add_claims(start: &mut Start, guesses: &mut Guesses) -> bool {
    let store = start.api.store();
    let claimed: Set<_> = store.all::<NodeClaim>().filter_map(|claim| claim.provider_id.clone()).collect();
    let pool_of = |node: &Arc<Node>| {
        Some((node.clone(), store.named::<NodePool>(node.meta.labels.get(NODE_POOL)?).cloned()))
    };
    let nodes = Vec::from_iter(store.all::<Node>().filter_map(pool_of));
    for (node, pool) in &nodes {
        let Some(pool) =
            pool.as_ref().filter(|_| node.provider_id.as_ref().is_none_or(|id| !claimed.contains(id)))
        else {
            continue;
        };
        let (name, mut node) = (node.meta.name(), Node::clone(node));
        let provider_id = Some(node.provider_id.get_or_insert_with(|| provider_id(name)).clone());
        let (capacity, allocatable) = (node.size().clone(), node.allocatable.clone());
        let mut claim = NodeClaim {
            stage: ClaimStage::Initialized,
            provider_id,
            capacity,
            allocatable,
            ..pool.claim(name, &node.meta.labels)
        };
        (claim.meta.labels, claim.meta.created) = (node.meta.labels.clone(), node.meta.created);
        guesses.add(
            Topic::MissingObject,
            format!("{}/{name}", Kind::Node),
            "its NodeClaim is not in the input, and is taken to be as its NodePool asks",
        );
        start.api.put(node);
        start.api.put(claim);
    }
    nodes.iter().all(|(_, pool)| pool.is_some())
}
