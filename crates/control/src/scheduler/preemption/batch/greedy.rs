//! Adds pods to a plan where each adds the least to its cost.
//!
//! A node's victims are chosen afresh whenever it gets another pod, so one large victim can take the place of many
//! small ones. Several pods can be added in one step, which finds the victims that make room for more than one.
//! The replicas of a hard spread are added one at a time, each in its turn.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;

use holdfast_model::Map;
use holdfast_placement::NodeId;
use smallvec::SmallVec;

use super::BatchPlanner;
use super::plan::{Plan, Terms, Victims};
use crate::scheduler::preemption::cost::Cost;

const MAX_PODS_PER_STEP: usize = 4;
/// Each number of pods up to `MAX_PODS_PER_STEP` divides this.
const SHARES: i64 = 12;
/// How many steps are worked out for each pod. The others are judged by their floors.
const TRIES_PER_POD: usize = 20;
const SEARCH_STEPS: u32 = 30;
const POLISH_STEPS: u32 = 400;

/// What a step adds to the cost for each of its pods, in the order of `Cost`. A part can be negative.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Marginal {
    violations: i64,
    /// The victims at each priority, highest first.
    victims: SmallVec<[i64; 8]>,
    stranded: i64,
    seconds: i64,
}

/// More pods on a node that has so many already.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Step {
    /// Of two steps that cost the same for each pod, the larger is taken.
    pods: Reverse<usize>,
    node: NodeId,
    guests: usize,
}

type Steps = BinaryHeap<Reverse<(Marginal, Step)>>;

impl BatchPlanner<'_, '_, '_> {
    /// Takes the classes in the order of the queue. If that leaves pods out, peers with fewer places are tried first.
    pub(super) fn first_plan(&mut self, terms: Terms) -> Plan {
        let (empty, mut order) = (Plan::new(terms, self.left.len()), Vec::from_iter(0..self.classes.len()));
        let plan = self.with_classes(empty.clone(), &order);
        if order.len() < 2 || plan.placed() == self.classes.iter().map(|class| class.count).sum::<usize>() {
            return plan;
        }
        order.sort_by_cached_key(|&class| {
            let mut places = Steps::new();
            self.nodes_for(class)
                .into_iter()
                .for_each(|node| self.add_floors(&empty, node, class, usize::MAX, &mut places));
            (Reverse(self.classes[class].prepared.pod.priority()), places.len())
        });
        if order.is_sorted() {
            return plan;
        }
        let other = self.with_classes(empty, &order);
        if self.priorities_placed(&other) > self.priorities_placed(&plan) { other } else { plan }
    }

    fn with_classes(&mut self, mut plan: Plan, order: &[usize]) -> Plan {
        order.iter().for_each(|&class| self.add_greedily(&mut plan, class, self.classes[class].count));
        plan
    }

    /// The priority of each guest, highest first.
    fn priorities_placed(&self, plan: &Plan) -> Vec<i32> {
        let mut priorities =
            Vec::from_iter(plan.guests().map(|(_, class)| self.classes[class].prepared.pod.priority()));
        priorities.sort_unstable_by_key(|priority| Reverse(*priority));
        priorities
    }

    /// Adds `left` pods of the class, but for those that fit nowhere.
    pub(super) fn add_greedily(&mut self, plan: &mut Plan, class: usize, mut left: usize) {
        let (mut floors, mut solved, mut victims) =
            (Steps::new(), Steps::new(), Map::<Step, Victims>::default());
        if left == 0 {
            return;
        }
        let mut replicas = self.place_replicas(self.counted_by(class, plan));
        // The steps that the spread rules out until another has been taken.
        let mut waiting = Vec::new();
        for node in self.nodes_for(class) {
            self.add_floors(plan, node, class, left, &mut floors);
        }
        let mut tries = left * TRIES_PER_POD;
        while left > 0 {
            let is_open = |step: &Step| step.pods.0 <= left && step.guests == plan.guests_on(step.node).len();
            let is_floor_next = match (floors.peek(), solved.peek()) {
                (Some(floor), Some(best)) => tries > 0 && floor.cmp(best) == Ordering::Greater,
                (floor, _) => floor.is_some(),
            };
            let steps = if is_floor_next { &mut floors } else { &mut solved };
            let Some(Reverse((marginal, step))) = steps.pop() else {
                break;
            };
            if !is_open(&step) {
                continue;
            }
            if !self.is_turn_of((step.node, class)) {
                waiting.push((is_floor_next, Reverse((marginal, step))));
                continue;
            }
            let guests = [plan.guests_on(step.node), &vec![class; step.pods.0]].concat();
            // Steps on other nodes may have spent the budgets that these victims draw on.
            if let Some(chosen) = victims.swap_remove(&step).filter(|_| !is_floor_next)
                && self.marginal_of(plan, step, &chosen) <= marginal
            {
                self.commit(plan, step.node, guests, &chosen);
                left -= step.pods.0;
                replicas.extend(self.place_replicas(vec![(step.node, class)]));
                for (is_floor, step) in waiting.drain(..) {
                    if is_floor { &mut floors } else { &mut solved }.push(step);
                }
                self.add_floors(plan, step.node, class, left, &mut floors);
                continue;
            }
            tries = tries.saturating_sub(usize::from(is_floor_next));
            if let Some((_, chosen)) = self.solve(plan, &[(step.node, guests)], None, SEARCH_STEPS) {
                solved.push(Reverse((self.marginal_of(plan, step, &chosen), step)));
                victims.insert(step, chosen);
            }
        }
        self.remove_replicas(&replicas);
    }

    /// Searches each node for longer, now that its guests and the other nodes' victims are known.
    pub(super) fn polish(&mut self, plan: &mut Plan) {
        let parts: Vec<_> = plan.nodes_in_use().map(|(id, node)| (id, node.guests.clone())).collect();
        for part in parts {
            let cost = self.cost_in_place_of(plan, &[part.0], &plan.victims_on(part.0));
            if let Some((_, victims)) =
                self.solve(plan, std::slice::from_ref(&part), Some(&cost), POLISH_STEPS)
            {
                self.commit(plan, part.0, part.1, &victims);
            }
        }
    }

    fn add_floors(&self, plan: &Plan, node: NodeId, class: usize, left: usize, floors: &mut Steps) {
        let guests = plan.guests_on(node);
        if !guests.iter().all(|other| self.can_share(class, *other)) {
            return;
        }
        let comes_in_groups = self.classes[class].replicas.is_empty() && self.can_share(class, class);
        let most = if comes_in_groups { MAX_PODS_PER_STEP } else { 1 };
        for pods in 1..=left.min(most) {
            let Some(floor) = self.floor(plan, node, class, pods) else { break };
            let step = Step { pods: Reverse(pods), node, guests: guests.len() };
            floors.push(Reverse((self.marginal(&Cost::default(), &floor.into(), pods), step)));
        }
    }

    fn marginal_of(&self, plan: &Plan, Step { node, pods, .. }: Step, victims: &Victims) -> Marginal {
        let [before, after] =
            [&plan.victims_on(node), victims].map(|victims| self.cost_in_place_of(plan, &[node], victims));
        self.marginal(&before, &after, pods.0)
    }

    fn marginal(&self, before: &Cost, after: &Cost, pods: usize) -> Marginal {
        let share =
            |of: &dyn Fn(&Cost) -> usize| (of(after) as i64 - of(before) as i64) * (SHARES / pods as i64);
        let at = |level| share(&|cost| cost.priorities.iter().filter(|priority| **priority == level).count());
        Marginal {
            violations: share(&|cost| cost.violations),
            victims: self.levels.iter().copied().map(at).collect(),
            stranded: share(&|cost| cost.stranded),
            seconds: share(&|cost| cost.running_time.as_secs().min(u32::MAX.into()) as usize),
        }
    }
}
