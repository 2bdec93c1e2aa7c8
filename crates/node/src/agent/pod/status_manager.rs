//! A pod's status, and its removal from the API once that status is final.

use holdfast_model::{ConditionDetail, Name, Phase, Time, Version, well_known};

use super::container::Container;
use super::failure::DISRUPTION_TARGET;
use super::{Failure, PodWorker};
use crate::agent::config::PodConfig;
use crate::agent::context::{CallSlot, Context};
use crate::agent::protocol::{ApiCall, EventReason};
use crate::agent::spec::Role;
use crate::agent::status::{
    ContainerStatus, Ip, PodCondition, PodStatus, State, Terminated, condition_status,
};

pub(super) const RESIZE_PENDING: &str = "PodResizePending";
const RESIZING: &str = "PodResizeInProgress";

/// Writes a pod's status, and deletes the pod once that status is final.
#[derive(Default)]
pub(super) struct StatusManager {
    slot: CallSlot,
    /// The last write. It is not repeated: the watch will bring what has come of it.
    sent: Option<(Version, Option<PodStatus>)>,
    was_resizing: bool,
}

/// Edits the conditions that are ours, and leaves the others.
struct Conditions {
    all: Vec<PodCondition>,
    now: Time,
    generation: i64,
}

impl Conditions {
    fn set(&mut self, kind: &str, holds: bool, ConditionDetail { reason, message }: ConditionDetail) {
        let old = self.all.iter().position(|old| old.r#type == kind);
        let since = old.map(|index| &self.all[index]).filter(|old| old.status == condition_status(holds));
        let new = PodCondition {
            r#type: kind.into(),
            status: condition_status(holds),
            reason,
            message,
            observed_generation: self.generation,
            last_probe_time: None,
            last_transition_time: since.and_then(|old| old.last_transition_time).or(Some(self.now)),
        };
        match old {
            Some(index) => self.all[index] = new,
            None => self.all.push(new),
        }
    }

    /// Sets a condition to true, unless there is a reason why not.
    fn set_unless(&mut self, kind: &str, why_not: Option<ConditionDetail>) {
        self.set(kind, why_not.is_none(), why_not.unwrap_or_default());
    }

    /// Sets a condition that is present only while it is true.
    fn raise(&mut self, kind: &str, said: Option<ConditionDetail>) {
        match said {
            Some(said) => self.set(kind, true, said),
            None => self.all.retain(|old| old.r#type != kind),
        }
    }
}

fn lacking<'a>(
    reason: &str,
    what: &str,
    all: impl Iterator<Item = &'a Container>,
) -> Option<ConditionDetail> {
    let names: Vec<&str> = all.map(|container| container.spec.name.as_str()).collect();
    let message = || format!("containers with {what} status: [{}]", names.join(" "));
    (!names.is_empty()).then(|| ConditionDetail::new(reason, message()))
}

impl PodWorker {
    pub(super) fn report(&mut self, context: &mut Context<'_>) {
        if let Some(((), Err(_))) = self.status_manager.slot.receive(context) {
            self.status_manager.sent = None;
        }
        let (config, model) = (self.state.config(context), &self.state.pod.model);
        let is_resizing = self.resizing(config).is_some();
        let was_resizing = std::mem::replace(&mut self.status_manager.was_resizing, is_resizing);
        if was_resizing && !is_resizing && self.ending.is_none() {
            context.emit(EventReason::ResizeCompleted, "Pod resize completed");
        }
        // A final status stands. If another has written it, only the containers may need correcting.
        let old = &config.pod.status;
        let shows_running = old.container_statuses.iter().any(|status| status.state.running.is_some());
        let is_final = model.is_finished() && !shows_running;
        let status = (!is_final).then(|| self.status(config, context.now)).filter(|new| new != old);
        let call = match &status {
            Some(status) => ApiCall::SetPodStatus(model.reference(), status.clone().into()),
            None if self.has_stopped && model.is_terminating() => ApiCall::DeletePod(model.reference()),
            None => return,
        };
        let write = Some((model.meta.version.clone(), status));
        if self.status_manager.sent != write && self.status_manager.slot.is_free(context) {
            self.status_manager.sent = write;
            self.status_manager.slot.send(context, (), call);
        }
    }

    fn phase(&self) -> Phase {
        let (model, mains) = (&self.state.pod.model, || self.of_role(Role::Main));
        match self.has_stopped {
            _ if model.is_finished() => model.status.phase,
            true if self.failure().is_none() && mains().all(Container::has_succeeded) => Phase::Succeeded,
            true => Phase::Failed,
            false if mains().all(Container::has_run) => Phase::Running,
            false => Phase::Pending,
        }
    }

    fn resizing(&self, config: PodConfig<'_>) -> Option<ConditionDetail> {
        let resizing = || self.containers.iter().filter(|container| container.old_size(config).is_some());
        let error = resizing().find_map(Container::resize_error);
        resizing().next().map(|_| error.map(|why| ConditionDetail::new("Error", why)).unwrap_or_default())
    }

    /// The init containers and sidecars that the main containers still wait for.
    fn incomplete(&self) -> impl Iterator<Item = &Container> {
        let has_begun = self.of_role(Role::Main).any(|main| main.latest.is_some());
        let is_complete = |container: &Container| {
            if container.role == Role::Init { container.has_succeeded() } else { container.has_started() }
        };
        let first = self.containers.iter().filter(|container| container.role.comes_first());
        first.filter(move |container| !has_begun && !is_complete(container))
    }

    fn status(&self, config: PodConfig<'_>, now: Time) -> PodStatus {
        let ConditionDetail { reason, message } = self.failure().map(Failure::condition).unwrap_or_default();
        // The next agent would take a new size for granted.
        let is_unanswered = self.wants_resize() && self.resize_hold.is_none();
        let old = &config.pod.status;
        let observed_generation = if is_unanswered { old.observed_generation } else { config.pod.generation };
        let (start_time, phase) = (Some(self.started), Name::new_static(self.phase().name()));
        let status = PodStatus { observed_generation, phase, reason, message, start_time, ..old.clone() };
        if matches!(self.failure(), Some(Failure::Rejected(_))) && old.start_time.is_none() {
            // A rejection goes in one write, or the next agent would take the pod for admitted.
            return if self.has_stopped { status } else { old.clone() };
        }
        let of_node = config.node.ips();
        let ips = |addresses: &[String]| addresses.iter().map(|ip| Ip { ip: ip.clone() }).collect();
        let status_of = |container| self.container_status(config, container);
        let by_name = |role| {
            let mut all: Vec<ContainerStatus> = self.of_role(role).map(status_of).collect();
            all.sort_by(|a, b| a.name.cmp(&b.name));
            all
        };
        let first = self.containers.iter().filter(|container| container.role.comes_first());
        PodStatus {
            conditions: self.conditions(config, now),
            host_ip: of_node.first().cloned().unwrap_or_default(),
            host_ips: ips(&of_node),
            pod_ip: config.addresses.first().cloned().unwrap_or_default(),
            pod_ips: ips(config.addresses),
            init_container_statuses: first.map(status_of).collect(),
            container_statuses: by_name(Role::Main),
            ephemeral_container_statuses: by_name(Role::Ephemeral),
            ..status
        }
    }

    fn container_status(&self, config: PodConfig<'_>, container: &Container) -> ContainerStatus {
        let spec = &config.pod.spec;
        let usual = if spec.init_containers.is_empty() { "ContainerCreating" } else { "PodInitializing" };
        let mut status = container.status(config, self.ending.is_some(), usual);
        // A container that was about to start never will, so it is shown as terminated.
        let was_due = container.role == Role::Main && self.incomplete().next().is_none();
        if self.has_stopped && status.state.waiting.is_some() && was_due {
            status.state = State { terminated: Some(Terminated::unknown()), ..State::default() };
        }
        // An init container runs again after a reboot, but the API refuses a status that revives it.
        let is_revived = container.role != Role::Sidecar && status.state.terminated.is_none();
        let is_final = |end: &Terminated| is_revived && spec.restart_policy.is_final(end.exit_code);
        let old = config.pod.status.of_container(&container.spec.name);
        old.filter(|old| old.state.terminated.as_ref().is_some_and(is_final)).cloned().unwrap_or(status)
    }

    fn conditions(&self, config: PodConfig<'_>, now: Time) -> Vec<PodCondition> {
        let (all, generation) = (config.pod.status.conditions.clone(), config.pod.generation);
        let mut conditions = Conditions { all, now: now.whole_seconds(), generation };
        let (phase, completed) = (self.phase(), ConditionDetail::new("PodCompleted", ""));
        let lasting =
            self.containers.iter().filter(|container| matches!(container.role, Role::Sidecar | Role::Main));
        let unready = match phase {
            Phase::Succeeded => Some(completed.clone()),
            Phase::Failed => Some(ConditionDetail::new("PodFailed", "")),
            _ => lacking("ContainersNotReady", "unready", lasting.filter(|container| !container.is_ready())),
        };
        conditions.set(
            "PodReadyToStartContainers",
            self.sandboxes.ready().is_some(),
            ConditionDetail::default(),
        );
        match lacking("ContainersNotInitialized", "incomplete", self.incomplete()) {
            None if phase == Phase::Succeeded => conditions.set("Initialized", true, completed),
            why_not => conditions.set_unless("Initialized", why_not),
        }
        conditions.set_unless("Ready", unready.clone().or_else(|| self.closed_gates()));
        conditions.set_unless("ContainersReady", unready);
        conditions.set_unless("PodScheduled", None);
        conditions.raise(RESIZE_PENDING, if self.has_stopped { None } else { self.resize_hold.clone() });
        conditions.raise(RESIZING, self.resizing(config));
        if let Some(Failure::MemoryPressure(message)) = self.failure() {
            let why = ConditionDetail::new(well_known::TERMINATION_BY_KUBELET, message);
            conditions.set(DISRUPTION_TARGET, true, why);
        }
        conditions.all
    }

    fn closed_gates(&self) -> Option<ConditionDetail> {
        let pod = &self.state.pod;
        let why_closed = |kind: &Name| match pod.status.condition(kind).map(|gate| gate.status.as_str()) {
            None => Some(format!("corresponding condition of pod readiness gate {kind:?} does not exist.")),
            Some("True") => None,
            Some(is) => Some(format!("the status of pod readiness gate {kind:?} is not \"True\", but {is}")),
        };
        let gates = pod.spec.readiness_gates.iter();
        let closed: Vec<String> = gates.filter_map(|gate| why_closed(&gate.condition_type)).collect();
        (!closed.is_empty()).then(|| ConditionDetail::new("ReadinessGatesNotReady", closed.join(", ")))
    }
}
