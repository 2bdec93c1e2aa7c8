//! Which pods are themselves short of a resource, so that one pod's need or one minute's spike evicts no other.
//!
//! It is kept in memory only. A restart makes an eviction wait a little longer.

use std::time::Duration;

use holdfast_model::{Amount, Map, Name, Pod, Time, Uid};

use super::metrics::{OveruseSample, UsageBound};

/// A shorter excess is a spike.
const LASTING: Duration = Duration::from_secs(5 * 60);

/// The containers that use more than they request, or all the CPU of their limit.
#[derive(Default)]
pub(crate) struct SustainedOveruse {
    /// By pod. No list is empty.
    streaks: Map<Uid, Vec<Streak>>,
}

/// An unbroken run of samples above one threshold.
struct Streak {
    container: Name,
    bound: UsageBound,
    /// The round that is being recorded has continued it.
    goes_on: bool,
    threshold: Amount,
    since: Time,
    last: Time,
}

impl Streak {
    fn is_of(&self, container: &Name, bound: UsageBound) -> bool {
        self.bound == bound && self.container == *container
    }

    fn has_lasted(&self) -> bool {
        self.since + LASTING <= self.last
    }
}

impl SustainedOveruse {
    /// Records a round's samples. A streak that has lasted long enough is kept for as long as its pod exists.
    pub(super) fn ingest(&mut self, overuse_samples: &[OveruseSample<'_>], is_alive: impl Fn(&Uid) -> bool) {
        for &OveruseSample { pod, sample, bound, threshold } in overuse_samples {
            let (streaks, container) =
                (self.streaks.entry(pod.uid().clone()).or_default(), sample.container.clone());
            let known = streaks.iter().position(|streak| streak.is_of(&container, bound));
            let earlier =
                known.map(|index| streaks.swap_remove(index)).filter(|streak| streak.threshold == threshold);
            let since = earlier.map_or(sample.at, |streak| streak.since);
            streaks.push(Streak { container, bound, goes_on: true, threshold, since, last: sample.at });
        }
        self.streaks.retain(|pod, streaks| {
            streaks.retain_mut(|streak| {
                std::mem::take(&mut streak.goes_on) || (streak.has_lasted() && is_alive(pod))
            });
            !streaks.is_empty()
        });
    }

    pub(crate) fn concerns(&self, pod: &Pod) -> bool {
        self.streaks.contains_key(pod.uid())
    }

    /// Whether the container has been up against the bound for some minutes, at the size that it has now.
    pub(crate) fn has_lasted(&self, pod: &Pod, container: &Name, bound: UsageBound) -> bool {
        let streak =
            self.streaks.get(pod.uid()).into_iter().flatten().find(|streak| streak.is_of(container, bound));
        let present = pod.running_size(container).and_then(|size| bound.threshold(size));
        streak.is_some_and(|streak| streak.has_lasted() && Some(streak.threshold) == present)
    }
}
