//! How a group's instances are spread over its zones.

use holdfast_model::{Map, Name};

use super::machine::Machine;

/// The instances that stay, counted for each zone in the order of the group's spec.
pub(super) struct Zones(Map<Name, usize>);

impl Zones {
    pub(super) fn count(zones: &[Name], machines: &[Machine]) -> Self {
        let mut counts: Map<Name, usize> = zones.iter().map(|zone| (zone.clone(), 0)).collect();
        for machine in machines.iter().filter(|machine| machine.is_staying()) {
            if let Some(count) = machine.zone.as_ref().and_then(|zone| counts.get_mut(zone)) {
                *count += 1;
            }
        }
        Self(counts)
    }

    pub(super) fn skew(&self) -> usize {
        let counts = || self.0.values();
        counts().max().zip(counts().min()).map_or(0, |(most, fewest)| most - fewest)
    }

    /// Counts one more in the first of the zones that have fewest.
    pub(super) fn add(&mut self) -> Option<Name> {
        let (zone, count) = self.0.iter_mut().min_by_key(|(_, count)| **count)?;
        *count += 1;
        Some(zone.clone())
    }

    /// Counts one fewer: the oldest of the fullest zones, or before it one in a zone that the group has
    /// given up, unless it is protected. Returns its place among `machines`, which are in order of age.
    pub(super) fn remove(&mut self, machines: &[Machine]) -> Option<usize> {
        let crowding = |machine: &Machine| machine.zone.as_ref().and_then(|zone| self.0.get(zone)).copied();
        let staying =
            machines.iter().enumerate().filter(|(_, machine)| machine.is_staying() && !machine.is_protected);
        let (index, victim) =
            staying.rev().max_by_key(|(_, machine)| crowding(machine).unwrap_or(usize::MAX))?;
        if let Some(count) = victim.zone.as_ref().and_then(|zone| self.0.get_mut(zone)) {
            *count -= 1;
        }
        Some(index)
    }

    pub(super) fn into_names(self) -> Vec<Name> {
        self.0.into_keys().collect()
    }
}
