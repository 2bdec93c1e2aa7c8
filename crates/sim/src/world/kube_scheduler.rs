//! kube-scheduler as a program of its own, beside a holdfast that schedules only the pods with its own `schedulerName`.
//!
//! It has its own view and its own delays. The faults and restarts of a run are holdfast's, and spare it.

use std::time::Duration;

use holdfast_control::{Control, EnabledLoops};
use holdfast_model::{Time, digest, well_known};
use holdfast_protocol::behaviour::Behaviour;
use holdfast_protocol::{
    Attribution, Certainty, Input, Loops, Namespaces, Policy, Reason, Settings, WebhookMode,
};

use super::World;
use crate::api::Api;
use crate::faults::Faults;
use crate::link::Link;
use crate::nodes::reveal_preemption_taint;

/// Stands in for a kube-scheduler beside holdfast, with a second `Control` that behaves as stock does.
pub(super) struct KubeScheduler {
    pub(super) link: Link,
    control: Control,
    wake_at: Option<Time>,
}

impl KubeScheduler {
    pub(super) fn start(api: &Api, settings: &Settings, seed: u64) -> Self {
        let seed = seed ^ digest(well_known::DEFAULT_SCHEDULER.as_bytes());
        let scheduler_names = vec![well_known::DEFAULT_SCHEDULER.into()];
        let enabled_loops = EnabledLoops { scheduler_names, ..EnabledLoops::default() };
        let settings = Settings {
            behaviour: Behaviour::of(Policy::Stock),
            namespaces: Namespaces::default(),
            eviction_webhook: WebhookMode::Off,
            ..settings.clone()
        };
        let mut link = Link::new(seed, enabled_loops.watched(&settings), &settings, Faults::default());
        link.connect(api.now, api.store());
        Self { link, control: Control::new(settings, enabled_loops, seed), wake_at: None }
    }

    pub(super) fn next_time(&self) -> Option<Time> {
        self.link.next_time(true).into_iter().chain(self.wake_at).min()
    }

    fn poll(&mut self, now: Time, can_reach_api: bool) {
        let mut is_due = self.wake_at.take_if(|at| *at <= now).is_some();
        while let Some(mut input) = self.link.receive(now) {
            match &mut input {
                Input::Changed(object) => reveal_preemption_taint(object),
                Input::Listed(_, objects) => objects.iter_mut().for_each(reveal_preemption_taint),
                _ => {}
            }
            self.control.handle(now, input);
            is_due = true;
        }
        if is_due {
            let output = self.control.poll(now);
            self.wake_at = output.wake_at.map(|at| at.max(now + Duration::from_millis(1)));
            if can_reach_api {
                output.requests.into_iter().for_each(|request| self.link.send(now, request, Duration::ZERO));
            }
        }
    }
}

/// Its preemptions are not holdfast's decisions.
fn attribution(reason: &Reason) -> Attribution {
    let actor = well_known::DEFAULT_SCHEDULER.into();
    Attribution { actor, certainty: Certainty::Observed, ..reason.attribution() }
}

impl World<'_> {
    pub(super) fn run_kube_scheduler(&mut self) {
        let now = self.now();
        while let Some(scheduler) = &mut self.kube_scheduler
            && let Some((incarnation, request)) = scheduler.link.to.api.pop_due(now)
        {
            let reply = self.cluster.cx.api.serve_attributing(&request, attribution);
            scheduler.link.reply(now, incarnation, Input::Reply(request.id, reply));
            self.dispatch_changes();
        }
        self.kube_scheduler.iter_mut().for_each(|scheduler| scheduler.poll(now, self.outage.is_none()));
    }
}
