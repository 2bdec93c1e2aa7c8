//! Labels, and the selectors that match them.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::fast::FixedState;

use crate::Name;

/// An object's labels, sorted by key. Clones share their data.
#[derive(Clone, Debug, Default, Eq, PartialOrd, Ord)]
pub struct Labels {
    pairs: Arc<[(Name, Name)]>,
    /// Labels are the key of several indexes, so they are hashed once. It is zero if there are none.
    hash: u64,
}

impl PartialEq for Labels {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash && (Arc::ptr_eq(&self.pairs, &other.pairs) || self.pairs == other.pairs)
    }
}

impl Hash for Labels {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl Labels {
    pub fn get(&self, key: &str) -> Option<&Name> {
        // Lengths mostly differ, so on a few dozen labels this beats a binary search.
        self.pairs.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Name, Name)> {
        self.pairs.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.pairs.is_empty()
    }

    pub fn has_clones(&self) -> bool {
        Arc::strong_count(&self.pairs) > 1
    }

    #[must_use]
    pub fn with(&self, key: &str, value: &str) -> Self {
        self.iter().cloned().chain([(key.into(), value.into())]).collect()
    }

    /// Both sets together; where they share a key, `other` wins.
    #[must_use]
    pub fn merged(&self, other: &Self) -> Self {
        self.iter().chain(other.iter()).cloned().collect()
    }

    #[must_use]
    pub fn without(&self, key: &str) -> Self {
        self.iter().filter(|(name, _)| name != key).cloned().collect()
    }

    pub fn contains_all(&self, other: &Self) -> bool {
        other.iter().all(|(key, value)| self.get(key) == Some(value))
    }
}

impl<K: Into<Name>, V: Into<Name>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut pairs: Vec<(Name, Name)> =
            pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        if !pairs.is_sorted_by(|a, b| a.0 < b.0) {
            // Of two values for one key, the later wins.
            pairs.reverse();
            pairs.sort_by(|a, b| a.0.cmp(&b.0));
            pairs.dedup_by(|a, b| a.0 == b.0);
        }
        let hash = if pairs.is_empty() { 0 } else { FixedState::default().hash_one(&pairs) };
        Self { pairs: pairs.into(), hash }
    }
}

/// The operator of a selector requirement, with its values.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SelectorOperator {
    In(Vec<Name>),
    NotIn(Vec<Name>),
    Exists,
    DoesNotExist,
    GreaterThan(i64),
    LessThan(i64),
}

impl SelectorOperator {
    pub fn passes(&self, value: Option<&Name>) -> bool {
        let number = || value.and_then(|value| value.parse::<i64>().ok());
        match self {
            Self::In(values) => value.is_some_and(|value| values.contains(value)),
            Self::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
            Self::Exists => value.is_some(),
            Self::DoesNotExist => value.is_none(),
            Self::GreaterThan(bound) => number().is_some_and(|number| number > *bound),
            Self::LessThan(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

/// A condition on the value of one label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Requirement {
    pub key: Name,
    pub test: SelectorOperator,
}

impl Requirement {
    pub fn equals(key: &str, value: &str) -> Self {
        Self { key: key.into(), test: SelectorOperator::In(vec![value.into()]) }
    }
}

/// A label selector, whose requirements must all hold. The empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Selector(Vec<Requirement>);

impl Selector {
    /// What an absent selector means in most of the API.
    pub fn nothing() -> Self {
        Self(vec![Requirement { key: Name::default(), test: SelectorOperator::In(Vec::new()) }])
    }

    pub fn of_labels(labels: &Labels) -> Self {
        labels.iter().map(|(key, value)| Requirement::equals(key, value)).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn requirements(&self) -> &[Requirement] {
        &self.0
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.test.passes(labels.get(&requirement.key)))
    }

    #[must_use]
    pub fn and(&self, more: impl IntoIterator<Item = Requirement>) -> Self {
        self.0.iter().cloned().chain(more).collect()
    }

    /// The labels to look up in an index: whatever matches has one of them. Of the requirements that
    /// could serve, takes the one with the least `weight`. `None` if no label is required.
    pub fn anchors(&self, weight: impl Fn(&(Name, Name)) -> usize) -> Option<Vec<(Name, Name)>> {
        self.anchor_choices().min_by_key(|labels| labels.iter().map(&weight).sum::<usize>())
    }

    pub(crate) fn anchor_choices(&self) -> impl Iterator<Item = Vec<(Name, Name)>> {
        self.0.iter().filter_map(|requirement| match &requirement.test {
            SelectorOperator::In(values) => {
                Some(values.iter().map(|value| (requirement.key.clone(), value.clone())).collect())
            }
            _ => None,
        })
    }
}

impl FromIterator<Requirement> for Selector {
    /// Sorts and removes repeats, so that selectors that say the same compare equal.
    fn from_iter<I: IntoIterator<Item = Requirement>>(requirements: I) -> Self {
        let mut requirements: Vec<_> = requirements.into_iter().collect();
        for requirement in &mut requirements {
            if let SelectorOperator::In(values) | SelectorOperator::NotIn(values) = &mut requirement.test {
                values.sort();
                values.dedup();
            }
        }
        requirements.sort();
        requirements.dedup();
        Self(requirements)
    }
}
