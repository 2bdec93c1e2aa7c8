//! The cluster as it is about to be: with the nodes that are on their way, and the pods that wait for a node.

use std::sync::Arc;

use holdfast_model::karpenter::{CONSOLIDATING, DISRUPTED};
use holdfast_model::{Node, Pod, Set};
use holdfast_placement::capacity::{FirstFit, Machine, equivalence_groups, is_unavailable};
use holdfast_placement::{NodeId, Trial};

use super::Consolidation;
use crate::disruption::replacement;
use crate::planner::Placements;

/// What is left once those pods have been put where they fit.
pub(super) struct Demand {
    /// The nodes that take pods now, and stay.
    pub(super) open: Vec<NodeId>,
    /// The pending pods that fit nowhere.
    pub(super) unplaced: Vec<Arc<Pod>>,
}

impl Consolidation {
    pub(super) fn settle(&self, trial: &mut Trial<'_>, placements: &Placements) -> Demand {
        let machines = || self.fleet.machines();
        let is_unsettled = |machine: &&Machine| machine.is_leaving() || !machine.is_initialized();
        let unsettled: Set<_> = machines().filter(is_unsettled).map(|machine| machine.name()).collect();
        let is_open = |node: &Arc<Node>| {
            let is_going = node.meta.deletion.is_some()
                || [CONSOLIDATING, DISRUPTED].iter().any(|key| node.has_taint(key));
            let is_planned_to_go = self.moves.iter().any(|active| active.drains(node.meta.name()));
            !(is_going || is_planned_to_go || is_unavailable(node) || unsettled.contains(node.meta.name()))
        };
        let ids = trial.node_ids().iter().copied();
        let open = Vec::from_iter(ids.filter(|id| trial.node_info(*id).node.as_ref().is_some_and(is_open)));

        let mut first_fit = FirstFit::new(open.clone());
        for (name, template) in self.launches.unlaunched(&self.fleet) {
            first_fit.nodes.push(template.launch(trial, name, None));
        }
        for (machine, template) in self.fleet.starting(trial) {
            // A node that was launched for some pods is taken to hold them until it has started, or more would follow.
            let planned = self.launches.template_of(machine.claim.meta.name());
            first_fit.nodes.push(planned.unwrap_or(&template).launch(trial, machine.name(), None));
        }

        let mut waiting = Vec::new();
        for pod in self.pending.values().filter(|pod| pod.spec.gates.is_empty()) {
            match pod.scheduling.nominated_node.as_ref().and_then(|name| trial.node_id(name)) {
                _ if trial.pod_info(pod.uid()).is_some() => {}
                Some(node) => trial.place(pod, node),
                None => waiting.push(pod.clone()),
            }
        }
        waiting.sort_by(|a, b| a.meta.key.cmp(&b.meta.key));
        let mut unplaced = equivalence_groups(placements.follow(trial, waiting));
        first_fit.place(trial, &mut unplaced);

        // Karpenter launches nodes for these pods itself, but counts on the room that is there.
        let leaving = machines().filter(|machine| machine.is_leaving());
        let pods = leaving.flat_map(|machine| trial.pods_on(machine.name())).map(|pod_info| &pod_info.pod);
        let returning = pods
            .filter(|pod| pod.is_active_on_node() && !pod.goes_with_its_node() && pod.meta.owner.is_some());
        let mut displaced = equivalence_groups(
            returning.map(|pod| Arc::new(replacement::at_present_size(trial.store(), pod))),
        );
        first_fit.place(trial, &mut displaced);
        Demand { open, unplaced: unplaced.concat() }
    }
}
