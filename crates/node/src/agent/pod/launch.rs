//! Makes and starts the next run of a container, and says why it cannot.

use std::time::Duration;

use holdfast_model::{Time, backoff, format_duration};

use super::run::{FIRST_BACK_OFF, LONGEST_BACK_OFF, Run};
use crate::agent::calls::{Context, Lane};
use crate::agent::notes::Happening;
use crate::agent::protocol::{HostCall, Reply, RuntimeCall, Sandbox};
use crate::agent::recipe::{Order, Recipe, full_name, logins};
use crate::agent::spec::{ContainerSpec, Role};
use crate::agent::status::Waiting;
use crate::agent::support;
use crate::cri;

/// After a failure that is not a pull's.
const RETRY: Duration = Duration::from_secs(10);
/// For this long a failed pull shows as such, and then as a back-off.
const PULL_ERROR_SHOWN: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Launcher {
    lane: Lane<Step>,
    attempt: Option<Attempt>,
    failed_pulls: u32,
    trouble: Option<Waiting>,
    /// What `trouble` turns into, and when.
    sequel: Option<(Time, Waiting)>,
}

enum Step {
    FindImage,
    Pull { has_more_logins: bool },
    Furnish(Box<cri::CreateContainer>),
    Create,
    Start,
}

struct Attempt {
    began: Time,
    progress: Progress,
}

enum Progress {
    Begun,
    /// With how many logins have been tried.
    MustPull(usize),
    HasImage(cri::Image),
    Furnished(Box<cri::CreateContainer>),
}

/// The run that is wanted.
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
    pub(super) fn trouble(&self) -> Option<&Waiting> {
        self.trouble.as_ref()
    }

    /// A call is under way that may yet bring a container to life.
    pub(super) fn is_committed(&self) -> bool {
        matches!(self.lane.purpose(), Some(Step::Create | Step::Start))
    }

    /// Forgets all that it was doing, but for a call that must be waited for.
    pub(super) fn reset(&mut self, context: &mut Context<'_>) {
        if !self.is_committed() {
            self.lane.abandon(context);
            *self = Self::default();
        }
    }

    fn fail(&mut self, context: &mut Context<'_>, reason: &str, message: &str) {
        context.note(Happening::Failed, format!("Error: {message}"));
        (self.attempt, self.trouble, self.sequel) = (None, Some(waiting(reason, message)), None);
        self.lane.rest_until(context.now + RETRY);
    }

    fn fail_pull(&mut self, context: &mut Context<'_>, image: &str, why: &str) {
        context.note(Happening::Failed, format!("Failed to pull image {image:?}: {why}"));
        self.failed_pulls = self.failed_pulls.saturating_add(1);
        let back_off =
            waiting("ImagePullBackOff", &format!("Back-off pulling image {image:?}: ErrImagePull: {why}"));
        (self.attempt, self.trouble) = (None, Some(waiting("ErrImagePull", why)));
        self.sequel = Some((context.now + PULL_ERROR_SHOWN, back_off));
        self.lane.rest_until(context.now + backoff(self.failed_pulls, FIRST_BACK_OFF, LONGEST_BACK_OFF));
    }

    /// Returns whether the runtime may have changed.
    pub(super) fn receive(&mut self, context: &mut Context<'_>, container: &ContainerSpec) -> bool {
        if let Some((_, sequel)) = self.sequel.take_if(|(at, _)| context.is_due(*at)) {
            context.note(Happening::BackOff, format!("Back-off pulling image {:?}", container.image));
            self.trouble = Some(sequel);
        }
        let was_committed = self.is_committed();
        let Some((step, outcome)) = self.lane.receive(context) else { return false };
        let (name, image) = (&container.name, &container.image);
        let policy = container.image_pull_policy.as_str();
        let Attempt { began, progress } =
            self.attempt.get_or_insert(Attempt { began: context.now, progress: Progress::Begun });
        match (step, outcome) {
            (Step::FindImage, Ok(Reply::Image(Some(found)))) => {
                context
                    .note(Happening::Pulled, format!("Container image {image:?} already present on machine"));
                *progress = Progress::HasImage(found);
            }
            (Step::FindImage, Ok(_)) if policy == "Never" => {
                let message = format!("Container image {image:?} is not present with pull policy of Never");
                self.fail(context, "ErrImageNeverPull", &message);
            }
            (Step::FindImage, Ok(_)) => *progress = Progress::MustPull(0),
            (Step::FindImage, Err(why)) => {
                self.fail(context, "ImageInspectError", &format!("Failed to inspect image {image:?}: {why}"));
            }
            (Step::Pull { .. }, Ok(Reply::Image(Some(found)))) => {
                let took = format_duration(context.now.since(*began));
                context.note(Happening::Pulled, format!("Successfully pulled image {image:?} in {took}"));
                (*progress, self.failed_pulls) = (Progress::HasImage(found), 0);
            }
            (Step::Pull { .. }, Ok(_)) => self.fail_pull(context, image, "it is gone again"),
            (Step::Pull { has_more_logins: true }, Err(_)) => self.lane.rest_until(context.now),
            (Step::Pull { .. }, Err(why)) => self.fail_pull(context, image, &why),
            (Step::Furnish(request), Ok(_)) => *progress = Progress::Furnished(request),
            (Step::Furnish(_), Err(why)) => self.fail(context, "CreateContainerConfigError", &why),
            (Step::Create, Err(why)) => self.fail(context, "CreateContainerError", &why),
            (Step::Create, Ok(_)) => {
                context.note(Happening::Created, format!("Created container: {name}"));
                *self = Self::default();
            }
            (Step::Start, Err(why)) => self.fail(context, "RunContainerError", &why),
            (Step::Start, Ok(_)) => {
                context.note(Happening::Started, format!("Started container {name}"));
                *self = Self::default();
            }
        }
        was_committed
    }

    pub(super) fn step(&mut self, context: &mut Context<'_>, recipe: Recipe<'_>, launch: &Launch<'_>) {
        let Launch { container, sandbox, after, .. } = *launch;
        if !self.lane.is_free(context) {
            return;
        }
        if let Some(created) = after.filter(|run| run.end().is_none() && run.sandbox == sandbox.id) {
            let link = recipe.site.options.layout.log_link(recipe.key(), &container.name, &created.id);
            let (id, log) = (created.id.clone(), recipe.log(&container.name, created.attempt));
            return self.lane.send(context, Step::Start, RuntimeCall::Start { id, log, link });
        }
        if let Some(ended) = after.filter(|run| run.end().is_some() && !launch.is_replacement)
            && !context.is_due(ended.since + ended.back_off())
        {
            return self.back_off(context, recipe, container, ended.back_off());
        }
        let image = match full_name(&container.image) {
            Ok(image) => image,
            Err(why) => return self.fail(context, "InvalidImageName", &why),
        };
        let progress =
            if container.image_pull_policy == "Always" { Progress::MustPull(0) } else { Progress::Begun };
        let Attempt { began, progress } =
            self.attempt.get_or_insert(Attempt { began: context.now, progress });
        let began = *began;
        match progress {
            Progress::Begun => self.lane.send(context, Step::FindImage, RuntimeCall::FindImage(image)),
            Progress::MustPull(tried) => {
                let Some(logins) = gather_logins(context, recipe, &image, began) else { return };
                context.note(Happening::Pulling, format!("Pulling image {:?}", container.image));
                let image = cri::ImageSpec { image, user_specified_image: container.image.clone() };
                let (login, sandbox) = (logins.get(*tried).cloned(), recipe.sandbox(sandbox.attempt));
                *tried += 1;
                let step = Step::Pull { has_more_logins: *tried < logins.len() };
                self.lane.send(
                    context,
                    step,
                    RuntimeCall::Pull(cri::PullImage { image, login, sandbox }.into()),
                );
            }
            Progress::HasImage(image) => {
                let Some(gathered) = context.gather(recipe.sources_of_environment(container), began) else {
                    return;
                };
                let restarts =
                    after.filter(|_| !launch.is_replacement).map(|run| run.streak().saturating_add(1));
                let (attempt, streak) = (after.map_or(0, |run| run.attempt + 1), restarts.unwrap_or(0));
                let order = Order { container, image, sandbox, attempt, streak, target: launch.target };
                match support::check_container(launch.role, container)
                    .and_then(|()| recipe.container(&order, &gathered))
                {
                    Ok((furnishing, request)) => {
                        let call = HostCall::Furnish(recipe.uid().clone(), furnishing.into());
                        self.lane.send(context, Step::Furnish(request.into()), call);
                    }
                    Err(why) => self.fail(context, "CreateContainerConfigError", &why),
                }
            }
            Progress::Furnished(request) => {
                let request = std::mem::take(request);
                self.lane.send(context, Step::Create, RuntimeCall::Create(request));
            }
        }
    }

    fn back_off(
        &mut self,
        context: &mut Context<'_>,
        recipe: Recipe<'_>,
        container: &ContainerSpec,
        wait: Duration,
    ) {
        let (name, pod, wait) = (&container.name, recipe.title(), format_duration(wait));
        let message = format!("back-off {wait} restarting failed container={name} pod={pod}");
        let trouble = Some(waiting("CrashLoopBackOff", &message));
        if self.trouble != trouble {
            context.note(
                Happening::BackOff,
                format!("Back-off restarting failed container {name} in pod {pod}"),
            );
            self.trouble = trouble;
        }
    }
}

/// A pull Secret that is missing is passed over, since the image may be public.
fn gather_logins(
    context: &mut Context<'_>,
    recipe: Recipe<'_>,
    image: &str,
    since: Time,
) -> Option<Vec<cri::Login>> {
    let gathered = context.gather(recipe.pull_secrets(), since)?;
    let secrets: Vec<_> = recipe.pull_secrets().iter().map(|own| gathered.get(own).ok().flatten()).collect();
    if secrets.iter().any(Option::is_none) {
        let message =
            "Unable to retrieve some image pull secrets; attempting to pull the image may not succeed.";
        context.note(Happening::FailedToRetrieveImagePullSecret, message);
    }
    Some(secrets.into_iter().flatten().flat_map(|secret| logins(secret, image)).collect())
}
