//! Looks for moves that pay, one neighbourhood at a time, and begins those whose time has come.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::catalog::{Price, is_spot};
use holdfast_model::karpenter::{ConsolidationPolicy, DisruptionReason, NODE_POOL, NodePool};
use holdfast_model::{Name, Node, Set, Time};
use holdfast_placement::capacity::{Machine, Offering};
use holdfast_protocol::{AutoscalerEvent, Event, EventKind};

use super::Consolidation;
use super::launching::STARTS_WITHIN;
use super::moving::ActiveMove;
use crate::context::LoopContext;
use crate::enabled_loops::PoolScope;
use crate::gate::{LimitWait, check_pause};
use crate::planner::{Blocker, Move, Neighbourhood, Source, SourceFinder};

/// No pod is moved to a node that expires within this time.
const LASTS_FOR: Duration = Duration::from_secs(3600);

/// What the pods of a node must not lose by a move.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    /// Of its NodePool. A weight tells of a preference that prices do not show.
    weight: Option<u32>,
    /// It is a Spot node of no known price, so a node on demand could cost more than it seems to save.
    stays_spot: bool,
}

/// Why a move that pays does not begin.
#[derive(Debug, thiserror::Error)]
enum Wait {
    #[error("consolidate-after has not passed")]
    ConsolidateAfter,
    #[error("the budgets of NodePool {0} have no room")]
    Budgets(Name),
    #[error("the DisruptionLimit is spent or paused")]
    Limit,
    #[error("the API server has refused a NodeClaim")]
    Launches,
    #[error("the API server has refused the delete of a NodeClaim")]
    Deletes,
    #[error("{0} was launched and has not started")]
    LateNode(Name),
}

impl Consolidation {
    pub(super) fn look_for_moves(&mut self, context: &mut LoopContext) {
        if !self.pools.planned.is_empty() {
            if let Some(names) = self.rounds.next(context) {
                self.examine(context, &names);
            }
            self.wake_up.set(self.rounds.next_time(context.now));
        }
    }

    fn examine(&mut self, context: &mut LoopContext, names: &[Name]) {
        // The end of a move is a change, and so brings another round.
        if self.is_busy(names) {
            return;
        }
        let mut ranks = BTreeMap::<Rank, Vec<Source>>::new();
        let sources = self.sources_among(context, names);
        let is_blocked = |name: &&Name| sources.iter().all(|source| source.node.meta.name() != *name);
        self.rounds.record(context.now, &Vec::from_iter(names.iter().filter(is_blocked).cloned()), &[]);
        for source in sources {
            ranks.entry(self.rank_of(context, &source.node)).or_default().push(source);
        }
        for (rank, sources) in ranks {
            if !self.is_busy(names) {
                self.examine_rank(context, names, rank, sources);
            }
        }
    }

    /// Whether a move under way takes pods from one of these nodes, or to one.
    fn is_busy(&self, names: &[Name]) -> bool {
        self.moves.iter().any(|active| {
            names.iter().any(|name| active.drains(name))
                || active.placements.nodes().any(|name| names.contains(&self.node_name(name)))
        })
    }

    fn rank_of(&self, context: &LoopContext, node: &Node) -> Rank {
        let pool =
            node.meta.labels.get(NODE_POOL).and_then(|name| context.view.store().named::<NodePool>(name));
        let stays_spot = self.pools.catalog.lacks_spot_price(&node.meta.labels);
        Rank { weight: pool.map(|pool| pool.weight), stays_spot }
    }

    fn examine_rank(&mut self, context: &mut LoopContext, names: &[Name], rank: Rank, sources: Vec<Source>) {
        let (now, store, offerings) = (context.now, context.view.store(), self.pools.offerings.clone());
        let is_wanted = |offering: &Offering| {
            Some(offering.weight) >= rank.weight && (!rank.stays_spot || is_spot(offering.labels()))
        };
        let mut market = self.pools.market(&offerings, store, &self.fleet, &self.launches, is_wanted);
        let is_lesser =
            |node: &&Arc<Node>| self.rank_of(context, node).weight.is_some_and(|own| Some(own) < rank.weight);
        let mut shunned: Set<Name> =
            store.all::<Node>().filter(is_lesser).map(|node| node.meta.name().clone()).collect();
        let is_doomed = |machine: &&Machine| {
            machine.claim.drift.is_some() || machine.claim.expires().is_some_and(|at| at < now + LASTS_FOR)
        };
        shunned.extend(self.fleet.machines().filter(is_doomed).map(|machine| machine.name().clone()));
        let nodes = Vec::from_iter(sources.iter().map(|source| source.node.clone()));
        let is_followed =
            sources.iter().flat_map(|source| &source.plans).all(|plan| context.schedules(&plan.pod));
        let mut trial = context.view.engine.trial();
        let mut open = self.settle(&mut trial, &self.placements()).open;
        open.retain(|id| !shunned.contains(&trial.node_info(*id).name));
        let neighbourhood =
            Neighbourhood::new(&trial, &context.settings, (names, &open), sources, is_followed);
        let mut moves = neighbourhood.plan(&mut trial, &mut market, &mut self.random);
        drop(trial);

        self.rounds.record(now, &Vec::from_iter(nodes.iter().map(|node| node.meta.name().clone())), &moves);
        for node in nodes
            .iter()
            .filter(|node| self.rounds.unneeded_since(node.meta.name()).is_none())
            .collect::<Vec<_>>()
        {
            let pool = node.meta.labels.get(NODE_POOL).filter(|pool| !market.can_grow(pool));
            let limits = pool
                .map(|pool| format!(", and the spec.limits of NodePool {pool} have no room for a new node"));
            self.tell_why(
                context,
                node,
                format!("no move that takes it away pays for its evictions{}", limits.unwrap_or_default()),
            );
        }
        moves.sort_by_key(Move::evictions);
        for planned in moves {
            match self.check_turn(context, &offerings, &planned) {
                Err((wait, until)) => {
                    self.rounds.look_again(until);
                    let why = format!("a move would take it away, but {wait}");
                    planned
                        .sources
                        .iter()
                        .for_each(|source| self.tell_why(context, &source.node, why.clone()));
                }
                Ok(()) if self.scope == PoolScope::DryRun => {
                    self.advise(context, Some(planned.explain(&market, self.pools.catalog.has_prices())))
                }
                Ok(()) => {
                    let why = planned.explain(&market, self.pools.catalog.has_prices());
                    let (claims, placements) =
                        self.launch(context, &market, planned.new_nodes, &planned.placements);
                    self.moves.push(ActiveMove::new(now, &planned.sources, claims, placements, why));
                }
            }
        }
    }

    /// Sends an Event with what keeps the node, if that is news.
    fn tell_why(&mut self, context: &mut LoopContext, node: &Node, why: String) {
        if self.kept.insert(node.meta.name().clone(), why.clone()).as_ref() != Some(&why) {
            let kind = EventKind::Autoscaler(AutoscalerEvent::Unconsolidatable);
            context.output.events.push(Event::new(kind, node.reference(), why));
        }
    }

    fn sources_among(&mut self, context: &mut LoopContext, names: &[Name]) -> Vec<Source> {
        let (mut finder, mut sources, mut blocked) = (SourceFinder::new(context), Vec::new(), Vec::new());
        let machines = self.fleet.machines().filter(|machine| names.contains(machine.name()));
        // Karpenter replaces one that has drifted in any case.
        for machine in machines.filter(|machine| {
            machine.is_initialized() && !machine.is_leaving() && machine.claim.drift.is_none()
        }) {
            let pool = machine.claim.pool().and_then(|name| self.pools.planned.get(name));
            let Some((node, (_, wanted))) = machine.node.as_ref().zip(pool) else { continue };
            let (name, price) = (node.meta.name(), self.pools.price_of(node));
            let found = match self.rounds.backed_off_until(context.now, name) {
                Some(until) => Err(Blocker::BackedOff(until)),
                None => {
                    finder.source(node, price.unwrap_or_else(|| Price::estimate(node.size())), &self.rounds)
                }
            };
            let found = found.and_then(|source| match source.plans.is_empty() {
                false if wanted.policy == ConsolidationPolicy::WhenEmpty => Err(Blocker::NotEmpty),
                false if price.is_none() => Err(Blocker::NoPrice),
                _ => Ok(source),
            });
            match found {
                Ok(source) => sources.push(source),
                Err(blocker) => blocked.push((node.clone(), blocker)),
            }
        }
        for (node, blocker) in blocked {
            self.rounds.look_again(blocker.until());
            self.tell_why(context, &node, blocker.to_string());
        }
        sources
    }

    /// Fails with what the move waits for, and with the time at which its turn may come without any change.
    fn check_turn(
        &self,
        context: &LoopContext,
        offerings: &[Offering],
        planned: &Move,
    ) -> Result<(), (Wait, Option<Time>)> {
        let (now, store) = (context.now, context.view.store());
        check_pause(store).or(Err((Wait::Limit, None)))?;
        let is_late = |machine: &&Machine| {
            machine.is_starting() && machine.claim.meta.created.is_some_and(|at| at + STARTS_WITHIN < now)
        };
        if !planned.new_nodes.is_empty() {
            self.launches.paused_until.map_or(Ok(()), |until| Err((Wait::Launches, Some(until))))?;
            // Karpenter keeps a node that has registered and never starts, so each further try could leave another.
            let is_of_its_pools = |machine: &&Machine| {
                planned
                    .new_nodes
                    .iter()
                    .any(|node| machine.claim.pool() == Some(&offerings[node.offering].pool))
            };
            let late = self.fleet.machines().filter(is_late).find(is_of_its_pools);
            late.map_or(Ok(()), |machine| Err((Wait::LateNode(machine.name().clone()), None)))?;
        }
        if let Some(until) = self.held_until(now).filter(|_| planned.evictions() > 0) {
            return Err((Wait::Deletes, Some(until)));
        }
        for Source { node, plans, .. } in &planned.sources {
            let pool = node.meta.labels.get(NODE_POOL).and_then(|name| self.pools.planned.get(name));
            let Some((pool, wanted)) = pool else { continue };
            let since = self.rounds.unneeded_since(node.meta.name()).unwrap_or(now);
            let due = since + wanted.after.max(context.settings.consolidate_after);
            let reason =
                if plans.is_empty() { DisruptionReason::Empty } else { DisruptionReason::Underutilized };
            let going = self.moves.iter().map(|active| active.nodes_of(pool.meta.name())).sum();
            if now < due {
                return Err((Wait::ConsolidateAfter, Some(due)));
            } else if self.fleet.disruptions_left(now, pool, reason) <= going {
                return Err((Wait::Budgets(pool.meta.name().clone()), pool.next_budget_change(now)));
            }
        }
        let promised = self.moves.iter().map(ActiveMove::evictions_left).sum();
        match context.gate.check_drain(now, store, promised, planned.evictions()) {
            Err(LimitWait::Spent { until, .. }) if planned.evictions() > 0 => Err((Wait::Limit, until)),
            Err(LimitWait::BehindResizes { until }) if planned.evictions() > 0 => {
                Err((Wait::Limit, Some(until)))
            }
            _ => Ok(()),
        }
    }
}
