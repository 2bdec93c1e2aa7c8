//! Disruptions that can wait, and so pay under the limit before they happen.

use std::sync::Arc;

use holdfast_model::{ANSWER_TIMEOUT, Action, Pod, REQUEST_TIMEOUT, Reason, Spend};

use super::spending::{Asker, Ticket};
use super::webhook::price;
use super::{Stage, Termination, review};
use crate::Shared;

/// The answer comes from `Gate::take_answers`.
pub(crate) fn ask_for_turn(shared: &mut Shared, pod: &Pod, ends_pod: bool) {
    let (now, named) = (shared.now, price(shared.now, pod));
    // A payment that names its pod is refunded if the pod lives on.
    let price = if ends_pod { named } else { Spend { pod: None, ..named } };
    let ticket =
        Ticket { asker: Asker::Loop(pod.uid().clone()), price, pays: true, deadline: now + ANSWER_TIMEOUT };
    shared.gate.spending.ask(now, ticket);
}

/// Evicts a pod whose turn has come, once. Returns false if a pause has come between.
pub(crate) fn evict(shared: &mut Shared, pod: &Arc<Pod>, reason: Reason) -> bool {
    let Shared { now, settings, view, gate, writes, .. } = shared;
    if review(view.store(), settings, &reason).is_err() {
        return false;
    }
    let (reason, stage) = (Arc::new(reason), Stage::EvictionSent { until: *now + REQUEST_TIMEOUT });
    writes.send(*now, pod.reference(), Action::Evict(reason.clone(), None));
    gate.decisions_made += 1;
    let termination =
        Termination { pod: pod.clone(), reason, decision: gate.decisions_made, stage, is_withdrawn: false };
    gate.terminations.insert(pod.uid().clone(), termination);
    true
}
