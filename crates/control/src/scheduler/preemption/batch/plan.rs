//! A plan for a batch, and the cheapest victims for given pods on given nodes.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{Amount, Map, Pod, Resource, Resources, Set};
use holdfast_placement::{Amounts, NodeId};

use super::BatchPlanner;
use super::spread::Guest;
use crate::disruption::replacement;
use crate::scheduler::preemption::candidate_index::{CostFloor, Entry, cost_floor};
use crate::scheduler::preemption::cost::{Cost, running_time};
use crate::scheduler::preemption::problem::{Candidate, FilterResult, NodeProblem, Solution};
use crate::scheduler::preemption::replacements::is_replaced_elsewhere;

/// A pod that could be a victim.
pub(super) struct Victim {
    pub(super) entry: Entry,
    footprint: Resources,
    /// Those of the entry's that its termination would count against.
    budgets: Vec<usize>,
    is_stranded: bool,
    running_time: Duration,
}

pub(super) type Victims = Vec<Rc<Victim>>;

/// What a plan does on one node.
#[derive(Clone, Default)]
pub(super) struct NodePlan {
    /// The class of each pod that it puts there.
    pub(super) guests: Vec<usize>,
    pub(super) victims: Victims,
    /// These two are without the guests, and with the victims still there.
    free: Resources,
    candidates: Victims,
    /// These two are as the plan leaves the node.
    spare: Amounts,
    spared: Vec<Entry>,
}

/// What a plan takes for granted.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    /// No victim has this priority or more.
    pub(super) ceiling: i32,
    /// Pods below this priority will be preempted in any case, so their budgets are no reason to spare them.
    pub(super) lost_below: i32,
}

impl Terms {
    pub(super) const NONE: Self = Self { ceiling: i32::MAX, lost_below: i32::MIN };

    fn budgets_of(self, victim: &Victim) -> &[usize] {
        if victim.entry.priority < self.lost_below { &[] } else { &victim.budgets }
    }
}

#[derive(Clone)]
pub(super) struct Plan {
    pub(super) terms: Terms,
    /// The nodes that have been looked at.
    nodes: BTreeMap<NodeId, NodePlan>,
    /// For each budget, how many victims draw on it.
    spent: Vec<usize>,
    cost: Cost,
}

impl Plan {
    pub(super) fn new(terms: Terms, budgets: usize) -> Self {
        Self { terms, nodes: BTreeMap::new(), spent: vec![0; budgets], cost: Cost::default() }
    }

    pub(super) fn nodes_in_use(&self) -> impl Iterator<Item = (NodeId, &NodePlan)> {
        self.nodes.iter().filter(|(_, node)| !node.guests.is_empty()).map(|(id, node)| (*id, node))
    }

    pub(super) fn guests_on(&self, id: NodeId) -> &[usize] {
        self.nodes.get(&id).map_or(&[], |node| &node.guests)
    }

    pub(super) fn victims_on(&self, id: NodeId) -> Victims {
        self.nodes.get(&id).map(|node| node.victims.clone()).unwrap_or_default()
    }

    /// The pods that it has a node for.
    pub(super) fn guests(&self) -> impl Iterator<Item = Guest> {
        self.nodes.iter().flat_map(|(id, node)| node.guests.iter().map(|class| (*id, *class)))
    }

    pub(super) fn placed(&self) -> usize {
        self.guests().count()
    }

    /// With that of the victims that were settled.
    pub(super) fn cost(&self) -> Cost {
        let mut cost = self.cost.clone();
        for victim in self.nodes.values().flat_map(|node| &node.victims) {
            cost.add_victim(victim.entry.priority, victim.is_stranded, victim.running_time);
        }
        cost
    }
}

impl BatchPlanner<'_, '_, '_> {
    /// About the least that it adds to the plan's cost to put `count` more pods of the class on the node.
    pub(super) fn floor(&self, plan: &Plan, id: NodeId, class: usize, count: usize) -> Option<CostFloor> {
        let prepared = &self.classes[class].prepared;
        let (free, entries) = match plan.nodes.get(&id) {
            Some(node) => (node.spare, &node.spared),
            None => (self.trial.free_on(id), &self.index.node(id).entries),
        };
        let demand = (0..count).fold(Amounts::default(), |sum, _| sum + prepared.demand);
        let violates = |entry: &Entry| {
            entry.priority >= plan.terms.lost_below
                && entry.overdraws(|budget| self.left[budget] <= plan.spent[budget])
        };
        let below = prepared.pod.priority().min(plan.terms.ceiling);
        let mut floor = cost_floor(entries, free.lack(demand), below, violates)?;
        // Other guests' victims may have ended a conflict already.
        if plan.guests_on(id).is_empty() {
            let alone = |entry: &Entry| cost_floor(std::slice::from_ref(entry), entry.size, below, violates);
            for conflict in self.classes[class].conflicts_on(id) {
                floor = floor.max(conflict.with.iter().filter_map(alone).min()?);
            }
        }
        Some(floor)
    }

    /// What the victims cost, if they took the place of those that the plan has on these nodes.
    pub(super) fn cost_in_place_of(&self, plan: &Plan, nodes: &[NodeId], victims: &[Rc<Victim>]) -> Cost {
        let (mut cost, mut left) = (Cost::default(), Map::default());
        for victim in victims {
            cost.add_victim(victim.entry.priority, victim.is_stranded, victim.running_time);
            for &budget in plan.terms.budgets_of(victim) {
                let left = left.entry(budget).or_insert_with(|| self.left_beside(plan, nodes, budget));
                cost.violations += usize::from(*left == 0);
                *left = left.saturating_sub(1);
            }
        }
        cost
    }

    /// What the victims on other nodes leave of the budget.
    fn left_beside(&self, plan: &Plan, nodes: &[NodeId], budget: usize) -> usize {
        let victims = nodes.iter().filter_map(|id| plan.nodes.get(id)).flat_map(|node| &node.victims);
        let own = victims.filter(|victim| plan.terms.budgets_of(victim).contains(&budget)).count();
        self.left[budget].saturating_sub(plan.spent[budget] - own)
    }

    /// The cheapest victims that make room for these guests on each of these nodes, in place of the plan's own there.
    pub(super) fn solve(
        &mut self,
        plan: &mut Plan,
        parts: &[(NodeId, Vec<usize>)],
        to_beat: Option<&Cost>,
        steps: u32,
    ) -> Option<(Cost, Victims)> {
        let nodes: Vec<NodeId> = parts.iter().map(|(id, _)| *id).collect();
        nodes.iter().for_each(|id| self.look_at(plan, *id));
        let mut lacks: Vec<(NodeId, Resource, Amount)> = Vec::new();
        for (id, guests) in parts {
            let mut demand = Resources::default();
            guests.iter().for_each(|class| demand.add(&self.classes[*class].prepared.footprint));
            let free = &plan.nodes[id].free;
            let short = demand.iter().filter(|(resource, amount)| *amount > free.amount(resource).max(0));
            lacks.extend(
                short.map(|(resource, amount)| (*id, resource.clone(), amount - free.amount(resource))),
            );
        }
        let mut conflicts = Vec::new();
        for (id, guests) in parts {
            for class in guests.iter().collect::<Set<_>>().into_iter().map(|class| &self.classes[*class]) {
                conflicts
                    .extend(class.conflicts_on(*id).iter().map(|own| (*id, &class.prepared, &own.obstacle)));
            }
        }
        if lacks.is_empty() && conflicts.is_empty() {
            return Some((Cost::default(), Vec::new()))
                .filter(|(cost, _)| to_beat.is_none_or(|other| cost < other));
        }

        let (mut allowances, mut eligible, mut candidates) = (Map::default(), Vec::new(), Vec::new());
        for (id, guests) in parts {
            let priorities = guests.iter().map(|class| self.classes[*class].prepared.pod.priority());
            let (below, node) = (priorities.fold(plan.terms.ceiling, i32::min), &plan.nodes[id]);
            let is_taken = |victim: &Rc<Victim>| node.victims.iter().any(|other| Rc::ptr_eq(other, victim));
            for victim in
                node.candidates.iter().filter(|victim| victim.entry.priority < below || is_taken(victim))
            {
                let Victim { entry, footprint, is_stranded, running_time, .. } = &**victim;
                let relieves =
                    |(node, resource, _): &(_, _, _)| if node == id { footprint.amount(resource) } else { 0 };
                let eases = |(node, prepared, obstacle): &(_, &_, &_)| {
                    let found = self.trial.pod_info(entry.pod.uid()).filter(|_| node == id);
                    found.map_or(0, |(_, pod)| self.trial.relief(prepared, *id, obstacle, pod))
                };
                let mut index_of = |budget: &usize| {
                    allowances.insert_full(*budget, self.left_beside(plan, &nodes, *budget)).0
                };
                candidates.push(Candidate {
                    pod: entry.pod.clone(),
                    relief: lacks.iter().map(relieves).chain(conflicts.iter().map(eases)).collect(),
                    budgets: plan.terms.budgets_of(victim).iter().map(&mut index_of).collect(),
                    is_stranded: *is_stranded,
                    running_time: *running_time,
                });
                eligible.push(victim);
            }
        }
        // One pass through the candidates mostly finds a first solution.
        let steps = steps.saturating_add(2 * candidates.len() as u32);
        let excess = lacks.iter().map(|(.., amount)| *amount);
        let excess = excess.chain(conflicts.iter().map(|(.., obstacle)| obstacle.excess)).collect();
        let problem = NodeProblem::new(excess, allowances.into_values().collect(), candidates, true);
        let solve = |steps| problem.solve(to_beat, steps, |_| FilterResult::Enough);
        let (cost, pods) = match solve(steps) {
            Solution { best: None, is_exact: false, .. } if to_beat.is_none() => {
                solve(steps.saturating_mul(20)).best?
            }
            solution => solution.best?,
        };
        eligible.retain(|victim| pods.iter().any(|pod| Arc::ptr_eq(pod, &victim.entry.pod)));
        Some((cost, eligible.into_iter().cloned().collect()))
    }

    /// Gives the node these guests, and those of the victims that are on it.
    pub(super) fn commit(&mut self, plan: &mut Plan, id: NodeId, guests: Vec<usize>, victims: &[Rc<Victim>]) {
        self.look_at(plan, id);
        let (old, terms) = (plan.victims_on(id), plan.terms);
        let Some(node) = plan.nodes.get(&id) else { return };
        let is_victim = |candidate: &&Rc<Victim>| victims.iter().any(|victim| Rc::ptr_eq(victim, candidate));
        let (victims, spared): (Vec<_>, Vec<_>) = node.candidates.iter().partition(is_victim);
        let (victims, spared): (Victims, _) = (
            victims.into_iter().cloned().collect(),
            spared.iter().map(|other| other.entry.clone()).collect(),
        );
        let mut spare = Amounts::of(&node.free);
        victims.iter().for_each(|victim| spare += victim.entry.size);
        guests.iter().for_each(|class| spare -= self.classes[*class].prepared.demand);

        plan.cost.violations += self.cost_in_place_of(plan, &[id], &victims).violations;
        plan.cost.violations -= self.cost_in_place_of(plan, &[id], &old).violations;
        old.iter().flat_map(|victim| terms.budgets_of(victim)).for_each(|budget| plan.spent[*budget] -= 1);
        victims
            .iter()
            .flat_map(|victim| terms.budgets_of(victim))
            .for_each(|budget| plan.spent[*budget] += 1);
        plan.nodes.entry(id).and_modify(|node| {
            (node.guests, node.victims, node.spare, node.spared) = (guests, victims, spare, spared);
        });
    }

    /// The same guests and victims, at their true cost.
    pub(super) fn without_terms(&mut self, plan: &Plan) -> Plan {
        let mut copy = Plan::new(Terms::NONE, self.left.len());
        plan.nodes_in_use()
            .for_each(|(id, node)| self.commit(&mut copy, id, node.guests.clone(), &node.victims));
        copy
    }

    /// Takes the plan as carried out, so that further pods find the nodes as it leaves them. Returns its victims.
    pub(super) fn settle(&self, plan: &mut Plan) -> Victims {
        plan.cost = plan.cost();
        let mut dead = Vec::new();
        for NodePlan { guests, victims, free, candidates, .. } in plan.nodes.values_mut() {
            guests.drain(..).for_each(|class| free.subtract(&self.classes[class].prepared.footprint));
            victims.iter().for_each(|victim| free.add(&victim.footprint));
            candidates.retain(|candidate| !victims.iter().any(|victim| Rc::ptr_eq(victim, candidate)));
            dead.append(victims);
        }
        dead
    }

    fn look_at(&mut self, plan: &mut Plan, id: NodeId) {
        if plan.nodes.contains_key(&id) {
            return;
        }
        let candidates = self.candidates.get(&id).cloned().unwrap_or_else(|| self.find_candidates(id));
        let (free, spare) = (self.trial.node_info(id).free().clone(), self.trial.free_on(id));
        let spared = candidates.iter().map(|candidate| candidate.entry.clone()).collect();
        plan.nodes.insert(id, NodePlan { free, spare, candidates, spared, ..NodePlan::default() });
    }

    fn find_candidates(&mut self, id: NodeId) -> Victims {
        let attempt = self.attempt;
        let highest = self.classes.first().map_or(i32::MIN, |class| class.prepared.pod.priority());
        let is_stuck = attempt.forecast().stuck_victim_on(&self.trial.node_info(id).name).is_some();
        let entries =
            self.index.node(id).entries.iter().filter(|entry| !is_stuck && entry.priority < highest);
        let entries = entries.filter(|entry| attempt.gate.can_terminate(attempt.now, &entry.pod));
        let candidates: Victims = entries.filter_map(|entry| self.victim(entry)).map(Rc::new).collect();
        self.candidates.insert(id, candidates.clone());
        candidates
    }

    fn victim(&mut self, entry: &Entry) -> Option<Victim> {
        let (pod, store) = (&entry.pod, self.trial.store());
        let footprint = self.trial.pod_info(pod.uid())?.1.footprint.clone();
        let mut budgets = entry.budgets.to_vec();
        budgets.retain(|&budget| {
            let drawn_on = self.allowances.drawn_on(store, self.index.budget(budget), pod);
            drawn_on.inspect(|at| self.left[budget] = self.allowances.left(*at)).is_some()
        });
        let (is_stranded, running_time) = (self.is_stranded(pod), running_time(self.attempt.now, pod));
        Some(Victim { entry: entry.clone(), footprint, budgets, is_stranded, running_time })
    }

    /// It goes by the cluster with all its victims, and one pod answers for all of its owner's.
    fn is_stranded(&mut self, pod: &Pod) -> bool {
        let Some(owner) = pod.meta.owner.as_ref().filter(|_| is_replaced_elsewhere(pod)) else { return true };
        *self.stranded.entry(owner.uid.clone()).or_insert_with(|| {
            let replacement = Arc::new(replacement::at_present_size(self.trial.store(), pod));
            !self.trial.prepare(&replacement).is_ok_and(|prepared| {
                let filter = self.trial.fast_filter(&prepared);
                self.trial.node_ids().iter().any(|id| filter.passes(*id))
            })
        })
    }
}
