//! The network between one process and the API server or the cloud: late watches, late replies, and outages.

use std::ops::RangeInclusive;
use std::time::Duration;

use holdfast_model::{Change, Kind, Map, Name, Object, Random, Store, Time, TimerQueue, random_stream};
use holdfast_protocol::cloud::{CloudCall, CloudReply, CloudSnapshot};
use holdfast_protocol::election::{LeaseCall, LeaseReply};
use holdfast_protocol::{Eviction, Input, Request, RequestId, Settings};
use rand::RngExt;

use crate::faults::{Faults, LATEST_WATCH};

const WRITE_MILLIS: RangeInclusive<u64> = 2..=30;
const WATCH_MILLIS: RangeInclusive<u64> = 2..=50;
/// Now and then a watch falls behind by this much.
const SLOW_WATCH_MILLIS: RangeInclusive<u64> = 50..=300;
const SLOW_WATCH_CHANCE: f64 = 0.02;
const LATE_WATCH_MILLIS: RangeInclusive<u64> = 300..=LATEST_WATCH.as_secs() * 1000;
const CLOUD_MILLIS: RangeInclusive<u64> = 20..=200;

/// Calls on their way out, each with the incarnation of the loops that sent it.
#[derive(Default)]
pub(crate) struct Outbound {
    pub(crate) api: TimerQueue<(u32, Request)>,
    /// The election's traffic never ends, so it is no sign of work to come.
    pub(crate) leases: TimerQueue<(u32, LeaseCall)>,
    /// What passes to and from the cloud outlasts an outage of the API server.
    pub(crate) cloud: TimerQueue<(u32, CloudCall)>,
}

/// Events and replies on their way to the loops.
#[derive(Default)]
struct Inbound {
    api: TimerQueue<Input>,
    leases: TimerQueue<Input>,
    cloud: TimerQueue<Input>,
}

/// One process's connections to the API server and the cloud.
pub(crate) struct Link {
    pub(crate) to: Outbound,
    from: Inbound,
    /// When the last cloud snapshot arrives. Snapshots keep their order.
    last_snapshot_at: Time,
    /// Counts restarts. A reply to an earlier incarnation goes nowhere.
    pub(crate) incarnation: u32,
    /// The open watches, each with the time of its last delivery: one kind's events keep their order.
    watches: Map<Kind, Time>,
    watched: Vec<Kind>,
    /// ConfigMaps are watched only here.
    autoscaler_namespace: Name,
    pub(crate) faults: Faults,
    random: Random,
}

impl Link {
    pub(crate) fn new(seed: u64, watched: Vec<Kind>, settings: &Settings, faults: Faults) -> Self {
        Self {
            to: Outbound::default(),
            from: Inbound::default(),
            last_snapshot_at: Time::default(),
            incarnation: 0,
            watches: Map::default(),
            watched,
            autoscaler_namespace: settings.autoscaler.namespace.clone(),
            faults,
            random: random_stream(seed, "network"),
        }
    }

    /// When the next message is due. Those for the process wait while it is not listening.
    pub(crate) fn next_time(&self, is_listening: bool) -> Option<Time> {
        let inward =
            if is_listening { [self.from.api.next_time(), self.from.cloud.next_time()] } else { [None; 2] };
        inward.into_iter().chain([self.to.api.next_time(), self.to.cloud.next_time()]).flatten().min()
    }

    pub(crate) fn next_lease_time(&self, is_listening: bool) -> Option<Time> {
        let inward = if is_listening { self.from.leases.next_time() } else { None };
        self.to.leases.next_time().into_iter().chain(inward).min()
    }

    /// A fault that is off draws nothing, so it shifts no other.
    pub(crate) fn happens(&mut self, chance: f64) -> bool {
        chance > 0.0 && self.random.random_bool(chance)
    }

    /// The next thing that has reached the loops.
    pub(crate) fn receive(&mut self, now: Time) -> Option<Input> {
        let Inbound { api, cloud, leases } = &mut self.from;
        api.pop_due(now).or_else(|| cloud.pop_due(now)).or_else(|| leases.pop_due(now))
    }

    /// Lists each kind, in place of what its watch has yet to deliver.
    pub(crate) fn connect(&mut self, now: Time, store: &Store) {
        let mut earlier = std::mem::take(&mut self.from.api);
        while let Some(at) = earlier.next_time()
            && let Some(input) = earlier.pop_due(at)
        {
            if !matches!(input, Input::Listed(..) | Input::Changed(_) | Input::Removed(..)) {
                self.from.api.add(at, input);
            }
        }
        for kind in self.watched.clone() {
            // No race depends on when the catalog comes.
            let at = if kind == Kind::InstanceCatalog { now } else { now + self.delay(WATCH_MILLIS) };
            self.watches.insert(kind, at);
            let objects = store.objects(kind).filter(|object| self.is_watched(object)).cloned().collect();
            self.from.api.add(at, Input::Listed(kind, objects));
        }
    }

    /// The API server is gone, and with it all that was on its way.
    pub(crate) fn cut(&mut self, now: Time) {
        (self.from.api, self.to.api, self.to.leases, self.from.leases) = Default::default();
        for (kind, _) in self.watches.drain(..) {
            self.from.api.add(now, Input::WatchDown(kind));
        }
    }

    /// The loops are gone. What they have sent still arrives.
    pub(crate) fn hang_up(&mut self) {
        self.incarnation += 1;
        self.from = Inbound::default();
        self.watches.clear();
    }

    pub(crate) fn notify(&mut self, now: Time, change: &Change) {
        let Some(object) = change.latest().filter(|object| self.is_watched(object)) else { return };
        let at = (now + self.watch_delay(object.kind())).max(self.watches[&object.kind()]);
        self.watches.insert(object.kind(), at);
        let removed = || Input::Removed(object.kind(), object.key().clone());
        self.from.api.add(at, change.after.clone().map_or_else(removed, Input::Changed));
    }

    pub(crate) fn send(&mut self, now: Time, request: Request, allowance: Duration) {
        let at = now + self.request_delay(WRITE_MILLIS, allowance);
        if self.happens(self.faults.repeats) {
            let again = now + self.request_delay(WRITE_MILLIS, allowance);
            self.to.api.add(again, (self.incarnation, request.clone()));
        }
        if !self.random.random_bool(self.faults.lost_requests) {
            self.to.api.add(at, (self.incarnation, request));
        }
    }

    /// They travel together, unless a fault parts them.
    pub(crate) fn call_leases(&mut self, now: Time, calls: Vec<LeaseCall>) {
        let together = if calls.is_empty() { Duration::ZERO } else { self.delay(WRITE_MILLIS) };
        for call in calls {
            let is_slow = self.happens(self.faults.slow_requests);
            let at = now + if is_slow { self.delay(LATE_WATCH_MILLIS) } else { together };
            if !self.happens(self.faults.lost_requests) {
                self.to.leases.add(at, (self.incarnation, call));
            }
        }
    }

    pub(crate) fn reply_from_leases(
        &mut self,
        now: Time,
        incarnation: u32,
        id: RequestId,
        reply: LeaseReply,
    ) {
        if incarnation == self.incarnation && !self.happens(self.faults.lost_replies) {
            self.from.leases.add(now, Input::LeaseReply(id, reply));
        }
    }

    pub(crate) fn call_webhook(&mut self, now: Time, eviction: Eviction) {
        let at = now + self.delay(WRITE_MILLIS);
        self.from.api.add(at, Input::Eviction(eviction));
    }

    /// It comes after the news of the pods that it is about.
    pub(crate) fn send_usage(&mut self, now: Time, usage: Input) {
        let at = now + self.delay(WRITE_MILLIS);
        self.from.api.add(self.watches.values().copied().fold(at, Time::max), usage);
    }

    pub(crate) fn reply(&mut self, now: Time, incarnation: u32, reply: Input) {
        let at = now + self.delay(WRITE_MILLIS);
        for at in self.arrivals(at, incarnation) {
            self.from.api.add(at, reply.clone());
        }
    }

    /// When a reply that is due `at` arrives: never, once, or a second time later.
    fn arrivals(&mut self, at: Time, incarnation: u32) -> impl Iterator<Item = Time> + use<> {
        let arrives = incarnation == self.incarnation && !self.random.random_bool(self.faults.lost_replies);
        let again =
            (arrives && self.happens(self.faults.repeats)).then(|| at + self.delay(LATE_WATCH_MILLIS));
        again.into_iter().chain(arrives.then_some(at))
    }

    pub(crate) fn call_cloud(&mut self, now: Time, call: CloudCall, allowance: Duration) {
        let at = now + self.request_delay(CLOUD_MILLIS, allowance);
        if !self.random.random_bool(self.faults.lost_requests) {
            self.to.cloud.add(at, (self.incarnation, call));
        }
    }

    pub(crate) fn reply_from_cloud(&mut self, now: Time, incarnation: u32, id: RequestId, reply: CloudReply) {
        let at = now + self.delay(CLOUD_MILLIS);
        for at in self.arrivals(at, incarnation) {
            self.from.cloud.add(at, Input::CloudReply(id, reply.clone()));
        }
    }

    pub(crate) fn send_cloud_snapshot(&mut self, snapshot: CloudSnapshot) {
        self.last_snapshot_at = (snapshot.began + self.delay(CLOUD_MILLIS)).max(self.last_snapshot_at);
        self.from.cloud.add(self.last_snapshot_at, Input::CloudSnapshot(snapshot));
    }

    fn is_watched(&self, object: &Object) -> bool {
        self.watches.contains_key(&object.kind())
            && (object.kind() != Kind::ConfigMap || *object.meta().namespace() == self.autoscaler_namespace)
    }

    fn watch_delay(&mut self, kind: Kind) -> Duration {
        let Faults { late_watches, pod_lag, .. } = self.faults;
        let range = match self.random.random_bool(SLOW_WATCH_CHANCE) {
            _ if late_watches > 0.0 && self.random.random_bool(late_watches) => LATE_WATCH_MILLIS,
            true => SLOW_WATCH_MILLIS,
            false => WATCH_MILLIS,
        };
        self.delay(range) + if kind == Kind::Pod { pod_lag } else { Duration::ZERO }
    }

    fn request_delay(&mut self, usual: RangeInclusive<u64>, allowance: Duration) -> Duration {
        let longest = (allowance.as_millis() as u64).saturating_sub(1).max(*usual.end());
        let range = if self.happens(self.faults.slow_requests) { *usual.start()..=longest } else { usual };
        self.delay(range)
    }

    fn delay(&mut self, millis: RangeInclusive<u64>) -> Duration {
        Duration::from_millis(self.draw(millis))
    }

    pub(crate) fn draw(&mut self, range: RangeInclusive<u64>) -> u64 {
        self.random.random_range(range)
    }
}
