//! One container of a pod, through all its runs.

use std::mem::discriminant;

use holdfast_model::{ResourceRequirements, Time};

use super::action::Subject;
use super::launch::{Launch, Launcher};
use super::probes::ProbeManager;
use super::resize::Resizer;
use super::run::{Run, Stage};
use super::stop::Stopper;
use crate::agent::config::PodConfig;
use crate::agent::context::Context;
use crate::agent::protocol::{EventReason, RuntimeState, Sandbox};
use crate::agent::spec::{ContainerSpec, RestartPolicy, Role};
use crate::agent::status::{Amounts, ContainerStatus, MountStatus, Running, State, Terminated, Waiting};

/// One container of a pod, with its last two runs.
pub(super) struct Container {
    pub(super) role: Role,
    pub(super) spec: ContainerSpec,
    policy: RestartPolicy,
    pub(super) latest: Option<Run>,
    pub(super) previous: Option<Run>,
    launcher: Launcher,
    // These four are about the latest run.
    probes: ProbeManager,
    resizer: Resizer,
    stopper: Option<Stopper>,
    restart_cause: Option<RestartCause>,
}

/// Why the agent has killed a run that is to be restarted, whatever its exit code.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RestartCause {
    Failure,
    SpecChange,
}

impl Container {
    pub(super) fn new(now: Time, config: PodConfig<'_>, role: Role, spec: &ContainerSpec) -> Self {
        let status = config.pod.status.of_container(&spec.name);
        let [latest, previous] = status.map(|status| Run::from_status(status, now)).unwrap_or_default();
        let applied = status.and_then(|status| status.resources.clone()).map(ResourceRequirements::from);
        Self {
            role,
            spec: spec.clone(),
            policy: match (role, config.pod.spec.restart_policy) {
                (Role::Init, RestartPolicy::Always) => RestartPolicy::OnFailure,
                (Role::Sidecar, _) => RestartPolicy::Always,
                (Role::Ephemeral, _) => RestartPolicy::Never,
                (_, of_pod) => of_pod,
            },
            latest,
            previous,
            launcher: Launcher::default(),
            probes: status.map(ProbeManager::from_status).unwrap_or_default(),
            resizer: Resizer::new(applied.unwrap_or_else(|| config.size_of(&spec.name))),
            stopper: None,
            restart_cause: None,
        }
    }

    /// A new image ends a back-off, since it may fix the failure.
    pub(super) fn update(&mut self, context: &mut Context<'_>, spec: &ContainerSpec) {
        if spec.image != self.spec.image {
            self.launcher.reset(context);
            self.spec = spec.clone();
        }
    }

    /// Returns whether the runtime may have changed.
    pub(super) fn receive(&mut self, context: &mut Context<'_>) -> bool {
        self.resizer.receive(context, &self.spec.name)
            | self.launcher.receive(context, &self.spec)
            | self.stopper.as_mut().is_some_and(|stopper| stopper.receive(context))
    }

    /// Takes in what the runtime has. `is_first` says that this is the agent's first look at the pod.
    pub(super) fn observe(
        &mut self,
        context: &mut Context<'_>,
        config: PodConfig<'_>,
        found: &RuntimeState,
        is_first: bool,
    ) {
        let named = found.containers.iter().filter(|found| found.status.metadata.name == self.spec.name);
        let mut runs: Vec<Run> = named.map(|found| Run::found(found, context.now)).collect();
        runs.sort_by_key(|run| run.attempt);
        let known = self.latest.take();
        // The runtime can lose a container. It then counts as ended, so that it does not run twice.
        let newest = runs.pop_if(|newest| known.as_ref().is_none_or(|old| newest.attempt >= old.attempt));
        let before = runs.pop().filter(|run| newest.is_some() && run.end().is_some());
        self.latest = match (known, newest) {
            (Some(known), Some(newest)) if known.id == newest.id => {
                self.previous = before.or(self.previous.take());
                let is_as_it_was = discriminant(&known.stage) == discriminant(&newest.stage);
                Some(Run { since: if is_as_it_was { known.since } else { newest.since }, ..newest })
            }
            (mut known, newest) => {
                known.iter_mut().for_each(|run| run.mark_gone(context.now));
                if newest.is_some() {
                    self.previous = before.or(known.take());
                    self.end_run(context);
                    self.launcher.reset(context);
                    let is_adopted = is_first && newest.as_ref().is_some_and(Run::is_alive);
                    (self.probes, self.restart_cause) = (ProbeManager::new(is_adopted), None);
                    self.resizer = Resizer::new(config.size_of(&self.spec.name));
                }
                newest.or(known)
            }
        };
        self.resizer.set_reported(self.latest.as_ref().and_then(|run| run.limits));
        if self.is_alive() {
            // A start that has failed may have taken effect all the same.
            self.launcher.reset(context);
        } else {
            self.end_run(context);
        }
    }

    fn end_run(&mut self, context: &mut Context<'_>) {
        self.probes.end(context);
        self.resizer.end(context);
        self.stopper.take().into_iter().for_each(|stopper| stopper.end(context));
    }

    /// The run whose log is shown. As with the kubelet, a container that waits for a restart shows its last run.
    pub(super) fn run_to_show(&self, is_previous: bool) -> Option<&Run> {
        let is_waiting = self.launcher.wait_reason().is_some();
        let is_shown = |run: &&Run| {
            if run.end().is_some() { !is_previous || is_waiting } else { run.is_alive() && !is_previous }
        };
        self.latest.as_ref().filter(is_shown).or(self.previous.as_ref())
    }

    /// The runtime's id of the latest run.
    pub(super) fn id(&self) -> Option<&str> {
        Some(&self.latest.as_ref()?.id)
    }

    pub(super) fn is_alive(&self) -> bool {
        self.latest.as_ref().is_some_and(Run::is_alive)
    }

    fn is_running(&self) -> bool {
        self.latest.as_ref().is_some_and(|run| run.stage == Stage::Running)
    }

    /// It does not run, and no call in progress can start it.
    pub(super) fn is_idle(&self) -> bool {
        !self.is_alive() && !self.launcher.is_committed()
    }

    pub(super) fn end(&self) -> Option<&Terminated> {
        self.latest.as_ref()?.end()
    }

    pub(super) fn has_succeeded(&self) -> bool {
        self.end().is_some_and(|end| end.exit_code == 0)
    }

    /// It has ended, and its restart policy leaves it at that.
    pub(super) fn is_finished(&self) -> bool {
        self.end().is_some_and(|end| self.policy.is_final(end.exit_code)) && self.restart_cause.is_none()
    }

    pub(super) fn has_run(&self) -> bool {
        let is_up = self.is_alive() && self.probes.has_run_hook(&self.spec);
        is_up || self.previous.is_some() || self.end().is_some()
    }

    pub(super) fn is_in(&self, sandbox: &Sandbox) -> bool {
        self.latest.as_ref().is_some_and(|run| run.sandbox == sandbox.id)
    }

    pub(super) fn has_started(&self) -> bool {
        self.is_running() && self.probes.has_started(&self.spec)
    }

    pub(super) fn is_ready(&self) -> bool {
        match self.role {
            Role::Init => self.has_succeeded(),
            Role::Sidecar | Role::Main => self.is_running() && self.probes.is_ready(&self.spec),
            Role::Ephemeral => false,
        }
    }

    /// It is on its way to its first run. The next container waits for that, and for its hook.
    pub(super) fn blocks_next(&self) -> bool {
        self.role == Role::Main && !self.has_run() && self.launcher.wait_reason().is_none()
    }

    /// The resources that it runs with, if they differ from those granted.
    pub(super) fn old_size(&self, config: PodConfig<'_>) -> Option<&ResourceRequirements> {
        let can_resize = self.is_alive() && matches!(self.role, Role::Main | Role::Sidecar);
        (can_resize && self.resizer.is_due(config, &self.spec.name)).then_some(&self.resizer.applied)
    }

    pub(super) fn resize_error(&self) -> Option<&str> {
        self.resizer.error.as_deref()
    }

    fn has_old_image(&self) -> bool {
        let asked = self.latest.as_ref().and_then(|run| run.asked_image.as_ref());
        asked.is_some_and(|image| *image != self.spec.image)
    }

    /// Starts the next run in this sandbox, if the restart policy calls for one.
    pub(super) fn start(
        &mut self,
        context: &mut Context<'_>,
        config: PodConfig<'_>,
        sandbox: &Sandbox,
        target: Option<&str>,
    ) {
        // Init containers run again in each new sandbox.
        if !self.is_finished() || (self.role == Role::Init && !self.is_in(sandbox)) {
            let (role, container, after) = (self.role, &self.spec, self.latest.as_ref());
            let is_replacement = self.restart_cause == Some(RestartCause::SpecChange) || self.has_old_image();
            let launch = Launch { role, container, sandbox, after, is_replacement, target };
            self.launcher.step(context, config, &launch);
        }
    }

    /// Probes and resizes a live run, and kills it if it must be restarted.
    pub(super) fn supervise(&mut self, context: &mut Context<'_>, config: PodConfig<'_>, may_resize: bool) {
        let (name, grace) = (self.spec.name.clone(), config.granted.grace);
        let (has_old_image, is_resizing) = (self.has_old_image(), self.old_size(config).is_some());
        let (Some(run), None) = (&self.latest, &self.stopper) else {
            return self.keep_stopping(context, config, true);
        };
        let on_failure = (self.policy != RestartPolicy::Never).then_some(RestartCause::Failure);
        let subject = Subject { config, container: &self.spec, run };
        let (message, grace, restart_cause) = if run.stage == Stage::Unknown {
            (format!("The runtime has lost track of container {name}"), grace, on_failure)
        } else if has_old_image {
            (format!("Container {name} definition changed"), grace, Some(RestartCause::SpecChange))
        } else if is_resizing && may_resize && self.resizer.needs_restart(config, &name) {
            (format!("Container {name} resize requires restart"), grace, Some(RestartCause::SpecChange))
        } else if let Some(kill) = self.probes.step(context, subject) {
            (kill.message, kill.grace.unwrap_or(grace), on_failure)
        } else {
            if is_resizing && may_resize {
                self.resizer.step(context, config, &name, &run.id);
            }
            return;
        };
        let suffix = if restart_cause.is_some() { ", will be restarted" } else { "" };
        context.emit(EventReason::Killing, message + suffix);
        self.restart_cause = restart_cause;
        self.stopper = Some(Stopper::new(context.now, context.now + grace));
        self.keep_stopping(context, config, true);
    }

    /// Ends its run by this time, and starts no other. The signal waits until it `is_next`.
    pub(super) fn stop(&mut self, context: &mut Context<'_>, config: PodConfig<'_>, by: Time, is_next: bool) {
        self.launcher.reset(context);
        if self.is_alive() {
            let begin = || {
                context.emit(EventReason::Killing, format!("Stopping container {}", self.spec.name));
                Stopper::new(context.now, by)
            };
            self.stopper.get_or_insert_with(begin).shorten_grace(by);
            self.keep_stopping(context, config, is_next);
        }
    }

    /// Stops a run whose sandbox has died. Unless the policy is Never, it restarts whatever its exit code.
    pub(super) fn stop_for_new_sandbox(&mut self, context: &mut Context<'_>, config: PodConfig<'_>) {
        if self.is_alive() && self.policy != RestartPolicy::Never {
            self.restart_cause = Some(RestartCause::Failure);
        }
        self.stop(context, config, context.now + config.granted.grace, true);
    }

    fn keep_stopping(&mut self, context: &mut Context<'_>, config: PodConfig<'_>, is_its_turn: bool) {
        if let (Some(run), Some(stopper)) = (&self.latest, &mut self.stopper) {
            let subject = Subject { config, container: &self.spec, run };
            self.probes.probe_readiness(context, subject);
            stopper.step(context, subject, is_its_turn);
        }
    }

    /// Once the pod is `is_ending`, no run is to come. `usual` is the reason for a wait with no error.
    pub(super) fn status(&self, config: PodConfig<'_>, is_ending: bool, usual: &str) -> ContainerStatus {
        let runtime = &config.node.machine.runtime;
        let ended = |run: &Option<Run>| run.as_ref().map(|run| run.last_state(runtime)).unwrap_or_default();
        let wait_reason = self.launcher.wait_reason();
        let reason = wait_reason.cloned().unwrap_or(Waiting { reason: usual.into(), ..Waiting::default() });
        let waiting = State { waiting: Some(reason), ..State::default() };
        let will_restart =
            !is_ending && !self.is_finished() && (wait_reason.is_some() || self.restart_cause.is_some());
        let (state, last_state) = match &self.latest {
            Some(run) if run.is_alive() && self.probes.has_run_hook(&self.spec) => {
                let running = Some(Running { started_at: run.started.map(Time::whole_seconds) });
                (State { running, ..State::default() }, ended(&self.previous))
            }
            Some(run) if run.end().is_some() && will_restart => (waiting, ended(&self.latest)),
            Some(run) if run.end().is_some() => (ended(&self.latest), ended(&self.previous)),
            _ => (waiting, ended(&self.previous)),
        };
        let granted = config.size_of(&self.spec.name);
        let has_size = self.latest.is_some() && self.role != Role::Ephemeral;
        let mounts = self.spec.volume_mounts.iter().map(|mount| MountStatus {
            name: mount.name.clone(),
            mount_path: mount.mount_path.clone(),
            read_only: mount.read_only,
            recursive_read_only: mount.read_only.then(|| "Disabled".into()),
        });
        let run = self.latest.as_ref();
        let applied = if self.is_alive() { &self.resizer.applied } else { &granted };
        ContainerStatus {
            name: self.spec.name.clone(),
            state,
            last_state,
            ready: self.is_ready(),
            started: (self.role != Role::Ephemeral).then(|| self.has_started()),
            restart_count: run.map_or(0, |run| run.attempt),
            image: run.map_or(&self.spec.image, |run| &run.image).clone(),
            image_id: run.map(|run| run.image_id.clone()).unwrap_or_default(),
            container_id: run.map(|run| run.full_id(runtime)).unwrap_or_default(),
            allocated_resources: if has_size {
                Amounts(granted.requests.clone())
            } else {
                Amounts::default()
            },
            resources: has_size.then(|| applied.clone().into()),
            volume_mounts: mounts.collect(),
        }
    }
}
