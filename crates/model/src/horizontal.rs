//! A HorizontalPodAutoscaler, whichever version of the API it was written in.

use std::time::Duration;

use crate::vertical::TargetRef;
use crate::{Amount, Meta, Name, Resource};

/// A HorizontalPodAutoscaler.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HorizontalAutoscaler {
    pub meta: Meta,
    pub target: Option<TargetRef>,
    pub min_replicas: u32,
    /// 0 in a manifest whose bounds the API would refuse.
    pub max_replicas: u32,
    pub metrics: Vec<ResourceMetric>,
    /// The type of each metric that is not about CPU or memory, such as `External`.
    pub other_metrics: Vec<Name>,
    /// Without it, the controller follows older rules, which differ from the defaults of this field.
    pub behavior: Option<Behavior>,
}

impl HorizontalAutoscaler {
    pub fn has_bounds(&self) -> bool {
        self.max_replicas > 0
    }

    /// The metrics whose target is a percentage of requests.
    pub fn utilisation_metrics(&self) -> impl Iterator<Item = &ResourceMetric> {
        self.metrics.iter().filter(|metric| matches!(metric.goal, MetricGoal::Utilisation(_)))
    }
}

/// A `Resource` or `ContainerResource` metric, with its target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResourceMetric {
    pub resource: Resource,
    /// `None` for the sum over a pod's containers.
    pub container: Option<Name>,
    pub goal: MetricGoal,
}

impl ResourceMetric {
    pub fn covers(&self, container: &str) -> bool {
        self.container.as_ref().is_none_or(|only| only == container)
    }
}

/// What the average pod should use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricGoal {
    /// A percentage of its requests.
    Utilisation(u32),
    AverageValue(Amount),
}

/// The `spec.behavior` of a HorizontalPodAutoscaler.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Behavior {
    pub up: ScalingRules,
    pub down: ScalingRules,
}

impl Default for Behavior {
    fn default() -> Self {
        let policy = |&step: &ScalingStep| ScalingPolicy { step, period: Duration::from_secs(15) };
        let rules = |stabilisation, steps: &[ScalingStep]| {
            let policies = steps.iter().map(policy).collect();
            ScalingRules { stabilisation, select: SelectPolicy::Max, policies, tolerance_millis: None }
        };
        Self {
            up: rules(Some(Duration::ZERO), &[ScalingStep::Pods(4), ScalingStep::Percent(100)]),
            down: rules(None, &[ScalingStep::Percent(100)]),
        }
    }
}

/// How fast to scale in one direction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScalingRules {
    /// `None` leaves it to kube-controller-manager's setting.
    pub stabilisation: Option<Duration>,
    pub select: SelectPolicy,
    pub policies: Vec<ScalingPolicy>,
    /// In thousandths. `None` leaves it to kube-controller-manager's setting.
    pub tolerance_millis: Option<Amount>,
}

/// Which policy counts: the one that allows the largest change, or the smallest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SelectPolicy {
    Max,
    Min,
    Disabled,
}

/// At most one `step` in any `period`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScalingPolicy {
    pub step: ScalingStep,
    pub period: Duration,
}

/// The most by which a scaling policy lets the replicas change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScalingStep {
    Pods(u32),
    Percent(u32),
}
