//! The objects of one kind: found by hash, and listed in order.

use std::collections::BTreeMap;

use crate::key::BorrowedKey;
use crate::{Key, Map, Object};

/// The objects of one kind, with look-up by key and iteration in key order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Table {
    objects: Map<Key, Object>,
    /// Indices into `objects`. A new version of an object leaves this alone.
    order: BTreeMap<Key, usize>,
}

impl Table {
    pub(crate) fn insert(&mut self, object: Object) -> Option<Object> {
        if let Some(stored) = self.objects.get_mut(object.key()) {
            return Some(std::mem::replace(stored, object));
        }
        self.order.insert(object.key().clone(), self.objects.len());
        self.objects.insert(object.key().clone(), object)
    }

    pub(crate) fn remove(&mut self, key: &Key) -> Option<Object> {
        let index = self.order.remove(key)?;
        let (_, object) = self.objects.swap_remove_index(index)?;
        if let Some(moved) = self.objects.get_index(index).and_then(|(key, _)| self.order.get_mut(key)) {
            *moved = index;
        }
        debug_assert_eq!(self.order.len(), self.objects.len());
        Some(object)
    }

    pub(crate) fn get(&self, key: &Key) -> Option<&Object> {
        self.objects.get(key)
    }

    pub(crate) fn named(&self, namespace: &str, name: &str) -> Option<&Object> {
        self.objects.get(&BorrowedKey(namespace, name))
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &Object> {
        self.order.values().map(|index| &self.objects[*index])
    }

    pub(crate) fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &Object> {
        let from = (!self.order.is_empty()).then(|| self.order.range(Key::new(namespace, "")..));
        (from.into_iter().flatten())
            .take_while(move |(key, _)| key.namespace == namespace)
            .map(|(_, index)| &self.objects[*index])
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::{Meta, Pod, random_stream};

    #[test]
    fn it_answers_as_a_sorted_map_does() {
        let (mut table, mut plain, mut random) =
            (Table::default(), BTreeMap::new(), random_stream(0, "table"));
        for step in 0..2000 {
            let namespace = ["", "a", "b"][random.random_range(0..3)];
            let key = Key::new(namespace, &"n".repeat(random.random_range(15..30)));
            let meta = Meta { version: step.to_string().into(), ..Meta::named(key.clone()) };
            let pod = Object::from(Pod { meta, ..Pod::default() });
            if random.random_bool(0.6) {
                assert_eq!(table.insert(pod.clone()), plain.insert(key.clone(), pod))
            } else {
                assert_eq!(table.remove(&key), plain.remove(&key))
            }
            assert_eq!([table.get(&key), table.named(namespace, &key.name)], [plain.get(&key); 2]);
            assert!(table.iter().eq(plain.values()));
            assert!(
                table
                    .in_namespace(namespace)
                    .eq(plain.values().filter(|object| object.key().namespace == namespace))
            );
        }
    }
}
