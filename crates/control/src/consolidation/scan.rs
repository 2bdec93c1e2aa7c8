//! Looks for moves that pay, one neighbourhood at a time, and begins those whose time has come.

use holdfast_model::catalog::Price;
use holdfast_model::karpenter::{ConsolidationPolicy, DisruptionReason, NODE_POOL};
use holdfast_model::{Name, Node, Set, Time};
use holdfast_protocol::{AutoscalerEvent, Event, EventKind};

use super::Consolidation;
use super::moving::ActiveMove;
use crate::context::LoopContext;
use crate::enabled_loops::PoolScope;
use crate::gate::{LimitWait, check_pause};
use crate::planner::{Blocker, Move, Neighbourhood, Source, SourceFinder};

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
        let now = context.now;
        let targets = self.moves.iter().flat_map(|active| active.placements.nodes());
        let targets: Set<Name> = targets.map(|name| self.node_name(name)).collect();
        // The end of a move is a change, and so brings another round.
        if names
            .iter()
            .any(|name| targets.contains(name) || self.moves.iter().any(|active| active.drains(name)))
        {
            return;
        }
        let sources = self.sources_among(context, names);
        let offerings = self.pools.offerings.clone();
        let mut market = self.pools.market(&offerings, context.view.store(), &self.fleet, &self.launches);
        let is_followed =
            sources.iter().flat_map(|source| &source.plans).all(|plan| context.schedules(&plan.pod));
        let mut trial = context.view.engine.trial();
        let open = self.settle(&mut trial, &self.placements()).open;
        let neighbourhood =
            Neighbourhood::new(&trial, &context.settings, (names, &open), sources, is_followed);
        let mut moves = neighbourhood.plan(&mut trial, &mut market, &mut self.random);
        drop(trial);

        self.rounds.record(now, names, &moves);
        moves.sort_by_key(Move::evictions);
        for planned in moves {
            match self.check_turn(context, &planned) {
                Err(until) => self.rounds.look_again(until),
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

    fn sources_among(&mut self, context: &mut LoopContext, names: &[Name]) -> Vec<Source> {
        let (mut finder, mut sources, mut events) = (SourceFinder::new(context), Vec::new(), Vec::new());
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
            let why = found.as_ref().err().map(Blocker::to_string);
            if why.as_ref() != self.kept.get(name) {
                let note = why
                    .clone()
                    .unwrap_or_else(|| "no move that takes it away pays for its evictions".to_owned());
                events.push(Event::new(
                    EventKind::Autoscaler(AutoscalerEvent::Unconsolidatable),
                    Node::reference(node),
                    note,
                ));
                self.kept.swap_remove(name);
                self.kept.extend(why.map(|why| (name.clone(), why)));
            }
            found.map_or_else(
                |blocker| self.rounds.look_again(blocker.until()),
                |source| sources.push(source),
            );
        }
        context.output.events.extend(events);
        sources
    }

    /// Fails with the time at which the move's turn may come without any change.
    fn check_turn(&self, context: &LoopContext, planned: &Move) -> Result<(), Option<Time>> {
        let (now, store) = (context.now, context.view.store());
        check_pause(store).or(Err(None))?;
        if self.launches.paused_until.is_some() && !planned.new_nodes.is_empty() {
            return Err(self.launches.paused_until);
        }
        for Source { node, plans, .. } in &planned.sources {
            let (pool, wanted) =
                node.meta.labels.get(NODE_POOL).and_then(|name| self.pools.planned.get(name)).ok_or(None)?;
            let since = self.rounds.unneeded_since(node.meta.name()).unwrap_or(now);
            let due = since + wanted.after.max(context.settings.consolidate_after);
            let reason =
                if plans.is_empty() { DisruptionReason::Empty } else { DisruptionReason::Underutilized };
            let going = self.moves.iter().map(|active| active.nodes_of(pool.meta.name())).sum();
            if now < due {
                return Err(Some(due));
            } else if self.fleet.disruptions_left(now, pool, reason) <= going {
                return Err(pool.next_budget_change(now));
            }
        }
        let promised = self.moves.iter().map(ActiveMove::evictions_left).sum();
        match context.gate.check_drain(now, store, promised, planned.evictions()) {
            Err(LimitWait::Spent { until, .. }) if planned.evictions() > 0 => Err(until),
            Err(LimitWait::BehindResizes { until }) if planned.evictions() > 0 => Err(Some(until)),
            _ => Ok(()),
        }
    }
}
