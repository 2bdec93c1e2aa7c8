//! Why pods do not get their target. Each is a condition on the autoscaler, and a finding.

use std::time::Duration;

use holdfast_model::text::{counted, some_of};
use holdfast_model::vertical::TargetRef;
use holdfast_model::{Key, Name, Pod, Resource, format_duration, well_known};
use holdfast_protocol::{Finding, Rule, Severity};

use super::TiedLimit;
use crate::workload::objection::Objection;
use crate::workload::quota::QuotaExceeded;

/// While it is true with the reason of `UpdateHold::ThinHistory`, the webhook lowers no request.
pub(crate) const LOW_CONFIDENCE: &str = "LowConfidence";

/// A reason why pods do not get their target. The variants are sorted with the most important first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum UpdateHold {
    #[error("it changes no pod, because {0}")]
    Spec(String),
    #[error("its target {0} was not found; its history is kept")]
    TargetMissing(TargetRef),
    /// For a target of a kind that holdfast does not watch.
    #[error("no pod is owned by its target {0}; its history is kept")]
    TargetWithoutPods(TargetRef),
    #[error("VerticalPodAutoscaler {0} is older, and sizes the same pods")]
    OtherAutoscaler(Name),
    #[error(
        "checkpoint {0} cannot be read, so it and the pods are left alone until it is mended or deleted: {1}"
    )]
    Checkpoint(Name, String),
    #[error("pods wait their turn: {0}")]
    Limit(String),
    #[error("no pod is evicted, because the admission webhook would not size its replacement: {0}")]
    Webhook(Name),
    #[error(
        "a pod's replacement did not get the new size or did not start, so evictions stop for {}; \
         check the admission webhook",
        format_duration(*.0)
    )]
    ReplacementUnchanged(Duration),
    #[error("the API server refused to change a pod: {0}")]
    Refused(Name),
    #[error("nothing shrinks, and only an OOM kill can lead to an eviction: {0}")]
    Metrics(String),
    #[error(
        "the {1} target of container {0} is above its limit, which controlledValues: RequestsOnly leaves as it is"
    )]
    ContainerLimit(Name, Resource),
    #[error("the full size would break {0}")]
    LimitRange(String),
    #[error("{0} for the full size")]
    Quota(QuotaExceeded),
    #[error("no node that the pods can use has enough {0} for the full size, beside its DaemonSets")]
    NodeSize(Resource),
    #[error("a pod's node has too little free {0} for the full size")]
    NodeRoom(Resource),
    #[error("the {1} request is left alone, because HorizontalPodAutoscaler {0} scales by its utilisation")]
    Horizontal(Name, Resource),
    #[error("the new size would change the pod's QoS class, which no resize in place may do")]
    Qos,
    #[error(
        "the {1} request of container {0} stays above its target, because the pod's QoS class \
                 ties it to the limit, and {2}"
    )]
    TiedLimit(Name, Resource, TiedLimit),
    #[error("pods with pod-level resources are not sized")]
    PodLevel,
    #[error("no pod is disrupted whose container {0} would lose {1} that it uses")]
    ReplacementTooSmall(Name, Resource),
    #[error("{0}")]
    InPlace(String),
    #[error("no pod is evicted whose replacement might not be placed: {0}")]
    Placement(String),
    /// With the name of one pod that it applies to.
    #[error("pod {1} {0}")]
    Objection(Objection, Name),
    #[error("PodDisruptionBudget {} allows no disruption", some_of(.0))]
    Budgets(Vec<Key>),
    #[error("no pod is disrupted with fewer than {} (minReplicas)", counted(*.0, "live replica"))]
    TooFewReplicas(usize),
    #[error("a pod of holdfast itself is disrupted only while another is Ready")]
    LastOfHoldfast,
    #[error("a Job's pod would lose its work, so only later pods get the new size")]
    Job,
    #[error("the change does not meet its evictionRequirements")]
    Requirements,
    #[error("no more pods are disrupted until the other replicas are there and Ready")]
    ReplicasNotReady,
    #[error("its past use could not be read from Prometheus: {0}")]
    Backfill(Name),
    #[error("nothing shrinks on less than a day of history, or just after a gap in it")]
    ThinHistory,
    #[error("no pod is disrupted on the first samples, which may show only a start-up")]
    FirstSamples,
    #[error(
        "a pod is disrupted for more memory only once it has itself used more than it requests for minutes"
    )]
    NoLastingNeed,
}

impl UpdateHold {
    pub(crate) fn objection(objection: Objection, pod: &Pod) -> Self {
        match objection {
            Objection::WorkingJob | Objection::JobWouldFail => Self::Job,
            Objection::ReplacementOverQuota(exceeded) => Self::Quota(exceeded),
            Objection::Budgets(budgets) => Self::Budgets(budgets),
            Objection::ReplicasNotReady(_) | Objection::SuccessorNotReady(_) => Self::ReplicasNotReady,
            other => Self::Objection(other, pod.meta.name().clone()),
        }
    }
    /// The reason in a condition, and the rule of a finding.
    pub(crate) fn names(&self) -> (&'static str, Rule) {
        match self {
            Self::Spec(_) => ("InvalidSpec", Rule::VpaInvalid),
            Self::TargetMissing(_) | Self::TargetWithoutPods(_) => ("TargetNotFound", Rule::VpaTargetMissing),
            Self::OtherAutoscaler(_) => ("OtherAutoscaler", Rule::VpaDuplicate),
            Self::Checkpoint(..) => ("CheckpointUnreadable", Rule::VpaCheckpointUnreadable),
            Self::Limit(_) => (well_known::HELD_BY_LIMIT, Rule::ResizePaced),
            Self::Webhook(_) => ("WebhookNotWorking", Rule::VpaWebhookDown),
            Self::ReplacementUnchanged(_) => ("ReplacementUnchanged", Rule::ResizeHadNoEffect),
            Self::Refused(_) => ("Refused", Rule::ResizeRefused),
            Self::Metrics(_) => ("StaleMetrics", Rule::VpaMetricsMissing),
            Self::ContainerLimit(..) => ("ContainerLimit", Rule::ResizeCappedByLimit),
            Self::LimitRange(_) => ("LimitRange", Rule::ResizeCappedByLimitRange),
            Self::Quota(..) => ("ResourceQuota", Rule::ResizeCappedByQuota),
            Self::NodeSize(_) => ("NodeSize", Rule::ResizeCappedByNodeSize),
            Self::NodeRoom(_) => ("NodeFull", Rule::ResizeCappedByNodeRoom),
            Self::Horizontal(..) => ("HorizontalPodAutoscaler", Rule::VpaHpaConflict),
            Self::Qos => ("QosClass", Rule::ResizeChangesQos),
            Self::TiedLimit(..) => ("GuaranteedLimit", Rule::ResizeKeepsLimit),
            Self::Objection(Objection::OnlyReplica(_), _) => ("OnlyReplica", Rule::ResizeNeedsReplicas),
            Self::Objection(..) => ("NotSafeToDisrupt", Rule::ResizeNotSafe),
            Self::PodLevel => ("PodLevelResources", Rule::ResizeUnsupported),
            Self::ReplacementTooSmall(..) => ("ReplacementTooSmall", Rule::ResizeWouldStarve),
            Self::InPlace(_) => ("NotResizedInPlace", Rule::ResizeNotInPlace),
            Self::Placement(_) => ("NoRoom", Rule::ResizeHasNoRoom),
            Self::Budgets(_) => ("PodDisruptionBudget", Rule::ResizeHeldByBudget),
            Self::TooFewReplicas(_) => ("TooFewReplicas", Rule::ResizeNeedsReplicas),
            Self::LastOfHoldfast => ("LastReplicaOfHoldfast", Rule::ResizeNeedsReplicas),
            Self::Job => ("JobRunning", Rule::ResizeSparesJob),
            Self::Requirements => ("EvictionRequirements", Rule::ResizeHeldByRequirements),
            Self::ReplicasNotReady => ("ReplicasNotReady", Rule::ResizeAwaitsReplicas),
            Self::Backfill(_) => ("BackfillFailed", Rule::VpaBackfillFailed),
            Self::FirstSamples => ("FirstSamples", Rule::ResizeAwaitsSamples),
            Self::NoLastingNeed => ("NoLastingNeed", Rule::ResizeAwaitsNeed),
            Self::ThinHistory => ("ThinHistory", Rule::ResizeAwaitsHistory),
        }
    }

    pub(crate) fn finding(&self, autoscaler: &Key) -> Finding {
        Finding {
            severity: if matches!(self, Self::Spec(_)) { Severity::Error } else { Severity::Warning },
            rule: self.names().1,
            object: format!("VerticalPodAutoscaler/{}", autoscaler.name),
            message: format!("{autoscaler}: {self}"),
        }
    }
}
