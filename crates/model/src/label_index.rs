//! Finds the pods that a selector matches, by trying each distinct set of labels once.

use std::collections::BTreeSet;

use crate::{Labels, Map, Name, Selector, Set};

/// The names of one namespace's pods, by their labels.
#[derive(Clone, Debug, Default)]
pub(crate) struct LabelIndex {
    pods: Map<Labels, BTreeSet<Name>>,
    /// For each label, the keys of `pods` that have it.
    sets: Map<(Name, Name), Set<Labels>>,
}

impl LabelIndex {
    pub(crate) fn insert(&mut self, labels: &Labels, pod: &Name) {
        if let Some(pods) = self.pods.get_mut(labels) {
            pods.insert(pod.clone());
            return;
        }
        self.pods.insert(labels.clone(), [pod.clone()].into());
        for label in labels.iter() {
            self.sets.entry(label.clone()).or_default().insert(labels.clone());
        }
    }

    pub(crate) fn remove(&mut self, labels: &Labels, pod: &Name) {
        if !self.pods.get_mut(labels).is_some_and(|pods| pods.remove(pod) && pods.is_empty()) {
            return;
        }
        self.pods.swap_remove(labels);
        for label in labels.iter() {
            if self.sets.get_mut(label).is_some_and(|sets| sets.swap_remove(labels) && sets.is_empty()) {
                self.sets.swap_remove(label);
            }
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pods.is_empty()
    }

    /// Sorted.
    pub(crate) fn selected(&self, selector: &Selector) -> Vec<&Name> {
        let mut sets: Vec<&Labels> = match selector.anchors(|label| self.sets.get(label).map_or(0, Set::len))
        {
            Some(labels) => labels.iter().filter_map(|label| self.sets.get(label)).flatten().collect(),
            None => self.pods.keys().collect(),
        };
        sets.retain(|labels| selector.matches(labels));
        let mut pods: Vec<&Name> = sets.iter().flat_map(|labels| &self.pods[*labels]).collect();
        if sets.len() > 1 {
            pods.sort();
        }
        pods
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::RngExt;

    use super::*;
    use crate::{Requirement, SelectorOperator, random_stream};

    #[test]
    fn it_selects_what_a_scan_does() {
        let (mut index, mut plain) = (LabelIndex::default(), BTreeMap::<Name, Labels>::new());
        let random = &mut random_stream(0, "labels");
        for _ in 0..2000 {
            let mut word = |words: usize| Name::from(random.random_range(0..words).to_string());
            let (pod, labels) = (word(20), Labels::from_iter([(word(3), word(3)), (word(3), word(3))]));
            if let Some(old) = plain.remove(&pod) {
                index.remove(&old, &pod);
            } else {
                index.insert(&labels, &pod);
                plain.insert(pod, labels);
            }
            let tests =
                [SelectorOperator::In(vec![word(3), word(3)]), SelectorOperator::NotIn(vec![word(3)])];
            let requirements = tests.map(|test| Requirement { key: word(3), test });
            for first in 0..=2 {
                let selector: Selector = requirements[first..].iter().cloned().collect();
                let scanned = plain.iter().filter(|(_, labels)| selector.matches(labels)).map(|(pod, _)| pod);
                assert_eq!(index.selected(&selector), Vec::from_iter(scanned));
            }
        }
        plain.iter().for_each(|(pod, labels)| index.remove(labels, pod));
        assert!(index.is_empty() && index.sets.is_empty());
    }
}
