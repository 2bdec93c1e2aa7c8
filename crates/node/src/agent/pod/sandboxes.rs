//! A pod's sandboxes: the one that it runs in, and those that have died.

use std::time::Duration;

use holdfast_model::{Set, Time};

use crate::agent::config::PodConfig;
use crate::agent::context::{CallSlot, Context};
use crate::agent::protocol::{Data, EventReason, RuntimeCall, Sandbox, Source};
use crate::cri;

/// The least time between two new sandboxes, in case each dies at once.
const MIN_INTERVAL: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(10);

/// Creates and stops a pod's sandboxes.
#[derive(Default)]
pub(super) struct Sandboxes {
    /// The oldest comes first.
    pub(super) all: Vec<Sandbox>,
    /// The ids of those that have been stopped. A sandbox that has died keeps its IP until then.
    stopped: Set<String>,
    slot: CallSlot<Step>,
    /// Since when a new one has been wanted.
    wanted_since: Option<Time>,
    next_allowed: Time,
}

/// What the call in progress is for.
enum Step {
    Run,
    Stop(String),
}

impl Sandboxes {
    pub(super) fn observe(&mut self, mut found: Vec<Sandbox>) {
        found.sort_by_key(|sandbox| sandbox.attempt);
        self.stopped.retain(|id| found.iter().any(|sandbox| sandbox.id == *id && !sandbox.is_ready));
        self.all = found;
    }

    pub(super) fn ready(&self) -> Option<&Sandbox> {
        self.all.last().filter(|last| last.is_ready)
    }

    pub(super) fn is_stopped(&self, sandbox: &Sandbox) -> bool {
        self.stopped.contains(&sandbox.id)
    }

    /// Returns whether the runtime may have changed.
    pub(super) fn receive(&mut self, context: &mut Context<'_>) -> bool {
        match self.slot.receive(context) {
            None => return false,
            Some((Step::Run, Ok(_))) => self.next_allowed = context.now + MIN_INTERVAL,
            Some((Step::Run, Err(why))) => self.fail(context, &why),
            Some((Step::Stop(id), Ok(_))) => drop(self.stopped.insert(id)),
            Some((Step::Stop(_), Err(why))) => {
                context.emit(EventReason::FailedKillPod, format!("error killing pod: {why}"))
            }
        }
        true
    }

    fn fail(&mut self, context: &mut Context<'_>, why: &str) {
        context.emit(EventReason::FailedCreatePodSandBox, format!("Failed to create pod sandbox: {why}"));
        (self.next_allowed, self.wanted_since) = (context.now + RETRY, None);
        context.is_due(self.next_allowed);
    }

    /// Stops all but the one with this id. Returns whether that is done.
    pub(super) fn stop_all_but(&mut self, context: &mut Context<'_>, spared: Option<&str>) -> bool {
        let next = self.all.iter().find(|old| !self.is_stopped(old) && Some(old.id.as_str()) != spared);
        let Some(id) = next.map(|old| old.id.clone()) else { return !self.slot.is_busy() };
        self.slot.offer(context, Step::Stop(id.clone()), RuntimeCall::StopSandbox(id));
        false
    }

    pub(super) fn run(&mut self, context: &mut Context<'_>, config: PodConfig<'_>) {
        if self.slot.is_busy() || !context.is_due(self.next_allowed) {
            return;
        }
        let class = config.granted.runtime_class.clone().map(Source::RuntimeClass);
        let since = *self.wanted_since.get_or_insert(context.now);
        let Some(fetched) = context.fetch_all(class.iter().cloned().collect(), since) else { return };
        let runtime_handler = match class.map(|class| fetched.get(&class)) {
            None => String::new(),
            Some(Ok(Some(Data::Handler(handler)))) => handler.clone(),
            Some(Ok(_)) => return self.fail(context, "its RuntimeClass was not found"),
            Some(Err(why)) => return self.fail(context, &why),
        };
        if config.wants_cluster_dns() && config.node.options.cluster_dns.is_empty() {
            let message = "The node has no --cluster-dns, so the pod gets the node's name servers.";
            context.emit(EventReason::MissingClusterDNS, message);
        }
        if !self.all.is_empty() {
            let message = "Pod sandbox changed, it will be killed and re-created.";
            context.emit(EventReason::SandboxChanged, message);
        }
        let attempt = self.all.last().map_or(0, |last| last.attempt + 1);
        let request = cri::RunSandbox { config: config.sandbox(attempt), runtime_handler };
        self.wanted_since = None;
        self.slot.send(context, Step::Run, RuntimeCall::RunSandbox(request.into()));
    }
}
