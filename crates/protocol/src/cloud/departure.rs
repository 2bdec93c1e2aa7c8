//! Why the cloud ended a machine, by its own records.

use std::time::Duration;

use holdfast_model::{Name, Time, format_duration};

use crate::cloud::NodeGroup;
use crate::{Attribution, CausalStep, Cause};

/// Rebalancing follows a removal within minutes, but takes one instance after another.
const MAX_REBALANCE_DELAY: Duration = Duration::from_secs(3600);

/// The cloud's record of an instance's termination.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InstanceTermination {
    /// When the termination began.
    pub at: Time,
    /// As `instance_id` gives it.
    pub instance: Name,
    pub reason: CloudReason,
    /// The cloud's own words, if it has any.
    pub detail: Name,
}

/// Why the cloud terminated an instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloudReason {
    ZoneRebalance,
    HealthCheck,
    /// Its two minutes of notice have begun, and no hook can add to them.
    Spot,
    /// The cloud expects a Spot interruption, and replaces the instance ahead of it.
    SpotAtRisk,
    InstanceRefresh,
    /// Somebody asked for this instance to be terminated; the cloud does not say who.
    Request {
        shrinks: bool,
    },
    /// Somebody lowered the target, and the cloud chose the instance.
    TargetLowered,
    ScalingPolicy,
    Other,
}

impl CloudReason {
    pub fn cause(self) -> Cause {
        if self == Self::ZoneRebalance { Cause::ZoneRebalance } else { Cause::Cloud }
    }

    /// What follows "terminated its machine".
    pub fn explanation(self) -> Option<&'static str> {
        Some(match self {
            Self::ZoneRebalance => "to even out its zones (zone rebalancing, AZRebalance)",
            Self::HealthCheck => "because it failed a health check",
            Self::Spot => "for a Spot interruption",
            Self::SpotAtRisk => "ahead of a likely Spot interruption",
            Self::InstanceRefresh => "for an instance refresh",
            Self::Request { .. } => "at someone's request",
            Self::TargetLowered => "because someone lowered its desired capacity",
            Self::ScalingPolicy => "for one of its own scaling policies",
            Self::Other => return None,
        })
    }
}

impl InstanceTermination {
    pub const ACTOR: &str = "cloud";

    /// `scaled_down` gives the name of an instance's node, if an autoscaler is known to have removed it.
    pub fn attribution(&self, group: &NodeGroup, scaled_down: impl Fn(&str) -> Option<Name>) -> Attribution {
        self.describe("terminated", group, scaled_down)
    }

    /// The explanation of a termination that a lifecycle hook is still delaying.
    pub fn account_under_way(&self, group: &NodeGroup, scaled_down: impl Fn(&str) -> Option<Name>) -> String {
        self.describe("is terminating", group, scaled_down).why
    }

    fn describe(
        &self,
        verb: &str,
        group: &NodeGroup,
        scaled_down: impl Fn(&str) -> Option<Name>,
    ) -> Attribution {
        let mut why = format!("the cloud's group {} {verb} its machine", group.name);
        let mut chain = Vec::new();
        match self.reason.explanation() {
            Some(explanation) => {
                why += &format!(" {explanation}");
                chain.extend(self.detail_step());
            }
            None if self.detail.is_empty() => {}
            None => why += &format!(": {}", self.detail),
        }
        if let Some(earlier) = self.rebalance_trigger(group) {
            let removal = match scaled_down(&earlier.instance) {
                Some(node) => format!("the scale-down of {node}"),
                None => format!("the removal of {} on request", earlier.instance),
            };
            why += &format!(", {} after {removal}", format_duration(self.at.since(earlier.at)));
            let what = format!("{removal} is the last to shrink {}", group.name);
            chain.insert(0, CausalStep::new(earlier.at, what));
        }
        Attribution::observed(self.reason.cause(), Self::ACTOR, why).after(chain)
    }

    /// The cloud's own words as a step of a chain, if it has any.
    pub fn detail_step(&self) -> Option<CausalStep> {
        (!self.detail.is_empty()).then(|| CausalStep::new(self.at, format!("the cloud: {}", self.detail)))
    }

    fn rebalance_trigger<'a>(&self, group: &'a NodeGroup) -> Option<&'a Self> {
        if self.reason != CloudReason::ZoneRebalance {
            return None;
        }
        let could_trigger = |earlier: &&Self| {
            earlier.reason == CloudReason::Request { shrinks: true }
                && (self.at - MAX_REBALANCE_DELAY..=self.at).contains(&earlier.at)
        };
        group.departures.iter().rfind(could_trigger)
    }
}
