//! Metadata and the other parts that objects of all kinds share.

use std::fmt;
use std::time::Duration;

use crate::{Key, Kind, Labels, Name, Time, Uid};

/// A `resourceVersion`. Only ever compared for equality.
pub type Version = Name;

/// An object's `metadata`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Meta {
    pub key: Key,
    /// Empty in a manifest that the API server has not seen.
    pub uid: Uid,
    pub version: Version,
    pub created: Option<Time>,
    pub deletion: Option<Deletion>,
    pub labels: Labels,
    /// The owner reference with `controller: true`.
    pub owner: Option<Owner>,
}

impl Meta {
    pub fn named(key: Key) -> Self {
        Self { key, ..Self::default() }
    }

    pub fn name(&self) -> &Name {
        &self.key.name
    }

    pub fn namespace(&self) -> &Name {
        &self.key.namespace
    }

    pub fn set_name(&mut self, name: &str) {
        self.key = self.key.sibling(name);
    }

    pub fn set_namespace(&mut self, namespace: &str) {
        self.key = Key::new(namespace, self.name());
    }

    pub fn is_owned_by(&self, kind: Kind) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.kind == kind.name())
    }
}

/// The deletion timestamp and grace period of a terminating object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deletion {
    /// `deletionTimestamp`: when the grace period ends, rounded down to a whole second.
    pub due: Time,
    pub grace: Duration,
}

impl Deletion {
    /// When it was asked for. A later delete with less grace leaves this as it is.
    pub fn began(self) -> Time {
        self.due - self.grace
    }
}

/// An owner reference.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    /// Text, because an owner may be of any kind.
    pub kind: Name,
    pub name: Name,
    pub uid: Uid,
}

/// Each owner of an object, nearest first.
pub fn owners_of<'a>(
    meta: &'a Meta,
    owner_of: impl Fn(&Meta) -> Option<&'a Meta>,
) -> impl Iterator<Item = &'a Owner> {
    // References can form a loop.
    const MAX_DEPTH: usize = 8;
    let chain = std::iter::successors(Some(meta), move |meta| owner_of(meta));
    chain.filter_map(|meta| meta.owner.as_ref()).take(MAX_DEPTH)
}

/// Each owner of an object as `Kind/name`, nearest first.
pub fn owner_chain<'a>(meta: &'a Meta, owner_of: impl Fn(&Meta) -> Option<&'a Meta>) -> Vec<String> {
    owners_of(meta, owner_of).map(|owner| format!("{}/{}", owner.kind, owner.name)).collect()
}

/// One version of one object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub kind: Kind,
    pub key: Key,
    pub uid: Uid,
    pub version: Version,
}

impl Reference {
    pub fn new(kind: Kind, meta: &Meta) -> Self {
        Self { kind, key: meta.key.clone(), uid: meta.uid.clone(), version: meta.version.clone() }
    }

    /// Whether `meta` is this very version of this very object.
    pub fn is_current(&self, meta: &Meta) -> bool {
        self.uid == meta.uid && self.version == meta.version
    }
}

/// The reason and message of a status condition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConditionDetail {
    pub reason: Name,
    pub message: Name,
}

impl ConditionDetail {
    pub fn new(reason: &str, message: impl Into<Name>) -> Self {
        Self { reason: reason.into(), message: message.into() }
    }
}

impl fmt::Display for ConditionDetail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.reason, if self.message.is_empty() { "" } else { ": " }, self.message)
    }
}
