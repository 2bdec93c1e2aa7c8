//! The network between the loops and the API server: late watches, late replies, and outages.

use std::time::Duration;

use holdfast_model::{
    Agenda, Change, Eviction, Input, Kind, Map, Random, Request, Store, Time, random_stream,
};
use rand::RngExt;

/// What the network loses, each as a probability.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    pub lost_requests: f64,
    pub lost_replies: f64,
}

const WRITE_MILLIS: std::ops::RangeInclusive<u64> = 2..=30;
const WATCH_MILLIS: std::ops::RangeInclusive<u64> = 2..=50;
/// Now and then a watch falls behind by this much.
const SLOW_WATCH_MILLIS: std::ops::RangeInclusive<u64> = 50..=300;
const SLOW_WATCH_CHANCE: f64 = 0.02;

pub(crate) struct Link {
    pub(crate) to_loops: Agenda<Input>,
    /// Each with the life of the loops that sent it.
    pub(crate) to_api: Agenda<(u32, Request)>,
    /// Counts restarts. A reply to an earlier life goes nowhere.
    life: u32,
    /// The open watches, each with the time of its last delivery: one kind's events keep their order.
    watches: Map<Kind, Time>,
    watched: Vec<Kind>,
    faults: Faults,
    random: Random,
}

impl Link {
    pub(crate) fn new(seed: u64, watched: Vec<Kind>, faults: Faults) -> Self {
        let (to_loops, to_api) = (Agenda::default(), Agenda::default());
        Self {
            to_loops,
            to_api,
            life: 0,
            watches: Map::default(),
            watched,
            faults,
            random: random_stream(seed, "network"),
        }
    }

    pub(crate) fn connect(&mut self, now: Time, store: &Store) {
        for kind in self.watched.clone() {
            let at = now + self.delay(WATCH_MILLIS);
            self.watches.insert(kind, at);
            self.to_loops.add(at, Input::Listed(kind, store.objects(kind).cloned().collect()));
        }
    }

    /// The API server is gone, and with it all that was on its way.
    pub(crate) fn cut(&mut self, now: Time) {
        (self.to_loops, self.to_api) = (Agenda::default(), Agenda::default());
        for (kind, _) in self.watches.drain(..) {
            self.to_loops.add(now, Input::Blind(kind));
        }
    }

    /// The loops are gone. What they have sent still arrives.
    pub(crate) fn hang_up(&mut self) {
        self.life += 1;
        self.to_loops = Agenda::default();
        self.watches.clear();
    }

    pub(crate) fn notify(&mut self, now: Time, change: &Change) {
        let Some(object) = change.latest().filter(|object| self.watches.contains_key(&object.kind())) else {
            return;
        };
        let range = if self.random.random_bool(SLOW_WATCH_CHANCE) { SLOW_WATCH_MILLIS } else { WATCH_MILLIS };
        let at = (now + self.delay(range)).max(self.watches[&object.kind()]);
        self.watches.insert(object.kind(), at);
        let removed = || Input::Removed(object.kind(), object.key().clone());
        self.to_loops.add(at, change.after.clone().map_or_else(removed, Input::Changed));
    }

    pub(crate) fn send(&mut self, now: Time, request: Request) {
        let at = now + self.delay(WRITE_MILLIS);
        if !self.random.random_bool(self.faults.lost_requests) {
            self.to_api.add(at, (self.life, request));
        }
    }

    pub(crate) fn call_webhook(&mut self, now: Time, eviction: Eviction) {
        let at = now + self.delay(WRITE_MILLIS);
        self.to_loops.add(at, Input::Eviction(eviction));
    }

    /// It comes after the news of the pods that it is about.
    pub(crate) fn send_usage(&mut self, now: Time, usage: Input) {
        let at = now + self.delay(WRITE_MILLIS);
        self.to_loops.add(self.watches.values().copied().fold(at, Time::max), usage);
    }

    pub(crate) fn reply(&mut self, now: Time, life: u32, reply: Input) {
        let at = now + self.delay(WRITE_MILLIS);
        if life == self.life && !self.random.random_bool(self.faults.lost_replies) {
            self.to_loops.add(at, reply);
        }
    }

    fn delay(&mut self, millis: std::ops::RangeInclusive<u64>) -> Duration {
        Duration::from_millis(self.random.random_range(millis))
    }
}
