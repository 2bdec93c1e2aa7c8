//! One run of a container: one container of the runtime.

use std::time::Duration;

use holdfast_model::{Name, Time, backoff};

use crate::agent::limits::Limits;
use crate::agent::protocol::FoundContainer;
use crate::agent::recipe::{IMAGE, STREAK};
use crate::agent::status::{ContainerStatus, Terminated};
use crate::cri;

pub(super) const FIRST_BACK_OFF: Duration = Duration::from_secs(10);
pub(super) const LONGEST_BACK_OFF: Duration = Duration::from_secs(5 * 60);
/// A run as long as this ends a streak of restarts.
const STEADY: Duration = Duration::from_secs(10 * 60);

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

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Stage {
    #[default]
    Created,
    Running,
    /// The runtime has lost track of it.
    Unknown,
    Ended(End),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct End {
    pub(super) exit_code: i32,
    reason: Name,
    message: Name,
    at: Option<Time>,
}

impl End {
    /// In the kubelet's words, for a container that is not there when its pod is `what`.
    pub(super) fn unknown(what: &str) -> Self {
        let message = format!("The container could not be located when the pod was {what}").into();
        Self { exit_code: 137, reason: "ContainerStatusUnknown".into(), message, at: None }
    }

    pub(super) fn status(&self) -> Terminated {
        let Self { exit_code, reason, message, at } = self.clone();
        Terminated {
            exit_code,
            reason,
            message,
            finished_at: at.map(Time::whole_seconds),
            ..Terminated::default()
        }
    }
}

fn time(nanoseconds: i64) -> Option<Time> {
    (nanoseconds > 0).then_some(Time::from_millis(nanoseconds / 1_000_000))
}

fn bare(container_id: &str) -> String {
    container_id.split_once("://").map_or(container_id, |(_, id)| id).to_owned()
}

impl Run {
    pub(super) fn found(FoundContainer { sandbox, status, last_words }: &FoundContainer, now: Time) -> Self {
        let stage = match status.state {
            cri::CONTAINER_CREATED => Stage::Created,
            cri::CONTAINER_RUNNING => Stage::Running,
            cri::CONTAINER_EXITED => {
                let parts = [status.message.as_str(), last_words].into_iter().filter(|own| !own.is_empty());
                let message = parts.collect::<Vec<_>>().join(": ").into();
                let (exit_code, reason) = (status.exit_code, status.reason.as_str().into());
                Stage::Ended(End { exit_code, reason, message, at: time(status.finished_at) })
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
            streak: status.annotations.get(STREAK).and_then(|own| own.parse().ok()).unwrap_or(0),
        }
    }

    /// The latest run that a status tells of, and the one before.
    pub(super) fn recalled(status: &ContainerStatus, now: Time) -> [Option<Self>; 2] {
        let run = |id: &str, attempt, stage, started: Option<Time>, since: Option<Time>| {
            // The API has rounded the time down.
            let since = since.map_or(now, |own| now.min(own + Duration::from_secs(1)));
            let (image, image_id) = (status.image.clone(), status.image_id.clone());
            Self { id: bare(id), attempt, stage, since, started, image, image_id, ..Self::default() }
        };
        let ended = |end: &Option<Terminated>, attempt| {
            let Terminated { exit_code, reason, message, started_at, finished_at: at, container_id } =
                end.clone()?;
            Some(run(
                &container_id,
                attempt,
                Stage::Ended(End { exit_code, reason, message, at }),
                started_at,
                at,
            ))
        };
        let (count, state) = (status.restart_count, &status.state);
        let running = (state.running.as_ref())
            .map(|own| run(&status.container_id, count, Stage::Running, own.started_at, own.started_at));
        let before = ended(&status.last_state.terminated, count.saturating_sub(1));
        match running.or(ended(&state.terminated, count)) {
            Some(latest) => [Some(latest), before],
            // It waits for its next run, or that run has been created.
            None => {
                let is_last = |own: &Self| own.id == bare(&status.container_id);
                [before.map(|own| if is_last(&own) { Self { attempt: count, ..own } } else { own }), None]
            }
        }
    }

    /// It is gone from the runtime.
    pub(super) fn lose(&mut self, now: Time) {
        if self.end().is_none() {
            (self.stage, self.since) = (Stage::Ended(End::unknown("terminated")), now);
        }
    }

    pub(super) fn end(&self) -> Option<&End> {
        if let Stage::Ended(end) = &self.stage { Some(end) } else { None }
    }

    pub(super) fn is_alive(&self) -> bool {
        matches!(self.stage, Stage::Running | Stage::Unknown)
    }

    /// How many restarts in a row have led to it, unless it has since run for long enough.
    pub(super) fn streak(&self) -> u32 {
        let lasted = self.end().and_then(|end| Some(end.at?.since(self.started?))).unwrap_or_default();
        if lasted >= STEADY { 0 } else { self.streak }
    }

    /// The first restart comes at once.
    pub(super) fn back_off(&self) -> Duration {
        match self.streak() {
            0 => Duration::ZERO,
            streak => backoff(streak, FIRST_BACK_OFF, LONGEST_BACK_OFF),
        }
    }

    /// As the API has it.
    pub(super) fn full_id(&self, runtime: &str) -> String {
        format!("{runtime}://{}", self.id)
    }

    pub(super) fn terminated(&self, runtime: &str) -> Option<Terminated> {
        let started_at = self.started.map(Time::whole_seconds);
        Some(Terminated { started_at, container_id: self.full_id(runtime), ..self.end()?.status() })
    }
}
