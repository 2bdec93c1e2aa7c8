//! The periods in which a workload has no ready pod.

use std::cmp::Reverse;
use std::time::Duration;

use holdfast_model::Time;

use super::Baseline;
use super::situation::{Holder, Situation};
use crate::judgement::Outage;
use crate::timeline::Count;

/// About how much the lengths of the same outage differ from run to run.
const USUAL_SPREAD: Duration = Duration::from_secs(15);

pub(super) fn is_down(count: &Count) -> bool {
    count.ready == 0 && count.wanted > 0
}

/// Those that the action is to blame for, the longest first. Jobs and bare pods have none.
pub(super) fn outages(baseline: &Baseline, after: &Situation) -> Vec<Outage> {
    let (before, mut outages) = (&baseline.situation, Vec::new());
    for (holder, track) in after.tracks.iter().filter(|(holder, track)| !track.is_batch && !holder.is_pod()) {
        let earlier = before.lately(holder);
        let mut periods = periods(earlier.iter().any(|count| count.ready > 0), &track.steps);
        // A run that does not settle may end in the middle of a short one.
        let is_recent = |from: &Time| after.restless_since.is_some_and(|since| since < *from);
        periods.pop_if(|(from, until)| until.is_none() && is_recent(from));
        let whole_run =
            before.tracks.get(holder).filter(|_| baseline.is_parallel).map(|track| &track.steps[..]);
        // One that is far longer than any without the action is still its doing.
        let length =
            |(from, until): &(Time, Option<Time>)| until.map_or(Duration::MAX, |until| until.since(*from));
        if let Some(usual) = self::periods(true, whole_run.unwrap_or(earlier)).iter().map(length).max() {
            periods.retain(|period| {
                period.1.is_none() || length(period) / 2 > usual.saturating_add(USUAL_SPREAD)
            });
        }
        let Holder { namespace, object } = holder;
        let outage =
            |(from, until)| Outage { namespace: namespace.clone(), object: object.clone(), from, until };
        outages.extend(periods.into_iter().map(outage));
    }
    outages.sort_by_key(|outage| Reverse(outage.length().unwrap_or(Duration::MAX)));
    outages
}

fn periods(mut was_up: bool, steps: &[Count]) -> Vec<(Time, Option<Time>)> {
    let mut periods: Vec<(Time, Option<Time>)> = Vec::new();
    for step in steps {
        match periods.last_mut() {
            Some((_, until @ None)) if !is_down(step) => *until = Some(step.at),
            _ if was_up && is_down(step) => periods.push((step.at, None)),
            _ => {}
        }
        was_up = step.ready > 0;
    }
    periods
}
