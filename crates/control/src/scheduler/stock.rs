//! What only the emulation of kube-scheduler 1.34 does.

use std::cmp::Reverse;

use holdfast_placement::{NodeId, Rejection, Trial};
use holdfast_protocol::Search;

use super::attempt::Attempt;
use super::preemption::reprieve::{Victims, importance};
use super::preemption::{Planner, PreemptionPlan};
use super::reservations::Reservation;
use super::sampler::NodeSampler;

/// kube-scheduler stops at this many candidate nodes, or at a tenth of the nodes if that is more.
const MIN_CANDIDATE_NODES: usize = 100;

impl<'e> Attempt<'_, 'e> {
    pub(super) fn nominees(&self) -> impl Iterator<Item = &Reservation> {
        self.reservations.nominees_besides(self.pod())
    }

    /// kube-scheduler counts only the nominees of this node, and a pod must fit both with and without them.
    pub(super) fn fits_with_nominated_pods(&self, trial: &mut Trial<'e>, id: NodeId) -> bool {
        let (node, priority) = (trial.node_info(id).name.clone(), self.pod().priority());
        let mut seen =
            self.nominees().filter(|room| room.node == node && room.priority() >= priority).peekable();
        trial.fits(self.prepared, id)
            && (seen.peek().is_none()
                || trial.with_rollback(|trial| {
                    seen.for_each(|reservation| trial.place(&reservation.pod, id));
                    trial.fits(self.prepared, id)
                }))
    }
}

impl<'e> Planner<'_, 'e> {
    /// Chooses a node and its victims as the DefaultPreemption plugin does.
    pub(super) fn default_preemption(
        &mut self,
        trial: &mut Trial<'e>,
        sampler: &mut NodeSampler,
    ) -> Option<PreemptionPlan> {
        let Self { attempt, ref mut allowances, .. } = *self;
        let mut nodes = trial.nodes_for(attempt.prepared);
        sampler.rotate(&mut nodes);
        // If the pod fits a node in this trial, only that node's nominees keep it off.
        nodes.retain(|node| trial.check(attempt.prepared, *node).err().is_none_or(Rejection::is_resolvable));
        let enough = (nodes.len() / 10).max(MIN_CANDIDATE_NODES);
        let mut found = Vec::new();
        for node in nodes {
            let victims = attempt.reprieve(trial, node, attempt.lower_priority_pods(trial, node), allowances);
            found.extend(victims.filter(|victims| !victims.pods.is_empty()).map(|victims| (victims, node)));
            if found.len() >= enough && found.iter().any(|(victims, _)| victims.violations == 0) {
                break;
            }
        }
        let (victims, node) = found.into_iter().min_by_key(|(Victims { pods, violations }, _)| {
            let most_important = pods.iter().map(|victim| importance(victim)).min();
            let priority_sum: i64 = pods.iter().map(|victim| i64::from(victim.priority()) + (1 << 31)).sum();
            let (top_priority, start) = most_important.map(|(priority, start)| (priority.0, start)).unzip();
            (*violations, top_priority, priority_sum, pods.len(), Reverse(start))
        })?;
        Some(attempt.plan(trial, node, victims.pods, Search::Stock))
    }
}
