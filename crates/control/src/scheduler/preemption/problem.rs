//! The cheapest victims on one node, by branch and bound.
//!
//! The node has some amounts in excess, and each candidate relieves each by some amount. This is a
//! knapsack problem, so the search has a work bound; the bounds below keep usual cases far from it.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{Amount, Pod};

use super::cost::Cost;

/// A step takes time in proportion to the candidates, so on a crowded node it counts for more.
const CANDIDATES_PER_STEP: usize = 128;

/// A pod that could be a victim, and what preempting it would gain and cost.
pub(super) struct Candidate {
    pub(super) pod: Arc<Pod>,
    /// One amount for each excess.
    pub(super) relief: Vec<Amount>,
    /// Indices into the allowances.
    pub(super) budgets: Vec<usize>,
    pub(super) is_stranded: bool,
    pub(super) running_time: Duration,
}

/// What the filters say of the preemptor once a set of victims is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FilterResult {
    Enough,
    NotEnough,
    /// Neither these victims nor any more will do.
    DeadEnd,
}

/// The result of the search on one node.
pub(super) struct Solution {
    /// Only if it beats the cost that was given.
    pub(super) best: Option<(Cost, Vec<Arc<Pod>>)>,
    pub(super) steps: u32,
    pub(super) is_exact: bool,
}

/// The choice of victims on one node, as amounts to cover and candidates that cover them.
pub(super) struct NodeProblem {
    excess: Vec<Amount>,
    allowances: Vec<usize>,
    /// Highest priority first, and within a priority the cheapest first.
    candidates: Vec<Candidate>,
    /// Whether covering every excess is all that matters, so that arithmetic can rule sets out.
    is_additive: bool,
    /// The candidates of each priority.
    levels: Vec<Range<usize>>,
    /// For each excess, the candidates by falling relief: within their levels, and overall.
    strongest_by_level: Vec<Vec<usize>>,
    strongest: Vec<Vec<usize>>,
}

/// A partial choice of victims, in which the candidates before `next` are decided.
#[derive(Clone)]
struct Branch {
    next: usize,
    taken: Vec<usize>,
    missing: Vec<Amount>,
    allowances: Vec<usize>,
    cost: Cost,
}

impl NodeProblem {
    pub(super) fn new(
        excess: Vec<Amount>,
        allowances: Vec<usize>,
        mut candidates: Vec<Candidate>,
        is_additive: bool,
    ) -> Self {
        let cost = |one: &Candidate| (Reverse(one.pod.priority()), one.is_stranded, one.running_time);
        // Of two that cost the same, the one with more relief comes first.
        candidates.sort_by(|a, b| {
            (cost(a), &b.relief, &a.pod.meta.key).cmp(&(cost(b), &a.relief, &b.pod.meta.key))
        });
        let mut levels: Vec<Range<usize>> = Vec::new();
        for level in candidates.chunk_by(|a, b| a.pod.priority() == b.pod.priority()) {
            let start = levels.last().map_or(0, |last| last.end);
            levels.push(start..start + level.len());
        }
        let ranking = |by_level: bool| -> Vec<Vec<usize>> {
            let rank = |kind: usize| {
                let mut order: Vec<usize> = (0..candidates.len()).collect();
                order.sort_by_key(|&at| {
                    Reverse((by_level.then(|| candidates[at].pod.priority()), candidates[at].relief[kind]))
                });
                order
            };
            (0..excess.len()).map(rank).collect()
        };
        let (strongest_by_level, strongest) = (ranking(true), ranking(false));
        Self { excess, allowances, candidates, is_additive, levels, strongest_by_level, strongest }
    }

    /// Finding out which candidates would be stranded is costly, so it waits until a node is worth solving.
    pub(super) fn with_stranded(mut self, mut is_stranded: impl FnMut(&Pod) -> bool) -> Self {
        self.candidates.iter_mut().for_each(|candidate| candidate.is_stranded = is_stranded(&candidate.pod));
        Self::new(self.excess, self.allowances, self.candidates, self.is_additive)
    }

    pub(super) fn has(&self, is_such: impl Fn(&Candidate) -> bool) -> bool {
        self.candidates.iter().any(is_such)
    }

    pub(super) fn sparing(mut self, is_spared: impl Fn(&Candidate) -> bool) -> Self {
        self.candidates.retain(|candidate| !is_spared(candidate));
        Self::new(self.excess, self.allowances, self.candidates, self.is_additive)
    }

    /// No solution is cheaper than this. `None` if there is no solution.
    pub(super) fn lower_bound(&self) -> Option<Cost> {
        self.bound(&self.root())
    }

    pub(super) fn solve(
        &self,
        to_beat: Option<&Cost>,
        max_steps: u32,
        mut run_filters: impl FnMut(&[Arc<Pod>]) -> FilterResult,
    ) -> Solution {
        let step = 1 + (self.candidates.len() / CANDIDATES_PER_STEP) as u32;
        let mut solution = Solution { best: None, steps: 0, is_exact: true };
        let mut open = Vec::from_iter(self.lower_bound().map(|bound| (bound, self.root())));
        while let Some((bound, branch)) = open.pop() {
            if solution.best.as_ref().map(|(cost, _)| cost).or(to_beat).is_some_and(|cost| *cost <= bound) {
                continue;
            }
            if solution.steps >= max_steps {
                solution.is_exact = false;
                break;
            }
            solution.steps = solution.steps.saturating_add(step);

            let has_just_taken = branch.taken.last().is_some_and(|last| last + 1 == branch.next);
            if has_just_taken && (!self.is_additive || branch.missing.iter().all(|missing| *missing <= 0)) {
                let victims = Vec::from_iter(branch.taken.iter().map(|&at| self.candidates[at].pod.clone()));
                match run_filters(&victims) {
                    FilterResult::NotEnough => {}
                    FilterResult::DeadEnd => continue,
                    FilterResult::Enough => {
                        solution.best = Some((branch.cost, victims));
                        continue;
                    }
                }
            }
            let mut children: Vec<_> =
                self.children(branch).filter_map(|child| Some((self.bound(&child)?, child))).collect();
            children.sort_by(|a, b| b.0.cmp(&a.0));
            open.extend(children);
        }
        solution
    }

    fn root(&self) -> Branch {
        let (missing, allowances) = (self.excess.clone(), self.allowances.clone());
        Branch { next: 0, taken: Vec::new(), missing, allowances, cost: Cost::default() }
    }

    /// The next candidate is spared, or taken.
    fn children(&self, branch: Branch) -> impl Iterator<Item = Branch> {
        let candidate = self.candidates.get(branch.next);
        let worthwhile = candidate.filter(|candidate| self.is_worth_taking(&branch, candidate));
        let taking = worthwhile.map(|Candidate { pod, relief, budgets, is_stranded, running_time }| {
            let mut child = Branch { next: branch.next + 1, ..branch.clone() };
            child.taken.push(branch.next);
            child.missing.iter_mut().zip(relief).for_each(|(missing, relief)| *missing -= relief);
            for &budget in budgets {
                match child.allowances[budget].checked_sub(1) {
                    Some(left) => child.allowances[budget] = left,
                    None => child.cost.violations += 1,
                }
            }
            child.cost.add_victim(pod.priority(), *is_stranded, *running_time);
            child
        });
        let sparing = candidate.map(|_| Branch { next: branch.next + 1, ..branch });
        sparing.into_iter().chain(taking)
    }

    /// A candidate is skipped if it helps with nothing that is missing, or if a pod that was spared costs no
    /// more and would help as much.
    fn is_worth_taking(&self, branch: &Branch, candidate: &Candidate) -> bool {
        let missing = || branch.missing.iter().enumerate().filter(|(_, missing)| **missing > 0);
        let is_as_good = |other: &Candidate| {
            other.budgets == candidate.budgets
                && missing().all(|(kind, missing)| other.relief[kind] >= candidate.relief[kind].min(*missing))
        };
        let mut spared_peers = (0..branch.next)
            .rev()
            .take_while(|&at| self.candidates[at].pod.priority() == candidate.pod.priority())
            .filter(|at| branch.taken.binary_search(at).is_err());
        !self.is_additive
            || (missing().any(|(kind, _)| candidate.relief[kind] > 0)
                && !spared_peers.any(|at| is_as_good(&self.candidates[at])))
    }

    /// The least that any solution below this branch can cost.
    ///
    /// Each field of the cost is bounded on the assumption that the fields before it meet their bounds. A
    /// solution that misses an earlier bound costs more whatever its later fields are.
    fn bound(&self, branch: &Branch) -> Option<Cost> {
        let mut bound = branch.cost.clone();
        let is_undecided = |at: usize| at >= branch.next;
        let violates =
            |at: usize| self.candidates[at].budgets.iter().any(|&budget| branch.allowances[budget] == 0);
        let kinds = 0..self.excess.len();

        let mut more_violations = 0;
        for kind in kinds.clone() {
            let order = || self.strongest[kind].iter().copied().filter(|&at| is_undecided(at));
            let missing = branch.missing[kind] - self.sum(kind, order().filter(|&at| !violates(at)));
            let needed = self.fewest(kind, order().filter(|&at| violates(at)), missing)?;
            more_violations = more_violations.max(needed);
        }
        bound.violations += more_violations;

        let is_usable = |at: &usize| is_undecided(*at) && (more_violations > 0 || !violates(*at));
        let mut missing = branch.missing.clone();
        let mut below: Vec<Amount> =
            kinds.clone().map(|kind| self.sum(kind, (0..self.candidates.len()).filter(is_usable))).collect();
        for level in self.levels.iter().filter(|level| level.end > branch.next) {
            let order =
                |kind: usize| self.strongest_by_level[kind][level.clone()].iter().copied().filter(is_usable);
            let mut victims = 0;
            for kind in kinds.clone() {
                below[kind] -= self.sum(kind, order(kind));
                victims = victims.max(self.fewest(kind, order(kind), missing[kind] - below[kind])?);
            }
            kinds.clone().for_each(|kind| missing[kind] -= self.sum(kind, order(kind).take(victims)));
            for cheapest in level.clone().filter(is_usable).take(victims).map(|at| &self.candidates[at]) {
                bound.add_victim(cheapest.pod.priority(), cheapest.is_stranded, cheapest.running_time);
            }
        }
        Some(bound)
    }

    fn sum(&self, kind: usize, candidates: impl Iterator<Item = usize>) -> Amount {
        candidates.map(|at| self.candidates[at].relief[kind]).sum()
    }

    /// How many candidates, taken in this order, it takes to cover `missing`.
    fn fewest(&self, kind: usize, mut order: impl Iterator<Item = usize>, missing: Amount) -> Option<usize> {
        let (mut count, mut left) = (0, missing);
        while left > 0 {
            left -= self.candidates[order.next()?].relief[kind];
            count += 1;
        }
        Some(count)
    }
}
