//! The `postStart` hook and the three probes of one run.

use std::time::Duration;

use holdfast_model::Time;

use super::action::{Hook, Subject};
use crate::agent::context::{CallSlot, Context};
use crate::agent::protocol::{EventReason, Reply};
use crate::agent::spec::{ContainerSpec, Probe};
use crate::agent::status::ContainerStatus;

/// Kubernetes gives the hook no deadline, but every call has one.
const HOOK_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// Runs the `postStart` hook and the probes of one run.
#[derive(Default)]
pub(super) struct ProbeManager {
    hook: Hook,
    has_run_hook: bool,
    /// An earlier agent may have run the hook already, and not every hook succeeds twice.
    is_adopted: bool,
    startup: ProbeWorker,
    liveness: ProbeWorker,
    readiness: ProbeWorker,
}

/// Why a run must be killed.
pub(super) struct KillRequest {
    pub(super) message: String,
    /// The probe's grace period, if it has one.
    pub(super) grace: Option<Duration>,
}

/// Runs one probe periodically, and applies its thresholds.
#[derive(Default)]
struct ProbeWorker {
    slot: CallSlot,
    next_at: Option<Time>,
    /// The latest result, and how often in a row it has come.
    streak: (bool, u32),
    /// `None` until a threshold is reached.
    passes: Option<bool>,
}

impl ProbeWorker {
    fn step(&mut self, context: &mut Context<'_>, subject: Subject<'_>, kind: &str, probe: &Probe) {
        let errored = |why| format!("{kind} probe errored: {why}");
        match self.slot.receive(context) {
            Some(((), Ok(Reply::Checked(result)))) => {
                let passed = result.is_ok();
                let count = if self.streak.0 == passed { self.streak.1.saturating_add(1) } else { 1 };
                self.streak = (passed, count);
                if count >= if passed { probe.success_threshold } else { probe.failure_threshold } {
                    self.passes = Some(passed);
                }
                result.unwrap_or_else(|why| {
                    context.emit(EventReason::Unhealthy, format!("{kind} probe failed: {why}"))
                });
            }
            // That a probe could not be run says nothing of the container.
            Some(((), Err(why))) => context.emit(EventReason::Unhealthy, errored(why)),
            _ => {}
        }
        let due =
            *self.next_at.get_or_insert(subject.run.since + Duration::from_secs(probe.initial_delay_seconds));
        if !self.slot.is_busy() && context.is_due(due) {
            let next = *self.next_at.insert(context.now + Duration::from_secs(probe.period_seconds.max(1)));
            context.is_due(next);
            match subject.call(&probe.action, Duration::from_secs(probe.timeout_seconds.max(1)), false) {
                Ok(call) => self.slot.send(context, (), call),
                Err(why) => context.emit(EventReason::Unhealthy, errored(why)),
            }
        }
    }
}

impl ProbeManager {
    pub(super) fn new(is_adopted: bool) -> Self {
        Self { is_adopted, ..Self::default() }
    }

    /// Goes on from what an earlier agent has found, so that its restart takes no pod out of service.
    pub(super) fn from_status(status: &ContainerStatus) -> Self {
        let passing = |passes: bool| ProbeWorker { passes: passes.then_some(true), ..ProbeWorker::default() };
        let (startup, readiness) = (passing(status.started == Some(true)), passing(status.ready));
        Self { has_run_hook: status.state.running.is_some(), startup, readiness, ..Self::default() }
    }

    pub(super) fn has_run_hook(&self, container: &ContainerSpec) -> bool {
        self.has_run_hook || container.lifecycle.post_start.is_none()
    }

    pub(super) fn has_started(&self, container: &ContainerSpec) -> bool {
        self.has_run_hook(container)
            && (container.startup_probe.is_none() || self.startup.passes == Some(true))
    }

    pub(super) fn is_ready(&self, container: &ContainerSpec) -> bool {
        self.has_started(container)
            && (container.readiness_probe.is_none() || self.readiness.passes == Some(true))
    }

    pub(super) fn step(&mut self, context: &mut Context<'_>, subject: Subject<'_>) -> Option<KillRequest> {
        let container = subject.container;
        if let (Some(action), false) = (&container.lifecycle.post_start, self.has_run_hook) {
            if let Err(why) = self.hook.step(context, subject, action, subject.run.since + HOOK_TIMEOUT)? {
                context.emit(EventReason::FailedPostStartHook, format!("PostStartHook failed: {why}"));
                if !self.is_adopted {
                    return Some(KillRequest { message: "FailedPostStartHook".to_owned(), grace: None });
                }
            }
            self.has_run_hook = true;
        }
        let kill = |kind: &str, probe: &Probe| KillRequest {
            message: format!("Container {} failed {kind} probe", container.name),
            grace: probe.termination_grace_period_seconds.map(Duration::from_secs),
        };
        if let (Some(probe), None) = (&container.startup_probe, self.startup.passes) {
            self.startup.step(context, subject, "Startup", probe);
            if !self.startup.passes? {
                return Some(kill("startup", probe));
            }
            self.startup.slot.abandon(context);
        }
        self.probe_readiness(context, subject);
        let probe = container.liveness_probe.as_ref()?;
        self.liveness.step(context, subject, "Liveness", probe);
        (self.liveness.passes == Some(false)).then(|| kill("liveness", probe))
    }

    /// This probe goes on while a run is being stopped, so that the run can take itself out of service.
    pub(super) fn probe_readiness(&mut self, context: &mut Context<'_>, subject: Subject<'_>) {
        let Some(probe) = &subject.container.readiness_probe else { return };
        if self.has_started(subject.container) {
            self.readiness.step(context, subject, "Readiness", probe);
        }
    }

    pub(super) fn end(&mut self, context: &mut Context<'_>) {
        self.hook.abandon(context);
        for worker in [&mut self.startup, &mut self.liveness, &mut self.readiness] {
            worker.slot.abandon(context);
        }
    }
}
