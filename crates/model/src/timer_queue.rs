//! Queues of timers.

use std::collections::BTreeMap;
use std::hash::Hash;

use crate::{Map, Time};

/// A time, and a serial number that keeps entries of one time in the order they were made.
pub type Slot = (Time, u64);

/// A queue of entries in order of their due time.
pub struct TimerQueue<T> {
    entries: BTreeMap<Slot, T>,
    serial: u64,
}

impl<T> Default for TimerQueue<T> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), serial: 0 }
    }
}

impl<T> TimerQueue<T> {
    pub fn add(&mut self, at: Time, entry: T) -> Slot {
        self.serial += 1;
        self.entries.insert((at, self.serial), entry);
        (at, self.serial)
    }

    pub fn next_time(&self) -> Option<Time> {
        self.entries.first_key_value().map(|((at, _), _)| *at)
    }

    pub fn pop_due(&mut self, now: Time) -> Option<T> {
        self.entries.first_entry().filter(|entry| entry.key().0 <= now).map(|entry| entry.remove())
    }
}

/// A timer queue that holds each task once, at the earliest time that was requested for it.
pub struct Tasks<T> {
    agenda: TimerQueue<T>,
    slots: Map<T, Slot>,
}

impl<T> Default for Tasks<T> {
    fn default() -> Self {
        Self { agenda: TimerQueue::default(), slots: Map::default() }
    }
}

impl<T: Clone + Eq + Hash> Tasks<T> {
    pub fn add(&mut self, at: Time, task: T) {
        match self.slots.get(&task) {
            Some((planned, _)) if *planned <= at => return,
            Some(slot) => drop(self.agenda.entries.remove(slot)),
            None => {}
        }
        self.slots.insert(task.clone(), self.agenda.add(at, task));
    }

    pub fn next_time(&self) -> Option<Time> {
        self.agenda.next_time()
    }

    pub fn is_due(&self, now: Time, task: &T) -> bool {
        self.slots.get(task).is_some_and(|(at, _)| *at <= now)
    }

    pub fn pop_due(&mut self, now: Time) -> Option<T> {
        let task = self.agenda.pop_due(now)?;
        self.slots.swap_remove(&task);
        debug_assert_eq!(self.slots.len(), self.agenda.entries.len());
        Some(task)
    }
}
