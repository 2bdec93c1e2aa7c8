use holdfast_model::catalog::InstanceCatalog;
use holdfast_model::karpenter::{DO_NOT_DISRUPT, DoNotDisrupt, NODE_POOL, NodePool};
use holdfast_model::text::some_of;
use holdfast_model::{Kind, Meta, Node, Pod};

use super::Rule;
use crate::check::cluster::{App, Cluster};
use crate::check::hazard::Hazard;

pub(super) const RULE: Rule = Rule {
    id: "pod-pins-node",
    title: "A pod keeps its Karpenter node for ever",
    help: "A pod that never ends and has karpenter.sh/do-not-disrupt keeps its node from being consolidated or replaced \
           when it drifts. When the node expires, its other pods are evicted and it runs on, half drained. Give the \
           NodePool a terminationGracePeriod, or protect the pod with a PodDisruptionBudget.",
    judge,
};

fn judge(cluster: &Cluster) -> Vec<Hazard> {
    let never_ends = |app: &&App| !app.is(Kind::Job) && !app.is(Kind::CronJob);
    cluster.apps.iter().filter(never_ends).filter_map(|app| hazard(cluster, app)).collect()
}

fn hazard(cluster: &Cluster, app: &App) -> Option<Hazard> {
    let pinning = app.sample_pods().filter(|pod| pod.spec.hints.do_not_disrupt == Some(DoNotDisrupt::Always));
    let pinning = Vec::from_iter(pinning);
    let may_hold_one = |pool: &NodePool| {
        pinning.iter().any(|pod| match cluster.node_of(pod) {
            Some(node) => node.meta.labels.get(NODE_POOL) == Some(pool.meta.name()),
            None => could_launch_for(cluster, pool, pod),
        })
    };
    let pools = cluster
        .store
        .all::<NodePool>()
        .filter(|pool| pool.spec.termination_grace.is_none() && may_hold_one(pool));
    let pools = Some(some_of(pools.map(|pool| pool.meta.name()))).filter(|names| !names.is_empty())?;
    let message = format!(
        "Its pods never end and are annotated {DO_NOT_DISRUPT}, so their nodes in NodePool {pools} are never \
         consolidated, never get a new image, and never finish expiring"
    );
    let remedy = "Set spec.template.spec.terminationGracePeriod on the NodePool, or use a PodDisruptionBudget in place of the annotation";
    Some(app.about.warning(message, remedy))
}

/// With no instance type known, its nodes are taken to have only the pool's labels.
fn could_launch_for(cluster: &Cluster, pool: &NodePool, pod: &Pod) -> bool {
    let catalog = InstanceCatalog::in_force(&cluster.store).cloned().unwrap_or_default();
    let machines = catalog.types.values().flat_map(|instance_type| instance_type.machines());
    let mut nodes =
        machines.flat_map(|machine| pool.label_choices(&catalog, &machine)).chain([pool.common_labels()]);
    pool.spec.taints.iter().all(|taint| taint.is_tolerated(&pod.spec.tolerations))
        && nodes.any(|labels| {
            pod.spec.node_rules.matches(&Node { meta: Meta { labels, ..Meta::default() }, ..Node::default() })
        })
}
