//! A pod's status, and its removal from the API once that status is final.

use holdfast_model::{Condition, Name, Phase, Time, Version, well_known};

use super::container::Container;
use super::run::End;
use super::verdict::DISRUPTION_TARGET;
use super::{Ending, Life, Verdict};
use crate::agent::calls::{Context, Lane};
use crate::agent::notes::Happening;
use crate::agent::protocol::ApiCall;
use crate::agent::recipe::Recipe;
use crate::agent::spec::Role;
use crate::agent::status::{ContainerStatus, Ip, PodCondition, PodStatus, State, truth};

pub(super) const RESIZE_PENDING: &str = "PodResizePending";
const RESIZING: &str = "PodResizeInProgress";

#[derive(Default)]
pub(super) struct Reporter {
    lane: Lane,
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
    fn set(&mut self, kind: &str, holds: bool, Condition { reason, message }: Condition) {
        let old = self.all.iter().position(|own| own.r#type == kind);
        let since = old.map(|index| &self.all[index]).filter(|own| own.status == truth(holds));
        let new = PodCondition {
            r#type: kind.into(),
            status: truth(holds),
            reason,
            message,
            observed_generation: self.generation,
            last_probe_time: None,
            last_transition_time: since.and_then(|own| own.last_transition_time).or(Some(self.now)),
        };
        match old {
            Some(index) => self.all[index] = new,
            None => self.all.push(new),
        }
    }

    /// True unless there is a reason why not.
    fn set_unless(&mut self, kind: &str, why_not: Option<Condition>) {
        self.set(kind, why_not.is_none(), why_not.unwrap_or_default());
    }

    /// It is there only while it is true.
    fn raise(&mut self, kind: &str, said: Option<Condition>) {
        match said {
            Some(said) => self.set(kind, true, said),
            None => self.all.retain(|own| own.r#type != kind),
        }
    }
}

fn lacking<'a>(
    reason: &str,
    what: &str,
    containers: impl Iterator<Item = &'a Container>,
) -> Option<Condition> {
    let names: Vec<&str> = containers.map(|own| own.spec.name.as_str()).collect();
    (!names.is_empty())
        .then(|| Condition::new(reason, format!("containers with {what} status: [{}]", names.join(" "))))
}

impl Life {
    pub(super) fn report(&mut self, context: &mut Context<'_>) {
        if let Some(((), Err(_))) = self.reporter.lane.receive(context) {
            self.reporter.sent = None;
        }
        let (recipe, model) = (self.brief.recipe(context), &self.brief.pod.model);
        let is_resizing = self.resizing(recipe).is_some();
        if std::mem::replace(&mut self.reporter.was_resizing, is_resizing)
            && !is_resizing
            && self.ending.is_none()
        {
            context.note(Happening::ResizeCompleted, "Pod resize completed");
        }
        // A final status stands. If another has written it, only the containers may need correcting.
        let is_final = model.is_finished()
            && recipe.pod.status.container_statuses.iter().all(|own| own.state.running.is_none());
        let status =
            (!is_final).then(|| self.status(recipe, context.now)).filter(|own| *own != recipe.pod.status);
        let call = match &status {
            Some(status) => ApiCall::SetPodStatus(model.reference(), status.clone().into()),
            None if self.has_stopped && model.is_terminating() => ApiCall::DeletePod(model.reference()),
            None => return,
        };
        let write = Some((model.meta.version.clone(), status));
        if self.reporter.sent != write && self.reporter.lane.is_free(context) {
            self.reporter.sent = write;
            self.reporter.lane.send(context, (), call);
        }
    }

    fn verdict(&self) -> Option<&Verdict> {
        self.ending.as_ref().and_then(|Ending { verdict, .. }| verdict.as_ref())
    }

    fn phase(&self) -> Phase {
        let (model, mains) = (&self.brief.pod.model, || self.of_role(Role::Main));
        match self.has_stopped {
            _ if model.is_finished() => model.status.phase,
            true if self.verdict().is_none() && mains().all(Container::has_succeeded) => Phase::Succeeded,
            true => Phase::Failed,
            false if mains().all(Container::has_run) => Phase::Running,
            false => Phase::Pending,
        }
    }

    fn resizing(&self, recipe: Recipe<'_>) -> Option<Condition> {
        let resizing: Vec<&Container> =
            self.containers.iter().filter(|own| own.old_size(recipe).is_some()).collect();
        let error = resizing.iter().find_map(|own| own.resize_error());
        (!resizing.is_empty()).then(|| error.map(|why| Condition::new("Error", why)).unwrap_or_default())
    }

    /// Those that come first, and have yet to let the main containers begin.
    fn incomplete(&self) -> impl Iterator<Item = &Container> {
        let has_begun = self.of_role(Role::Main).any(|own| own.latest.is_some());
        let is_complete =
            |own: &Container| if own.role == Role::Init { own.has_succeeded() } else { own.has_started() };
        self.containers.iter().filter(move |own| own.role.comes_first() && !has_begun && !is_complete(own))
    }

    fn status(&self, recipe: Recipe<'_>, now: Time) -> PodStatus {
        let Condition { reason, message } = self.verdict().map(Verdict::detail).unwrap_or_default();
        // The next agent would take a new size for granted.
        let is_unanswered = self.wants_resize() && self.resize_hold.is_none();
        let observed_generation =
            if is_unanswered { recipe.pod.status.observed_generation } else { recipe.pod.generation };
        let start_time = Some(self.started);
        let phase = Name::new_static(self.phase().name());
        let status = PodStatus {
            observed_generation,
            phase,
            reason,
            message,
            start_time,
            ..recipe.pod.status.clone()
        };
        if matches!(self.verdict(), Some(Verdict::Rejected(_))) && recipe.pod.status.start_time.is_none() {
            // All in one write, or the next agent would take it for admitted.
            return if self.has_stopped { status } else { recipe.pod.status.clone() };
        }
        let of_node: Vec<String> = recipe.site.options.addresses.iter().map(ToString::to_string).collect();
        let ips = |addresses: &[String]| addresses.iter().map(|ip| Ip { ip: ip.clone() }).collect();
        let of_roles = |roles: &[Role]| -> Vec<ContainerStatus> {
            self.containers
                .iter()
                .filter(|own| roles.contains(&own.role))
                .map(|own| self.container_status(recipe, own))
                .collect()
        };
        let by_name = |mut all: Vec<ContainerStatus>| {
            all.sort_by(|a, b| a.name.cmp(&b.name));
            all
        };
        PodStatus {
            conditions: self.conditions(recipe, now),
            host_ip: of_node.first().cloned().unwrap_or_default(),
            host_ips: ips(&of_node),
            pod_ip: recipe.addresses.first().cloned().unwrap_or_default(),
            pod_ips: ips(recipe.addresses),
            init_container_statuses: of_roles(&[Role::Init, Role::Sidecar]),
            container_statuses: by_name(of_roles(&[Role::Main])),
            ephemeral_container_statuses: by_name(of_roles(&[Role::Ephemeral])),
            ..status
        }
    }

    fn container_status(&self, recipe: Recipe<'_>, container: &Container) -> ContainerStatus {
        let usual =
            if recipe.pod.spec.init_containers.is_empty() { "ContainerCreating" } else { "PodInitializing" };
        let mut status = container.status(recipe, self.ending.is_some(), usual);
        // One whose turn had come will not have it now.
        let was_due = container.role == Role::Main && self.incomplete().next().is_none();
        if self.has_stopped && status.state.waiting.is_some() && was_due {
            status.state =
                State { terminated: Some(End::unknown("terminated").status()), ..State::default() };
        }
        // As when an init container runs again after a reboot.
        let sealed = (recipe.pod.status.of_container(&container.spec.name))
            .filter(|old| container.is_sealed(old, recipe.pod.spec.restart_policy));
        sealed.filter(|_| status.state.terminated.is_none()).cloned().unwrap_or(status)
    }

    fn conditions(&self, recipe: Recipe<'_>, now: Time) -> Vec<PodCondition> {
        let (all, generation) = (recipe.pod.status.conditions.clone(), recipe.pod.generation);
        let mut conditions = Conditions { all, now: now.whole_seconds(), generation };
        let (phase, completed) = (self.phase(), Condition::new("PodCompleted", ""));
        let lasting = self.containers.iter().filter(|own| matches!(own.role, Role::Sidecar | Role::Main));
        let unready = match phase {
            Phase::Succeeded => Some(completed.clone()),
            Phase::Failed => Some(Condition::new("PodFailed", "")),
            _ => lacking("ContainersNotReady", "unready", lasting.filter(|own| !own.is_ready())),
        };
        conditions.set("PodReadyToStartContainers", self.sandboxes.ready().is_some(), Condition::default());
        match lacking("ContainersNotInitialized", "incomplete", self.incomplete()) {
            None if phase == Phase::Succeeded => conditions.set("Initialized", true, completed),
            why_not => conditions.set_unless("Initialized", why_not),
        }
        conditions.set_unless("Ready", unready.clone().or_else(|| self.closed_gates()));
        conditions.set_unless("ContainersReady", unready);
        conditions.set_unless("PodScheduled", None);
        conditions.raise(RESIZE_PENDING, self.resize_hold.clone().filter(|_| !self.has_stopped));
        conditions.raise(RESIZING, self.resizing(recipe));
        if let Some(Verdict::Evicted(message)) = self.verdict() {
            conditions.set(
                DISRUPTION_TARGET,
                true,
                Condition::new(well_known::TERMINATION_BY_KUBELET, message),
            );
        }
        conditions.all
    }

    fn closed_gates(&self) -> Option<Condition> {
        let pod = &self.brief.pod;
        let why_closed = |kind: &Name| match pod.status.condition(kind) {
            None => Some(format!("corresponding condition of pod readiness gate {kind:?} does not exist.")),
            Some(own) if own.status == "True" => None,
            Some(own) => {
                Some(format!("the status of pod readiness gate {kind:?} is not \"True\", but {}", own.status))
            }
        };
        let closed: Vec<String> =
            pod.spec.readiness_gates.iter().filter_map(|own| why_closed(&own.condition_type)).collect();
        (!closed.is_empty()).then(|| Condition::new("ReadinessGatesNotReady", closed.join(", ")))
    }
}
