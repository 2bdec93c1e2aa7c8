//! Evicts a node's pods when their tolerations end, marks them not Ready, and notes what holds their eviction.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{ConditionDetail, Kind, Map, Pod, Taint, Time, Uid};
use holdfast_placement::Occupancy::Bound;
use holdfast_protocol::{
    Action, Countdown, Delay, Event, EventKind, Reason, Rule, TaintEviction, TaintTimer,
};

use super::nodes::DesiredNode;
use super::{DueEviction, Lifecycle, NodeReconciler, stock};
use crate::context::Signal;
use crate::gate;
use crate::view::pods_where;
use crate::warning::warning;

const PAUSED: &str = "Paused";
/// How soon to look again at a pod that another loop has condemned, and may yet spare.
const RECHECK_AFTER: Duration = Duration::from_secs(1);

/// The pods that are not Ready though their containers and their node are.
#[derive(Default)]
pub(super) struct UnreadyPods {
    /// When to report each pod. `None` once it has been reported.
    unrestored: Map<Uid, Option<Time>>,
}

impl UnreadyPods {
    pub(super) fn forget(&mut self, pod: &Uid) {
        self.unrestored.swap_remove(pod);
    }

    pub(super) fn restart_waits(&mut self) {
        self.unrestored.retain(|_, report_at| report_at.is_none());
    }

    /// Whether the pod needs a reconcile even on a healthy node.
    pub(super) fn needs_reconcile(&self, pod: &Pod) -> bool {
        pod.status.eviction_hold.is_some() || is_unrestored(pod) != self.unrestored.contains_key(pod.uid())
    }
}

fn is_unrestored(pod: &Pod) -> bool {
    pod.is_running() && pod.status.would_be_ready && !pod.is_ready()
}

impl NodeReconciler<'_> {
    /// Returns the pause condition, if the pause holds the eviction of any pod.
    pub(super) fn reconcile_pods(&mut self, desired: &DesiredNode) -> Option<ConditionDetail> {
        let (node, engine) = (self.node, &self.context.view.engine);
        let pods = pods_where(engine.node_info(engine.node_id(node.meta.name())?), |pod_info| {
            pod_info.occupancy == Bound && self.context.settings.namespaces.cover(&pod_info.pod.meta)
        });
        // Ignore a taint that is about to be removed, and a `timeAdded` that is about to be corrected.
        let behaviour = self.behaviour();
        let as_it_counts = |taint: &Taint| {
            let replaces_it = |kept: &Taint| !behaviour.timers_survive_restart && stock::is_swap(taint, kept);
            let kept = desired.taints.iter().find(|kept| kept.is_like(taint) || replaces_it(kept))?;
            Some(Taint { added: taint.added.filter(|added| kept.added == Some(*added)), ..taint.clone() })
        };
        let taints: Vec<Taint> = node.taints.iter().filter_map(as_it_counts).collect();
        let awaited = self.lifecycle.heartbeats.status_awaited_until(node, &self.context.settings);
        let is_unreachable = if behaviour.marks_pods_of_every_unreachable_node {
            node.is_unreachable() && awaited.is_none_or(|at| self.is_due_else_requeue(at))
        } else {
            self.lifecycle.stock.declared.contains(node.meta.name())
        };
        let withheld = node.outage_taint();

        let mut node_pause = None;
        for pod in &pods {
            let pause = self.evict_if_due(pod, &taints);
            let would_go = pod.is_active()
                && withheld.as_ref().is_some_and(|taint| TaintTimer::new(taint, pod).is_some());
            let hold = if would_go { pause.as_ref().or(desired.hold.as_ref()) } else { pause.as_ref() };
            if pod.is_terminating() || !self.context.gate.is_condemned(pod.uid()) {
                if is_unreachable && pod.is_ready() {
                    self.write(pod.reference(), Action::MarkNotReady);
                } else if hold != pod.status.eviction_hold.as_ref() {
                    self.write(pod.reference(), Action::NoteHold(hold.cloned()));
                }
            } else if hold != pod.status.eviction_hold.as_ref() {
                self.requeue_at(Some(self.context.now + RECHECK_AFTER));
            }
            self.check_readiness(pod);
            node_pause = node_pause.or(pause);
        }
        node_pause
    }

    /// Returns the pause condition, if only the pause keeps the pod alive.
    fn evict_if_due(&mut self, pod: &Arc<Pod>, taints: &[Taint]) -> Option<ConditionDetail> {
        let uid = pod.uid();
        let due_eviction = pod.is_active().then(|| self.due_eviction(pod, taints)).flatten();
        let Some(DueEviction { timer, delay, .. }) =
            due_eviction.filter(|eviction| self.is_due_else_requeue(eviction.at))
        else {
            if let Some(reason) = self.context.gate.reason_for(uid).cloned()
                && matches!(*reason, Reason::Taint(_))
                && pod.is_active()
                && self.context.gate.withdraw(&reason)
            {
                self.context.signals.push(Signal::EvictionCalledOff(reason));
            }
            return None;
        };
        if let Some(reason) = self.context.gate.reason_for(uid) {
            self.requeue_at(reason.as_preemption().map(|_| self.context.now + RECHECK_AFTER));
            return None;
        }
        let (store, settings) = (self.context.view.store(), &self.context.settings);
        let was_paused = pod.status.eviction_hold.as_ref().is_some_and(|hold| hold.reason == PAUSED);
        let countdown =
            Countdown::new(store, self.node, pod, &timer, Some(settings.node_monitor_grace_period));
        let delay = was_paused.then_some(Delay::Paused).or(delay);
        let reason = Reason::Taint(TaintEviction { countdown, delay });
        if let Err(held) = gate::review(store, settings, &reason) {
            let message = format!("evictions from {} are held, because {held}", reason.node());
            return Some(ConditionDetail::new(PAUSED, message));
        }
        if !self.context.gate.has_room() {
            self.lifecycle.waiting_for_gate.insert(reason.node().clone());
            // Keep the pause condition until the eviction, so that its reason can mention the delay.
            return pod.status.eviction_hold.clone();
        }
        if !self.is_backing_off(uid) {
            self.context.gate.condemn(std::slice::from_ref(pod), &Arc::new(reason));
        }
        None
    }

    fn due_eviction<'p>(&mut self, pod: &'p Pod, taints: &'p [Taint]) -> Option<DueEviction<'p>> {
        let node = self.node;
        let timers = taints.iter().filter_map(|taint| TaintTimer::on(node, taint, pod));
        if self.behaviour().timers_survive_restart {
            timers.filter_map(|timer| self.deadline(timer)).min_by_key(|eviction| eviction.at)
        } else {
            self.lifecycle.stock.due_eviction(self.context.now, pod, timers.min_by_key(|timer| timer.length))
        }
    }

    /// `None` until the taint has its `timeAdded`, so that a restart cannot move the deadline.
    fn deadline<'p>(&self, timer: TaintTimer<'p>) -> Option<DueEviction<'p>> {
        let (now, settings) = (self.context.now, &self.context.settings);
        let Lifecycle { watch_outages, heartbeats, .. } = &*self.lifecycle;
        let grace = settings.node_monitor_grace_period;
        // `timeAdded` is rounded up, and a pod that tolerates nothing does not wait for that.
        let (end, at) = if timer.length.is_zero() {
            (timer.start.unwrap_or(now), timer.start.map_or(now, |start| start.min(now)))
        } else {
            (timer.end()?, timer.end()?)
        };
        let is_outage = timer.taint.is_for_outage();
        let awaited = heartbeats.status_awaited_until(self.node, settings);
        let delays = [
            (watch_outages.extension(end, grace), Delay::Unseen),
            (is_outage.then(|| watch_outages.reconnecting_until(grace)), Delay::Unseen),
            (if is_outage { awaited } else { None }, Delay::HeartbeatReturned),
        ];
        let later = delays.into_iter().filter(|(until, _)| *until > Some(at));
        let (until, delay) = later.max_by_key(|(until, _)| *until).unzip();
        Some(DueEviction { at: until.flatten().unwrap_or(at), timer, delay })
    }

    /// Reports a pod that stays not Ready. Only its kubelet may make it Ready again, and sometimes it does not.
    fn check_readiness(&mut self, pod: &Pod) {
        let (now, unrestored) = (self.context.now, &mut self.lifecycle.unready_pods.unrestored);
        if !(is_unrestored(pod) && self.node.is_ready()) {
            unrestored.swap_remove(pod.uid());
            return;
        }
        let grace = self.context.settings.node_monitor_grace_period;
        let report_at = *unrestored.entry(pod.uid().clone()).or_insert(Some(now + grace));
        if !report_at.is_some_and(|at| self.is_due_else_requeue(at)) {
            return;
        }
        self.lifecycle.unready_pods.unrestored.insert(pod.uid().clone(), None);
        let message = format!(
            "{} is not Ready, though its containers and its node {} are, so it gets no traffic. Only its kubelet \
             can put that right: restart the kubelet, or replace the pod",
            pod.meta.key,
            self.node.meta.name()
        );
        let output = &mut self.context.output;
        output.events.push(Event::new(EventKind::ReadinessNotRestored, pod.reference(), message.clone()));
        output.findings.push(warning(Rule::ReadinessNotRestored, Kind::Pod, pod.meta.name(), message));
    }
}
