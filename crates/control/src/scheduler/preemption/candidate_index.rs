//! Each node's pods as a few numbers, by which most nodes are ruled out of a search for victims.
//!
//! It is brought up to date only when a pod finds no room, and then only for the nodes that have changed.

use std::sync::Arc;

use holdfast_model::{Budget, Change, Key, Map, Pod};
use holdfast_placement::{Amounts, NodeId, Occupancy};
use smallvec::SmallVec;

use super::cost::Cost;
use super::reprieve::importance;
use crate::context::LoopContext;
use crate::gate::is_ignored_by_scheduler;
use crate::scheduler::reservations::Reservations;

/// A pod that is bound, or whose binding is on its way.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) pod: Arc<Pod>,
    pub(super) size: Amounts,
    pub(super) priority: i32,
    pub(super) is_terminating: bool,
    is_ready: bool,
    has_labels: bool,
    /// Indices into the index's budgets.
    pub(super) budgets: SmallVec<[usize; 2]>,
}

impl Entry {
    /// `is_spent` says whether a budget allows no further disruption. A pod that is not Ready may go for free.
    pub(super) fn overdraws(&self, is_spent: impl Fn(usize) -> bool) -> bool {
        self.is_ready && self.budgets.iter().any(|budget| is_spent(*budget))
    }
}

/// The pods of one node.
#[derive(Default)]
pub(in crate::scheduler) struct NodeCandidates {
    /// The engine's revision of the node, or zero if this is out of date.
    revision: u64,
    /// The most important first.
    pub(super) entries: Vec<Entry>,
    /// What pods have that are on their way out, where a pod of any priority can wait for that.
    leaving: Amounts,
    /// For each priority, lowest first, what the other pods and the reservations up to that one have.
    by_priority: Vec<(i32, Amounts)>,
}

/// What a search for victims first reads of every node and every PodDisruptionBudget.
#[derive(Default)]
pub(in crate::scheduler) struct CandidateIndex {
    nodes: Vec<NodeCandidates>,
    budgets: Map<Key, Arc<Budget>>,
    /// For each budget, no fewer disruptions than it allows.
    pub(super) allowed: Vec<usize>,
}

/// A lower bound of a cost: so many violations, and so many victims of this priority.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CostFloor {
    violations: usize,
    priority: i32,
    victims: usize,
}

impl From<CostFloor> for Cost {
    fn from(CostFloor { violations, priority, victims }: CostFloor) -> Self {
        Self { violations, priorities: vec![priority; victims], ..Self::default() }
    }
}

fn most_allowed_by(budget: &Budget) -> usize {
    // The pods that its status lists as disrupted go for free, and kube-scheduler overlooks an empty selector.
    if budget.status.disrupted.is_empty() && !budget.selector.is_empty() {
        budget.status.allowed
    } else {
        usize::MAX
    }
}

impl CandidateIndex {
    pub(in crate::scheduler) fn on_budget(&mut self, change: &Change) {
        match change.of::<Budget>() {
            (Some(before), Some(after)) if before.selector == after.selector => {
                if let Some((index, _, known)) = self.budgets.get_full_mut(&after.meta.key) {
                    (*known, self.allowed[index]) = (after.clone(), most_allowed_by(after));
                }
            }
            _ => *self = Self::default(),
        }
    }

    /// For a change that the engine does not see, as when a pod is condemned.
    pub(in crate::scheduler) fn forget(&mut self, id: NodeId) {
        self.nodes.get_mut(id.index()).into_iter().for_each(|node| node.revision = 0);
    }

    pub(in crate::scheduler) fn refresh(
        &mut self,
        nodes: &[NodeId],
        context: &LoopContext,
        reservations: &Reservations,
    ) {
        for &id in nodes {
            if self.nodes.len() <= id.index() {
                self.nodes.resize_with(id.index() + 1, NodeCandidates::default);
            }
            if self.nodes[id.index()].revision != context.view.engine.revision_of(id) {
                self.nodes[id.index()] = self.read(id, context, reservations);
            }
        }
    }

    fn read(&mut self, id: NodeId, context: &LoopContext, reservations: &Reservations) -> NodeCandidates {
        let (engine, waits) =
            (&context.view.engine, context.settings.behaviour.scheduler.waits_for_terminating_pods);
        let mut node = NodeCandidates { revision: engine.revision_of(id), ..NodeCandidates::default() };
        // A pod's budgets go by its labels, so most can be taken over.
        let old = std::mem::take(&mut self.nodes[id.index()].entries);
        for other in &engine.node_info(id).pods {
            let (pod, size, priority) = (&other.pod, Amounts::of(&other.footprint), other.pod.priority());
            let is_leaving = match other.occupancy {
                Occupancy::Held => reservations.get(pod.uid()).is_some_and(|room| room.expiry().is_some()),
                _ => waits && (pod.is_terminating() || context.gate.is_condemned(pod.uid())),
            };
            match node.by_priority.binary_search_by_key(&priority, |(level, _)| *level) {
                _ if is_leaving => node.leaving += size,
                Ok(level) => node.by_priority[level].1 += size,
                Err(level) => node.by_priority.insert(level, (priority, size)),
            }
            if other.occupancy != Occupancy::Held {
                let budgets = match old.iter().find(|entry| Arc::ptr_eq(&entry.pod, pod)) {
                    Some(known) => known.budgets.clone(),
                    None => engine.store().budgets_of(pod).map(|budget| self.intern(budget)).collect(),
                };

                node.entries.push(Entry {
                    pod: pod.clone(),
                    size,
                    priority,
                    is_terminating: pod.is_terminating(),
                    is_ready: pod.is_ready(),
                    has_labels: !pod.meta.labels.is_empty(),
                    budgets,
                });
            }
        }
        node.entries.sort_unstable_by(|a, b| importance(&a.pod).cmp(&importance(&b.pod)));
        let mut sum = Amounts::default();
        for (_, amounts) in &mut node.by_priority {
            sum += *amounts;
            *amounts = sum;
        }
        node
    }

    fn intern(&mut self, budget: &Arc<Budget>) -> usize {
        self.budgets.get_index_of(&budget.meta.key).unwrap_or_else(|| {
            self.allowed.push(most_allowed_by(budget));
            self.budgets.insert_full(budget.meta.key.clone(), budget.clone()).0
        })
    }

    /// The node must have been refreshed.
    pub(in crate::scheduler) fn node(&self, id: NodeId) -> &NodeCandidates {
        &self.nodes[id.index()]
    }

    /// What the budget allows by its status. `None` if kube-scheduler does not count this pod against it.
    pub(super) fn allowed_by_status(&self, index: usize, entry: &Entry) -> Option<usize> {
        match self.allowed[index] {
            allowed if allowed < usize::MAX && entry.has_labels => Some(allowed),
            _ => (!is_ignored_by_scheduler(self.budget(index), &entry.pod))
                .then(|| self.budget(index).status.allowed),
        }
    }

    pub(super) fn budget(&self, index: usize) -> &Budget {
        &self.budgets[index]
    }
}

impl NodeCandidates {
    /// The most that comes free with no victim.
    pub(in crate::scheduler) fn leaving(&self) -> Amounts {
        self.leaving
    }

    /// The most that can come free for a pod of this priority.
    pub(in crate::scheduler) fn within_reach_of(&self, priority: i32) -> Amounts {
        let lower = self.by_priority.iter().rfind(|(level, _)| *level < priority);
        lower.map_or(self.leaving, |(_, amounts)| self.leaving + *amounts)
    }
}

/// The least that it costs to free `lack` with pods below this priority. `None` if they have too little.
///
/// `entries` has the most important first. `violates` says whether a pod's end is sure to break a budget.
pub(super) fn cost_floor(
    entries: &[Entry],
    lack: Amounts,
    below: i32,
    violates: impl Fn(&Entry) -> bool,
) -> Option<CostFloor> {
    let nothing = Amounts::default();
    if lack == nothing {
        return Some(CostFloor { violations: 0, priority: i32::MIN, victims: 0 });
    }

    let lower = entries.iter().rev().take_while(|entry| entry.priority < below);
    let eligible = lower.filter(|entry| !entry.is_terminating);

    let (mut allowed, mut protected, mut largest) = (nothing, nothing, nothing);
    for entry in eligible.clone() {
        if violates(entry) {
            (protected, largest) = (protected + entry.size, largest.max(entry.size));
        } else {
            allowed += entry.size;
        }
    }
    let beyond_budgets = Some(allowed.lack(lack)).filter(|rest| protected.covers(*rest))?;
    let violations = largest.count_to_cover(beyond_budgets);

    let (mut priority, mut of_lower, mut sum, mut largest) = (i32::MIN, nothing, nothing, nothing);
    for entry in eligible.filter(|entry| violations > 0 || !violates(entry)) {
        if entry.priority != priority {
            if sum.covers(lack) {
                break;
            }
            (priority, of_lower, largest) = (entry.priority, sum, nothing);
        }
        (sum, largest) = (sum + entry.size, largest.max(entry.size));
    }
    Some(CostFloor { violations, priority, victims: largest.count_to_cover(of_lower.lack(lack)) })
}
