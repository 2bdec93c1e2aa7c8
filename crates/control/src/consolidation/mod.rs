//! Plans the nodes of the NodePools that opt in. Karpenter launches and terminates their machines.
//!
//! It launches nodes for pending pods (`provisioning`), looks for moves that pay (`scan`), and carries those out (`moving`).
//! It stores nothing but a taint. After a restart it finishes the drains that had begun, and plans the rest anew. A new node
//! that it finds empty is then room like any other.

mod demand;
mod launching;
mod moving;
mod pools;
mod provisioning;
mod scan;
mod taints;

use std::sync::Arc;

use holdfast_model::karpenter::NodePool;
use holdfast_model::{Change, Map, Object, Pod, Random, ReleasePurpose, Time, Uid, random_stream};
use holdfast_placement::capacity::Fleet;
use holdfast_protocol::{Action, EvictionAnswer, Finding, Reply, Rule, Severity};

use self::launching::Launches;
use self::moving::ActiveMove;
use self::pools::Pools;
use self::provisioning::Provisioning;
use self::taints::Taints;
use crate::context::{LoopContext, Signal};
use crate::control_loop::ControlLoop;
use crate::disruption::surge;
use crate::enabled_loops::PoolScope;
use crate::gate::Requester;
use crate::node_plan::NodePlan;
use crate::planner::Rounds;
use crate::wake_up::WakeUp;
use crate::writes::{Write, WriteResult};

const MAX_ADVICE: usize = 256;

/// The consolidation loop.
pub(crate) struct Consolidation {
    scope: PoolScope,
    /// It has yet to make its first pass.
    is_new: bool,
    /// What a dry run has last said that it would do.
    advice: std::collections::VecDeque<String>,
    pools: Pools,
    fleet: Fleet,
    /// A node or a NodeClaim has changed since `fleet` was read.
    is_fleet_stale: bool,
    /// What the scheduler has been told is out of date.
    is_plan_stale: bool,
    /// The pods that have no node.
    pending: Map<Uid, Arc<Pod>>,
    launches: Launches,
    provisioning: Provisioning,
    rounds: Rounds,
    /// By node, what its last Event has said keeps it.
    kept: Map<holdfast_model::Name, String>,
    moves: Vec<ActiveMove>,
    /// The NodeClaim whose delete was refused, and when, if none has succeeded since.
    refused_delete: Option<(holdfast_model::Name, Time)>,
    taints: Taints,
    wake_up: WakeUp,
    random: Random,
}

impl Consolidation {
    pub(crate) fn new(scope: PoolScope, seed: u64) -> Self {
        let pools = Pools::new(scope != PoolScope::OptedIn);
        let (fleet, pending, launches, provisioning, rounds, kept, moves, taints, wake_up) =
            Default::default();
        let random = random_stream(seed, "consolidation");
        let (is_fleet_stale, is_plan_stale) = (true, false);
        Self {
            scope,
            is_new: true,
            advice: Default::default(),
            pools,
            fleet,
            is_fleet_stale,
            is_plan_stale,
            pending,
            launches,
            provisioning,
            rounds,
            kept,
            moves,
            refused_delete: None,
            taints,
            wake_up,
            random,
        }
    }

    fn on_pod(&mut self, context: &LoopContext, before: Option<&Arc<Pod>>, after: Option<&Arc<Pod>>) {
        match after.filter(|pod| pod.node.is_none() && pod.is_active() && !pod.is_daemon()) {
            Some(pod) => {
                self.pending.insert(pod.uid().clone(), pod.clone());
                self.is_plan_stale |= self.provisioning.on_pending(context, before, pod);
            }
            None => before.into_iter().for_each(|pod| _ = self.pending.swap_remove(pod.uid())),
        }
        let state = |pod: &Arc<Pod>| (pod.node.clone(), pod.is_active(), pod.is_ready(), pod.spec.clone());
        if before.map(state) != after.map(state) {
            self.rounds.note_change();
        }
    }

    fn advise(&mut self, context: &mut LoopContext, advice: Option<String>) {
        if let Some(advice) = advice.filter(|advice| !self.advice.contains(advice)) {
            let finding = Finding::warning(Rule::ConsolidationPlan, "Cluster", format!("dry run: {advice}"));
            context.output.findings.push(Finding { severity: Severity::Info, ..finding });
            self.advice.push_front(advice);
            self.advice.truncate(MAX_ADVICE);
        }
    }

    fn tell_scheduler(&mut self, context: &mut LoopContext) {
        let can_launch = !self.pools.planned.is_empty() && self.launches.paused_until.is_none();
        let is_gathering = can_launch && self.scope != PoolScope::DryRun && self.provisioning.is_gathering();
        let mut plan = NodePlan { is_gathering, ..NodePlan::default() };
        self.moves.iter().for_each(|active| plan.placements.merge(&active.placements));
        self.provisioning.add_to(&mut plan, &self.fleet, &self.launches);
        plan.placements = plan.placements.renamed(|name| Some(self.node_name(name)));
        if context.node_plan != plan {
            context.node_plan = plan;
            context.signals.push(Signal::NodePlanChanged);
        }
    }

    /// A plan names a new node after its NodeClaim.
    fn node_name(&self, planned: &holdfast_model::Name) -> holdfast_model::Name {
        self.fleet.0.get(planned).map_or(planned, |machine| machine.name()).clone()
    }
}

impl ControlLoop for Consolidation {
    fn on_change(&mut self, context: &mut LoopContext, change: &Change, settled: Option<&Write>) {
        let now = context.now;
        match change.latest() {
            Some(Object::Pod(_)) => {
                let (before, after) = change.of::<Pod>();
                return self.on_pod(context, before, after);
            }
            Some(Object::Node(_)) => {
                let (before, after) = change.of::<holdfast_model::Node>();
                self.taints.on_node(before, after);
                before
                    .filter(|_| after.is_none())
                    .into_iter()
                    .for_each(|gone| _ = self.kept.swap_remove(gone.meta.name()));
                // Most changes of a node are heartbeats.
                self.is_fleet_stale = true;
                if before.zip(after).is_some_and(|(before, after)| {
                    before.offers_the_same(after) && before.do_not_disrupt == after.do_not_disrupt
                }) {
                    return;
                }
                self.pools.on_node(before, after);
                self.provisioning.on_capacity(now);
            }
            Some(Object::NodeClaim(claim)) => {
                self.is_fleet_stale = true;
                if let Some(Action::DeleteNodeClaim(why)) = settled.map(|write| &write.action) {
                    self.on_deleted(context, claim.meta.name(), why);
                }
                self.launches.on_claim(context, claim, change.after.is_none());
                self.provisioning.on_capacity(now);
            }
            Some(Object::NodePool(_) | Object::InstanceCatalog(_)) => {
                let (before, after) = change.of::<NodePool>();
                // Karpenter rewrites a pool's status whenever its nodes change.
                if before.zip(after).is_some_and(|(before, after)| {
                    (&before.meta.uid, before.meta.deletion) == (&after.meta.uid, after.meta.deletion)
                        && NodePool { meta: after.meta.clone(), ..NodePool::clone(before) } == **after
                }) {
                    return;
                }
                self.pools.mark_stale();
                self.provisioning.on_capacity(now);
            }
            Some(object) if object.kind() == holdfast_model::Kind::DaemonSet => self.pools.mark_stale(),
            Some(Object::Lease(_) | Object::ConfigMap(_) | Object::Checkpoint(_)) => return,
            _ => {}
        }
        self.rounds.note_change();
    }

    /// Nothing that was decided before a watch went down is carried out after it is back.
    fn on_sync_change(&mut self, context: &mut LoopContext) {
        self.moves.iter_mut().for_each(|active| active.forget_checks(context.now));
        self.pools.mark_stale();
        self.provisioning.on_capacity(context.now);
        self.rounds.note_change();
    }

    fn on_write_ended(&mut self, context: &mut LoopContext, ending: &WriteResult) {
        let (now, WriteResult { write, reply }) = (context.now, ending);
        match &write.action {
            Action::Launch { .. } => {
                self.launches.on_reply(now, &write.target.key.name, reply);
                self.is_plan_stale = true;
            }
            Action::SetTaints(_) => self.taints.on_failure(now),
            action => {
                if matches!((action, reply), (Action::DeleteNodeClaim(_), Reply::Refused(_))) {
                    self.refused_delete = Some((write.target.key.name.clone(), now));
                }
                self.moves.iter_mut().for_each(|active| active.on_write_ended(now, ending));
            }
        }
    }

    fn on_limit_answer(&mut self, context: &mut LoopContext, requester: &Requester, answer: EvictionAnswer) {
        let Requester::Consolidation(node) = requester else { return };
        self.moves.iter_mut().for_each(|active| active.on_limit_answer(context.now, node, &answer));
        self.wake_up.set(context.now);
    }

    fn pass(&mut self, context: &mut LoopContext) {
        self.wake_up = WakeUp::default();
        if std::mem::take(&mut self.is_fleet_stale) {
            self.fleet = Fleet::of(context.view.store());
            self.is_plan_stale = true;
        }
        self.pools.refresh(context);
        self.launches.advance(context, &self.fleet, &mut self.wake_up);
        if context.is_stopping {
            self.moves.clear();
        } else {
            if std::mem::take(&mut self.is_new) && self.scope != PoolScope::DryRun {
                self.resume_drains(context);
            }
            self.provision(context);
            self.look_for_moves(context);
            self.advance_moves(context);
        }
        if self.scope != PoolScope::DryRun {
            self.taints.write(context, &self.moves, &mut self.wake_up);
        }
        let is_moving = |pod: &Pod| {
            pod.node.as_ref().is_some_and(|node| self.moves.iter().any(|active| active.drains(node)))
        };
        self.wake_up.set(surge::hand_back(context, ReleasePurpose::Consolidation, is_moving));
        if std::mem::take(&mut self.is_plan_stale) {
            self.tell_scheduler(context);
        }
    }

    fn next_deadline(&mut self, _: &LoopContext) -> Option<Time> {
        self.wake_up.time()
    }

    fn is_unwound(&self, context: &LoopContext) -> bool {
        (self.scope == PoolScope::DryRun || self.taints.are_lifted()) && context.released.is_empty()
    }
}
