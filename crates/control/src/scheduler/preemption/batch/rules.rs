//! Holds a plan to its pods' host ports and anti-affinity, and to whatever else but size can make a pod a victim.

use holdfast_model::{Amount, Map, Pod, well_known};
use holdfast_placement::{NodeId, Obstacle, PreparedPod};

use super::BatchPlanner;
use crate::scheduler::nominee_guard::depends_on;
use crate::scheduler::preemption::candidate_index::Entry;

/// An obstacle other than a lack of resources.
pub(super) struct Conflict {
    pub(super) obstacle: Obstacle,
    /// The pods that could be preempted to relieve it.
    pub(super) with: Vec<Entry>,
}

impl<'e> BatchPlanner<'_, '_, 'e> {
    /// For each node that has conflicts, all of which preemption could relieve.
    pub(super) fn conflicts_of(&self, prepared: &PreparedPod<'e>) -> Map<NodeId, Vec<Conflict>> {
        let on = |node: NodeId| {
            let conflict = |obstacle: Obstacle| {
                let relieves = |entry: &&Entry| {
                    let found = self.trial.pod_info(entry.pod.uid());
                    entry.priority < prepared.pod.priority()
                        && found.is_some_and(|(_, pod)| self.trial.relief(prepared, node, &obstacle, pod) > 0)
                };
                let with = Vec::from_iter(self.index.node(node).entries.iter().filter(relieves).cloned());
                (!with.is_empty()).then_some(Conflict { obstacle, with })
            };
            let conflicts: Option<Vec<_>> = self.obstacles_but_room(prepared, node)?.map(conflict).collect();
            Some((node, conflicts.filter(|conflicts| !conflicts.is_empty())?))
        };
        let is_ruled_out = |node: &NodeId| self.trial.check_all_but_room(prepared, *node).is_err();
        self.trial.nodes_for(prepared).into_iter().filter(is_ruled_out).filter_map(on).collect()
    }

    /// Whether a pod of the class could go there, given room and an end of the conflicts that were there at first.
    pub(super) fn admits(&self, node: NodeId, class: usize) -> bool {
        let class = &self.classes[class];
        let known = match class.conflicts_on(node) {
            [] => return self.trial.check_all_but_room(&class.prepared, node).is_ok(),
            conflicts => conflicts.iter().map(|conflict| conflict.obstacle.excess).sum(),
        };
        let obstacles = self.obstacles_but_room(&class.prepared, node);
        obstacles.is_some_and(|obstacles| obstacles.map(|obstacle| obstacle.excess).sum::<Amount>() <= known)
    }

    /// Whether pods of these two classes, which may be the same, can be on one node.
    pub(super) fn can_share(&self, one: usize, other: usize) -> bool {
        let [one, other] = [one, other].map(|class| &self.classes[class].prepared);
        !one.excludes(other) && !other.excludes(one)
    }

    fn obstacles_but_room(
        &self,
        prepared: &PreparedPod<'e>,
        node: NodeId,
    ) -> Option<impl Iterator<Item = Obstacle> + use<>> {
        Some(self.trial.obstacles(prepared, node)?.into_iter().filter(|obstacle| !obstacle.is_resource()))
    }
}

/// Whether the other pod's end could matter to the pod on more than that one's node, or could harm it.
pub(super) fn reaches_beyond_node(pod: &Pod, other: &Pod) -> bool {
    let repels_widely = |pod: &Pod, other: &Pod| {
        let mut terms = pod.spec.anti_affinity.required.iter();
        terms.any(|term| {
            term.topology_key != well_known::HOSTNAME && term.selector.matches(&other.meta.labels)
        })
    };
    depends_on(pod, &other.meta.labels) || repels_widely(pod, other) || repels_widely(other, pod)
}
