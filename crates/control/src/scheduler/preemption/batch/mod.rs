//! Plans the victims of the pods that wait together.
//!
//! The plan gives each pod a node, and each node a set of victims. It kills nobody: each
//! pod's own attempt then takes what it needs of that set, and passes the filters and the gate as any other does.

mod cascade;
mod exhaustive;
mod greedy;
mod plan;
mod rules;
mod spread;

use std::sync::Arc;

use holdfast_model::{Map, Name, Pod, Set, Uid};
use holdfast_placement::{NodeId, PreparedPod, Standing, Trial};

use self::plan::{NodePlan, Plan, Terms, Victims};
use self::rules::{Conflict, reaches_beyond_node};
use super::candidate_index::CandidateIndex;
use crate::context::LoopContext;
use crate::gate::Allowances;
use crate::scheduler::Scheduler;
use crate::scheduler::attempt::Attempt;
use crate::scheduler::nominee_guard::depends_on;
use crate::scheduler::turns::most_nominees;

/// One pod's part in a plan.
pub(in crate::scheduler) struct Assignment {
    pub(in crate::scheduler) node: Name,
    /// For all the pods that the plan puts on that node.
    pub(super) victims: Arc<[Uid]>,
    /// All that the plan uses. What its victims free on the others is meant for other pods.
    nodes: Arc<Set<NodeId>>,
    /// The plan found no way to keep every budget.
    pub(super) breaks_budgets: bool,
    /// How many pods the plan is for.
    pub(super) pods: usize,
}

impl Assignment {
    pub(in crate::scheduler) fn leaves_to_others(&self, trial: &Trial<'_>, node: NodeId) -> bool {
        self.nodes.contains(&node) && trial.node_info(node).name != self.node
    }
}

/// Pods that are alike.
struct Class<'e> {
    prepared: PreparedPod<'e>,
    count: usize,
    conflicts: Map<NodeId, Vec<Conflict>>,
    /// The pods themselves, if they wait and where one may go depends on where the others have gone.
    replicas: Vec<Arc<Pod>>,
    /// How many of those are in the trial just now.
    in_trial: usize,
}

impl<'e> Class<'e> {
    fn new(prepared: PreparedPod<'e>, count: usize) -> Self {
        Self { prepared, count, conflicts: Map::default(), replicas: Vec::new(), in_trial: 0 }
    }

    fn conflicts_on(&self, node: NodeId) -> &[Conflict] {
        self.conflicts.get(&node).map_or(&[], Vec::as_slice)
    }
}

/// What all plans for one batch share.
struct BatchPlanner<'a, 't, 'e> {
    attempt: &'a Attempt<'a, 'e>,
    trial: &'t mut Trial<'e>,
    index: &'a CandidateIndex,
    allowances: Allowances<'a>,
    /// For each of the index's budgets, no fewer disruptions than it allows. It is exact once a victim draws on it.
    left: Vec<usize>,
    /// The priorities that pods had before the plan, highest first.
    levels: Vec<i32>,
    classes: Vec<Class<'e>>,
    /// The pods that could be victims, for each node that has been looked at.
    candidates: Map<NodeId, Victims>,
    /// By owner, whether a pod's replacement would find no room.
    stranded: Map<Uid, bool>,
}

impl Scheduler {
    /// `waiting` has the pods of each class, all in queue order. A pod that gets no assignment is planned alone.
    pub(in crate::scheduler) fn plan_batch(
        &mut self,
        context: &mut LoopContext,
        waiting: &[Vec<Arc<Pod>>],
    ) -> Map<Uid, Assignment> {
        let pods = || waiting.iter().flatten();
        // Pods that each have a node of their own, as a DaemonSet's do, can share no victim.
        let pinned: Option<Set<&Name>> = pods().map(|pod| pod.spec.pinned_node()).collect();
        let can_share = pods().count() > pinned.map_or(1, |nodes| nodes.len());
        let Some(last) = pods().last().filter(|_| can_share) else { return Map::default() };
        self.refresh_candidates(context);
        let plan = self.with_attempt(context, last.uid(), |attempt, trial, _| {
            let gone = attempt.assumed_gone(attempt.forecast());
            trial.without(gone.iter().chain(&attempt.yielding_reservations()), |trial| {
                let (index, counting) = (attempt.candidates, attempt.settings.behaviour.gate.budget_counting);
                let (allowances, left) = (Allowances::new(attempt.gate, counting), index.allowed.clone());
                let (classes, candidates, stranded) = Default::default();
                let levels = trial.priorities().rev().collect();
                BatchPlanner {
                    attempt,
                    trial,
                    index,
                    allowances,
                    left,
                    levels,
                    classes,
                    candidates,
                    stranded,
                }
                .assign(waiting)
            })
        });
        plan.and_then(Result::ok).unwrap_or_default()
    }
}

impl<'e> BatchPlanner<'_, '_, 'e> {
    fn assign(&mut self, classes: &[Vec<Arc<Pod>>]) -> Map<Uid, Assignment> {
        let may_preempt_at_once = |pods: &[Arc<Pod>]| match pods.first().filter(|pod| has_spread(pod)) {
            Some(replica) => pods.len().min(most_nominees(replica, self.trial)),
            None => pods.len(),
        };
        let mut members: Vec<_> = classes.iter().map(|pods| &pods[..may_preempt_at_once(pods)]).collect();
        members.retain(|pods| self.add_waiting(pods));
        if members.iter().map(|pods| pods.len()).sum::<usize>() < 2 {
            return Map::default();
        }
        let Some(plan) = self.cheapest_with_cascades() else { return Map::default() };
        let (pods, breaks_budgets) = (plan.placed(), plan.cost().violations > 0);
        let mut waiting: Vec<_> = members.iter().map(|pods| pods.iter()).collect();
        let nodes: Arc<Set<NodeId>> = Arc::new(plan.nodes_in_use().map(|(id, _)| id).collect());
        let uids =
            |node: &NodePlan| node.victims.iter().map(|victim| victim.entry.pod.uid().clone()).collect();
        let victims: Map<NodeId, Arc<[Uid]>> =
            plan.nodes_in_use().map(|(id, node)| (id, uids(node))).collect();
        let mut assignments = Map::default();
        // The pods are tried in the order of the queue, so that must be the order of their turns.
        for (id, class) in self.in_turn(plan.guests().filter(|_| pods > 1).collect()) {
            let Some(pod) = waiting[class].next() else { continue };
            let (node, victims, nodes) =
                (self.trial.node_info(id).name.clone(), victims[&id].clone(), nodes.clone());
            assignments.insert(pod.uid().clone(), Assignment { node, victims, nodes, breaks_budgets, pods });
        }
        assignments
    }

    /// Returns whether the pods take part. A plan weighs each node's victims by what they free on that node alone.
    fn add_waiting(&mut self, pods: &[Arc<Pod>]) -> bool {
        let Some(Ok(prepared)) = pods.first().map(|pod| self.trial.prepare(pod)) else { return false };
        let pod = prepared.pod.clone();
        let is_lower = |other: Standing| other.priority < pod.priority() && !other.is_terminating;
        let related = self.trial.related_pods(&prepared).with(is_lower);
        if related.iter().any(|(_, other)| reaches_beyond_node(&pod, &other.pod)) {
            return false;
        }
        let may_conflict = !related.is_empty() || pod.spec.host_ports().next().is_some();
        let conflicts = if may_conflict { self.conflicts_of(&prepared) } else { Map::default() };
        let takes_turns = has_spread(&pod) || depends_on(&pod, &pod.meta.labels);
        let replicas = if takes_turns { pods.to_vec() } else { Vec::new() };
        self.classes.push(Class { conflicts, replicas, ..Class::new(prepared, pods.len()) });
        true
    }

    /// The best plan that is found on these terms, at its true cost. The ceiling is lifted for the pods that do not fit
    /// below it, unless those are most.
    fn cheapest(&mut self, terms: Terms) -> Option<Plan> {
        let mut plan = self.first_plan(terms);
        self.polish(&mut plan);
        let mut plan = self.search_exhaustively(plan);
        if terms.ceiling < i32::MAX {
            let mut left_out: Vec<usize> = self.classes.iter().map(|class| class.count).collect();
            plan.guests().for_each(|(_, class)| left_out[class] -= 1);
            if left_out.iter().sum::<usize>() > plan.placed() {
                return None;
            }
            plan.terms.ceiling = i32::MAX;
            left_out
                .into_iter()
                .enumerate()
                .for_each(|(class, count)| self.add_greedily(&mut plan, class, count));
        }
        Some(self.without_terms(&plan))
    }
}

fn has_spread(pod: &Pod) -> bool {
    pod.spec.hard_spread().next().is_some()
}
