//! Amounts of resources as a vector, for arithmetic that is done millions of times.

use std::ops::{AddAssign, SubAssign};

use holdfast_model::{Resource, Resources, Set};

const AXES: usize = 8;
pub(super) const CPU: usize = 0;
pub(super) const MEMORY: usize = 1;
/// The axes from here on are extended resources, such as GPUs.
pub(super) const EXTENDED: usize = 4;

/// One amount on each axis.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Vector(pub(super) [f64; AXES]);

/// The resource on each axis. Only the placement engine minds any further ones.
pub(super) struct Axes(Set<Resource>);

impl Axes {
    pub(super) fn of<'a>(demands: impl Iterator<Item = &'a Resources>) -> Self {
        let common = [Resource::Cpu, Resource::Memory, Resource::Pods, Resource::EphemeralStorage];
        let asked = demands.flat_map(Resources::iter).filter(|(_, amount)| *amount > 0);
        let mut all: Set<Resource> =
            common.into_iter().chain(asked.map(|(resource, _)| resource.clone())).collect();
        all.truncate(AXES);
        Self(all)
    }

    /// What is overdrawn counts as nothing.
    pub(super) fn vector(&self, resources: &Resources) -> Vector {
        Vector(std::array::from_fn(|axis| {
            self.0.get_index(axis).map_or(0.0, |own| resources.amount(own).max(0) as f64)
        }))
    }
}

impl Vector {
    #[inline]
    pub(super) fn covers(&self, demand: &Self) -> bool {
        (0..AXES).fold(true, |covers, axis| covers & (demand.0[axis] <= self.0[axis]))
    }

    #[inline]
    pub(super) fn dot(&self, other: &Self) -> f64 {
        (0..AXES).map(|axis| self.0[axis] * other.0[axis]).sum()
    }

    #[inline]
    pub(super) fn map(self, each: impl Fn(f64) -> f64) -> Self {
        Self(self.0.map(each))
    }

    pub(super) fn min(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|axis| self.0[axis].min(other.0[axis])))
    }

    /// The share of the demand that it covers, at most 1.
    pub(super) fn share_of(&self, demand: &Self) -> f64 {
        let asked = (0..AXES).filter(|axis| demand.0[*axis] > 0.0);
        asked.map(|axis| self.0[axis] / demand.0[axis]).fold(1.0, f64::min)
    }
}

impl AddAssign for Vector {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        (0..AXES).for_each(|axis| self.0[axis] += other.0[axis]);
    }
}

impl SubAssign for Vector {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        (0..AXES).for_each(|axis| self.0[axis] -= other.0[axis]);
    }
}
