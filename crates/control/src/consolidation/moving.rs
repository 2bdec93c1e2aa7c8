//! Carries a move out: its new nodes start, and then each old node in its turn is drained and its NodeClaim deleted.

use std::time::Duration;

use holdfast_model::karpenter::{DisruptionReason, NODE_POOL};
use holdfast_model::{Effect, Key, Kind, Name, Node, ReleasePurpose, Set, Time, Uid};
use holdfast_placement::Engine;
use holdfast_protocol::{
    Action, AutoscalerEvent, Drain, Event, EventKind, EvictionAnswer, Loop, Reason, Reply, Rule,
};

use super::Consolidation;
use super::taints::effect_on;
use crate::context::LoopContext;
use crate::disruption::{Assessor, MAX_BATCH, Method, Plan, surge};
use crate::gate::{self, GateRefusal, LimitWait, Requester, check_pause};
use crate::planner::{Blocker, Placements, Source, SourceFinder, rehearse};
use crate::view::OVERDUE_AFTER;
use crate::warning::warning;
use crate::writes::WriteResult;

const STEP_EVERY: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// A reservation under the limit, or a check of a node's pods, is used within this time or made again.
const FRESH_FOR: Duration = Duration::from_secs(15);
/// A move is given up once it has come no further for this long, unless it waits for the limit.
const STALLS_AFTER: Duration = Duration::from_secs(30 * 60);
const HELD_AFTER_REFUSAL: Duration = Duration::from_secs(24 * 3600);

/// A move that has begun.
pub(super) struct ActiveMove {
    nodes: Vec<OldNode>,
    /// The NodeClaims that must have started first.
    claims: Vec<Name>,
    pub(super) placements: Placements,
    why: String,
    next_step: Time,
    advanced_at: Time,
    has_evicted: bool,
}

/// A node that a move takes away.
struct OldNode {
    name: Name,
    pool: Name,
    stage: Stage,
    /// How many pods it had to evict at the last step.
    pods: usize,
    /// The pods whose evictions the move has paid for.
    expected: Set<Uid>,
}

/// How far an old node has come.
#[derive(Clone, PartialEq, Eq)]
enum Stage {
    AwaitsTurn,
    Draining,
    /// The gate has been asked for room for these pods.
    Asked(Vec<Uid>),
    Reserved(Vec<Uid>, Time),
    /// A fresh read has shown no pod that the view lacks.
    Confirmed(Time),
    /// Its NodeClaim is being deleted.
    Leaving,
}

/// Why a move is given up.
#[derive(Debug, thiserror::Error)]
enum Abandoned {
    #[error("NodeClaim {0} did not become a Ready node")]
    NoNewNode(Name),
    #[error("holdfast no longer plans NodePool {0}")]
    NotPlanned(Name),
    #[error("the budgets of NodePool {0} have closed")]
    BudgetClosed(Name),
    #[error("{0}")]
    Gate(GateRefusal),
    #[error("{0}")]
    Blocked(Blocker),
    #[error("there is no longer room for pod {0}")]
    NoRoom(Key),
    #[error("pod {0} has come to it since the move was planned")]
    Newcomer(Key),
    #[error("it has come no further for 30 minutes")]
    Stalled,
}

impl ActiveMove {
    pub(super) fn new(
        now: Time,
        sources: &[Source],
        claims: Vec<Name>,
        placements: Placements,
        why: String,
    ) -> Self {
        let old = |Source { node, plans, .. }: &Source| OldNode {
            name: node.meta.name().clone(),
            pool: node.meta.labels.get(NODE_POOL).cloned().unwrap_or_default(),
            stage: Stage::AwaitsTurn,
            pods: plans.len(),
            expected: plans.iter().map(|plan| plan.pod.uid().clone()).collect(),
        };
        Self {
            nodes: sources.iter().map(old).collect(),
            claims,
            placements,
            why,
            next_step: now,
            advanced_at: now,
            has_evicted: false,
        }
    }

    pub(super) fn drains(&self, node: &Name) -> bool {
        self.nodes.iter().any(|old| old.name == *node)
    }

    /// How many nodes of the pool it has yet to delete.
    pub(super) fn nodes_of(&self, pool: &Name) -> usize {
        self.nodes.iter().filter(|old| old.pool == *pool && old.stage != Stage::Leaving).count()
    }

    pub(super) fn evictions_left(&self) -> usize {
        self.nodes.iter().map(|old| old.pods).sum()
    }

    pub(super) fn taints(&self) -> impl Iterator<Item = (&Name, Option<Effect>)> {
        let effect = |old: &OldNode| {
            if old.stage == Stage::AwaitsTurn { Effect::PreferNoSchedule } else { Effect::NoSchedule }
        };
        self.nodes.iter().map(move |old| (&old.name, Some(effect(old))))
    }

    pub(super) fn forget_checks(&mut self, now: Time) {
        let is_checked = |old: &&mut OldNode| matches!(old.stage, Stage::Reserved(..) | Stage::Confirmed(_));
        self.nodes.iter_mut().filter(is_checked).for_each(|old| old.stage = Stage::Draining);
        self.next_step = now;
    }

    pub(super) fn on_limit_answer(&mut self, now: Time, node: &Name, answer: &EvictionAnswer) {
        for old in self.nodes.iter_mut().filter(|old| old.name == *node) {
            let Stage::Asked(pods) = &old.stage else { continue };
            (old.stage, self.next_step) = match answer {
                EvictionAnswer::Granted => (Stage::Reserved(pods.clone(), now), now),
                _ => (Stage::Draining, now + RETRY_AFTER),
            };
        }
    }

    pub(super) fn on_write_ended(&mut self, now: Time, WriteResult { write, reply }: &WriteResult) {
        let confirmed = self
            .nodes
            .iter_mut()
            .find(|old| old.name == write.target.key.name && old.stage == Stage::Draining);
        match (&write.action, confirmed) {
            (Action::ConfirmPods(_), Some(old)) if *reply == Reply::Done => {
                (old.stage, self.next_step) = (Stage::Confirmed(now), now)
            }
            _ if matches!(reply, Reply::Refused(_)) => self.next_step = now + RETRY_AFTER,
            _ => {}
        }
    }
}

impl Consolidation {
    /// Takes up the drains that an earlier leader has begun, or their evictions and successors would be for nothing.
    pub(super) fn resume_drains(&mut self, context: &LoopContext) {
        let mut finder = SourceFinder::new(context);
        let nodes = self
            .fleet
            .machines()
            .filter(|machine| !machine.is_leaving())
            .filter_map(|machine| machine.node.as_ref());
        for node in nodes.filter(|node| effect_on(node) == Some(Effect::NoSchedule)) {
            let Ok(plans) = finder.plans_for(node) else { continue };
            let source = Source { node: node.clone(), price: Default::default(), plans, was_chosen: true };
            let why = format!("an earlier leader had begun to drain {} for a saving", node.meta.name());
            self.moves.push(ActiveMove::new(context.now, &[source], Vec::new(), Placements::default(), why));
        }
    }

    pub(super) fn advance_moves(&mut self, context: &mut LoopContext) {
        for index in (0..self.moves.len()).rev() {
            if self.wake_up.has_come(context.now, self.moves[index].next_step) {
                self.moves[index].next_step = context.now + STEP_EVERY;
                match self.step(context, index) {
                    Ok(()) if !self.moves[index].nodes.is_empty() => {
                        self.wake_up.set(self.moves[index].next_step);
                        continue;
                    }
                    Ok(()) => {}
                    Err(why) => self.give_up(context, index, &why),
                }
                self.moves.remove(index);
                self.rounds.note_change();
                self.is_plan_stale = true;
                self.wake_up.set(context.now + STEP_EVERY);
            }
        }
    }

    pub(super) fn on_deleted(&mut self, context: &mut LoopContext, claim: &Name, why: &str) {
        self.refused_delete = None;
        let node = self.fleet.0.get(claim).and_then(|machine| machine.node.as_ref());
        let kind = EventKind::Autoscaler(AutoscalerEvent::Consolidated);
        context.output.events.extend(node.map(|node| Event::new(kind, node.reference(), why.to_owned())));
    }

    /// Until when no pod is evicted, because its node could then not be removed.
    pub(super) fn held_until(&self, now: Time) -> Option<Time> {
        let (claim, at) = self.refused_delete.as_ref()?;
        let stays = self.fleet.0.get(claim).is_some_and(|machine| !machine.is_leaving());
        Some(*at + HELD_AFTER_REFUSAL).filter(|until| stays && now < *until)
    }

    fn give_up(&mut self, context: &mut LoopContext, index: usize, why: &Abandoned) {
        // A launch that fails has its own backoff, and says nothing about the old nodes.
        let is_a_failure = matches!(why, Abandoned::Blocked(_) | Abandoned::NoRoom(_) | Abandoned::Stalled);
        for OldNode { name, .. } in
            self.moves[index].nodes.iter().filter(|old| is_a_failure && old.stage != Stage::Leaving)
        {
            self.rounds.back_off(context.now, name);
            if self.moves[index].has_evicted {
                self.rounds.note_waste(name);
            }
            let message = format!("the consolidation of {name} was given up, because {why}");
            context.output.findings.push(warning(Rule::ScaleDownFailed, Kind::Node, name, message));
        }
    }

    fn step(&mut self, context: &mut LoopContext, index: usize) -> Result<(), Abandoned> {
        let (now, store) = (context.now, context.view.store());
        let active = &mut self.moves[index];
        active.nodes.retain(|old| store.named::<Node>(&old.name).is_some());
        for machine in self.fleet.machines().filter(|machine| machine.is_leaving()) {
            active
                .nodes
                .iter_mut()
                .filter(|old| old.name == *machine.name())
                .for_each(|old| (old.stage, old.pods) = (Stage::Leaving, 0));
        }
        if active.nodes.iter().all(|old| old.stage == Stage::Leaving) {
            // The taint stays until Karpenter's own is there.
            active.nodes.retain(|old| {
                store.named::<Node>(&old.name).is_some_and(|node| node.meta.deletion.is_none())
            });
            return if now < active.advanced_at + STALLS_AFTER { Ok(()) } else { Err(Abandoned::Stalled) };
        }
        check_pause(store).map_err(Abandoned::Gate)?;
        if active.advanced_at + STALLS_AFTER < now {
            return Err(Abandoned::Stalled);
        }
        for claim in &active.claims {
            match self.fleet.0.get(claim).filter(|machine| !machine.is_leaving()) {
                Some(machine) if machine.is_initialized() => {}
                _ if self.launches.has(claim) => return Ok(()),
                _ => return Err(Abandoned::NoNewNode(claim.clone())),
            }
        }
        (0..self.moves[index].nodes.len()).try_for_each(|at| self.step_node(context, index, at))
    }

    fn step_node(&mut self, context: &mut LoopContext, index: usize, at: usize) -> Result<(), Abandoned> {
        let (now, Some(old)) = (context.now, self.moves[index].nodes.get(at)) else { return Ok(()) };
        let Some(node) =
            context.view.store().named::<Node>(&old.name).cloned().filter(|_| old.stage != Stage::Leaving)
        else {
            return Ok(());
        };
        let (pool, _) =
            self.pools.planned.get(&old.pool).ok_or_else(|| Abandoned::NotPlanned(old.pool.clone()))?;
        let reason =
            if old.expected.is_empty() { DisruptionReason::Empty } else { DisruptionReason::Underutilized };
        // A node that has been drained disrupts nobody by going.
        let is_drained = old.pods == 0 && old.stage != Stage::AwaitsTurn;
        if !is_drained && pool.allowed_disruptions(now, reason, self.fleet.members(pool).count()) == 0 {
            return Err(Abandoned::BudgetClosed(old.pool.clone()));
        } else if !is_drained && old.pods > 0 && self.held_until(now).is_some() {
            return Ok(());
        }
        if old.stage == Stage::AwaitsTurn {
            let all = self.moves.iter().flat_map(|active| &active.nodes);
            let in_turn = all.filter(|other| {
                other.pool == old.pool && !matches!(other.stage, Stage::AwaitsTurn | Stage::Leaving)
            });
            // One node at a time is drained, so that each goes as soon as it can.
            let is_behind =
                old.pods > 0 && self.moves[index].nodes[..at].iter().any(|earlier| earlier.pods > 0);
            if !is_behind && in_turn.count() < self.fleet.disruptions_left(now, pool, reason) {
                self.moves[index].nodes[at].stage = Stage::Draining;
            }
            return Ok(());
        }
        if effect_on(&node) != Some(Effect::NoSchedule) || matches!(old.stage, Stage::Asked(_)) {
            return Ok(());
        }
        let (engine, active) = (&context.view.engine, &mut self.moves[index]);
        // A pod gets its whole grace period, however long that is.
        if is_stopping_pods(now, engine, &node) {
            active.advanced_at = now;
        }
        let plans = match SourceFinder::new(context).plans_for(&node) {
            // A pod that is stopping still counts against its quota.
            Err(Blocker::Objection(..)) if is_stopping_pods(now, engine, &node) => return Ok(()),
            plans => plans.map_err(Abandoned::Blocked)?,
        };
        let expected = &active.nodes[at].expected;
        let is_unpaid = |plan: &&Plan| {
            !expected.contains(plan.pod.uid())
                && (plans.len() > expected.len() || matches!(plan.method, Method::Gap(_)))
        };
        if let Some(plan) = plans.iter().find(is_unpaid) {
            return Err(Abandoned::Newcomer(plan.pod.meta.key.clone()));
        }
        if std::mem::replace(&mut active.nodes[at].pods, plans.len()) > plans.len() {
            active.advanced_at = now;
        }
        if !plans.is_empty() {
            self.evict(context, index, at, plans)
        } else {
            if !is_stopping_pods(now, engine, &node) {
                self.delete(context, index, at, &node);
            }
            Ok(())
        }
    }

    /// Evicts the pods whose turn has come, once the limit has room for them and all the move's pods still fit.
    fn evict(
        &mut self,
        context: &mut LoopContext,
        index: usize,
        at: usize,
        mut plans: Vec<Plan>,
    ) -> Result<(), Abandoned> {
        let now = context.now;
        plans.retain(|plan| {
            plan.pod.node.is_some()
                && !context.gate.is_condemned(plan.pod.uid())
                && !context.writes.is_open(plan.pod.uid())
        });
        let pods = Vec::from_iter(plans.iter().map(|plan| plan.pod.clone()));
        let room = match context.gate.room_for(now, context.view.store(), &pods) {
            Ok(room) => room,
            Err(LimitWait::Spent { until: Some(until), .. }) if !pods.is_empty() => {
                let active = &mut self.moves[index];
                (active.advanced_at, active.next_step) =
                    (now, until.min(now + FRESH_FOR).max(active.next_step));
                return Ok(());
            }
            Err(_) => return Ok(()),
        };
        let mut assessor = Assessor::of(context);
        let batch = Vec::from_iter(
            plans.into_iter().filter(|plan| assessor.take_turn(&plan.pod, MAX_BATCH).is_ok()).take(room),
        );
        if batch.is_empty() {
            return Ok(());
        }
        while let Err(why) = self.check_room(context, index) {
            // A drain that has begun is finished if it can be, or its evictions would have been for nothing.
            let nodes = &mut self.moves[index].nodes;
            let has_begun = nodes[at].pods < nodes[at].expected.len();
            let waiting = nodes.iter().rposition(|old| old.stage == Stage::AwaitsTurn && old.pods > 0);
            let spared = nodes.remove(waiting.filter(|last| has_begun && *last > at).ok_or(why)?);
            self.rounds.note_waste(&spared.name);
        }
        let active = &mut self.moves[index];
        let OldNode { name, stage, .. } = &mut active.nodes[at];
        let victims =
            Vec::from_iter(batch.iter().filter(|plan| !plan.begins_surge()).map(|plan| plan.pod.clone()));
        let is_reserved = |uid: &Uid| matches!(&*stage, Stage::Reserved(pods, at) if pods.contains(uid) && now < *at + FRESH_FOR);
        if !victims.iter().all(|pod| is_reserved(pod.uid())) {
            *stage = Stage::Asked(victims.iter().map(|pod| pod.uid().clone()).collect());
            gate::ask_for_drain(context, Requester::Consolidation(name.clone()), &victims);
            return Ok(());
        }
        (*stage, active.has_evicted) = (Stage::Draining, true);
        for plan in batch {
            if plan.begins_surge() {
                surge::release(context, &plan.pod, ReleasePurpose::Consolidation);
            } else {
                let drain = Drain { node: name.clone(), why: plan.method.added_to(active.why.clone()) };
                gate::evict(context, &plan.pod, Reason::Consolidation(drain), None);
            }
        }
        Ok(())
    }

    /// Other pods may have taken the room that the move counts on.
    fn check_room(&mut self, context: &mut LoopContext, index: usize) -> Result<(), Abandoned> {
        let (engine, mut finder) = (&context.view.engine, SourceFinder::new(context));
        let mut sources = Vec::new();
        for old in self.moves[index].nodes.iter().filter(|old| old.stage != Stage::Leaving) {
            let Some(node) = engine.store().named::<Node>(&old.name) else { continue };
            let mut plans = finder.plans_for(node).map_err(Abandoned::Blocked)?;
            // A StatefulSet's pod is replaced only once it is gone.
            let stopping = engine
                .pods_on(&old.name)
                .iter()
                .map(|pod_info| &pod_info.pod)
                .filter(|pod| pod.is_terminating());
            let returning = stopping.filter(|pod| pod.meta.is_owned_by(Kind::StatefulSet));
            plans.splice(..0, returning.filter_map(|pod| finder.assessor.assess(pod, None).ok()));
            sources.push(Source { node: node.clone(), price: Default::default(), plans, was_chosen: true });
        }
        let is_followed =
            sources.iter().flat_map(|source| &source.plans).all(|plan| context.schedules(&plan.pod));
        let mut trial = context.view.engine.trial();
        let open = self.settle(&mut trial, &self.placements()).open;
        let mut placements = self.moves[index].placements.renamed(|name| Some(self.node_name(name)));
        let verdict = rehearse(&mut trial, &sources, is_followed.then_some(&mut placements), &open);
        self.is_plan_stale |= placements != self.moves[index].placements;
        self.moves[index].placements = placements;
        verdict.map_err(|pod| Abandoned::NoRoom(pod.meta.key.clone()))
    }

    /// Karpenter would evict any pod that the view does not show yet, so a fresh read comes first.
    fn delete(&mut self, context: &mut LoopContext, index: usize, at: usize, node: &Node) {
        let (now, active) = (context.now, &mut self.moves[index]);
        let Some(machine) = self.fleet.machines().find(|machine| machine.name() == node.meta.name()) else {
            return active.nodes[at].stage = Stage::Leaving;
        };
        if context.writes.is_open(&node.meta.uid) || context.writes.is_open(&machine.claim.meta.uid) {
            return;
        }
        match std::mem::replace(&mut active.nodes[at].stage, Stage::Draining) {
            Stage::Confirmed(at) if now < at + FRESH_FOR => {
                let action = Action::DeleteNodeClaim(active.why.as_str().into());
                context.writes.send(now, Loop::Consolidation, machine.claim.reference(), action);
            }
            _ => {
                let known = context
                    .view
                    .engine
                    .pods_on(node.meta.name())
                    .iter()
                    .map(|pod_info| pod_info.pod.uid().clone());
                context.writes.send(
                    now,
                    Loop::Consolidation,
                    node.reference(),
                    Action::ConfirmPods(known.collect()),
                );
            }
        }
    }
}

fn is_stopping_pods(now: Time, engine: &Engine, node: &Node) -> bool {
    let mut pods = engine.pods_on(node.meta.name()).iter().map(|pod_info| &pod_info.pod);
    pods.any(|pod| {
        !pod.goes_with_its_node()
            && pod.meta.deletion.is_some_and(|deletion| now < deletion.due + OVERDUE_AFTER)
    })
}
