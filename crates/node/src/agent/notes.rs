//! The agent's Events, under the kubelet's reasons.

use std::time::Duration;

use holdfast_model::{Map, Reference, Time, digest};

/// What repeats sooner than this is only counted.
const QUIET: Duration = Duration::from_secs(30);
/// For each object, so that messages that differ each time take no more and more memory.
const REMEMBERED: usize = 32;
/// As in the kubelet, an object has a burst of Events, and then earns them back one by one.
const BURST: u32 = 25;
const EARNED_IN: Duration = Duration::from_secs(10);

/// Its name is the reason of the Event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Happening {
    Pulling,
    Pulled,
    Created,
    Started,
    Killing,
    SandboxChanged,
    ResizeCompleted,
    BackOff,
    Failed,
    FailedMount,
    FailedCreatePodContainer,
    FailedCreatePodSandBox,
    FailedKillPod,
    FailedPostStartHook,
    FailedPreStopHook,
    FailedToRetrieveImagePullSecret,
    FailedCleanUp,
    MissingClusterDNS,
    Unhealthy,
    Evicted,
    DeadlineExceeded,
    Rejected,
    ResizeDeferred,
    ResizeInfeasible,
    ResizeError,
    EvictionThresholdMet,
}

impl Happening {
    pub fn is_warning(self) -> bool {
        use Happening::*;
        !matches!(self, Pulling | Pulled | Created | Started | Killing | SandboxChanged | ResizeCompleted)
    }
}

/// An Event. Losing one changes no decision.
#[derive(Clone, Debug)]
pub struct Note {
    pub about: Reference,
    pub happening: Happening,
    pub message: String,
    /// The same for each repeat.
    pub series: u64,
    pub count: u32,
    pub first: Time,
}

#[derive(Default)]
pub(super) struct Notebook {
    /// The least recent comes first.
    series: Map<u64, Series>,
    /// When the whole burst will have been earned back.
    rested_at: Time,
}

struct Series {
    count: u32,
    first: Time,
    sent: Option<Time>,
}

impl Notebook {
    pub(super) fn note(&mut self, now: Time, about: Reference, detail: (Happening, String)) -> Option<Note> {
        let (happening, message) = detail;
        let key = digest(format!("{happening:?}{message}").as_bytes());
        let mut series =
            self.series.shift_remove(&key).unwrap_or(Series { count: 0, first: now, sent: None });
        series.count = series.count.saturating_add(1);
        let is_due = series.sent.is_none_or(|sent| now >= sent + QUIET)
            && self.rested_at.since(now) < BURST * EARNED_IN;
        if is_due {
            (series.sent, self.rested_at) = (Some(now), self.rested_at.max(now) + EARNED_IN);
        }
        let Series { count, first, .. } = series;
        if self.series.len() == REMEMBERED {
            self.series.shift_remove_index(0);
        }
        self.series.insert(key, series);
        let series = key ^ digest(format!("{}{}", about.uid, first.millis()).as_bytes());
        is_due.then_some(Note { about, happening, message, series, count, first })
    }
}
