//! Amounts of several resources.

use std::fmt;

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
    common: [Amount; 4],
    present: [bool; 4],
    /// Sorted by resource.
    others: Vec<(Resource, Amount)>,
}

impl Resources {
    pub const NONE: Self = Self { common: [0; 4], present: [false; 4], others: Vec::new() };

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
    pub fn get(&self, resource: &Resource) -> Option<Amount> {
        match Self::common_index(resource) {
            Some(index) => self.present[index].then_some(self.common[index]),
            None => self.others.iter().find(|(other, _)| other == resource).map(|(_, amount)| *amount),
        }
    }

    /// The amount, or zero if the resource is absent.
    #[inline]
    pub fn amount(&self, resource: &Resource) -> Amount {
        match Self::common_index(resource) {
            Some(index) => self.common[index],
            None => self.get(resource).unwrap_or(0),
        }
    }

    pub fn set(&mut self, resource: &Resource, amount: Amount) {
        if let Some(index) = Self::common_index(resource) {
            (self.common[index], self.present[index]) = (amount, true);
            return;
        }
        match self.others.binary_search_by(|(other, _)| other.cmp(resource)) {
            Ok(index) => self.others[index].1 = amount,
            Err(index) => self.others.insert(index, (resource.clone(), amount)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Resource, Amount)> {
        let common =
            (0..4).filter(|&index| self.present[index]).map(|index| (&COMMON[index], self.common[index]));
        common.chain(self.others.iter().map(|(resource, amount)| (resource, *amount)))
    }

    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    fn combine(&mut self, other: &Self, operation: impl Fn(Amount, Amount) -> Amount) {
        for index in (0..COMMON.len()).filter(|index| other.present[*index]) {
            (self.common[index], self.present[index]) =
                (operation(self.common[index], other.common[index]), true);
        }
        for (resource, amount) in &other.others {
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
