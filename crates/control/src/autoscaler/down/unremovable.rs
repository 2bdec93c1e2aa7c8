//! Why a node is not removed.

use std::fmt;
use std::time::Duration;

use holdfast_model::text::counted;
use holdfast_model::{Key, Name, Resource, Time, format_duration};
use holdfast_protocol::settings::MILLION;

use crate::disruption::Objection;
use crate::gate::{GateRefusal, LimitWait};
use crate::lifecycle::Brake;

/// Why a node is not removed. Its text and its variant's name go into the node's note.
#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub(in crate::autoscaler) enum UnremovableReason {
    // While one of these holds, the node is needed, and has no timer.
    Unlisted {
        group: Name,
    },
    Disabled {
        setting: &'static str,
    },
    ScaleDownDisabledAnnotation,
    DuplicateProviderId(Name),
    UnhealthyCluster,
    Starting,
    NotUnderutilized(Threshold),
    BlockedByPod(Key, BlockingPodReason),
    /// The key is that of the volume's claim.
    LocalVolume(Key),
    EvictionBrake(Brake),
    NodeGroupMinSizeReached {
        group: Name,
        size: usize,
    },
    NeededByPod(Key),
    Queued,

    // While one of these holds, the node is unneeded, and its timer runs.
    NotUnneededLongEnough {
        setting: &'static str,
        length: Duration,
        until: Time,
    },
    ExpiredUnobserved {
        until: Time,
    },
    Delay {
        setting: &'static str,
        group: Name,
        until: Time,
    },
    Stopping,
    ZoneImbalance {
        group: Name,
    },
    GroupSizeMismatch {
        group: Name,
    },
    MinimalResourceLimitExceeded {
        setting: &'static str,
    },
    CloudDown(Name),
    Journal {
        map: Key,
        error: Name,
    },
    Gate(GateRefusal),

    DisruptionLimit {
        pods: usize,
        wait: LimitWait,
    },
    Parallelism {
        setting: &'static str,
    },
    SharedBudget(Key),
}

/// A utilization threshold, with the resource that it applies to and the setting that it comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::autoscaler) struct Threshold {
    pub(super) resource: Resource,
    pub(super) setting: &'static str,
    pub(super) millionths: u32,
}

/// Why a pod cannot be moved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::autoscaler) enum BlockingPodReason {
    OtherNamespace,
    OwnerGone,
    FewReplicas,
    NoController,
    CustomController(Name),
    System {
        until: Time,
    },
    LocalVolume(Name),
    Objection(Objection),
    TwoBudgets,
    Pinned,
    WouldReturn,
    NoRoom(String),
    /// It has room only if the scheduler happens to place the others well.
    DependsOnPlacementOrder,
}

impl UnremovableReason {
    /// When the reason ends, if time alone ends it.
    pub(in crate::autoscaler) fn until(&self) -> Option<Time> {
        match self {
            Self::NotUnneededLongEnough { until, .. }
            | Self::ExpiredUnobserved { until }
            | Self::Delay { until, .. }
            | Self::BlockedByPod(_, BlockingPodReason::System { until })
            | Self::DisruptionLimit { wait: LimitWait::BehindResizes { until }, .. } => Some(*until),
            Self::DisruptionLimit { wait: LimitWait::Spent { until, .. }, .. } => *until,
            Self::BlockedByPod(_, BlockingPodReason::Objection(objection)) => objection.until(),
            _ => None,
        }
    }
}

impl fmt::Display for UnremovableReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unlisted { group } => write!(f, "the cloud does not list its machine in group {group}"),
            Self::Disabled { setting } => write!(f, "{setting} is false"),
            Self::ScaleDownDisabledAnnotation => {
                f.write_str("it is annotated cluster-autoscaler.kubernetes.io/scale-down-disabled")
            }
            Self::UnhealthyCluster => {
                f.write_str("more nodes are unready than max-total-unready-percentage allows")
            }
            Self::DuplicateProviderId(other) => write!(f, "node {other} has the same spec.providerID"),
            Self::Starting => f.write_str("it is still starting"),
            Self::NotUnderutilized(threshold) => {
                write!(f, "its pods request more of its {} than {threshold}", threshold.resource)
            }
            Self::BlockedByPod(pod, blocker) => write!(f, "pod {pod} {blocker}"),
            Self::NodeGroupMinSizeReached { group, size } => {
                write!(f, "group {group} would fall below its minimum of {size}")
            }
            Self::NeededByPod(pod) => write!(f, "pod {pod} turned out to need it"),
            Self::Queued => {
                f.write_str("it is underused, but enough other nodes are ahead of it to be drained")
            }
            Self::NotUnneededLongEnough { setting, length, .. } => {
                write!(f, "its {setting} of {} has not run out", format_duration(*length))
            }
            Self::ExpiredUnobserved { .. } => {
                f.write_str("its time ran out while holdfast was not looking, so it is watched for longer")
            }
            Self::Delay { setting, group, .. } => write!(f, "{setting} is running, for group {group}"),
            Self::Stopping => f.write_str("holdfast was stopped"),
            Self::LocalVolume(claim) => {
                write!(f, "its own disk holds the volume of PersistentVolumeClaim {claim}")
            }
            Self::EvictionBrake(brake) => write!(f, "it may only be cut off: {brake}"),
            Self::ZoneImbalance { group } => write!(
                f,
                "without it the zones of group {group} would be uneven, and the cloud's zone rebalancing would \
                 terminate another node"
            ),
            Self::GroupSizeMismatch { group } => {
                write!(f, "the machines that the cloud lists in group {group} do not match its target")
            }
            Self::MinimalResourceLimitExceeded { setting } => {
                write!(f, "the cluster would fall below {setting}")
            }
            Self::CloudDown(why) => write!(f, "the cloud cannot be read: {why}"),
            Self::Journal { map, error } => {
                write!(f, "a removal must be recorded in ConfigMap {map}, and {error}")
            }
            Self::Gate(held) => held.fmt(f),

            Self::DisruptionLimit { pods, wait: LimitWait::Spent { allowed, per, .. } } => write!(
                f,
                "the DisruptionLimit, of {} in {}, has no room for its {}",
                counted(*allowed, "pod"),
                format_duration(*per),
                counted(*pods, "pod")
            ),
            Self::DisruptionLimit { wait: LimitWait::BehindResizes { .. }, .. } => {
                f.write_str("resizes have waited longer for the DisruptionLimit")
            }
            Self::Parallelism { setting } => write!(f, "it waits for its turn under {setting}"),
            Self::SharedBudget(budget) => {
                write!(f, "another drain is drawing on PodDisruptionBudget {budget}")
            }
        }
    }
}

impl fmt::Display for Threshold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.setting, f64::from(self.millionths) / f64::from(MILLION))
    }
}

impl fmt::Display for BlockingPodReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OtherNamespace => f.write_str("is outside the namespaces that holdfast is confined to"),
            Self::OwnerGone => f.write_str("has a controller that does not exist"),
            Self::FewReplicas => f.write_str("has fewer replicas than min-replica-count"),
            Self::NoController => f.write_str("has no controller to replace it"),
            Self::CustomController(kind) => {
                write!(f, "belongs to a {kind} (skip-nodes-with-custom-controller-pods)")
            }
            Self::System { .. } => {
                f.write_str("is a young system pod with no PodDisruptionBudget (skip-nodes-with-system-pods)")
            }
            Self::Objection(objection) => objection.fmt(f),
            Self::LocalVolume(volume) => {
                write!(f, "has the local volume {volume} (skip-nodes-with-local-storage)")
            }

            Self::TwoBudgets => {
                f.write_str("is under more than one PodDisruptionBudget, so the API will not evict it")
            }
            Self::Pinned => f.write_str("has this node as the nodeName of its template"),
            Self::WouldReturn => f.write_str(
                "tolerates the taint of a node that is being removed, and could come straight back",
            ),
            Self::NoRoom(diagnosis) => {
                write!(f, "would have nowhere to go: {}", diagnosis.trim_end_matches('.'))
            }
            Self::DependsOnPlacementOrder => f.write_str(
                "could be left with nowhere to go, depending on where the scheduler puts the others",
            ),
        }
    }
}
