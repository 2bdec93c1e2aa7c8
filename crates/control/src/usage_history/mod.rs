//! The history of a container's use, and its checkpoint. The recommender writes it, and sizing reads it.

mod checkpoint;
mod histogram;
mod past_use;

use std::collections::BTreeMap;
use std::time::Duration;

use holdfast_model::vertical::{SIZED, Sample, VerticalAutoscaler};
use holdfast_model::{Amount, Key, Map, Resource, Resources, Time, Uid};
use serde::{Deserialize, Serialize};

use self::histogram::Histogram;
pub(crate) use self::past_use::{LoweredLimits, PastUse, is_history_of};

pub(crate) const HOUR: Duration = Duration::from_secs(3600);
pub(crate) const DAY: Duration = Duration::from_secs(24 * 3600);
/// Eight days, so that last week's peak is still there when it comes round again.
pub(crate) const HOURS_KEPT: usize = 8 * 24;
/// A day and the hour that is under way.
pub(crate) const HOURS_OF_A_DAY: usize = 25;
/// After a longer gap in the samples, nothing shrinks for as long again: an hour at least, a day at most.
const MAX_GAP: Duration = Duration::from_secs(30 * 60);
const CPU_WEIGHT: f64 = 0.1;
const MIN_OOM_BUMP: Amount = 100 << 20;

/// The past use of one container over all pods of a workload, like upstream's `AggregateContainerState`.
#[derive(Clone, Debug, Default)]
pub(crate) struct ContainerHistory {
    pub(crate) cpu: Histogram,
    /// The peaks of the windows that have closed.
    pub(crate) closed_memory: Histogram,
    /// By pod.
    pub(crate) windows: Map<Key, MemoryWindow>,
    pub(crate) first_sample: Option<Time>,
    pub(crate) last_sample: Option<Time>,
    pub(crate) samples: u64,
    /// By hours since 1970. Only hours with data count, so an outage makes nothing old.
    pub(crate) hours: BTreeMap<i64, Peaks>,
    /// The highest need ever seen. Unlike `hours`, it never expires.
    pub(crate) all_time: Peaks,
    /// The limits that its template last had.
    pub(crate) template_limits: Option<Peaks>,
    /// In the order of `SIZED`, whether a pod may have a limit that we have lowered.
    pub(crate) lowers_limits: [bool; 2],
    /// `None` if the checkpoint was written by stock, or did not record a subject.
    pub(crate) subject: Option<Subject>,
    /// In how many rounds there were new samples.
    pub(crate) rounds: u32,
    pub(crate) last_oom: Option<Time>,
    /// Nothing shrinks before this.
    pub(crate) steady_at: Time,
    /// The standing target knows more than the history until this time, and so does not fall.
    pub(crate) imported_until: Time,
    /// When the workload last had no pods. Time without pods does not count as a gap in the samples.
    pub(crate) idle_at: Option<Time>,
    pub(crate) is_backfilled: bool,
}

/// The highest CPU and memory use of a period. An hour with only an OOM kill has no CPU value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Peaks(pub(crate) Option<u64>, pub(crate) u64);

impl Peaks {
    pub(crate) fn of(self, resource: &Resource) -> Option<Amount> {
        (if *resource == Resource::Cpu { self.0 } else { Some(self.1) }).map(Amount::from)
    }

    pub(crate) fn are_below(self, amounts: &Resources) -> bool {
        SIZED.iter().any(|resource| self.of(resource) < amounts.get(resource))
    }

    pub(crate) fn raise_to(&mut self, Self(cpu, memory): Self) {
        *self = Self(self.0.max(cpu), self.1.max(memory));
    }
}

/// The autoscaler and workload that a history belongs to. It has UIDs because names are reused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Subject {
    pub(crate) autoscaler: Uid,
    /// As `Kind/name`.
    pub(crate) target: String,
    /// `None` for a kind that is not in view.
    pub(crate) workload: Option<Uid>,
}

impl Subject {
    /// Either the autoscaler or its workload may have been made again, but not both.
    pub(crate) fn is_continued_by(&self, later: &Self) -> bool {
        let is_same_workload = self.workload.is_some() && self.workload == later.workload;
        self.target == later.target && (self.autoscaler == later.autoscaler || is_same_workload)
    }
}

/// One pod's memory peak of the day, as stock counts it.
#[derive(Clone, Debug)]
pub(crate) struct MemoryWindow {
    end: Time,
    measured: Amount,
    /// With what OOM kills add.
    peak: Amount,
    last_sample: Option<Time>,
}

pub(crate) fn checkpoint_key(autoscaler: &VerticalAutoscaler, container: &str) -> Key {
    autoscaler.meta.key.sibling(&[autoscaler.meta.name(), "-", container].concat())
}

fn hour_of(time: Time) -> i64 {
    time.millis().div_euclid(HOUR.as_millis() as i64)
}

impl ContainerHistory {
    /// Returns whether the sample was new.
    pub(crate) fn add(&mut self, sample: &Sample) -> bool {
        self.add_all(&[sample])
    }

    /// Returns whether any was new.
    pub(crate) fn add_all(&mut self, samples: &[&Sample]) -> bool {
        let mut has_new_samples = false;
        for alike in samples.chunk_by(|a, b| (a.at, a.cpu, a.memory) == (b.at, b.cpu, b.memory)) {
            if let new @ 1.. = alike.iter().filter(|sample| self.add_to_window(sample)).count() {
                self.record(alike[0], new);
                has_new_samples = true;
            }
        }
        has_new_samples
    }

    fn add_to_window(&mut self, Sample { pod, at, memory, .. }: &Sample) -> bool {
        let window = self.window(pod, *at);
        if window.last_sample >= Some(*at) {
            return false;
        }
        window.last_sample = Some(*at);
        window.measured = window.measured.max(*memory);
        window.peak = window.peak.max(*memory);
        true
    }

    fn record(&mut self, Sample { at, cpu, memory, .. }: &Sample, times: usize) {
        self.cpu.add(&Resource::Cpu, *cpu, CPU_WEIGHT, *at, times);
        self.raise(hour_of(*at), Peaks(Some(*cpu as u64), *memory as u64));
        let gap = self.last_sample.map(|last| at.since(last.max(self.idle_at.unwrap_or(last))));
        if let Some(gap) = gap.filter(|gap| *gap > MAX_GAP) {
            self.steady_at = self.steady_at.max(*at + gap.clamp(HOUR, DAY));
        }
        self.samples = self.samples.saturating_add(times as u64);
        self.first_sample = Some(self.first_sample.map_or(*at, |first| first.min(*at)));
        self.last_sample = self.last_sample.max(Some(*at));
    }

    /// The container needed more than `had`, and nobody knows how much more.
    pub(crate) fn add_oom(&mut self, pod: &Key, had: Amount, at: Time) {
        let window = self.window(pod, at);
        let used = had.max(window.measured);
        let needed = (used + MIN_OOM_BUMP).max(used * 6 / 5);
        window.peak = window.peak.max(needed);
        self.raise(hour_of(at), Peaks(None, needed as u64));
        self.last_oom = self.last_oom.max(Some(at));
    }

    pub(crate) fn raise(&mut self, hour: i64, peaks: Peaks) {
        self.hours.entry(hour).or_default().raise_to(peaks);
        self.all_time.raise_to(peaks);
        if self.hours.len() > HOURS_KEPT {
            self.hours.pop_first();
        }
        debug_assert!(self.hours.len() <= HOURS_KEPT);
    }

    fn window(&mut self, pod: &Key, at: Time) -> &mut MemoryWindow {
        let open = || MemoryWindow { end: at + DAY, measured: 0, peak: 0, last_sample: None };
        let index =
            self.windows.get_index_of(pod).unwrap_or_else(|| self.windows.insert_full(pod.clone(), open()).0);
        let window = &mut self.windows[index];
        if at >= window.end {
            self.closed_memory.add(&Resource::Memory, window.peak, 1.0, window.end, 1);
            let days = at.since(window.end).as_secs() / DAY.as_secs() + 1;
            (window.end, window.measured, window.peak) = (window.end + DAY * days as u32, 0, 0);
        }
        window
    }

    pub(crate) fn close_windows(&mut self, is_live: impl Fn(&Key) -> bool) {
        for (_, window) in self.windows.extract_if(.., |pod, _| !is_live(pod)) {
            self.closed_memory.add(&Resource::Memory, window.peak, 1.0, window.end, 1);
        }
    }

    /// With the peaks of the windows that are still open.
    pub(crate) fn memory(&self) -> Histogram {
        let mut memory = self.closed_memory.clone();
        self.windows
            .values()
            .for_each(|window| memory.add(&Resource::Memory, window.peak, 1.0, window.end, 1));
        memory
    }

    /// The highest use in the last `hours` that have data.
    pub(crate) fn peak(&self, resource: &Resource, hours: usize) -> Option<Amount> {
        self.hours.values().rev().filter_map(|peaks| peaks.of(resource)).take(hours).max()
    }

    /// Whether the history covers less than a day, and so may lack the daily peak.
    pub(crate) fn is_thin(&self) -> bool {
        !self.has_sampled_hours(HOURS_OF_A_DAY)
    }

    pub(crate) fn has_sampled_hours(&self, hours: usize) -> bool {
        self.hours.values().filter(|peaks| peaks.0.is_some()).take(hours).count() == hours
    }

    /// Keeps only the memory peaks, because the history may belong to an earlier workload of the same name.
    pub(crate) fn distrust(&mut self) {
        self.hours.values_mut().for_each(|peaks| peaks.0 = None);
        self.rounds = 0;
    }

    /// An owner who raises a limit expects more use than the history shows.
    pub(crate) fn note_template(&mut self, limits: &Resources) {
        if self.template_limits.is_some_and(|old| old.are_below(limits)) {
            self.hours.values_mut().for_each(|peaks| peaks.0 = None);
        }
        let [cpu, memory] = SIZED.map(|resource| limits.amount(&resource) as u64);
        self.template_limits = (cpu > 0 && memory > 0).then_some(Peaks(Some(cpu), memory));
    }

    pub(crate) fn is_just_after_gap(&self) -> bool {
        self.last_sample < Some(self.steady_at)
    }

    /// Merges another history of the same container. The two may overlap, so samples are not added up.
    pub(crate) fn merge(&mut self, mut other: Self) {
        let subject = self.subject.take().or(other.subject.take());
        if other.samples >= self.samples {
            std::mem::swap(self, &mut other);
            self.windows = std::mem::take(&mut other.windows);
        }
        other.hours.into_iter().for_each(|(hour, peaks)| self.raise(hour, peaks));
        self.subject = subject;
        self.template_limits = self.template_limits.or(other.template_limits);
        self.lowers_limits = [0, 1].map(|index| self.lowers_limits[index] || other.lowers_limits[index]);
        self.all_time.raise_to(other.all_time);
        self.last_sample = self.last_sample.max(other.last_sample);
        self.last_oom = self.last_oom.max(other.last_oom);
        self.steady_at = self.steady_at.max(other.steady_at);
        self.imported_until = self.imported_until.max(other.imported_until);
        self.rounds = self.rounds.max(other.rounds);
        self.is_backfilled |= other.is_backfilled;
    }
}
