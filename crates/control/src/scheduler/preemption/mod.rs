//! Finds the cheapest way to make room for a pod, over all nodes.

pub(super) mod batch;
pub(super) mod candidate_index;
mod cost;
mod problem;
mod replacements;
mod reprieve;
mod stock;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use holdfast_model::{Map, Pod, Time};
use holdfast_placement::{NodeId, PodInfo, Trial};
use holdfast_protocol::Search;
use holdfast_protocol::behaviour::gate::BudgetCounting;

use self::batch::Assignment;
use self::candidate_index::{Entry, cost_floor};
use self::cost::Cost;
use self::problem::{Candidate, FilterResult, NodeProblem};
use super::attempt::Attempt;
use super::competitors::CompetingPods;
use super::other_schedulers::CompetingPod;
use super::outcome::NoPreemptionReason;
use super::sampler::NodesWithRoom;
use super::terminating::TerminationForecast;
use crate::gate::Allowances;
use crate::view::pods_where;

/// One node may use no more than this part of the work bound, so that it cannot starve the rest.
const NODE_SHARE_OF_STEPS: u32 = 4;

/// A node for the preemptor, and the victims that make room there.
pub(super) struct PreemptionPlan {
    pub(super) node: NodeId,
    pub(super) victims: Vec<Arc<Pod>>,
    pub(super) needs: Vec<String>,
    pub(super) search: Search,
    /// It counts on the terminating pods that are due by this time.
    pub(super) waits_until: Option<Time>,
}

impl PreemptionPlan {
    pub(super) fn waiting_on(node: NodeId) -> Self {
        Self { node, victims: Vec::new(), needs: Vec::new(), search: Search::Exact, waits_until: None }
    }
}

impl<'e> Attempt<'_, 'e> {
    pub(super) fn plan(
        &self,
        trial: &Trial<'e>,
        node: NodeId,
        victims: Vec<Arc<Pod>>,
        search: Search,
    ) -> PreemptionPlan {
        let needs = trial.obstacles(self.prepared, node).iter().flatten().map(ToString::to_string).collect();
        PreemptionPlan { node, victims, needs, search, waits_until: None }
    }
}

/// What the searches for victims of one attempt share.
pub(super) struct Planner<'a, 'e> {
    pub(super) attempt: &'a Attempt<'a, 'e>,
    /// It does not count on the victims of nominees that would lose their room.
    pub(super) forecast: &'a TerminationForecast,
    pub(super) allowances: Allowances<'a>,
    /// The node and the victims to choose from, where a batch has been planned.
    pub(super) assignment: Option<&'a Assignment>,
}

impl<'e> Planner<'_, 'e> {
    /// The cheapest victims by [`Cost`]. The trial must be without the leaving pods.
    pub(super) fn cheapest(&mut self, trial: &mut Trial<'e>) -> Result<PreemptionPlan, NoPreemptionReason> {
        let Self { attempt, forecast, ref mut allowances, assignment } = *self;
        if !trial.has_pods_below(attempt.pod().priority()) {
            return Err(NoPreemptionReason::NoVictims);
        }
        let stuck_victim = |node: &NodeId| forecast.stuck_victim_on(&trial.node_info(*node).name);
        let nodes =
            assignment.map_or_else(|| attempt.nodes(trial), |own| Vec::from_iter(trial.node_id(&own.node)));
        let (stuck_nodes, nodes): (Vec<NodeId>, Vec<NodeId>) =
            nodes.iter().partition(|node| stuck_victim(node).is_some());
        let competitors = attempt.competitors(trial.store(), forecast);
        let (nodes_with_room, contested_by, best) = Default::default();
        let mut victim_search = VictimSearch {
            attempt,
            forecast,
            allowances,
            assignment,
            nodes_with_room,
            competitors,
            contested_by,
            best,
        };
        let has_victims = |node: &&NodeId| {
            victim_search.problem(trial, **node).is_some_and(|problem| problem.lower_bound().is_some())
        };
        let in_the_way = stuck_nodes.iter().find(has_victims).and_then(stuck_victim);

        let search = victim_search.search_exactly(trial, &nodes);
        if search == Search::CutShort {
            victim_search.try_stock_choices(trial, &nodes);
        }
        let search = assignment.map_or(search, |own| Search::Together { pods: own.pods });
        let is_as_planned =
            |best: &BestVictims| best.cost.violations == 0 || assignment.is_none_or(|own| own.breaks_budgets);
        match (victim_search.best.filter(is_as_planned), victim_search.contested_by, in_the_way) {
            (Some(best), ..) => Ok(attempt.plan(trial, best.node, best.victims, search)),
            (_, Some(competitor), _) => Err(NoPreemptionReason::Contested(competitor)),
            _ if search == Search::CutShort => Err(NoPreemptionReason::CutShort),
            (.., Some(pod)) => Err(NoPreemptionReason::StuckVictim(pod.meta.key.clone())),
            (.., None) => Err(NoPreemptionReason::NoVictims),
        }
    }
}

/// The state of one search for the cheapest victims over all nodes.
struct VictimSearch<'a, 'g, 'e> {
    attempt: &'a Attempt<'a, 'e>,
    forecast: &'a TerminationForecast,
    allowances: &'a mut Allowances<'g>,
    assignment: Option<&'a Assignment>,
    nodes_with_room: NodesWithRoom,
    competitors: CompetingPods<'a, 'e>,
    /// The first competing pod that caused a set of victims to be rejected.
    contested_by: Option<CompetingPod>,
    best: Option<BestVictims>,
}

/// The cheapest set of victims that has been found so far.
struct BestVictims {
    cost: Cost,
    node: NodeId,
    victims: Vec<Arc<Pod>>,
}

impl<'e> VictimSearch<'_, '_, 'e> {
    /// Takes the nodes in the order of their lower bounds, and stops at the first that cannot win.
    fn search_exactly(&mut self, trial: &mut Trial<'e>, nodes: &[NodeId]) -> Search {
        let Attempt { prepared, candidates, .. } = *self.attempt;
        let floor = |node: NodeId| {
            let (entries, lack) = (&candidates.node(node).entries, trial.free_on(node).lack(prepared.demand));
            let violates = |entry: &Entry| entry.overdraws(|budget| candidates.allowed[budget] == 0);
            let floor = cost_floor(entries, lack, prepared.pod.priority(), violates)?;
            Some(Reverse((Cost::from(floor), node)))
        };
        let may_serve = |node: &NodeId| !trial.is_unresolvable(prepared, *node);
        let mut bounds: BinaryHeap<_> = nodes.iter().copied().filter(may_serve).filter_map(floor).collect();
        let mut problems: Map<NodeId, NodeProblem> = Map::default();

        let all_steps = self.attempt.settings.preemption_search_steps;
        let (mut steps_left, mut search) = (all_steps, Search::Exact);
        while let Some(Reverse((bound, node))) = bounds.pop() {
            if self.best.as_ref().is_some_and(|best| best.cost <= bound) {
                break;
            }
            // A node comes up twice: by its floor, and then by the closer bound of its problem.
            let Some(mut problem) = problems.swap_remove(&node) else {
                let problem = self.problem(trial, node);
                bounds.extend(
                    problem.as_ref().and_then(NodeProblem::lower_bound).map(|bound| Reverse((bound, node))),
                );
                problems.extend(problem.map(|problem| (node, problem)));
                continue;
            };
            if let Some(best) = self.best.as_ref().filter(|best| best.cost.violations == bound.violations) {
                problem = problem.sparing(|other| Some(&other.pod.priority()) > best.cost.priorities.first());
            }
            if self.assignment.is_none() {
                // It is costly to find which victims would be stranded, and that can only add to their cost.
                let (steps, best) = (all_steps / NODE_SHARE_OF_STEPS, self.best.as_ref());
                let hope = best.map(|best| {
                    problem.solve(Some(&best.cost), steps.min(steps_left), |_| FilterResult::Enough)
                });
                if let Some(hope) = hope.filter(|hope| hope.best.is_none() && hope.is_exact) {
                    steps_left = steps_left.saturating_sub(hope.steps);
                    continue;
                }
                problem = problem.with_stranded(|victim| self.is_stranded(trial, node, victim));
            }
            loop {
                let steps = steps_left.min(all_steps / NODE_SHARE_OF_STEPS);
                let to_beat = self.best.as_ref().map(|best| &best.cost);
                let solution = problem.solve(to_beat, steps, |pods| self.run_filters(trial, node, pods));
                steps_left = steps_left.saturating_sub(solution.steps);
                if !solution.is_exact {
                    search = Search::CutShort;
                }
                let Some((cost, victims)) = solution.best else { break };
                if self.accept(trial, BestVictims { cost, node, victims }) {
                    break;
                }
                let Some(narrower) = self.with_fewer_competitors(problem) else { break };
                problem = narrower;
            }
        }
        search
    }

    /// Takes these victims as the best so far, unless another scheduler could give their room away.
    fn accept(&mut self, trial: &mut Trial<'e>, best: BestVictims) -> bool {
        let Some(competitor) = self.competitors.against(trial, best.node, &best.victims) else {
            self.best = Some(best);
            return true;
        };
        self.contested_by.get_or_insert(competitor);
        false
    }

    /// Rules out the candidates that another scheduler would replace: first those with nowhere else to go,
    /// then all.
    fn with_fewer_competitors(&self, problem: NodeProblem) -> Option<NodeProblem> {
        let is_replaced = |candidate: &Candidate| self.attempt.others.replace(&candidate.pod);
        let comes_back = |candidate: &Candidate| is_replaced(candidate) && candidate.is_stranded;
        if problem.has(comes_back) {
            return Some(problem.sparing(comes_back));
        }
        problem.has(is_replaced).then(|| problem.sparing(is_replaced))
    }

    fn may_be_victim(&self, pod_info: &PodInfo) -> bool {
        self.attempt.outranks(pod_info)
            && self.assignment.is_none_or(|own| own.victims.contains(pod_info.pod.uid()))
            && (self.attempt.gate.can_terminate(self.attempt.now, &pod_info.pod)
                || self.forecast.spared.contains(pod_info.pod.uid()))
    }

    fn problem(&mut self, trial: &Trial<'e>, node: NodeId) -> Option<NodeProblem> {
        let prepared = self.attempt.prepared;
        let obstacles = trial.obstacles(prepared, node)?;
        let mut allowances: Map<usize, usize> = Map::default();
        let mut candidates = Vec::new();
        for pod_info in &trial.node_info(node).pods {
            if !self.may_be_victim(pod_info) {
                continue;
            }
            let relief: Vec<_> =
                obstacles.iter().map(|each| trial.relief(prepared, node, each, pod_info)).collect();
            if relief.iter().any(|relief| *relief > 0) {
                let pod = pod_info.pod.clone();
                let drawn_on = self.allowances.drawn_on_by(trial.store(), &pod).into_iter();
                let budgets =
                    drawn_on.map(|at| allowances.insert_full(at, self.allowances.left(at)).0).collect();
                let running_time = cost::running_time(self.attempt.now, &pod);
                candidates.push(Candidate { pod, relief, budgets, is_stranded: false, running_time });
            }
        }
        let is_additive = obstacles.iter().all(|obstacle| obstacle.is_additive())
            && prepared.pod.spec.affinity.required.is_empty();
        let excess = obstacles.iter().map(|obstacle| obstacle.excess).collect();
        Some(NodeProblem::new(excess, allowances.into_values().collect(), candidates, is_additive))
    }

    /// The filters confirm every set of victims that the arithmetic finds.
    fn run_filters(&self, trial: &mut Trial<'e>, node: NodeId, victims: &[Arc<Pod>]) -> FilterResult {
        trial.without(victims.iter().map(|victim| victim.uid()), |trial| {
            if trial.is_unresolvable(self.attempt.prepared, node) {
                FilterResult::DeadEnd
            } else if trial.fits(self.attempt.prepared, node) {
                FilterResult::Enough
            } else {
                FilterResult::NotEnough
            }
        })
    }

    /// Makes sure that a search that was cut short does no worse than kube-scheduler, which puts
    /// pods back one by one and does not know that the leaving ones are free.
    fn try_stock_choices(&mut self, trial: &mut Trial<'e>, nodes: &[NodeId]) {
        let Self { attempt, forecast, .. } = *self;
        let stock_allowances = &mut Allowances::new(attempt.gate, BudgetCounting::Status);
        for &node in nodes {
            let name = trial.node_info(node).name.clone();
            let running = pods_where(trial.node_info(node), |pod_info| self.may_be_victim(pod_info));
            let without_leaving = attempt.reprieve(trial, node, running.clone(), self.allowances);
            let with_leaving = trial.with_rollback(|trial| {
                let leaving = forecast.leaving.iter().filter(|pod| pod.node.as_ref() == Some(&name));
                leaving.for_each(|pod| trial.place(pod, node));
                attempt.reprieve(trial, node, attempt.lower_priority_pods(trial, node), stock_allowances)
            });
            for mut victims in without_leaving.into_iter().chain(with_leaving) {
                victims.pods.retain(|victim| running.iter().any(|pod| pod.uid() == victim.uid()));
                self.consider(trial, node, victims.pods);
            }
        }
    }

    fn consider(&mut self, trial: &mut Trial<'e>, node: NodeId, victims: Vec<Arc<Pod>>) {
        let violations = self.allowances.overdrafts(trial.store(), &victims).iter().map(Vec::len).sum();
        let mut cost = Cost { violations, ..Cost::default() };
        for victim in &victims {
            let is_stranded = self.is_stranded(trial, node, victim);
            cost.add_victim(victim.priority(), is_stranded, cost::running_time(self.attempt.now, victim));
        }
        if self.best.as_ref().is_none_or(|best| cost < best.cost)
            && self.run_filters(trial, node, &victims) == FilterResult::Enough
        {
            self.accept(trial, BestVictims { cost, node, victims });
        }
    }
}
