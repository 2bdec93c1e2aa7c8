//! The autoscaler's scale-down state for a node. It is kept in an annotation.

use serde::{Deserialize, Serialize};

use crate::versioned_json::{self, is_default};
use crate::{Name, Time};

/// The autoscaler's annotation on a node, with its scale-down state and the reason for that.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeNote {
    pub group: Name,
    /// Why the node cannot be removed or, during a removal, why it is removed. It starts in lower case and has no
    /// times.
    pub why: String,
    /// The same for programs: the name of the reason to keep the node, or the cause for which the cloud takes it. Empty
    /// in a note of release 9dac840.
    #[serde(skip_serializing_if = "is_default")]
    pub code: Name,
    /// When the reason to keep the node expires, if it depends on time alone.
    #[serde(skip_serializing_if = "is_default")]
    pub until: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub unneeded_since: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub removal: Option<Removal>,
}

/// A removal of a node that is in progress.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Removal {
    pub began: Time,
    pub purpose: RemovalPurpose,
    /// The cordon is the autoscaler's, and not an operator's.
    pub cordoned: bool,
}

/// Why a node is being removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RemovalPurpose {
    /// The node is unneeded, and has no pod to evict.
    Empty,
    /// The node is unneeded once its pods have moved.
    Drain,
    /// The cloud is terminating the instance, and a lifecycle hook delays that.
    Cloud,
}

impl NodeNote {
    pub const ANNOTATION: &str = "holdfast.dev/scale-down";

    pub fn read(text: &str) -> Result<Self, Name> {
        versioned_json::read(text)
    }

    pub fn text(&self) -> String {
        versioned_json::text(self)
    }
}
