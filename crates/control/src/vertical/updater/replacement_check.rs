//! Watches what becomes of an evicted pod's replacement, so that no eviction is repeated in vain.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::vertical::VerticalStatus;
use holdfast_model::{Amount, Key, Pod, ReleasePurpose, Store, Time, Uid, backoff};

use super::{SizeChange, Update};
use crate::disruption::start_timeout;
use crate::sizing::hold::UpdateHold;
use crate::vertical::status::BACKING_OFF;
use crate::vertical::vpa_index::VpaWithPods;

const GIVE_UP_AFTER: Duration = Duration::from_secs(10 * 60);
const FIRST_WAIT: Duration = Duration::from_secs(3600);
const MAX_WAIT: Duration = Duration::from_secs(24 * 3600);

/// Checks that an evicted pod's replacement got the new size, and backs off evictions if it did not.
#[derive(Default)]
pub(crate) struct ReplacementCheck {
    awaited: Option<AwaitedReplacement>,
    failures: u32,
    retry_at: Time,
    /// The last replacement got its size.
    pub(crate) is_verified: bool,
}

/// An eviction whose replacement has not been seen yet.
struct AwaitedReplacement {
    since: Time,
    evicted: (Key, Uid),
    change: SizeChange,
}

impl ReplacementCheck {
    /// Resumes the back-off that an earlier process recorded in the status.
    pub(crate) fn resuming(status: &VerticalStatus) -> Self {
        let Some(since) = status.condition(BACKING_OFF).and_then(|condition| condition.since) else {
            return Self::default();
        };
        Self { failures: 1, retry_at: since + FIRST_WAIT, ..Self::default() }
    }

    pub(crate) fn on_eviction(&mut self, update: &Update, now: Time) {
        let evicted = (update.pod.meta.key.clone(), update.pod.uid().clone());
        let change = update.changes.iter().find(|change| !change.is_limit).cloned();
        self.awaited =
            change.map(|change| AwaitedReplacement { since: now.whole_seconds(), evicted, change });
    }

    /// Whether a replacement is still to come.
    pub(crate) fn is_waiting(&self) -> bool {
        self.awaited.is_some()
    }

    /// Returns the hold, while evictions are backed off.
    pub(crate) fn check(&mut self, store: &Store, vpa: &VpaWithPods<'_>, now: Time) -> Option<UpdateHold> {
        if let Some(AwaitedReplacement { since, evicted: (key, uid), change }) = &self.awaited {
            let fresh = vpa.active_pods().filter(|pod| pod.meta.created >= Some(*since) && pod.uid() != uid);
            let sizes = fresh.filter_map(|pod| pod.running_size(&change.container));
            let requests: Vec<_> = sizes.map(|size| size.requests.amount(&change.resource)).collect();
            let is_moot = || vpa.active_pods().count() >= vpa.wanted() || now >= *since + GIVE_UP_AFTER;
            if !requests.is_empty() {
                // The target may have moved on since, and the replacement with it.
                let advice = vpa.autoscaler.status.recommendation(&change.container);
                let target = advice.and_then(|recommendation| recommendation.target.get(&change.resource));
                let aims = [change.to, target.unwrap_or(change.to)];
                let is_near = |request: Amount| {
                    aims.iter().any(|aim| (request - aim).abs() <= (change.from - aim).abs().min(*aim) / 2)
                };
                self.is_verified = requests.iter().all(|request| is_near(*request));
                if self.is_verified {
                    self.failures = 0;
                } else {
                    self.back_off(now);
                }
                self.awaited = None;
            } else if store.pod(key, uid).map_or_else(is_moot, |old| old.is_active() && old.release.is_none())
            {
                // The eviction failed, the workload has shrunk, or the missing replica itself now blocks further
                // evictions.
                self.awaited = None;
            }
        }
        let is_overdue = |pod: &Arc<Pod>| {
            let release = pod.release.as_ref().filter(|release| release.purpose == ReleasePurpose::Resize);
            release.is_some_and(|release| release.at + start_timeout(pod) <= now)
        };
        if self.retry_at <= now && vpa.active_pods().any(is_overdue) {
            self.back_off(now);
        }
        (now < self.retry_at).then(|| UpdateHold::ReplacementUnchanged(self.wait()))
    }

    fn back_off(&mut self, now: Time) {
        (self.failures, self.is_verified) = (self.failures + 1, false);
        self.retry_at = now + self.wait();
    }

    fn wait(&self) -> Duration {
        backoff(self.failures, FIRST_WAIT, MAX_WAIT)
    }
}
