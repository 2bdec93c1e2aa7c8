//! OOM kills that a VerticalPodAutoscaler cannot end, because its `maxAllowed` is too low.

use std::collections::BTreeSet;

use holdfast_model::text::counted;
use holdfast_model::vertical::{UpdateMode, VerticalAutoscaler};
use holdfast_model::{Amount, Key, Kind, Map, Name, Pod, Resource};
use holdfast_protocol::{Finding, Rule};

use crate::actors::Cluster;

/// Finds containers that are killed though they have all the memory that their autoscaler may give.
#[derive(Default)]
pub(super) struct CappedKills {
    /// By autoscaler and container.
    kills: Map<(Key, Name), Kills>,
    have_metrics_failed: bool,
}

/// The kills of one container at its cap.
struct Kills {
    count: usize,
    target: String,
    max_allowed: Amount,
    limit: Amount,
}

impl CappedKills {
    pub(super) fn note_metrics(&mut self, cluster: &Cluster) {
        self.have_metrics_failed |= !cluster.cx.has_metrics;
    }

    pub(super) fn on_oom_kill(&mut self, cluster: &Cluster, pod: &Pod) {
        let (store, memory) = (cluster.store(), &Resource::Memory);
        let Some(container) = pod.status.crashes.last().map(|crash| &crash.container) else { return };
        let Some((request, limit)) = pod.running_size(container).map(|size| size.of(memory)) else { return };
        let owners = store.owner_chain(&pod.meta);
        for autoscaler in store.in_namespace::<VerticalAutoscaler>(pod.meta.namespace()) {
            let policy = autoscaler.policy_for(container);
            // Under RequestsOnly a higher cap would not raise the limit.
            let sets_limit =
                autoscaler.mode != UpdateMode::Off && policy.controls(memory) && policy.scales_limits;
            if let Some(max_allowed) = policy.max.get(memory).filter(|most| sets_limit && *most <= request)
                && let Some(target) = autoscaler.target.as_ref().map(ToString::to_string)
                && owners.contains(&target)
            {
                let key = (autoscaler.meta.key.clone(), container.clone());
                let count = self.kills.get(&key).map_or(0, |kills| kills.count) + 1;
                self.kills.insert(key, Kills { count, target, max_allowed, limit });
            }
        }
    }

    pub(super) fn diagnose(&self, findings: &mut BTreeSet<Finding>) {
        for ((autoscaler, container), Kills { count, target, max_allowed, limit }) in &self.kills {
            let object = format!("{}/{}", Kind::VerticalPodAutoscaler, autoscaler.name);
            // A container that keeps being killed gives no samples, which is no fault of the metrics.
            if !self.have_metrics_failed {
                findings.retain(|known| (known.rule, &known.object) != (Rule::VpaMetricsMissing, &object));
            }
            let [max_allowed, limit] = [*max_allowed, *limit].map(|amount| Resource::Memory.format(amount));
            let message = format!(
                "{autoscaler}: container {container} of {target} was OOM-killed {} at a limit of {limit}, which cannot \
                 grow because maxAllowed caps its memory request at {max_allowed}; raise maxAllowed",
                counted(*count, "time")
            );
            findings.insert(Finding::warning(Rule::VpaCapTooLow, object, message));
        }
    }
}
