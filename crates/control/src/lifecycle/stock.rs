//! Emulates kube-controller-manager: what it keeps in memory, how it paces taints, and what a restart loses.

use std::time::Duration;

use holdfast_model::{Map, Name, Node, Pod, Set, Taint, Time, Uid};
use holdfast_protocol::{Delay, TaintTimer};

use super::zones::{TaintRate, ZoneKey};
use super::{DueEviction, Lifecycle};
use crate::context::LoopContext;

/// What stock's controllers keep only in memory.
#[derive(Default)]
pub(super) struct StockState {
    /// When each pod is evicted. Once set, a timer never moves.
    pub(super) timers: Map<Uid, Time>,
    /// The nodes that went from Ready straight to unreachable. Only their pods are marked not Ready.
    pub(super) declared: Set<Name>,
    /// The nodes that have yet to lose the taint that an earlier process gave them.
    to_lift: Set<Name>,
}

impl StockState {
    /// A simulation begins in the middle of stock's work, with its timers running.
    pub(super) fn resume_timers(&mut self, context: &LoopContext) {
        let store = context.view.store();
        let timer = |pod: &Pod| {
            let node = store.named::<Node>(pod.node.as_ref()?)?;
            Some((pod.uid().clone(), TaintTimer::shortest(node, pod, context.now)?.end()?))
        };
        self.timers.extend(store.all::<Pod>().filter_map(|pod| timer(pod)));
    }

    /// Starts, keeps or cancels the pod's timer, given the shortest that its node's taints call for.
    pub(super) fn due_eviction<'p>(
        &mut self,
        now: Time,
        pod: &Pod,
        timer: Option<TaintTimer<'p>>,
    ) -> Option<DueEviction<'p>> {
        let Some(timer) = timer else {
            self.timers.swap_remove(pod.uid());
            return None;
        };
        let mut start = || *self.timers.entry(pod.uid().clone()).or_insert(now + timer.length);
        let at = if timer.length.is_zero() { now } else { start() };
        let is_off = |end: Time| at.since(end).max(end.since(at)) > Duration::from_secs(2);
        Some(DueEviction { at, timer, delay: timer.end().is_some_and(is_off).then_some(Delay::StockTimer) })
    }

    /// Whether the node still has the outage taint that an earlier process gave it.
    pub(super) fn must_lift_taint(&mut self, node: &Name, is_tainted: bool) -> bool {
        if !is_tainted {
            self.to_lift.swap_remove(node);
        }
        is_tainted && self.to_lift.contains(node)
    }

    pub(super) fn on_node(&mut self, before: &Node, after: &Node) {
        if !after.is_unreachable() {
            self.declared.swap_remove(after.meta.name());
        } else if before.is_ready() {
            self.declared.insert(after.meta.name().clone());
        }
    }
}

/// Whether one outage taint replaces another. Stock adds the new before it removes the old, so its timers run on.
pub(super) fn is_swap(old: &Taint, new: &Taint) -> bool {
    old.is_for_outage() && new.is_for_outage()
}

/// The `timeAdded` for a taint that replaces these, since the timers run on through the swap.
pub(super) fn outage_start(taints: &[Taint]) -> Option<Time> {
    taints.iter().filter(|taint| taint.is_for_outage()).filter_map(|taint| taint.added).min()
}

/// The earliest time at which stock can taint a node. It sees a condition in the pass after the one that wrote it,
/// and waits until `resumes_at`, one interval after the end of a full outage.
pub(super) fn first_pass(down_since: Time, period: Duration, resumes_at: Option<Time>) -> Time {
    down_since.rounded_up_to(period).max(resumes_at.unwrap_or_default())
}

impl Lifecycle {
    /// When a brake comes off, stock's new rate limiter starts empty.
    pub(super) fn empty_rate_limiters(&mut self, now: Time, keys: &[ZoneKey], old_rates: &[TaintRate]) {
        for (key, _) in keys.iter().zip(old_rates).filter(|(_, taint_rate)| taint_rate.interval.is_none()) {
            self.zones.note_tainted(key.clone(), now);
        }
    }

    /// Emulates a restart. A new process takes every node for reachable, so it removes the outage taints, and the
    /// nodes queue for them again.
    pub(super) fn emulate_restart(&mut self, context: &LoopContext) {
        self.stock.timers.clear();
        self.zones.forget_last_tainted();
        for node in context.view.store().all::<Node>() {
            let name = node.meta.name();
            self.stock.to_lift.extend(node.taints.iter().any(Taint::is_for_outage).then(|| name.clone()));
            self.heartbeats.reset_grace(context.now, node);
            self.queue.add(context.now, name.clone());
        }
    }
}
