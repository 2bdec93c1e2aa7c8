//! Watches over one run: its `postStart` hook, and then its three probes.

use std::time::Duration;

use holdfast_model::Time;

use super::action::{Hook, Subject};
use crate::agent::calls::{Context, Lane};
use crate::agent::notes::Happening;
use crate::agent::protocol::Reply;
use crate::agent::spec::{ContainerSpec, Probe};
use crate::agent::status::ContainerStatus;

/// Kubernetes gives the hook no deadline, but every call has one.
const LONGEST_HOOK: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub(super) struct Vigil {
    hook: Hook,
    is_hooked: bool,
    /// An earlier agent may have run the hook already, and not every hook succeeds twice.
    is_adopted: bool,
    startup: Prober,
    liveness: Prober,
    readiness: Prober,
}

/// Why a run must end.
pub(super) struct Unfit {
    pub(super) message: String,
    /// The probe's own, if it has one.
    pub(super) grace: Option<Duration>,
}

#[derive(Default)]
struct Prober {
    lane: Lane,
    next_at: Option<Time>,
    /// The latest result, and how often in a row it has come.
    streak: (bool, u32),
    /// `None` until a threshold is reached.
    passes: Option<bool>,
}

impl Prober {
    fn step(
        &mut self,
        context: &mut Context<'_>,
        subject: Subject<'_>,
        kind: &str,
        probe: &Probe,
        since: Time,
    ) {
        match self.lane.receive(context) {
            Some(((), Ok(Reply::Checked(result)))) => {
                let passed = result.is_ok();
                let count = if self.streak.0 == passed { self.streak.1.saturating_add(1) } else { 1 };
                self.streak = (passed, count);
                if count >= if passed { probe.success_threshold } else { probe.failure_threshold } {
                    self.passes = Some(passed);
                }
                result.unwrap_or_else(|why| {
                    context.note(Happening::Unhealthy, format!("{kind} probe failed: {why}"))
                });
            }
            // That a probe could not be run says nothing of the container.
            Some(((), Err(why))) => {
                context.note(Happening::Unhealthy, format!("{kind} probe errored: {why}"))
            }
            _ => {}
        }
        let due = *self.next_at.get_or_insert(since + Duration::from_secs(probe.initial_delay_seconds));
        if !self.lane.is_busy() && context.is_due(due) {
            let next = *self.next_at.insert(context.now + Duration::from_secs(probe.period_seconds.max(1)));
            context.is_due(next);
            match subject.call(&probe.action, Duration::from_secs(probe.timeout_seconds.max(1)), false) {
                Ok(call) => self.lane.send(context, (), call),
                Err(why) => context.note(Happening::Unhealthy, format!("{kind} probe errored: {why}")),
            }
        }
    }
}

impl Vigil {
    pub(super) fn new(is_adopted: bool) -> Self {
        Self { is_adopted, ..Self::default() }
    }

    /// Goes on from what an earlier agent has found, so that its restart takes no pod out of service.
    pub(super) fn recalled(status: &ContainerStatus) -> Self {
        let passing = |passes: bool| Prober { passes: passes.then_some(true), ..Prober::default() };
        Self {
            is_hooked: status.state.running.is_some(),
            startup: passing(status.started == Some(true)),
            readiness: passing(status.ready),
            ..Self::default()
        }
    }

    pub(super) fn is_hooked(&self, container: &ContainerSpec) -> bool {
        self.is_hooked || container.lifecycle.post_start.is_none()
    }

    pub(super) fn has_started(&self, container: &ContainerSpec) -> bool {
        self.is_hooked(container) && (container.startup_probe.is_none() || self.startup.passes == Some(true))
    }

    pub(super) fn is_ready(&self, container: &ContainerSpec) -> bool {
        self.has_started(container)
            && (container.readiness_probe.is_none() || self.readiness.passes == Some(true))
    }

    /// `since` is when the run began.
    pub(super) fn step(
        &mut self,
        context: &mut Context<'_>,
        subject: Subject<'_>,
        since: Time,
    ) -> Option<Unfit> {
        let container = subject.container;
        if let Some(action) = container.lifecycle.post_start.as_ref().filter(|_| !self.is_hooked) {
            if let Err(why) = self.hook.step(context, subject, action, since + LONGEST_HOOK)? {
                context.note(Happening::FailedPostStartHook, format!("PostStartHook failed: {why}"));
                if !self.is_adopted {
                    return Some(Unfit { message: "FailedPostStartHook".to_owned(), grace: None });
                }
            }
            self.is_hooked = true;
        }
        let unfit = |kind: &str, probe: &Probe| Unfit {
            message: format!("Container {} failed {kind} probe", container.name),
            grace: probe.termination_grace_period_seconds.map(Duration::from_secs),
        };
        if let Some(probe) = container.startup_probe.as_ref().filter(|_| self.startup.passes.is_none()) {
            self.startup.step(context, subject, "Startup", probe, since);
            if !self.startup.passes? {
                return Some(unfit("startup", probe));
            }
            self.startup.lane.abandon(context);
        }
        self.probe_readiness(context, subject, since);
        let probe = container.liveness_probe.as_ref()?;
        self.liveness.step(context, subject, "Liveness", probe, since);
        (self.liveness.passes == Some(false)).then(|| unfit("liveness", probe))
    }

    /// This one goes on while a run is being stopped, so that it can take itself out of service.
    pub(super) fn probe_readiness(&mut self, context: &mut Context<'_>, subject: Subject<'_>, since: Time) {
        if let Some(probe) =
            subject.container.readiness_probe.as_ref().filter(|_| self.has_started(subject.container))
        {
            self.readiness.step(context, subject, "Readiness", probe, since);
        }
    }

    pub(super) fn end(&mut self, context: &mut Context<'_>) {
        self.hook.abandon(context);
        for prober in [&mut self.startup, &mut self.liveness, &mut self.readiness] {
            prober.lane.abandon(context);
        }
    }
}
