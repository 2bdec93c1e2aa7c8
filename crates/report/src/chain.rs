//! How the text and the HTML show a chain of causes.

use std::time::Duration;

use holdfast_ledger::Record;
use holdfast_model::{Time, format_duration};
use holdfast_protocol::CausalStep;

/// The death itself, with its time if that was seen.
pub(crate) fn death_step(record: &Record) -> CausalStep {
    CausalStep::new(record.not_before.is_none().then_some(record.disruption.at), record.last_step())
}

/// The chain, with the record's death in its place.
pub(crate) fn with_death(chain: &[CausalStep], record: &Record, death: CausalStep) -> Vec<CausalStep> {
    // An owner's Event, or a call that is timed more finely, can come just after.
    let place = chain.iter().position(|link| link.at > Some(record.disruption.at + Duration::from_secs(2)));
    let (before, after) = chain.split_at(place.unwrap_or(chain.len()));
    [before, &[death], after].concat()
}

/// How long each step came after the one before. Empty where that is unknown or very short.
pub(crate) fn gaps(chain: &[CausalStep]) -> impl Iterator<Item = String> {
    let mut last: Option<Time> = None;
    chain.iter().map(move |link| {
        let gap = last.zip(link.at).map(|(last, at)| at.since(last)).filter(|gap| gap.as_millis() >= 100);
        last = link.at.or(last);
        gap.map(|gap| format!("+{}", format_duration(gap))).unwrap_or_default()
    })
}
