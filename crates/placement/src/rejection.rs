//! Why a node turns a pod down, in the words that kube-scheduler uses.

use std::fmt;

use holdfast_model::{Key, Name};

/// The filter that keeps a pod off a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rejection {
    Cordoned,
    Taint,
    NodeRules,
    Ports,
    Resources,
    /// The pod would not fit even on the empty node.
    TooBig,
    DiskConflict,
    ExclusiveClaim,
    AttachLimit,
    VolumeAffinity,
    NoVolume,
    NoCapacity,
    VolumeZone,
    SpreadLabel,
    Spread,
    Affinity,
    AntiAffinity,
    OthersAntiAffinity,
    /// Not a filter: the pod would fit, but for room that is kept for another.
    Held,
}

impl Rejection {
    /// Whether removing pods from the node can resolve it.
    pub fn is_resolvable(self) -> bool {
        let is_about_room = matches!(self, Self::Ports | Self::Resources | Self::Held);
        let is_about_volumes = matches!(self, Self::DiskConflict | Self::ExclusiveClaim | Self::AttachLimit);
        let is_about_topology = matches!(self, Self::Spread | Self::AntiAffinity | Self::OthersAntiAffinity);
        is_about_room || is_about_volumes || is_about_topology
    }

    pub(crate) fn text(self) -> &'static str {
        match self {
            Self::Cordoned => "node(s) were unschedulable",
            Self::Taint => "node(s) had untolerated taint(s)",
            Self::NodeRules => "node(s) didn't match Pod's node affinity/selector",
            Self::Ports => "node(s) didn't have free ports for the requested pod ports",
            Self::Resources | Self::TooBig => "Insufficient",
            Self::DiskConflict => "node(s) had no available disk",
            Self::ExclusiveClaim => {
                "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"
            }
            Self::AttachLimit => "node(s) exceed max volume count",
            Self::VolumeAffinity => "node(s) didn't match PersistentVolume's node affinity",
            Self::NoVolume => "node(s) didn't find available persistent volumes to bind",
            Self::NoCapacity => "node(s) did not have enough free storage",
            Self::VolumeZone => "node(s) had no available volume zone",
            Self::SpreadLabel => {
                "node(s) didn't match pod topology spread constraints (missing required label)"
            }
            Self::Spread => "node(s) didn't match pod topology spread constraints",
            Self::Affinity => "node(s) didn't match pod affinity rules",
            Self::AntiAffinity => "node(s) didn't match pod anti-affinity rules",
            Self::OthersAntiAffinity => "node(s) didn't satisfy existing pods anti-affinity rules",
            Self::Held => "node(s) had their room held for another pod",
        }
    }
}

/// The text follows a number of nodes, as in "3 node(s) were unschedulable".
impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_about_size = matches!(self, Self::Resources | Self::TooBig);
        f.write_str(if is_about_size { "node(s) had too little room" } else { self.text() })
    }
}

pub(crate) fn require(condition: bool, otherwise: Rejection) -> Result<(), Rejection> {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// Why a pod fits on no node at all, whatever runs there.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Blocked {
    #[error("holdfast cannot schedule this pod: {0}")]
    Unsupported(Name),
    #[error("persistentvolumeclaim {:?} not found", .0.name)]
    ClaimMissing(Key),
    #[error("persistentvolumeclaim {:?} is being deleted", .0.name)]
    ClaimDeleted(Key),
    #[error("persistentvolumeclaim {:?} has lost its volume", .0.name)]
    ClaimLost(Key),
    #[error("persistentvolumeclaim {:?} was not created for this pod", .0.name)]
    ClaimOfAnother(Key),
    #[error("pod has unbound immediate PersistentVolumeClaims")]
    ClaimUnbound,
    #[error("persistentvolume {0:?} not found")]
    VolumeMissing(Name),
}
