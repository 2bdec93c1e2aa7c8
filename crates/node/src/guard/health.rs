//! Decides when a node counts as sick. It takes several looks to become sick, and longer to recover.

use std::collections::VecDeque;
use std::time::Duration;

use holdfast_model::text::{clipped, printable};
use holdfast_model::{ConditionDetail, SlowStartCondition, Time, backoff, format_duration};

use super::{Diagnosis, Level};

/// A level counts once three of the last six looks reach it, because a choking systemd sometimes answers quickly.
const LOOKS: usize = 6;
const QUORUM: usize = 3;
/// The taint itself takes load off a node, which can then look well until pods come back. So each
/// relapse within this time doubles the recovery time.
const RELAPSE_WINDOW: Duration = Duration::from_secs(60 * 60);
const MAX_RECOVERY: Duration = Duration::from_secs(30 * 60);
/// Paths can be long, and every watcher of nodes gets the message.
const MAX_CAUSES: usize = 700;
const MAX_REMEDY: usize = 300;

/// Turns a series of diagnoses into the node's condition.
#[derive(Default)]
pub(super) struct HealthTracker {
    recent: VecDeque<Option<Level>>,
    episode: Option<Episode>,
    /// Since the node was last well for a whole `RELAPSE_WINDOW`.
    episodes: u32,
    cleared_at: Option<Time>,
}

/// A time during which the node counts as sick.
struct Episode {
    condition: SlowStartCondition,
    calm_since: Option<Time>,
}

impl HealthTracker {
    pub(super) fn condition(&self) -> Option<&SlowStartCondition> {
        self.episode.as_ref().map(|episode| &episode.condition)
    }

    /// Adopts the condition that an earlier guard wrote. The recovery time starts again, so a restart cannot shorten it.
    pub(super) fn inherit(&mut self, condition: &SlowStartCondition) {
        let episode = self.episode.get_or_insert(Episode { condition: condition.clone(), calm_since: None });
        episode.condition.since = condition.since;
        self.episodes = self.episodes.max(1);
    }

    pub(super) fn on_look(&mut self, now: Time, diagnosis: &Diagnosis, recovery_time: Duration) {
        let level = diagnosis.level();
        self.recent.truncate(LOOKS - 1);
        self.recent.push_front(level);
        let has_reached = |least| self.recent.iter().filter(|seen| **seen >= Some(least)).count() >= QUORUM;
        let (is_over, is_near) = (has_reached(Level::Over), has_reached(Level::Near));
        let hold = backoff(self.episodes, recovery_time, MAX_RECOVERY.max(recovery_time));
        match (&mut self.episode, condition_for(diagnosis)) {
            (None, Some(detail)) if is_over && level == Some(Level::Over) => {
                let is_relapse = self.cleared_at.is_some_and(|at| now < at + RELAPSE_WINDOW);
                self.episodes = if is_relapse { self.episodes + 1 } else { 1 };
                let condition = SlowStartCondition { detail, since: Some(now.whole_seconds()) };
                self.episode = Some(Episode { condition, calm_since: None });
            }
            (Some(episode), Some(detail)) if is_near => {
                (episode.condition.detail, episode.calm_since) = (detail, None)
            }
            // A new guard's first looks know of no leaks yet.
            (Some(episode), None) if !is_near && self.recent.len() >= QUORUM => {
                if now >= *episode.calm_since.get_or_insert(now) + hold {
                    (self.episode, self.cleared_at) = (None, Some(now));
                } else {
                    let hold = format_duration(hold);
                    let message = format!(
                        "The node is within its limits again, and counts as well once that has lasted {hold}."
                    );
                    episode.condition.detail = ConditionDetail::new("Recovering", message);
                }
            }
            // One look that is unlike the others changes nothing.
            _ => {}
        }
    }
}

/// `None` if nothing is near its limit.
fn condition_for(diagnosis: &Diagnosis) -> Option<ConditionDetail> {
    let gravest = diagnosis.symptoms.first().filter(|symptom| symptom.level >= Level::Near)?;
    let alike = diagnosis.symptoms.iter().filter(|symptom| symptom.level == gravest.level);
    let causes: Vec<&str> = alike.map(|symptom| symptom.message.as_str()).collect();
    let (causes, remedy) = (printable(causes.join(". Also: ")), printable(&gravest.remedy));
    let margin = match gravest.level {
        Level::Near => " The node counts as well only below three quarters of each limit.",
        _ => "",
    };
    let (causes, remedy) = (clipped(&causes, MAX_CAUSES), clipped(&remedy, MAX_REMEDY));
    Some(ConditionDetail::new(gravest.reason, format!("{causes}.{margin} Remedy: {remedy}.")))
}
