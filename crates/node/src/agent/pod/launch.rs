//! Makes and starts the next run of a container, and says why it cannot.

use std::mem::take;
use std::time::Duration;

use holdfast_model::{Time, backoff, format_duration};

use super::run::{FIRST_BACK_OFF, MAX_BACK_OFF, Run};
use crate::agent::config::{PodConfig, RunSpec, full_name};
use crate::agent::context::{CallSlot, Context};
use crate::agent::protocol::{EventReason, HostCall, Reply, RuntimeCall, Sandbox};
use crate::agent::spec::{ContainerSpec, Role};
use crate::agent::status::Waiting;
use crate::agent::support;
use crate::cri;

/// The wait after any failure other than a pull's.
const RETRY: Duration = Duration::from_secs(10);
/// For this long a failed pull shows as such, and then as a back-off.
const PULL_ERROR_SHOWN: Duration = Duration::from_secs(5);

const MISSING_SECRETS: &str =
    "Unable to retrieve some image pull secrets; attempting to pull the image may not succeed.";

/// Pulls a container's image, then creates and starts its next run.
#[derive(Default)]
pub(super) struct Launcher {
    slot: CallSlot<Step>,
    attempt: Option<Attempt>,
    failed_pulls: u32,
    wait_reason: Option<Waiting>,
    /// What `wait_reason` turns into, and when.
    next_reason: Option<(Time, Waiting)>,
}

/// What the call in progress is for.
enum Step {
    FindImage,
    Pull { has_more_logins: bool },
    PrepareFiles(Box<cri::CreateContainer>),
    Create,
    Start,
}

/// One try at creating a run.
struct Attempt {
    began: Time,
    progress: Progress,
}

/// How far an `Attempt` has come.
enum Progress {
    Begun,
    /// Holds how many logins have been tried.
    MustPull(usize),
    HasImage(cri::Image),
    FilesPrepared(Box<cri::CreateContainer>),
}

/// The run that a `Launcher` is to start.
pub(super) struct Launch<'a> {
    pub(super) role: Role,
    pub(super) container: &'a ContainerSpec,
    pub(super) sandbox: &'a Sandbox,
    pub(super) after: Option<&'a Run>,
    /// The last run was ended for a change of the spec, so there is no back-off.
    pub(super) is_replacement: bool,
    pub(super) target: Option<&'a str>,
}

fn waiting(reason: &str, message: &str) -> Waiting {
    Waiting { reason: reason.into(), message: message.into() }
}

impl Launcher {
    pub(super) fn wait_reason(&self) -> Option<&Waiting> {
        self.wait_reason.as_ref()
    }

    /// A call is under way that may yet create or start a container.
    pub(super) fn is_committed(&self) -> bool {
        matches!(self.slot.purpose(), Some(Step::Create | Step::Start))
    }

    /// Forgets all that it was doing, but for a call that must be waited for.
    pub(super) fn reset(&mut self, context: &mut Context<'_>) {
        if !self.is_committed() {
            self.slot.abandon(context);
            *self = Self::default();
        }
    }

    fn fail(&mut self, context: &mut Context<'_>, reason: &str, message: &str) {
        context.emit(EventReason::Failed, format!("Error: {message}"));
        (self.attempt, self.wait_reason, self.next_reason) = (None, Some(waiting(reason, message)), None);
        self.slot.wait_until(context.now + RETRY);
    }

    fn fail_pull(&mut self, context: &mut Context<'_>, image: &str, why: &str) {
        context.emit(EventReason::Failed, format!("Failed to pull image {image:?}: {why}"));
        self.failed_pulls = self.failed_pulls.saturating_add(1);
        let message = format!("Back-off pulling image {image:?}: ErrImagePull: {why}");
        (self.attempt, self.wait_reason) = (None, Some(waiting("ErrImagePull", why)));
        self.next_reason = Some((context.now + PULL_ERROR_SHOWN, waiting("ImagePullBackOff", &message)));
        self.slot.wait_until(context.now + backoff(self.failed_pulls, FIRST_BACK_OFF, MAX_BACK_OFF));
    }

    /// Returns whether the runtime may have changed.
    pub(super) fn receive(&mut self, context: &mut Context<'_>, container: &ContainerSpec) -> bool {
        if let Some((_, next_reason)) = self.next_reason.take_if(|(at, _)| context.is_due(*at)) {
            context.emit(EventReason::BackOff, format!("Back-off pulling image {:?}", container.image));
            self.wait_reason = Some(next_reason);
        }
        let was_committed = self.is_committed();
        let Some((step, outcome)) = self.slot.receive(context) else { return false };
        let (name, image) = (&container.name, &container.image);
        let Attempt { began, progress } =
            self.attempt.get_or_insert(Attempt { began: context.now, progress: Progress::Begun });
        match (step, outcome) {
            (Step::FindImage, Ok(Reply::Image(Some(found)))) => {
                let message = format!("Container image {image:?} already present on machine");
                context.emit(EventReason::Pulled, message);
                *progress = Progress::HasImage(found);
            }
            (Step::FindImage, Ok(_)) if container.image_pull_policy == "Never" => {
                let message = format!("Container image {image:?} is not present with pull policy of Never");
                self.fail(context, "ErrImageNeverPull", &message);
            }
            (Step::FindImage, Ok(_)) => *progress = Progress::MustPull(0),
            (Step::FindImage, Err(why)) => {
                self.fail(context, "ImageInspectError", &format!("Failed to inspect image {image:?}: {why}"));
            }
            (Step::Pull { .. }, Ok(Reply::Image(Some(found)))) => {
                let took = format_duration(context.now.since(*began));
                context.emit(EventReason::Pulled, format!("Successfully pulled image {image:?} in {took}"));
                (*progress, self.failed_pulls) = (Progress::HasImage(found), 0);
            }
            (Step::Pull { .. }, Ok(_)) => self.fail_pull(context, image, "it is gone again"),
            (Step::Pull { has_more_logins: true }, Err(_)) => self.slot.wait_until(context.now),
            (Step::Pull { .. }, Err(why)) => self.fail_pull(context, image, &why),
            (Step::PrepareFiles(request), Ok(_)) => *progress = Progress::FilesPrepared(request),
            (Step::PrepareFiles(_), Err(why)) => self.fail(context, "CreateContainerConfigError", &why),
            (Step::Create, Err(why)) => self.fail(context, "CreateContainerError", &why),
            (Step::Create, Ok(_)) => {
                context.emit(EventReason::Created, format!("Created container: {name}"));
                *self = Self::default();
            }
            (Step::Start, Err(why)) => self.fail(context, "RunContainerError", &why),
            (Step::Start, Ok(_)) => {
                context.emit(EventReason::Started, format!("Started container {name}"));
                *self = Self::default();
            }
        }
        was_committed
    }

    pub(super) fn step(&mut self, context: &mut Context<'_>, config: PodConfig<'_>, launch: &Launch<'_>) {
        let Launch { container, sandbox, after, .. } = *launch;
        if !self.slot.is_free(context) {
            return;
        }
        if let Some(created) = after.filter(|run| run.end().is_none() && run.sandbox == sandbox.id) {
            let link = config.layout().log_link(config.key(), &container.name, &created.id);
            let (id, log) = (created.id.clone(), config.log(&container.name, created.attempt));
            return self.slot.send(context, Step::Start, RuntimeCall::Start { id, log, link });
        }
        if let Some(ended) = after.filter(|run| run.end().is_some() && !launch.is_replacement)
            && !context.is_due(ended.since + ended.back_off())
        {
            let (name, pod, wait) = (&container.name, config.title(), format_duration(ended.back_off()));
            let message = format!("back-off {wait} restarting failed container={name} pod={pod}");
            let wait_reason = waiting("CrashLoopBackOff", &message);
            if self.wait_reason.replace(wait_reason.clone()) != Some(wait_reason) {
                let message = format!("Back-off restarting failed container {name} in pod {pod}");
                context.emit(EventReason::BackOff, message);
            }
            return;
        }
        let image = match full_name(&container.image) {
            Ok(image) => image,
            Err(why) => return self.fail(context, "InvalidImageName", &why),
        };
        let always_pulls = container.image_pull_policy == "Always";
        let progress = if always_pulls { Progress::MustPull(0) } else { Progress::Begun };
        let attempt = self.attempt.get_or_insert(Attempt { began: context.now, progress });
        let (began, progress) = (attempt.began, &mut attempt.progress);
        match progress {
            Progress::Begun => self.slot.send(context, Step::FindImage, RuntimeCall::FindImage(image)),
            Progress::MustPull(tried) => {
                let Some(fetched) = context.fetch_all(config.pull_secrets(), began) else { return };
                // A missing pull Secret is passed over, since the image may be public.
                let (logins, is_complete) = config.logins(&image, &fetched);
                if !is_complete {
                    context.emit(EventReason::FailedToRetrieveImagePullSecret, MISSING_SECRETS);
                }
                context.emit(EventReason::Pulling, format!("Pulling image {:?}", container.image));
                let image = cri::ImageSpec { image, user_specified_image: container.image.clone() };
                let (login, sandbox) = (logins.get(*tried).cloned(), config.sandbox(sandbox.attempt));
                *tried += 1;
                let call = RuntimeCall::Pull(cri::PullImage { image, login, sandbox }.into());
                self.slot.send(context, Step::Pull { has_more_logins: *tried < logins.len() }, call);
            }
            Progress::HasImage(image) => {
                let Some(fetched) = context.fetch_all(config.env_sources(container), began) else { return };
                let attempt = after.map_or(0, |run| run.attempt + 1);
                let restarts = after.map_or(0, |run| run.streak().saturating_add(1));
                let streak = if launch.is_replacement { 0 } else { restarts };
                let run = RunSpec { container, image, sandbox, attempt, streak, target: launch.target };
                let checked = support::check_container(launch.role, container);
                match checked.and_then(|()| config.container(&run, &fetched)) {
                    Ok((files, request)) => {
                        let call = HostCall::PrepareFiles(config.uid().clone(), files.into());
                        self.slot.send(context, Step::PrepareFiles(request.into()), call);
                    }
                    Err(why) => self.fail(context, "CreateContainerConfigError", &why),
                }
            }
            Progress::FilesPrepared(request) => {
                self.slot.send(context, Step::Create, RuntimeCall::Create(take(request)))
            }
        }
    }
}
