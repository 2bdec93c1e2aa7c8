//! Why the agent itself ends a pod, or does not let it begin.

use holdfast_model::{ConditionDetail, well_known};

use crate::agent::protocol::EventReason;
use crate::agent::status::PodStatus;

pub(super) const DISRUPTION_TARGET: &str = "DisruptionTarget";

/// Why the agent itself has failed a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::agent) enum Failure {
    Rejected(ConditionDetail),
    /// The node is short of memory.
    MemoryPressure(String),
    /// It has passed a limit of its own on local storage.
    StorageExceeded(String),
    DeadlineExceeded,
}

impl Failure {
    const PAST_DEADLINE: &str = "Pod was active on the node longer than the specified deadline";

    /// The failure that an earlier agent has written to a pod's status, if any.
    pub(super) fn from_status(status: &PodStatus) -> Option<Self> {
        let mark = status.condition(DISRUPTION_TARGET);
        let is_marked = mark.is_some_and(|mark| mark.reason == well_known::TERMINATION_BY_KUBELET);
        match status.reason.as_str() {
            well_known::EVICTED if is_marked => Some(Self::MemoryPressure(status.message.to_string())),
            well_known::EVICTED => Some(Self::StorageExceeded(status.message.to_string())),
            "DeadlineExceeded" => Some(Self::DeadlineExceeded),
            _ => None,
        }
    }

    pub(super) fn condition(&self) -> ConditionDetail {
        match self {
            Self::Rejected(why) => {
                ConditionDetail::new(&why.reason, format!("Pod was rejected: {}", why.message))
            }
            Self::MemoryPressure(why) | Self::StorageExceeded(why) => {
                ConditionDetail::new(well_known::EVICTED, why)
            }
            Self::DeadlineExceeded => ConditionDetail::new("DeadlineExceeded", Self::PAST_DEADLINE),
        }
    }

    pub(super) fn event(&self) -> (EventReason, String) {
        match self {
            Self::Rejected(why) => (EventReason::Rejected, why.to_string()),
            Self::MemoryPressure(why) | Self::StorageExceeded(why) => (EventReason::Evicted, why.clone()),
            Self::DeadlineExceeded => (EventReason::DeadlineExceeded, Self::PAST_DEADLINE.to_owned()),
        }
    }
}
