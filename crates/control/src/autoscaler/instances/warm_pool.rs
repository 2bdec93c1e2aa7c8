//! Puts an instance back into service that we terminated, and that its group has taken out of the warm pool again.

use holdfast_model::Name;

use super::Reconciler;
use crate::autoscaler::down::{AbortReason, UnremovableReason};
use crate::autoscaler::inventory::GroupState;
use crate::autoscaler::termination::shown_by;

impl Reconciler<'_> {
    /// A termination that never reached the cloud looks the same. That mistake only resets the node's timer.
    pub(super) fn take_back_reused(&mut self, group: &GroupState) {
        let Self { cluster, scale_down, context, .. } = self;
        if !group.cloud.reuses_instances {
            return;
        }
        for member in &group.members {
            let (id, journal) = (Name::from(member.instance.id()), cluster.records.of(group.name()));
            let Some(termination) = journal.terminations.get_mut(&id) else { continue };
            let is_running = !member.instance.is_leaving() && group.cloud.departure_of(&id).is_none();
            let certain_at = shown_by(termination.at);
            if cluster.unsent_terminations.contains(&id)
                || !is_running
                || !cluster.schedule.next_scan.has_come(context.now, certain_at)
                || !cluster.cloud.was_read_since(certain_at)
            {
                continue;
            }
            termination.is_confirmed = false;
            if member.node.as_ref().is_some_and(|node| !node.is_ready()) {
                journal.unregistered.entry(id.clone()).or_insert(context.now);
            }
            // The journal's entry is removed after the node's note. Otherwise a restart would resume the removal.
            match member.node.as_ref().filter(|node| node.removal().is_some()) {
                Some(node) => {
                    let name = node.meta.name();
                    if let Some(state) = scale_down.node_states.get_mut(name) {
                        state.is_departing = false;
                    }
                    let reason = AbortReason::Needed(UnremovableReason::Starting);
                    scale_down.abort_removal(cluster, context, name, reason);
                }
                None => {
                    journal.terminations.remove(&id);
                    cluster.schedule.note_change(context.now);
                }
            }
        }
    }
}
