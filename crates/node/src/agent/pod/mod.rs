//! A pod's life, from its admission until nothing of it runs.
//!
//! Each step starts from what the runtime has, and not from what was asked of it. So a call that fails, hangs or
//! lands late needs no handling of its own, and a restarted agent goes on where the last one stopped.

mod action;
mod container;
mod ground;
mod launch;
mod remains;
mod report;
mod resize;
mod run;
mod sandboxes;
mod sight;
mod stop;
mod storage;
mod sweep;
mod verdict;
mod vigil;

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use holdfast_model::{Condition, PodSpec, ResourceRequirements, Time};

use self::container::{Container, Leave};
use self::ground::{PodCgroup, Release, Volumes};
pub(super) use self::remains::Remains;
use self::report::Reporter;
use self::sandboxes::Sandboxes;
use self::sight::Sight;
use self::storage::StorageWatch;
use self::sweep::Sweeper;
pub(super) use self::verdict::Verdict;
use super::admission::unsupported;
use super::calls::Context;
use super::limits::{Cgroup, Limits};
use super::notes::Happening;
use super::protocol::Found;
use super::recipe::Recipe;
use super::site::Site;
use super::spec::{Assigned, RestartPolicy, Role};

pub(super) struct Life {
    pub(super) brief: Brief,
    /// The API has it no longer.
    is_gone: bool,
    /// Since the last step.
    has_changed: bool,
    started: Time,
    ending: Option<Ending>,
    /// It has ended, and nothing of it runs.
    has_stopped: bool,
    /// Why the size in its spec has not been granted.
    resize_hold: Option<Condition>,
    sight: Sight,
    shape: PodCgroup,
    volumes: Volumes,
    sandboxes: Sandboxes,
    /// In the order in which they start.
    containers: Vec<Container>,
    storage: StorageWatch,
    sweeper: Sweeper,
    release: Release,
    reporter: Reporter,
    /// For the next step to tell.
    news: Vec<(Happening, String)>,
}

/// What a `Recipe` is made from.
pub(super) struct Brief {
    pub(super) pod: Assigned,
    pub(super) granted: PodSpec,
    addresses: Vec<String>,
}

struct Ending {
    /// When the grace period ends.
    by: Time,
    /// Why the agent has ended it, if that was the agent's choice.
    verdict: Option<Verdict>,
}

/// One run of a container, for `kubectl logs` and `exec`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Located {
    pub id: String,
    pub log: PathBuf,
    pub is_running: bool,
    pub started: Option<Time>,
}

impl Brief {
    fn recipe<'a>(&'a self, context: &Context<'a>) -> Recipe<'a> {
        let Self { pod, granted, addresses } = self;
        Recipe { pod, granted, addresses, site: context.site, snapshot: context.snapshot }
    }
}

impl Life {
    /// For a pod that an earlier agent has run, it takes up what the status says.
    pub(super) fn new(now: Time, pod: Assigned) -> Self {
        let mut granted = PodSpec::clone(&pod.model.spec);
        for container in
            granted.containers.iter_mut().filter(|own| own.role != holdfast_model::ContainerRole::Init)
        {
            let Some(status) = pod.status.of_container(&container.name) else { continue };
            // What was granted last is in the spec, unless a resize has come since or is waiting.
            let is_in_spec = pod.status.observed_generation == pod.generation
                && pod.status.condition(report::RESIZE_PENDING).is_none();
            if let Some(size) = status.resources.clone().filter(|_| !is_in_spec) {
                container.resources = ResourceRequirements {
                    requests: status.allocated_resources.0.clone(),
                    limits: size.limits.0,
                };
            }
        }
        let verdict = Verdict::recalled(&pod.status);
        let by = if verdict == Some(Verdict::Overdue) { now + granted.grace } else { now };
        let addresses = pod.status.pod_ips.iter().map(|own| own.ip.clone()).collect();
        Self {
            is_gone: false,
            has_changed: true,
            started: pod.status.start_time.unwrap_or(now.whole_seconds()),
            ending: verdict.map(|verdict| Ending { by, verdict: Some(verdict) }),
            has_stopped: false,
            resize_hold: None,
            sight: Sight::default(),
            shape: PodCgroup::default(),
            volumes: Volumes::new(now),
            sandboxes: Sandboxes::default(),
            containers: Vec::new(),
            storage: StorageWatch::default(),
            sweeper: Sweeper::default(),
            release: Release::default(),
            reporter: Reporter::default(),
            news: Vec::new(),
            brief: Brief { pod, granted, addresses },
        }
    }

    pub(super) fn update(&mut self, pod: Assigned) {
        if pod.problem.is_none() {
            (self.brief.pod, self.has_changed) = (pod, true);
        }
    }

    pub(super) fn lose(&mut self) {
        self.is_gone = true;
    }

    /// Returns whether the runtime's listing calls for a step.
    pub(super) fn compare(&mut self, listed: u64) -> bool {
        self.sight.compare(listed)
    }

    pub(super) fn condemn(&mut self, now: Time, verdict: Verdict) {
        let grace = if verdict == Verdict::Overdue { self.brief.granted.grace } else { Duration::ZERO };
        self.news.push(verdict.happening());
        self.end_by(now + grace).verdict.get_or_insert(verdict);
    }

    fn end_by(&mut self, by: Time) -> &mut Ending {
        let ending = self.ending.get_or_insert(Ending { by, verdict: None });
        ending.by = ending.by.min(by);
        ending
    }

    pub(super) fn is_ending(&self) -> bool {
        self.ending.is_some() || self.is_gone || !self.brief.pod.model.is_active()
    }

    /// Whether it has a share of the node.
    pub(super) fn takes_room(&self) -> bool {
        let is_rejected = matches!(self.ending, Some(Ending { verdict: Some(Verdict::Rejected(_)), .. }));
        !self.has_stopped && !is_rejected && !self.brief.pod.model.is_finished()
    }

    /// It has been evicted, and may still hold memory.
    pub(super) fn is_being_evicted(&self) -> bool {
        matches!(self.ending, Some(Ending { verdict: Some(Verdict::Evicted(_)), .. }))
            && !self.release.has_freed_volumes()
    }

    /// Only its remains are left to deal with.
    pub(super) fn is_over(&self) -> bool {
        self.is_gone && self.has_stopped
    }

    pub(super) fn wants_resize(&self) -> bool {
        let (asked, granted) = (&self.brief.pod.model.spec.containers, &self.brief.granted.containers);
        let differs = asked.iter().zip(granted).any(|(asked, granted)| asked.resources != granted.resources);
        (differs || self.resize_hold.is_some()) && !self.is_ending()
    }

    /// Grants the size in its spec, or says why not. Returns whether that is news.
    pub(super) fn answer_resize(&mut self, answer: Result<(), Condition>) -> bool {
        match &answer {
            Ok(()) => {
                (self.brief.granted, self.has_changed) = (PodSpec::clone(&self.brief.pod.model.spec), true)
            }
            Err(hold) if self.resize_hold.as_ref() == Some(hold) => return false,
            Err(hold) => {
                let kind = if hold.reason == "Deferred" {
                    Happening::ResizeDeferred
                } else {
                    Happening::ResizeInfeasible
                };
                self.news.push((kind, hold.message.to_string()));
            }
        }
        self.resize_hold = answer.err();
        true
    }

    pub(super) fn cgroup(&self) -> Cgroup {
        Cgroup::of_pod(&self.brief.granted, self.brief.pod.uid())
    }

    pub(super) fn sandbox(&self) -> Option<&str> {
        self.sandboxes.ready().map(|own| own.id.as_str())
    }

    /// The latest run of each container that has had one, or with `is_previous` the one that ended last.
    pub(super) fn runs<'a>(
        &'a self,
        site: &'a Site,
        is_previous: bool,
    ) -> impl Iterator<Item = (&'a str, Option<Located>)> {
        let logs = site.options.layout.logs_of(&self.brief.pod.model.meta.key, self.brief.pod.uid());
        self.containers.iter().map(move |container| {
            let name = container.spec.name.as_str();
            let located = container.run_to_show(is_previous).map(|run| Located {
                id: run.id.clone(),
                log: logs.join(super::recipe::log_name(name, run.attempt)),
                is_running: run.is_alive(),
                started: run.started,
            });
            (name, located)
        })
    }

    pub(super) fn step(&mut self, context: &mut Context<'_>) {
        if std::mem::take(&mut self.has_changed) {
            self.take_in_spec(context);
        }
        self.observe(context);
        self.consider_ending(context);
        if self.ending.is_none() && self.sight.has_seen() {
            self.keep_running(context);
        }
        if let Some(Ending { by, .. }) = self.ending {
            self.wind_down(context, by);
        }
        if self.sight.is_fresh() {
            self.sweeper.step(context, self.brief.recipe(context), &self.containers, &self.sandboxes);
        }
        if self.sight.has_seen() && !self.is_gone {
            self.report(context);
        }
        context.detail.append(&mut self.news);
    }

    fn take_in_spec(&mut self, context: &mut Context<'_>) {
        let recipe = self.brief.recipe(context);
        for (index, (role, spec)) in recipe.pod.spec.all_containers().enumerate() {
            match self.containers.get_mut(index) {
                Some(container) => container.update(context, spec),
                None => self.containers.push(Container::new(context.now, recipe, role, spec)),
            }
        }
        self.volumes.reconsider();
    }

    fn observe(&mut self, context: &mut Context<'_>) {
        let mut has_acted = self.sandboxes.receive(context) | self.sweeper.receive(context);
        for container in &mut self.containers {
            has_acted |= container.receive(context);
        }
        if has_acted {
            self.sight.invalidate();
        }
        let is_first_look = !self.sight.has_seen();
        let Some(Found { sandboxes, containers }) = self.sight.step(context, self.brief.pod.uid()) else {
            return;
        };
        self.sandboxes.absorb(sandboxes);
        if self.brief.pod.spec.host_network {
            self.brief.addresses = context.site.options.addresses.iter().map(ToString::to_string).collect();
        } else if let Some(sandbox) = self.sandboxes.ready() {
            // The API takes one of each family, and the first should be of the node's.
            let leads = context.site.options.addresses.first().is_some_and(IpAddr::is_ipv6);
            let first = |is_ipv6| sandbox.addresses.iter().find(|own| own.contains(':') == is_ipv6).cloned();
            self.brief.addresses = [leads, !leads].into_iter().filter_map(first).collect();
        }
        let recipe = self.brief.recipe(context);
        self.containers.iter_mut().for_each(|own| own.absorb(context, recipe, &containers, is_first_look));
        self.sweeper.absorb(&containers);
    }

    fn consider_ending(&mut self, context: &mut Context<'_>) {
        let (now, Assigned { model, spec, .. }) = (context.now, &self.brief.pod);
        let (deletion, deadline) = (model.meta.deletion, spec.active_deadline_seconds);
        // The grace period counts from when we learn of it, since the API server's clock is not ours.
        if deletion.is_some() || self.is_gone || model.is_finished() || self.has_done_its_work() {
            self.end_by(now + deletion.map_or(self.brief.granted.grace, |own| own.grace));
        } else if self.ending.is_some() || !self.sight.is_fresh() {
            // It may have ended well, or be running, unseen.
        } else if let Some(why) =
            self.sandboxes.ready().is_none().then(|| unsupported(&self.brief.pod)).flatten()
        {
            // It may have been a kubelet that admitted it.
            self.condemn(now, Verdict::Rejected(why));
        } else if let Some(seconds) = deadline
            // Its start has been rounded down.
            && context.is_due(self.started + Duration::from_secs(seconds.saturating_add(1)))
        {
            self.condemn(now, Verdict::Overdue);
        }
    }

    fn of_role(&self, role: Role) -> impl Iterator<Item = &Container> {
        self.containers.iter().filter(move |own| own.role == role)
    }

    fn has_done_its_work(&self) -> bool {
        let has_failed = |init: &Container| init.is_finished() && !init.has_succeeded();
        // A new sandbox would run its init containers twice.
        let is_stranded = self.brief.pod.spec.restart_policy == RestartPolicy::Never
            && self.sandboxes.ready().is_none()
            && self.containers.iter().any(Container::has_run);
        self.sight.is_fresh()
            && (self.of_role(Role::Main).all(Container::is_finished)
                || self.of_role(Role::Init).any(has_failed)
                || is_stranded)
    }

    /// The first container that the later ones must wait for. `None` once the pod is initialised.
    fn frontier(&self) -> Option<usize> {
        let Some(sandbox) = self.sandboxes.ready() else {
            return self.containers.first().filter(|own| own.role.comes_first()).map(|_| 0);
        };
        let reached =
            self.containers.iter().rposition(|own| own.role != Role::Ephemeral && own.is_in(sandbox));
        let has_passed = |own: &Container| match own.role {
            Role::Init => own.is_in(sandbox) && own.has_succeeded(),
            Role::Sidecar => own.has_started(),
            Role::Main | Role::Ephemeral => true,
        };
        (reached.unwrap_or(0)..self.containers.len()).find(|index| !has_passed(&self.containers[*index]))
    }

    /// While containers change their size, the pod's cgroup has room for both.
    fn limits(&self, recipe: Recipe<'_>) -> Limits {
        let limits = Limits::of_pod(recipe.granted);
        if self.containers.iter().all(|own| own.old_size(recipe).is_none()) {
            return limits;
        }
        let mut old = recipe.granted.clone();
        for (spec, container) in old.containers.iter_mut().zip(&self.containers) {
            container.old_size(recipe).inspect(|size| spec.resources = (*size).clone());
        }
        limits.or(Limits::of_pod(&old))
    }

    fn keep_running(&mut self, context: &mut Context<'_>) {
        let recipe = self.brief.recipe(context);
        let limits = self.limits(recipe);
        let has_cgroup = self.shape.step(context, self.cgroup(), limits);
        self.volumes.step(context, recipe);
        let (is_fresh, frontier) = (self.sight.is_fresh(), self.frontier());
        let Some(sandbox) = self.sandboxes.ready().cloned() else {
            self.containers.iter_mut().for_each(|own| own.displace(context, recipe));
            let mut needed = self.containers.iter().filter(|own| own.role != Role::Ephemeral);
            if is_fresh
                && self.containers.iter().all(Container::is_at_rest)
                && self.sandboxes.stop_all_but(context, None)
                && has_cgroup
                && needed.all(|own| self.volumes.are_ready_for(&own.spec))
            {
                self.sandboxes.run(context, recipe);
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
                Role::Init => frontier == Some(index),
                Role::Sidecar => frontier.is_none_or(|own| index <= own),
                Role::Main => frontier.is_none() && !is_held_up,
                Role::Ephemeral => true,
            };
            let may_start =
                is_its_turn && is_fresh && has_cgroup && self.volumes.are_ready_for(&container.spec);
            let target = earlier.iter().find(|own| own.spec.name == container.spec.target_container_name);
            let target = target.and_then(|own| own.latest.as_ref()).map(|run| run.id.as_str());
            container.keep(
                context,
                recipe,
                &Leave { sandbox: Some(&sandbox).filter(|_| may_start), may_resize: has_cgroup, target },
            );
            is_held_up |= container.holds_up_the_next();
        }
        if let Some(message) = self.storage.step(context, recipe, &self.containers) {
            self.condemn(context.now, Verdict::Overgrown(message));
        }
    }

    fn wind_down(&mut self, context: &mut Context<'_>, by: Time) {
        let recipe = self.brief.recipe(context);
        // Sidecars go last, and in reverse.
        let mut is_one_alive = false;
        for container in self.containers.iter_mut().rev().filter(|_| self.sight.has_seen()) {
            container.stop(context, recipe, by, container.role != Role::Sidecar || !is_one_alive);
            is_one_alive |= container.is_alive() && container.role != Role::Ephemeral;
        }
        let is_at_rest = self.sight.is_fresh() && self.containers.iter().all(Container::is_at_rest);
        // Also when it has stopped before: a call that was given up can still bring a sandbox.
        self.has_stopped |= is_at_rest && self.sandboxes.stop_all_but(context, None);
        if self.has_stopped {
            self.release.step(context, recipe.uid());
            context.sources.forget(recipe.uid(), context.calls);
        } else if is_one_alive && by > context.now {
            // A token must outlast a long grace period.
            self.volumes.step(context, recipe);
        }
    }
}
