//! The health of each zone, and the rate at which its nodes get their NoExecute taint.
//!
//! When many nodes fail together, the fault is more likely between them and us than with them, and there may be
//! nowhere for their pods to go. So the rate drops, or a brake stops the tainting.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use holdfast_model::text::counted;
use holdfast_model::well_known::{BETA_REGION, BETA_ZONE, EXCLUDE_DISRUPTION, REGION, ZONE};
use holdfast_model::{Map, Name, Node, Store, Time, format_duration};
use holdfast_protocol::Settings;
use holdfast_protocol::settings::MILLION;
use holdfast_protocol::telemetry::ZoneGauges;

/// Fewer nodes than this never make a zone unhealthy.
const MIN_DOWN_FOR_UNHEALTHY: usize = 3;

/// A region and a zone. Nodes without such labels are all in one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ZoneKey([Name; 2]);

impl ZoneKey {
    pub(super) fn of(node: &Node) -> Self {
        let labels = &node.meta.labels;
        let label = |old, new| labels.get(old).or(labels.get(new)).cloned().unwrap_or_default();
        Self([label(BETA_REGION, REGION), label(BETA_ZONE, ZONE)])
    }
}

impl fmt::Display for ZoneKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            [region, zone] if region.is_empty() && zone.is_empty() => f.write_str("that have no zone label"),
            [region, zone] if zone.is_empty() => write!(f, "in region {region}"),
            [_, zone] => write!(f, "in zone {zone}"),
        }
    }
}

/// How many nodes there are, and how many of them are not Ready.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct NodeCounts {
    nodes: usize,
    down: usize,
}

impl NodeCounts {
    fn is_all_down(self) -> bool {
        self.nodes > 0 && self.down == self.nodes
    }

    fn is_unhealthy(self, settings: &Settings) -> bool {
        let threshold = u64::from(settings.unhealthy_zone_threshold) * self.nodes as u64;
        self.down >= MIN_DOWN_FOR_UNHEALTHY && self.down as u64 * u64::from(MILLION) >= threshold
    }

    fn with_down(self, more: usize) -> Self {
        Self { down: self.down + more, ..self }
    }
}

/// Why the tainting of a zone's nodes is slowed or stopped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Brake {
    /// No node is Ready.
    AllDown,
    /// All nodes were down until a moment ago.
    Reconnecting,
    /// The zone would be healthy with `to_return` more Ready nodes.
    SmallZone { zone: ZoneKey, counts: NodeCounts, to_return: usize },
    /// Without an interval, `secondary-node-eviction-rate` is 0.
    LargeZone { zone: ZoneKey, interval: Option<Duration> },
    /// `node-eviction-rate` is 0.
    RateIsZero,
}

impl Brake {
    pub(super) fn reason(&self) -> &'static str {
        match self {
            Self::AllDown => "NoNodeReady",
            Self::Reconnecting => "NodesReconnecting",
            Self::SmallZone { .. } | Self::LargeZone { .. } => "ZoneUnhealthy",
            Self::RateIsZero => "EvictionRateZero",
        }
    }
}

/// The cause, and what would release it.
impl fmt::Display for Brake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AllDown => f.write_str(
                "no node is Ready, so the fault may be the control plane's. Evictions go on when a node is Ready",
            ),
            Self::Reconnecting => f.write_str(
                "no node was Ready until just now, and the rest may be reconnecting. Evictions go on after one \
                 node-monitor-grace-period",
            ),
            Self::SmallZone { zone, counts: NodeCounts { nodes, down }, to_return } => write!(
                f,
                "{down} of the {nodes} nodes {zone} are not Ready, which reaches unhealthy-zone-threshold, and \
                 the zone is no larger than large-cluster-size-threshold. Evictions go on with {} more Ready",
                counted(*to_return, "node")
            ),
            Self::LargeZone { zone, interval } => {
                write!(f, "so many nodes {zone} are not Ready that unhealthy-zone-threshold is reached, and ")?;
                match interval {
                    Some(gap) => write!(f, "secondary-node-eviction-rate takes one every {}", format_duration(*gap)),
                    None => f.write_str("secondary-node-eviction-rate is 0"),
                }?;
                f.write_str(". Evictions go on at full pace when enough nodes are Ready")
            }
            Self::RateIsZero => f.write_str("node-eviction-rate is 0. Evictions go on when it is raised"),
        }
    }
}

/// How fast a zone's nodes are being tainted.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct TaintRate {
    /// The time between two taints. `None` if tainting has stopped.
    pub(super) interval: Option<Duration>,
    pub(super) brake: Option<Brake>,
}

impl TaintRate {
    pub(super) fn stopped(brake: Brake) -> Self {
        Self { interval: None, brake: Some(brake) }
    }
}

/// The health of one zone, and its queue of nodes to taint.
#[derive(Default)]
struct Zone {
    counts: NodeCounts,
    last_tainted: Option<Time>,
    /// The nodes that wait for their taint, in order of arrival.
    queue: BTreeSet<(u64, Name)>,
}

/// The health and the taint queue of every zone.
#[derive(Default)]
pub(crate) struct Zones {
    zones: Map<ZoneKey, Zone>,
    all: NodeCounts,
    /// Every node that is not Ready, even if it is excluded from the counts, and since when we have known.
    down: Map<Name, Time>,
    queue_positions: Map<Name, (ZoneKey, u64)>,
    last_position: u64,
}

fn is_counted(node: &Node) -> bool {
    node.meta.labels.get(EXCLUDE_DISRUPTION).is_none()
}

impl Zones {
    /// For a loop that only asks about brakes.
    pub(crate) fn of(store: &Store) -> Self {
        let mut zones = Self::default();
        store.all::<Node>().for_each(|node| zones.add(node, Time::default()));
        zones
    }

    /// The brake that the health of the node's zone puts on evictions.
    pub(crate) fn brake_on(&self, node: &Node, settings: &Settings) -> Option<Brake> {
        self.taint_rate(&ZoneKey::of(node), settings).brake.filter(|brake| *brake != Brake::RateIsZero)
    }

    pub(super) fn add(&mut self, node: &Node, down_since: Time) {
        self.down.extend((!node.is_ready()).then(|| (node.meta.name().clone(), down_since)));
        self.recount(node, |count, one| count + one);
    }

    /// Returns since when it was down.
    pub(super) fn remove(&mut self, node: &Node) -> Option<Time> {
        debug_assert!(!is_counted(node) || self.all.nodes > 0, "a node was removed that was never added");
        self.recount(node, |count, one| count - one);
        self.down.swap_remove(node.meta.name())
    }

    pub(super) fn down_since(&self, node: &Node) -> Option<Time> {
        self.down.get(node.meta.name()).copied()
    }

    pub(super) fn gauges(&self) -> Vec<ZoneGauges> {
        let gauges = |(ZoneKey([region, zone]), Zone { counts, .. }): (&ZoneKey, &Zone)| ZoneGauges {
            region: region.clone(),
            zone: zone.clone(),
            nodes: counts.nodes,
            not_ready: counts.down,
        };
        self.zones.iter().map(gauges).filter(|zone| zone.nodes > 0).collect()
    }

    fn recount(&mut self, node: &Node, apply: fn(usize, usize) -> usize) {
        if is_counted(node) {
            for counts in [&mut self.zones.entry(ZoneKey::of(node)).or_default().counts, &mut self.all] {
                counts.nodes = apply(counts.nodes, 1);
                counts.down = apply(counts.down, (!node.is_ready()).into());
            }
        }
    }

    pub(super) fn down(&self) -> impl Iterator<Item = &Name> {
        self.down.keys()
    }

    pub(super) fn are_all_down(&self) -> bool {
        self.all.is_all_down()
    }

    pub(super) fn taint_rate(&self, zone: &ZoneKey, settings: &Settings) -> TaintRate {
        self.taint_rate_without(zone, settings, std::iter::empty())
    }

    /// The rate if these Ready nodes were down too.
    pub(super) fn taint_rate_without<'a>(
        &self,
        key: &ZoneKey,
        settings: &Settings,
        nodes: impl Iterator<Item = &'a Node>,
    ) -> TaintRate {
        let zones: Vec<ZoneKey> = nodes.filter(|node| is_counted(node)).map(ZoneKey::of).collect();
        let counts = self.zones.get(key).map(|zone| zone.counts).unwrap_or_default();
        let counts = counts.with_down(zones.iter().filter(|zone| *zone == key).count());
        if self.all.with_down(zones.len()).is_all_down() {
            TaintRate::stopped(Brake::AllDown)
        } else if counts.is_all_down() || !counts.is_unhealthy(settings) {
            // A zone that is wholly down beside healthy ones is really lost, so its pods move.
            let interval = settings.node_eviction_interval;
            TaintRate { interval, brake: interval.is_none().then_some(Brake::RateIsZero) }
        } else if counts.nodes > settings.large_cluster_size_threshold as usize {
            let interval = settings.secondary_node_eviction_interval;
            TaintRate { interval, brake: Some(Brake::LargeZone { zone: key.clone(), interval }) }
        } else {
            let is_too_many = |down: &usize| NodeCounts { down: *down, ..counts }.is_unhealthy(settings);
            let to_return = (0..=counts.down).filter(is_too_many).count();
            TaintRate::stopped(Brake::SmallZone { zone: key.clone(), counts, to_return })
        }
    }

    pub(super) fn note_tainted(&mut self, zone: ZoneKey, at: Time) {
        let last = &mut self.zones.entry(zone).or_default().last_tainted;
        *last = Some(at).max(*last);
    }

    pub(super) fn forget_last_tainted(&mut self) {
        self.zones.values_mut().for_each(|zone| zone.last_tainted = None);
    }

    /// Queues the node, unless it is queued. If it is first, returns when it may be tainted.
    pub(super) fn join_taint_queue(&mut self, now: Time, node: &Node, interval: Duration) -> Option<Time> {
        let name = node.meta.name();
        self.last_position += 1;
        let last = || (ZoneKey::of(node), self.last_position);
        let (key, position) = self.queue_positions.entry(name.clone()).or_insert_with(last);
        let zone = self.zones.entry(key.clone()).or_default();
        zone.queue.insert((*position, name.clone()));
        let is_next = zone.queue.first().is_some_and(|(_, first)| first == name);
        is_next.then(|| zone.last_tainted.map_or(now, |last| last + interval))
    }

    /// Returns the node that is then first in that zone's queue.
    pub(super) fn leave_taint_queue(&mut self, node: &Name) -> Option<Name> {
        let (key, position) = self.queue_positions.swap_remove(node)?;
        let queue = &mut self.zones.get_mut(&key)?.queue;
        let was_queued = queue.remove(&(position, node.clone()));
        debug_assert!(was_queued, "{node} has a position, but is not in its zone's queue");
        queue.first().map(|(_, next)| next.clone())
    }
}
