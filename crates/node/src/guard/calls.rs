//! When the API may be called again.

use std::time::Duration;

use holdfast_model::{Map, Name, Time, backoff};
use holdfast_protocol::Action;

use super::{Answer, Ask};

/// Longer than `REQUEST_TIMEOUT`, so that the read after a write in doubt shows what became of it.
pub(super) const WRITE_SETTLE_TIME: Duration = Duration::from_secs(15);
const MAX_RETRY: Duration = Duration::from_secs(2 * 60);
const AFTER_CONFLICT: Duration = Duration::from_secs(1);
const MAX_AFTER_CONFLICT: Duration = Duration::from_secs(30);
/// Fewer failures in a row are not worth telling of.
const LASTING_FAILURES: u32 = 3;

/// Calls that back off together. Each kind needs a separate permission, so a forbidden one must not delay the others.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum CallKind {
    Node,
    Condition,
    Taints,
    Pods,
    Leases,
    Claim,
    Release,
}

impl CallKind {
    fn of(ask: &Ask) -> Self {
        match ask {
            Ask::Node => Self::Node,
            Ask::Write(_, Action::SetSlowStarts(_)) => Self::Condition,
            Ask::Write(..) => Self::Taints,
            Ask::Pods => Self::Pods,
            Ask::Leases => Self::Leases,
            Ask::Claim(..) => Self::Claim,
            Ask::Release(_) => Self::Release,
        }
    }
}

/// The recent conflicts or failures of one kind of call.
#[derive(Default)]
struct Backoff {
    /// In a row.
    conflicts: u32,
    failures: u32,
    error: Name,
    retry_at: Time,
}

/// Delays calls after conflicts and failures.
#[derive(Default)]
pub(super) struct CallBackoff {
    backoffs: Map<CallKind, Backoff>,
    /// No call at all is made before this.
    quiet_until: Time,
}

impl CallBackoff {
    pub(super) fn allow(&self, now: Time, ask: &Ask) -> bool {
        let state = self.backoffs.get(&CallKind::of(ask));
        now >= self.quiet_until && state.is_none_or(|state| now >= state.retry_at)
    }

    /// The next time at which a delayed call is allowed again.
    pub(super) fn next_time(&self, now: Time) -> Option<Time> {
        let retries = self.backoffs.values().map(|state| state.retry_at);
        retries.chain([self.quiet_until]).filter(|at| *at > now).min()
    }

    pub(super) fn on_answer(&mut self, now: Time, ask: &Ask, answer: &Result<Answer, Name>) {
        let earlier = self.backoffs.swap_remove(&CallKind::of(ask)).unwrap_or_default();
        let state = match answer {
            Ok(Answer::Outdated) => {
                let conflicts = earlier.conflicts.saturating_add(1);
                self.quiet_until = now + AFTER_CONFLICT;
                let retry_at = now + backoff(conflicts, AFTER_CONFLICT, MAX_AFTER_CONFLICT);
                Backoff { conflicts, retry_at, ..Backoff::default() }
            }
            Ok(_) => return,
            Err(error) => {
                let failures = earlier.failures.saturating_add(1);
                if matches!(ask, Ask::Write(..) | Ask::Claim(..) | Ask::Release(_)) {
                    self.quiet_until = now + WRITE_SETTLE_TIME;
                }
                let retry_at = now + backoff(failures, WRITE_SETTLE_TIME, MAX_RETRY);
                Backoff { conflicts: 0, failures, error: error.clone(), retry_at }
            }
        };
        self.backoffs.insert(CallKind::of(ask), state);
    }

    /// The error of a call that a taint needs, if that keeps failing.
    pub(super) fn lasting_error(&self) -> Option<&Name> {
        let needed = [CallKind::Leases, CallKind::Claim, CallKind::Taints];
        let mut backoffs = needed.iter().filter_map(|call| self.backoffs.get(call));
        backoffs.find(|state| state.failures >= LASTING_FAILURES).map(|state| &state.error)
    }
}
