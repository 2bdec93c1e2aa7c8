//! Whether a consolidation spared what it must, and kept to its pool's budgets.

use holdfast_model::karpenter::{CONSOLIDATING, DisruptionReason, NODE_POOL, NodeClaim, NodePool};
use holdfast_model::{Effect, Node, Pod};
use holdfast_protocol::Rule;

use super::{Checker, named};
use crate::api::Api;

impl Checker {
    pub(super) fn check_consolidation(&mut self, api: &Api, victim: &Pod) {
        self.check_pause(api, victim);
        self.check_protection(victim);
        let (key, store) = (&victim.meta.key, api.store());
        let Some(node) = api.node_of(victim) else { return };
        if victim.blocks_disruption(api.now) || node.do_not_disrupt {
            let message =
                format!("{key} was evicted for a consolidation, despite karpenter.sh/do-not-disrupt");
            self.breach(Rule::PromiseNoNeedlessDeath, named(victim), message);
        }
        let Some(pool) = node.meta.labels.get(NODE_POOL).and_then(|name| store.named::<NodePool>(name))
        else {
            return;
        };
        let is_member =
            |other: &&std::sync::Arc<Node>| other.meta.labels.get(NODE_POOL) == Some(pool.meta.name());
        let is_drained = |other: &&std::sync::Arc<Node>| {
            other.taints.iter().any(|taint| taint.key == CONSOLIDATING && taint.effect == Effect::NoSchedule)
                && api
                    .unfinished_pods_on(other.meta.name())
                    .any(|pod| pod.is_active() && !pod.goes_with_its_node())
        };
        let drained = store.all::<Node>().filter(is_member).filter(is_drained).count();
        // A drain's turn came when the pool may have been larger, or a window open.
        let allowed = [api.now - self.lag, api.now]
            .map(|at| pool.allowed_disruptions(at, DisruptionReason::Underutilized, self.most_nodes));
        if allowed.iter().all(|allowed| drained > *allowed) && !self.has_changed(&pool.meta.uid) {
            let message = format!(
                "{key} was evicted while {drained} nodes of its pool were drained, beyond its budgets"
            );
            self.breach(Rule::PromiseOneLimit, named(victim), message);
        }
    }

    pub(super) fn check_claim_deletion(&mut self, api: &Api, claim: &NodeClaim) {
        let is_its = |node: &&std::sync::Arc<Node>| {
            claim.provider_id.is_some() && node.provider_id == claim.provider_id
        };
        if let Some(name) = api.store().all::<Node>().find(is_its).map(|node| node.meta.name()) {
            self.check_pause_for(api, format!("Node/{name}"), name);
            self.check_is_empty(api, name);
        }
    }
}
