//! One instance of a group, and the Node that it becomes.

use std::time::Duration;

use holdfast_input::{GroupSpec, NeverRegister};
use holdfast_model::{Name, Node, Time};
use holdfast_placement::capacity::new_node_meta;
use holdfast_protocol::Attribution;
use holdfast_protocol::cloud::{Instance, InstanceState};

use crate::nodes::provider_id;

/// How long a dead machine is listed as terminating. Its Node goes before that.
const SHUTDOWN_TIME: Duration = Duration::from_secs(60);

/// One instance of a group.
pub(super) struct Machine {
    pub(super) name: Name,
    pub(super) provider_id: Name,
    pub(super) zone: Option<Name>,
    pub(super) stage: Stage,
    /// Though it is leaving, it is listed as running until this time.
    pub(super) lingers_until: Option<Time>,
    /// From scale-in.
    pub(super) is_protected: bool,
}

/// The lifecycle state of an instance.
pub(super) enum Stage {
    /// With the Node that it will register, if any.
    Booting {
        until: Time,
        node: Option<Box<Node>>,
    },
    Running,
    /// Its termination waits for a load balancer, and its hook has not begun.
    Deregistering {
        until: Time,
        /// The end of a Spot instance's notice.
        at_most: Option<Time>,
        attribution: Attribution,
    },
    /// Heartbeats can put `until` off, as far as `at_most`.
    Hooked {
        until: Time,
        at_most: Time,
        attribution: Attribution,
    },
    Dead {
        since: Time,
    },
}

impl Machine {
    pub(super) fn new(name: Name, zone: Option<Name>, stage: Stage) -> Self {
        Self { provider_id: provider_id(&name), name, zone, stage, lingers_until: None, is_protected: false }
    }

    /// Whether it counts towards the target.
    pub(super) fn is_staying(&self) -> bool {
        matches!(self.stage, Stage::Booting { .. } | Stage::Running)
    }

    pub(super) fn is_dead(&self) -> bool {
        matches!(self.stage, Stage::Dead { .. })
    }

    pub(super) fn is_forgotten(&self, now: Time) -> bool {
        self.is_dead() && self.next_time(now).is_none()
    }

    /// When time alone next changes it, or how it is listed.
    pub(super) fn next_time(&self, now: Time) -> Option<Time> {
        let stage_ends = match self.stage {
            Stage::Booting { until, .. }
            | Stage::Deregistering { until, .. }
            | Stage::Hooked { until, .. } => Some(until),
            Stage::Running => None,
            Stage::Dead { since } => Some(since + SHUTDOWN_TIME).filter(|end| now < *end),
        };
        stage_ends.into_iter().chain(self.lingers_until).min()
    }

    pub(super) fn actual(&self) -> Instance {
        let state = match self.stage {
            Stage::Booting { .. } | Stage::Running => InstanceState::Running,
            Stage::Hooked { .. } => InstanceState::Hooked,
            Stage::Deregistering { .. } | Stage::Dead { .. } => InstanceState::Terminating,
        };
        Instance { provider_id: self.provider_id.clone(), zone: self.zone.clone(), state }
    }
}

pub(crate) fn node(spec: &GroupSpec, name: &str, zone: Option<&Name>) -> Node {
    let zone_labels = spec.zone_labels.iter().filter_map(|key| Some((key.clone(), zone?.clone())));
    Node {
        meta: new_node_meta(spec.labels.iter().cloned().chain(zone_labels), name, zone),
        taints: spec.taints.clone(),
        allocatable: spec.allocatable.clone(),
        capacity: spec.allocatable.clone(),
        ..Node::default()
    }
}

/// The names and zones of the numbered instances of time 0, which are dealt round the zones in order.
pub(super) fn starting_places(spec: &GroupSpec) -> impl Iterator<Item = (Name, Option<&Name>)> {
    let mut zones = spec.zones.iter().cycle();
    (1..=spec.numbered_at_start()).map(move |number| (spec.instance_name(number), zones.next()))
}

pub(crate) fn starting_nodes(spec: &GroupSpec) -> impl Iterator<Item = Node> {
    let registers = |name: &Name| {
        !spec.is_of_other_cluster
            && !matches!(&spec.never_register, NeverRegister::Named(names) if names.contains(name))
    };
    starting_places(spec).filter(move |(name, _)| registers(name)).map(|(name, zone)| node(spec, &name, zone))
}
