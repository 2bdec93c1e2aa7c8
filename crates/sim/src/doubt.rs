//! The guesses and gaps that could change an answer.

use holdfast_model::{Key, Name, Uid};
use holdfast_protocol::{Finding, Rule};

/// Something that the input does not tell, with what would settle it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Doubt {
    #[error(
        "node group {0} must grow, and may be at its maximum; add the ConfigMap cluster-autoscaler-status, or a NodeGroup of that name"
    )]
    GroupBounds(Name),
    #[error(
        "once the autoscaler has removed a drained node, AZRebalance may terminate others of group {0}; add a NodeGroup of that name with its zoneRebalance"
    )]
    ZoneRebalance(Name),
    #[error(
        "Karpenter may launch a node for {0}, of a type that the input does not tell of; add its NodePools and an InstanceCatalog"
    )]
    Karpenter(String),
    #[error("some nodes are not in the input, and may have room for {0}; add `kubectl get nodes -o json`")]
    MissingNodes(String),
    #[error(
        "claim {claim} of {object} is not in the input, and may not be tied to a zone; add `kubectl get pvc,pv -A -o json`"
    )]
    MissingClaim { object: String, claim: Name },
    #[error(
        "the cloud may run an autoscaler that would add a node for {0}; add the ConfigMap cluster-autoscaler-status, or a NodeGroup"
    )]
    HiddenAutoscaler(String),
    #[error(
        "{0} has no replica to promote, so a budget that its operator makes would block the drain; judge a snapshot of the cluster"
    )]
    UnseenBudget(String),
    #[error("the placement of {object} is not simulated: {why}; try it on a test cluster")]
    Placement { object: String, why: String },
    #[error(
        "a pod of {object} stays until its finalizer {finalizer} is removed; check that the finalizer's controller runs"
    )]
    Finalizer { object: String, finalizer: Name },
    #[error(
        "volume {volume} of {object} is not in the input, and may be tied to its node; add the PersistentVolumes, or grant `list` on persistentvolumes"
    )]
    MissingVolume { object: String, volume: Name },
    #[error(
        "whatever made the input did not or may not list {0}; grant it `list` on them, or add `kubectl get {0} -A -o json`"
    )]
    Forbidden(&'static str),
    #[error(
        "the newest pod of {object} keeps crashing or cannot start, and its replacements may fare the same; mend that first"
    )]
    CrashLoop { object: String, owner: Uid },
    #[error(
        "the drain waits for {object} under PodDisruptionBudget/{budget}, and nothing tells when that Job ends; annotate it with holdfast.dev/runs-for"
    )]
    JobDuration { object: String, budget: Name },
    #[error("{owner} keeps PodDisruptionBudget/{name}, and may lift it once the node is cordoned; see how that operator handles drains", name = .budget.name)]
    OperatorBudget { owner: String, budget: Key },
    #[error(
        "it is not known whether a {0} replaces a pod before that is gone; add its resource, if that has replicas and a template"
    )]
    Replacement(Name),
    #[error(
        "it is not known whether a {0} has the scale subresource that its budget needs; add the budget with its status, from `kubectl get pdb -o json`"
    )]
    Scale(Name),
    #[error("the operator of {0} decides how it is rolled out; apply what the operator would make of it")]
    OperatorRollout(String),
}

impl Doubt {
    /// Whether the truth could be better than what was played. Otherwise it could be worse.
    pub(crate) fn could_help(&self) -> bool {
        matches!(
            self,
            Self::Karpenter(_)
                | Self::HiddenAutoscaler(_)
                | Self::MissingNodes(_)
                | Self::MissingClaim { .. }
                | Self::Placement { .. }
                | Self::OperatorBudget { .. }
        )
    }

    /// Whether the simulator can play the other way.
    pub(crate) fn is_playable(&self) -> bool {
        matches!(
            self,
            Self::GroupBounds(_)
                | Self::ZoneRebalance(_)
                | Self::CrashLoop { .. }
                | Self::JobDuration { .. }
                | Self::OperatorBudget { .. }
                | Self::Replacement(_)
                | Self::Scale(_)
        )
    }

    pub(crate) fn finding(&self) -> Finding {
        let object = match self {
            Self::GroupBounds(group) | Self::ZoneRebalance(group) => format!("NodeGroup/{group}"),
            Self::OperatorBudget { budget, .. } => format!("PodDisruptionBudget/{}", budget.name),
            Self::Karpenter(object)
            | Self::HiddenAutoscaler(object)
            | Self::UnseenBudget(object)
            | Self::MissingNodes(object)
            | Self::OperatorRollout(object) => object.clone(),
            Self::Placement { object, .. }
            | Self::Finalizer { object, .. }
            | Self::MissingVolume { object, .. }
            | Self::MissingClaim { object, .. }
            | Self::CrashLoop { object, .. }
            | Self::JobDuration { object, .. } => object.clone(),
            Self::Forbidden(_) | Self::Replacement(_) | Self::Scale(_) => "Cluster".to_owned(),
        };
        Finding::warning(Rule::CannotTell, object, self.to_string())
    }

    /// The first in full, and how many more there are.
    pub fn summary(doubts: &[Self]) -> Option<String> {
        let (first, others) = doubts.split_first()?;
        let more = (!others.is_empty()).then(|| format!(" (and {} more, under Findings)", others.len()));
        Some(format!("{first}{}", more.unwrap_or_default()))
    }
}
