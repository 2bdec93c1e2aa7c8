//! Budgets that held a drain for long, though it finished.

use std::time::Duration;

use holdfast_model::format_duration;
use holdfast_model::text::some_of;
use holdfast_protocol::{Finding, Rule};

use crate::actors::Cluster;

/// Longer than a few replacements take to start, one after another.
const LONG_HOLD: Duration = Duration::from_secs(10 * 60);

pub(super) fn findings(cluster: &Cluster) -> impl Iterator<Item = Finding> {
    cluster.drains.past_holds().filter_map(|(budget, hold)| {
        let total = Some(hold.waits.values().sum()).filter(|total| *total >= LONG_HOLD)?;
        let (cause, longest) = hold.waits.iter().max_by_key(|(_, wait)| **wait)?;
        let [total, longest] = [total, *longest].map(|time| format_duration(Duration::from_secs(time.as_secs())));
        let message = format!(
            "PodDisruptionBudget {budget} held the drain of {} for {total}; the cause of {longest} of that: {cause}",
            some_of(&hold.nodes)
        );
        Some(Finding::warning(Rule::DrainHeld, format!("PodDisruptionBudget/{}", budget.name), message))
    })
}
