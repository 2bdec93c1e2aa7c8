//! The pod worker, which syncs one pod from its admission until nothing of it runs.
//!
//! Each step starts from what the runtime has, and not from what was asked of it. So a call that fails, hangs or
//! lands late needs no handling of its own, and a restarted agent goes on where the last one stopped.

mod action;
mod cache;
mod container;
mod failure;
mod gc;
mod launch;
mod orphan;
mod probes;
mod resize;
mod resources;
mod run;
mod sandboxes;
mod status_manager;
mod stop;
mod storage;

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use holdfast_model::{ConditionDetail, ContainerRole, PodSpec, Time, well_known};

use self::cache::RuntimeCache;
use self::container::Container;
pub(super) use self::failure::Failure;
use self::gc::ContainerGc;
pub(super) use self::orphan::OrphanCleaner;
use self::resources::{PodCgroup, Teardown, VolumeManager};
use self::sandboxes::Sandboxes;
use self::status_manager::StatusManager;
use self::storage::StorageMonitor;
use super::admission::{DEFERRED, unsupported};
use super::config::PodConfig;
use super::context::Context;
use super::limits::{Cgroup, Limits};
use super::node::LocalNode;
use super::protocol::EventReason;
use super::spec::{BoundPod, RestartPolicy, Role};

/// Drives one pod towards its spec, from its admission until nothing of it runs.
#[derive(Default)]
pub(super) struct PodWorker {
    pub(super) state: PodState,
    /// The pod has been removed from the API.
    is_gone: bool,
    /// The pod or its granted resources have changed since the last step.
    has_changed: bool,
    started: Time,
    ending: Option<Ending>,
    /// It has ended, and nothing of it runs.
    has_stopped: bool,
    /// Why the size in its spec has not been granted.
    resize_hold: Option<ConditionDetail>,
    cache: RuntimeCache,
    pod_cgroup: PodCgroup,
    volumes: VolumeManager,
    sandboxes: Sandboxes,
    /// In the order in which they start.
    containers: Vec<Container>,
    storage: StorageMonitor,
    gc: ContainerGc,
    teardown: Teardown,
    status_manager: StatusManager,
    /// The Events that the next step emits.
    queued_events: Vec<(EventReason, String)>,
}

/// A pod, with the resources and the IPs that the node has given it.
#[derive(Default)]
pub(super) struct PodState {
    pub(super) pod: BoundPod,
    pub(super) granted: PodSpec,
    addresses: Vec<String>,
}

/// The termination of a pod, once it has begun.
struct Ending {
    /// When the grace period ends.
    by: Time,
    /// Why the agent has ended it, if that was the agent's choice.
    failure: Option<Failure>,
}

/// One run of a container, for `kubectl logs` and `exec`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContainerHandle {
    pub id: String,
    pub log: PathBuf,
    pub is_running: bool,
    pub started: Option<Time>,
}

impl PodState {
    fn config<'a>(&'a self, context: &Context<'a>) -> PodConfig<'a> {
        let Self { pod, granted, addresses } = self;
        PodConfig { pod, granted, addresses, node: context.node, inventory: context.inventory }
    }
}

impl PodWorker {
    /// For a pod that an earlier agent has run, it takes up what the status says.
    pub(super) fn new(now: Time, pod: BoundPod) -> Self {
        let mut granted = PodSpec::clone(&pod.model.spec);
        // What was granted last is in the spec, unless a resize has come since or is waiting.
        let is_pending = pod.status.condition(status_manager::RESIZE_PENDING).is_some();
        let is_in_spec = pod.status.observed_generation == pod.generation && !is_pending;
        for container in granted.containers.iter_mut().filter(|spec| spec.role != ContainerRole::Init) {
            let Some(status) = pod.status.of_container(&container.name) else { continue };
            if !is_in_spec && let Some(size) = &status.resources {
                container.resources.requests = status.allocated_resources.0.clone();
                container.resources.limits = size.limits.0.clone();
            }
        }
        let failure = Failure::from_status(&pod.status);
        let by = if failure == Some(Failure::DeadlineExceeded) { now + granted.grace } else { now };
        let addresses = pod.status.pod_ips.iter().map(|address| address.ip.clone()).collect();
        Self {
            has_changed: true,
            started: pod.status.start_time.unwrap_or(now.whole_seconds()),
            ending: failure.map(|failure| Ending { by, failure: Some(failure) }),
            volumes: VolumeManager::new(now),
            state: PodState { pod, granted, addresses },
            ..Self::default()
        }
    }

    pub(super) fn update(&mut self, pod: BoundPod) {
        if pod.problem.is_none() {
            (self.state.pod, self.has_changed) = (pod, true);
        }
    }

    pub(super) fn mark_gone(&mut self) {
        self.is_gone = true;
    }

    /// Returns whether the runtime's listing calls for a step.
    pub(super) fn compare(&mut self, listed: u64) -> bool {
        self.cache.compare(listed)
    }

    pub(super) fn fail(&mut self, now: Time, failure: Failure) {
        let grace =
            if failure == Failure::DeadlineExceeded { self.state.granted.grace } else { Duration::ZERO };
        self.queued_events.push(failure.event());
        self.end_by(now + grace).failure.get_or_insert(failure);
    }

    fn end_by(&mut self, by: Time) -> &mut Ending {
        let ending = self.ending.get_or_insert(Ending { by, failure: None });
        ending.by = ending.by.min(by);
        ending
    }

    pub(super) fn is_ending(&self) -> bool {
        self.ending.is_some() || self.is_gone || !self.state.pod.model.is_active()
    }

    /// Whether its requests count against the node.
    pub(super) fn holds_resources(&self) -> bool {
        let is_rejected = matches!(self.failure(), Some(Failure::Rejected(_)));
        !self.has_stopped && !is_rejected && !self.state.pod.model.is_finished()
    }

    /// It has been evicted, and may still hold memory.
    pub(super) fn is_being_evicted(&self) -> bool {
        matches!(self.failure(), Some(Failure::MemoryPressure(_))) && !self.teardown.has_freed_volumes()
    }

    pub(super) fn is_evictable(&self) -> bool {
        let is_critical = self.state.pod.model.priority() >= well_known::SYSTEM_CRITICAL_PRIORITY;
        self.holds_resources() && !self.is_being_evicted() && !is_critical
    }

    fn failure(&self) -> Option<&Failure> {
        self.ending.as_ref()?.failure.as_ref()
    }

    /// It is gone and has stopped, so only cleaning up is left.
    pub(super) fn is_over(&self) -> bool {
        self.is_gone && self.has_stopped
    }

    pub(super) fn wants_resize(&self) -> bool {
        let (asked, granted) = (&self.state.pod.model.spec.containers, &self.state.granted.containers);
        let differs = asked.iter().zip(granted).any(|(asked, granted)| asked.resources != granted.resources);
        (differs || self.resize_hold.is_some()) && !self.is_ending()
    }

    /// Grants the size in its spec, or says why not. Returns whether anything has changed.
    pub(super) fn answer_resize(&mut self, answer: Result<(), ConditionDetail>) -> bool {
        match &answer {
            Ok(()) => self.state.granted = PodSpec::clone(&self.state.pod.model.spec),
            Err(hold) if self.resize_hold.as_ref() == Some(hold) => return false,
            Err(hold) => {
                let is_deferred = hold.reason == DEFERRED;
                let kind =
                    if is_deferred { EventReason::ResizeDeferred } else { EventReason::ResizeInfeasible };
                self.queued_events.push((kind, hold.message.to_string()));
            }
        }
        self.has_changed |= answer.is_ok();
        self.resize_hold = answer.err();
        true
    }

    pub(super) fn cgroup(&self) -> Cgroup {
        Cgroup::Pod(self.state.granted.qos_class(), self.state.pod.uid().clone())
    }

    pub(super) fn sandbox(&self) -> Option<&str> {
        self.sandboxes.ready().map(|sandbox| sandbox.id.as_str())
    }

    /// The latest run of each container that has had one, or with `is_previous` the one that ended last.
    pub(super) fn runs(
        &self,
        node: &LocalNode,
        is_previous: bool,
    ) -> impl Iterator<Item = (&str, Option<ContainerHandle>)> {
        let logs = node.options.layout.logs_of(&self.state.pod.model.meta.key, self.state.pod.uid());
        self.containers.iter().map(move |container| {
            let name = container.spec.name.as_str();
            let located = container.run_to_show(is_previous).map(|run| ContainerHandle {
                id: run.id.clone(),
                log: logs.join(super::config::log_name(name, run.attempt)),
                is_running: run.is_alive(),
                started: run.started,
            });
            (name, located)
        })
    }

    /// The containers that run, by name.
    pub(super) fn running(&self, node: &LocalNode) -> impl Iterator<Item = (&str, ContainerHandle)> {
        self.runs(node, false).filter_map(|(name, run)| Some((name, run.filter(|run| run.is_running)?)))
    }

    pub(super) fn step(&mut self, context: &mut Context<'_>) {
        if std::mem::take(&mut self.has_changed) {
            self.apply_spec(context);
        }
        self.observe(context);
        self.check_ending(context);
        if self.ending.is_none() && self.cache.has_seen() {
            self.keep_running(context);
        }
        if let Some(Ending { by, .. }) = self.ending {
            self.terminate(context, by);
        }
        if self.cache.is_fresh() {
            self.gc.step(context, self.state.config(context), &self.containers, &self.sandboxes);
        }
        if self.cache.has_seen() && !self.is_gone {
            self.report(context);
        }
        context.events.append(&mut self.queued_events);
    }

    fn apply_spec(&mut self, context: &mut Context<'_>) {
        let config = self.state.config(context);
        for (index, (role, spec)) in config.pod.spec.all_containers().enumerate() {
            match self.containers.get_mut(index) {
                Some(container) => container.update(context, spec),
                None => self.containers.push(Container::new(context.now, config, role, spec)),
            }
        }
        self.volumes.mark_stale();
    }

    fn observe(&mut self, context: &mut Context<'_>) {
        let mut has_acted = self.sandboxes.receive(context) | self.gc.receive(context);
        for container in &mut self.containers {
            has_acted |= container.receive(context);
        }
        if has_acted {
            self.cache.invalidate();
        }
        let is_first = !self.cache.has_seen();
        let Some(mut found) = self.cache.step(context, self.state.pod.uid()) else { return };
        self.sandboxes.observe(std::mem::take(&mut found.sandboxes));
        if self.state.pod.spec.host_network {
            self.state.addresses = context.node.ips();
        } else if let Some(sandbox) = self.sandboxes.ready() {
            // The API takes one of each family, and the first should be of the node's.
            let leads = context.node.options.addresses.first().is_some_and(IpAddr::is_ipv6);
            let first = |is_ipv6| sandbox.addresses.iter().find(|ip| ip.contains(':') == is_ipv6).cloned();
            self.state.addresses = [leads, !leads].into_iter().filter_map(first).collect();
        }
        let config = self.state.config(context);
        self.containers.iter_mut().for_each(|container| container.observe(context, config, &found, is_first));
        self.gc.observe(&found.containers);
    }

    fn check_ending(&mut self, context: &mut Context<'_>) {
        let (now, BoundPod { model, spec, .. }) = (context.now, &self.state.pod);
        let (deletion, deadline) = (model.meta.deletion, spec.active_deadline_seconds);
        // The grace period counts from when we learn of it, since the API server's clock is not ours.
        if deletion.is_some() || self.is_gone || model.is_finished() || self.has_completed() {
            self.end_by(now + deletion.map_or(self.state.granted.grace, |deletion| deletion.grace));
        } else if self.ending.is_some() || !self.cache.is_fresh() {
            // Without a fresh status, the pod may have succeeded or may still be running.
        } else if self.sandboxes.ready().is_none()
            && let Some(why) = unsupported(&self.state.pod)
        {
            // It may have been a kubelet that admitted it.
            self.fail(now, Failure::Rejected(why));
        } else if let Some(seconds) = deadline
            // Its start has been rounded down.
            && context.is_due(self.started + Duration::from_secs(seconds.saturating_add(1)))
        {
            self.fail(now, Failure::DeadlineExceeded);
        }
    }

    fn of_role(&self, role: Role) -> impl Iterator<Item = &Container> {
        self.containers.iter().filter(move |container| container.role == role)
    }

    fn has_completed(&self) -> bool {
        let has_failed = |init: &Container| init.is_finished() && !init.has_succeeded();
        // A new sandbox would run its init containers twice.
        let is_stranded = self.state.pod.spec.restart_policy == RestartPolicy::Never
            && self.sandboxes.ready().is_none()
            && self.containers.iter().any(Container::has_run);
        let has_finished = self.of_role(Role::Main).all(Container::is_finished);
        self.cache.is_fresh() && (has_finished || self.of_role(Role::Init).any(has_failed) || is_stranded)
    }

    /// The first container that the later ones must wait for. `None` once the pod is initialised.
    fn blocking_init(&self) -> Option<usize> {
        let Some(sandbox) = self.sandboxes.ready() else {
            return self.containers.first().filter(|first| first.role.comes_first()).map(|_| 0);
        };
        let is_reached =
            |container: &Container| container.role != Role::Ephemeral && container.is_in(sandbox);
        let reached = self.containers.iter().rposition(is_reached);
        let has_passed = |container: &Container| match container.role {
            Role::Init => container.is_in(sandbox) && container.has_succeeded(),
            Role::Sidecar => container.has_started(),
            Role::Main | Role::Ephemeral => true,
        };
        (reached.unwrap_or(0)..self.containers.len()).find(|index| !has_passed(&self.containers[*index]))
    }

    /// While containers change their size, the pod's cgroup has room for both.
    fn limits(&self, config: PodConfig<'_>) -> Limits {
        let limits = Limits::of_pod(config.granted);
        if self.containers.iter().all(|container| container.old_size(config).is_none()) {
            return limits;
        }
        let mut old = config.granted.clone();
        for (spec, container) in old.containers.iter_mut().zip(&self.containers) {
            container.old_size(config).inspect(|size| spec.resources = (*size).clone());
        }
        limits.or(Limits::of_pod(&old))
    }

    fn keep_running(&mut self, context: &mut Context<'_>) {
        let config = self.state.config(context);
        let limits = self.limits(config);
        let has_cgroup = self.pod_cgroup.step(context, self.cgroup(), limits);
        self.volumes.step(context, config);
        let (is_fresh, blocking_init) = (self.cache.is_fresh(), self.blocking_init());
        let Some(sandbox) = self.sandboxes.ready().cloned() else {
            self.containers.iter_mut().for_each(|container| container.stop_for_new_sandbox(context, config));
            let mut needed = self.containers.iter().filter(|container| container.role != Role::Ephemeral);
            if is_fresh
                && self.containers.iter().all(Container::is_idle)
                && self.sandboxes.stop_all_but(context, None)
                && has_cgroup
                && needed.all(|container| self.volumes.are_ready_for(&container.spec))
            {
                self.sandboxes.run(context, config);
            }
            return;
        };
        if is_fresh {
            self.sandboxes.stop_all_but(context, Some(&sandbox.id));
        }
        let mut is_held_up = false;
        for index in 0..self.containers.len() {
            let (earlier, [container, ..]) = self.containers.split_at_mut(index) else { break };
            let is_its_turn = match container.role {
                Role::Init => blocking_init == Some(index),
                Role::Sidecar => blocking_init.is_none_or(|first| index <= first),
                Role::Main => blocking_init.is_none() && !is_held_up,
                Role::Ephemeral => true,
            };
            let may_start = is_its_turn && is_fresh && has_cgroup;
            if container.is_alive() {
                container.supervise(context, config, has_cgroup);
            } else if may_start && self.volumes.are_ready_for(&container.spec) {
                let target =
                    earlier.iter().find(|other| other.spec.name == container.spec.target_container_name);
                container.start(context, config, &sandbox, target.and_then(Container::id));
            }
            is_held_up |= container.blocks_next();
        }
        if let Some(message) = self.storage.step(context, config, &self.containers) {
            self.fail(context.now, Failure::StorageExceeded(message));
        }
    }

    fn terminate(&mut self, context: &mut Context<'_>, by: Time) {
        let config = self.state.config(context);
        // Sidecars go last, and in reverse.
        let mut is_one_alive = false;
        let known = if self.cache.has_seen() { &mut self.containers[..] } else { &mut [] };
        for container in known.iter_mut().rev() {
            container.stop(context, config, by, container.role != Role::Sidecar || !is_one_alive);
            is_one_alive |= container.is_alive() && container.role != Role::Ephemeral;
        }
        let is_idle = self.cache.is_fresh() && self.containers.iter().all(Container::is_idle);
        // Also when it has stopped before: a call that was given up can still bring a sandbox.
        self.has_stopped |= is_idle && self.sandboxes.stop_all_but(context, None);
        if self.has_stopped {
            self.teardown.step(context, config.uid());
            context.sources.forget(config.uid(), context.calls);
        } else if is_one_alive && by > context.now {
            // A token must outlast a long grace period.
            self.volumes.step(context, config);
        }
    }
}
