//! Node lifecycle as a `ControlLoop`. It follows changes to the cluster and the results of our requests, and
//! queues the nodes that they affect.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{
    Change, ConditionStatus, DisruptionLimit, Effect, Kind, Lease, Node, NodeConditionType, Object, Pod,
    Reference, Time,
};
use holdfast_protocol::behaviour::lifecycle::TaintPacing;
use holdfast_protocol::telemetry::Gauges;
use holdfast_protocol::{Action, Event, EventKind, Reason, Rule, last_heartbeat};

use super::zones::{ZoneKey, Zones};
use super::{Lifecycle, NodeReconciler};
use crate::context::{LoopContext, Signal};
use crate::control_loop::ControlLoop;
use crate::gate::Abandoned;
use crate::warning::warning;
use crate::writes::{Write, WriteResult};

/// A wake-up that is later than this means that the process was frozen.
const FROZEN_AFTER: Duration = Duration::from_secs(5);

impl ControlLoop for Lifecycle {
    /// Detects the outages that no watch reports: the start of the process, and a freeze.
    fn on_time(&mut self, context: &mut LoopContext) {
        if !context.view.is_synced() {
            self.watch_outages.begin(context.now);
        } else if let Some(expected) = self.expected_at.take_if(|at| *at + FROZEN_AFTER < context.now) {
            self.watch_outages.begin(expected);
            self.on_sync_change(context);
        }
    }

    fn on_sync_change(&mut self, context: &mut LoopContext) {
        self.expected_at = None;
        if !context.view.is_synced() {
            return self.watch_outages.begin(context.now);
        }
        let is_first = !self.watch_outages.has_ever_ended();
        let behaviour = context.settings.behaviour.lifecycle;
        if is_first && !behaviour.timers_survive_restart {
            self.stock.resume_timers(context);
        }
        if is_first {
            self.recall_full_outage(context);
            self.watch_outages.begin(overdue_since(context).unwrap_or(context.now));
        }
        self.watch_outages.end(context.now, context.settings.node_monitor_grace_period);
        self.unready_pods.restart_waits();
        if is_first || behaviour.resets_grace_after_watch_outage {
            context
                .view
                .store()
                .all::<Node>()
                .for_each(|node| self.heartbeats.reset_grace(context.now, node));
        }
        self.enqueue_all(context);
    }

    fn on_change(&mut self, context: &mut LoopContext, change: &Change, settled: Option<&Write>) {
        match change.latest() {
            Some(Object::Node(node)) => self.on_node(context, node, change, settled),
            Some(Object::Lease(lease)) => self.on_lease(context, lease, change, settled),
            Some(Object::Pod(pod)) => self.on_pod(context, pod, change.after.is_some(), settled),
            Some(Object::DisruptionLimit(_)) if DisruptionLimit::is_switched_by(change) => {
                self.enqueue_all(context)
            }
            _ => {}
        }
        if let (Some(write), Some(object)) = (settled, &change.after) {
            emit_events(context, &write.action, object);
        }
    }

    fn on_write_ended(&mut self, context: &mut LoopContext, WriteResult { write, reply }: &WriteResult) {
        let Reference { kind, key, uid, .. } = &write.target;
        let node = match kind {
            Kind::Pod => context.view.store().pod(key, uid).and_then(|pod| pod.node.as_ref()),
            _ => Some(&key.name),
        };
        let Some(node) = node else { return };
        if write.action == Action::Verify {
            self.heartbeats.on_read(context.now, node, reply);
            self.queue.add(context.now, node.clone());
        } else {
            self.retry_later(context, uid, node);
        }
    }

    fn on_signal(&mut self, context: &mut LoopContext, signal: &Signal) {
        if let Signal::TerminationAbandoned(Abandoned { pod, reason }) = signal
            && reason.as_preemption().is_none()
        {
            self.retry_later(context, pod.uid(), reason.node());
        }
    }

    /// Reconciles the nodes that are due, for as long as there is room for writes.
    fn pass(&mut self, context: &mut LoopContext) {
        self.check_outage_ended(context.now);
        if context.gate.has_room()
            && let Some(node) = self.waiting_for_gate.shift_remove_index(0)
        {
            self.queue.add(context.now, node);
        }
        while context.writes.has_room()
            && let Some(name) = self.queue.pop_due(context.now)
        {
            if let Some(node) = &context.view.store().named::<Node>(&name).cloned() {
                NodeReconciler { lifecycle: self, context, node }.reconcile();
            }
        }
    }

    fn is_confirmed(&self, now: Time, reason: &Reason) -> bool {
        !self.queue.is_due(now, reason.node())
    }

    fn next_deadline(&mut self, context: &LoopContext) -> Option<Time> {
        // Without room for writes no timer is needed, because a reply wakes the loop.
        let can_go_on = (!self.waiting_for_gate.is_empty() && context.gate.has_room()).then_some(context.now);
        self.expected_at =
            if context.writes.has_room() { can_go_on.or(self.queue.next_time()) } else { None };
        self.expected_at
    }

    fn restart(&mut self, context: &LoopContext) {
        self.emulate_restart(context);
    }

    fn add_gauges(&self, _: Time, gauges: &mut Gauges) {
        gauges.zones = self.zones.gauges();
    }
}

impl Lifecycle {
    fn enqueue_all(&mut self, context: &LoopContext) {
        for node in context.view.store().all::<Node>() {
            self.queue.add(context.now, node.meta.name().clone());
        }
    }

    fn on_lease(&mut self, context: &LoopContext, lease: &Lease, change: &Change, settled: Option<&Write>) {
        let Some(node) = lease.node() else { return };
        let (before, after) = change.of::<Lease>();
        let beat = |lease: &Arc<Lease>| (lease.renewed, lease.is_steady);
        // A lease in the first list may be of any age.
        let is_fresh = before.is_some() || context.view.is_synced();
        let is_heartbeat = is_fresh && after.is_some() && before.map(beat) != after.map(beat);
        let was_suspect = is_heartbeat && self.heartbeats.on_heartbeat(context.now, node);
        let was_steady = before.is_some_and(|lease| lease.is_steady);
        if was_suspect || was_steady || settled.is_some() {
            self.queue.add(context.now, node.clone());
        }
    }

    fn on_node(&mut self, context: &mut LoopContext, node: &Node, change: &Change, settled: Option<&Write>) {
        let (now, name) = (context.now, node.meta.name());
        let (before, after) = change.of::<Node>();
        self.follow_zones(context, before, after);
        self.queue.add(now, name.clone());

        let corrects_early = context.settings.behaviour.lifecycle.corrects_early_time_added;
        if after.is_none() || settled.is_some_and(|write| has_set_taints(write, node)) {
            self.time_added.forget(name);
        } else if self.watch_outages.has_ever_ended() {
            let earlier = before.map_or(&[][..], |node| &node.taints);
            self.time_added.on_edit(now, earlier, node, corrects_early);
        } else if corrects_early {
            self.time_added.on_first_sight(now, node);
        }
        let posted =
            |node: &Node| node.condition(NodeConditionType::Ready).map(|ready| (ready.posted, ready.status));
        match (before, after) {
            (None, _) => self.heartbeats.reset_grace(now, node),
            (Some(before), Some(_)) => {
                // Only a kubelet posts anything but Unknown.
                let is_from_kubelet =
                    node.readiness().is_some_and(|status| status != ConditionStatus::Unknown);
                if is_from_kubelet && posted(before) != posted(node) {
                    self.heartbeats.on_heartbeat(now, name);
                }
                self.stock.on_node(before, node);
            }
            (Some(_), None) => {
                self.heartbeats.forget(name);
                self.stock.declared.swap_remove(name);
                self.leave_taint_queue(now, name);
                let note = format!("Removing Node {name} from Controller");
                context.output.events.push(Event::new(EventKind::RemovingNode, node.reference(), note));
            }
        }
    }

    fn follow_zones(&mut self, context: &LoopContext, before: Option<&Arc<Node>>, after: Option<&Arc<Node>>) {
        let now = context.now;
        let keys: Vec<ZoneKey> = before.into_iter().chain(after).map(|node| ZoneKey::of(node)).collect();
        let rates =
            |zones: &Zones| Vec::from_iter(keys.iter().map(|key| zones.taint_rate(key, &context.settings)));
        let old_rates = rates(&self.zones);
        let down_since = before.and_then(|node| self.zones.remove(node));
        after.inspect(|node| self.zones.add(node, down_since.unwrap_or(now)));
        // After a list, every node is queued anyway.
        if context.view.is_synced() && rates(&self.zones) != old_rates {
            self.zones.down().for_each(|name| self.queue.add(now, name.clone()));
            if context.settings.behaviour.lifecycle.taint_pacing == TaintPacing::RateLimiter {
                self.empty_rate_limiters(now, &keys, &old_rates);
            }
        }

        let outage = |node: &Arc<Node>| node.taints.iter().find(|taint| taint.is_for_outage()).cloned();
        if let Some(node) = after
            && let Some(taint) = outage(node)
            && before.and_then(outage).is_none()
        {
            // Using `timeAdded` keeps the zone's rate across a restart.
            let at = if before.is_some() { now } else { taint.added.map_or(now, |added| added.min(now)) };
            self.zones.note_tainted(ZoneKey::of(node), at);
        }
    }

    fn on_pod(&mut self, context: &LoopContext, pod: &Pod, exists: bool, settled: Option<&Write>) {
        if !exists {
            self.unready_pods.forget(pod.uid());
            self.stock.timers.swap_remove(pod.uid());
        }
        let Some(node) = pod.node.as_ref().and_then(|name| context.view.store().named::<Node>(name)) else {
            return;
        };
        if settled.is_some_and(|write| !matches!(write.action, Action::Bind { .. }))
            || !node.is_ready()
            || node.taints.iter().any(|taint| taint.effect == Effect::NoExecute)
            || self.unready_pods.needs_reconcile(pod)
        {
            self.queue.add(context.now, node.meta.name().clone());
        }
    }
}

fn has_set_taints(write: &Write, node: &Node) -> bool {
    matches!(
        &write.action,
        Action::ReconcileTaints { taints, .. } | Action::SetOutage { taints, .. } if *taints == node.taints
    )
}

/// If Ready nodes are behind with their leases as we start, the API server was most likely down, and
/// they are still reconnecting. This goes by their clocks, but can only make us wait.
fn overdue_since(context: &LoopContext) -> Option<Time> {
    let store = context.view.store();
    let ready = store.all::<Node>().filter(|node| node.is_ready());
    ready.filter_map(|node| last_heartbeat(store, node)).min().map(|oldest| oldest + Lease::RENEWED_EVERY)
}

/// Emits the Event for a write once it has landed.
fn emit_events(context: &mut LoopContext, action: &Action, object: &Object) {
    let mut emit = |kind, note| context.output.events.push(Event::new(kind, object.reference(), note));
    match (action, object) {
        (Action::SetConditions(_), Object::Node(node)) if node.is_unreachable() => {
            emit(EventKind::NodeNotReady, format!("Node {} status is now: NodeNotReady", node.meta.name()));
        }
        (Action::MarkNotReady, Object::Pod(pod)) if !pod.is_ready() => {
            emit(EventKind::NodeNotReady, "Node is not ready".to_owned());
        }
        (Action::NoteHold(Some(hold)), Object::Node(node)) if node.eviction_hold.as_ref() == Some(hold) => {
            emit(EventKind::EvictionHeld, hold.message.to_string());
            let finding = warning(Rule::EvictionHeld, Kind::Node, node.meta.name(), hold.message.to_string());
            context.output.findings.push(finding);
        }
        _ => {}
    }
}
