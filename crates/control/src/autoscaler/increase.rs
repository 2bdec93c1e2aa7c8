//! Asks the cloud for more machines. The call names the target, so it can be repeated without harm.

use std::time::Duration;

use holdfast_model::Name;
use holdfast_protocol::AutoscalerEvent;
use holdfast_protocol::cloud::{CloudAction, CloudReply, CloudSnapshot};
use holdfast_protocol::telemetry::Observation;

use super::cluster_state::ClusterState;
use super::inventory::GroupState;
use super::ownership::record_launch;
use super::records::emit_cluster_event;
use crate::context::LoopContext;
use crate::writes::DEADLINE;

/// A scale-up waits at most this long for the journal to be saved, because pending pods matter more.
const JOURNAL_WAIT: Duration = Duration::from_secs(2);

impl ClusterState {
    /// What the cloud shows, or what we have asked for and it has yet to show.
    pub(super) fn target_of(&mut self, context: &mut LoopContext, group: &GroupState) -> usize {
        let (name, listed) = (group.name(), group.cloud.target);
        let journal = self.records.of(name);
        let lapses_at = journal.scaled_up.unwrap_or_default() + CloudSnapshot::MAX_LAG;
        journal.asked_for.take_if(|asked| *asked <= listed);
        let lapsed = journal.asked_for.take_if(|_| self.schedule.next_scan.has_come(context.now, lapses_at));
        let target = journal.asked_for.unwrap_or(listed);
        if let Some(asked) = lapsed
            && self.cloud.outage.is_none()
            && self.increases.get(name) != Some(&None)
        {
            let why = format!("the cloud did not take a target of {asked}");
            self.back_off(context, name, AutoscalerEvent::FailedToScaleUpGroup, why.into());
        }
        target
    }

    /// Raises the target by `nodes`. Returns false if the target is that high already, and the cloud has not filled
    /// it.
    pub(super) fn grow(&mut self, context: &mut LoopContext, group: &mut GroupState, nodes: usize) -> bool {
        let (now, name, to) = (context.now, group.name().clone(), group.size + nodes);
        let journal = self.records.of(&name);
        let from = journal.asked_for.unwrap_or(group.cloud.target);
        if to <= from {
            return false;
        }
        (journal.scaled_up, journal.asked_for) = (Some(now), Some(to));
        (journal.short_since, journal.is_given_up) = (Some(now), false);
        if context.settings.behaviour.autoscaler.verifies_group_ownership {
            record_launch(journal, &group.cloud, to);
        }
        // A lower target that is still on its way could land after this one.
        self.increases.retain(|other, again_at| *other != name || *again_at > Some(now));
        let max = group.cloud.max;
        let note = format!("Scale-up: setting group {name} size to {to} instead of {from} (max: {max})");
        emit_cluster_event(context, AutoscalerEvent::ScaledUpGroup, note);
        context.observe(Observation::NodesAskedFor(to - from));
        group.upcoming.extend(std::iter::repeat_n(None, nodes));
        group.size = to;
        self.schedule.note_change(now);
        true
    }

    pub(super) fn send_increases(&mut self, context: &mut LoopContext) {
        let now = context.now;
        for (name, journal) in &self.records.journal.groups {
            let Some((to, decided)) = journal.asked_for.zip(journal.scaled_up) else { continue };
            if !self.cloud.groups.contains_key(name) {
                continue;
            }
            let is_due = match self.increases.get(name) {
                Some(again_at) => again_at.is_some_and(|at| self.schedule.next_poll.has_come(now, at)),
                None => {
                    self.records.is_stored(context, name, |journal| journal.asked_for)
                        || self.schedule.next_poll.has_come(now, decided + JOURNAL_WAIT)
                }
            };
            if is_due && now < decided + CloudSnapshot::MAX_LAG {
                self.increases.insert(name.clone(), Some(now + DEADLINE));
                self.schedule.next_poll.set(now + DEADLINE);
                self.calls.send(context, name, CloudAction::Grow { to });
            }
        }
    }

    pub(super) fn on_grown(&mut self, context: &mut LoopContext, group: &Name, to: usize, reply: CloudReply) {
        let journal = self.records.of(group);
        match reply {
            CloudReply::Unknown(_) => {}
            _ if journal.asked_for != Some(to) => {
                self.increases.swap_remove(group);
            }
            CloudReply::Done | CloudReply::AlreadyLeaving => {
                self.increases.insert(group.clone(), None);
            }
            CloudReply::Refused(why) => {
                journal.asked_for = None;
                self.back_off(context, group, AutoscalerEvent::FailedToScaleUpGroup, why);
                self.schedule.note_change(context.now);
            }
            CloudReply::Busy(_) => {}
        }
    }
}
