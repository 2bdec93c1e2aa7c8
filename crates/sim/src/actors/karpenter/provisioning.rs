//! Creates NodeClaims for the pods that are unschedulable, and for those of the nodes that are leaving.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::karpenter::{ClaimStage, NodeClaim, NodePool};
use holdfast_model::{Name, Pod, Time};
use holdfast_placement::capacity::{Fleet, Offering};
use rand::seq::IndexedRandom;

use super::lifecycle::Stock;
use super::scheduling::{NewClaim, Results, Scheduler};
use super::{Context, Karpenter, Task, Work};

const BATCH_IDLE: Duration = Duration::from_secs(1);
const BATCH_MAX: Duration = Duration::from_secs(10);
const NOMINATED_FOR: Duration = Duration::from_secs(20);

/// Whether the pod would need another node if its own went.
pub(super) fn is_reschedulable(pod: &Pod) -> bool {
    let returns = pod.is_terminating() && pod.meta.is_owned_by(holdfast_model::Kind::StatefulSet);
    (pod.is_active() || returns) && !pod.goes_with_its_node()
}

impl Karpenter {
    pub(super) fn trigger(&mut self, cx: &mut Context) {
        self.batch.get_or_insert((cx.now(), cx.now())).1 = cx.now();
        cx.tasks.add(cx.now() + BATCH_IDLE, Task::Karpenter(Work::Provision));
    }

    pub(super) fn provision(&mut self, cx: &mut Context) -> Option<Time> {
        let closes = self.batch.map(|(first, last)| (last + BATCH_IDLE).min(first + BATCH_MAX))?;
        if cx.now() < closes {
            return Some(closes);
        }
        // It waits until each NodeClaim tells its size.
        if cx.api.store().all::<NodeClaim>().any(|claim| claim.stage == ClaimStage::Created) {
            return Some(cx.now() + BATCH_IDLE);
        }
        self.batch = None;
        let results = self.simulate(cx, &Fleet::of(cx.api.store()), &[]);
        self.nominate(cx.now(), &results);
        results.claims.iter().for_each(|claim| _ = self.create_claim(cx, claim));
        None
    }

    pub(super) fn nominate(&mut self, now: Time, results: &Results) {
        self.nominated.retain(|_, until| now < *until);
        self.nominated.extend(results.nominated.iter().map(|node| (node.clone(), now + NOMINATED_FOR)));
    }

    /// Schedules the pods that need a node, and those of the `candidates`.
    pub(super) fn simulate(&mut self, cx: &mut Context, fleet: &Fleet, candidates: &[&Name]) -> Results {
        let leaving = fleet.machines().filter(|machine| machine.is_leaving()).map(|machine| machine.name());
        let on_nodes =
            leaving.chain(candidates.iter().copied()).flat_map(|node| cx.api.unfinished_pods_on(node));
        let pods: Vec<Arc<Pod>> =
            on_nodes.filter(|pod| is_reschedulable(pod)).chain(self.pending.values()).cloned().collect();
        if pods.is_empty() {
            return Results::default();
        }
        let (offerings, stock) = (self.offerings(), Stock::of(cx.api.store(), &self.failed_zones));
        let is_in_stock = |offering: &Offering| stock.has(offering.labels());
        Scheduler::new(
            self.engine.trial(),
            (fleet, candidates),
            &offerings,
            &is_in_stock,
            &mut cx.karpenter_choices,
        )
        .solve(pods)
    }

    /// The cloud launches one of the cheapest options.
    pub(super) fn create_claim(&mut self, cx: &mut Context, claim: &NewClaim) -> Option<Name> {
        let offerings = self.offerings();
        let rank = |index: &usize| {
            (
                offerings[*index].price,
                offerings[*index].labels().get(holdfast_model::karpenter::CAPACITY_TYPE),
            )
        };
        let best = claim.options.iter().map(rank).min_by(|a, b| a.0.cmp(&b.0).then(b.1.cmp(&a.1)))?;
        let cheapest = Vec::from_iter(claim.options.iter().filter(|index| rank(index) == best));
        let offering = &offerings[**cheapest.choose(&mut cx.karpenter_choices)?];
        let pool = cx.api.store().named::<NodePool>(&offering.pool)?.clone();
        let name = pool.claim_name(&mut cx.karpenter_choices);
        cx.api.create(pool.claim(&name, offering.labels())).ok().map(|_| name)
    }
}
