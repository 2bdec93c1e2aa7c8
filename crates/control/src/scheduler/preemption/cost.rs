//! What a set of victims costs.

use std::time::Duration;

use holdfast_model::{Pod, Time};

/// The harm that a set of victims does. It is compared field by field, in this order, and less is cheaper.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cost {
    /// By how many pods the PodDisruptionBudgets are overdrawn, all together.
    pub(super) violations: usize,
    /// Highest first, so that comparing two lists compares the counts at each priority in turn.
    pub(super) priorities: Vec<i32>,
    /// Victims whose replacement has nowhere to go.
    pub(super) stranded: usize,
    pub(super) running_time: Duration,
}

impl Cost {
    pub(super) fn add(&mut self, other: &Self) {
        self.violations += other.violations;
        other.priorities.iter().for_each(|priority| self.add_victim(*priority, false, Duration::ZERO));
        self.stranded += other.stranded;
        self.running_time = self.running_time.saturating_add(other.running_time);
    }

    pub(super) fn add_victim(&mut self, priority: i32, is_stranded: bool, running_time: Duration) {
        self.priorities.insert(self.priorities.partition_point(|other| *other >= priority), priority);
        self.stranded += usize::from(is_stranded);
        self.running_time = self.running_time.saturating_add(running_time);
    }
}

pub(super) fn running_time(now: Time, pod: &Pod) -> Duration {
    pod.status.started.map_or(Duration::ZERO, |started| now.since(started))
}
