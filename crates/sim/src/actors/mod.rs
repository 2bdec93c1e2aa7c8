//! Everything in the simulated cluster but holdfast: the API server, the stock controllers, the
//! kubelets, the descheduler, Karpenter and `kubectl drain`.
//!
//! Each of them is an [`Actor`] that compares what is with what should be. To add one, write its
//! module and give it a line in the table below.

mod attachments;
mod budget;
mod context;
mod demands;
mod descheduler;
mod drain;
mod heartbeats;
mod hosts;
mod hpa;
mod karpenter;
mod kubelet;
mod machines;
mod meter;
mod metrics_server;
mod overload;
mod pod_gc;
mod pod_status;
mod runtime;
mod storage;
mod ticker;
mod usage;
mod workloads;

use std::sync::Arc;

use holdfast_model::{Change, Key, Kind, Name, Object, Phase, Pod, Store, Time};
use holdfast_protocol::{Attribution, EvictionAnswer};

pub use self::context::Resized;
pub(crate) use self::context::{Context, Futility, Incident, Proposal};
pub(crate) use self::descheduler::DESCHEDULER;
pub use self::drain::{Blocker, NodeDrain};
pub(crate) use self::drain::{DRAINER, drain_findings, node_drains};
pub(crate) use self::heartbeats::stop_all_leases;
use self::heartbeats::{reconnect_kubelets, set_node_silent};
pub use self::hosts::{Leaked, SlowStart};
pub(crate) use self::kubelet::eviction::pressures_of;
use self::kubelet::eviction::relieve_pressure;
pub(crate) use self::kubelet::resize::report_size;
use self::machines::record_node_loss;
pub use self::metrics_server::Footprint;
pub(crate) use self::metrics_server::footprint;
pub(crate) use self::pod_status::explain_status;
pub(crate) use self::storage::zone_of;
pub(crate) use self::usage::{load_changed_at, set_usage};
pub(crate) use self::workloads::{GENERATED_SUFFIX_LENGTH, revision_of};
use crate::api::all_objects;

/// A simulated controller or program, which owns its state and acts through the [`Context`].
///
/// `Peers` are the other actors that it calls directly.
trait Actor<Peers = ()>: Default {
    /// What one of its tasks is about.
    type Key;

    /// Sees each object that exists at time 0.
    fn on_start(&mut self, _: &mut Context, _: &Object) {}

    /// Sees each change in the API, and wakes the tasks that it concerns.
    fn on_change(&mut self, _: &mut Context, _: &Change, _: Peers) {}

    /// Releases what a pod held, or retries what waited for it. Follows every actor's `on_change`.
    fn on_pod_transition(&mut self, _: &mut Context, _: &PodTransition<'_>) {}

    /// Wakes the tasks that count pods. Follows every actor's `on_pod_transition`.
    fn after_pod_transition(&mut self, _: &mut Context, _: &PodTransition<'_>) {}

    /// Runs a task that is due, and returns when to run it again.
    fn sync(&mut self, _: &mut Context, _: &Self::Key, _: Peers) -> Option<Time> {
        None
    }
}

/// A pod has come or gone, or has changed its phase, readiness, deletion or labels.
struct PodTransition<'a> {
    /// The last known version.
    pod: &'a Arc<Pod>,
    before: Option<&'a Arc<Pod>>,
    after: Option<&'a Arc<Pod>>,
}

impl<'a> PodTransition<'a> {
    fn of(change: &'a Change) -> Option<Self> {
        let (before, after) = change.of::<Pod>();
        let pod = after.or(before)?;
        let state =
            |pod: &'a Arc<Pod>| (pod.status.phase, pod.is_ready(), pod.is_terminating(), &pod.meta.labels);
        (before.map(state) != after.map(state)).then_some(Self { pod, before, after })
    }

    fn is_finished_or_gone(&self) -> bool {
        self.after.is_none_or(|pod| pod.is_finished())
    }
}

macro_rules! peers {
    ($cluster:ident, [$($peer:ident),*]) => { ($(&mut $cluster.$peer,)*) };
}

/// Makes [`Task`], [`Cluster`] and the calls to each actor from lines of `field: Type, [peers] => Task(Key)`.
macro_rules! actors {
    ($($field:ident: $actor:ty, $peers:tt $(=> $task:ident($key:ty))?;)*) => {
        /// An entry of the task queue: an actor, and what it is to look at.
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        enum Task {
            $($($task($key),)?)*
        }

        /// The actors, and the context that they share.
        pub(crate) struct Cluster {
            pub(crate) cx: Context,
            $(pub(crate) $field: $actor,)*
        }

        impl Cluster {
            pub(crate) fn new(cx: Context) -> Self {
                let store = cx.api.store();
                let objects: Vec<Object> = all_objects(store).cloned().collect();
                let mut cluster = Self { cx, $($field: <$actor>::default(),)* };
                for object in &objects {
                    $(cluster.$field.on_start(&mut cluster.cx, object);)*
                }
                cluster
            }

            /// Tells every actor of a change in the API.
            pub(crate) fn on_change(&mut self, change: &Change) {
                $(self.$field.on_change(&mut self.cx, change, peers!(self, $peers));)*
                if let Some(transition) = PodTransition::of(change) {
                    $(self.$field.on_pod_transition(&mut self.cx, &transition);)*
                    $(self.$field.after_pod_transition(&mut self.cx, &transition);)*
                }
            }

            fn sync(&mut self, task: &Task) -> Option<Time> {
                match task {
                    $($(Task::$task(key) => self.$field.sync(&mut self.cx, key, peers!(self, $peers)),)?)*
                }
            }
        }
    };
}

// Actors hear of a change in this order. It decides which delay each task draws,
// so changing it changes every seed's run.
actors! {
    metrics: metrics_server::MetricsServer, [];
    load: usage::LoadGenerator, [hpas, metrics] => Usage(usage::UsageChange);
    descheduler: descheduler::Descheduler, [] => Descheduler(());
    volumes: storage::VolumeController, [] => Claim(Key);
    attachments: attachments::AttachDetachController, [];
    workloads: workloads::WorkloadControllers, [] => Workload((Kind, Key));
    budgets: budget::DisruptionController, [] => Budget(Key);
    hpas: hpa::HpaController, [] => Hpa(Key);
    hosts: hosts::Hosts, [];
    pod_gc: pod_gc::PodGc, [] => PodGc(());
    kubelets: kubelet::Kubelets, [attachments, pod_gc, hosts] => Kubelet(Key);
    evictions: kubelet::eviction::EvictionManagers, [] => Eviction(Name);
    heartbeats: heartbeats::Heartbeats, [] => Heartbeat(Name);
    machines: machines::Machines, [] => Machine(Name);
    drains: drain::Drains, [] => Drain(Name);
    overloads: overload::Overloads, [hosts, hpas, machines, metrics] => Overload(Name);
    karpenter: karpenter::Karpenter, [machines] => Karpenter(karpenter::Work);
}

impl Cluster {
    pub(crate) fn now(&self) -> Time {
        self.cx.now()
    }

    pub(crate) fn store(&self) -> &Store {
        self.cx.api.store()
    }

    pub(crate) fn next_time(&self) -> Option<Time> {
        self.cx.tasks.next_time()
    }

    /// Runs one task that is due, if there is one.
    pub(crate) fn step(&mut self) -> bool {
        let Some(task) = self.cx.tasks.pop_due(self.cx.now()) else { return false };
        if let Some(at) = self.sync(&task) {
            self.cx.tasks.add(at, task);
        }
        true
    }

    /// From here on, things take time.
    pub(crate) fn finish_starting(&mut self) {
        debug_assert!(self.cx.is_instant, "a cluster starts once");
        self.cx.is_instant = false;
        self.volumes.forget_first_users();
        let has_started =
            |pod: &&Arc<Pod>| pod.status.phase == Phase::Running && !pod.spec.volumes.is_empty();
        for pod in self.cx.api.store().all::<Pod>().filter(has_started) {
            self.attachments.attach_volumes(&self.cx, pod);
        }
    }

    /// After an outage, the tasks that came due during it go on in a new order.
    pub(crate) fn resume(&mut self) {
        let now = self.cx.now();
        for task in std::iter::from_fn(|| self.cx.tasks.pop_due(now)).collect::<Vec<_>>() {
            self.cx.wake(task);
        }
        self.metrics.forget();
        reconnect_kubelets(&mut self.cx);
    }

    /// Cuts a node off, or brings it back.
    pub(crate) fn set_silent(&mut self, node: &Name, is_silent: bool) {
        self.overloads.cancel_reboot(node);
        let peers = (&mut self.hosts, &mut self.hpas, &mut self.machines, &mut self.metrics);
        set_node_silent(&mut self.cx, peers, node, is_silent);
    }

    /// Brings a node back, and puts right whatever it had reported.
    pub(crate) fn recover_node(&mut self, node: &Name) {
        self.set_silent(node, false);
        self.hosts.clean_host(&mut self.cx, node);
        self.heartbeats.recover_ready(&mut self.cx, node);
        relieve_pressure(&mut self.cx, node);
    }

    pub(crate) fn set_runtime(&mut self, node: &Name, works: bool) {
        self.hosts.on_touch(node);
        if works {
            self.cx.runtime.hung_runtimes.swap_remove(node);
            self.cx.wake_kubelet(node);
        } else {
            self.cx.runtime.hung_runtimes.insert(node.clone());
        }
    }

    pub(crate) fn on_dead(&mut self, machine: &Name, termination: Attribution) {
        if !self.machines.is_dead(machine) {
            let attribution = record_node_loss(&mut self.cx, machine, termination);
            self.set_silent(machine, true);
            self.machines.mark_dead(&mut self.cx, machine, attribution);
        }
    }

    /// The webhook has answered, or cannot. Returns the pod, if it was then evicted.
    pub(crate) fn on_answer(&mut self, id: u64, answer: EvictionAnswer) -> Option<Arc<Pod>> {
        if self.descheduler.awaits(id) {
            self.descheduler.on_answer(&mut self.cx, id, answer)
        } else if self.karpenter.awaits(id) {
            self.karpenter.on_answer(&mut self.cx, id, &answer)
        } else {
            self.drains.on_answer(&mut self.cx, id, answer)
        }
    }

    /// The calls that were on their way are lost. Unless the API server is too, they fail open.
    pub(crate) fn drop_webhook_calls(&mut self, fail_open: bool) {
        self.descheduler.drop_webhook_calls(&mut self.cx, fail_open);
        self.karpenter.drop_webhook_calls(&mut self.cx, fail_open);
        self.drains.drop_webhook_calls(&mut self.cx, fail_open);
    }
}
