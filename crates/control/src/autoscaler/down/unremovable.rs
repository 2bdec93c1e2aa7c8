//! Why a node is not removed.

use std::fmt;
use std::time::Duration;

use holdfast_model::text::counted;
use holdfast_model::{Key, Name, Pod, Resource, Time, format_duration};
use holdfast_protocol::settings::MILLION;

use crate::disruption::Objection;
use crate::gate::{GateRefusal, LimitWait};
use crate::lifecycle::Brake;

/// Why a node is not removed. Its text and its variant's name go into the node's note.
#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr, thiserror::Error)]
pub(crate) enum UnremovableReason {
    // While one of these holds, the node is needed, and has no timer.
    #[error("the cloud does not list its machine in group {group}")]
    Unlisted { group: Name },
    #[error("{setting} is false")]
    Disabled { setting: &'static str },
    #[error("it is annotated cluster-autoscaler.kubernetes.io/scale-down-disabled")]
    ScaleDownDisabledAnnotation,
    #[error("node {0} has the same spec.providerID")]
    DuplicateProviderId(Name),
    #[error("more nodes are unready than max-total-unready-percentage allows")]
    UnhealthyCluster,
    #[error("it is still starting")]
    Starting,
    #[error("its pods request more of its {} than {}", .0.resource, .0)]
    NotUnderutilized(Threshold),
    #[error("pod {0} {1}")]
    BlockedByPod(Key, BlockingPodReason),
    /// The key is that of the volume's claim.
    #[error("its own disk holds the volume of PersistentVolumeClaim {0}")]
    LocalVolume(Key),
    #[error("it may only be cut off: {0}")]
    EvictionBrake(Brake),
    #[error("group {group} would fall below its minimum of {size}")]
    NodeGroupMinSizeReached { group: Name, size: usize },
    #[error("pod {0} turned out to need it")]
    NeededByPod(Key),
    #[error("it is underused, but enough other nodes are ahead of it to be drained")]
    Queued,
    #[error("a pod kept it at the last look, and unremovable-node-recheck-timeout has not run out")]
    RecentlyUnremovable { until: Time },
    #[error("its removal has just failed")]
    RemovalFailed,

    // While one of these holds, the node is unneeded, and its timer runs.
    #[error("its {setting} of {} has not run out", format_duration(*.length))]
    NotUnneededLongEnough { setting: &'static str, length: Duration, until: Time },
    #[error("its time ran out while holdfast was not looking, so it is watched for longer")]
    ExpiredUnobserved { until: Time },
    #[error("{setting} is running, for group {group}")]
    Delay { setting: &'static str, group: Name, until: Time },
    #[error("the cloud has refused to terminate a machine of group {group}, so a drain could be in vain")]
    TerminationRefused { group: Name, until: Time },
    #[error("holdfast was stopped")]
    Stopping,
    #[error(
        "without it the zones of group {group} would be uneven, and the cloud's zone rebalancing would \
         terminate another node"
    )]
    ZoneImbalance { group: Name },
    #[error("the machines that the cloud lists in group {group} do not match its target")]
    GroupSizeMismatch { group: Name },
    #[error("the cluster would fall below {setting}")]
    MinimalResourceLimitExceeded { setting: &'static str },
    #[error("the cloud cannot be read: {0}")]
    CloudDown(Name),
    #[error("a removal must be recorded in ConfigMap {map}, and {error}")]
    Journal { map: Key, error: Name },
    #[error("{0}")]
    Gate(GateRefusal),
    #[error("{}", limit_wait(*.pods, .wait))]
    DisruptionLimit { pods: usize, wait: LimitWait },
    #[error("it waits for its turn under {setting}")]
    Parallelism { setting: &'static str },
    #[error("another drain is drawing on PodDisruptionBudget {0}")]
    SharedBudget(Key),
}

/// A utilization threshold, with the resource that it applies to and the setting that it comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Threshold {
    pub(super) resource: Resource,
    pub(super) setting: &'static str,
    pub(super) millionths: u32,
}

/// Why a pod cannot be moved.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum BlockingPodReason {
    #[error("is outside the namespaces that holdfast is confined to")]
    OtherNamespace,
    #[error("has a controller that does not exist")]
    OwnerGone,
    #[error("has fewer replicas than min-replica-count")]
    FewReplicas,
    #[error("has no controller to replace it")]
    NoController,
    #[error("belongs to a {0} (skip-nodes-with-custom-controller-pods)")]
    CustomController(Name),
    #[error("is a young system pod with no PodDisruptionBudget (skip-nodes-with-system-pods)")]
    System { until: Time },
    #[error("has the local volume {0} (skip-nodes-with-local-storage)")]
    LocalVolume(Name),
    #[error("{0}")]
    Objection(Objection),
    #[error("is under more than one PodDisruptionBudget, so the API will not evict it")]
    TwoBudgets,
    #[error("has this node as the nodeName of its template")]
    Pinned,
    #[error("tolerates the taint of a node that is being removed, and could come straight back")]
    WouldReturn,
    #[error("would have nowhere to go: {}", .0.trim_end_matches('.'))]
    NoRoom(String),
    /// It has room only if the scheduler happens to place the others well.
    #[error("could be left with nowhere to go, depending on where the scheduler puts the others")]
    DependsOnPlacementOrder,
}

pub(super) fn require(holds: bool, otherwise: UnremovableReason) -> Result<(), UnremovableReason> {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn limit_wait(pods: usize, wait: &LimitWait) -> String {
    let LimitWait::Spent { allowed, per, .. } = wait else {
        return "resizes have waited longer for the DisruptionLimit".to_owned();
    };
    let (allowed, per, pods) = (counted(*allowed, "pod"), format_duration(*per), counted(pods, "pod"));
    format!("the DisruptionLimit, of {allowed} in {per}, has no room for its {pods}")
}

impl BlockingPodReason {
    /// Why the pod's node is kept.
    pub(super) fn of(self, pod: &Pod) -> UnremovableReason {
        UnremovableReason::BlockedByPod(pod.meta.key.clone(), self)
    }
}

impl UnremovableReason {
    pub(crate) fn after_failure(group: &Name, until: Time) -> Self {
        Self::Delay { setting: "scale-down-delay-after-failure", group: group.clone(), until }
    }

    /// When the reason ends, if time alone ends it.
    pub(crate) fn until(&self) -> Option<Time> {
        match self {
            Self::NotUnneededLongEnough { until, .. }
            | Self::ExpiredUnobserved { until }
            | Self::RecentlyUnremovable { until }
            | Self::Delay { until, .. }
            | Self::TerminationRefused { until, .. }
            | Self::BlockedByPod(_, BlockingPodReason::System { until })
            | Self::DisruptionLimit { wait: LimitWait::BehindResizes { until }, .. } => Some(*until),
            Self::DisruptionLimit { wait: LimitWait::Spent { until, .. }, .. } => *until,
            Self::BlockedByPod(_, BlockingPodReason::Objection(objection)) => objection.until(),
            _ => None,
        }
    }
}

impl fmt::Display for Threshold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.setting, f64::from(self.millionths) / f64::from(MILLION))
    }
}
