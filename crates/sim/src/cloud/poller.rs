//! When the cloud is read. Of the readings at each interval, only those that differ are played.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{Name, Time};
use holdfast_protocol::cloud::{CloudSnapshot, NodeGroup};

use super::Cloud;

/// The least time between two readings, however often the loop asks.
const SHORTEST_GAP: Duration = Duration::from_secs(1);

/// Takes the cloud snapshots for one process.
pub(crate) struct CloudPoller {
    interval: Duration,
    /// The intervals count from this time.
    began: Time,
    last_at: Time,
    last: Option<Result<Vec<Arc<NodeGroup>>, Name>>,
    due: Option<Time>,
}

impl CloudPoller {
    /// The first snapshot is due at once.
    pub(crate) fn new(now: Time, interval: Duration) -> Self {
        Self { interval, began: now, last_at: now - SHORTEST_GAP, last: None, due: Some(now) }
    }

    pub(crate) fn next_time(&self) -> Option<Time> {
        self.due
    }

    pub(crate) fn hurry(&mut self, now: Time) {
        self.plan(now.max(self.last_at + SHORTEST_GAP));
    }

    /// Returns the snapshot that is due, if one is.
    pub(crate) fn poll(&mut self, now: Time, cloud: &Cloud) -> Option<CloudSnapshot> {
        let groups = cloud.listings();
        if self.due.take_if(|at| *at <= now).is_some() {
            (self.last_at, self.last) = (now, Some(groups.clone()));
            return Some(CloudSnapshot { began: now, groups, caveats: Vec::new() });
        }
        if self.due.is_none() && self.last.as_ref() != Some(&groups) {
            self.plan(now.next_tick(self.began, self.interval));
        }
        None
    }

    fn plan(&mut self, at: Time) {
        self.due = Some(self.due.map_or(at, |due| due.min(at)));
    }
}
