//! What can hold a termination up, by its reason.

use holdfast_model::text::some_of;
use holdfast_model::{DisruptionLimit, Key, Store};
use holdfast_protocol::{Preemption, Reason, Settings};

/// Why the gate does not let a termination through.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum GateRefusal {
    #[error("DisruptionLimit {0} is paused, until `holdfast resume`")]
    Paused(Key),
    #[error("it would break PodDisruptionBudget {}, and preemption-breaks-budgets is false", some_of(.0))]
    Budgets(Vec<Key>),
}

pub(crate) fn check_pause(store: &Store) -> Result<(), GateRefusal> {
    DisruptionLimit::pausing(store).map_or(Ok(()), |limit| Err(GateRefusal::Paused(limit.meta.key.clone())))
}

/// The limit's rate is charged elsewhere: before resizes and drains, and after other terminations.
pub(crate) fn review(store: &Store, settings: &Settings, reason: &Reason) -> Result<(), GateRefusal> {
    // The cloud takes the node even during a pause, and a pod is better off drained than lost.
    if !settings.behaviour.gate.reviews_terminations || matches!(reason, Reason::CloudDrain(..)) {
        return Ok(());
    }
    check_pause(store)?;
    match reason {
        Reason::Preemption(Preemption { broken_budgets, .. }) => {
            let is_allowed = broken_budgets.is_empty() || settings.preemption_breaks_budgets;
            if is_allowed { Ok(()) } else { Err(GateRefusal::Budgets(broken_budgets.clone())) }
        }
        // No budget can keep a pod alive on a dead node.
        Reason::Taint(_) => Ok(()),
        // The Eviction API holds it to its budgets.
        Reason::Resize(_) | Reason::ScaleDown(_) | Reason::Consolidation(_) | Reason::CloudDrain(..) => {
            Ok(())
        }
    }
}
