//! Whether a victim's replacement would find a node.

use std::sync::Arc;

use holdfast_model::{Kind, Pod};
use holdfast_placement::{NodeId, Trial};

use super::VictimSearch;
use crate::disruption::replacement;

pub(super) fn is_replaced_elsewhere(pod: &Pod) -> bool {
    pod.meta.owner.is_some() && !pod.meta.is_owned_by(Kind::DaemonSet)
}

impl<'e> VictimSearch<'_, '_, 'e> {
    /// Each victim is judged alone, so two may count on the same room. A pod that nothing would
    /// replace is stranded too.
    pub(super) fn is_stranded(&mut self, trial: &mut Trial<'e>, node: NodeId, victim: &Pod) -> bool {
        if !is_replaced_elsewhere(victim) {
            return true;
        }
        let replacement = replacement::at_present_size(trial.store(), victim);
        let nodes = self.nodes_with_room.get(trial, &replacement);
        nodes.is_empty()
            || trial.without([victim.uid()], |trial| {
                trial.place(self.attempt.pod(), node);
                let prepared = trial.prepare(&Arc::new(replacement));
                !prepared.is_ok_and(|prepared| {
                    nodes.iter().any(|other| *other != node && trial.fits(&prepared, *other))
                })
            })
    }
}
