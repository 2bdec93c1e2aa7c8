//! Our decisions that await stock's, and the verdict on each.

use std::collections::BTreeSet;
use std::mem::discriminant;
use std::time::Duration;

use holdfast_model::{Map, Time, format_duration};
use holdfast_protocol::Output;
use holdfast_protocol::telemetry::{Comparison, DryRunDecision, Observation};

use super::decisions::{Decision, Subject, Topic};

/// Stock's slowest loop, the updater, makes two rounds in this time.
const STOCK_TIMEOUT: Duration = Duration::from_secs(2 * 60);

type ComparisonKey = (Subject, Topic);

/// Our decisions that wait to be compared with stock's.
#[derive(Default)]
pub(super) struct Comparisons {
    decisions: Map<ComparisonKey, OpenComparison>,
    deadlines: BTreeSet<(Time, ComparisonKey)>,
}

/// One decision of ours, and how it has compared with stock's so far.
struct OpenComparison {
    ours: Decision,
    deadline: Time,
    /// The last verdict that was reported.
    comparison: Comparison,
}

impl Comparisons {
    pub(super) fn record_ours(&mut self, now: Time, subject: Subject, ours: Decision, output: &mut Output) {
        let key = (subject, ours.topic());
        if let Some(earlier) = self.decisions.get_mut(&key) {
            let is_restated = discriminant(&earlier.ours) == discriminant(&ours)
                && matches!(ours, Decision::LeavePending(_) | Decision::Recommend(_));
            if is_restated || earlier.ours == ours {
                earlier.ours = ours;
                return;
            }
        }
        self.close(&key);
        report(output, &key.0, &ours, Comparison::Open, format!("holdfast would {ours}"));
        let deadline = now + STOCK_TIMEOUT;
        // Stock restates a recommendation only when it changes, so its silence says nothing.
        self.deadlines.extend((!matches!(ours, Decision::Recommend(_))).then(|| (deadline, key.clone())));
        self.decisions.insert(key, OpenComparison { ours, deadline, comparison: Comparison::Open });
    }

    pub(super) fn record_stock(&mut self, subject: Subject, theirs: Decision, output: &mut Output) {
        let (key, is_standing) = ((subject, theirs.topic()), matches!(theirs, Decision::Recommend(_)));
        let Some(OpenComparison { ours, comparison: reported, deadline }) = self.close(&key) else {
            if !is_standing {
                let text = format!("stock chose to {theirs}, which holdfast had not decided");
                report(output, &key.0, &theirs, Comparison::OnlyStock, text);
            }
            return;
        };
        let (comparison, text) = if ours.agrees_with(&theirs) {
            (Comparison::Same, format!("stock too chose to {theirs}"))
        } else {
            (Comparison::Different, format!("stock chose to {theirs}, where holdfast would {ours}"))
        };
        if comparison != reported {
            report(output, &key.0, &ours, comparison, text);
        }
        self.decisions.extend(is_standing.then_some((key, OpenComparison { ours, deadline, comparison })));
    }

    pub(super) fn forget(&mut self, subject: &Subject) {
        Topic::ALL.into_iter().for_each(|topic| drop(self.close(&(subject.clone(), topic))));
    }

    pub(super) fn expire(&mut self, now: Time, output: &mut Output) {
        while self.next_deadline().is_some_and(|at| at <= now)
            && let Some((_, key)) = self.deadlines.pop_first()
            && let Some(OpenComparison { ours, comparison, .. }) = self.decisions.get_mut(&key)
        {
            let waited = format_duration(STOCK_TIMEOUT);
            let text;
            (*comparison, text) = if matches!(ours, Decision::LeavePending(_)) {
                (Comparison::Same, format!("stock too has left it Pending for {waited}"))
            } else {
                (
                    Comparison::OnlyHoldfast,
                    format!("holdfast would {ours}, and stock has not within {waited}"),
                )
            };
            report(output, &key.0, ours, *comparison, text);
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.deadlines.first().map(|(at, _)| *at)
    }

    fn close(&mut self, key: &ComparisonKey) -> Option<OpenComparison> {
        let decision = self.decisions.swap_remove(key)?;
        self.deadlines.remove(&(decision.deadline, key.clone()));
        Some(decision)
    }
}

fn report(output: &mut Output, subject: &Subject, decision: &Decision, comparison: Comparison, text: String) {
    let Some(by) = decision.decided_by() else { return };
    let decision = DryRunDecision { by, comparison, object: subject.name.clone(), text };
    output.observations.push(Observation::DryRunDecided(decision));
}
