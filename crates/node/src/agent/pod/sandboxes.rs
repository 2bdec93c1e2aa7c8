//! A pod's sandboxes: the one that it runs in, and those that have died.

use std::time::Duration;

use holdfast_model::{Set, Time};

use crate::agent::calls::{Context, Lane};
use crate::agent::notes::Happening;
use crate::agent::protocol::{Data, RuntimeCall, Sandbox, Source};
use crate::agent::recipe::Recipe;
use crate::cri;

/// Between two new ones, in case each dies at once.
const PACE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Sandboxes {
    /// The oldest comes first.
    pub(super) all: Vec<Sandbox>,
    /// One that has died keeps its IP until it is stopped.
    stopped: Set<String>,
    lane: Lane<Step>,
    /// Since when a new one has been wanted.
    wanted_since: Option<Time>,
    next_allowed: Time,
}

enum Step {
    Run,
    Stop(String),
}

impl Sandboxes {
    pub(super) fn absorb(&mut self, mut found: Vec<Sandbox>) {
        found.sort_by_key(|own| own.attempt);
        self.stopped.retain(|id| found.iter().any(|own| own.id == *id && !own.is_ready));
        self.all = found;
    }

    pub(super) fn ready(&self) -> Option<&Sandbox> {
        self.all.last().filter(|own| own.is_ready)
    }

    pub(super) fn is_stopped(&self, sandbox: &Sandbox) -> bool {
        self.stopped.contains(&sandbox.id)
    }

    /// Returns whether the runtime may have changed.
    pub(super) fn receive(&mut self, context: &mut Context<'_>) -> bool {
        match self.lane.receive(context) {
            None => return false,
            Some((Step::Run, Ok(_))) => self.next_allowed = context.now + PACE,
            Some((Step::Run, Err(why))) => self.fail(context, &why),
            Some((Step::Stop(id), Ok(_))) => drop(self.stopped.insert(id)),
            Some((Step::Stop(_), Err(why))) => {
                context.note(Happening::FailedKillPod, format!("error killing pod: {why}"))
            }
        }
        true
    }

    fn fail(&mut self, context: &mut Context<'_>, why: &str) {
        context.note(Happening::FailedCreatePodSandBox, format!("Failed to create pod sandbox: {why}"));
        (self.next_allowed, self.wanted_since) = (context.now + RETRY, None);
        context.is_due(self.next_allowed);
    }

    /// Stops all but the one with this id. Returns whether that is done.
    pub(super) fn stop_all_but(&mut self, context: &mut Context<'_>, spared: Option<&str>) -> bool {
        let next = self.all.iter().find(|own| !self.is_stopped(own) && Some(own.id.as_str()) != spared);
        let Some(id) = next.map(|own| own.id.clone()) else { return !self.lane.is_busy() };
        self.lane.offer(context, Step::Stop(id.clone()), RuntimeCall::StopSandbox(id));
        false
    }

    pub(super) fn run(&mut self, context: &mut Context<'_>, recipe: Recipe<'_>) {
        if self.lane.is_busy() || !context.is_due(self.next_allowed) {
            return;
        }
        let class = recipe.granted.runtime_class.clone().map(Source::RuntimeClass);
        let since = *self.wanted_since.get_or_insert(context.now);
        let Some(gathered) = context.gather(class.iter().cloned().collect(), since) else { return };
        let runtime_handler = match class.map(|own| gathered.get(&own)) {
            None => String::new(),
            Some(Ok(Some(Data::Handler(handler)))) => handler.clone(),
            Some(missing) => {
                return self.fail(context, &missing.err().unwrap_or("its RuntimeClass was not found".into()));
            }
        };
        if recipe.wants_cluster_dns() && recipe.site.options.cluster_dns.is_empty() {
            let message = "The node has no --cluster-dns, so the pod gets the node's name servers.";
            context.note(Happening::MissingClusterDNS, message);
        }
        if !self.all.is_empty() {
            context.note(Happening::SandboxChanged, "Pod sandbox changed, it will be killed and re-created.");
        }
        let config = recipe.sandbox(self.all.last().map_or(0, |own| own.attempt + 1));
        self.wanted_since = None;
        self.lane.send(
            context,
            Step::Run,
            RuntimeCall::RunSandbox(cri::RunSandbox { config, runtime_handler }.into()),
        );
    }
}
