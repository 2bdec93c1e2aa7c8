use std::time::Duration;

use holdfast_model::karpenter::{DisruptionReason, NodePool};
use holdfast_model::{Kind, format_duration};
use holdfast_placement::capacity::{Fleet, Machine};

use super::Rule;
use crate::check::cluster::Cluster;
use crate::check::hazard::Hazard;

pub(super) const RULE: Rule = Rule {
    id: "nodes-expire-together",
    title: "More nodes expire at once than their NodePool's budgets allow",
    help: "Expiry minds no budget of the NodePool, and waits for no replacement. Nodes that were launched together are \
           drained together, and their pods wait for new ones. Set expireAfter to Never and let drift replace the nodes, \
           or replace some of them early.",
    judge,
};

/// About how long it takes to replace a node.
const TOGETHER: Duration = Duration::from_secs(5 * 60);

fn judge(cluster: &Cluster) -> Vec<Hazard> {
    let fleet = Fleet::of(&cluster.store);
    cluster.store.all::<NodePool>().filter_map(|pool| hazard(cluster, &fleet, pool)).collect()
}

fn hazard(cluster: &Cluster, fleet: &Fleet, pool: &NodePool) -> Option<Hazard> {
    let members = || fleet.members(pool).filter(|machine| !machine.is_leaving());
    let is_real = |machine: &&Machine| machine.claim.meta.created <= Some(cluster.began);
    let mut times = Vec::from_iter(members().filter(is_real).filter_map(|machine| machine.claim.expires()));
    times.sort();
    let (nodes, together) = (members().count(), |first: usize| {
        times.partition_point(|at| *at <= times[first] + TOGETHER) - first
    });
    let allowed = |first: usize| pool.allowed_disruptions(times[first], DisruptionReason::Drifted, nodes);
    let first = (0..times.len())
        .rev()
        .filter(|first| together(*first) > allowed(*first).max(1))
        .max_by_key(|first| together(*first))?;
    let message = format!(
        "{} of its {nodes} nodes expire within {} of each other, in {}, and its budgets allow {} then. Expiry minds no \
         budget, so all are drained at once, before their replacements are there",
        together(first),
        format_duration(TOGETHER),
        format_duration(Duration::from_secs(times[first].since(cluster.now).as_secs() / 60 * 60)),
        allowed(first),
    );
    let remedy = match pool.spec.expire_after {
        Some(_) => {
            "Set spec.template.spec.expireAfter to Never, which replaces the nodes through drift and within the budgets"
        }
        None => {
            "Its NodeClaims keep the expireAfter that they were made with, so see that drift replaces them before then"
        }
    };
    Some(cluster.sources.about(Kind::NodePool, &pool.meta.key).warning(message, remedy))
}
