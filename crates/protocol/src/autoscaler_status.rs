//! What the autoscaler tells people: the content of stock's status ConfigMap, and stock's Events.

use holdfast_model::{Name, Time, named};

/// The content of the cluster autoscaler's status ConfigMap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AutoscalerStatus {
    /// Why nothing is being done, if the cloud cannot be read.
    pub message: Option<Name>,
    pub cluster: AutoscalerHealth,
    pub groups: Vec<GroupStatus>,
}

/// The status of one node group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupStatus {
    pub name: Name,
    pub min: usize,
    pub max: usize,
    pub target: usize,
    /// Why it is backed off, while it is.
    pub backoff: Option<Name>,
    pub vitals: AutoscalerHealth,
}

/// The health and scaling activity of a node group, or of the whole cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AutoscalerHealth {
    pub is_healthy: Timestamped<bool>,
    pub is_scaling_up: Timestamped<bool>,
    /// Unneeded nodes. `since` is when there last came to be some, or none.
    pub candidates: Timestamped<usize>,
    pub nodes: NodeCounts,
}

/// A value, with the time of its last transition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timestamped<T> {
    pub value: T,
    pub since: Time,
}

/// The number of nodes or instances in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeCounts {
    pub ready: usize,
    pub not_started: usize,
    pub unready: usize,
    pub being_deleted: usize,
    pub unregistered: usize,
    pub long_unregistered: usize,
}

impl NodeCounts {
    pub fn registered(&self) -> usize {
        self.ready + self.not_started + self.unready + self.being_deleted
    }
}

named! {
    /// The `reason` of a cluster autoscaler's Event.
    AutoscalerEvent {
        TriggeredScaleUp = "TriggeredScaleUp",
        NotTriggerScaleUp = "NotTriggerScaleUp",
        ScaledUpGroup = "ScaledUpGroup",
        FailedToScaleUpGroup = "FailedToScaleUpGroup",
        ScaleUpTimedOut = "ScaleUpTimedOut",
        ScaleUpFailed = "ScaleUpFailed",
        /// On an evicted pod, its note is the reason; also on the node and on the ConfigMap.
        ScaleDown = "ScaleDown",
        ScaleDownEmpty = "ScaleDownEmpty",
        ScaleDownFailed = "ScaleDownFailed",
        DeleteUnregistered = "DeleteUnregistered",
        MaxNodesTotalReached = "MaxNodesTotalReached",
        ClusterUnhealthy = "ClusterUnhealthy",
        Cleanup = "ClusterAutoscalerCleanup",
        /// Ours alone: on a node that the cloud is taking, and on each pod drained from it.
        CloudDrain = "CloudDrain",
        /// Ours alone: on a node whose NodeClaim is being deleted. Its note says what that saves.
        Consolidated = "Consolidated",
        /// Ours alone: on a node of a NodePool, with what keeps it.
        Unconsolidatable = "Unconsolidatable",
    }
}

impl AutoscalerEvent {
    pub fn is_warning(self) -> bool {
        matches!(self, Self::FailedToScaleUpGroup | Self::ScaleUpTimedOut | Self::ScaleUpFailed)
            || matches!(self, Self::ScaleDownFailed | Self::MaxNodesTotalReached | Self::ClusterUnhealthy)
    }
}
