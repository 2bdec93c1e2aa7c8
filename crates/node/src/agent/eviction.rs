//! Evicts pods when the node is short of memory: one at a time, and only while that is still so.

use std::cmp::Reverse;
use std::time::Duration;

use holdfast_model::{Amount, Map, Resource, Time, Uid, well_known};

use super::calls::{Context, Lane};
use super::notes::Happening;
use super::pod::Life;
use super::protocol::{HostCall, Reply, Vitals};

const INTERVAL: Duration = Duration::from_secs(2);
/// The next pod goes after this long, even if the last has not given its memory back.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Evictor {
    /// With whether it was asked for while no victim was dying.
    vitals: Lane<bool>,
    /// With the pods that are weighed, and how much was available.
    weights: Lane<(Vec<Uid>, Amount)>,
    last_eviction: Time,
    pub(super) latest: Option<Vitals>,
}

/// Of the whole node, or of what pods may use, whichever is less.
pub(super) fn available_memory(context: &Context<'_>, vitals: &Vitals) -> Amount {
    let for_pods = context.site.for_pods().amount(&Resource::Memory);
    vitals.available_memory.min(for_pods - vitals.memory_of_pods).max(0)
}

impl Evictor {
    /// Returns a pod to evict, with the message for it.
    pub(super) fn step(
        &mut self,
        context: &mut Context<'_>,
        lives: &Map<Uid, Life>,
    ) -> Option<(Uid, String)> {
        if let Some((is_settled, Ok(Reply::Vitals(vitals)))) = self.vitals.receive(context) {
            self.latest = Some(vitals);
            self.vitals.rest_until(context.now + INTERVAL);
            let available = available_memory(context, &vitals);
            if is_settled && available < context.site.options.memory_floor {
                context.note(Happening::EvictionThresholdMet, "Attempting to reclaim memory");
                let is_critical =
                    |life: &Life| life.brief.pod.model.priority() >= well_known::SYSTEM_CRITICAL_PRIORITY;
                let candidates = lives
                    .iter()
                    .filter(|(_, own)| own.takes_room() && !own.is_being_evicted() && !is_critical(own));
                let (pods, cgroups) = candidates.map(|(uid, own)| (uid.clone(), own.cgroup())).unzip();
                self.weights.send(context, (pods, available), HostCall::Weigh(cgroups));
            }
        }
        let victim = match self.weights.receive(context) {
            Some(((pods, available), Ok(Reply::Bytes(weights)))) => {
                choose(context, lives, pods.into_iter().zip(weights), available)
            }
            _ => None,
        };
        if victim.is_some() {
            self.last_eviction = context.now;
        }
        if !self.weights.is_busy() {
            let is_one_dying = victim.is_some() || lives.values().any(Life::is_being_evicted);
            self.vitals.offer(
                context,
                !is_one_dying || context.now >= self.last_eviction + LONGEST_WAIT,
                HostCall::Vitals,
            );
        }
        victim
    }
}

/// As the kubelet does: one that uses more than it requests, then the lowest priority, then the largest excess.
fn choose(
    context: &Context<'_>,
    lives: &Map<Uid, Life>,
    weights: impl Iterator<Item = (Uid, Amount)>,
    available: Amount,
) -> Option<(Uid, String)> {
    // To evict one that uses nothing would free nothing.
    let candidates = weights.filter(|(_, used)| *used > 0).filter_map(|(uid, used)| {
        let brief = &lives.get(&uid).filter(|own| own.takes_room())?.brief;
        Some((uid, used, brief.granted.requests().amount(&Resource::Memory), brief.pod.model.priority()))
    });
    let (uid, used, request, _) = candidates
        .min_by_key(|(_, used, request, priority)| (used <= request, *priority, Reverse(used - request)))?;
    let [floor, available, used, request] =
        [context.site.options.memory_floor, available, used, request].map(|own| Resource::Memory.format(own));
    let message = format!(
        "The node was low on resource: memory. Threshold quantity: {floor}, available: {available}. The pod was using \
         {used}, and its request is {request}."
    );
    Some((uid, message))
}
