//! Terminates an instance exactly once.
//!
//! A second call would lower the target again, and the cloud would choose whom that kills. So the intent is in
//! the journal before the call is made, and only a definite no from the cloud, or a cloud snapshot too late to be
//! lagging, takes it out.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::autoscaler::Termination;
use holdfast_model::{Name, Node, Set, Time};
use holdfast_protocol::cloud::{CloudAction, CloudSnapshot, Instance};

use super::cluster_state::ClusterState;
use crate::context::LoopContext;
use crate::writes::DEADLINE;

/// A call is made within this time of its entry in the journal, or the entry is renewed.
pub(super) const SENT_WITHIN: Duration = Duration::from_secs(30);

/// From this time on, every cloud snapshot shows the effect of a call that was entered in the journal at `at`.
pub(super) fn shown_by(at: Time) -> Time {
    at + SENT_WITHIN + DEADLINE + CloudSnapshot::MAX_LAG
}

impl ClusterState {
    /// Whether we have asked for its machine to be terminated, as one that had no Node.
    pub(super) fn is_terminated_as_unregistered(&self, node: &Node) -> bool {
        let mut journals = self.records.journal.groups.values();
        let termination = journals.find_map(|journal| journal.terminations.get(node.instance_id()?));
        termination.is_some_and(|termination| termination.node.is_none())
    }

    /// Whether this process or an earlier one may have made the call.
    pub(super) fn is_terminating(&self, group: &Name, instance: &str) -> bool {
        let journal = self.records.group(group);
        journal.is_some_and(|journal| journal.terminations.contains_key(instance))
            && !self.unsent_terminations.contains(instance)
    }

    /// Records the intent. Returns whether it has been saved, so that the call can be made now.
    pub(super) fn intend_termination(
        &mut self,
        context: &LoopContext,
        group: &Name,
        instance: &str,
        node: Option<&Name>,
    ) -> bool {
        let (now, terminations) = (context.now, &mut self.records.of(group).terminations);
        if terminations.get(instance).is_none_or(|termination| termination.at + SENT_WITHIN < now) {
            terminations.insert(
                instance.into(),
                Termination { at: now, node: node.cloned(), ..Termination::default() },
            );
            self.unsent_terminations.insert(instance.into());
        }
        self.records.is_stored(context, group, |journal| journal.terminations.get(instance).cloned())
    }

    pub(super) fn drop_intent(&mut self, group: &Name, instance: &str) {
        if self.unsent_terminations.swap_remove(instance) {
            self.records.of(group).terminations.remove(instance);
        }
    }

    pub(super) fn terminate(
        &mut self,
        context: &mut LoopContext,
        group: &Name,
        instance: &Instance,
        node: Option<Arc<Node>>,
    ) {
        self.unsent_terminations.swap_remove(instance.id());
        if node.is_some() {
            self.records.of(group).scaled_down = Some(context.now);
        }
        self.calls.send(context, group, CloudAction::Terminate { instance: instance.clone(), node });
        self.schedule.note_change(context.now);
    }

    /// Settles the calls whose replies were lost, and forgets those that no cloud snapshot can show any more.
    /// Returns the nodes whose termination never reached the cloud.
    pub(super) fn review_terminations(&mut self, context: &LoopContext) -> Set<Name> {
        let (now, store) = (context.now, context.view.store());
        let mut never_terminated: Set<Name> = Set::default();
        for (name, journal) in &mut self.records.journal.groups {
            let group = self.cloud.groups.get(name).cloned();
            journal.terminations.retain(|id, termination| {
                if self.unsent_terminations.contains(id) {
                    return true;
                }
                let listed = group.as_ref().and_then(|group| group.instance(id));
                let is_listed_as_leaving =
                    group.as_ref().is_some_and(|group| group.departure_of(id).is_some())
                        || listed.is_some_and(Instance::is_leaving);
                termination.is_confirmed |= is_listed_as_leaving;
                let node = termination.node.as_ref().and_then(|name| store.named::<Node>(name));
                let node = node.filter(|node| node.instance_id() == Some(id));
                // A provider also says yes when its own fresh read misses the instance.
                let is_doubted = !termination.is_confirmed || node.is_some_and(|node| node.is_ready());
                let certain_at = shown_by(termination.at);
                // It may be back from the warm pool, which `take_back_reused` sees to.
                if listed.is_some() && group.as_ref().is_some_and(|group| group.reuses_instances) {
                    return true;
                }
                if listed.is_some() && is_doubted && !is_listed_as_leaving {
                    let never_landed = self.schedule.next_scan.has_come(now, certain_at)
                        && self.cloud.was_read_since(certain_at);
                    if never_landed {
                        never_terminated.extend(termination.node.clone());
                    }
                    return !never_landed;
                }
                now < certain_at || listed.is_some() || node.is_some()
            });
        }
        never_terminated
    }
}
