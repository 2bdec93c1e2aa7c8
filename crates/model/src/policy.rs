//! Objects that say which pods may be created, and which may be disrupted.

use crate::{
    Amount, IntOrPercent, Labels, Meta, Name, Pod, Resources, Selector, SelectorOperator, Toleration,
};

/// A Namespace, whose labels namespace selectors match.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Namespace {
    pub meta: Meta,
}

/// A PriorityClass, which gives pods their priority and preemption policy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PriorityClass {
    pub meta: Meta,
    pub value: i32,
    pub is_default: bool,
    pub may_preempt: bool,
}

/// A RuntimeClass, which adds overhead and scheduling rules to pods.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RuntimeClass {
    pub meta: Meta,
    pub overhead: Resources,
    pub node_selector: Labels,
    pub tolerations: Vec<Toleration>,
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Budget {
    pub meta: Meta,
    pub selector: Selector,
    pub rule: Option<BudgetRule>,
    /// `unhealthyPodEvictionPolicy: AlwaysAllow`.
    pub always_evicts_unready: bool,
    pub status: BudgetStatus,
}

/// The `minAvailable` or `maxUnavailable` of a PodDisruptionBudget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BudgetRule {
    MinAvailable(IntOrPercent),
    MaxUnavailable(IntOrPercent),
}

impl BudgetRule {
    /// How many pods must stay healthy, where their owners have this many replicas.
    pub fn desired(self, replicas: usize) -> usize {
        match self {
            Self::MinAvailable(share) => share.rounded_up(replicas),
            Self::MaxUnavailable(share) => replicas.saturating_sub(share.rounded_up(replicas)),
        }
    }
}

/// The status of a PodDisruptionBudget.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BudgetStatus {
    /// Whether the status has caught up with the spec.
    pub current: bool,
    pub allowed: usize,
    pub healthy: usize,
    pub desired: usize,
    /// `expectedPods`.
    pub expected: usize,
    /// The message of `SyncFailed`. The budget then allows nothing.
    pub failure: Option<Name>,
    /// Pods whose eviction has been granted, and already taken from `allowed`.
    pub disrupted: Vec<Name>,
}

impl Budget {
    /// Whether its controller needs the replicas of the pods' owners.
    pub fn needs_scale(&self) -> bool {
        !matches!(self.rule, None | Some(BudgetRule::MinAvailable(IntOrPercent::Count(_))))
    }
    /// Whether the pod can be evicted without using the budget, while `healthy` pods are Ready.
    pub fn lets_go_freely(&self, pod: &Pod, healthy: usize) -> bool {
        let is_met = healthy >= self.status.desired && self.status.desired > 0;
        !pod.is_ready() && (self.always_evicts_unready || is_met)
    }
}

/// A LimitRange, with its items for containers and for pods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LimitRange {
    pub meta: Meta,
    pub containers: Vec<LimitRangeItem>,
    pub pods: Vec<LimitRangeItem>,
}

/// One entry of a LimitRange's `spec.limits`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LimitRangeItem {
    pub min: Resources,
    pub max: Resources,
    pub default_limits: Resources,
    pub default_requests: Resources,
    /// In thousandths.
    pub max_ratio: Resources,
}

/// A ResourceQuota.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quota {
    pub meta: Meta,
    /// By the name that the quota uses, such as `requests.cpu`.
    pub hard: Vec<(Name, Amount)>,
    pub scopes: Vec<QuotaScope>,
}

/// A condition that a pod must meet to count against a quota.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum QuotaScope {
    Terminating(bool),
    BestEffort(bool),
    PriorityClass(SelectorOperator),
    CrossNamespaceAffinity,
    /// A scope for another kind of object, which no pod is in.
    NotPods,
}
