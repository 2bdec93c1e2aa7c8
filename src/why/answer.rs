//! What `why` has found.

use std::collections::BTreeSet;

use holdfast_control::Prospect;
use holdfast_ledger::{BlindSpot, Record, Target};
use holdfast_model::text::some_of;
use holdfast_model::{Name, Subject};

use crate::output::Epoch;

#[derive(Default)]
pub(crate) struct Answer {
    pub(crate) target: Option<Target>,
    pub(crate) epoch: Epoch,
    /// Oldest first.
    pub(crate) deaths: Vec<Record>,
    pub(crate) alive: Vec<(Subject, Prospect)>,
    pub(crate) blind_spots: Vec<BlindSpot>,
    /// Where the answer comes from, and the time that it covers.
    pub(crate) sources: Vec<String>,
    pub(crate) assumptions: Vec<String>,
}

impl Answer {
    pub(super) fn is_empty(&self) -> bool {
        self.deaths.is_empty() && self.alive.is_empty()
    }

    /// Of the namespaces that have the target, keeps `home` if it is one.
    pub(super) fn prefer_namespace(&mut self, home: &Name) {
        let dead = self.deaths.iter().map(|record| &record.disruption.subject);
        let subjects = dead.chain(self.alive.iter().map(|(subject, _)| subject));
        let mut namespaces: BTreeSet<Name> = subjects.map(|subject| subject.key.namespace.clone()).collect();
        if namespaces.remove(home) && !namespaces.is_empty() {
            self.deaths.retain(|record| record.disruption.subject.key.namespace == *home);
            self.alive.retain(|(subject, _)| subject.key.namespace == *home);
            self.assumptions.push(format!(
                "The one in namespace {home} is meant; -n asks about the one in {}",
                some_of(namespaces)
            ));
        }
    }
}
