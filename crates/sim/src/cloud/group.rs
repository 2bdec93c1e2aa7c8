//! One group: it keeps its target, evens out its zones, and lets a hook hold a termination back.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use holdfast_input::{GroupSpec, NeverRegister};
use holdfast_model::autoscaler::ClusterTags;
use holdfast_model::{Map, Name, Node, Store, Time, instance_id};
use holdfast_protocol::Attribution;
use holdfast_protocol::cloud::{
    CloudReason, InstanceState, InstanceTermination, NodeGroup, ScaleInProtection, SelectedBy,
};

use super::listing::Listing;
use super::machine::{self, Machine, Stage, starting_places};
use super::zones::Zones;
use super::{CloudEvent, GroupState};
use crate::assumptions::Guesses;
use crate::nodes::completed_node;

/// How long zones are uneven before the cloud acts.
const REBALANCE_DELAY: Duration = Duration::from_secs(30);
const RETRY_LAUNCH_EVERY: Duration = Duration::from_secs(30);
/// No hook holds a Spot instance for longer.
const SPOT_NOTICE: Duration = Duration::from_secs(120);
const DEPARTURES_KEPT_FOR: Duration = Duration::from_secs(2 * 3600);
const SUSPENDED: Name = Name::new_static("the NodeGroup has launchSuspended");
const NO_CAPACITY: Name = Name::new_static("the cloud has no capacity for another instance");

/// How far a group has come in evening out its zones. While that is under way, the group has one instance
/// more than its target, until the new one has booted.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rebalancing {
    Idle,
    Planned { launch_at: Time },
    UnderWay { terminate_at: Time },
}

/// Whether a group's launches succeed. The cloud keeps trying, but only a retry that could end differently
/// is played.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Launching {
    Free,
    Failing { retry_at: Option<Time> },
}

/// One simulated Auto Scaling group.
pub(super) struct Group {
    pub(super) spec: GroupSpec,
    pub(super) target: usize,
    /// Oldest first.
    pub(super) machines: Vec<Machine>,
    pub(super) is_rebalancing_suspended: bool,
    pub(super) protects_new_instances: bool,
    /// By instance, the nodes that the autoscaler has removed.
    pub(super) scaled_down: Map<Name, Name>,
    pub(super) listing: Listing,
    pub(super) events: Vec<CloudEvent>,
    /// The name that tags give the simulated cluster.
    cluster: Name,
    /// The machines of time 0 that have the names of real nodes.
    members: BTreeSet<Name>,
    /// The widest gap between two zones that is left alone.
    tolerated_skew: usize,
    last_number: usize,
    /// Numbers that are passed over, because other nodes have their names.
    taken_numbers: BTreeSet<usize>,
    rebalancing: Rebalancing,
    launching: Launching,
    launch_failure: Option<(Time, Name)>,
    departures: Vec<InstanceTermination>,
    due: Option<Time>,
}

impl Group {
    /// A group that has yet to launch anything.
    pub(super) fn empty(spec: &GroupSpec, store: &Store, cluster: &Name) -> Self {
        Self {
            spec: spec.clone(),
            target: spec.starting_size(),
            machines: Vec::new(),
            is_rebalancing_suspended: false,
            protects_new_instances: false,
            cluster: cluster.clone(),
            scaled_down: Map::default(),
            listing: Listing::default(),
            events: Vec::new(),
            members: BTreeSet::new(),
            tolerated_skew: 1,
            last_number: 0,
            taken_numbers: store.all::<Node>().filter_map(|node| spec.number_of(node.meta.name())).collect(),
            rebalancing: Rebalancing::Idle,
            launching: Launching::Free,
            launch_failure: None,
            departures: Vec::new(),
            due: None,
        }
    }

    /// A group of time 0. The input may have its own version of one of the nodes.
    pub(super) fn running(now: Time, spec: &GroupSpec, store: &Store, cluster: &Name) -> Self {
        let (members, last_number) = (spec.members.iter().cloned().collect(), spec.numbered_at_start());
        let mut group = Self { members, last_number, ..Self::empty(spec, store, cluster) };
        group.taken_numbers.retain(|number| *number > last_number);
        let members = spec.members.iter().map(|name| (name.clone(), None));
        for (name, zone) in members.chain(starting_places(spec)) {
            let node = store.named::<Node>(&name);
            let zone = node.and_then(|node| node.zone()).or(zone).cloned();
            let mut machine = Machine::new(name, zone, Stage::Running);
            machine.provider_id =
                node.and_then(|node| node.provider_id.clone()).unwrap_or(machine.provider_id);
            group.machines.push(machine);
        }
        // The real cloud has left these nodes as uneven as they are.
        if !group.members.is_empty() {
            group.tolerated_skew = group.zones().skew().max(1);
        }
        group.advance(now);
        group
    }

    pub(super) fn next_time(&self) -> Option<Time> {
        self.due
    }

    pub(super) fn bounds(&self) -> RangeInclusive<usize> {
        self.spec.bounds.clone().unwrap_or(self.target..=self.target)
    }

    pub(super) fn has_launched(&self, machine: &str) -> bool {
        let is_used = |number| number <= self.last_number && !self.taken_numbers.contains(&number);
        self.members.contains(machine) || self.spec.number_of(machine).is_some_and(is_used)
    }

    /// Applies a new spec. An unchanged `size` leaves the current target alone.
    pub(super) fn update(&mut self, now: Time, spec: &GroupSpec) {
        let size = if spec.size == self.spec.size { self.target } else { spec.size.unwrap_or(self.target) };
        if let (Launching::Failing { retry_at }, Some((failed_at, _))) =
            (&mut self.launching, &self.launch_failure)
        {
            *retry_at = Some(now.next_tick(*failed_at, RETRY_LAUNCH_EVERY));
        }
        self.spec = spec.clone();
        let bounds = spec.bounds.as_ref();
        self.set_target(bounds.map_or(size, |bounds| size.clamp(*bounds.start(), *bounds.end())));
        self.advance(now);
    }

    pub(super) fn scale(&mut self, now: Time, target: usize) -> Result<(), String> {
        if let Some(bounds) = self.spec.bounds.as_ref().filter(|bounds| !bounds.contains(&target)) {
            let (name, min, max) = (&self.spec.name, bounds.start(), bounds.end());
            return Err(format!("{name} cannot have {target} instances; expected from {min} to {max}"));
        }
        self.set_target(target);
        self.advance(now);
        Ok(())
    }

    /// A higher target is tried at once, whatever has failed before.
    pub(super) fn set_target(&mut self, target: usize) {
        if target > self.target {
            self.launching = Launching::Free;
        }
        self.target = target;
    }

    pub(super) fn reclaim(&mut self, now: Time, name: &str, reason: CloudReason) -> bool {
        let found = self.machines.iter().position(|machine| machine.name == name && machine.is_staying());
        let Some(index) = found else { return false };
        self.terminate(now, index, reason, None);
        self.advance(now);
        true
    }

    /// Does all that is due, and all that a change calls for.
    pub(super) fn advance(&mut self, now: Time) {
        self.age_machines(now);
        if matches!(self.rebalancing, Rebalancing::UnderWay { terminate_at } if terminate_at <= now) {
            self.rebalancing = Rebalancing::Idle;
            self.trim(now, CloudReason::ZoneRebalance);
        }
        self.trim(now, CloudReason::TargetLowered);
        self.fill(now);
        self.rebalance(now);
        self.listing.publish(now, self.spec.stale_for, self.as_listed());

        let rebalances_at = match self.rebalancing {
            Rebalancing::Idle => None,
            Rebalancing::Planned { launch_at: at } | Rebalancing::UnderWay { terminate_at: at } => Some(at),
        };
        let retries_at = if let Launching::Failing { retry_at } = self.launching { retry_at } else { None };
        let machines = self.machines.iter().map(|machine| machine.next_time(now));
        self.due = machines.chain([rebalances_at, retries_at, self.listing.next_time()]).flatten().min();
    }

    fn age_machines(&mut self, now: Time) {
        for machine in &mut self.machines {
            machine.lingers_until.take_if(|until| *until <= now);
            if let Stage::Deregistering { until, at_most, attribution } = &machine.stage
                && *until <= now
            {
                // Without a hook the wait is over at once.
                let hook = self.spec.hook.as_ref();
                let total_ends = now + hook.map_or(Duration::ZERO, |hook| hook.total_timeout);
                let at_most = at_most.map_or(total_ends, |notice_ends| notice_ends.min(total_ends));
                let until = at_most.min(now + hook.map_or(Duration::ZERO, |hook| hook.heartbeat_timeout));
                machine.stage = Stage::Hooked { until, at_most, attribution: attribution.clone() };
            }
            match &mut machine.stage {
                Stage::Booting { until, node } if *until <= now => {
                    self.events.extend(node.take().map(CloudEvent::Booted));
                    machine.stage = Stage::Running;
                }
                Stage::Hooked { until, attribution, .. } if *until <= now => {
                    self.events.push(CloudEvent::Dead(machine.name.clone(), attribution.clone()));
                    machine.stage = Stage::Dead { since: now };
                }
                _ => {}
            }
        }
        self.machines.retain(|machine| !machine.is_forgotten(now));
    }

    fn wanted(&self) -> usize {
        self.target + usize::from(matches!(self.rebalancing, Rebalancing::UnderWay { .. }))
    }

    fn staying(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(|machine| machine.is_staying())
    }

    fn spare_capacity(&self) -> usize {
        self.spec.capacity.saturating_sub(self.machines.iter().filter(|machine| !machine.is_dead()).count())
    }

    fn zones(&self) -> Zones {
        Zones::count(&self.spec.zones, &self.machines)
    }

    fn trim(&mut self, now: Time, reason: CloudReason) {
        let mut zones = self.zones();
        for _ in self.wanted()..self.staying().count() {
            if let Some(victim) = zones.remove(&self.machines) {
                self.terminate(now, victim, reason, None);
            }
        }
    }

    fn fill(&mut self, now: Time) {
        if self.spec.is_launch_suspended {
            self.launching = Launching::Free;
            return;
        }
        if matches!(self.launching, Launching::Failing { retry_at: Some(at) } if now < at) {
            return;
        }
        let missing = self.wanted().saturating_sub(self.staying().count());
        let (possible, mut zones) = (missing.min(self.spare_capacity()), self.zones());
        (0..possible).for_each(|_| self.launch(now, zones.add(), false));
        if possible < missing && (self.launching == Launching::Free || possible > 0) {
            self.launch_failure = Some((now, NO_CAPACITY));
        }
        self.launching =
            if possible < missing { Launching::Failing { retry_at: None } } else { Launching::Free };
    }

    /// One instance at a time. The launch comes first, even above the maximum.
    fn rebalance(&mut self, now: Time) {
        let mut zones = self.zones();
        let can_launch = self.spare_capacity() > 0 && self.launching == Launching::Free;
        let is_called_for = self.rebalances() && zones.skew() > self.tolerated_skew;
        self.rebalancing = match self.rebalancing {
            under_way @ Rebalancing::UnderWay { .. } => under_way,
            _ if !(is_called_for && can_launch) => Rebalancing::Idle,
            Rebalancing::Idle => Rebalancing::Planned { launch_at: now + REBALANCE_DELAY },
            planned @ Rebalancing::Planned { launch_at } if now < launch_at => planned,
            Rebalancing::Planned { .. } => {
                self.launch(now, zones.add(), true);
                Rebalancing::UnderWay { terminate_at: now + self.spec.boot_time }
            }
        };
    }

    fn rebalances(&self) -> bool {
        self.spec.rebalances && !self.is_rebalancing_suspended && !self.spec.is_launch_suspended
    }

    fn launch(&mut self, now: Time, zone: Option<Name>, is_to_rebalance: bool) {
        self.last_number += 1;
        while self.taken_numbers.contains(&self.last_number) {
            self.last_number += 1;
        }
        let name = self.spec.instance_name(self.last_number);
        let registers = !self.spec.is_of_other_cluster
            && matches!(&self.spec.never_register, NeverRegister::Named(names) if !names.contains(&name));
        let node = registers.then(|| Box::new(self.node(&name, zone.as_ref())));
        let machine = Machine::new(name, zone, Stage::Booting { until: now + self.spec.boot_time, node });
        self.machines.push(Machine { is_protected: self.protects_new_instances, ..machine });
        self.events.push(CloudEvent::Launched { group: self.spec.name.clone(), is_to_rebalance });
    }

    fn node(&self, name: &str, zone: Option<&Name>) -> Node {
        completed_node(machine::node(&self.spec, name, zone), &mut Guesses::default())
    }

    /// Without an `attribution`, the cloud's own records tell why.
    pub(super) fn terminate(
        &mut self,
        now: Time,
        index: usize,
        reason: CloudReason,
        attribution: Option<Attribution>,
    ) {
        let (group, machine) = (self.spec.name.clone(), &mut self.machines[index]);
        let instance = instance_id(&machine.provider_id).into();
        let departure = InstanceTermination { at: now, instance, reason, detail: Name::default() };
        self.departures.retain(|earlier| now < earlier.at + DEPARTURES_KEPT_FOR);
        let departures = std::mem::take(&mut self.departures);
        let records = NodeGroup { name: group.clone(), departures, ..NodeGroup::default() };
        let scaled_down = |instance: &str| self.scaled_down.get(instance).cloned();
        let attribution = attribution.unwrap_or_else(|| departure.attribution(&records, scaled_down));
        self.departures = records.departures;
        self.departures.push(departure);

        let name = machine.name.clone();
        let leaving =
            CloudEvent::Leaving { group, machine: name.clone(), reason, attribution: attribution.clone() };
        self.events.push(leaving);
        machine.lingers_until = Some(now + self.spec.lingers_for).filter(|until| now < *until);
        machine.stage = match &self.spec.hook {
            _ if !self.spec.deregistration_delay.is_zero() => {
                let at_most = (reason == CloudReason::Spot).then(|| now + SPOT_NOTICE);
                let deregistered = now + self.spec.deregistration_delay;
                let until = at_most.map_or(deregistered, |end| end.min(deregistered));
                Stage::Deregistering { until, at_most, attribution }
            }
            Some(hook) => {
                let notice = if reason == CloudReason::Spot { SPOT_NOTICE } else { Duration::MAX };
                let at_most = now + hook.total_timeout.min(notice);
                Stage::Hooked { until: at_most.min(now + hook.heartbeat_timeout), at_most, attribution }
            }
            None => {
                self.events.push(CloudEvent::Dead(name, attribution));
                Stage::Dead { since: now }
            }
        };
    }

    pub(super) fn departure_of(&self, instance: &str) -> Option<CloudReason> {
        self.departures
            .iter()
            .find(|departure| departure.instance == instance)
            .map(|departure| departure.reason)
    }

    pub(super) fn actual(&self) -> NodeGroup {
        let (name, (min, max)) = (self.spec.name.clone(), self.bounds().into_inner());
        let (selected_by, cluster_tags) = self.selection();
        let protected = self.machines.iter().filter(|machine| machine.is_protected);
        NodeGroup {
            selected_by,
            cluster_tags,
            min,
            max,
            target: self.target,
            instances: self.machines.iter().map(Machine::actual).collect(),
            zones: self.zones().into_names(),
            rebalances: self.rebalances(),
            template: Some(Arc::new(self.node(&format!("template-for-{name}"), None))),
            hooks: self.spec.hook.iter().cloned().collect(),
            departures: self.departures.clone(),
            launch_failure: self.launch_failure.clone(),
            launch_suspension: self.spec.is_launch_suspended.then_some(SUSPENDED),
            scale_in_protection: Some(ScaleInProtection {
                covers_new_instances: self.protects_new_instances,
                instances: protected.map(|machine| instance_id(&machine.provider_id).into()).collect(),
            }),
            name,
            ..NodeGroup::default()
        }
    }

    /// The autoscaler finds this cluster's groups by name, and others by a tag that all have.
    fn selection(&self) -> (SelectedBy, ClusterTags) {
        let (selected_by, cluster) = if self.spec.is_of_other_cluster {
            (SelectedBy::OtherTags, format!("other-than-{}", self.cluster).into())
        } else {
            (SelectedBy::Name, self.cluster.clone())
        };
        let owners = self.spec.has_cluster_tag.then_some(cluster).into_iter().collect();
        (selected_by, ClusterTags { owners, ..ClusterTags::default() })
    }

    /// Nothing gives away that an instance which lingers is leaving.
    fn as_listed(&self) -> NodeGroup {
        let mut group = self.actual();
        for (instance, machine) in group.instances.iter_mut().zip(&self.machines) {
            if machine.lingers_until.is_some() {
                instance.state = InstanceState::Running;
                group.departures.retain(|departure| departure.instance != instance.id());
            }
        }
        group
    }

    pub(super) fn state(&self) -> GroupState {
        let (min, max) = self.bounds().into_inner();
        let instances = self.staying().map(|machine| machine.name.clone()).collect();
        let (name, rebalances) = (self.spec.name.clone(), self.rebalances());
        GroupState { name, min, max, target: self.target, instances, rebalances }
    }
}
