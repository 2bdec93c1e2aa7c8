//! Launches nodes for the pods that fit nowhere. Karpenter does so for those that get no place here.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::karpenter::ClaimStage;
use holdfast_model::text::{counted, some_of};
use holdfast_model::{Map, Name, Pod, Set, Time, Uid, well_known};
use holdfast_placement::capacity::Fleet;

use super::Consolidation;
use super::launching::Launches;
use crate::context::LoopContext;
use crate::enabled_loops::PoolScope;
use crate::node_plan::NodePlan;
use crate::planner::{Market, NewNode, Placements, plan_launches};

/// Karpenter waits for 1 s of quiet, and for 10 s at most. holdfast must be first, or both would launch.
const QUIET: Duration = Duration::from_millis(300);
const MAX_WAIT: Duration = Duration::from_secs(5);
/// A change in the nodes is no race.
const RECHECK_AFTER: Duration = Duration::from_secs(2);
/// Another's NodeClaim tells its size once it is launched, which takes seconds.
const LAUNCH_AWAITED_FOR: Duration = Duration::from_secs(30);
/// Once one node of a plan has started, pods wait this long for the others.
const STRAGGLERS_AWAITED_FOR: Duration = Duration::from_secs(30);

/// When to plan next, and the plans whose nodes are on their way.
#[derive(Default)]
pub(super) struct Provisioning {
    /// The first and the last time at which a pod was found unschedulable, since the last plan.
    burst: Option<(Time, Time)>,
    recheck_at: Option<Time>,
    plans: Vec<LaunchPlan>,
    /// The owners with a pod that the last plan had no place for. Karpenter must see their pods.
    unserved: Set<Uid>,
}

/// The places of some pods on new nodes.
struct LaunchPlan {
    placements: Placements,
    claims: Vec<Name>,
    /// When the first of those was seen to have started, and the last.
    started: [Option<Time>; 2],
    is_awaited: bool,
}

impl Provisioning {
    pub(super) fn on_pending(&mut self, now: Time, before: Option<&Arc<Pod>>, pod: &Pod) {
        if pod.needs_or_awaits_a_new_node()
            && !before.is_some_and(|before| before.needs_or_awaits_a_new_node())
        {
            self.burst.get_or_insert((now, now)).1 = now;
        }
    }

    pub(super) fn on_capacity(&mut self, now: Time) {
        self.recheck_at.get_or_insert(now + RECHECK_AFTER);
    }

    pub(super) fn add_to(&self, node_plan: &mut NodePlan, fleet: &Fleet, launches: &Launches) {
        node_plan.unserved.clone_from(&self.unserved);
        for plan in &self.plans {
            // Karpenter must see the pods for as long as holdfast can launch nothing for them.
            let coming =
                plan.claims.iter().filter(|claim| launches.has(claim) && launches.paused_until.is_none());
            node_plan.launching.extend(
                coming.map(|claim| fleet.0.get(claim).map_or(claim, |machine| machine.name()).clone()),
            );
            node_plan.placements.merge(&plan.placements);
            let machines =
                plan.claims.iter().filter(|_| plan.is_awaited).filter_map(|claim| fleet.0.get(claim));
            node_plan.awaited.extend(
                machines.filter(|machine| !machine.is_initialized()).map(|machine| machine.name().clone()),
            );
        }
    }

    fn due_at(&self) -> Option<Time> {
        self.burst.map(|(first, last)| (last + QUIET).min(first + MAX_WAIT)).or(self.recheck_at)
    }
}

impl Consolidation {
    pub(super) fn provision(&mut self, context: &mut LoopContext) {
        let now = context.now;
        self.age_plans(now);
        let is_due = |at| self.launches.paused_until.is_none() && self.wake_up.has_come(now, at);
        if !self.provisioning.due_at().is_some_and(is_due) {
            return;
        }
        let unlaunched = self
            .fleet
            .machines()
            .map(|machine| &machine.claim)
            .filter(|claim| claim.stage == ClaimStage::Created);
        let others =
            unlaunched.filter(|claim| !self.launches.has(claim.meta.name()) && claim.meta.deletion.is_none());
        if others
            .filter_map(|claim| claim.meta.created)
            .max()
            .is_some_and(|at| !self.wake_up.has_come(now, at + LAUNCH_AWAITED_FOR))
        {
            return;
        }
        (self.provisioning.burst, self.provisioning.recheck_at) = (None, None);
        let is_wanted =
            |pod: &Arc<Pod>| pod.needs_or_awaits_a_new_node() && context.settings.namespaces.cover(&pod.meta);
        if self.pools.planned.is_empty() || !self.pending.values().any(is_wanted) {
            return;
        }
        let offerings = self.pools.offerings.clone();
        let mut market = self.pools.market(&offerings, context.view.store(), &self.fleet, &self.launches);
        let mut trial = context.view.engine.trial();
        let mut pods = self.settle(&mut trial, &self.placements()).unplaced;
        pods.retain(is_wanted);
        let (nodes, placements) = plan_launches(&mut trial, &mut market, pods.clone(), &mut self.random);
        let unserved = pods.iter().filter(|pod| trial.pod_info(pod.uid()).is_none());
        self.provisioning.unserved = unserved.map(|pod| Placements::owner_of(pod).clone()).collect();
        self.is_plan_stale = true;
        drop(trial);
        if self.scope == PoolScope::DryRun {
            let types = nodes
                .iter()
                .filter_map(|node| market.offerings[node.offering].labels().get(well_known::INSTANCE_TYPE));
            let advice = format!(
                "for {} it would launch {} ({})",
                counted(pods.len(), "pending pod"),
                counted(nodes.len(), "node"),
                some_of(types)
            );
            self.advise(context, (!nodes.is_empty()).then_some(advice));
        } else if !nodes.is_empty() {
            let (claims, placements) = self.launch(context, &market, nodes, &placements);
            self.provisioning.plans.push(LaunchPlan {
                placements,
                claims,
                started: [None; 2],
                is_awaited: false,
            });
        }
    }

    /// Returns the names of the NodeClaims, and the placements with those names.
    pub(super) fn launch(
        &mut self,
        context: &mut LoopContext,
        market: &Market<'_>,
        nodes: Vec<NewNode>,
        placements: &Placements,
    ) -> (Vec<Name>, Placements) {
        let mut claims = Map::default();
        for NewNode { name, offering, requests } in nodes {
            let offering = &market.offerings[offering];
            if let Some((pool, _)) = self.pools.planned.get(&offering.pool) {
                claims.insert(
                    name,
                    self.launches.begin(context.now, pool, offering, requests, &mut self.random),
                );
            }
        }
        self.launches.send(context, &mut self.wake_up);
        self.is_plan_stale = true;
        let placements = placements.renamed(|name| Some(claims.get(name).unwrap_or(name).clone()));
        (claims.into_values().collect(), placements)
    }

    /// Those of all plans, by the names that the nodes have now.
    pub(super) fn placements(&self) -> Placements {
        let mut all = Placements::default();
        let of_moves = self.moves.iter().map(|active| &active.placements);
        of_moves
            .chain(self.provisioning.plans.iter().map(|plan| &plan.placements))
            .for_each(|own| all.merge(own));
        all.renamed(|name| Some(self.node_name(name)))
    }

    /// A plan lasts until its pods have had the time to be bound.
    fn age_plans(&mut self, now: Time) {
        let Self { provisioning, fleet, launches, wake_up, is_plan_stale, .. } = self;
        let before = provisioning.plans.len();
        provisioning.plans.retain_mut(|LaunchPlan { claims, started: [first, last], is_awaited, .. }| {
            if first.is_none()
                && claims.iter().any(|claim| fleet.0.get(claim).is_some_and(|machine| machine.node.is_some()))
            {
                *first = Some(now);
            }
            if last.is_none() && !claims.iter().any(|claim| launches.has(claim)) {
                *last = Some(now);
            }
            let awaits = first.is_some_and(|first| !wake_up.has_come(now, first + STRAGGLERS_AWAITED_FOR));
            *is_plan_stale |= std::mem::replace(is_awaited, awaits) != awaits;
            !last.is_some_and(|last| wake_up.has_come(now, last + STRAGGLERS_AWAITED_FOR))
        });
        if provisioning.plans.len() < before {
            *is_plan_stale = true;
            provisioning.on_capacity(now);
        }
    }
}
