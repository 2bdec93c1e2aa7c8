//! When the API may be called again.

use std::time::Duration;

use holdfast_model::{Map, Name, Time, backoff};
use holdfast_protocol::Action;

use super::{Answer, Ask};

/// Longer than `REQUEST_TIMEOUT`, so that the read after a write in doubt shows what became of it.
pub(super) const DOUBT: Duration = Duration::from_secs(15);
const LONGEST_RETRY: Duration = Duration::from_secs(2 * 60);
const AFTER_CONFLICT: Duration = Duration::from_secs(1);
const LONGEST_AFTER_CONFLICT: Duration = Duration::from_secs(30);
/// Fewer failures in a row are not worth telling of.
const LASTING_FAILURES: u32 = 3;

/// Each needs a permission of its own, and one that is forbidden must not hold up the others.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Call {
    Node,
    Condition,
    Taints,
    Pods,
    Places,
    Claim,
    Release,
}

impl Call {
    fn of(ask: &Ask) -> Self {
        match ask {
            Ask::Node => Self::Node,
            Ask::Write(_, Action::SetSlowStarts(_)) => Self::Condition,
            Ask::Write(..) => Self::Taints,
            Ask::Pods => Self::Pods,
            Ask::Places => Self::Places,
            Ask::Claim(..) => Self::Claim,
            Ask::Release(_) => Self::Release,
        }
    }
}

#[derive(Default)]
struct Setback {
    /// In a row.
    conflicts: u32,
    failures: u32,
    error: Name,
    retry_at: Time,
}

#[derive(Default)]
pub(super) struct Calls {
    setbacks: Map<Call, Setback>,
    /// No call at all is made before this.
    quiet_until: Time,
}

impl Calls {
    pub(super) fn allow(&self, now: Time, ask: &Ask) -> bool {
        now >= self.quiet_until && self.setbacks.get(&Call::of(ask)).is_none_or(|own| now >= own.retry_at)
    }

    /// When one that is not allowed now next will be.
    pub(super) fn next_time(&self, now: Time) -> Option<Time> {
        self.setbacks.values().map(|own| own.retry_at).chain([self.quiet_until]).filter(|at| *at > now).min()
    }

    pub(super) fn on_answer(&mut self, now: Time, ask: &Ask, answer: &Result<Answer, Name>) {
        let earlier = self.setbacks.swap_remove(&Call::of(ask)).unwrap_or_default();
        let setback = match answer {
            Ok(Answer::Outdated) => {
                let conflicts = earlier.conflicts.saturating_add(1);
                self.quiet_until = now + AFTER_CONFLICT;
                let retry_at = now + backoff(conflicts, AFTER_CONFLICT, LONGEST_AFTER_CONFLICT);
                Setback { conflicts, retry_at, ..Setback::default() }
            }
            Ok(_) => return,
            Err(error) => {
                let failures = earlier.failures.saturating_add(1);
                if matches!(ask, Ask::Write(..) | Ask::Claim(..) | Ask::Release(_)) {
                    self.quiet_until = now + DOUBT;
                }
                let retry_at = now + backoff(failures, DOUBT, LONGEST_RETRY);
                Setback { conflicts: 0, failures, error: error.clone(), retry_at }
            }
        };
        self.setbacks.insert(Call::of(ask), setback);
    }

    /// The error of a call that a taint needs, if that keeps failing.
    pub(super) fn obstacle(&self) -> Option<&Name> {
        let needed = [Call::Places, Call::Claim, Call::Taints];
        let mut setbacks = needed.iter().filter_map(|call| self.setbacks.get(call));
        setbacks.find(|own| own.failures >= LASTING_FAILURES).map(|own| &own.error)
    }
}
