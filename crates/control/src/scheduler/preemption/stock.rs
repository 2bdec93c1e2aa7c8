//! The choice of a node and its victims as kube-scheduler's DefaultPreemption plugin makes it.

use std::cmp::Reverse;
use std::sync::Arc;

use holdfast_model::{Pod, Set, Time};
use holdfast_placement::{Amounts, NodeId, Rejection, Trial};
use holdfast_protocol::Search;
use holdfast_protocol::behaviour::gate::BudgetCounting;
use smallvec::SmallVec;

use super::candidate_index::Entry;
use super::reprieve::{Victims, importance};
use super::{Planner, PreemptionPlan};

use crate::scheduler::sampler::NodeSampler;

/// kube-scheduler stops at this many candidate nodes, or at a tenth of the nodes if that is more.
const MIN_CANDIDATE_NODES: usize = 100;

/// What nodes are compared by, in this order. The best has the least.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    violations: usize,
    top_priority: Option<i32>,
    priority_sum: i64,
    victims: usize,
    top_started: Reverse<Option<Time>>,
}

impl Rank {
    fn of(violations: usize, victims: &[&Arc<Pod>]) -> Self {
        let most_important = victims.iter().map(|victim| importance(victim)).min();
        let (top_priority, started) = most_important.map(|(priority, start, _)| (priority.0, start)).unzip();
        let priority_sum = victims.iter().map(|victim| i64::from(victim.priority()) + (1 << 31)).sum();
        Self { violations, top_priority, priority_sum, victims: victims.len(), top_started: Reverse(started) }
    }
}

impl<'a, 'e> Planner<'a, 'e> {
    pub(in crate::scheduler) fn default_preemption(
        &mut self,
        trial: &mut Trial<'e>,
        sampler: &mut NodeSampler,
    ) -> Option<PreemptionPlan> {
        let attempt = self.attempt;
        let mut nodes = trial.nodes_for(attempt.prepared);
        sampler.rotate(&mut nodes);
        // If the pod fits a node in this trial, only that node's nominees keep it off.
        nodes.retain(|node| trial.check(attempt.prepared, *node).err().is_none_or(Rejection::is_resolvable));
        let enough = (nodes.len() / 10).max(MIN_CANDIDATE_NODES);
        let needs_filters = self.nodes_that_need_filters(trial);

        let (mut found, mut keeps_budgets, mut best) = (0, false, None::<(Rank, NodeId)>);
        for node in nodes {
            let quick = needs_filters.as_ref().filter(|tied| !tied.contains(&node));
            let quick = quick.and_then(|_| self.reprieve_by_size(trial, node));
            let plain =
                (quick.is_none() || cfg!(debug_assertions)).then(|| self.reprieve(trial, node)).flatten();
            let (violations, victims): (usize, SmallVec<[_; 16]>) = match (&quick, &plain) {
                (Some((violations, victims)), _) => {
                    (*violations, victims.iter().map(|entry| &entry.pod).collect())
                }
                (None, Some(victims)) => (victims.violations, victims.pods.iter().collect()),
                (None, None) => continue,
            };
            debug_assert_eq!(
                (violations, Vec::from_iter(victims.iter().map(|pod| pod.uid()))),
                plain.as_ref().map_or_else(Default::default, |plain| {
                    (plain.violations, plain.pods.iter().map(|pod| pod.uid()).collect())
                })
            );
            if victims.is_empty() {
                continue;
            }
            (found, keeps_budgets) = (found + 1, keeps_budgets || violations == 0);
            if best.as_ref().is_none_or(|(least, _)| violations <= least.violations)
                && let rank = Rank::of(violations, &victims)
                && best.as_ref().is_none_or(|(least, _)| rank < *least)
            {
                best = Some((rank, node));
            }
            if found >= enough && keeps_budgets {
                break;
            }
        }
        let (_, node) = best?;
        let victims = self.reprieve(trial, node)?;
        Some(attempt.plan(trial, node, victims.pods, Search::Stock))
    }

    fn reprieve(&mut self, trial: &mut Trial<'e>, node: NodeId) -> Option<Victims> {
        self.attempt.reprieve(
            trial,
            node,
            self.attempt.lower_priority_pods(trial, node),
            &mut self.allowances,
        )
    }

    /// Those where a victim or a nominee counts for more than its size. `None` for all.
    fn nodes_that_need_filters(&self, trial: &Trial<'e>) -> Option<Set<NodeId>> {
        let attempt = self.attempt;
        let is_plain = Amounts::can_hold(&attempt.prepared.footprint)
            && attempt.settings.behaviour.gate.budget_counting == BudgetCounting::Status;
        let lower =
            trial.related_pods(attempt.prepared).with(|other| other.priority < attempt.pod().priority());
        let lower = lower.into_iter().filter(|(_, other)| attempt.outranks(other));
        let unseen = attempt.unseen_nominees.iter().filter_map(|uid| attempt.reservations.get(uid));
        is_plain.then(|| {
            lower.map(|(id, _)| id).chain(unseen.filter_map(|room| trial.node_id(&room.node))).collect()
        })
    }

    /// What `reprieve` finds, by arithmetic: the violations, and the victims. `None` if the filters must tell.
    fn reprieve_by_size(
        &self,
        trial: &Trial<'e>,
        node: NodeId,
    ) -> Option<(usize, SmallVec<[&'a Entry; 16]>)> {
        let (prepared, index) = (self.attempt.prepared, self.attempt.candidates);
        let entries = &index.node(node).entries;
        let lower = &entries[entries.partition_point(|entry| entry.priority >= prepared.pod.priority())..];
        let mut free = lower.iter().fold(trial.free_on(node), |free, entry| free + entry.size);
        if !free.covers(prepared.demand) {
            return Some(Default::default());
        }
        match trial.check_all_but_room(prepared, node) {
            Ok(()) => {}
            Err(Rejection::Spread | Rejection::AntiAffinity | Rejection::OthersAntiAffinity) => {
                return Some(Default::default());
            }
            Err(_) => return None,
        }

        let mut spent: SmallVec<[usize; 32]> = SmallVec::new();
        let mut overdraws = |entry: &Entry| {
            entry.budgets.iter().fold(false, |overdraws, &at| {
                let Some(allowed) = index.allowed_by_status(at, entry) else { return overdraws };
                spent.push(at);
                overdraws || allowed == 0 || spent.iter().filter(|other| **other == at).count() > allowed
            })
        };
        let overdrafts: SmallVec<[bool; 64]> = lower.iter().map(&mut overdraws).collect();
        let (mut violations, mut victims) = (0, SmallVec::new());
        for violates in [true, false] {
            for (entry, _) in lower.iter().zip(&overdrafts).filter(|(_, overdraws)| **overdraws == violates) {
                if (free - entry.size).covers(prepared.demand) {
                    free -= entry.size;
                } else {
                    violations += usize::from(violates);
                    victims.push(entry);
                }
            }
        }
        Some((violations, victims))
    }
}
