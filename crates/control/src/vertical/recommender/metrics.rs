//! The inputs of one round: valid samples and OOM kills.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::vertical::{SIZED, Sample};
use holdfast_model::{Amount, Change, Name, Node, Pod, Resource, ResourceRequirements, Store, Time};
use holdfast_protocol::Settings;
use holdfast_protocol::behaviour::vertical::VerticalBehaviour;

use crate::usage_history::DAY;
use crate::workload::template::as_created;

/// A sample may be this old, or three rounds if that is more.
const FRESH_FOR: Duration = Duration::from_secs(5 * 60);
/// A sample is a mean, so a container that uses this much of its CPU limit has been throttled.
const THROTTLED_PERCENT: Amount = 90;
const CLOCK_SKEW: Duration = Duration::from_secs(60);
const MAX_MILLICORES: Amount = 10_000_000;
const MAX_BYTES: Amount = 1 << 46;
/// No container uses this many times what its node offers.
const MAX_OF_NODE: Amount = 10;

/// The valid samples and the OOM kills of one autoscaler's pods in one round.
#[derive(Clone, Default)]
pub(crate) struct RoundMetrics<'a> {
    pub(super) samples: Vec<&'a Sample>,
    pub(super) overuse_samples: Vec<OveruseSample<'a>>,
    pub(crate) ooms: Vec<&'a OomInfo>,
    /// Why samples are missing.
    pub(super) fault: Option<String>,
    pub(super) fresh_since: Time,
}

/// A sample that shows its container short of a resource.
#[derive(Clone)]
pub(super) struct OveruseSample<'a> {
    pub(super) pod: &'a Pod,
    pub(super) sample: &'a Sample,
    pub(super) bound: UsageBound,
    pub(super) threshold: Amount,
}

/// A request or limit that a container's use is compared with.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum UsageBound {
    CpuRequest,
    MemoryRequest,
    CpuLimit,
}

impl UsageBound {
    pub(crate) fn request_of(resource: &Resource) -> Self {
        if *resource == Resource::Cpu { Self::CpuRequest } else { Self::MemoryRequest }
    }

    /// The use above which a container of this size is short.
    pub(super) fn threshold(self, size: &ResourceRequirements) -> Option<Amount> {
        let cpu_limit = || size.limits.get(&Resource::Cpu).filter(|limit| *limit > 0);
        match self {
            Self::CpuRequest => Some(size.requests.amount(&Resource::Cpu)),
            Self::MemoryRequest => Some(size.requests.amount(&Resource::Memory)),
            Self::CpuLimit => Some(cpu_limit()? * THROTTLED_PERCENT / 100),
        }
    }
}

/// One OOM kill of a container, or its eviction for memory. It holds the pod, which may be deleted before the next round.
#[derive(Clone)]
pub(crate) struct OomInfo {
    pub(crate) pod: Arc<Pod>,
    pub(super) container: Name,
    pub(super) at: Time,
    /// The memory that was not enough.
    pub(super) had: Amount,
    /// This process saw the kill happen. If false, an earlier process may have counted it already.
    pub(super) is_new: bool,
}

pub(super) fn is_plausible(sample: &Sample, now: Time) -> bool {
    (0..=MAX_MILLICORES).contains(&sample.cpu)
        && (0..=MAX_BYTES).contains(&sample.memory)
        && sample.at <= now + CLOCK_SKEW
}

/// Rejects samples whose use or time is impossible.
pub(crate) struct SampleValidator<'a> {
    store: &'a Store,
    now: Time,
    /// In the order of `SIZED`, the use that is too much for the smallest node.
    suspect_from: [Amount; 2],
}

fn too_much_for(node: &Node) -> [Amount; 2] {
    SIZED.map(|resource| match node.allocatable.amount(&resource) {
        all @ 1.. => (all + 1) * MAX_OF_NODE,
        _ => Amount::MAX,
    })
}

impl<'a> SampleValidator<'a> {
    pub(crate) fn new(store: &'a Store, now: Time) -> Self {
        let least = |a: [Amount; 2], b: [Amount; 2]| [a[0].min(b[0]), a[1].min(b[1])];
        let suspect_from = store.all::<Node>().map(|node| too_much_for(node)).fold([Amount::MAX; 2], least);
        Self { store, now, suspect_from }
    }

    pub(crate) fn is_valid(&self, sample: &Sample, pod: &Pod) -> bool {
        let is_below = |[cpu, memory]: [Amount; 2]| sample.cpu < cpu && sample.memory < memory;
        let fits_node = || self.store.node_of(pod).is_none_or(|node| is_below(too_much_for(node)));
        is_plausible(sample, self.now) && (is_below(self.suspect_from) || fits_node())
    }
}

impl<'a> RoundMetrics<'a> {
    pub(crate) fn new(settings: &Settings, now: Time, failure: Option<&Name>) -> Self {
        Self {
            fault: failure.map(|why| format!("the metrics could not be read: {why}")),
            fresh_since: now - FRESH_FOR.max(settings.recommender_interval.saturating_mul(3)),
            ..Self::default()
        }
    }

    /// `like` runs with the same sizes as `pod`.
    pub(crate) fn add(&mut self, sample: &'a Sample, pod: &'a Pod, like: &Pod, is_valid: bool) {
        if !is_valid {
            let Sample { pod, container, .. } = sample;
            self.fault.get_or_insert_with(|| {
                format!("container {container} of {} reports a use or a time that cannot be", pod.name)
            });
        } else if sample.at >= self.fresh_since {
            self.samples.push(sample);
            let Some(size) = like.running_size(&sample.container) else { return };
            for bound in [UsageBound::CpuRequest, UsageBound::MemoryRequest, UsageBound::CpuLimit] {
                let used = if bound == UsageBound::MemoryRequest { sample.memory } else { sample.cpu };
                if let Some(threshold) = bound.threshold(size).filter(|threshold| used > *threshold) {
                    self.overuse_samples.push(OveruseSample { pod, sample, bound, threshold });
                }
            }
        }
    }
}

/// The limit in the container's template.
pub(super) fn template_limit(store: &Store, pod: &Pod, container: &str, of: &Resource) -> Option<Amount> {
    as_created(store, pod).spec.container(container)?.resources.limits.get(of)
}

impl OomInfo {
    /// The memory limit in the container's template, if it was killed under a lower one.
    pub(crate) fn denied_limit(&self, store: &Store) -> Option<Amount> {
        template_limit(store, &self.pod, &self.container, &Resource::Memory).filter(|limit| *limit > self.had)
    }

    pub(crate) fn all_in(change: &Change, behaviour: &VerticalBehaviour, now: Time) -> Vec<Self> {
        let (before, Some(pod)) = change.of::<Pod>() else { return Vec::new() };
        let mut ooms = Vec::new();

        let is_new = before.is_some();
        let counts = is_new || behaviour.counts_earlier_oom_kills;
        for crash in pod.status.crashes.iter().filter(|crash| counts && crash.is_oom()) {
            let mut earlier = before.iter().flat_map(|pod| &pod.status.crashes);
            let is_known = earlier.any(|known| (&known.container, known.at) == (&crash.container, crash.at));
            let at = crash.at.unwrap_or(now).min(now);
            // A resize may have come with the restart.
            let Some(size) = before.unwrap_or(pod).running_size(&crash.container) else { continue };
            if is_known || now >= at + DAY {
                continue;
            }
            let (request, limit) = size.of(&Resource::Memory);
            let had = if behaviour.bumps_oom_from_limit { request.max(limit) } else { request };
            let had = had.clamp(0, MAX_BYTES);
            ooms.push(Self { pod: pod.clone(), container: crash.container.clone(), at, had, is_new });
        }
        let at = if is_new { now } else { pod.status.last_transition.unwrap_or_default().min(now) };
        if counts && now < at + DAY && before.is_none_or(|pod| pod.evicted_for_memory().next().is_none()) {
            ooms.extend(pod.evicted_for_memory().map(|(container, used)| Self {
                pod: pod.clone(),
                container: container.into(),
                at,
                had: used.clamp(0, MAX_BYTES),
                is_new,
            }));
        }
        ooms
    }
}
