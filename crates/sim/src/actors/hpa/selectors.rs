//! Which autoscalers measure a pod. They go by their target's selector, whoever owns the pod.

use holdfast_model::{Key, Map, Meta, Name, Selector, SelectorIndex};

/// The selector of each autoscaler's target.
#[derive(Default)]
pub(super) struct Selectors {
    by_autoscaler: Map<Key, Selector>,
    by_namespace: Map<Name, SelectorIndex<Key>>,
}

impl Selectors {
    pub(super) fn set(&mut self, autoscaler: &Key, selector: Option<&Selector>) {
        if self.by_autoscaler.get(autoscaler) == selector {
            return;
        }
        let index = self.by_namespace.entry(autoscaler.namespace.clone()).or_default();
        if let Some(old) = self.by_autoscaler.swap_remove(autoscaler) {
            index.remove(&old, autoscaler);
        }
        if let Some(new) = selector {
            index.insert(new, autoscaler.clone());
            self.by_autoscaler.insert(autoscaler.clone(), new.clone());
        }
    }

    pub(super) fn selecting<'a>(&'a self, pod: &'a Meta) -> impl Iterator<Item = &'a Key> {
        let candidates = self
            .by_namespace
            .get(pod.namespace())
            .into_iter()
            .flat_map(|index| index.candidates(&pod.labels));
        candidates
            .filter(|key| self.by_autoscaler.get(*key).is_some_and(|selector| selector.matches(&pod.labels)))
    }
}
