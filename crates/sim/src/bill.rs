//! What the nodes of a run cost.

use holdfast_model::catalog::{InstanceCatalog, Price};
use holdfast_model::{Change, Kind, Node, Store, Time};

/// The price of all nodes, at each time at which it changed. Nodes of no known price count as free.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bill(Vec<(Time, Price)>);

pub(crate) fn price_of(store: &Store, node: &Node) -> Option<Price> {
    InstanceCatalog::in_force(store)?.price_of(&node.meta.labels)
}

impl Bill {
    pub(crate) fn on_change(&mut self, now: Time, store: &Store, change: &Change) {
        let kind = change.latest().map(|object| object.kind());
        if kind == Some(Kind::InstanceCatalog)
            || (kind == Some(Kind::Node) && change.before.is_some() != change.after.is_some())
        {
            self.read(now, store);
        }
    }

    pub(crate) fn read(&mut self, now: Time, store: &Store) {
        if InstanceCatalog::in_force(store).is_some_and(|catalog| catalog.has_prices()) {
            self.0.push((now, store.all::<Node>().filter_map(|node| price_of(store, node)).sum()));
        }
    }

    /// `None` if there are no prices.
    pub fn price_at(&self, time: Time) -> Option<Price> {
        self.0.iter().rfind(|(since, _)| *since <= time).map(|(_, price)| *price)
    }

    /// What has been paid by this time.
    pub fn total(&self, end: Time) -> f64 {
        let ends = self.0.iter().skip(1).map(|(next, _)| *next).chain([end]);
        self.0
            .iter()
            .zip(ends)
            .map(|((since, price), until)| {
                price.per_hour() * until.min(end).since(*since).as_secs_f64() / 3600.0
            })
            .sum()
    }

    pub fn last_change(&self) -> Option<Time> {
        self.0.last().map(|(since, _)| *since)
    }
}
