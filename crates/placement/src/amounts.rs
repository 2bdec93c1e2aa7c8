//! The amounts of the four common resources, packed for scans over many nodes or pods.

use std::ops::{Add, AddAssign, Sub, SubAssign};

use holdfast_model::{Amount, Resource, Resources};

/// The first two are the ones that are scored.
static COMMON: [Resource; 4] = [Resource::Cpu, Resource::Memory, Resource::Pods, Resource::EphemeralStorage];

/// CPU, memory, pod slots and ephemeral storage. Sums saturate, and other resources are left out, so an answer
/// from these alone errs towards having room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Amounts(pub(crate) [i64; 4]);

pub(crate) fn to_i64(amount: Amount) -> i64 {
    amount.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

impl Amounts {
    #[inline]
    pub fn of(resources: &Resources) -> Self {
        Self(std::array::from_fn(|index| to_i64(resources.amount(&COMMON[index]))))
    }

    /// Whether `of` loses nothing of these resources.
    pub fn can_hold(resources: &Resources) -> bool {
        let is_held = |resource| COMMON.contains(resource);
        resources
            .iter()
            .all(|(resource, amount)| amount == 0 || (is_held(resource) && amount < i64::MAX.into()))
    }

    /// A demand of zero is met even on an overcommitted node.
    #[inline]
    pub fn covers(self, demand: Self) -> bool {
        (0..4).fold(true, |covers, at| covers & ((demand.0[at] <= 0) | (demand.0[at] <= self.0[at])))
    }

    /// What must be added for it to cover the demand.
    #[inline]
    #[must_use]
    pub fn lack(self, demand: Self) -> Self {
        self.zip(demand, |have, need| if need > 0 { need.saturating_sub(have).max(0) } else { 0 })
    }

    /// Each resource that it has some of.
    pub(crate) fn resources(self) -> impl Iterator<Item = &'static Resource> {
        COMMON.iter().zip(self.0).filter(|(_, amount)| *amount > 0).map(|(resource, _)| resource)
    }

    #[inline]
    #[must_use]
    pub fn max(self, other: Self) -> Self {
        self.zip(other, i64::max)
    }

    /// How many times this much it takes to cover the demand.
    pub fn count_to_cover(self, demand: Self) -> usize {
        let count = |at: usize| demand.0[at].max(0).unsigned_abs().div_ceil(self.0[at].max(1).unsigned_abs());
        (0..4).map(count).max().unwrap_or(0) as usize
    }

    #[inline]
    fn zip(self, other: Self, operation: impl Fn(i64, i64) -> i64) -> Self {
        Self(std::array::from_fn(|at| operation(self.0[at], other.0[at])))
    }
}

impl Add for Amounts {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        self.zip(other, i64::saturating_add)
    }
}

impl Sub for Amounts {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        self.zip(other, i64::saturating_sub)
    }
}

impl AddAssign for Amounts {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Amounts {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}
