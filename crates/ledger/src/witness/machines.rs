//! The machines behind the nodes, and what the cloud and our autoscaler's journal say of their ends.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::autoscaler::{Journal, Termination};
use holdfast_model::{Map, Name, Node, Set, Time, TimerQueue, Uid, instance_id};
use holdfast_protocol::cloud::{CloudReason, InstanceTermination, NodeGroup};
use holdfast_protocol::evidence::ObservedEvent;
use holdfast_protocol::{Attribution, CausalStep, Cause, Certainty};

use super::{SKEW, Witness, removals};
use crate::{MachineTermination, NodeTermination};

/// How long a deleted node is remembered. Until then it can still get its reason, or be named as the cause of
/// another's end.
const REMEMBERED_FOR: Duration = Duration::from_secs(6 * 3600);
/// A group can take this long to notice that a machine has died.
const NOTICED_WITHIN: Duration = Duration::from_secs(5 * 60);
const MAY_BE_ANOTHERS: &str = "something else may have ended its machine first";

/// Matches nodes with the terminations that the cloud and the autoscaler's journal report.
#[derive(Default)]
pub(super) struct Machines {
    /// The nodes that have a providerID, alive or lately gone.
    machines: Map<Uid, Machine>,
    expiries: TimerQueue<Uid>,
    /// By instance, the group that reports its departure in the last cloud snapshot.
    departures: Map<Name, Arc<NodeGroup>>,
    /// By instance, the terminations in our autoscaler's journal that the cloud has confirmed.
    terminations: Map<Name, Termination>,
    /// The instances that our autoscaler may have terminated, if its journal is in sight. It writes there before it calls.
    asked_for: Option<Set<Name>>,
    /// When to match all that with the nodes.
    due: Option<Time>,
}

/// A node that has a providerID, and what is known of its end.
pub(super) struct Machine {
    /// As it was last seen.
    pub(super) node: Arc<Node>,
    pub(super) termination: NodeTermination,
    /// The last Event in which stock's autoscaler told of removing it.
    announcement: Option<CausalStep>,
}

/// A node whose machine's termination is newly learnt, with the time and the attribution of that.
type Terminated = (Arc<Node>, Time, Attribution);

impl Machines {
    pub(super) fn restore(&mut self, node: &Arc<Node>, termination: NodeTermination) {
        if let Some(since) = termination.gone_since {
            self.expiries.add(since + REMEMBERED_FOR, node.meta.uid.clone());
        }
        if node.provider_id.is_some() {
            let machine = Machine { node: node.clone(), termination, announcement: None };
            self.machines.insert(node.meta.uid.clone(), machine);
        }
    }

    pub(super) fn on_node(&mut self, now: Time, node: &Arc<Node>) {
        match self.machines.get_mut(&node.meta.uid) {
            Some(machine) => (machine.node, machine.termination.gone_since) = (node.clone(), None),
            None if node.provider_id.is_none() => {}
            None => {
                self.restore(node, NodeTermination::default());
                self.due.get_or_insert(now + Witness::DELAY);
            }
        }
    }

    pub(super) fn on_node_gone(&mut self, now: Time, node: &Uid) {
        if let Some(machine) = self.machines.get_mut(node) {
            machine.termination.gone_since = Some(now);
            self.expiries.add(now + REMEMBERED_FOR, node.clone());
        }
    }

    pub(super) fn on_cloud_snapshot(&mut self, now: Time, groups: &[Arc<NodeGroup>]) {
        let mut departures = Map::default();
        for group in groups {
            departures.extend(group.departures.iter().map(|gone| (gone.instance.clone(), group.clone())));
        }
        if departures.keys().any(|instance| !self.departures.contains_key(instance)) {
            self.due = Some(now + Witness::DELAY);
        }
        self.departures = departures;
    }

    pub(super) fn on_event(&mut self, event: &ObservedEvent) {
        if removals::is_from_stock(event)
            && let Some(machine) = self.machines.get_mut(&event.uid)
            && machine.announcement.as_ref().is_none_or(|last| last.at <= Some(event.at))
        {
            machine.announcement = Some(event.step());
        }
    }

    /// Some clouds keep no record, and then nothing else tells when the call was made.
    pub(super) fn on_journal(&mut self, now: Time, journal: &Journal) {
        let terminations = journal.groups.values().flat_map(|group| &group.terminations);
        let asked_for = self.asked_for.insert(Set::default());
        for (instance, termination) in terminations.filter(|(_, termination)| termination.node.is_some()) {
            let instance = Name::from(instance_id(instance));
            if termination.is_accepted || !termination.is_confirmed {
                asked_for.insert(instance.clone());
            }
            if termination.is_confirmed {
                self.terminations.insert(instance, termination.clone());
                self.due.get_or_insert(now + Witness::DELAY);
            }
        }
    }

    pub(super) fn get(&self, node: &Uid) -> Option<&Machine> {
        self.machines.get(node)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Machine> {
        self.machines.values()
    }

    pub(super) fn end_of(&self, node: &Uid) -> Option<&MachineTermination> {
        self.get(node)?.termination.end.as_ref()
    }

    /// The last to have gone under this name.
    pub(super) fn last_named(&self, name: &str) -> Option<&Machine> {
        let named = self.all().filter(|machine| machine.node.meta.name() == name);
        named.max_by_key(|machine| machine.termination.gone_since)
    }

    pub(super) fn is_due(&self, now: Time) -> bool {
        self.due.is_some_and(|due| due <= now)
    }

    /// The terminations that are newly explained. `history` gives the state that a node was last in.
    pub(super) fn conclude(&mut self, history: impl Fn(&Node) -> Vec<CausalStep>) -> Vec<Terminated> {
        self.due = None;
        let is_open = |machine: &&Machine| machine.termination.end.as_ref().is_none_or(|end| !end.is_final);
        let is_rebalanced = |machine: &&Machine| {
            self.departure_of(machine).is_some_and(|(_, told)| told.reason == CloudReason::ZoneRebalance)
        };
        // A scale-down must be known before what it provoked.
        let (last, first): (Vec<&Machine>, Vec<&Machine>) =
            self.all().filter(is_open).partition(is_rebalanced);
        let open: Vec<Uid> = first.iter().chain(&last).map(|machine| machine.node.meta.uid.clone()).collect();
        let attributed = open.iter().filter_map(|node| self.settle(node, &history)).collect();
        self.terminations.clear();
        attributed
    }

    /// Returns the nodes that are forgotten now.
    pub(super) fn expire(&mut self, now: Time) -> Vec<Uid> {
        let due = std::iter::from_fn(|| self.expiries.pop_due(now));
        let is_gone = |node: &Uid| {
            self.machines.get(node).is_some_and(|machine| machine.termination.gone_since.is_some())
        };
        let forgotten: Vec<Uid> = due.filter(is_gone).collect();
        forgotten.iter().for_each(|node| drop(self.machines.swap_remove(node)));
        forgotten
    }

    fn settle(&mut self, uid: &Uid, history: impl Fn(&Node) -> Vec<CausalStep>) -> Option<Terminated> {
        let machine = self.get(uid)?;
        let node = machine.node.clone();
        let (at, attribution, is_final) = match self.departure_of(machine) {
            Some((group, departure)) => {
                (departure.at, self.attribution(machine, group, departure, history(&node))?, true)
            }
            None => {
                let Termination { at, is_accepted, .. } = *self.terminations.get(node.instance_id()?)?;
                let mut attribution = removals::ours(&node, at)?;
                if !is_accepted {
                    attribution.doubt(MAY_BE_ANOTHERS);
                }
                // The reply to our call can come after the listing has shown its effect.
                if machine
                    .termination
                    .end
                    .as_ref()
                    .is_some_and(|end| !is_accepted || end.why == attribution.why)
                {
                    return None;
                }
                (at, attribution, false)
            }
        };
        let end = MachineTermination { at, cause: attribution.cause, why: attribution.why.clone(), is_final };
        self.machines.get_mut(uid)?.termination.end = Some(end);
        Some((node, at, attribution))
    }

    /// A machine can outlive its Node object, and what ends it then is not why the node went.
    fn departure_of(&self, machine: &Machine) -> Option<(&NodeGroup, &InstanceTermination)> {
        let Machine { node, termination, .. } = machine;
        let instance = node.instance_id()?;
        let group = self.departures.get(instance)?;
        let departure = group.departure_of(instance)?;
        let follows_death = matches!(departure.reason, CloudReason::HealthCheck | CloudReason::Spot);
        let slack = if follows_death { NOTICED_WITHIN } else { SKEW };
        termination.gone_since.is_none_or(|gone| departure.at <= gone + slack).then_some((group, departure))
    }

    /// `None` if the departure only confirms what is on record.
    fn attribution(
        &self,
        Machine { node, termination, announcement }: &Machine,
        group: &NodeGroup,
        departure: &InstanceTermination,
        history: Vec<CausalStep>,
    ) -> Option<Attribution> {
        if departure.reason == (CloudReason::Request { shrinks: true }) {
            let mut scale_down = removals::requested(node, departure, announcement.as_ref());
            if let Some(ours) = scale_down.as_mut().filter(|told| told.certainty == Certainty::Decided)
                && self.asked_for.as_ref().is_some_and(|asked_for| !asked_for.contains(&departure.instance))
                && termination.end.as_ref().is_none_or(|end| end.why != ours.why)
            {
                ours.doubt(MAY_BE_ANOTHERS);
            }
            if scale_down.is_some() || termination.end.is_some() {
                return scale_down;
            }
        }
        let came_before = |step: &CausalStep| step.at.is_some_and(|at| at <= departure.at);
        let mut attribution = departure.attribution(group, |instance| self.scaled_down(instance));
        attribution.chain.splice(..0, history.into_iter().filter(came_before));
        attribution.chain.sort_by_key(|step| step.at);
        Some(attribution)
    }

    fn scaled_down(&self, instance: &str) -> Option<Name> {
        let is_it = |Machine { node, termination, .. }: &&Machine| {
            node.instance_id() == Some(instance)
                && termination.end.as_ref().is_some_and(|end| end.cause == Cause::ScaleDown)
        };
        self.all().find(is_it).map(|machine| machine.node.meta.name().clone())
    }
}
