//! How many replicas one metric calls for. Floating point is used where the real controller uses it.

use holdfast_model::Amount;
use holdfast_model::horizontal::MetricGoal;

/// What a metric tells of one pod.
#[derive(Clone, Copy)]
pub(super) enum Reading {
    Uses(Amount),
    /// It is starting, so what it uses says nothing of the load.
    Unready,
    Missing,
}

/// One pod's reading of a metric, and its request.
#[derive(Clone, Copy)]
pub(super) struct Replica {
    pub(super) reading: Reading,
    /// Matters only to a goal of utilisation.
    pub(super) request: Amount,
}

/// The ratios of use to goal that change nothing.
pub(super) type Tolerated = std::ops::RangeInclusive<f64>;

/// `None` if no ready pod reports.
pub(super) fn propose(goal: MetricGoal, pods: &[Replica], current: u32, range: &Tolerated) -> Option<u32> {
    let measured = |pod: &Replica| if let Reading::Uses(amount) = pod.reading { Some(amount) } else { None };
    let (seen, _) = ratio(goal, pods, measured)?;
    // Pods that tell nothing are taken to speak against the change.
    let (cautious, counted) = ratio(goal, pods, |pod| match (pod.reading, goal) {
        (Reading::Uses(amount), _) => Some(amount),
        _ if seen > 1.0 => Some(0),
        (Reading::Missing, MetricGoal::AverageValue(amount)) if seen < 1.0 => Some(amount),
        (Reading::Missing, MetricGoal::Utilisation(percent)) if seen < 1.0 => {
            Some(pod.request * Amount::from(percent.max(100)) / 100)
        }
        _ => None,
    })?;
    let replicas = (cautious * counted as f64).ceil() as u32;
    let is_guess = counted > pods.iter().filter_map(measured).count();
    let turns_round =
        if seen > 1.0 { cautious < 1.0 || replicas < current } else { cautious > 1.0 || replicas > current };
    Some(if range.contains(&cautious) || (is_guess && turns_round) { current } else { replicas })
}

/// Use over goal, among the pods for which `uses` has an amount, and how many those are.
fn ratio(
    goal: MetricGoal,
    pods: &[Replica],
    uses: impl Fn(&Replica) -> Option<Amount>,
) -> Option<(f64, usize)> {
    let (mut used, mut requested, mut count) = (0, 0, 0);
    for (amount, pod) in pods.iter().filter_map(|pod| Some((uses(pod)?, pod))) {
        (used, requested, count) = (used + amount, requested + pod.request, count + 1);
    }
    let (actual, wanted) = match goal {
        // In whole percent, rounded down.
        MetricGoal::Utilisation(percent) => (Amount::checked_div(used * 100, requested)?, f64::from(percent)),
        MetricGoal::AverageValue(amount) => (Amount::checked_div(used, count as Amount)?, amount as f64),
    };
    Some((actual as f64 / wanted, count))
}

#[cfg(test)]
mod tests {
    use super::Reading::{Missing, Unready, Uses};
    use super::*;

    #[test]
    fn pods_that_tell_nothing_damp_a_change() {
        for (readings, current, expected) in [
            (vec![Uses(100), Uses(100)], 2, Some(4)),
            (vec![Uses(55), Uses(55)], 2, Some(2)),
            (vec![Uses(56), Uses(56)], 2, Some(3)),
            (vec![Uses(10), Uses(10), Uses(10), Uses(10)], 4, Some(1)),
            (vec![Uses(10), Uses(10), Uses(10), Missing], 4, Some(3)),
            (vec![Uses(10), Uses(10), Uses(10), Unready], 4, Some(1)),
            (vec![Uses(90), Unready, Unready], 3, Some(3)),
            (vec![Uses(200), Missing], 2, Some(4)),
            (vec![Uses(70), Uses(70), Missing], 3, Some(3)),
            (vec![Unready, Missing], 2, None),
        ] {
            let pods: Vec<_> =
                readings.into_iter().map(|reading| Replica { reading, request: 100 }).collect();
            assert_eq!(propose(MetricGoal::Utilisation(50), &pods, current, &(0.9..=1.1)), expected);
        }
    }
}
