//! The arithmetic of the limit: what has been spent in the window that ends now.

use std::time::Duration;

use holdfast_model::text::counted;
use holdfast_model::{
    DisruptionLimit, Map, Pod, SpendingEntry, Store, Time, Uid, format_duration, total_spent,
};

use crate::writes::DEADLINE;

/// An eviction that was recorded and has not happened after this long has failed.
const REFUND_AFTER: Duration = DEADLINE;
/// An entry names its pod for this long, so that no two processes count the same eviction.
const NAMED_FOR: Duration = Duration::from_secs(60);
/// Entries are merged, so that a window has about this many at most.
const ENTRIES_PER_WINDOW: u32 = 600;

/// Why the window has no room for a disruption.
pub(super) struct NoRoom {
    pub(super) why: String,
    /// When there will be room, if time alone makes it.
    pub(super) until: Option<Time>,
}

/// The disruptions that count against a `DisruptionLimit` at one moment.
pub(super) struct LimitWindow<'a> {
    limit: &'a DisruptionLimit,
    now: Time,
    pub(super) allowed: usize,
    /// Oldest first.
    pub(super) spending: Vec<SpendingEntry>,
}

impl<'a> LimitWindow<'a> {
    pub(super) fn new(
        limit: &'a DisruptionLimit,
        now: Time,
        running: usize,
        entries: impl Iterator<Item = SpendingEntry>,
    ) -> Self {
        let step = Duration::from_secs((limit.per / ENTRIES_PER_WINDOW).as_secs().max(1));
        let mut merged: Map<(Time, Option<Uid>), SpendingEntry> = Map::default();
        for mut spend in entries.filter(|spend| now < spend.at + limit.per) {
            match spend.pod.take() {
                Some((key, uid)) if now < spend.at + NAMED_FOR => {
                    let named = SpendingEntry { pod: Some((key, uid.clone())), ..spend };
                    // An eviction that came late counts from when it did, and not from when it was recorded.
                    let known = merged.entry((Time::default(), Some(uid))).or_insert(named);
                    known.at = known.at.max(spend.at);
                }
                _ => {
                    let at = spend.at.rounded_up_to(step);
                    let total = merged.entry((at, None)).or_insert(SpendingEntry { at, pods: 0, pod: None });
                    total.pods = total.pods.saturating_add(spend.pods);
                }
            }
        }
        let mut spending: Vec<SpendingEntry> = merged.into_values().collect();
        spending.sort_by_key(|spend| spend.at);
        Self { limit, now, allowed: limit.allowed(running), spending }
    }

    /// Removes the entries for evictions that did not happen. Returns their pods, and when to look again.
    pub(super) fn refund(&mut self, store: &Store) -> (Vec<Uid>, Option<Time>) {
        let refund_at = |spend: &SpendingEntry| {
            let (key, uid) = spend.pod.as_ref()?;
            let survivor = store.pod(key, uid).filter(|pod| pod.is_active_on_node());
            survivor.map(|_| spend.at + REFUND_AFTER)
        };
        let refunded =
            self.spending.extract_if(.., |spend| refund_at(spend).is_some_and(|at| at <= self.now));
        let pods = refunded.filter_map(|spend| Some(spend.pod?.1)).collect();
        (pods, self.spending.iter().filter_map(refund_at).min())
    }

    /// Replaces any earlier entry for the same pod.
    pub(super) fn add(&mut self, cost: &[SpendingEntry]) {
        self.spending.retain(|earlier| !is_replaced(earlier, cost));
        self.spending.extend_from_slice(cost);
    }

    /// How many pods the window has room for, not counting earlier entries for these pods.
    pub(super) fn room_for(&self, costs: &[SpendingEntry]) -> usize {
        let others = self.spending.iter().filter(|spend| !is_replaced(spend, costs));
        others.fold(self.allowed, |room, spend| room.saturating_sub(spend.pods))
    }

    /// Whether one action that costs this much can go now.
    pub(super) fn check(&self, cost: &[SpendingEntry]) -> Result<(), NoRoom> {
        let others: Vec<_> =
            self.spending.iter().filter(|spend| !is_replaced(spend, cost)).cloned().collect();
        // A drain that is larger than the whole limit begins when the window is empty.
        let pods = total_spent(cost);
        let fits = |spent: usize| self.allowed > 0 && (spent == 0 || spent + pods <= self.allowed);
        let spent = total_spent(&others);
        if fits(spent) {
            return Ok(());
        }
        let mut left = spent;
        let freeing = others.iter().find(|expiring| {
            left -= expiring.pods;
            fits(left)
        });
        let until = freeing.map(|spend| spend.at + self.limit.per);
        let next = until.map(|until| until.since(self.now.whole_seconds()));
        let next =
            next.map(|wait| format!("; the next can go in {}", format_duration(wait))).unwrap_or_default();
        let (key, allowed, per) =
            (&self.limit.meta.key, counted(self.allowed, "pod"), format_duration(self.limit.per));
        let why = format!(
            "DisruptionLimit {key} is spent: it allows {allowed} in {per}, and has counted {spent}{next}"
        );
        Err(NoRoom { why, until })
    }

    pub(super) fn next_expiry(&self) -> Option<Time> {
        self.spending.iter().map(|spend| spend.at + self.limit.per).min()
    }
}

/// The entry for one eviction. It names the pod, so it is refunded if the pod lives on.
pub(super) fn named_spend(at: Time, pod: &Pod) -> SpendingEntry {
    SpendingEntry { at: at.rounded_up(), pods: 1, pod: Some((pod.meta.key.clone(), pod.uid().clone())) }
}

/// An entry that names no pod, and so is never refunded.
pub(super) fn unnamed_spend(at: Time, pods: usize) -> SpendingEntry {
    SpendingEntry { at: at.rounded_up(), pods, pod: None }
}

fn is_replaced(earlier: &SpendingEntry, cost: &[SpendingEntry]) -> bool {
    earlier.pod.is_some() && cost.iter().any(|later| later.pod == earlier.pod)
}

#[cfg(test)]
mod tests {
    use holdfast_model::IntOrPercent;

    use super::*;

    fn spend(second: i64, pods: usize) -> SpendingEntry {
        SpendingEntry { at: Time::from_millis(second * 1000), pods, pod: None }
    }

    fn has_room(limit: &DisruptionLimit, running: usize, spent: &[SpendingEntry], pods: usize) -> bool {
        let now = Time::from_millis(600_000);
        LimitWindow::new(limit, now, running, spent.iter().cloned()).check(&[spend(600, pods)]).is_ok()
    }

    #[test]
    fn the_default_is_two_percent_rounded_down_and_at_least_ten_in_ten_minutes() {
        let limit = &DisruptionLimit::default();
        for (running, allowed) in [(0, 10), (549, 10), (550, 11), (150_000, 3000)] {
            assert!(has_room(limit, running, &[spend(0, 9999), spend(1, allowed - 1)], 1), "{running}");
            assert!(!has_room(limit, running, &[spend(1, allowed)], 1), "{running}");
        }
    }

    #[test]
    fn an_action_larger_than_the_limit_needs_an_empty_window_and_zero_allows_nothing() {
        let limit = |pods| DisruptionLimit { pods: IntOrPercent::Count(pods), ..DisruptionLimit::default() };
        assert!(has_room(&limit(3), 0, &[], 50));
        assert!(!has_room(&limit(3), 0, &[spend(1, 1)], 50));
        assert!(!has_room(&limit(0), 0, &[], 1));
    }

    #[test]
    fn a_long_window_keeps_few_entries_and_frees_nothing_early() {
        let limit = DisruptionLimit { per: Duration::from_secs(86_400), ..DisruptionLimit::default() };
        let now = Time::from_millis(86_400_000);
        let window = LimitWindow::new(&limit, now, 0, (1..=86_400).map(|second| spend(second, 1)));
        assert_eq!((window.spending.len(), total_spent(&window.spending)), (600, 86_400));
        assert!(window.next_expiry() > Some(now));
    }
}
