//! What is true on the nodes, though no API object shows it.

use std::time::Duration;

use holdfast_model::{
    Amount, Container, Map, Name, Node, Pod, Random, Resource, ResourceRequirements, Set, Time, Uid,
    random_stream,
};
use rand::RngExt;

use crate::api::Api;

const START_MILLIS: std::ops::RangeInclusive<u64> = 1000..=2000;

/// The container runtimes of all nodes, and which nodes can be reached.
pub(super) struct NodeRuntime {
    /// The admitted pods, each with the time at which its containers start. A pod that was there at
    /// time 0 has none, and stays as ready as it was.
    pub(super) admitted: Map<Uid, Option<Time>>,
    pub(super) restarts: Map<Uid, Restarts>,
    /// The nodes that cannot reach the API server.
    pub(super) silent: Set<Name>,
    pub(super) contact_changes: Vec<Name>,
    pub(super) hung_runtimes: Set<Name>,
    /// The nodes on which a pod may use more than it requests, or that are under pressure.
    pub(super) monitored: Set<Name>,
    pub(super) began: Time,
    random: Random,
}

impl NodeRuntime {
    pub(super) fn new(api: &Api, seed: u64) -> Self {
        let present = api.store().all::<Pod>().filter(|pod| pod.node.is_some());
        let silent = api.store().all::<Node>().filter(|node| node.is_unreachable());
        Self {
            admitted: present.map(|pod| (pod.uid().clone(), None)).collect(),
            restarts: Map::default(),
            silent: silent.map(|node| node.meta.name().clone()).collect(),
            contact_changes: Vec::new(),
            hung_runtimes: Set::default(),
            monitored: Set::default(),
            began: api.now,
            random: random_stream(seed, "kubelets"),
        }
    }

    pub(super) fn forget(&mut self, uid: &Uid) {
        self.admitted.swap_remove(uid);
        self.restarts.swap_remove(uid);
    }

    /// When a pod's containers start, unless that was before time 0.
    pub(super) fn start_of(&self, pod: &Pod) -> Option<Time> {
        *self.admitted.get(pod.uid())?
    }

    pub(super) fn has_admitted(&self, pod: &Pod) -> bool {
        self.admitted.contains_key(pod.uid())
    }

    pub(super) fn start_now(&mut self, pod: &Pod, now: Time) {
        self.admitted.insert(pod.uid().clone(), Some(now));
    }

    pub(super) fn start_delay(&mut self) -> Duration {
        Duration::from_millis(self.random.random_range(START_MILLIS))
    }
}

/// What a container runs with.
pub(super) fn applied<'a>(pod: &'a Pod, container: &'a Container) -> &'a ResourceRequirements {
    let reported = pod.status.applied.iter().find(|(name, _)| *name == container.name);
    reported.map_or(&container.resources, |(_, applied)| applied)
}

/// A limit of zero is none.
pub(super) fn applied_limit(pod: &Pod, container: &Container, resource: &Resource) -> Option<Amount> {
    let limit = applied(pod, container).limits.get(resource);
    limit.or_else(|| pod.spec.pod_level.limits.get(resource)).filter(|limit| *limit > 0)
}

/// What a kubelet remembers of a pod in which it has restarted containers.
#[derive(Default)]
pub(super) struct Restarts {
    pub(super) runs: Map<Name, ContainerRun>,
    /// While a restart keeps the pod from being Ready.
    pub(super) ready_at: Option<Time>,
}

/// The latest run of a container that has been restarted.
#[derive(Clone, Copy, Default)]
pub(super) struct ContainerRun {
    /// In the future during a back-off.
    pub(super) starts_at: Time,
    pub(super) restarts: u32,
    pub(super) kills_in_a_row: u32,
}
