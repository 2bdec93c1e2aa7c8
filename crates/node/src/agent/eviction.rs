//! Evicts pods when the node is short of memory: one at a time, and only while that is still so.

use std::cmp::Reverse;
use std::time::Duration;

use holdfast_model::{Amount, Map, Resource, Time};

use super::context::{CallSlot, Context};
use super::pod::PodWorker;
use super::protocol::{EventReason, HostCall, NodeStats, Reply};
use crate::PodUid;

/// A pod to evict, and the message for its status.
type Victim = (PodUid, String);

const INTERVAL: Duration = Duration::from_secs(2);
/// The next pod is evicted after this long, even if the last has not freed its memory.
const MAX_WAIT: Duration = Duration::from_secs(30);

/// Watches the node's memory, and picks a pod to evict when too little is available.
#[derive(Default)]
pub(super) struct EvictionManager {
    /// Its purpose says whether the stats were requested while no evicted pod was still stopping.
    stats: CallSlot<bool>,
    /// Its purpose holds the pods that are measured, and how much memory was available.
    usages: CallSlot<(Vec<PodUid>, Amount)>,
    last_eviction: Time,
    pub(super) latest: Option<NodeStats>,
}

/// The memory that is free on the node, or within the pods' share if that is less.
pub(super) fn available_memory(context: &Context<'_>, stats: &NodeStats) -> Amount {
    let for_pods = context.node.for_pods().amount(&Resource::Memory);
    stats.available_memory.min(for_pods - stats.memory_of_pods).max(0)
}

impl EvictionManager {
    pub(super) fn step(
        &mut self,
        context: &mut Context<'_>,
        workers: &Map<PodUid, PodWorker>,
    ) -> Option<Victim> {
        if let Some((is_settled, Ok(Reply::NodeStats(stats)))) = self.stats.receive(context) {
            self.latest = Some(stats);
            self.stats.wait_until(context.now + INTERVAL);
            let available = available_memory(context, &stats);
            if is_settled && available < context.node.options.memory_threshold {
                context.emit(EventReason::EvictionThresholdMet, "Attempting to reclaim memory");
                let candidates = workers.iter().filter(|(_, worker)| worker.is_evictable());
                let (pods, cgroups) = candidates.map(|(uid, worker)| (uid.clone(), worker.cgroup())).unzip();
                self.usages.send(context, (pods, available), HostCall::MemoryUsage(cgroups));
            }
        }
        let victim = match self.usages.receive(context) {
            Some(((pods, available), Ok(Reply::Bytes(usages)))) => {
                choose(context, workers, pods.into_iter().zip(usages), available)
            }
            _ => None,
        };
        if victim.is_some() {
            self.last_eviction = context.now;
        }
        if !self.usages.is_busy() {
            let is_one_dying = victim.is_some() || workers.values().any(PodWorker::is_being_evicted);
            let is_settled = !is_one_dying || context.now >= self.last_eviction + MAX_WAIT;
            self.stats.offer(context, is_settled, HostCall::NodeStats);
        }
        victim
    }
}

/// Ranks as the kubelet does: a pod that uses more than it requests, then the lowest priority, then the largest excess.
fn choose(
    context: &Context<'_>,
    workers: &Map<PodUid, PodWorker>,
    usages: impl Iterator<Item = (PodUid, Amount)>,
    available: Amount,
) -> Option<Victim> {
    // Evicting a pod that uses nothing would free nothing.
    let candidates = usages.filter(|(_, used)| *used > 0).filter_map(|(uid, used)| {
        let state = &workers.get(&uid).filter(|worker| worker.holds_resources())?.state;
        Some((uid, used, state.granted.requests().amount(&Resource::Memory), state.pod.model.priority()))
    });
    let (uid, used, request, _) = candidates
        .min_by_key(|(_, used, request, priority)| (used <= request, *priority, Reverse(used - request)))?;
    let amounts = [context.node.options.memory_threshold, available, used, request];
    let [floor, available, used, request] = amounts.map(|amount| Resource::Memory.format(amount));
    let message = format!(
        "The node was low on resource: memory. Threshold quantity: {floor}, available: {available}. The pod was using \
         {used}, and its request is {request}."
    );
    Some((uid, message))
}
