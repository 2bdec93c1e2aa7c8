//! How fast replicas follow the recommendations: stabilisation windows and scaling policies.

use std::time::Duration;

use holdfast_model::Time;
use holdfast_model::horizontal::{
    HorizontalAutoscaler, ScalingPolicy, ScalingRules, ScalingStep, SelectPolicy,
};

/// No policy's period can be longer.
const MAX_PERIOD: Duration = Duration::from_secs(30 * 60);

/// What the controller remembers of one autoscaler.
#[derive(Default)]
pub(super) struct ScaleHistory {
    /// Each with the last time that it was made, oldest first.
    recommendations: Vec<(Time, u32)>,
    /// Each with the replicas that it added, or took away.
    changes: Vec<(Time, i64)>,
}

impl ScaleHistory {
    pub(super) fn is_new(&self) -> bool {
        self.recommendations.is_empty()
    }

    pub(super) fn recommend(&mut self, at: Time, replicas: u32) {
        self.recommendations.pop_if(|(_, last)| *last == replicas);
        self.recommendations.push((at, replicas));
    }

    pub(super) fn note_change(&mut self, now: Time, from: u32, to: u32) {
        self.changes.retain(|(at, _)| now < *at + MAX_PERIOD);
        self.changes.push((now, i64::from(to) - i64::from(from)));
    }

    /// The replicas to have now. `current` is within the autoscaler's bounds.
    pub(super) fn follow(
        &mut self,
        now: Time,
        autoscaler: &HorizontalAutoscaler,
        default_window: Duration,
        current: u32,
        proposed: u32,
    ) -> u32 {
        let behavior = autoscaler.behavior.as_ref();
        let up_window = behavior.and_then(|behavior| behavior.up.stabilisation).unwrap_or_default();
        let down_window = behavior.and_then(|behavior| behavior.down.stabilisation).unwrap_or(default_window);
        self.recommendations.retain(|(at, _)| now < *at + up_window.max(down_window));
        self.recommend(now, proposed);
        let within = |window| {
            self.recommendations.iter().filter(move |(at, _)| now < *at + window).map(|entry| entry.1)
        };
        let (lowest, highest) =
            (within(up_window).fold(proposed, u32::min), within(down_window).fold(proposed, u32::max));
        let paced = match behavior {
            None => highest.min(current.saturating_mul(2).max(4)),
            Some(behavior) if lowest > current => {
                lowest.min(current.saturating_add(self.allowance(now, &behavior.up, current, 1)))
            }
            Some(behavior) if highest < current => {
                highest.max(current.saturating_sub(self.allowance(now, &behavior.down, current, -1)))
            }
            Some(_) => current,
        };
        paced.min(autoscaler.max_replicas).max(autoscaler.min_replicas)
    }

    /// How many replicas may be added now or, with a `sign` of -1, taken away.
    fn allowance(&self, now: Time, rules: &ScalingRules, current: u32, sign: i64) -> u32 {
        let allowed = rules.policies.iter().map(|&ScalingPolicy { step, period }| {
            let lately: i64 =
                self.changes.iter().filter(|(at, _)| now < *at + period).map(|change| change.1).sum();
            let before = i64::from(current) - lately;
            let bound = match step {
                ScalingStep::Pods(pods) => before + sign * i64::from(pods),
                ScalingStep::Percent(percent) => {
                    let exact = before as f64 * (1.0 + sign as f64 * f64::from(percent) / 100.0);
                    (if sign > 0 { exact.ceil() } else { exact.floor() }) as i64
                }
            };
            (sign * (bound - i64::from(current))).clamp(0, u32::MAX.into()) as u32
        });
        match rules.select {
            SelectPolicy::Max => allowed.max().unwrap_or(0),
            SelectPolicy::Min => allowed.min().unwrap_or(0),
            SelectPolicy::Disabled => 0,
        }
    }
}
