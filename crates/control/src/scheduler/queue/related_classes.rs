//! Finds the classes of pending pods that a rule or a claim may tie to another pod, without trying them all.

use holdfast_model::{Key, Map, Name, Pod, Selector, SelectorIndex, Set};

use super::ClassId;

#[derive(Default)]
pub(super) struct RelatedClasses {
    all: Set<ClassId>,
    by_selector: SelectorIndex<ClassId>,
    by_label: Map<(Name, Name), Set<ClassId>>,
    by_claim: Map<Key, Set<ClassId>>,
}

/// Those of its required rules.
fn selectors(pod: &Pod) -> impl Iterator<Item = &Selector> {
    let terms = pod.spec.affinity.required.iter().chain(&pod.spec.anti_affinity.required);
    terms.map(|term| &term.selector).chain(pod.spec.hard_spread().map(|spread| &spread.selector))
}

fn unlink<K: std::hash::Hash + Eq>(index: &mut Map<K, Set<ClassId>>, key: &K, id: ClassId) {
    if index.get_mut(key).is_some_and(|ids| ids.swap_remove(&id) && ids.is_empty()) {
        index.swap_remove(key);
    }
}

impl RelatedClasses {
    pub(super) fn insert(&mut self, id: ClassId, pod: &Pod) {
        self.all.insert(id);
        selectors(pod).for_each(|selector| self.by_selector.insert(selector, id));
        pod.meta
            .labels
            .iter()
            .for_each(|label| _ = self.by_label.entry(label.clone()).or_default().insert(id));
        pod.claims().for_each(|claim| _ = self.by_claim.entry(claim).or_default().insert(id));
    }

    /// `pod` is the one that the class was inserted with.
    pub(super) fn remove(&mut self, id: ClassId, pod: &Pod) {
        self.all.swap_remove(&id);
        selectors(pod).for_each(|selector| self.by_selector.remove(selector, &id));
        pod.meta.labels.iter().for_each(|label| unlink(&mut self.by_label, label, id));
        pod.claims().for_each(|claim| unlink(&mut self.by_claim, &claim, id));
    }

    pub(super) fn using(&self, claim: &Key) -> impl Iterator<Item = ClassId> + use<'_> {
        self.by_claim.get(claim).into_iter().flatten().copied()
    }

    /// It can yield a class twice, and classes that have no such tie.
    pub(super) fn candidates(&self, other: &Pod) -> Vec<ClassId> {
        let mut ids: Vec<ClassId> = self.by_selector.candidates(&other.meta.labels).copied().collect();
        for selector in selectors(other) {
            match selector.anchors(|label| self.by_label.get(label).map_or(0, Set::len)) {
                Some(labels) => {
                    ids.extend(labels.iter().filter_map(|label| self.by_label.get(label)).flatten())
                }
                None => ids.extend(&self.all),
            }
        }
        other.claims().for_each(|claim| ids.extend(self.using(&claim)));
        ids
    }
}
