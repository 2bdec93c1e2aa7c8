//! What names an object within its kind.

use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Deref;

use foldhash::fast::FixedState;
use indexmap::Equivalent;

use crate::Name;

/// An object's namespace and name. The namespace is empty for cluster-scoped kinds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NamespacedName {
    pub namespace: Name,
    pub name: Name,
}

/// A [`NamespacedName`] that is hashed once, because most pods' names are too long to be stored in place.
#[derive(Clone, Eq, PartialOrd, Ord)]
pub struct Key {
    parts: NamespacedName,
    hash: u64,
}

fn hash_of(namespace: &str, name: &str) -> u64 {
    FixedState::default().hash_one((namespace, name))
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self::of(namespace.into(), name.into())
    }

    pub fn of(namespace: Name, name: Name) -> Self {
        Self { hash: hash_of(&namespace, &name), parts: NamespacedName { namespace, name } }
    }

    pub fn global(name: &str) -> Self {
        Self::new("", name)
    }

    /// Another object in the same namespace.
    #[must_use]
    pub fn sibling(&self, name: &str) -> Self {
        Self::of(self.namespace.clone(), name.into())
    }
}

impl Default for Key {
    fn default() -> Self {
        Self::global("")
    }
}

impl Deref for Key {
    type Target = NamespacedName;

    fn deref(&self) -> &NamespacedName {
        &self.parts
    }
}

impl PartialEq for Key {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash && self.parts == other.parts
    }
}

impl Hash for Key {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.namespace.is_empty() {
            write!(f, "{}/", self.namespace)?;
        }
        f.write_str(&self.name)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.parts.fmt(f)
    }
}

/// A namespace and a name that find a `Key` in a map, without being copied.
pub(crate) struct BorrowedKey<'a>(pub(crate) &'a str, pub(crate) &'a str);

impl Hash for BorrowedKey<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(hash_of(self.0, self.1));
    }
}

impl Equivalent<Key> for BorrowedKey<'_> {
    fn equivalent(&self, key: &Key) -> bool {
        key.name == self.1 && key.namespace == self.0
    }
}
