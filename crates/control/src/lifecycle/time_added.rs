//! The `timeAdded` of NoExecute taints, from which tolerations count.
//!
//! Anyone who writes a node can drop that time or supply an old one. We write the right one to the node, so
//! that it outlasts a restart.

use std::time::Duration;

use holdfast_model::{Effect, Map, Name, Node, NodeConditionType, Taint, Time};

/// By node, the taints whose `timeAdded` is wrong, each as it should be.
#[derive(Default)]
pub(super) struct TimeAddedCorrections(Map<Name, Vec<Taint>>);

impl TimeAddedCorrections {
    /// Finds the wrong times in an edit of the node that is not ours.
    pub(super) fn on_edit(&mut self, now: Time, before: &[Taint], node: &Node, corrects_early: bool) {
        let name = node.meta.name();
        let corrected = self.0.swap_remove(name).unwrap_or_default();
        let correction = |taint: &Taint| {
            let known = corrected.iter().chain(before).find(|old| old.is_like(taint) && old.added.is_some());
            let earliest = known.and_then(|old| old.added).unwrap_or(now.rounded_up());
            let is_wrong = match taint.added {
                Some(added) => added < earliest && corrects_early,
                None => known.is_some(),
            };
            is_wrong.then(|| Taint { added: Some(earliest), ..taint.clone() })
        };
        let evicting = node.taints.iter().filter(|taint| taint.effect == Effect::NoExecute);
        self.note(name, evicting.filter_map(correction).collect());
    }

    fn note(&mut self, node: &Name, corrections: Vec<Taint>) {
        if !corrections.is_empty() {
            self.0.insert(node.clone(), corrections);
        }
    }

    /// Finds the wrong times on a node of the first list. Its taints may have arrived as late as they were last written.
    /// Those for an outage count from the `Ready` condition at the earliest.
    pub(super) fn on_first_sight(&mut self, now: Time, node: &Node) {
        let Some(written) = node.taints_written else { return self.forget(node.meta.name()) };
        let earliest = Some((written + Duration::from_secs(1)).min(now.rounded_up()));
        let evicting = node.taints.iter().filter(|taint| taint.effect == Effect::NoExecute);
        let wrong = evicting
            .filter(|taint| !taint.is_for_outage() && taint.added.is_some() && taint.added < earliest);
        self.note(node.meta.name(), wrong.map(|taint| Taint { added: earliest, ..taint.clone() }).collect());
    }

    pub(super) fn forget(&mut self, node: &Name) {
        self.0.swap_remove(node);
    }

    /// Gives each NoExecute taint the time that it should have.
    pub(super) fn correct(&self, now: Time, node: &Node, taints: &mut [Taint], corrects_early: bool) {
        let corrections = self.0.get(node.meta.name()).map_or(&[][..], Vec::as_slice);
        for taint in taints.iter_mut().filter(|taint| taint.effect == Effect::NoExecute) {
            let corrected = corrections.iter().find(|right| right.is_like(taint));
            taint.added = corrected.and_then(|right| right.added).or(taint.added).or(Some(now.rounded_up()));
            if corrects_early {
                taint.added = taint.added.max(condition_began(now, node, taint));
            }
        }
    }
}

/// A taint cannot be older than the `Ready` condition that it stands for. A transition in the future comes from a
/// node's wrong clock, and is ignored.
fn condition_began(now: Time, node: &Node, taint: &Taint) -> Option<Time> {
    node.outage_taint().filter(|due| due.is_like(taint))?;
    node.condition(NodeConditionType::Ready)?.since.filter(|since| *since <= now)
}
