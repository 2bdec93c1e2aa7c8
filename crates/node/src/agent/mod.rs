//! The node agent: what the kubelet decides, as a state machine.
//!
//! A driver calls `handle` with whatever has happened, then `poll`, and polls again after more input or at
//! `Output::wake_at`. It carries out the calls side by side. No pod waits for another's.

mod admission;
mod calls;
mod config;
mod context;
mod events;
mod eviction;
mod housekeeping;
mod images;
mod limits;
mod node;
mod node_status;
mod pod;
mod pod_manager;
mod protocol;
mod qos;
mod sources;
mod spec;
mod status;
mod support;

use holdfast_model::{Key, Map, Time};

use self::calls::{Caller, Calls};
pub use self::config::{AGENT_ANNOTATION, agent_annotation};
use self::context::Context;
use self::events::EventCorrelator;
use self::housekeeping::Housekeeping;
pub use self::limits::{CLASSES, CPU_PERIOD_MICROS, Cgroup, Driver, Limits};
pub use self::node::{Layout, LocalNode, MachineInfo, Options};
pub use self::pod::ContainerHandle;
use self::pod::PodWorker;
use self::pod_manager::PodManager;
pub use self::protocol::{
    ApiCall, Call, CallId, ContainerFiles, Data, Event, EventReason, File, HostCall, HostInventory, Images,
    Input, NetworkCheck, NodeStats, ObservedNode, Outcome, Output, Protocol, Reply, ResourceStats,
    RuntimeCall, RuntimeContainer, RuntimeState, Sandbox, Service, ServicePort, Source, SubPath, Volume,
    VolumeKind, fingerprint,
};
use self::sources::SourceCache;
pub use self::spec::BoundPod;
pub use self::status::{NodeInfo, NodeStatus, PodStatus};

/// The state of the node agent.
pub struct Agent {
    node: LocalNode,
    inventory: HostInventory,
    pods: PodManager,
    housekeeping: Housekeeping,
    calls: Calls,
    sources: SourceCache,
    correlators: Map<Caller, EventCorrelator>,
}

/// A pod that runs, for the node's metrics.
#[derive(Clone, Debug)]
pub struct RunningPod {
    pub key: Key,
    pub cgroup: Cgroup,
    /// The containers that run, by name.
    pub containers: Vec<(String, ContainerHandle)>,
}

impl Agent {
    pub fn new(now: Time, node: LocalNode) -> Self {
        let mut pods = PodManager::default();
        pods.queue.add(now, None);
        let (inventory, calls, sources, correlators) = Default::default();
        Self { node, inventory, pods, housekeeping: Housekeeping::new(now), calls, sources, correlators }
    }

    pub fn handle(&mut self, now: Time, input: Input) {
        let mut woken = Some(None);
        match input {
            Input::Pods(pods) => self.pods.replace_all(now, pods),
            Input::Pod(pod) => self.pods.upsert(now, *pod),
            Input::PodGone(uid) => self.pods.mark_gone(now, uid),
            Input::Node(seen) => self.housekeeping.node_status.set_node(seen.map(|seen| *seen)),
            Input::Reply(id, outcome) => woken = self.calls.settle(id, outcome),
        }
        woken.into_iter().for_each(|caller| self.pods.queue.add(now, caller));
    }

    pub fn poll(&mut self, now: Time) -> Output {
        self.calls.expire(now).into_iter().for_each(|caller| self.pods.queue.add(now, caller));
        let mut events = Vec::new();
        while let Some(caller) = self.pods.queue.pop_due(now) {
            events.extend(self.sync(now, caller));
        }
        Output {
            calls: std::mem::take(&mut self.calls.to_send),
            abandoned: std::mem::take(&mut self.calls.abandoned),
            events,
            wake_at: self.pods.queue.next_time().into_iter().chain(self.calls.next_deadline()).min(),
        }
    }

    fn sync(&mut self, now: Time, caller: Caller) -> Vec<Event> {
        let Self { node, inventory, pods, housekeeping, calls, sources, correlators } = self;
        let (wake_at, events) = (None, Vec::new());
        let mut context = Context { now, node, inventory, caller, calls, sources, wake_at, events };
        let mut new_inventory = None;
        match context.caller.clone() {
            Some(pod) => pods.step(&mut context, &pod),
            None => new_inventory = housekeeping.step(&mut context, pods),
        }
        let Context { caller, wake_at, events, .. } = context;
        wake_at.into_iter().for_each(|at| pods.queue.add(at, caller.clone()));
        if let Some(new) = new_inventory {
            *inventory = new;
        }
        // Events about a pod that is gone are recorded on the node.
        let (caller, about) = match caller.as_ref().and_then(|pod| pods.workers.get(pod)) {
            Some(worker) => (caller, Some(worker.state.pod.model.reference())),
            None => {
                correlators.retain(|key, _| key.is_none() || *key != caller);
                (None, housekeeping.node_status.observed_node().map(|seen| seen.node.reference()))
            }
        };
        let correlator = correlators.entry(caller).or_default();
        events.into_iter().filter_map(|event| correlator.correlate(now, about.clone()?, event)).collect()
    }

    /// Finds a pod's worker. Of two pods with one name, the newer is taken.
    fn worker(&self, pod: &Key) -> Result<&PodWorker, String> {
        let named = self.pods.workers.values().filter(|worker| worker.state.pod.model.meta.key == *pod);
        let newest = named.max_by_key(|worker| (!worker.is_ending(), worker.state.pod.model.meta.created));
        newest.ok_or_else(|| format!("pod {:?} does not exist", pod.name))
    }

    /// A container's latest run, or the one before. The errors are in the kubelet's words.
    pub fn locate(&self, pod: &Key, container: &str, is_previous: bool) -> Result<ContainerHandle, String> {
        let (worker, name) = (self.worker(pod)?, &pod.name);
        let found = worker.runs(&self.node, is_previous).find(|(name, _)| *name == container);
        let status = worker.state.pod.status.of_container(container);
        let subject = format!("container {container:?} in pod {name:?}");
        match found.ok_or_else(|| format!("container {container:?} not found in pod {name:?}"))? {
            (_, Some(run)) => Ok(run),
            _ if is_previous => Err(format!("previous terminated {subject} not found")),
            _ => match status.and_then(|status| status.state.waiting.as_ref()) {
                Some(waiting) => Err(format!("{subject} is waiting to start: {}", waiting.reason)),
                None => Err(format!("{subject} is waiting to start")),
            },
        }
    }

    /// The id of a pod's sandbox.
    pub fn sandbox(&self, pod: &Key) -> Result<String, String> {
        let id = self.worker(pod)?.sandbox();
        id.map(str::to_owned).ok_or_else(|| format!("pod {:?} is not running", pod.name))
    }

    pub fn running_pods(&self) -> Vec<RunningPod> {
        let running_pod = |worker: &PodWorker| {
            let containers = worker.running(&self.node).map(|(name, run)| (name.to_owned(), run)).collect();
            RunningPod { key: worker.state.pod.model.meta.key.clone(), cgroup: worker.cgroup(), containers }
        };
        self.pods.workers.values().map(running_pod).filter(|pod| !pod.containers.is_empty()).collect()
    }
}
