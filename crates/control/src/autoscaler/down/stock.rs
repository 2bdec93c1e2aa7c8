//! What only the emulation of upstream's scale-down does.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::autoscaler::SafeToEvict;
use holdfast_model::{Key, Map, Pod, Store, Time};
use holdfast_protocol::settings::AutoscalerSettings;

use super::drain_plan::kept_by;
use super::planner::Verdict;
use super::removal::AbortReason;
use super::step::{RETRY_AFTER, RemovalStep};
use super::unremovable::UnremovableReason;
use crate::disruption::{Method, Objection};

/// How often upstream reads the pods that it has evicted.
const POLL_INTERVAL: Duration = Duration::from_secs(5);

/// When a node that a pod has kept is looked at again.
#[derive(Clone, Copy, Default)]
pub(super) struct UnremovableTimeout {
    ends_at: Time,
    /// A pod kept the node in the last scan, whether or not upstream would have looked.
    is_blocked: bool,
}

impl UnremovableTimeout {
    /// `None` if the node may be looked at now.
    pub(super) fn until(self, now: Time, timeout: Duration) -> Option<Time> {
        // Only a change brings a scan, so each look since the last scan would have started the timeout again.
        let renewals =
            if self.is_blocked { rounded_up(now.since(self.ends_at), timeout) } else { Duration::ZERO };
        let until = self.ends_at + renewals;
        (now < until).then_some(until)
    }

    pub(super) fn on_verdict(&mut self, now: Time, timeout: Duration, verdict: &Verdict) {
        let is_blocked = matches!(verdict, Verdict::Needed(UnremovableReason::BlockedByPod(..)));
        let renewed = if is_blocked { now + timeout } else { now };
        *self = Self { ends_at: self.until(now, timeout).unwrap_or(renewed), is_blocked };
    }
}

/// What the unneeded nodes of one scan have taken from each budget's status.
#[derive(Default)]
pub(super) struct RemainingBudgets {
    taken: Map<Key, usize>,
}

impl RemainingBudgets {
    /// One disruption is enough for any number of pods. A pod that is annotated as safe is not checked.
    pub(super) fn check(
        &self,
        store: &Store,
        settings: &AutoscalerSettings,
        pods: &[Arc<Pod>],
    ) -> Result<(), UnremovableReason> {
        for pod in counted(settings, pods) {
            let is_safe =
                matches!(pod.spec.hints.safe_to_evict, Some(SafeToEvict::Yes | SafeToEvict::OnCompletion));
            let mut budgets = store.budgets_of(pod);
            let spent = budgets.find(|budget| {
                budget.status.allowed <= self.taken.get(&budget.meta.key).copied().unwrap_or(0)
            });
            if !is_safe && let Some(budget) = spent {
                return Err(kept_by(pod, Objection::Budgets(vec![budget.meta.key.clone()])));
            }
        }
        Ok(())
    }

    /// Returns whether the node is risky: a budget does not let all its pods go at once.
    pub(super) fn take(&mut self, store: &Store, settings: &AutoscalerSettings, pods: &[Arc<Pod>]) -> bool {
        let mut is_risky = false;
        for budget in counted(settings, pods).flat_map(|pod| store.budgets_of(pod)) {
            let taken = self.taken.entry(budget.meta.key.clone()).or_default();
            *taken += 1;
            is_risky |= *taken > budget.status.allowed;
        }
        is_risky
    }
}

/// Upstream leaves expendable pods out of its snapshot.
fn counted<'a>(settings: &AutoscalerSettings, pods: &'a [Arc<Pod>]) -> impl Iterator<Item = &'a Arc<Pod>> {
    let cutoff = settings.expendable_below;
    pods.iter().filter(move |pod| pod.priority() >= cutoff)
}

/// The least multiple of `step` that is as long as `length`, or zero if the step is.
fn rounded_up(length: Duration, step: Duration) -> Duration {
    let steps = length.as_nanos().div_ceil(step.as_nanos().max(1));
    step.saturating_mul(steps.try_into().unwrap_or(u32::MAX))
}

impl RemovalStep<'_> {
    /// Whether a read of the evicted pods has come since they were gone.
    pub(super) fn has_polled_since(&mut self, emptied_at: Time) -> bool {
        let first =
            self.state.progress.closed_at.unwrap_or(emptied_at) + self.state.settings.delay_after_taint;
        self.has_come(first + rounded_up(emptied_at.since(first), POLL_INTERVAL))
    }
    /// Fails once `max-pod-eviction-time` is over, however many pods have gone. Each try is followed by its pause.
    pub(super) fn check_eviction_time(&mut self) -> Result<(), AbortReason> {
        let (settings, Some(closed_at)) = (&self.state.settings, self.state.progress.closed_at) else {
            return Ok(());
        };
        let length = rounded_up(settings.max_eviction_time, RETRY_AFTER).max(RETRY_AFTER);
        if !self.has_come(closed_at + settings.delay_after_taint + length) {
            return Ok(());
        }
        let cause = self.state.progress.refusal.take().map(|why| format!("; {why}")).unwrap_or_default();
        Err(AbortReason::Failed(format!("its pods were not all evicted within max-pod-eviction-time{cause}")))
    }

    /// Evicts the pods that are already terminating, where that cuts their grace period.
    pub(super) fn evict_terminating(&mut self, pods: &[Arc<Pod>]) {
        let Some(longest) = self.longest_grace() else { return };
        let now = self.context.now;
        let is_cut = |pod: &&Arc<Pod>| {
            pod.meta.deletion.is_some_and(|deletion| now < deletion.due && longest < deletion.grace)
                && longest < pod.spec.grace
                && !pod.is_daemon()
                && self.is_free_to_evict(pod)
        };
        let cut: Vec<&Arc<Pod>> = pods.iter().filter(is_cut).collect();
        if !cut.is_empty() && self.has_come(self.state.progress.next_terminating_evictions) {
            cut.into_iter().for_each(|pod| self.send_eviction(pod, &Method::Direct));
            self.state.progress.next_terminating_evictions = now + RETRY_AFTER;
        }
    }
}
