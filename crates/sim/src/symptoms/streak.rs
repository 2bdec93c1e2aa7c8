//! Tells a thing that is done again and again to no effect from work that is getting somewhere.

use std::time::Duration;

use holdfast_model::{Time, format_duration};

/// What happens within this time is one round.
const ONE_ROUND: Duration = Duration::from_secs(1);
/// The futile rounds that make a loop, provided that it is still going at the end.
const TO_REPORT: u32 = 3;
/// After this many futile rounds the run ends, though chance might yet break the loop.
const TO_GIVE_UP: u32 = 12;

/// One occurrence of the repeated event.
#[derive(Clone, Copy)]
pub(super) struct Occurrence {
    pub(super) at: Time,
    /// What the actor is bringing down. A new low is progress.
    pub(super) level: usize,
    /// When its victim was made. To undo what is older than the streak is no repetition.
    pub(super) made: Time,
}

/// The repetitions of one event.
#[derive(Default)]
pub(super) struct Streak {
    began: Time,
    /// The latest round.
    last: Time,
    pub(super) occurrences: usize,
    /// The rounds after the first, and how many of those undid work done during the streak.
    later_rounds: u32,
    futile_rounds: u32,
    longest_gap: Duration,
    lowest: usize,
}

impl Streak {
    pub(super) fn new(Occurrence { at, level, .. }: Occurrence) -> Self {
        Self { began: at, last: at, occurrences: 1, lowest: level, ..Self::default() }
    }

    /// `disturbed_at` is when something from outside last gave the actor a new reason.
    pub(super) fn add(&mut self, occurrence: Occurrence, disturbed_at: Time) {
        let is_explained = disturbed_at > self.last && self.futile_rounds < TO_REPORT;
        if occurrence.level < self.lowest || is_explained {
            *self = Self::new(occurrence);
            return;
        }
        self.occurrences += 1;
        let gap = occurrence.at.since(self.last);
        if gap >= ONE_ROUND {
            self.later_rounds += 1;
            self.futile_rounds += u32::from(occurrence.made >= self.began.whole_seconds());
            (self.last, self.longest_gap) = (occurrence.at, self.longest_gap.max(gap));
        }
    }

    pub(super) fn is_loop_at(&self, now: Time) -> bool {
        // A back-off doubles each gap.
        self.futile_rounds >= TO_REPORT && now.since(self.last) <= self.longest_gap * 3
    }

    /// After `TO_GIVE_UP` futile rounds, a time between the last round's effects and the next round.
    pub(super) fn give_up_at(&self) -> Option<Time> {
        (self.futile_rounds >= TO_GIVE_UP).then(|| self.last + self.mean_gap() * 9 / 10)
    }

    pub(super) fn period(&self) -> String {
        format_duration(Duration::from_secs_f64(self.mean_gap().as_secs_f64().round()))
    }

    fn mean_gap(&self) -> Duration {
        self.last.since(self.began) / self.later_rounds.max(1)
    }
}
