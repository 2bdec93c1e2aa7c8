//! One run of a container: one container of the runtime.

use std::time::Duration;

use holdfast_model::{Time, backoff};

use crate::agent::config::{IMAGE, STREAK};
use crate::agent::limits::Limits;
use crate::agent::protocol::RuntimeContainer;
use crate::agent::status::{ContainerStatus, State, Terminated};
use crate::cri;

pub(super) const FIRST_BACK_OFF: Duration = Duration::from_secs(10);
pub(super) const MAX_BACK_OFF: Duration = Duration::from_secs(5 * 60);
/// A run as long as this ends a streak of restarts.
const BACK_OFF_RESET: Duration = Duration::from_secs(10 * 60);

/// One run of a container, which is one container in the runtime.
#[derive(Clone, Debug, Default)]
pub(super) struct Run {
    pub(super) id: String,
    /// Empty if only the API tells of it.
    pub(super) sandbox: String,
    pub(super) attempt: u32,
    pub(super) stage: Stage,
    /// When it came to this stage, by the agent's clock. The runtime's clock can be set.
    pub(super) since: Time,
    pub(super) started: Option<Time>,
    pub(super) image: String,
    pub(super) image_id: String,
    /// The image as the spec had it then.
    pub(super) asked_image: Option<String>,
    pub(super) limits: Option<Limits>,
    pub(super) streak: u32,
}

/// The state of a `Run`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Stage {
    #[default]
    Created,
    Running,
    /// The runtime has lost track of it.
    Unknown,
    /// Its `finished_at` is not rounded to seconds yet.
    Ended(Terminated),
}

fn time(nanoseconds: i64) -> Option<Time> {
    (nanoseconds > 0).then_some(Time::from_millis(nanoseconds / 1_000_000))
}

fn bare(container_id: &str) -> String {
    container_id.split_once("://").map_or(container_id, |(_, id)| id).to_owned()
}

impl Run {
    pub(super) fn found(container: &RuntimeContainer, now: Time) -> Self {
        let RuntimeContainer { sandbox, status, termination_log } = container;
        let stage = match status.state {
            cri::CONTAINER_CREATED => Stage::Created,
            cri::CONTAINER_RUNNING => Stage::Running,
            cri::CONTAINER_EXITED => {
                let parts =
                    [status.message.as_str(), termination_log].into_iter().filter(|part| !part.is_empty());
                let message = parts.collect::<Vec<_>>().join(": ").into();
                let (exit_code, reason) = (status.exit_code, status.reason.as_str().into());
                let finished_at = time(status.finished_at);
                Stage::Ended(Terminated { exit_code, reason, message, finished_at, ..Terminated::default() })
            }
            _ => Stage::Unknown,
        };
        Self {
            id: status.id.clone(),
            sandbox: sandbox.clone(),
            attempt: status.metadata.attempt,
            stage,
            since: now,
            started: time(status.started_at),
            image: status.image.image.clone(),
            image_id: status.image_ref.clone(),
            asked_image: status.annotations.get(IMAGE).cloned(),
            limits: status.resources.linux.as_ref().map(Limits::from),
            streak: status.annotations.get(STREAK).and_then(|count| count.parse().ok()).unwrap_or(0),
        }
    }

    /// The latest run that a status tells of, and the one before.
    pub(super) fn from_status(status: &ContainerStatus, now: Time) -> [Option<Self>; 2] {
        let run = |id: &str, attempt, stage, started: Option<Time>, since: Option<Time>| {
            // The API has rounded the time down.
            let since = since.map_or(now, |at| now.min(at + Duration::from_secs(1)));
            let (image, image_id) = (status.image.clone(), status.image_id.clone());
            Self { id: bare(id), attempt, stage, since, started, image, image_id, ..Self::default() }
        };
        let ended = |end: &Option<Terminated>, attempt| {
            let end = end.as_ref()?;
            Some(run(&end.container_id, attempt, Stage::Ended(end.clone()), end.started_at, end.finished_at))
        };
        let (count, state) = (status.restart_count, &status.state);
        let running = (state.running.as_ref()).map(|running| {
            run(&status.container_id, count, Stage::Running, running.started_at, running.started_at)
        });
        let before = ended(&status.last_state.terminated, count.saturating_sub(1));
        match running.or(ended(&state.terminated, count)) {
            Some(latest) => [Some(latest), before],
            // It waits for its next run, or that run has been created.
            None => {
                let is_last = |run: &Self| run.id == bare(&status.container_id);
                [before.map(|run| if is_last(&run) { Self { attempt: count, ..run } } else { run }), None]
            }
        }
    }

    /// Marks a run that the runtime no longer has as ended.
    pub(super) fn mark_gone(&mut self, now: Time) {
        if self.end().is_none() {
            (self.stage, self.since) = (Stage::Ended(Terminated::unknown()), now);
        }
    }

    pub(super) fn end(&self) -> Option<&Terminated> {
        if let Stage::Ended(end) = &self.stage { Some(end) } else { None }
    }

    pub(super) fn is_alive(&self) -> bool {
        matches!(self.stage, Stage::Running | Stage::Unknown)
    }

    /// How many restarts in a row have led to it, unless it has since run for long enough.
    pub(super) fn streak(&self) -> u32 {
        let lasted =
            self.end().and_then(|end| Some(end.finished_at?.since(self.started?))).unwrap_or_default();
        if lasted >= BACK_OFF_RESET { 0 } else { self.streak }
    }

    /// The first restart comes at once.
    pub(super) fn back_off(&self) -> Duration {
        let streak = self.streak();
        if streak == 0 { Duration::ZERO } else { backoff(streak, FIRST_BACK_OFF, MAX_BACK_OFF) }
    }

    /// The container's id as the API spells it.
    pub(super) fn full_id(&self, runtime: &str) -> String {
        format!("{runtime}://{}", self.id)
    }

    /// The state that the API shows of a run that has ended. It is empty for any other run.
    pub(super) fn last_state(&self, runtime: &str) -> State {
        let Some(end) = self.end() else { return State::default() };
        let [started_at, finished_at] = [self.started, end.finished_at].map(|at| at.map(Time::whole_seconds));
        let end = Terminated { started_at, finished_at, container_id: self.full_id(runtime), ..end.clone() };
        State { terminated: Some(end), ..State::default() }
    }
}
