//! A pod that its ReplicaSet has let go, so that a successor starts while the pod still serves.
//!
//! Without the label `pod-template-hash` a pod no longer counts for its ReplicaSet, and Services still select it.
//! Its owner reference stays, though not as a controller's, so the garbage collector still removes it with its owner.

use serde::{Deserialize, Serialize};

use crate::{Name, Owner, Time, versioned_json};

/// The annotation of a released pod. It has all that is needed to hand the pod back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Release {
    pub at: Time,
    pub purpose: ReleasePurpose,
    /// The value that the label `pod-template-hash` had.
    pub template_hash: Name,
}

/// Why a pod is being replaced, which tells the loop that is responsible for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ReleasePurpose {
    ScaleDown,
    Resize,
    Consolidation,
}

/// A write that releases a pod from its ReplicaSet, or hands it back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodOwnership {
    pub replica_set: Owner,
    pub release: Release,
    pub is_released: bool,
}

impl Release {
    pub const ANNOTATION: &str = "holdfast.dev/released";

    pub fn read(text: &str) -> Result<Self, Name> {
        versioned_json::read(text)
    }

    pub fn text(&self) -> String {
        versioned_json::text(self)
    }
}
