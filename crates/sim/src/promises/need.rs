//! When each node was really needed, by what its pods requested.

use std::cmp::Reverse;
use std::ops::Range;
use std::time::Duration;

use holdfast_model::{Amount, Change, Map, Name, Node, Pod, Resource, SIZED, Time, well_known};

use crate::api::Api;

const FOREVER: Time = Time::from_millis(i64::MAX);
const MILLION: Amount = 1_000_000;

/// Stretches of time, oldest first. The last may reach into the future.
#[derive(Default)]
struct Spells(Vec<Range<Time>>);

impl Spells {
    /// From `now` on it holds until `end`, whatever was expected before.
    fn set(&mut self, now: Time, end: Time) {
        match self.0.last_mut() {
            Some(last) if now <= last.end => last.end = end.max(now),
            _ if now < end => self.0.push(now..end),
            _ => {}
        }
    }
}

pub(super) struct Record {
    /// When it joined or the run began, unless the input says that it has been unneeded for longer.
    pub(super) known_since: Time,
    pub(super) readiness_since: Time,
    pub(super) removal: Option<Removal>,
    needed: Spells,
}

/// It lasts for as long as the node has the taint.
#[derive(Default)]
pub(super) struct Removal {
    /// `None` if that was before the run.
    pub(super) tainted_at: Option<Time>,
    /// When its first eviction left the loop.
    pub(super) drained_from: Option<Time>,
    pub(super) is_judged: bool,
}

pub(super) struct Needs {
    pub(super) nodes: Map<Name, Record>,
    /// When the loop ran, and could see both the cluster and the cloud.
    watchful: Spells,
    /// How long the loop may take to notice that a node is needed, and to put that on record.
    pub(super) notice: Duration,
}

impl Needs {
    pub(super) fn new(api: &Api, notice: Duration) -> Self {
        let mut needs = Self { nodes: Map::default(), watchful: Spells::default(), notice };
        for node in api.store().all::<Node>() {
            let noted = node.note.as_ref().and_then(|note| note.unneeded_since);
            let stamp = node.taints.iter().find(|own| own.key == well_known::DELETION_CANDIDATE);
            let since = noted.or_else(|| stamp?.stamp()).unwrap_or(api.now);
            let removal = node.has_taint(well_known::TO_BE_DELETED).then(Removal::default);
            needs.nodes.insert(node.meta.name().clone(), Record { removal, ..Record::new(since) });
            needs.measure(api, node.meta.name());
        }
        needs
    }

    pub(super) fn on_sight(&mut self, now: Time, can_see: bool) {
        self.watchful.set(now, if can_see { FOREVER } else { now });
    }

    pub(super) fn on_change(&mut self, api: &Api, change: &Change) {
        match change.of::<Node>() {
            (before, Some(node)) => {
                let record = self.nodes.entry(node.meta.name().clone()).or_insert(Record::new(api.now));
                if before.is_some_and(|old| old.is_ready() != node.is_ready()) {
                    record.readiness_since = api.now;
                }
                let begun = || Removal { tainted_at: Some(api.now), ..Removal::default() };
                let is_tainted = node.has_taint(well_known::TO_BE_DELETED);
                record.removal = is_tainted.then(|| record.removal.take().unwrap_or_else(begun));
                self.measure(api, node.meta.name());
            }
            (Some(gone), None) => drop(self.nodes.swap_remove(gone.meta.name())),
            (None, None) => {
                let (before, after) = change.of::<Pod>();
                if let Some(node) = after.or(before).and_then(|pod| pod.node.as_ref()) {
                    self.measure(api, node);
                }
            }
        }
    }

    /// Since when the node had been unneeded at this time, leaving out the spells that the loop could have
    /// missed.
    pub(super) fn unneeded_since(&self, record: &Record, time: Time) -> Time {
        let was_plain = |spell: &&Range<Time>| {
            let overlap =
                |own: &Range<Time>| own.end.min(spell.end).min(time).since(own.start.max(spell.start));
            self.watchful.0.iter().any(|watchful| overlap(watchful) > self.notice)
        };
        record.needed.0.iter().rfind(was_plain).map_or(record.known_since, |spell| spell.end.min(time))
    }

    fn measure(&mut self, api: &Api, name: &Name) {
        if let Some((node, record)) = api.store().named::<Node>(name).zip(self.nodes.get_mut(name)) {
            record.needed.set(api.now, needed_until(api, node).unwrap_or(api.now));
        }
    }
}

impl Record {
    fn new(since: Time) -> Self {
        Self { known_since: since, readiness_since: since, removal: None, needed: Spells::default() }
    }
}

/// If nothing changes. A terminating pod counts until its grace period ends.
fn needed_until(api: &Api, node: &Node) -> Option<Time> {
    let settings = &api.settings().autoscaler;
    let is_ignored = |pod: &Pod| {
        (settings.ignores_daemons && pod.is_daemon()) || (settings.ignores_mirror_pods && pod.mirror)
    };
    let counts_until = |pod: &Pod| pod.meta.deletion.map_or(FOREVER, |deletion| deletion.due);
    let pods =
        api.unfinished_pods_on(node.meta.name()).filter(|pod| pod.priority() >= settings.expendable_below);
    let (ignored, mut counted): (Vec<_>, Vec<_>) = pods.partition(|pod| is_ignored(pod));
    counted.sort_by_key(|pod| Reverse(counts_until(pod)));

    let over_until = |resource: &Resource, threshold: u32| {
        // While a resize is under way, these two differ.
        let request = |pod: &Pod| pod.spec.requests().amount(resource).min(pod.footprint().amount(resource));
        let set_aside: Amount = ignored.iter().filter(|pod| pod.is_active()).map(|pod| request(pod)).sum();
        let room = Some(node.allocatable.amount(resource) - set_aside).filter(|room| *room > 0)?;
        let mut requested: Amount = 0;
        let tipping = counted.iter().find(|pod| {
            requested += request(pod);
            requested.saturating_mul(MILLION) > room.saturating_mul(threshold.into())
        });
        tipping.map(|pod| counts_until(pod))
    };
    match node.allocatable.iter().find(|(resource, amount)| *amount > 0 && resource.name().ends_with("/gpu"))
    {
        Some((gpu, _)) => over_until(gpu, settings.gpu_utilization_threshold),
        None => SIZED.iter().filter_map(|own| over_until(own, settings.utilization_threshold)).max(),
    }
}
