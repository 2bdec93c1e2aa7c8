//! Nodes, their taints, and the tolerations that answer them.

use crate::{Labels, Meta, Name, Resources, well_known};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub meta: Meta,
    /// `None` where the manifest leaves it out.
    pub unschedulable: Option<bool>,
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
    pub readiness: Readiness,
    /// Each name of each image on the node with its size in bytes, sorted.
    pub images: Vec<(Name, i64)>,
}

/// The status of a node's `Ready` condition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Readiness {
    #[default]
    Ready,
    NotReady,
    Unknown,
}

impl Node {
    pub fn is_cordoned(&self) -> bool {
        self.unschedulable == Some(true)
    }

    pub fn zone(&self) -> Option<&Name> {
        let labels = &self.meta.labels;
        labels.get(well_known::ZONE).or_else(|| labels.get(well_known::BETA_ZONE))
    }

    /// Whether both versions accept the same pods.
    pub fn offers_the_same(&self, other: &Self) -> bool {
        fn offer(node: &Node) -> (&Labels, bool, &[Taint], &Resources) {
            (&node.meta.labels, node.is_cordoned(), &node.taints, &node.allocatable)
        }
        offer(self) == offer(other)
    }

    /// Whether the taints let a new pod with these tolerations in.
    pub fn admits(&self, tolerations: &[Toleration]) -> bool {
        self.taints
            .iter()
            .all(|taint| taint.effect == Effect::PreferNoSchedule || taint.is_tolerated(tolerations))
    }

    /// Whether the taints let a pod with these tolerations stay, for now.
    pub fn keeps(&self, tolerations: &[Toleration]) -> bool {
        self.taints.iter().all(|taint| taint.effect != Effect::NoExecute || taint.is_tolerated(tolerations))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Taint {
    pub key: Name,
    pub value: Name,
    pub effect: Effect,
}

impl Taint {
    pub const fn no_schedule(key: &'static str) -> Self {
        Self { key: Name::new_static(key), value: Name::new_static(""), effect: Effect::NoSchedule }
    }

    pub fn is_tolerated(&self, tolerations: &[Toleration]) -> bool {
        tolerations.iter().any(|toleration| {
            toleration.concerns(&self.key, self.effect)
                && toleration.value.as_ref().is_none_or(|value| *value == self.value)
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Toleration {
    /// Empty for every key.
    pub key: Name,
    /// `None` for the operator `Exists`.
    pub value: Option<Name>,
    /// `None` for every effect.
    pub effect: Option<Effect>,
    pub seconds: Option<i64>,
}

impl Toleration {
    pub fn exists(key: &str, effect: Effect, seconds: Option<i64>) -> Self {
        Self { key: key.into(), value: None, effect: Some(effect), seconds }
    }

    pub fn concerns(&self, key: &str, effect: Effect) -> bool {
        (self.key.is_empty() || self.key == key) && self.effect.is_none_or(|own| own == effect)
    }
}
