use holdfast_model::karpenter::{NODE_POOL, NodePool};
use holdfast_model::{Kind, Map, Name, Pod, Resource, Resources};
use holdfast_placement::capacity::Fleet;

use super::Rule;
use crate::check::cluster::Cluster;
use crate::check::hazard::Hazard;

pub(super) const RULE: Rule = Rule {
    id: "limits-strand-a-zone",
    title: "A NodePool's limits leave no room for the pods of a lost zone",
    help: "The nodes of a lost zone count against the pool's limits until they are deleted, so Karpenter cannot launch \
           their replacements. Raise the limits by the size of the largest zone.",
    judge,
};

/// The sums over the nodes that one pool has in one zone.
#[derive(Default)]
struct Zone {
    allocatable: Resources,
    requested: Resources,
    /// By the pods that would need another node.
    displaced: Resources,
}

fn judge(cluster: &Cluster) -> Vec<Hazard> {
    let fleet = Fleet::of(&cluster.store);
    let pools = cluster.store.all::<NodePool>().filter(|pool| !pool.limits.is_empty());
    pools.filter_map(|pool| hazard(cluster, &fleet, pool)).collect()
}

fn hazard(cluster: &Cluster, fleet: &Fleet, pool: &NodePool) -> Option<Hazard> {
    let mut zones = Map::<&Name, Zone>::default();
    for node in fleet.members(pool).filter_map(|machine| machine.node.as_ref()) {
        node.zone()
            .into_iter()
            .for_each(|zone| zones.entry(zone).or_default().allocatable.add(&node.allocatable));
    }
    for pod in cluster.store.all::<Pod>().filter(|pod| pod.is_active_on_node()) {
        let node =
            cluster.node_of(pod).filter(|node| node.meta.labels.get(NODE_POOL) == Some(pool.meta.name()));
        let Some(zone) = node.and_then(|node| zones.get_mut(node.zone()?)) else { continue };
        zone.requested.add(&pod.footprint());
        if !pod.goes_with_its_node() {
            zone.displaced.add(&pod.footprint());
        }
    }
    let limits = fleet.limits_of(pool);
    let shortfalls =
        zones.iter().flat_map(|zone| [Resource::Cpu, Resource::Memory].map(|resource| (zone, resource)));
    let shortfalls = shortfalls.filter_map(|((name, lost), resource)| {
        let others = zones.iter().filter(|(other, _)| *other != name);
        let free: i128 = others
            .map(|(_, zone)| zone.allocatable.amount(&resource) - zone.requested.amount(&resource))
            .sum();
        let (needed, left) = (lost.displaced.amount(&resource) - free, limits.left(&resource)?);
        (zones.len() > 1 && needed > left).then_some((name, resource, needed, left))
    });
    let (zone, resource, needed, left) =
        shortfalls.min_by_key(|(_, resource, needed, _)| (resource.clone(), -needed))?;
    let message = format!(
        "If zone {zone} is lost, its pods need {} more {resource} than the pool's other nodes have free, and its limits \
         leave {}, since the lost nodes still count",
        resource.format(needed),
        resource.format(left)
    );
    let remedy = "Raise spec.limits by the size of the largest zone, or add a NodePool that these pods can fall back on";
    Some(cluster.sources.about(Kind::NodePool, &pool.meta.key).warning(message, remedy))
}
