//! When a node counts as sick. It is slow to say so, and slower to take it back.

use std::collections::VecDeque;
use std::time::Duration;

use holdfast_model::text::{clipped, printable};
use holdfast_model::{Condition, SlowStartCondition, Time, backoff, format_duration};

use super::{Diagnosis, Level};

/// Three looks of the last six count. A choking systemd still answers quickly now and then.
const LOOKS: usize = 6;
const QUORUM: usize = 3;
/// The taint itself takes load off a node, which can then look well until pods come back. So each
/// relapse within this time doubles the recovery time.
const RELAPSE_WINDOW: Duration = Duration::from_secs(60 * 60);
const LONGEST_RECOVERY: Duration = Duration::from_secs(30 * 60);
/// Paths can be long, and every watcher of nodes gets the message.
const LONGEST_CAUSES: usize = 700;
const LONGEST_REMEDY: usize = 300;

pub(super) struct Alarm {
    recovery_time: Duration,
    recent: VecDeque<Option<Level>>,
    raised: Option<Raised>,
    /// Since the node was last well for a whole `RELAPSE_WINDOW`.
    episodes: u32,
    cleared_at: Option<Time>,
}

struct Raised {
    complaint: SlowStartCondition,
    calm_since: Option<Time>,
}

impl Alarm {
    pub(super) fn new(recovery_time: Duration) -> Self {
        Self { recovery_time, recent: VecDeque::new(), raised: None, episodes: 0, cleared_at: None }
    }

    pub(super) fn complaint(&self) -> Option<&SlowStartCondition> {
        self.raised.as_ref().map(|raised| &raised.complaint)
    }

    /// Takes over what an earlier guard said. Recovery starts again, so a restart ends nothing sooner.
    pub(super) fn inherit(&mut self, complaint: &SlowStartCondition) {
        let raised = self.raised.get_or_insert(Raised { complaint: complaint.clone(), calm_since: None });
        raised.complaint.since = complaint.since;
        self.episodes = self.episodes.max(1);
    }

    pub(super) fn on_look(&mut self, now: Time, diagnosis: &Diagnosis) {
        let level = diagnosis.level();
        self.recent.truncate(LOOKS - 1);
        self.recent.push_front(level);
        let has_reached = |least| self.recent.iter().filter(|own| **own >= Some(least)).count() >= QUORUM;
        let (is_over, is_near) = (has_reached(Level::Over), has_reached(Level::Near));
        let hold = backoff(self.episodes, self.recovery_time, LONGEST_RECOVERY.max(self.recovery_time));
        match (&mut self.raised, said_of(diagnosis)) {
            (None, Some(detail)) if is_over && level == Some(Level::Over) => {
                let is_relapse = self.cleared_at.is_some_and(|at| now < at + RELAPSE_WINDOW);
                self.episodes = if is_relapse { self.episodes + 1 } else { 1 };
                let complaint = SlowStartCondition { detail, since: Some(now.whole_seconds()) };
                self.raised = Some(Raised { complaint, calm_since: None });
            }
            (None, _) => {}
            (Some(raised), Some(detail)) if is_near => {
                (raised.complaint.detail, raised.calm_since) = (detail, None)
            }
            // A new guard's first looks know of no leaks yet.
            (Some(raised), None) if !is_near && self.recent.len() >= QUORUM => {
                if now >= *raised.calm_since.get_or_insert(now) + hold {
                    (self.raised, self.cleared_at) = (None, Some(now));
                } else {
                    let message = format!(
                        "The node is within its limits again, and counts as well once that has lasted {}.",
                        format_duration(hold)
                    );
                    raised.complaint.detail = Condition::new("Recovering", message);
                }
            }
            // One look that is unlike the others changes nothing.
            (Some(_), _) => {}
        }
    }
}

/// `None` if nothing is near its limit.
fn said_of(diagnosis: &Diagnosis) -> Option<Condition> {
    let gravest = diagnosis.symptoms.first().filter(|own| own.level >= Level::Near)?;
    let alike = diagnosis.symptoms.iter().filter(|own| own.level == gravest.level);
    let causes = printable(alike.map(|own| own.message.as_str()).collect::<Vec<_>>().join(". Also: "));
    let remedy = printable(&gravest.remedy);
    let margin = match gravest.level {
        Level::Near => " The node counts as well only below three quarters of each limit.",
        _ => "",
    };
    let (causes, remedy) = (clipped(&causes, LONGEST_CAUSES), clipped(&remedy, LONGEST_REMEDY));
    Some(Condition::new(gravest.reason, format!("{causes}.{margin} Remedy: {remedy}.")))
}
