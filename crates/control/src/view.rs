//! The cluster as the watches show it, and whether they can be trusted just now.

use holdfast_model::{Change, Key, Kind, Object, Set, Store};
use holdfast_placement::Engine;

use crate::WATCHED;

pub(crate) struct View {
    pub(crate) engine: Engine,
    unseen: Set<Kind>,
}

impl Default for View {
    fn default() -> Self {
        Self { engine: Engine::default(), unseen: WATCHED.iter().copied().collect() }
    }
}

impl View {
    pub(crate) fn store(&self) -> &Store {
        self.engine.store()
    }

    pub(crate) fn has_sight(&self) -> bool {
        self.unseen.is_empty()
    }

    pub(crate) fn lose_sight(&mut self, kind: Kind) {
        self.unseen.insert(kind);
    }

    pub(crate) fn regain_sight(&mut self, kind: Kind) {
        self.unseen.swap_remove(&kind);
    }

    /// A new object under an old name makes two changes: the old one goes first.
    pub(crate) fn put(&mut self, object: Object) -> Vec<Change> {
        let (kind, meta) = (object.kind(), object.meta());
        let replaced = match self.store().object(kind, &meta.key).map(Object::meta) {
            Some(old) if old.uid != meta.uid => self.engine.remove(kind, &meta.key),
            Some(old) if old.version == meta.version => return Vec::new(),
            _ => None,
        };
        replaced.into_iter().chain([self.engine.put(object)]).collect()
    }

    pub(crate) fn replace_all(&mut self, kind: Kind, objects: Vec<Object>) -> Vec<Change> {
        let listed: Set<&Key> = objects.iter().map(Object::key).collect();
        let gone: Vec<Key> = self
            .store()
            .objects(kind)
            .map(Object::key)
            .filter(|key| !listed.contains(key))
            .cloned()
            .collect();
        let mut changes: Vec<Change> = gone.iter().filter_map(|key| self.engine.remove(kind, key)).collect();
        changes.extend(objects.into_iter().flat_map(|object| self.put(object)));
        self.regain_sight(kind);
        changes
    }
}
