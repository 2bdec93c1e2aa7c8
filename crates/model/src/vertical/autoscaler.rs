//! A VerticalPodAutoscaler.

use std::fmt;

use crate::{
    ConditionDetail, Kind, Meta, Name, PodSpec, Reference, Resource, ResourceRequirements, Resources, Time,
};

/// The resources that can be autoscaled.
pub const SIZED: [Resource; 2] = [Resource::Cpu, Resource::Memory];

/// A VerticalPodAutoscaler.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VerticalAutoscaler {
    pub meta: Meta,
    pub generation: i64,
    pub target: Option<TargetRef>,
    /// With none, the default recommender serves it.
    pub recommenders: Vec<Name>,
    pub mode: UpdateMode,
    pub min_replicas: Option<u32>,
    pub eviction_requirements: Vec<EvictionRequirement>,
    pub policies: Vec<ContainerPolicy>,
    /// What in its spec could not be read. Such an object changes no pod.
    pub problem: Option<Name>,
    pub status: VerticalStatus,
}

/// A workload in the autoscaler's namespace. Its kind may be any.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TargetRef {
    pub kind: Name,
    pub name: Name,
}

impl fmt::Display for TargetRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// The `updateMode`, which says how recommendations reach pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum UpdateMode {
    Off,
    Initial,
    /// `Auto` too.
    #[default]
    Recreate,
    InPlaceOrRecreate,
    InPlace,
}

impl UpdateMode {
    pub fn resizes_in_place(self) -> bool {
        matches!(self, Self::InPlaceOrRecreate | Self::InPlace)
    }

    pub fn evicts(self) -> bool {
        matches!(self, Self::Recreate | Self::InPlaceOrRecreate)
    }
}

/// A direction of change that must hold before a pod is evicted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EvictionRequirement {
    pub resources: Vec<Resource>,
    /// `TargetHigherThanRequests`, or else `TargetLowerThanRequests`.
    pub is_growth: bool,
}

/// An entry of `resourcePolicy.containerPolicies`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContainerPolicy {
    /// `*` for each container that has no policy of its own.
    pub container: Name,
    pub is_off: bool,
    pub min: Resources,
    pub max: Resources,
    /// `None` for all of `SIZED`.
    pub controlled: Option<Vec<Resource>>,
    /// `RequestsAndLimits`.
    pub scales_limits: bool,
}

impl ContainerPolicy {
    /// The policy of a container that has none.
    pub const UNSET: Self = Self {
        container: Name::new_static("*"),
        is_off: false,
        min: Resources::NONE,
        max: Resources::NONE,
        controlled: None,
        scales_limits: true,
    };

    pub fn controls(&self, resource: &Resource) -> bool {
        !self.is_off && self.controlled.as_ref().is_none_or(|listed| listed.contains(resource))
    }
}

/// The status of a VerticalPodAutoscaler.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VerticalStatus {
    pub observed_generation: i64,
    pub recommendations: Vec<Recommendation>,
    pub conditions: Vec<VerticalCondition>,
}

/// The recommended requests of one container.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Recommendation {
    pub container: Name,
    pub lower: Resources,
    pub target: Resources,
    pub upper: Resources,
    /// The target before `minAllowed` and `maxAllowed`.
    pub uncapped: Resources,
}

/// A status condition of a VerticalPodAutoscaler.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VerticalCondition {
    pub kind: Name,
    pub is_true: bool,
    pub detail: ConditionDetail,
    /// In whole seconds.
    pub since: Option<Time>,
}

impl VerticalAutoscaler {
    /// Whether the recommender of this name is to serve it.
    pub fn asks_for(&self, recommender: &Name) -> bool {
        self.recommenders.contains(recommender) || (self.recommenders.is_empty() && recommender == "default")
    }
    pub fn reference(&self) -> Reference {
        Reference::new(Kind::VerticalPodAutoscaler, &self.meta)
    }

    pub fn policy_for(&self, container: &str) -> &ContainerPolicy {
        static UNSET: ContainerPolicy = ContainerPolicy::UNSET;
        let named = |name: &str| self.policies.iter().find(|policy| policy.container == name);
        named(container).or_else(|| named("*")).unwrap_or(&UNSET)
    }
}

impl VerticalStatus {
    pub fn recommendation(&self, container: &str) -> Option<&Recommendation> {
        self.recommendations.iter().find(|recommendation| recommendation.container == container)
    }

    /// The condition of this type, if it is true.
    pub fn condition(&self, kind: &str) -> Option<&VerticalCondition> {
        self.conditions.iter().find(|condition| condition.kind == kind && condition.is_true)
    }
}

/// New requests and limits for some of a pod's containers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sizing {
    pub autoscaler: Name,
    /// All that each is to have, changed or not.
    pub containers: Vec<(Name, ResourceRequirements)>,
}

impl Sizing {
    pub fn apply_to(&self, spec: &mut PodSpec) {
        for container in &mut spec.containers {
            if let Some((_, sized)) = self.containers.iter().find(|(name, _)| *name == container.name) {
                container.resources = sized.clone();
            }
        }
    }
}
