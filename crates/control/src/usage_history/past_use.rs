//! What a container's history says of the limits that it is safe under.

use holdfast_model::vertical::{Checkpoint, SIZED, TargetRef, VerticalAutoscaler};
use holdfast_model::{Amount, Name, Resource, Resources, Store, Uid};

use super::{ContainerHistory, HOURS_KEPT, Peaks, checkpoint_key};

/// A shorter history may have seen nothing but a weekend.
const MIN_HOURS: usize = 3 * 24 + 1;
const HEADROOM_PERCENT: Amount = 20;
/// The margin that a memory target always has.
const RECENT_HEADROOM_PERCENT: Amount = 10;

/// The peaks of one container's use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PastUse {
    /// `None` while the history is too short.
    all_time: Option<Peaks>,
    /// The template's limits at the time when the history was gathered.
    template_limits: Option<Peaks>,
    /// The memory peak of the last eight days.
    recent_memory: Amount,
}

impl PastUse {
    pub(crate) fn of(history: &ContainerHistory) -> Self {
        Self {
            all_time: history.has_sampled_hours(MIN_HOURS).then_some(history.all_time),
            template_limits: history.template_limits,
            recent_memory: history.peak(&Resource::Memory, HOURS_KEPT).unwrap_or(0),
        }
    }

    /// Reads the past use from the container's checkpoint.
    pub(crate) fn stored(store: &Store, autoscaler: &VerticalAutoscaler, container: &Name) -> Option<Self> {
        let history = stored_history(store.get::<Checkpoint>(&checkpoint_key(autoscaler, container))?)?;
        let target = autoscaler.target.as_ref()?.to_string();
        let subject = history.subject.as_ref()?;
        (subject.autoscaler == autoscaler.meta.uid && subject.target == target).then(|| Self::of(&history))
    }

    /// A limit under which the whole history would have run with room to spare. It says nothing of a template
    /// whose limits have been raised since.
    pub(crate) fn safe_limit(&self, resource: &Resource, template_limits: &Resources) -> Option<Amount> {
        if self.template_limits.is_some_and(|old| old.are_below(template_limits)) {
            return None;
        }
        Some(with_headroom(self.all_time?.of(resource)?, HEADROOM_PERCENT))
    }

    /// Throttling shows only in the metrics, so without them no CPU limit is known to be safe.
    pub(crate) fn without_cpu(self) -> Self {
        Self { all_time: self.all_time.map(|Peaks(_, memory)| Peaks(None, memory)), ..self }
    }

    pub(crate) fn recent_memory_limit(&self) -> Amount {
        with_headroom(self.recent_memory, RECENT_HEADROOM_PERCENT)
    }
}

/// The limits that holdfast may have lowered below the template's in a workload's pods.
pub(crate) struct LoweredLimits {
    pub(crate) target: TargetRef,
    pub(crate) workload: Uid,
    pub(crate) resources: Vec<Resource>,
}

impl LoweredLimits {
    /// `None` if there are none.
    pub(crate) fn stored(checkpoint: &Checkpoint) -> Option<Self> {
        // Most have none, and parsing the history takes far longer than this.
        let exact = checkpoint.saved.as_ref().ok()?.exact.as_ref()?;
        if exact.contains(r#""lowersLimits":[false,false]"#) {
            return None;
        }
        let history = stored_history(checkpoint)?;
        let lowered = SIZED.into_iter().zip(history.lowers_limits).filter(|(_, is_lowered)| *is_lowered);
        let subject = history.subject?;
        let (kind, name) = subject.target.split_once('/')?;
        Some(Self {
            target: TargetRef { kind: kind.into(), name: name.into() },
            workload: subject.workload?,
            resources: lowered.map(|(resource, _)| resource).collect(),
        })
    }
}

/// Whether the checkpoint names this target, or is not ours. It does not parse the history, which takes far longer.
pub(crate) fn is_history_of(checkpoint: &Checkpoint, target: &TargetRef) -> bool {
    let exact = checkpoint.saved.as_ref().ok().and_then(|saved| saved.exact.as_ref());
    exact.is_none_or(|exact| exact.contains(&format!("\"{target}\"")))
}

fn stored_history(checkpoint: &Checkpoint) -> Option<ContainerHistory> {
    let saved = checkpoint.saved.as_ref().ok()?;
    ContainerHistory::load(saved, saved.updated?).ok()
}

fn with_headroom(amount: Amount, percent: Amount) -> Amount {
    amount + amount * percent / 100
}
