//! The network between the loops and the API server or the cloud: late watches, late replies, and outages.

use std::time::Duration;

use holdfast_model::{
    Agenda, Change, CloudCall, CloudReply, Eviction, Input, Kind, Map, Name, Object, Random, Request,
    RequestId, Settings, Store, Survey, Time, random_stream,
};
use rand::RngExt;

/// What goes wrong on the network.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    /// The chance that a request or a call to the cloud is lost.
    pub lost_requests: f64,
    /// The same for a reply of either.
    pub lost_replies: f64,
    /// The chance that a guard's write fails at once, and lands all the same up to 10 s later.
    pub late_writes: f64,
    /// The chance, at each event, that its watch falls behind by up to 15 s.
    pub late_watches: f64,
    /// The watch of pods is always behind by this much.
    pub pod_lag: Duration,
}

impl Faults {
    /// The most that they hold a watch event back.
    pub(crate) fn longest_lag(&self) -> Duration {
        self.pod_lag
            + Duration::from_millis(if self.late_watches > 0.0 { *LATE_WATCH_MILLIS.end() } else { 0 })
    }
}

const WRITE_MILLIS: std::ops::RangeInclusive<u64> = 2..=30;
const WATCH_MILLIS: std::ops::RangeInclusive<u64> = 2..=50;
/// Now and then a watch falls behind by this much.
const SLOW_WATCH_MILLIS: std::ops::RangeInclusive<u64> = 50..=300;
const SLOW_WATCH_CHANCE: f64 = 0.02;
const LATE_WATCH_MILLIS: std::ops::RangeInclusive<u64> = 300..=15_000;
const CLOUD_MILLIS: std::ops::RangeInclusive<u64> = 20..=200;

pub(crate) struct Link {
    to_loops: Agenda<Input>,
    /// Each with the life of the loops that sent it.
    pub(crate) to_api: Agenda<(u32, Request)>,
    /// What passes to and from the cloud outlasts an outage of the API server.
    pub(crate) to_cloud: Agenda<(u32, CloudCall)>,
    from_cloud: Agenda<Input>,
    /// Surveys keep their order.
    last_survey: Time,
    /// Counts restarts. A reply to an earlier life goes nowhere.
    life: u32,
    /// The open watches, each with the time of its last delivery: one kind's events keep their order.
    watches: Map<Kind, Time>,
    watched: Vec<Kind>,
    /// ConfigMaps are watched only here.
    autoscaler_namespace: Name,
    faults: Faults,
    random: Random,
}

impl Link {
    pub(crate) fn new(seed: u64, watched: Vec<Kind>, settings: &Settings, faults: Faults) -> Self {
        let (to_loops, to_api) = (Agenda::default(), Agenda::default());
        Self {
            to_loops,
            to_api,
            to_cloud: Agenda::default(),
            from_cloud: Agenda::default(),
            last_survey: Time::default(),
            life: 0,
            watches: Map::default(),
            watched,
            autoscaler_namespace: settings.autoscaler.namespace.clone(),
            faults,
            random: random_stream(seed, "network"),
        }
    }

    pub(crate) fn next_time(&self) -> Option<Time> {
        let times = [
            self.to_loops.next_time(),
            self.to_api.next_time(),
            self.to_cloud.next_time(),
            self.from_cloud.next_time(),
        ];
        times.into_iter().flatten().min()
    }

    /// The next thing that has reached the loops.
    pub(crate) fn receive(&mut self, now: Time) -> Option<Input> {
        self.to_loops.pop_due(now).or_else(|| self.from_cloud.pop_due(now))
    }

    pub(crate) fn connect(&mut self, now: Time, store: &Store) {
        for kind in self.watched.clone() {
            let at = now + self.delay(WATCH_MILLIS);
            self.watches.insert(kind, at);
            let objects = store.objects(kind).filter(|object| self.is_watched(object)).cloned().collect();
            self.to_loops.add(at, Input::Listed(kind, objects));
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
        (self.to_loops, self.from_cloud) = (Agenda::default(), Agenda::default());
        self.watches.clear();
    }

    pub(crate) fn notify(&mut self, now: Time, change: &Change) {
        let Some(object) = change.latest().filter(|object| self.is_watched(object)) else {
            return;
        };
        let at = (now + self.watch_delay(object.kind())).max(self.watches[&object.kind()]);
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

    pub(crate) fn call_cloud(&mut self, now: Time, call: CloudCall) {
        let at = now + self.delay(CLOUD_MILLIS);
        if !self.random.random_bool(self.faults.lost_requests) {
            self.to_cloud.add(at, (self.life, call));
        }
    }

    pub(crate) fn reply_from_cloud(&mut self, now: Time, life: u32, id: RequestId, reply: CloudReply) {
        let at = now + self.delay(CLOUD_MILLIS);
        if life == self.life && !self.random.random_bool(self.faults.lost_replies) {
            self.from_cloud.add(at, Input::CloudReply(id, reply));
        }
    }

    pub(crate) fn send_survey(&mut self, survey: Survey) {
        self.last_survey = (survey.began + self.delay(CLOUD_MILLIS)).max(self.last_survey);
        self.from_cloud.add(self.last_survey, Input::Survey(survey));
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

    fn delay(&mut self, millis: std::ops::RangeInclusive<u64>) -> Duration {
        Duration::from_millis(self.random.random_range(millis))
    }
}
