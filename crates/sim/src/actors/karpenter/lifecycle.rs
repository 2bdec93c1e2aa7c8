//! A NodeClaim's life: its launch, its node's registration, its drift and its expiry.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::karpenter::{ClaimSpec, ClaimStage, KARPENTER, NodeClaim, NodePool};
use holdfast_model::well_known::{INSTANCE_TYPE, ZONE};
use holdfast_model::{
    Deletion, Kind, Labels, Map, Name, Node, Requirement, Selector, Set, Store, Time, format_duration,
};
use holdfast_protocol::{Attribution, Cause};

use super::machines::Machines;
use super::{Context, Karpenter, catalog};
use crate::nodes::{provider_id, ready};

pub(super) const FORCEFUL: &str = "Forceful Termination";

/// What Karpenter knows of a NodeClaim beyond its object.
#[derive(Default)]
pub(super) struct ClaimState {
    node: Option<Name>,
    /// The node that it boots as, and when.
    booting: Option<(Node, Time)>,
    /// Its pool's template when it was first seen, which stands for the hash.
    template: Option<Template>,
    pub(super) drifted_since: Option<Time>,
    /// Why it is being terminated, with the reason that Events give.
    pub(super) end: Option<(Attribution, &'static str)>,
}

/// The part of a pool whose change makes all its nodes drift.
#[derive(PartialEq)]
struct Template(Labels, Labels, ClaimSpec);

impl Template {
    fn of(pool: &NodePool) -> Self {
        Self(
            pool.labels.clone(),
            pool.annotations.clone(),
            ClaimSpec { requirements: Selector::default(), ..ClaimSpec::clone(&pool.spec) },
        )
    }
}

/// The machines that the cloud cannot give.
pub(super) struct Stock {
    sold_out: Set<Name>,
    failed_zones: Set<Name>,
}

impl Stock {
    pub(super) fn of(store: &Store, failed_zones: &Set<Name>) -> Self {
        let catalog = catalog(store);
        let mut left: Map<&Name, usize> =
            catalog.types.values().filter_map(|own| Some((&own.name, own.available?))).collect();
        for name in store.all::<NodeClaim>().filter_map(|claim| claim.meta.labels.get(INSTANCE_TYPE)) {
            left.get_mut(name).into_iter().for_each(|left| *left = left.saturating_sub(1));
        }
        let sold_out =
            left.into_iter().filter(|(_, left)| *left == 0).map(|(name, _)| name.clone()).collect();
        Self { sold_out, failed_zones: failed_zones.clone() }
    }

    pub(super) fn has(&self, machine: &Labels) -> bool {
        let is_among = |key, names: &Set<Name>| {
            !names.is_empty() && machine.get(key).is_some_and(|name| names.contains(name))
        };
        !is_among(INSTANCE_TYPE, &self.sold_out) && !is_among(ZONE, &self.failed_zones)
    }
}

impl Karpenter {
    pub(super) fn sync_claim(
        &mut self,
        cx: &mut Context,
        machines: &mut Machines,
        name: &Name,
    ) -> Option<Time> {
        let Some(claim) = cx.api.store().named::<NodeClaim>(name).cloned() else {
            let node = self.claims.swap_remove(name)?.node?;
            self.claim_of.swap_remove(&node);
            return None;
        };
        let pool = claim.pool().and_then(|name| cx.api.store().named::<NodePool>(name)).cloned();
        let state = self.claims.entry(name.clone()).or_default();
        state.template = state.template.take().or_else(|| pool.as_deref().map(Template::of));
        if state.node.is_none() && claim.provider_id.is_some() && state.booting.is_none() {
            let mut nodes = cx.api.store().all::<Node>();
            state.node =
                nodes.find(|node| node.provider_id == claim.provider_id).map(|node| node.meta.name().clone());
            self.claim_of.extend(state.node.clone().map(|node| (node, name.clone())));
        }
        let node = state.node.as_ref().and_then(|node| cx.node(node)).cloned();
        match (claim.stage, node) {
            (_, Some(node)) if claim.meta.deletion.is_some() => {
                return self.terminate(cx, machines, &claim, &node);
            }
            (ClaimStage::Initialized, Some(_)) if cx.premises.keeps_nodes => {}
            (ClaimStage::Initialized, Some(_)) => return self.age(cx, &claim, pool.as_deref()),
            (_, Some(_)) => {
                _ = cx.api.put(NodeClaim { stage: ClaimStage::Initialized, ..NodeClaim::clone(&claim) })
            }
            (ClaimStage::Initialized, None) => cx.api.remove(Kind::NodeClaim, &claim.meta.key),
            (_, None) if claim.meta.deletion.is_some() => cx.api.remove(Kind::NodeClaim, &claim.meta.key),
            (_, None) if state.booting.is_none() => self.launch(cx, &claim),
            (_, None) => return self.register(cx, name),
        }
        None
    }

    /// A NodeClaim that the cloud cannot fill is deleted.
    fn launch(&mut self, cx: &mut Context, claim: &NodeClaim) {
        let (offerings, stock) = (self.offerings(), Stock::of(cx.api.store(), &self.failed_zones));
        let is_asked_for = |labels: &Labels| {
            let is_met = |Requirement { key, test }: &Requirement| {
                labels.get(key).is_none_or(|value| test.passes(Some(value)))
            };
            claim.spec.requirements.requirements().iter().all(is_met)
                && claim
                    .meta
                    .labels
                    .get(INSTANCE_TYPE)
                    .is_none_or(|name| labels.get(INSTANCE_TYPE) == Some(name))
        };
        let mut of_pool = offerings.iter().filter(|offering| claim.pool() == Some(&offering.pool));
        let Some(offering) =
            of_pool.find(|offering| is_asked_for(offering.labels()) && stock.has(offering.labels()))
        else {
            return cx.api.remove(Kind::NodeClaim, &claim.meta.key);
        };
        let name = claim.meta.name();
        let mut node = offering.template.node_named(name, None);
        node.meta.labels = node.meta.labels.merged(&claim.meta.labels);
        node.provider_id = claim.provider_id.clone().or_else(|| Some(provider_id(name)));
        let mut launched =
            NodeClaim { stage: ClaimStage::Launched, provider_id: node.provider_id.clone(), ..claim.clone() };
        (launched.capacity, launched.allocatable) = (node.size().clone(), node.allocatable.clone());
        launched.meta.labels = offering.labels().merged(&claim.meta.labels);
        let boots_at = cx.now() + catalog(cx.api.store()).boot_time;
        self.claims[name].booting = Some((node, boots_at));
        cx.launches.push((cx.now(), offering.pool.clone()));
        cx.api.put(launched);
    }

    fn register(&mut self, cx: &mut Context, name: &Name) -> Option<Time> {
        let state = &mut self.claims[name];
        let Some((mut node, _)) = state.booting.take_if(|(_, at)| *at <= cx.now()) else {
            return state.booting.as_ref().map(|(_, at)| *at);
        };
        node.set_condition(ready(Some(cx.now().whole_seconds())));
        state.node = Some(name.clone());
        self.claim_of.insert(name.clone(), name.clone());
        self.last_pod_event.insert(name.clone(), cx.now());
        cx.api.put(node);
        None
    }

    /// Expiry minds no budget, and waits for no replacement.
    fn age(&mut self, cx: &mut Context, claim: &Arc<NodeClaim>, pool: Option<&NodePool>) -> Option<Time> {
        let state = &mut self.claims[claim.meta.name()];
        let drift = claim.drift.clone().or_else(|| drift(claim, state.template.as_ref()?, pool?));
        state.drifted_since = drift.as_ref().and(state.drifted_since.or(Some(cx.now())));
        if claim.expires().is_some_and(|at| at <= cx.now()) {
            let after = format_duration(claim.spec.expire_after.unwrap_or_default());
            self.delete_claim(
                cx,
                claim,
                Cause::Eviction,
                FORCEFUL,
                format!("Karpenter replaced the node, as it had expired after {after}"),
            );
        } else if claim.pool().is_some_and(|name| cx.api.store().named::<NodePool>(name).is_none())
            && state.template.is_some()
        {
            self.delete_claim(
                cx,
                claim,
                Cause::Eviction,
                FORCEFUL,
                "Karpenter removed the node, as its NodePool was deleted".to_owned(),
            );
        } else if drift != claim.drift {
            cx.api.put(NodeClaim { drift, ..NodeClaim::clone(claim) });
        }
        claim.expires().filter(|at| cx.now() < *at && *at <= cx.premises.horizon)
    }

    pub(super) fn delete_claim(
        &mut self,
        cx: &mut Context,
        claim: &NodeClaim,
        cause: Cause,
        reason: &'static str,
        why: String,
    ) {
        let state = self.claims.entry(claim.meta.name().clone()).or_default();
        state.end.get_or_insert((Attribution::observed(cause, KARPENTER, why), reason));
        let mut deleted = claim.clone();
        deleted
            .meta
            .deletion
            .get_or_insert(Deletion { due: cx.now().whole_seconds(), grace: Duration::ZERO });
        cx.api.put(deleted);
    }
}

/// The reason of the condition `Drifted`, if the pool now calls for it.
fn drift(claim: &NodeClaim, template: &Template, pool: &NodePool) -> Option<Name> {
    let is_unmet = |Requirement { key, test }: &Requirement| {
        claim.meta.labels.get(key).is_some_and(|value| !test.passes(Some(value)))
    };
    if *template != Template::of(pool) {
        return Some(Name::new_static("NodePoolDrifted"));
    }
    pool.spec
        .requirements
        .requirements()
        .iter()
        .any(is_unmet)
        .then_some(Name::new_static("RequirementsDrifted"))
}
