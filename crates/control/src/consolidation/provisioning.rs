//! Launches nodes for the pods that fit nowhere. Karpenter does so for those that get no place here.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::karpenter::ClaimStage;
use holdfast_model::text::{counted, some_of};
use holdfast_model::{Kind, Map, Name, Pod, Set, Time, Uid, format_duration, well_known};
use holdfast_placement::Trial;
use holdfast_placement::capacity::{Fleet, equivalence_groups, is_unavailable};
use holdfast_protocol::{AutoscalerEvent, Event, EventKind, Finding, Rule};

use super::Consolidation;
use super::launching::Launches;
use crate::context::LoopContext;
use crate::enabled_loops::PoolScope;
use crate::node_plan::NodePlan;
use crate::planner::{Market, NewNode, Placements, plan_launches};
use crate::warning::warning;

/// How long pods are gathered: for this much quiet, and at most. Karpenter waits as long, but does not see them meanwhile.
const GATHERED_FOR: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(10)];
/// Karpenter sees the pods of another scheduler. holdfast must then be first, or both would launch.
const RACED_FOR: [Duration; 2] = [Duration::from_millis(300), Duration::from_secs(5)];
/// An owner whose pod did not fit on the node that was launched for it is left to Karpenter for this long.
const MISFIT_FOR: Duration = Duration::from_secs(6 * 3600);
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
    /// One of those pods is another scheduler's.
    is_raced: bool,
    recheck_at: Option<Time>,
    plans: Vec<LaunchPlan>,
    /// The owners with a pod that the last plan had no place for. Karpenter must see their pods.
    unserved: Set<Uid>,
    /// The owners that are left to Karpenter, and until when.
    misfits: Map<Uid, Time>,
    /// By pod, why its last Event has said that it gets no node.
    refusals: Map<Uid, String>,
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
    /// Returns whether the pod is the first of a burst.
    pub(super) fn on_pending(&mut self, context: &LoopContext, before: Option<&Arc<Pod>>, pod: &Pod) -> bool {
        let was_calm = self.burst.is_none();
        if pod.needs_or_awaits_a_new_node()
            && !before.is_some_and(|before| before.needs_or_awaits_a_new_node())
        {
            self.burst.get_or_insert((context.now, context.now)).1 = context.now;
            self.is_raced |= !context.schedules(pod);
        }
        was_calm && self.burst.is_some()
    }

    pub(super) fn is_gathering(&self) -> bool {
        self.burst.is_some()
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

    /// An Event for each pod that no pool can launch a node for, whenever the reason is new.
    fn explain(&mut self, trial: &mut Trial<'_>, market: &Market<'_>, unserved: Vec<Arc<Pod>>) -> Vec<Event> {
        let (told, mut events) = (std::mem::take(&mut self.refusals), Vec::new());
        for group in equivalence_groups(unserved) {
            let Some(why) = trial.prepare(&group[0]).ok().and_then(|prepared| market.refusal(&prepared))
            else {
                continue;
            };
            for pod in group {
                if told.get(pod.uid()) != Some(&why) {
                    let kind = EventKind::Autoscaler(AutoscalerEvent::NotTriggerScaleUp);
                    events.push(Event::new(
                        kind,
                        pod.reference(),
                        format!("pod didn't trigger scale-up: {why}"),
                    ));
                }
                self.refusals.insert(pod.uid().clone(), why.clone());
            }
        }
        events
    }

    fn due_at(&self) -> Option<Time> {
        let [quiet, most] = if self.is_raced { RACED_FOR } else { GATHERED_FOR };
        self.burst.map(|(first, last)| (last + quiet).min(first + most)).or(self.recheck_at)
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
            .map(|at| self.provisioning.burst.map_or(at, |(first, _)| at.min(first)))
            .is_some_and(|at| !self.wake_up.has_come(now, at + LAUNCH_AWAITED_FOR))
        {
            return;
        }
        self.is_plan_stale |= self.provisioning.burst.take().is_some();
        (self.provisioning.recheck_at, self.provisioning.is_raced) = (None, false);
        let is_wanted =
            |pod: &Arc<Pod>| pod.needs_or_awaits_a_new_node() && context.settings.namespaces.cover(&pod.meta);
        if self.pools.planned.is_empty() || !self.pending.values().any(is_wanted) {
            self.provisioning.refusals.clear();
            self.is_plan_stale |= !std::mem::take(&mut self.provisioning.unserved).is_empty();
            return;
        }
        let offerings = self.pools.offerings.clone();
        let mut market =
            self.pools.market(&offerings, context.view.store(), &self.fleet, &self.launches, |_| true);
        market.close_below(self.pools.weight_of_unknown(context.view.store()));
        let mut trial = context.view.engine.trial();
        let mut pods = self.settle(&mut trial, &self.placements()).unplaced;
        pods.retain(is_wanted);
        context.output.findings.extend(self.find_misfits(now, &trial, &pods));
        let may_fit = |pod: &&Arc<Pod>| !self.provisioning.misfits.contains_key(Placements::owner_of(pod));
        let wanted = pods.iter().filter(may_fit).cloned().collect();
        let (nodes, placements) = plan_launches(&mut trial, &mut market, wanted, &mut self.random);
        let unserved = Vec::from_iter(pods.iter().filter(|pod| trial.pod_info(pod.uid()).is_none()).cloned());
        self.provisioning.unserved = unserved.iter().map(|pod| Placements::owner_of(pod).clone()).collect();
        context.output.events.extend(self.provisioning.explain(&mut trial, &market, unserved));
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

    /// Finds the pods whose planned node has started and stays empty. Another such node would be no better.
    fn find_misfits(&mut self, now: Time, trial: &Trial<'_>, unplaced: &[Arc<Pod>]) -> Vec<Finding> {
        self.provisioning.misfits.retain(|_, until| now < *until);
        let claims = self.provisioning.plans.iter().flat_map(|plan| &plan.claims);
        let started =
            claims.filter_map(|claim| self.fleet.0.get(claim)).filter(|machine| machine.is_initialized());
        let is_empty = |name: &&Name| trial.pods_on(name).iter().all(|own| own.pod.goes_with_its_node());
        let nodes =
            started.filter(|machine| !machine.is_leaving()).filter_map(|machine| machine.node.as_ref());
        let empty: Set<&Name> = nodes
            .filter(|node| !is_unavailable(node))
            .map(|node| node.meta.name())
            .filter(is_empty)
            .collect();
        let (placements, mut findings) = (self.placements(), Vec::new());
        for pod in unplaced {
            let Some((node, _)) = placements.open_to(trial, pod).find(|(node, _)| empty.contains(node))
            else {
                continue;
            };
            if self.provisioning.misfits.insert(Placements::owner_of(pod).clone(), now + MISFIT_FOR).is_none()
            {
                let message = format!(
                    "pod {} does not fit on {node}, which was launched for it, so such pods are left to Karpenter for {}; \
                     compare that node with its type in the InstanceCatalog",
                    pod.meta.key,
                    format_duration(MISFIT_FOR)
                );
                findings.push(warning(Rule::ScaleUpFailed, Kind::Node, node, message));
            }
        }
        findings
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
