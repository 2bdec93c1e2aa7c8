//! Why a pod is not disrupted.

use holdfast_model::text::some_of;
use holdfast_model::{Key, Name, Time, well_known};

use super::quota::QuotaExceeded;

/// A reason not to disrupt a pod. Its text is written to follow the pod's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Objection {
    #[error("is annotated cluster-autoscaler.kubernetes.io/safe-to-evict=false")]
    NotSafeToEvict,
    #[error("is safe to evict only on completion")]
    SafeOnCompletion,
    #[error("belongs to a Job, and would lose its work")]
    WorkingJob,
    #[error("belongs to a Job that evictions could take past its backoffLimit")]
    JobWouldFail,
    #[error("is on a node that is not Ready, where its tolerations decide when it goes")]
    NodeNotReady,
    /// With the name of the volume.
    #[error("would lose the data in its volume {0}, which safe-to-evict-local-volumes does not list")]
    LocalData(Name),
    /// With the message that the API server would give.
    #[error("would have its replacement refused: {0}")]
    ReplacementRefused(String),
    #[error("would have its replacement refused: {0}")]
    ReplacementOverQuota(QuotaExceeded),
    #[error("would have its replacement wait for scheduling gate {0}")]
    ReplacementGated(Name),
    #[error(
        "is its workload's only replica, and no successor can start first, because {0}; \
                 safe-to-evict=true or a PodDisruptionBudget would allow the gap"
    )]
    OnlyReplica(NoSurge),
    #[error("is under PodDisruptionBudget {}, which allows no disruption", some_of(.0))]
    Budgets(Vec<Key>),
    /// With the time at which `minReadySeconds` next makes a replica available, if one waits for that.
    #[error("waits until its workload's replicas are all there and Ready")]
    ReplicasNotReady(Option<Time>),
    /// With the same time as `ReplicasNotReady`.
    #[error("waits until its successor is Ready")]
    SuccessorNotReady(Option<Time>),
}

impl Objection {
    /// When the objection may end without any change in the cluster.
    pub(crate) fn until(&self) -> Option<Time> {
        match self {
            Self::ReplicasNotReady(until) | Self::SuccessorNotReady(until) => *until,
            _ => None,
        }
    }

    /// Whether the objection ends when the pod completes.
    pub(crate) fn ends_with_completion(&self) -> bool {
        matches!(self, Self::SafeOnCompletion | Self::WorkingJob | Self::JobWouldFail)
    }
}

/// Why two replicas cannot safely run at once.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum NoSurge {
    #[error("it is not a Deployment's")]
    NotADeployment,
    #[error("its Deployment allows no surge")]
    Strategy,
    #[error("its volume {0} is for one node at a time")]
    ExclusiveVolume(Name),
    /// By the kind and the name of what selects the pod.
    #[error("{0} {1} selects it by its {label}", label = well_known::TEMPLATE_HASH)]
    SelectedByHash(&'static str, Name),
    #[error("{0} for two")]
    Quota(QuotaExceeded),
    #[error("the resize restarts its container")]
    Restart,
}
