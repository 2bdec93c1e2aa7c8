//! Amounts of several resources.

use std::fmt;

use smallvec::SmallVec;

use crate::quantity::format_units;
use crate::{Amount, Name, Quantity};

/// The name of a resource that pods request and nodes offer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Resource {
    Pods,
    Cpu,
    Memory,
    EphemeralStorage,
    Other(Name),
}

static COMMON: [Resource; 4] = [Resource::Pods, Resource::Cpu, Resource::Memory, Resource::EphemeralStorage];

impl Resource {
    pub fn named(name: &str) -> Self {
        let common = COMMON.iter().find(|common| common.name() == name);
        common.cloned().unwrap_or_else(|| Self::Other(name.into()))
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Pods => "pods",
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::EphemeralStorage => "ephemeral-storage",
            Self::Other(name) => name,
        }
    }

    pub fn is_huge_pages(&self) -> bool {
        self.name().starts_with("hugepages-")
    }

    pub fn amount_of(&self, quantity: Quantity) -> Amount {
        if *self == Self::Cpu { quantity.millis() } else { quantity.units() }
    }

    /// Writes an amount of this resource as a quantity.
    pub fn format(&self, amount: Amount) -> String {
        match self {
            Self::Cpu if amount % 1000 == 0 => (amount / 1000).to_string(),
            Self::Cpu => format!("{amount}m"),
            Self::Pods => amount.to_string(),
            _ => format_units(amount),
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A resource list. A resource that is absent differs from one that is zero, as it does in the API.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    /// In the order of `COMMON`, and zero where absent, so that the hot path needs no search.
    common: [i64; 4],
    present: [bool; 4],
    /// Sorted by resource. A common one is here instead while its amount is too large for `common`.
    others: Option<Box<Others>>,
}

/// It is boxed because few lists have any, and never empty.
type Others = SmallVec<[(Resource, Amount); 1]>;

impl Resources {
    pub const NONE: Self = Self { common: [0; 4], present: [false; 4], others: None };

    #[inline]
    fn common_index(resource: &Resource) -> Option<usize> {
        match resource {
            Resource::Pods => Some(0),
            Resource::Cpu => Some(1),
            Resource::Memory => Some(2),
            Resource::EphemeralStorage => Some(3),
            Resource::Other(_) => None,
        }
    }

    #[inline]
    fn others(&self) -> &[(Resource, Amount)] {
        self.others.as_deref().map_or(&[], Others::as_slice)
    }

    #[inline]
    pub fn get(&self, resource: &Resource) -> Option<Amount> {
        match Self::common_index(resource) {
            Some(index) if self.present[index] => Some(self.common[index].into()),
            _ => self.others().iter().find(|(other, _)| other == resource).map(|(_, amount)| *amount),
        }
    }

    /// The amount, or zero if the resource is absent.
    #[inline]
    pub fn amount(&self, resource: &Resource) -> Amount {
        self.get(resource).unwrap_or(0)
    }

    #[inline]
    pub fn set(&mut self, resource: &Resource, amount: Amount) {
        match (Self::common_index(resource), i64::try_from(amount)) {
            (Some(index), Ok(amount)) if self.others.is_none() => {
                (self.common[index], self.present[index]) = (amount, true)
            }
            _ => self.set_among_others(resource, amount),
        }
    }

    fn set_among_others(&mut self, resource: &Resource, amount: Amount) {
        let mut others = self.others.take().unwrap_or_default();
        others.retain(|(other, _)| other != resource);
        let (index, narrow) = (Self::common_index(resource), i64::try_from(amount).ok());
        if let Some(index) = index {
            (self.common[index], self.present[index]) = (narrow.unwrap_or(0), narrow.is_some());
        }
        if index.zip(narrow).is_none() {
            others.insert(others.partition_point(|(other, _)| other < resource), (resource.clone(), amount));
        }
        self.others = Some(others).filter(|others| !others.is_empty());
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Resource, Amount)> {
        let common = (0..4)
            .filter(|&index| self.present[index])
            .map(|index| (&COMMON[index], self.common[index].into()));
        common.chain(self.others().iter().map(|(resource, amount)| (resource, *amount)))
    }

    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    #[inline]
    fn combine(&mut self, other: &Self, operation: impl Fn(Amount, Amount) -> Amount) {
        for (index, resource) in COMMON.iter().enumerate().filter(|(index, _)| other.present[*index]) {
            let amount = operation(self.common[index].into(), other.common[index].into());
            match i64::try_from(amount) {
                Ok(amount) if self.others.is_none() => {
                    (self.common[index], self.present[index]) = (amount, true)
                }
                _ => self
                    .set_among_others(resource, operation(self.amount(resource), other.common[index].into())),
            }
        }
        for (resource, amount) in other.others() {
            self.set(resource, operation(self.amount(resource), *amount));
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.combine(other, |a, b| a + b);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.combine(other, |a, b| a - b);
    }

    /// Raises each amount to at least that in `other`.
    pub fn raise_to(&mut self, other: &Self) {
        self.combine(other, Amount::max);
    }

    /// By how much each amount is above that in `other`, or zero.
    #[must_use]
    pub fn excess_over(mut self, other: &Self) -> Self {
        self.combine(other, |a, b| a.max(b) - b);
        self
    }

    /// Takes from `defaults` the resources that are absent here.
    pub fn fill_from(&mut self, defaults: &Self) {
        for (resource, amount) in defaults.iter() {
            if self.get(resource).is_none() {
                self.set(resource, amount);
            }
        }
    }
}

impl FromIterator<(Resource, Amount)> for Resources {
    fn from_iter<I: IntoIterator<Item = (Resource, Amount)>>(amounts: I) -> Self {
        let mut resources = Self::default();
        amounts.into_iter().for_each(|(resource, amount)| resources.set(&resource, amount));
        resources
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_that_outgrows_a_word_is_exact_and_can_be_undone() {
        let most = Amount::from(i64::MAX);
        for other in [Resource::Cpu, Resource::named("example.com/gpu")] {
            let one = Resources::from_iter([(Resource::Memory, most), (other.clone(), 1)]);
            let mut sum = one.clone();
            (0..2).for_each(|_| sum.add(&one));
            assert_eq!(
                (sum.get(&Resource::Memory), sum.get(&other), sum.iter().count()),
                (Some(3 * most), Some(3), 2)
            );
            (0..2).for_each(|_| sum.subtract(&one));
            assert_eq!(sum, one);
        }
    }
}
