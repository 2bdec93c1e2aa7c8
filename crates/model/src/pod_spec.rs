//! What a pod asks for. The pods of one template share a `PodSpec`.

use std::sync::Arc;
use std::time::Duration;

use crate::autoscaler::PodHints;
use crate::descheduler::DeschedulerHints;
use crate::storage::{Claim, Disk};
use crate::{
    Amount, Name, NodeSelectorTerm, PodAffinity, RequiredNodeAffinity, Resource, Resources, SpreadConstraint,
    Toleration, Weighted,
};

/// The spec of a pod or a pod template, without `nodeName`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodSpec {
    pub scheduler: Name,
    pub priority_class: Option<Name>,
    /// `None` until admission has set it.
    pub priority: Option<i32>,
    /// `preemptionPolicy`; `None` until admission has set it.
    pub may_preempt: Option<bool>,
    pub runtime_class: Option<Name>,
    /// Init containers and sidecars in their order, then the main containers.
    pub containers: Vec<Container>,
    pub pod_level: ResourceRequirements,
    pub overhead: Resources,
    pub node_rules: RequiredNodeAffinity,
    pub preferred_nodes: Vec<Weighted<NodeSelectorTerm>>,
    pub tolerations: Vec<Toleration>,
    pub affinity: PodAffinity,
    pub anti_affinity: PodAffinity,
    pub spread: Vec<SpreadConstraint>,
    pub gates: Vec<Name>,
    pub volumes: Vec<PodVolume>,
    pub host_network: bool,
    pub grace: Duration,
    /// Whether `activeDeadlineSeconds` is set, which decides the pod's quota scope.
    pub has_deadline: bool,
    /// How long the pod works before it succeeds, in the simulator.
    pub runs_for: Option<Duration>,
    /// The first finalizer that Kubernetes does not remove by itself.
    pub finalizer: Option<Name>,
    pub hints: PodHints,
    pub descheduling: DeschedulerHints,
    /// Something that the pod needs and holdfast does not implement. Such a pod is never bound.
    pub unsupported: Option<Name>,
}

impl PodSpec {
    /// The containers that run side by side for the pod's whole life.
    pub fn lasting_containers(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().filter(|container| container.role != ContainerRole::Init)
    }

    /// Without init containers and sidecars.
    pub fn main_containers(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().filter(|container| container.role == ContainerRole::Main)
    }

    pub fn main_containers_mut(&mut self) -> impl Iterator<Item = &mut Container> {
        self.containers.iter_mut().filter(|container| container.role == ContainerRole::Main)
    }

    pub fn container(&self, name: &str) -> Option<&Container> {
        self.containers.iter().find(|container| container.name == name)
    }

    /// How long after its start its probes can first call it Ready.
    pub fn ready_after(&self) -> Duration {
        self.lasting_containers().map(|container| container.ready_after).max().unwrap_or_default()
    }

    /// Whether each pod of this spec gets claims of its own, so that no two are alike.
    pub fn has_ephemeral_claims(&self) -> bool {
        self.volumes.iter().any(|volume| matches!(volume, PodVolume::Ephemeral { .. }))
    }

    /// A limit without a request is the request too.
    pub fn request_what_is_limited(&mut self) {
        for Container { resources, .. } in &mut self.containers {
            resources.requests.fill_from(&resources.limits);
        }
    }

    pub fn host_ports(&self) -> impl Iterator<Item = &HostPort> {
        self.lasting_containers().flat_map(|container| &container.host_ports)
    }

    pub fn hard_spread(&self) -> impl Iterator<Item = &SpreadConstraint> + Clone {
        self.spread.iter().filter(|spread| spread.hard)
    }

    /// The one node that the pod can run on, as with a DaemonSet's pods.
    pub fn pinned_node(&self) -> Option<&Name> {
        self.node_rules.affinity.as_ref()?.sole_node()
    }
}

/// Whether a container is an init container, a sidecar or a main container.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ContainerRole {
    Init,
    /// An init container with `restartPolicy: Always`.
    Sidecar,
    #[default]
    Main,
}

/// A container in a pod spec.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Container {
    pub name: Name,
    pub role: ContainerRole,
    /// With `:latest` added where it has no tag, as nodes list their images.
    pub image: Name,
    pub resources: ResourceRequirements,
    /// The resources whose `resizePolicy` is `RestartContainer`.
    pub restarts_on: Vec<Resource>,
    pub host_ports: Vec<HostPort>,
    /// The initial delay of its startup or readiness probe.
    pub ready_after: Duration,
}

impl Container {
    /// Whether its `resizePolicy` restarts it for this change of size.
    pub fn restarts_between(&self, old: &ResourceRequirements, new: &ResourceRequirements) -> bool {
        self.restarts_on.iter().any(|resource| old.of(resource) != new.of(resource))
    }
}

/// The requests and limits of a container or a pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ResourceRequirements {
    pub requests: Resources,
    pub limits: Resources,
}

impl ResourceRequirements {
    /// The request and the limit, each zero if there is none.
    pub fn of(&self, resource: &Resource) -> (Amount, Amount) {
        (self.requests.amount(resource), self.limits.amount(resource))
    }
}

/// A port that a container binds on its node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    /// `None` for every address.
    pub address: Option<Name>,
    pub protocol: Name,
    pub port: u16,
}

impl HostPort {
    pub fn collides_with(&self, other: &Self) -> bool {
        self.port == other.port
            && self.protocol == other.protocol
            && (self.address.is_none() || other.address.is_none() || self.address == other.address)
    }
}

/// A volume that bears on where the pod can run.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum PodVolume {
    Claim {
        volume: Name,
        claim: Name,
    },
    /// A claim made for each pod, named `<pod>-<volume>`.
    Ephemeral {
        volume: Name,
        template: Arc<Claim>,
    },
    Inline {
        disk: Disk,
        exclusive: Exclusive,
    },
}

/// When two pods on one node cannot both use an inline disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Exclusive {
    Always,
    /// It is mounted read-only here, so it collides only with a writer.
    OfWriters,
    Never,
}
