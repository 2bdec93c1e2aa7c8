//! What all actors share: the API server, the task queue, and the facts of the nodes.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{
    Key, Kind, Meta, Name, Node, Phase, Pod, Random, Resource, Resources, Tasks, Time, Variant, Workload,
    random_stream,
};
use holdfast_protocol::Eviction;
use rand::RngExt;

use super::Task;
use super::demands::Demands;
use super::kubelet::eviction::wake_eviction_manager;
use super::runtime::NodeRuntime;
use crate::api::Api;
use crate::assumptions::{Premises, Remarks};

const DELAY_MILLIS: std::ops::RangeInclusive<u64> = 5..=80;

/// Everything outside an actor that it may read and change.
pub(crate) struct Context {
    pub(crate) api: Api,
    pub(crate) remarks: Remarks,
    pub(crate) premises: Premises,
    pub(crate) webhook_calls: WebhookCalls,
    pub(crate) incidents: Vec<Incident>,
    pub(crate) resizes: Vec<Resized>,
    /// When each NodeClaim was launched, and in which pool.
    pub(crate) launches: Vec<(Time, Name)>,
    /// Whether metrics.k8s.io answers.
    pub(crate) has_metrics: bool,
    pub(super) runtime: NodeRuntime,
    pub(super) demands: Demands,
    pub(super) tasks: Tasks<Task>,
    /// True while the cluster starts, when nothing takes time.
    pub(super) is_instant: bool,
    pub(super) delays: Random,
    pub(super) names: Random,
    pub(super) ticker_offsets: Random,
    pub(super) karpenter_choices: Random,
}

/// The calls that evictions make to the eviction webhook.
#[derive(Default)]
pub(crate) struct WebhookCalls {
    /// The evictions on their way to the webhook.
    pub(crate) unsent: Vec<Eviction>,
    made: u64,
}

impl WebhookCalls {
    /// Returns the id that its answer will have.
    pub(super) fn make(&mut self, pod: &Pod) -> u64 {
        self.made += 1;
        let (id, pod) = (self.made, pod.meta.key.clone());
        self.unsent.push(Eviction { id, pod, uid: None, is_dry_run: false, has_passed_gate: false });
        id
    }
}

/// Something that an actor did, and that is no death.
pub(crate) enum Incident {
    /// The workload as it was before, who scaled it, and to how many replicas.
    Scaled(Arc<Workload>, String, u32),
    Overloaded(Name),
    /// By its kubelet, for this reason.
    Rejected(Arc<Pod>, String),
    FutileProposal(Proposal),
}

/// A HorizontalPodAutoscaler's call for more replicas, which those will not answer.
pub(crate) struct Proposal {
    pub(crate) autoscaler: Key,
    /// `Kind/name`.
    pub(crate) target: String,
    pub(crate) from: u32,
    /// What its bounds and its policies allow.
    pub(crate) to: u32,
    pub(crate) is_at_maximum: bool,
    pub(crate) cause: Futility,
}

/// Why more replicas do not bring a metric to its target.
#[derive(Clone)]
pub(crate) enum Futility {
    /// The load is on pods that the target does not own.
    OtherPods,
    /// Each pod uses too much of this, however many there are.
    FixedUse(Resource),
}

/// A pod that started with autoscaled requests, or was changed to them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resized {
    pub at: Time,
    pub pod: Key,
    /// Each as `Kind/name`, nearest first.
    pub owners: Vec<String>,
    pub in_place: bool,
    pub requests: Resources,
    pub limits: Resources,
}

impl Context {
    pub(crate) fn new(api: Api, remarks: Remarks, premises: Premises, seed: u64) -> Self {
        let mut runtime = NodeRuntime::new(&api, seed);
        // Their kubelets then admit and start them like new pods.
        runtime.admitted.retain(|uid, _| !premises.starting.contains(uid));
        Self {
            runtime,
            api,
            remarks,
            premises,
            webhook_calls: WebhookCalls::default(),
            incidents: Vec::new(),
            resizes: Vec::new(),
            launches: Vec::new(),
            karpenter_choices: random_stream(seed, "karpenter"),
            has_metrics: true,
            demands: Demands::default(),
            tasks: Tasks::default(),
            is_instant: true,
            delays: random_stream(seed, "controllers"),
            names: random_stream(seed, "names"),
            ticker_offsets: random_stream(seed, "beats"),
        }
    }

    pub(crate) fn now(&self) -> Time {
        self.api.now
    }

    pub(super) fn node(&self, name: &str) -> Option<&Arc<Node>> {
        self.api.store().named(name)
    }

    /// Runs a task after a seeded delay, which stands for its watch and its write.
    pub(super) fn wake(&mut self, task: Task) {
        let delay = if self.is_instant { 0 } else { self.delays.random_range(DELAY_MILLIS) };
        self.tasks.add(self.now() + Duration::from_millis(delay), task);
    }

    pub(super) fn wake_all(&mut self, tasks: Vec<Task>) {
        tasks.into_iter().for_each(|task| self.wake(task));
    }

    pub(crate) fn is_silent(&self, node: &Name) -> bool {
        self.runtime.silent.contains(node)
    }

    /// The node that the pod is on or is meant for, if that is silent.
    pub(crate) fn silent_node_of<'a>(&self, pod: &'a Pod) -> Option<&'a Name> {
        pod.node.as_ref().or(pod.spec.pinned_node()).filter(|node| self.is_silent(node))
    }

    /// The nodes that may have gone silent or come back since the last call. No object shows that.
    pub(crate) fn take_contact_changes(&mut self) -> Vec<Name> {
        std::mem::take(&mut self.runtime.contact_changes)
    }

    pub(super) fn wake_overload(&mut self, node: &Name) {
        if self.api.settings().actors.node_fails_at_cpu.is_some() {
            self.tasks.add(self.now(), Task::Overload(node.clone()));
        }
    }

    pub(super) fn wake_kubelet(&mut self, node: &Name) {
        if self.runtime.monitored.contains(node) {
            wake_eviction_manager(self, node);
        }
        self.wake_all(self.api.pods_on(node).map(|pod| Task::Kubelet(pod.meta.key.clone())).collect());
    }

    /// Acts if the time has come, and otherwise returns it.
    pub(super) fn at(&mut self, time: Time, act: impl FnOnce(&mut Self)) -> Option<Time> {
        if self.now() < time {
            return Some(time);
        }
        act(self);
        None
    }

    pub(super) fn admitted_on(&self, node: &Node) -> impl Iterator<Item = &Arc<Pod>> {
        self.api.unfinished_pods_on(node.meta.name()).filter(|pod| self.runtime.has_admitted(pod))
    }

    /// The topmost owner or else the object itself, as `Kind/name`.
    pub(crate) fn top_owner(&self, kind: Kind, meta: &Meta) -> String {
        self.api.store().owner_chain(meta).pop().unwrap_or_else(|| format!("{kind}/{}", meta.name()))
    }

    /// Whether it runs on a node that can be reached.
    pub(super) fn is_measured(&self, pod: &Pod) -> bool {
        let is_reachable = |node: &Name| !self.runtime.silent.contains(node) && self.node(node).is_some();
        pod.status.phase == Phase::Running && pod.node.as_ref().is_some_and(is_reachable)
    }

    /// The workloads that own an object, nearest first.
    pub(super) fn owner_keys(&self, meta: &Meta) -> Vec<(Kind, Key)> {
        let store = self.api.store();
        let owners = std::iter::successors(store.owner_of(meta), |owner| store.owner_of(&owner.meta)).take(2);
        owners.map(|owner| (owner.kind(), owner.meta.key.clone())).collect()
    }

    pub(crate) fn pods_under(&self, kind: Kind, key: &Key) -> impl Iterator<Item = &Arc<Pod>> {
        let target = self.api.store().object(kind, key);
        let children = move || target.into_iter().flat_map(|object| self.api.dependents(&object.meta().uid));
        let grandchildren = children().flat_map(|object| self.api.dependents(&object.meta().uid));
        target.into_iter().chain(children()).chain(grandchildren).filter_map(Pod::within)
    }

    pub(crate) fn last_usage_change(&self) -> Time {
        self.demands.last_change
    }
}
