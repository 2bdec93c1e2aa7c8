//! The parts of a `DeschedulerPolicy` that are simulated.

use std::time::Duration;

use crate::{Name, Pod, Resource, Selector};

/// The simulated parts of the descheduler's configuration.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeschedulerPolicy {
    /// The nodes that it looks at.
    pub nodes: Selector,
    /// The most evictions in one pass.
    pub most_per_node: Option<usize>,
    pub most_per_namespace: Option<usize>,
    pub most_in_all: Option<usize>,
    /// Replaces each victim's own.
    pub grace: Option<Duration>,
    pub profiles: Vec<DeschedulerProfile>,
}

/// A set of plugins that share one evictor.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeschedulerProfile {
    pub evictor: Evictor,
    /// In the order in which they run, as are the balancers.
    pub deschedule_plugins: Vec<(DeschedulePlugin, PodFilter)>,
    pub balancers: Vec<Balancer>,
}

/// The arguments of `DefaultEvictor`, which say what may be evicted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Evictor {
    pub protections: Vec<Protection>,
    pub pods: Selector,
    pub namespaces: Selector,
    /// Pods of this priority or more stay.
    pub priority_threshold: Option<PriorityThreshold>,
    pub min_replicas: usize,
    pub min_age: Duration,
    /// With `nodeFit`, a victim must fit another node that matches this selector.
    pub must_fit: Option<Selector>,
    /// `noEvictionPolicy: Mandatory`: a pod with `prefer-no-eviction` is never evicted.
    pub obeys_reluctance: bool,
}

/// A class of pods that are never evicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protection {
    LocalStorage,
    DaemonSet,
    SystemCritical,
    WithClaim,
    WithoutBudget,
}

/// A priority, given as a number or as the name of a PriorityClass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PriorityThreshold {
    Value(i32),
    Class(Name),
}

/// A plugin that judges each pod by itself, with its arguments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeschedulePlugin {
    Restarts(RestartsArgs),
    Taints(TaintsArgs),
    NodeAffinity(Vec<NodeAffinityType>),
    AntiAffinity,
}

impl DeschedulePlugin {
    pub const RESTARTS: &str = "RemovePodsHavingTooManyRestarts";
    pub const TAINTS: &str = "RemovePodsViolatingNodeTaints";
    pub const NODE_AFFINITY: &str = "RemovePodsViolatingNodeAffinity";
    pub const ANTI_AFFINITY: &str = "RemovePodsViolatingInterPodAntiAffinity";

    pub fn name(&self) -> &'static str {
        match self {
            Self::Restarts(_) => Self::RESTARTS,
            Self::Taints(_) => Self::TAINTS,
            Self::NodeAffinity(_) => Self::NODE_AFFINITY,
            Self::AntiAffinity => Self::ANTI_AFFINITY,
        }
    }
}

/// The pods that a plugin looks at, by its `namespaces` and `labelSelector`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodFilter {
    pub namespaces: NamespaceFilter,
    pub labels: Selector,
}

impl PodFilter {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.namespaces.covers(pod.meta.namespace()) && self.labels.matches(&pod.meta.labels)
    }
}

/// The arguments of `RemovePodsHavingTooManyRestarts`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RestartsArgs {
    pub threshold: u32,
    pub includes_init_containers: bool,
    /// Empty for any.
    pub states: Vec<PodState>,
}

/// A pod's phase, or the reason for which one of its containers waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodState {
    Running,
    CrashLoopBackOff,
}

/// The arguments of `RemovePodsViolatingNodeTaints`, which name a taint as `key` or `key=value`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaintsArgs {
    pub includes_prefer_no_schedule: bool,
    /// `None` for all.
    pub included: Option<Vec<Name>>,
    pub excluded: Vec<Name>,
}

/// An entry of `nodeAffinityType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeAffinityType {
    Required,
    Preferred,
}

/// A balance plugin, with its arguments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Balancer {
    Duplicates(DuplicatesArgs),
    LowUtilisation(UtilisationArgs),
    Spread(SpreadArgs),
}

impl Balancer {
    pub const DUPLICATES: &str = "RemoveDuplicates";
    pub const LOW_UTILISATION: &str = "LowNodeUtilization";
    pub const SPREAD: &str = "RemovePodsViolatingTopologySpreadConstraint";

    pub fn name(&self) -> &'static str {
        match self {
            Self::Duplicates(_) => Self::DUPLICATES,
            Self::LowUtilisation(_) => Self::LOW_UTILISATION,
            Self::Spread(_) => Self::SPREAD,
        }
    }
}

/// The arguments of `RemoveDuplicates`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DuplicatesArgs {
    pub namespaces: NamespaceFilter,
    pub excluded_owner_kinds: Vec<Name>,
}

/// The arguments of `LowNodeUtilization`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UtilisationArgs {
    pub thresholds: Vec<Thresholds>,
    /// The thresholds are distances from the mean of the nodes.
    pub is_relative: bool,
    /// It acts only if more nodes than this are underused.
    pub tolerated_nodes: usize,
    pub most_per_node: Option<usize>,
    pub namespaces: NamespaceFilter,
}

/// Requests as a share of a node's allocatable, in millionths.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Thresholds {
    pub resource: Resource,
    pub low: u32,
    pub high: u32,
}

/// The arguments of `RemovePodsViolatingTopologySpreadConstraint`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SpreadArgs {
    pub namespaces: NamespaceFilter,
    pub pods: Selector,
    pub enforces_hard: bool,
    pub enforces_soft: bool,
    /// A victim must fit a node of a domain that has too few.
    pub must_fit: bool,
}

/// The namespaces that a plugin acts on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NamespaceFilter {
    /// Empty for all.
    pub include: Vec<Name>,
    pub exclude: Vec<Name>,
}

impl NamespaceFilter {
    pub fn covers(&self, namespace: &Name) -> bool {
        (self.include.is_empty() || self.include.contains(namespace)) && !self.exclude.contains(namespace)
    }
}

/// What the descheduler alone reads of a pod.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeschedulerHints {
    /// Any hostPath or emptyDir.
    pub has_local_storage: bool,
    /// The annotation `evict`, which lifts every protection.
    pub is_willing: bool,
    /// The annotation `prefer-no-eviction`.
    pub is_reluctant: bool,
}
