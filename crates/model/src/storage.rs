//! Claims, volumes and what the CSI drivers report.

use std::hash::{Hash, Hasher};

use crate::{Amount, Key, Meta, Name, Node, NodeSelector, NodeSelectorTerm, Selector, Uid, well_known};

/// An access mode of a volume or a claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AccessMode {
    ReadWriteOnce,
    ReadOnlyMany,
    ReadWriteMany,
    ReadWriteOncePod,
}

/// A disk as its driver knows it. In-tree plugins go by the name of the CSI driver that replaced them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Disk {
    pub driver: Name,
    pub handle: Name,
}

/// What a claim asks for, or a volume offers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct StorageTerms {
    /// `None` on a claim that leaves the choice to the default class.
    pub class: Option<Name>,
    pub bytes: Amount,
    pub modes: Vec<AccessMode>,
    pub block: bool,
    pub attributes_class: Option<Name>,
}

impl StorageTerms {
    pub fn class_name(&self) -> &str {
        self.class.as_deref().unwrap_or_default()
    }
}

/// A PersistentVolumeClaim, or a template for one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claim {
    pub meta: Meta,
    pub terms: StorageTerms,
    pub selector: Selector,
    pub volume: Option<Name>,
    /// Whether the volume controller has completed the binding to `volume`.
    pub bound: bool,
    pub lost: bool,
    /// The node that a scheduler chose, for the provisioner.
    pub selected_node: Option<Name>,
}

/// Claims are hashed only as templates, where the terms tell them apart.
impl Hash for Claim {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.terms.hash(state);
    }
}

/// A PersistentVolume.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    pub meta: Meta,
    pub terms: StorageTerms,
    /// The claim that it is bound to or reserved for. The UID is empty if any claim of that name will do.
    pub claim: Option<(Key, Uid)>,
    pub available: bool,
    pub affinity: Option<NodeSelector>,
    pub disk: Option<Disk>,
}

impl Volume {
    pub fn is_reserved_for(&self, claim: &Claim) -> bool {
        let Some((key, uid)) = &self.claim else { return false };
        *key == claim.meta.key && (uid.is_empty() || *uid == claim.meta.uid)
    }

    /// Whether the claim could be bound to this volume, wherever its pod runs.
    pub fn suits(&self, claim: &Claim) -> bool {
        let (offer, need) = (&self.terms, &claim.terms);
        let is_free_and_alike = || {
            self.claim.is_none()
                && self.available
                && offer.class_name() == need.class_name()
                && claim.selector.matches(&self.meta.labels)
                && need.modes.iter().all(|mode| offer.modes.contains(mode))
        };
        self.meta.deletion.is_none()
            && offer.bytes >= need.bytes
            && offer.block == need.block
            && offer.attributes_class == need.attributes_class
            && (self.is_reserved_for(claim) || is_free_and_alike())
    }

    /// Whether only one node can have it attached at a time.
    pub fn is_for_one_node(&self) -> bool {
        let is_single =
            |mode: &AccessMode| matches!(mode, AccessMode::ReadWriteOnce | AccessMode::ReadWriteOncePod);
        !self.terms.modes.is_empty() && self.terms.modes.iter().all(is_single)
    }

    /// Whether it may be on a node's own disk: its affinity is narrower than a zone, or it has affinity and no driver.
    pub fn may_be_local(&self) -> bool {
        let is_of_a_zone = |key: &str| key.ends_with("zone") || key.ends_with("region");
        self.is_tied_by(|key| self.disk.is_none() || !is_of_a_zone(key))
    }

    /// Whether this node's own disk holds it. Each driver has its own label for a node, so the other nodes are asked too.
    pub fn is_local_to<'a>(&self, node: &Node, mut nodes: impl Iterator<Item = &'a Node>) -> bool {
        let names_nodes =
            || self.is_tied_by(|key| ["hostname", "nodename", "/node"].iter().any(|end| key.ends_with(end)));
        let is_shared_with = |other: &Node| other.meta.key != node.meta.key && self.is_reachable_from(other);
        self.may_be_local() && self.is_reachable_from(node) && (names_nodes() || !nodes.any(is_shared_with))
    }

    /// Whether its affinity names a node, or has such a label key.
    fn is_tied_by(&self, is_such_a_key: impl Fn(&str) -> bool) -> bool {
        let ties = |term: &NodeSelectorTerm| {
            !term.name.is_empty()
                || term.labels.requirements().iter().any(|requirement| is_such_a_key(&requirement.key))
        };
        self.affinity.iter().flat_map(|affinity| affinity.0.iter()).any(ties)
    }

    pub fn is_reachable_from(&self, node: &Node) -> bool {
        self.affinity.as_ref().is_none_or(|affinity| affinity.matches(node))
    }
}

/// A StorageClass, which says how and where volumes are provisioned.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StorageClass {
    pub meta: Meta,
    pub provisioner: Name,
    /// `volumeBindingMode: WaitForFirstConsumer`.
    pub binds_late: bool,
    pub allowed_topologies: Option<NodeSelector>,
    pub is_default: bool,
}

impl StorageClass {
    pub fn provisions(&self) -> bool {
        !self.provisioner.is_empty() && self.provisioner != well_known::NO_PROVISIONER
    }

    pub fn provisions_for(&self, node: &Node) -> bool {
        self.provisions() && self.allowed_topologies.as_ref().is_none_or(|allowed| allowed.matches(node))
    }
}

/// A CSINode, which has a node's volume attach limits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CsiNode {
    pub meta: Meta,
    /// By driver, how many disks the node can attach.
    pub limits: Vec<(Name, usize)>,
}

/// A CSIDriver, which says whether a driver reports capacity and attaches volumes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CsiDriver {
    pub meta: Meta,
    pub reports_capacity: bool,
    pub attaches: bool,
}

/// A CSIStorageCapacity: the largest volume of a class that some nodes can get.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StorageCapacity {
    pub meta: Meta,
    pub class: Name,
    pub nodes: Selector,
    pub largest_volume: Option<Amount>,
}

/// A VolumeAttachment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attachment {
    pub meta: Meta,
    pub node: Name,
    pub volume: Option<Name>,
}
