//! Random crashes, stops, stalls and partitions of the processes, and the end of all faults.

use std::time::Duration;

use holdfast_model::{Random, Time, random_stream};
use holdfast_protocol::{Input, Output};
use rand::RngExt;

use super::World;
use crate::faults::Faults;

/// The schedule of random faults of the processes.
pub(super) struct ProcessFaults {
    every: Option<Duration>,
    next: Option<Time>,
    calm_from: Option<Time>,
    random: Random,
}

impl ProcessFaults {
    pub(super) fn new(faults: &Faults, began: Time, seed: u64) -> Self {
        let (every, calm_from) = (faults.process_fault_every, faults.until.map(|until| began + until));
        let mut schedule = Self { every, next: None, calm_from, random: random_stream(seed, "mishaps") };
        schedule.plan(began);
        schedule
    }

    pub(super) fn next_time(&self) -> Option<Time> {
        self.next.or(self.calm_from)
    }

    fn plan(&mut self, now: Time) {
        let next = self.every.map(|every| now + self.up_to(2 * every));
        self.next = next.filter(|at| Some(*at) < self.calm_from);
    }

    fn up_to(&mut self, longest: Duration) -> Duration {
        Duration::from_millis(self.random.random_range(0..=longest.as_millis() as u64))
    }
}

impl World<'_> {
    pub(super) fn run_process_faults(&mut self) {
        let now = self.now();
        if self.process_faults.calm_from.take_if(|at| *at <= now).is_some() {
            self.processes.iter_mut().for_each(|process| process.link.faults = Faults::default());
        }
        if self.process_faults.next.is_none_or(|at| now < at) {
            return;
        }
        self.process_faults.plan(now);
        let index = self.process_faults.random.random_range(0..self.processes.len());
        let (kind, until, process) =
            (self.process_faults.random.random_range(0..4), self.fault_end(), &mut self.processes[index]);
        match kind {
            _ if !process.is_answering() => {}
            0 => self.kill(index),
            1 => {
                process.loops.iter_mut().for_each(|loops| loops.handle(now, Input::Stop));
                process.wake_at = Some(now);
            }
            2 => self.stall(index, Output::default()),
            _ => {
                process.cut_off_until = Some(until);
                process.link.cut(now);
                self.cluster.drop_webhook_calls(true);
            }
        }
    }

    pub(super) fn stall(&mut self, index: usize, unsent: Output) {
        self.processes[index].stall = Some((self.fault_end(), unsent));
        self.cluster.drop_webhook_calls(true);
    }

    /// About as often before a Lease would pass as after.
    fn fault_end(&mut self) -> Time {
        self.now() + self.process_faults.up_to(5 * self.simulation.settings.election.lease_duration / 2)
    }
}
