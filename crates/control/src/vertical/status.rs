//! The conditions of an autoscaler.

use holdfast_model::vertical::{VerticalAutoscaler, VerticalCondition, VerticalStatus};
use holdfast_model::{ConditionDetail, Time};

use crate::sizing::hold::UpdateHold;

pub(super) const PROVIDED: &str = "RecommendationProvided";
pub(super) const NO_PODS: &str = "NoPodsMatched";
pub(super) const UNSUPPORTED: &str = "ConfigUnsupported";
pub(super) const FETCHING: &str = "FetchingHistory";
/// True from a replacement that did not get its size until the next try, and so through a restart.
pub(super) const BACKING_OFF: &str = "EvictionBackOff";

/// Builds an autoscaler's next status. A condition that stays keeps its transition time.
pub(super) struct StatusBuilder<'a> {
    pub(super) status: VerticalStatus,
    stored: &'a VerticalStatus,
    now: Time,
}

impl<'a> StatusBuilder<'a> {
    pub(super) fn after(autoscaler: &'a VerticalAutoscaler, now: Time) -> Self {
        let (stored, observed_generation) = (&autoscaler.status, autoscaler.generation);
        Self::resuming(VerticalStatus { observed_generation, ..stored.clone() }, stored, now)
    }

    pub(super) fn resuming(status: VerticalStatus, stored: &'a VerticalStatus, now: Time) -> Self {
        Self { status, stored, now }
    }

    /// `None` takes the condition away.
    pub(super) fn set(&mut self, kind: &str, state: Option<(bool, ConditionDetail)>) {
        let conditions = &mut self.status.conditions;
        conditions.retain(|condition| condition.kind != kind);
        if let Some((is_true, detail)) = state {
            let standing =
                self.stored.conditions.iter().find(|old| old.kind == kind && old.is_true == is_true);
            let since = standing.and_then(|condition| condition.since).or(Some(self.now.whole_seconds()));
            conditions.push(VerticalCondition { kind: kind.into(), is_true, detail, since });
        }
        // kubectl's older column shows the first condition.
        conditions.sort_by(|a, b| (a.kind != PROVIDED, &a.kind).cmp(&(b.kind != PROVIDED, &b.kind)));
    }

    pub(super) fn note(&mut self, kind: &str, holds: &[UpdateHold]) {
        let detail = holds.first().map(|first| {
            let messages: Vec<String> = holds.iter().map(UpdateHold::to_string).collect();
            (true, ConditionDetail::new(first.names().0, messages.join("; ")))
        });
        self.set(kind, detail);
    }
}
