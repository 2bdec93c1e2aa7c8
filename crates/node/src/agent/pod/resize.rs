//! Brings one run to the size that the node has granted, in place.

use std::time::Duration;

use holdfast_model::{Resource, ResourceRequirements};

use crate::agent::config::PodConfig;
use crate::agent::context::{CallSlot, Context};
use crate::agent::limits::Limits;
use crate::agent::protocol::{EventReason, Outcome, Reply, RuntimeCall};
use crate::cri;

const RETRY: Duration = Duration::from_secs(10);

/// Resizes one run of a container in place.
#[derive(Default)]
pub(super) struct Resizer {
    /// The resources that the run has.
    pub(super) applied: ResourceRequirements,
    pub(super) error: Option<String>,
    /// The limits that the runtime reports. An update can land late, or just before an agent dies.
    reported: Option<Limits>,
    /// The limits that it reported before the last update. They are ignored until it reports others.
    overruled: Option<Limits>,
    /// The memory limit that it has just been found to fit under.
    fits_under: Option<i64>,
    slot: CallSlot<Step>,
}

/// What the call in progress is for.
enum Step {
    MemoryUsage(i64),
    Update(ResourceRequirements),
}

impl Resizer {
    pub(super) fn new(applied: ResourceRequirements) -> Self {
        Self { applied, ..Self::default() }
    }

    pub(super) fn set_reported(&mut self, reported: Option<Limits>) {
        if reported != self.overruled {
            (self.reported, self.overruled) = (reported, None);
        }
    }

    pub(super) fn is_due(&self, config: PodConfig<'_>, name: &str) -> bool {
        self.applied != config.size_of(name)
            || self.reported.is_some_and(|limits| limits != config.limits(name))
    }

    /// Whether the change is to a resource whose `resizePolicy` is `RestartContainer`.
    pub(super) fn needs_restart(&self, config: PodConfig<'_>, name: &str) -> bool {
        let of =
            |size: &ResourceRequirements, kind: &Resource| (size.requests.get(kind), size.limits.get(kind));
        let Some(spec) = config.granted.containers.iter().find(|spec| spec.name == name) else {
            return false;
        };
        spec.restarts_on.iter().any(|resource| of(&spec.resources, resource) != of(&self.applied, resource))
    }

    /// Returns whether the runtime may have changed.
    pub(super) fn receive(&mut self, context: &mut Context<'_>, name: &str) -> bool {
        let Some((step, outcome)) = self.slot.receive(context) else { return false };
        let was_update = matches!(step, Step::Update(_));
        self.take(context, name, step, outcome);
        was_update
    }

    fn take(&mut self, context: &mut Context<'_>, name: &str, step: Step, outcome: Outcome) {
        let why = match (step, outcome) {
            (Step::MemoryUsage(limit), Ok(Reply::Usage(all))) => {
                let refusal = "cannot decrease memory limits";
                match all.first().and_then(|stats| stats.memory.as_ref()).map(|memory| memory.reading.value) {
                    Some(used) if used < limit.unsigned_abs() => return self.fits_under = Some(limit),
                    Some(_) => format!("{refusal}: container {name} uses more than {limit} bytes"),
                    None => format!("{refusal}: the use of container {name} is not known"),
                }
            }
            (Step::Update(size), Ok(_)) => {
                return *self = Self { overruled: self.reported.or(self.overruled), ..Self::new(size) };
            }
            (_, other) => format!("cannot resize container {name}: {}", other.err().unwrap_or_default()),
        };
        context.emit(EventReason::ResizeError, why.clone());
        self.error = Some(why);
        self.slot.wait_until(context.now + RETRY);
    }

    pub(super) fn step(&mut self, context: &mut Context<'_>, config: PodConfig<'_>, name: &str, id: &str) {
        let fits_under = self.fits_under.take();
        if !self.slot.is_free(context) {
            return;
        }
        let old = self.reported.unwrap_or(Limits::of_container(&self.applied, config.granted));
        // The kernel would kill a container that uses more than its new limit.
        let lower = config.limits(name).memory.filter(|new| old.memory.is_none_or(|old| *new < old));
        if let Some(lower) = lower.filter(|lower| fits_under != Some(*lower)) {
            let call = RuntimeCall::Usage(Some(id.to_owned()));
            return self.slot.send(context, Step::MemoryUsage(lower), call);
        }
        let update = cri::UpdateContainer { id: id.to_owned(), resources: config.resources(name) };
        self.slot.send(context, Step::Update(config.size_of(name)), RuntimeCall::Update(update.into()));
    }

    pub(super) fn end(&mut self, context: &mut Context<'_>) {
        self.slot.abandon(context);
    }
}
