//! The autoscaler's stored state about the cloud. It is kept in the status ConfigMap.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::autoscaler::ClusterTags;
use crate::versioned_json::{self, is_default};
use crate::{Name, Time};

/// The autoscaler's state that must survive a restart, by node group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Journal {
    pub groups: BTreeMap<Name, GroupJournal>,
}

impl Journal {
    pub const KEY: &str = "holdfast";

    pub fn read(text: &str) -> Result<Self, Name> {
        versioned_json::read(text)
    }

    pub fn text(&self) -> String {
        versioned_json::text(self)
    }
}

/// The autoscaler's stored state for one node group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupJournal {
    #[serde(skip_serializing_if = "is_default")]
    pub ownership: Option<Ownership>,
    #[serde(skip_serializing_if = "is_default")]
    pub scaled_up: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub scaled_down: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub scale_down_failed: Option<Time>,
    /// When the cloud last refused a termination, unless it has accepted one since.
    #[serde(skip_serializing_if = "is_default")]
    pub termination_refused: Option<Time>,
    /// The target that was requested at `scaled_up`, until a cloud snapshot has shown it.
    #[serde(skip_serializing_if = "is_default")]
    pub asked_for: Option<usize>,
    /// Since when it has had fewer instances than its target.
    #[serde(skip_serializing_if = "is_default")]
    pub short_since: Option<Time>,
    /// The missing instances are no longer waited for.
    #[serde(skip_serializing_if = "is_default")]
    pub is_given_up: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub backoff: Option<Backoff>,
    /// How long its last instance took to become a Ready node.
    #[serde(skip_serializing_if = "is_default")]
    pub boot_seconds: Option<u64>,
    /// When each instance was first seen without a Node.
    #[serde(skip_serializing_if = "is_default")]
    pub unregistered: BTreeMap<Name, Time>,
    /// By instance. Each is written here before it is asked for.
    #[serde(skip_serializing_if = "is_default")]
    pub terminations: BTreeMap<Name, Termination>,
    #[serde(skip_serializing_if = "is_default")]
    pub target_decrease: Option<TargetDecrease>,
}

/// The record that a node group belongs to this cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ownership {
    pub evidence: Evidence,
    /// When the group was created. The evidence does not hold for a later group of the same name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub created: Option<Time>,
    /// Since when the cloud has left the group out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unlisted_since: Option<Time>,
}

/// How the autoscaler knows that a node group belongs to this cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Evidence {
    /// One of its instances has been a Node here. These were its tags then.
    Node(ClusterTags),
    /// The autoscaler has raised its target as far as this, and no instance has registered yet.
    Launch { target: usize },
}

/// A decrease of a group's target that is in progress, including the undoing of its scale-in protection. Each call to
/// the cloud is recorded here before it is sent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TargetDecrease {
    /// When its latest call was decided.
    pub at: Time,
    pub phase: DecreasePhase,
    /// The group protected new instances before it began.
    #[serde(skip_serializing_if = "is_default")]
    pub covered_new_instances: bool,
    /// The instances whose protection differed from that of new instances.
    #[serde(skip_serializing_if = "is_default")]
    pub exceptions: BTreeSet<Name>,
}

/// How far a `TargetDecrease` has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DecreasePhase {
    #[default]
    Protecting,
    /// The target may have been lowered.
    Decreasing,
    /// The protection is being put back as it was.
    Restoring,
}

/// A period in which a node group is not scaled up, after a failure.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backoff {
    /// The last failure.
    pub since: Time,
    pub seconds: u64,
    pub why: Name,
}

/// A termination of an instance that the autoscaler has requested, or is about to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Termination {
    pub at: Time,
    pub node: Option<Name>,
    /// The cloud has shown that the instance is leaving, whoever ended it.
    pub is_confirmed: bool,
    /// The cloud has answered our own call with yes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_accepted: bool,
}
