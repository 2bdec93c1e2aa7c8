//! Tries every way to put the pods of a small batch on the most promising nodes.

use holdfast_model::Map;
use holdfast_placement::NodeId;

use super::plan::{Plan, Terms, Victims};
use super::{BatchPlanner, Class};
use crate::scheduler::preemption::cost::Cost;

const MAX_PODS: usize = 4;
/// For each class.
const MAX_NODES: usize = 8;
const SEARCH_STEPS: u32 = 2000;

/// A node with the class of each pod on it.
type Part = (NodeId, Vec<usize>);

struct Search {
    /// It has no guests, and keeps what is known of the nodes.
    empty: Plan,
    /// The class of each pod, and the nodes to try for it.
    pods: Vec<(usize, Vec<NodeId>)>,
    /// What each part costs if it is the only one.
    alone: Map<Part, Option<(Cost, Victims)>>,
    to_beat: Cost,
    best: Option<(Vec<Part>, Victims)>,
}

impl BatchPlanner<'_, '_, '_> {
    /// A plan that has all the most urgent pods, or else one for the same pods that costs no more.
    pub(super) fn search_exhaustively(&mut self, plan: Plan) -> Plan {
        let plan = self.complete_most_urgent(&plan).unwrap_or(plan);
        if self.classes.iter().map(|class| class.count).sum::<usize>() > MAX_PODS {
            return plan;
        }
        let mut placed: Vec<usize> = plan.guests().map(|(_, class)| class).collect();
        placed.sort_unstable();
        self.improve(&plan, placed, plan.cost()).unwrap_or(plan)
    }

    /// Only peers are searched together, as no pod may take dearer victims so that a lesser one can have its node.
    fn complete_most_urgent(&mut self, plan: &Plan) -> Option<Plan> {
        let priority = |class: &Class<'_>| class.prepared.pod.priority();
        let peers = self.classes.chunk_by(|a, b| priority(a) == priority(b)).next()?;
        let (pods, lesser): (Vec<usize>, _) = (
            peers.iter().enumerate().flat_map(|(class, own)| std::iter::repeat_n(class, own.count)).collect(),
            peers.len()..self.classes.len(),
        );
        if pods.len() > MAX_PODS
            || plan.guests().filter(|(_, class)| *class < lesser.start).count() == pods.len()
        {
            return None;
        }
        let mut complete = self.improve(plan, pods, Cost { violations: usize::MAX, ..Cost::default() })?;
        lesser.for_each(|class| self.add_greedily(&mut complete, class, self.classes[class].count));
        Some(complete)
    }

    /// `classes` has the class of each pod, in order.
    fn improve(&mut self, plan: &Plan, classes: Vec<usize>, to_beat: Cost) -> Option<Plan> {
        let lowest = classes.last().map(|class| self.classes[*class].prepared.pod.priority());
        let above_victims = plan.cost().priorities.first().map(|top| top.saturating_add(1));
        let ceiling = plan.terms.ceiling.min(lowest.max(above_victims)?);
        let empty = Plan::new(Terms { ceiling, ..plan.terms }, self.left.len());
        let promising = |class: usize| {
            let nodes = self.nodes_for(class);
            let mut floors: Vec<_> = nodes
                .into_iter()
                .filter_map(|node| Some((self.floor(&empty, node, class, 1)?, node)))
                .collect();
            floors.sort_by_key(|(floor, node)| (plan.guests_on(*node).is_empty(), *floor, *node));
            (class, floors.into_iter().take(MAX_NODES).map(|(_, node)| node).collect())
        };
        let pods = classes.into_iter().map(promising).collect();
        let mut search = Search { empty, pods, alone: Map::default(), to_beat, best: None };
        self.try_nodes(&mut search, &mut Vec::new());

        let (mut better, (parts, victims)) = (search.empty, search.best?);
        parts.into_iter().for_each(|(node, guests)| self.commit(&mut better, node, guests, &victims));
        Some(better)
    }

    /// `chosen` has a node for each of the first pods.
    fn try_nodes(&mut self, search: &mut Search, chosen: &mut Vec<NodeId>) {
        let mut parts: Map<NodeId, Vec<usize>> = Map::default();
        chosen
            .iter()
            .zip(&search.pods)
            .for_each(|(node, (class, _))| parts.entry(*node).or_default().push(*class));
        let parts: Vec<Part> = parts.into_iter().collect();
        // Sharing the budgets can only add to what the parts cost alone, and so can more pods.
        let (mut floor, mut victims) = (Cost::default(), Victims::new());
        for part in &parts {
            let solve = || self.solve(&mut search.empty, std::slice::from_ref(part), None, SEARCH_STEPS);
            let Some((cost, own)) = search.alone.entry(part.clone()).or_insert_with(solve) else { return };
            floor.add(cost);
            victims.extend_from_slice(own);
        }
        if search.to_beat <= floor {
            return;
        }
        let Some((class, nodes)) = search.pods.get(chosen.len()).cloned() else {
            let guests = chosen.iter().zip(&search.pods).map(|(node, (class, _))| (*node, *class));
            if self.in_turn(guests.collect()).len() < chosen.len() {
                return;
            }
            let together = match self.cost_in_place_of(&search.empty, &[], &victims) {
                cost if cost == floor => Some((cost, victims)),
                _ => self.solve(&mut search.empty, &parts, Some(&search.to_beat), SEARCH_STEPS),
            };
            if let Some((cost, victims)) = together {
                (search.to_beat, search.best) = (cost, Some((parts, victims)));
            }
            return;
        };
        // The order of two pods of one class makes no difference.
        let previous = chosen.last().copied().filter(|_| search.pods[chosen.len() - 1].0 == class);
        for node in nodes {
            let mut others = chosen.iter().zip(&search.pods).filter(|(other, _)| **other == node);
            if previous.is_none_or(|other| other <= node)
                && others.all(|(_, (other, _))| self.can_share(class, *other))
            {
                chosen.push(node);
                self.try_nodes(search, chosen);
                chosen.pop();
            }
        }
    }
}
