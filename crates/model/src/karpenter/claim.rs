//! A NodeClaim: one machine that Karpenter launches and terminates.

use std::sync::Arc;
use std::time::Duration;

use super::NODE_POOL;
use crate::{Kind, Labels, Meta, Name, Pod, Reference, Resources, Selector, Taint, Time};

/// A NodeClaim.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeClaim {
    pub meta: Meta,
    pub annotations: Labels,
    pub spec: Arc<ClaimSpec>,
    pub stage: ClaimStage,
    pub provider_id: Option<Name>,
    /// Empty until it is launched.
    pub capacity: Resources,
    pub allocatable: Resources,
    /// The reason of the condition `Drifted`.
    pub drift: Option<Name>,
}

/// The spec of a NodeClaim, or of a NodePool's template.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClaimSpec {
    pub requirements: Selector,
    pub taints: Vec<Taint>,
    pub startup_taints: Vec<Taint>,
    pub node_class: NodeClassReference,
    /// `None` for `Never`.
    pub expire_after: Option<Duration>,
    pub termination_grace: Option<Duration>,
}

/// A `nodeClassRef`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeClassReference {
    pub group: Name,
    pub kind: Name,
    pub name: Name,
}

/// How far a NodeClaim has come, by its conditions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ClaimStage {
    #[default]
    Created,
    Launched,
    Initialized,
}

/// The value of a pod's `do-not-disrupt` annotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DoNotDisrupt {
    Always,
    /// From the pod's start.
    ForSeconds(u32),
}

impl NodeClaim {
    pub fn reference(&self) -> Reference {
        Reference::new(Kind::NodeClaim, &self.meta)
    }

    pub fn pool(&self) -> Option<&Name> {
        self.meta.labels.get(NODE_POOL)
    }

    pub fn expires(&self) -> Option<Time> {
        Some(self.meta.created? + self.spec.expire_after?)
    }
}

impl Pod {
    /// Whether its `do-not-disrupt` annotation is in force.
    pub fn blocks_disruption(&self, now: Time) -> bool {
        self.is_active()
            && self.spec.hints.do_not_disrupt.is_some()
            && self.disruptable_from().is_none_or(|from| now < from)
    }

    /// When its `do-not-disrupt` annotation runs out, if it does.
    pub fn disruptable_from(&self) -> Option<Time> {
        let DoNotDisrupt::ForSeconds(seconds) = self.spec.hints.do_not_disrupt? else { return None };
        Some(self.status.started? + Duration::from_secs(seconds.into()))
    }
}
