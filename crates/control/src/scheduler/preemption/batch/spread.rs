//! Holds a plan to the hard topology spreads of its pods, and to their affinity to each other.
//!
//! Where a replica may go depends on where the others have gone, so those are put into the trial for a while.

use holdfast_placement::{NodeId, Rejection};

use super::plan::Plan;
use super::{BatchPlanner, Class};
use crate::scheduler::nominee_guard::depends_on;

/// A node, and the class of a pod that a plan puts there.
pub(super) type Guest = (NodeId, usize);

impl BatchPlanner<'_, '_, '_> {
    /// The nodes that could take a pod of the class, given room and its turn.
    pub(super) fn nodes_for(&self, class: usize) -> Vec<NodeId> {
        let Class { prepared, replicas, conflicts, .. } = &self.classes[class];
        let mut nodes = self.trial.nodes_for(prepared);
        nodes.retain(|node| match self.trial.check_all_but_room(prepared, *node) {
            Ok(()) => true,
            Err(Rejection::Spread) if replicas.len() > 1 => true,
            Err(_) => conflicts.contains_key(node),
        });
        nodes
    }

    /// As many of the guests as can be bound one after the other, in that order.
    pub(super) fn in_turn(&mut self, guests: Vec<Guest>) -> Vec<Guest> {
        let ordered = self.place_replicas(guests);
        self.remove_replicas(&ordered);
        ordered
    }

    /// The same, and the replicas among them stay in the trial.
    pub(super) fn place_replicas(&mut self, mut guests: Vec<Guest>) -> Vec<Guest> {
        let mut ordered = Vec::with_capacity(guests.len());
        loop {
            let before = ordered.len();
            ordered.extend(guests.extract_if(.., |guest| self.place_replica(*guest)));
            if ordered.len() == before {
                return ordered;
            }
        }
    }

    pub(super) fn remove_replicas(&mut self, guests: &[Guest]) {
        for (_, class) in guests {
            let Class { replicas, in_trial, .. } = &mut self.classes[*class];
            if let Some(last) = in_trial.checked_sub(1) {
                *in_trial = last;
                self.trial.remove(replicas[last].uid());
            }
        }
    }

    /// The plan's guests that the class's hard spread or affinity counts.
    pub(super) fn counted_by(&self, class: usize, plan: &Plan) -> Vec<Guest> {
        let Some(replica) = self.classes[class].replicas.first() else { return Vec::new() };
        let is_counted =
            |(_, other): &Guest| depends_on(replica, &self.classes[*other].prepared.pod.meta.labels);
        plan.guests().filter(is_counted).collect()
    }

    /// For a pod that takes no turns it always is.
    pub(super) fn is_turn_of(&self, (node, class): Guest) -> bool {
        self.classes[class].replicas.is_empty() || self.admits(node, class)
    }

    /// Returns whether it was this guest's turn.
    fn place_replica(&mut self, guest @ (node, class): Guest) -> bool {
        let is_its_turn = self.is_turn_of(guest);
        let Class { replicas, in_trial, .. } = &mut self.classes[class];
        if let Some(replica) = replicas.get(*in_trial).filter(|_| is_its_turn) {
            self.trial.place(replica, node);
            *in_trial += 1;
        }
        is_its_turn
    }
}
