//! When each node was really needed, by what its pods requested.

use std::cmp::Reverse;
use std::ops::Range;
use std::time::Duration;

use holdfast_model::vertical::SIZED;
use holdfast_model::{Amount, Change, Map, Name, Node, Pod, Resource, Time, Uid, well_known};

use crate::api::Api;

const FOREVER: Time = Time::from_millis(i64::MAX);
const MILLION: Amount = 1_000_000;

/// Stretches of time, oldest first. The last may reach into the future.
#[derive(Default)]
struct Intervals(Vec<Range<Time>>);

impl Intervals {
    /// From `now` on it holds until `end`, whatever was expected before.
    fn set(&mut self, now: Time, end: Time) {
        match self.0.last_mut() {
            Some(last) if now <= last.end => last.end = end.max(now),
            _ if now < end => self.0.push(now..end),
            _ => {}
        }
    }
}

/// When one node was needed.
#[derive(Default)]
pub(super) struct NodeNeed {
    /// When it joined or the run began, unless the input says that it has been unneeded for longer.
    pub(super) known_since: Time,
    pub(super) readiness_since: Time,
    pub(super) removal: Option<Removal>,
    needed: Intervals,
    /// The resources that decide, each with what the node offers and the threshold in millionths.
    measures: Vec<(Resource, Amount, u32)>,
    loads: Map<Uid, Load>,
}

/// What one pod adds to the need for its node.
struct Load {
    /// In the order of the measures.
    requests: [Amount; 2],
    /// It makes the node smaller instead.
    is_set_aside: bool,
    /// A terminating pod counts until its grace period ends.
    until: Time,
}

/// It lasts for as long as the node has the taint.
#[derive(Default)]
pub(super) struct Removal {
    /// `None` if that was before the run.
    pub(super) tainted_at: Option<Time>,

    pub(super) is_judged: bool,
}

/// When each node was needed, and when the autoscaler could have seen that.
pub(super) struct Needs {
    pub(super) nodes: Map<Name, NodeNeed>,
    /// When the loop ran, and could see both the cluster and the cloud.
    synced: Intervals,
    /// How long the loop may take to notice that a node is needed, and to put that on record.
    pub(super) notice: Duration,
}

impl Needs {
    pub(super) fn new(api: &Api, notice: Duration) -> Self {
        let mut needs = Self { nodes: Map::default(), synced: Intervals::default(), notice };
        for node in api.store().all::<Node>() {
            let noted = node.note.as_ref().and_then(|note| note.unneeded_since);
            let stamp = node.taints.iter().find(|taint| taint.key == well_known::DELETION_CANDIDATE);
            let since = noted.or_else(|| stamp?.stamp()).unwrap_or(api.now);
            let removal = node.has_taint(well_known::TO_BE_DELETED).then(Removal::default);
            needs.nodes.insert(node.meta.name().clone(), NodeNeed { removal, ..NodeNeed::new(since) });
            needs.measure_node(api, node);
        }
        needs
    }

    pub(super) fn set_synced(&mut self, now: Time, is_synced: bool) {
        self.synced.set(now, if is_synced { FOREVER } else { now });
    }

    pub(super) fn on_change(&mut self, api: &Api, change: &Change) {
        match change.of::<Node>() {
            (before, Some(node)) => {
                let record = self.nodes.entry(node.meta.name().clone()).or_insert(NodeNeed::new(api.now));
                if before.is_some_and(|old| old.is_ready() != node.is_ready()) {
                    record.readiness_since = api.now;
                }
                let begun = || Removal { tainted_at: Some(api.now), ..Removal::default() };
                let is_tainted = node.has_taint(well_known::TO_BE_DELETED);
                record.removal = is_tainted.then(|| record.removal.take().unwrap_or_else(begun));
                if before.is_none_or(|old| old.allocatable != node.allocatable) {
                    self.measure_node(api, node);
                }
            }
            (Some(gone), None) => drop(self.nodes.swap_remove(gone.meta.name())),
            (None, None) => {
                let (before, after) = change.of::<Pod>();
                if let Some(pod) = after.or(before)
                    && let Some(record) = pod.node.as_ref().and_then(|node| self.nodes.get_mut(node))
                {
                    match after.and_then(|pod| record.load_of(api, pod)) {
                        Some(load) => record.loads.insert(pod.uid().clone(), load),
                        None => record.loads.swap_remove(pod.uid()),
                    };
                    record.measure(api.now);
                }
            }
        }
    }

    /// Since when the node had been unneeded at this time, leaving out the periods that the loop could have
    /// missed.
    pub(super) fn unneeded_since(&self, record: &NodeNeed, time: Time) -> Time {
        let was_plain = |interval: &&Range<Time>| {
            let overlap = |other: &Range<Time>| {
                other.end.min(interval.end).min(time).since(other.start.max(interval.start))
            };
            self.synced.0.iter().any(|synced| overlap(synced) > self.notice)
        };
        record.needed.0.iter().rfind(was_plain).map_or(record.known_since, |interval| interval.end.min(time))
    }

    fn measure_node(&mut self, api: &Api, node: &Node) {
        let Some(record) = self.nodes.get_mut(node.meta.name()) else { return };
        let (settings, offered) = (&api.settings().autoscaler, &node.allocatable);
        // A node with a price may give way to cheaper ones however full it is, unless the threshold is 0.
        let is_priced = api.settings().behaviour.autoscaler.replaces_dear_nodes
            && crate::bill::price_of(api.store(), node).is_some();
        let measure = |resource: &Resource, threshold| {
            (
                resource.clone(),
                offered.amount(resource),
                if is_priced && threshold > 0 { MILLION as u32 } else { threshold },
            )
        };
        let gpu = offered.iter().find(|(resource, amount)| *amount > 0 && resource.name().ends_with("/gpu"));
        record.measures = match gpu {
            Some((gpu, _)) => vec![measure(gpu, settings.gpu_utilization_threshold)],
            None => SIZED.iter().map(|resource| measure(resource, settings.utilization_threshold)).collect(),
        };
        let pods = api.unfinished_pods_on(node.meta.name());
        record.loads = pods.filter_map(|pod| Some((pod.uid().clone(), record.load_of(api, pod)?))).collect();
        record.measure(api.now);
    }
}

impl NodeNeed {
    fn new(since: Time) -> Self {
        Self { known_since: since, readiness_since: since, ..Self::default() }
    }

    fn load_of(&self, api: &Api, pod: &Pod) -> Option<Load> {
        let settings = &api.settings().autoscaler;
        let is_set_aside =
            (settings.ignores_daemons && pod.is_daemon()) || (settings.ignores_mirror_pods && pod.mirror);
        let is_expendable = pod.priority() < settings.expendable_below;
        if pod.is_finished() || is_expendable || (is_set_aside && !pod.is_active()) {
            return None;
        }
        // While a resize is under way, these two differ.
        let (wanted, held) = (pod.spec.requests(), pod.footprint());
        let request = |(resource, ..): &(Resource, _, _)| wanted.amount(resource).min(held.amount(resource));
        let requests = [0, 1].map(|index| self.measures.get(index).map_or(0, request));
        let until = pod.meta.deletion.map_or(FOREVER, |deletion| deletion.due);
        Some(Load { requests, is_set_aside, until })
    }

    /// Until when the node is needed if nothing changes.
    fn measure(&mut self, now: Time) {
        let (set_aside, mut counted): (Vec<_>, Vec<_>) =
            self.loads.values().partition(|load| load.is_set_aside);
        counted.sort_by_key(|load| Reverse(load.until));
        let over_until = |(index, (_, offered, threshold)): (usize, &(Resource, Amount, u32))| {
            let room = offered - set_aside.iter().map(|load| load.requests[index]).sum::<Amount>();
            let most = (room > 0).then(|| room.saturating_mul((*threshold).into()) / MILLION)?;
            let mut requested: Amount = 0;
            let tipping = counted.iter().find(|load| {
                requested += load.requests[index];
                requested > most
            });
            tipping.map(|load| load.until)
        };
        self.needed.set(now, self.measures.iter().enumerate().filter_map(over_until).max().unwrap_or(now));
    }
}
