//! Finds the selectors that may match a set of labels, without trying them all.

use crate::{Labels, Map, Name, Selector};

/// Values, indexed by a label that the selector of each requires.
#[derive(Clone, Debug)]
pub struct SelectorIndex<T> {
    anchored: Map<(Name, Name), Vec<T>>,
    unanchored: Vec<T>,
}

impl<T> Default for SelectorIndex<T> {
    fn default() -> Self {
        Self { anchored: Map::default(), unanchored: Vec::new() }
    }
}

impl<T: Clone + PartialEq> SelectorIndex<T> {
    pub fn insert(&mut self, selector: &Selector, value: T) {
        let Some(labels) = selector.anchors(|label| self.anchored.get(label).map_or(0, Vec::len)) else {
            return self.unanchored.push(value);
        };
        for label in labels {
            self.anchored.entry(label).or_default().push(value.clone());
        }
    }

    pub fn remove(&mut self, selector: &Selector, value: &T) {
        self.unanchored.retain(|other| other != value);
        for label in selector.anchor_choices().flatten() {
            if let Some(values) = self.anchored.get_mut(&label) {
                values.retain(|other| other != value);
                if values.is_empty() {
                    self.anchored.swap_remove(&label);
                }
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.anchored.is_empty() && self.unanchored.is_empty()
    }

    /// Each value whose selector matches, once. It may also yield values whose selector does not match.
    pub fn candidates(&self, labels: &Labels) -> impl Iterator<Item = &T> {
        labels.iter().filter_map(|label| self.anchored.get(label)).flatten().chain(&self.unanchored)
    }
}
