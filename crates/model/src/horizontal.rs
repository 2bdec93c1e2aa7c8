//! A HorizontalPodAutoscaler, whichever version of the API it was written in.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::vertical::TargetRef;
use crate::{Amount, Kind, Meta, Name, Pod, Resource, Store, owners_of};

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

    /// Whether its target owns the pod.
    pub fn scales(&self, store: &Store, pod: &Pod) -> bool {
        let mut owners = owners_of(&pod.meta, |meta| store.owner_of(meta).map(|owner| &owner.meta));
        self.target.as_ref().is_some_and(|target| {
            owners.any(|owner| (&owner.kind, &owner.name) == (&target.kind, &target.name))
        })
    }

    /// The other workloads and lone pods, as `Kind/name`, that it measures because its target's selector takes them in.
    pub fn others_measured(&self, store: &Store) -> BTreeSet<String> {
        let measures_pods = !self.metrics.is_empty() || self.other_metrics.iter().any(|kind| kind == "Pods");
        let target = self.target.as_ref().filter(|_| measures_pods && self.has_bounds());
        let workload = target.and_then(|target| {
            store.workload(Kind::named(&target.kind)?, &self.meta.key.sibling(&target.name))
        });
        // The selector of a stand-in is a guess.
        let workload = workload.filter(|workload| !workload.template.is_guessed && workload.wanted() > 0);
        let pods = workload
            .into_iter()
            .flat_map(|workload| store.pods_selected(self.meta.namespace(), &workload.selector));
        let others = pods.filter(|pod| pod.is_active() && !self.scales(store, pod));
        others
            .map(|pod| {
                store.owner_chain(&pod.meta).pop().unwrap_or_else(|| format!("Pod/{}", pod.meta.name()))
            })
            .collect()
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
