//! What can hold a termination up, by its reason.

use std::fmt;

use holdfast_model::text::some_of;
use holdfast_model::{DisruptionLimit, Key, Store};
use holdfast_protocol::{Reason, Settings};

/// Why the gate does not let a termination through.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum GateRefusal {
    Paused(Key),
    Budgets(Vec<Key>),
}

impl fmt::Display for GateRefusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paused(limit) => write!(f, "DisruptionLimit {limit} is paused, until `holdfast resume`"),
            Self::Budgets(budgets) => write!(
                f,
                "it would break PodDisruptionBudget {}, and preemption-breaks-budgets is false",
                some_of(budgets)
            ),
        }
    }
}

pub(crate) fn check_pause(store: &Store) -> Result<(), GateRefusal> {
    DisruptionLimit::pausing(store).map_or(Ok(()), |limit| Err(GateRefusal::Paused(limit.meta.key.clone())))
}

/// The limit's rate is not reviewed here: resizes and drains are recorded beforehand, and the others afterwards.
pub(crate) fn review(store: &Store, settings: &Settings, reason: &Reason) -> Result<(), GateRefusal> {
    // No pause stops the cloud, and a pod is better off drained than lost.
    if !settings.behaviour.gate.reviews_terminations || matches!(reason, Reason::CloudDrain(..)) {
        return Ok(());
    }
    check_pause(store)?;
    match reason {
        Reason::Preemption(preemption) => match preemption.broken_budgets.as_slice() {
            broken @ [_, ..] if !settings.preemption_breaks_budgets => {
                Err(GateRefusal::Budgets(broken.to_vec()))
            }
            _ => Ok(()),
        },
        // No budget can keep a pod alive on a dead node.
        Reason::Taint(_) => Ok(()),
        // The Eviction API holds it to its budgets.
        Reason::Resize(_) | Reason::ScaleDown(_) | Reason::CloudDrain(..) => Ok(()),
    }
}
