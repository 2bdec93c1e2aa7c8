//! Why the agent itself ends a pod, or does not let it begin.

use holdfast_model::{Condition, well_known};

use crate::agent::notes::Happening;
use crate::agent::status::PodStatus;

pub(super) const DISRUPTION_TARGET: &str = "DisruptionTarget";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::agent) enum Verdict {
    Rejected(Condition),
    /// For the node's sake.
    Evicted(String),
    /// It has passed a limit of its own on local storage.
    Overgrown(String),
    Overdue,
}

impl Verdict {
    const OVERDUE: &str = "Pod was active on the node longer than the specified deadline";

    /// One that an earlier agent has begun to carry out.
    pub(super) fn recalled(status: &PodStatus) -> Option<Self> {
        let is_marked = status
            .condition(DISRUPTION_TARGET)
            .is_some_and(|own| own.reason == well_known::TERMINATION_BY_KUBELET);
        match status.reason.as_str() {
            well_known::EVICTED if is_marked => Some(Self::Evicted(status.message.to_string())),
            well_known::EVICTED => Some(Self::Overgrown(status.message.to_string())),
            "DeadlineExceeded" => Some(Self::Overdue),
            _ => None,
        }
    }

    pub(super) fn detail(&self) -> Condition {
        match self {
            Self::Rejected(why) => Condition::new(&why.reason, format!("Pod was rejected: {}", why.message)),
            Self::Evicted(message) | Self::Overgrown(message) => Condition::new(well_known::EVICTED, message),
            Self::Overdue => Condition::new("DeadlineExceeded", Self::OVERDUE),
        }
    }

    pub(super) fn happening(&self) -> (Happening, String) {
        match self {
            Self::Rejected(why) => (Happening::Rejected, why.to_string()),
            Self::Evicted(message) | Self::Overgrown(message) => (Happening::Evicted, message.clone()),
            Self::Overdue => (Happening::DeadlineExceeded, Self::OVERDUE.to_owned()),
        }
    }
}
