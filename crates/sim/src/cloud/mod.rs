//! The simulated cloud: groups that behave as AWS's Auto Scaling groups do.
//!
//! It knows nothing of the cluster, and goes on while the API server is down. What its machines do
//! comes out as [`CloudEvent`].

mod calls;
mod group;
mod listing;
mod machine;
mod poller;
mod zones;

use std::collections::BTreeMap;
use std::sync::Arc;

use holdfast_input::GroupSpec;
use holdfast_model::{Name, Node, Store, Time};
use holdfast_protocol::cloud::{CloudReason, InstanceTermination, NodeGroup};
use holdfast_protocol::{Attribution, Cause, Settings};

use self::group::Group;
pub(crate) use self::machine::{node as machine_node, starting_nodes};
pub(crate) use self::poller::CloudPoller;

const UNAVAILABLE: Name = Name::new_static("the cloud's API is unavailable");

/// What happens to a machine, which has the name of its Node.
pub(crate) enum CloudEvent {
    /// The group has started it.
    Launched { group: Name, is_to_rebalance: bool },
    /// Its kubelet is about to register this Node.
    Booted(Box<Node>),
    /// The group has chosen to end it. A hook may keep it running for a while.
    Leaving { group: Name, machine: Name, reason: CloudReason, attribution: Attribution },
    /// It has stopped, for this reason.
    Dead(Name, Attribution),
}

/// A node group at the end of a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupState {
    pub name: Name,
    pub min: usize,
    pub max: usize,
    pub target: usize,
    /// Those that are not leaving, oldest first. Each has the name of its Node, if it has one.
    pub instances: Vec<Name>,
    pub rebalances: bool,
}

/// What the autoscaler added to a group's target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScaleUp {
    pub at: Time,
    pub group: Name,
    pub added: usize,
}

/// The simulated cloud provider, with all its groups.
pub(crate) struct Cloud {
    groups: BTreeMap<Name, Group>,
    /// The name that tags give the simulated cluster.
    cluster: Name,
    /// Whether the autoscaler has the cloud confirm that an instance is staying. Stock's does not.
    confirms_terminations: bool,
    /// Whether its API answers. The groups go on regardless.
    pub(crate) is_up: bool,
    pub(crate) scale_ups: Vec<ScaleUp>,
}

impl Cloud {
    pub(crate) fn new(now: Time, specs: &[GroupSpec], store: &Store, settings: &Settings) -> Self {
        let cluster = settings.autoscaler.cluster_name.clone().unwrap_or_default();
        let groups = specs.iter().map(|spec| (spec.name.clone(), Group::running(now, spec, store, &cluster)));
        Self {
            groups: groups.collect(),
            cluster,
            confirms_terminations: settings.behaviour.runs_holdfast,
            is_up: true,
            scale_ups: Vec::new(),
        }
    }

    pub(crate) fn next_time(&self) -> Option<Time> {
        self.groups.values().filter_map(Group::next_time).min()
    }

    /// Does what is due.
    pub(crate) fn advance(&mut self, now: Time) {
        let due = self.groups.values_mut().filter(|group| group.next_time().is_some_and(|at| at <= now));
        due.for_each(|group| group.advance(now));
    }

    pub(crate) fn take_events(&mut self) -> Vec<CloudEvent> {
        self.groups.values_mut().flat_map(|group| std::mem::take(&mut group.events)).collect()
    }

    /// Creates or updates a group.
    pub(crate) fn apply(&mut self, now: Time, spec: &GroupSpec, store: &Store) {
        let group =
            self.groups.entry(spec.name.clone()).or_insert_with(|| Group::empty(spec, store, &self.cluster));
        group.update(now, spec);
    }

    pub(crate) fn suspend_rebalancing(&mut self, group: &str) {
        if let Some(group) = self.groups.get_mut(group) {
            group.is_rebalancing_suspended = true;
        }
    }

    /// As an operator would. Fails outside the group's bounds.
    pub(crate) fn scale(&mut self, now: Time, group: &str, target: usize) -> Result<(), String> {
        self.group_mut(group)?.scale(now, target)
    }

    /// The group that has, or once had, a machine of this name.
    pub(crate) fn group_of(&self, machine: &str) -> Option<&Name> {
        self.groups.iter().find(|(_, group)| group.has_launched(machine)).map(|(name, _)| name)
    }

    /// Takes a group's machine, and replaces it. Returns whether it was still there to take.
    pub(crate) fn reclaim(&mut self, now: Time, machine: &str, reason: CloudReason) -> bool {
        self.groups.values_mut().any(|group| group.reclaim(now, machine, reason))
    }

    /// A group as it really is, whatever its listing says.
    pub(crate) fn actual(&self, group: &str) -> Option<NodeGroup> {
        self.groups.get(group).map(Group::actual)
    }

    pub(crate) fn is_of_other_cluster(&self, group: &str) -> bool {
        self.groups.get(group).is_some_and(|group| group.spec.is_of_other_cluster)
    }

    pub(crate) fn states(&self) -> Vec<GroupState> {
        self.groups.values().map(Group::state).collect()
    }

    fn listings(&self) -> Result<Vec<Arc<NodeGroup>>, Name> {
        let listings = self.groups.values().filter_map(|group| group.listing.shown().cloned());
        self.is_up.then(|| listings.collect()).ok_or(UNAVAILABLE)
    }

    fn group_mut(&mut self, name: &str) -> Result<&mut Group, String> {
        self.groups.get_mut(name).ok_or_else(|| format!("there is no group {name}"))
    }
}

/// Why a machine that is in no group was taken.
pub(crate) fn ungrouped_attribution(reason: CloudReason) -> Attribution {
    let explanation = reason.explanation().map(|words| format!(" {words}")).unwrap_or_default();
    let why = format!("the cloud terminated its machine{explanation}");
    Attribution::observed(Cause::Cloud, InstanceTermination::ACTOR, why)
}
