//! Computes a recommendation from a container's history.

use holdfast_model::vertical::{Recommendation, SIZED, VerticalAutoscaler};
use holdfast_model::{Amount, Name, Resource, Time};
use holdfast_protocol::Settings;
use holdfast_protocol::behaviour::vertical::EstimatorStrategy;
use holdfast_protocol::settings::MILLION;

use crate::sizing::allowed_by;
use crate::usage_history::{ContainerHistory, HOURS_KEPT, HOURS_OF_A_DAY};

/// Computes the recommendations of one autoscaler from its containers' histories.
pub(super) struct Estimator<'a> {
    pub(super) settings: &'a Settings,
    pub(super) autoscaler: &'a VerticalAutoscaler,
    pub(super) now: Time,
    /// The number of containers, which share the pod's minimum equally.
    pub(super) containers: usize,
}

/// Lower bound, target and upper bound.
pub(super) type Range = [Amount; 3];

impl Estimator<'_> {
    pub(super) fn recommend(&self, container: &Name, history: &ContainerHistory) -> Option<Recommendation> {
        let policy = self.autoscaler.policy_for(container);
        let standing = self.autoscaler.status.recommendation(container);
        let mut recommendation = Recommendation { container: container.clone(), ..Recommendation::default() };
        for resource in SIZED.iter().filter(|resource| policy.controls(resource)) {
            let range = match self.settings.behaviour.vertical.estimator {
                EstimatorStrategy::Percentiles => super::stock::estimate(self, resource, history),
                EstimatorStrategy::StableTarget => {
                    let standing =
                        standing.and_then(|old| old.uncapped.get(resource).or(old.target.get(resource)));
                    self.stable_target(resource, history, standing)
                }
            };
            let Some(range) = range else { continue };
            let [lower, target, upper] = range.map(|amount| allowed_by(policy, resource, amount));
            recommendation.lower.set(resource, lower);
            recommendation.target.set(resource, target);
            recommendation.upper.set(resource, upper);
            recommendation.uncapped.set(resource, range[1]);
        }
        (!recommendation.target.is_empty()).then_some(recommendation)
    }

    pub(super) fn margin_of(&self, amount: Amount) -> Amount {
        amount * Amount::from(self.settings.recommendation_margin) / Amount::from(MILLION)
    }

    pub(super) fn floor(&self, resource: &Resource) -> Amount {
        let of_pod = match resource {
            Resource::Cpu => Amount::from(self.settings.pod_min_cpu_millicores),
            _ => Amount::from(self.settings.pod_min_memory_mb) << 20,
        };
        of_pod / self.containers.max(1) as Amount
    }

    /// The target stands until use eats into its margin, or has fallen well below it. The bounds are
    /// wide, because only a request outside them is worth a disruption.
    fn stable_target(
        &self,
        resource: &Resource,
        history: &ContainerHistory,
        standing: Option<Amount>,
    ) -> Option<Range> {
        let is_cpu = *resource == Resource::Cpu;
        let lasting =
            if is_cpu { history.cpu.percentile(resource, 0.9) } else { history.peak(resource, HOURS_KEPT) };
        let Some(lasting) = lasting else { return standing.map(|target| [0, target, target]) };
        // A resize in place is free, so it can follow the recent peak. Too little CPU only slows a
        // container, where too little memory kills it: hence an hour for one, and a day for the other.
        let recent = history.peak(resource, if is_cpu { 2 } else { HOURS_OF_A_DAY });
        let (used, falls_below_percent) = match recent {
            Some(recent) if self.autoscaler.mode.resizes_in_place() => (recent, if is_cpu { 90 } else { 95 }),
            _ => (lasting, 80),
        };
        let margin = self.margin_of(used);
        let wanted = (used + margin).max(self.floor(resource));
        let least = (used + if is_cpu { margin / 5 } else { margin * 2 / 3 }).max(self.floor(resource));
        let may_fall =
            !history.is_thin() && !history.is_just_after_gap() && self.now >= history.imported_until;
        let stands =
            |target: &Amount| *target >= least && !(may_fall && wanted * 100 < target * falls_below_percent);
        let target = standing.filter(stands).unwrap_or(wanted);

        // The median's bucket may end a twentieth above it.
        let short_below = if is_cpu { history.cpu.percentile(resource, 0.5)? * 20 / 21 } else { lasting };
        Some([short_below.min(used).min(target), target, target.max(lasting) * 3 / 2])
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use holdfast_model::Key;
    use holdfast_model::vertical::{CheckpointStatus, Sample, UpdateMode};
    use holdfast_protocol::Policy;
    use holdfast_protocol::behaviour::Behaviour;

    use super::*;

    const MIB: Amount = 1 << 20;
    const START: Time = Time::from_millis(1_767_312_000_000);

    fn at(minute: u64) -> Time {
        START + Duration::from_secs(minute * 60)
    }

    fn feed(
        history: &mut ContainerHistory,
        minutes: impl Iterator<Item = u64>,
        usage: impl Fn(u64) -> (Amount, Amount),
    ) {
        for minute in minutes {
            let (cpu, mib) = usage(minute);
            let pod = Key::new("default", "web");
            history.add(&Sample { pod, container: "app".into(), at: at(minute), cpu, memory: mib * MIB });
        }
    }

    fn history(hours: u64, usage: impl Fn(u64) -> (Amount, Amount)) -> ContainerHistory {
        let mut history = ContainerHistory::default();
        feed(&mut history, 0..=hours * 60, usage);
        history
    }

    fn ranges(policy: Policy, history: &ContainerHistory) -> [Range; 2] {
        let settings = &Settings::under(policy);
        let autoscaler = &VerticalAutoscaler { mode: UpdateMode::Recreate, ..VerticalAutoscaler::default() };
        let estimator = Estimator { settings, autoscaler, now: at(0), containers: 1 };
        let recommendation = estimator.recommend(&"app".into(), history).unwrap();
        SIZED.map(|resource| {
            [&recommendation.lower, &recommendation.target, &recommendation.upper]
                .map(|amounts| amounts.amount(&resource))
        })
    }

    fn one_peak(minute: u64) -> (Amount, Amount) {
        (500, if minute == 178 * 60 { 1024 } else { 400 })
    }

    #[test]
    fn stock_gives_the_figures_worked_out_from_its_formulas() {
        let steady: fn(u64) -> (Amount, Amount) = |_| (500, 1024);
        let step = |minute| if minute < 48 * 60 { (200, 512) } else { (1000, 1024) };
        for (hours, usage, expected) in [
            (1, steady, [[559, 587, 14675], [1181278014, 1238659775, 30966494375]]),
            (24, steady, [[585, 587, 1174], [1236186166, 1238659775, 2477319550]]),
            (192, steady, [[586, 587, 660], [1238350168, 1238659775, 1393492246]]),
            (50, step, [[246, 247, 1728], [1237471517, 1238659775, 1833216467]]),
            (51, step, [[246, 1168, 1717], [1237494799, 1238659775, 1821558492]]),
            (188, one_peak, [[586, 587, 661], [1238343581, 1238659775, 1396786554]]),
        ] {
            assert_eq!(ranges(Policy::Stock, &history(hours, usage)), expected, "after {hours}h");
        }
    }

    #[test]
    fn a_restart_loses_the_open_peak_under_stock_and_nothing_under_holdfast() {
        let before = history(188, one_peak);
        let restarted = |policy| {
            let mut history = ContainerHistory::load(
                &before.save(&Behaviour::of(policy).vertical, at(188 * 60)),
                at(188 * 60),
            )
            .unwrap();
            feed(&mut history, [188 * 60 + 1].into_iter(), one_peak);
            ranges(policy, &history)
        };
        assert_eq!(restarted(Policy::Stock), [[586, 587, 661], [511642357, 511772986, 577099916]]);
        assert_eq!(restarted(Policy::Holdfast), ranges(Policy::Holdfast, &before));
    }

    #[test]
    fn an_oom_kill_adds_a_fifth_or_100_mib_to_the_most_that_the_container_had() {
        for (measured, had, needed) in [(0, 1000, 1200), (0, 1, 101), (3000, 1000, 3600)] {
            let mut history = history(0, |_| (1, measured));
            (0..2).for_each(|minute| history.add_oom(&Key::new("default", "web"), had * MIB, at(minute)));
            assert_eq!(history.peak(&Resource::Memory, 1), Some(needed * MIB));
        }
    }

    #[test]
    fn a_stored_history_of_version_1_opens_whole_and_a_later_one_is_refused() {
        let stored = r#"{"version":1,"updated":1767312000000,"cpu":{"reference":1767312000000,"weights":{"25":0.1}},
            "hours":{"490919":[null,900],"490920":[500,700]},"rounds":7,"lastOom":1767311000000,
            "steadyAt":1767315600000,"importedUntil":1767315000000,"backfilled":true}"#;
        let saved = |text: &str| CheckpointStatus {
            updated: Some(START),
            exact: Some(text.into()),
            ..CheckpointStatus::default()
        };
        let again = ContainerHistory::load(&saved(stored), START)
            .unwrap()
            .save(&Behaviour::of(Policy::Holdfast).vertical, START)
            .exact
            .unwrap();
        let whole = stored
            .replace("true}", r#"true,"allTime":[500,900],"subject":null,"lowersLimits":[false,false]}"#);
        assert_eq!(again, whole.split_whitespace().collect::<String>());
        let refusal = ContainerHistory::load(&saved(r#"{"version":2}"#), START).unwrap_err();
        assert_eq!(refusal, "its history has version 2, and this release reads 1");
    }
}
