//! What the horizontal autoscaler learns of its target's pods.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::horizontal::{HorizontalAutoscaler, MetricGoal, ResourceMetric, ScalingRules};
use holdfast_model::{Amount, Phase, Pod, Resource, Time};
use holdfast_protocol::settings::MILLION;

use super::proposal::{Reading, Replica, Tolerated, propose};
use crate::actors::kubelet::containers::is_down;
use crate::actors::meter::{Meter, Meters};
use crate::actors::{Context, Futility};

/// The time over which metrics-server averages CPU. A sample counts if its pod was Ready throughout.
const METRIC_WINDOW: Duration = Duration::from_secs(15);

/// The part of the pods' use that is counted.
#[derive(Clone, Copy)]
pub(super) enum Load {
    All,
    WithoutStartup,
    /// Neither a start-up nor a share of a total.
    Fixed,
}

/// Works out the replicas that an autoscaler's metrics call for.
pub(super) struct ReplicaCalculator<'a> {
    pub(super) cx: &'a Context,
    pub(super) autoscaler: &'a HorizontalAutoscaler,
    /// Those that are neither terminating nor finished.
    pub(super) pods: Vec<&'a Arc<Pod>>,
    pub(super) current: u32,
}

impl<'a> ReplicaCalculator<'a> {
    /// The most that any metric calls for. `None` if the metrics do not tell.
    pub(super) fn proposal(&self, load: Load) -> Option<u32> {
        let proposals: Vec<_> =
            self.autoscaler.metrics.iter().map(|metric| self.proposal_of(metric, load)).collect();
        let is_complete = self.autoscaler.other_metrics.is_empty() && !proposals.contains(&None);
        // A metric that cannot be read might call for more.
        proposals.into_iter().flatten().max().filter(|most| is_complete || *most >= self.current)
    }

    fn proposal_of(&self, metric: &ResourceMetric, load: Load) -> Option<u32> {
        let mut meters = Meters::new(self.cx);
        let replica = |pod: &&'a Arc<Pod>| {
            let reading = self.reading(&mut meters, pod, metric, load);
            Some(Replica { reading, request: request(pod, metric)? })
        };
        let replicas = self.pods.iter().map(replica).collect::<Option<Vec<_>>>()?;
        propose(metric.goal, &replicas, self.current, &self.tolerated())
    }

    /// Why the replicas that the metrics call for will not help, if they will not.
    pub(super) fn futility(&self) -> Option<Futility> {
        let is_own = |pod: &&Arc<Pod>| self.autoscaler.scales(self.cx.api.store(), pod);
        let own = Self { pods: self.pods.iter().copied().filter(is_own).collect(), ..*self };
        if own.pods.len() < self.pods.len()
            && own.proposal(Load::All).is_some_and(|replicas| replicas <= self.current)
        {
            return Some(Futility::OtherPods);
        }
        let mut metrics = self.autoscaler.metrics.iter();
        let unmet = metrics.find(|metric| own.proposal_of(metric, Load::Fixed) > Some(self.current))?;
        Some(Futility::FixedUse(unmet.resource.clone()))
    }

    /// A resource whose utilisation cannot be worked out.
    pub(super) fn lacking_request(&self) -> Option<&Resource> {
        let lacks = |metric: &&ResourceMetric| self.pods.iter().any(|pod| request(pod, metric).is_none());
        self.autoscaler.metrics.iter().find(lacks).map(|metric| &metric.resource)
    }

    /// Whether time alone will change how some pod is counted.
    pub(super) fn has_young_pods(&self) -> bool {
        let is_young =
            |pod: &Pod| pod.status.ready_since.is_none_or(|since| self.cx.now() < since + METRIC_WINDOW);
        let mut running = self.pods.iter().filter(|pod| pod.status.phase == Phase::Running);
        running.any(|pod| self.is_initialising(pod) && is_young(pod))
    }

    fn tolerated(&self) -> Tolerated {
        let default = f64::from(self.cx.api.settings().actors.hpa_tolerance) / f64::from(MILLION);
        let of = |rules: Option<&ScalingRules>| {
            rules.and_then(|rules| rules.tolerance_millis).map_or(default, |millis| millis as f64 / 1000.0)
        };
        let behavior = self.autoscaler.behavior.as_ref();
        1.0 - of(behavior.map(|behavior| &behavior.down))..=1.0 + of(behavior.map(|behavior| &behavior.up))
    }

    fn reading(&self, meters: &mut Meters<'a>, pod: &'a Pod, metric: &ResourceMetric, load: Load) -> Reading {
        if pod.status.phase == Phase::Pending {
            return Reading::Unready;
        }
        let meter = if self.cx.is_measured(pod) { meters.of(pod) } else { None };
        let meter = meter.map(|meter| match load {
            Load::All => meter,
            Load::WithoutStartup => meter.without_startup(),
            Load::Fixed => meter.without_startup().without_shared_load(),
        });
        match meter.and_then(|meter| self.used(&meter, pod, metric)) {
            None => Reading::Missing,
            Some(_) if metric.resource == Resource::Cpu && self.is_starting(pod) => Reading::Unready,
            Some(amount) => Reading::Uses(amount),
        }
    }

    fn used(&self, meter: &Meter<'_>, pod: &Pod, metric: &ResourceMetric) -> Option<Amount> {
        let covered = pod.spec.lasting_containers().filter(|container| metric.covers(&container.name));
        let up = covered.filter(|container| !is_down(self.cx, pod, container));
        up.filter_map(|container| meter.used(container, &metric.resource)).reduce(|sum, amount| sum + amount)
    }

    fn is_initialising(&self, pod: &Pod) -> bool {
        self.cx.now() < started(pod) + self.cx.api.settings().actors.hpa_cpu_initialisation
    }

    fn is_starting(&self, pod: &Pod) -> bool {
        let status = &pod.status;
        if let Some(since) = status.ready_since {
            return self.is_initialising(pod) && self.cx.now() < since + METRIC_WINDOW;
        }
        let unready_since =
            status.crashes.iter().filter_map(|crash| crash.at).chain(status.last_transition).max();
        let delay = self.cx.api.settings().actors.hpa_initial_readiness_delay;
        self.is_initialising(pod) || unready_since.is_none_or(|since| since < started(pod) + delay)
    }
}

fn started(pod: &Pod) -> Time {
    pod.status.started.unwrap_or_default()
}

/// `None` if the metric needs one, and a container that it covers has none.
fn request(pod: &Pod, metric: &ResourceMetric) -> Option<Amount> {
    if let MetricGoal::AverageValue(_) = metric.goal {
        return Some(0);
    }
    if metric.container.is_none() && !pod.spec.pod_level.requests.is_empty() {
        return pod.spec.requests().get(&metric.resource);
    }
    let mut covered =
        pod.spec.lasting_containers().filter(|container| metric.covers(&container.name)).peekable();
    covered.peek()?;
    covered.map(|container| container.resources.requests.get(&metric.resource)).sum()
}
