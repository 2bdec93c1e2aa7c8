//! Whether a node that is not Ready gets its NoExecute taint yet, and if not, what holds that.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{ConditionDetail, ConditionStatus, Name, Node, OutageHistory, Taint, Time, well_known};
use holdfast_protocol::behaviour::lifecycle::TaintPacing;

use super::zones::{Brake, TaintRate, ZoneKey};
use super::{Lifecycle, NodeReconciler, stock};
use crate::context::LoopContext;

const REFRESH_SUSPECTS_EVERY: Duration = Duration::from_millis(500);

/// What is known of failures that concern more than one node.
#[derive(Default)]
pub(super) struct ClusterOutage {
    were_all_down: bool,
    /// When the first node became Ready, after a time in which none was.
    recovered_at: Option<Time>,
    /// The Ready nodes that will most likely be the next to go, and until when that list is good.
    suspects: (Vec<Arc<Node>>, Time),
}

impl Lifecycle {
    pub(super) fn leave_taint_queue(&mut self, now: Time, node: &Name) {
        if let Some(next) = self.zones.leave_taint_queue(node) {
            self.queue.add(now, next);
        }
    }

    pub(super) fn check_outage_ended(&mut self, now: Time) {
        let were_all_down =
            std::mem::replace(&mut self.cluster_outage.were_all_down, self.zones.are_all_down());
        if were_all_down && !self.zones.are_all_down() {
            self.cluster_outage.recovered_at = Some(now);
        }
    }

    /// Reads from the holds on the nodes whether an earlier process saw them all down, and was still waiting.
    pub(super) fn recall_full_outage(&mut self, context: &LoopContext) {
        let reasons = [Brake::AllDown.reason(), Brake::Reconnecting.reason()];
        let mut holds = context.view.store().all::<Node>().filter_map(|node| node.eviction_hold.as_ref());
        self.cluster_outage.were_all_down |= holds.any(|hold| reasons.contains(&hold.reason.as_str()));
    }
}

impl NodeReconciler<'_> {
    /// Adds, swaps or removes the not-ready or unreachable NoExecute taint. Returns what holds it back.
    pub(super) fn settle_outage_taint(&mut self, taints: &mut Vec<Taint>) -> Option<ConditionDetail> {
        let (now, node) = (self.context.now, self.node);
        let (due, has_one) = (node.outage_taint(), taints.iter().any(Taint::is_for_outage));
        if self.lifecycle.stock.must_lift_taint(node.meta.name(), has_one) {
            taints.retain(|taint| !taint.is_for_outage());
            return None;
        }
        let TaintRate { interval, brake } = match due {
            Some(_) if !node.is_out_of_service() => self.taint_rate(),
            _ => TaintRate { interval: None, brake: None },
        };
        // A node whose writes fail must not hold up those behind it in the queue.
        let may_taint_now = match interval {
            Some(interval) if !has_one && !self.is_backing_off(&node.meta.uid) => {
                self.may_taint_now(interval)
            }
            _ => {
                self.lifecycle.leave_taint_queue(now, node.meta.name());
                node.is_out_of_service()
            }
        };
        match due {
            Some(due) if brake != Some(Brake::AllDown) && (has_one || may_taint_now) => {
                if !taints.iter().any(|taint| taint.is_like(&due)) {
                    let keeps_start = !self.behaviour().timers_survive_restart;
                    let kept = if keeps_start { stock::outage_start(taints) } else { None };
                    taints.push(Taint { added: kept.or(Some(now.rounded_up())), ..due.clone() });
                }
                taints.retain(|taint| !taint.is_for_outage() || taint.is_like(&due));
                None
            }
            _ => {
                taints.retain(|taint| !taint.is_for_outage() || node.readiness().is_none());
                self.hold_condition(brake?)
            }
        }
    }

    /// The history that the node should have once `taints` replace `earlier`, its outage taint until now.
    pub(super) fn history(&self, earlier: Option<&Taint>, taints: &[Taint]) -> Option<Arc<OutageHistory>> {
        let node = self.node;
        if !self.behaviour().timers_survive_restart {
            return node.outage_history.clone();
        }
        let (earlier, present) = (earlier?, taints.iter().find(|taint| taint.is_for_outage())?);
        let is_current = |history: &&OutageHistory| node.taints.iter().any(|taint| history.belongs_to(taint));
        let mut history = node.outage_history.as_deref().filter(is_current).cloned().unwrap_or_default();
        if !earlier.is_like(present) {
            history.add(&earlier.key, earlier.added?, self.context.now);
        }
        history.time_added = present.added?;
        (!history.earlier.is_empty()).then(|| history.into())
    }

    fn taint_rate(&mut self) -> TaintRate {
        let settings = &self.context.settings;
        let taint_rate = self.lifecycle.zones.taint_rate(&ZoneKey::of(self.node), settings);
        let may_reconnect = self.node.is_unreachable() && self.behaviour().awaits_returning_nodes;
        let recovered_at = self.lifecycle.cluster_outage.recovered_at;
        let grace = settings.node_monitor_grace_period;
        let is_reconnecting = may_reconnect
            && taint_rate.brake != Some(Brake::AllDown)
            && recovered_at.is_some_and(|at| !self.is_due_else_requeue(at + grace));
        if is_reconnecting { TaintRate::stopped(Brake::Reconnecting) } else { taint_rate }
    }

    fn may_taint_now(&mut self, interval: Duration) -> bool {
        let (now, node) = (self.context.now, self.node);
        let Some(allowed_at) = self.lifecycle.zones.join_taint_queue(now, node, interval) else {
            return false;
        };
        let (lifecycle, settings) = (&*self.lifecycle, &self.context.settings);
        let down_since = lifecycle.zones.down_since(node).unwrap_or(now);
        let period = settings.node_monitor_period;
        if self.behaviour().taint_pacing == TaintPacing::RateLimiter {
            let resumes_at = lifecycle.cluster_outage.recovered_at.map(|at| at + interval);
            let first_pass = stock::first_pass(down_since, period, resumes_at);
            return self.is_due_else_requeue(allowed_at.max(first_pass));
        }
        let waits = [
            Some(lifecycle.watch_outages.reconnecting_until(settings.node_monitor_grace_period)),
            lifecycle.heartbeats.status_awaited_until(node, settings),
            // Nodes with a common fault turn NotReady without warning, so wait one period to count them together.
            (node.readiness() == Some(ConditionStatus::False)).then(|| down_since + period),
        ];
        self.is_due_else_requeue(waits.into_iter().flatten().fold(allowed_at, Time::max))
            && self.expected_rate().is_none_or(|taint_rate| taint_rate.interval.is_some())
    }

    /// Nodes that fail together are declared silent over some seconds. Returns the zone's rate once the last of them
    /// is, if that differs from the rate now. The node is requeued until that is settled.
    fn expected_rate(&mut self) -> Option<TaintRate> {
        let (now, settings, key) = (self.context.now, &self.context.settings, ZoneKey::of(self.node));
        let Lifecycle { zones, heartbeats, cluster_outage, .. } = &mut *self.lifecycle;
        // After one grace period, the nodes that went silent with this one have been declared.
        if zones.down_since(self.node)? + settings.node_monitor_grace_period < now {
            return None;
        }
        let (suspects, good_until) = &mut cluster_outage.suspects;
        if *good_until <= now {
            let nodes = self.context.view.store().all::<Node>();
            let nodes = nodes.filter(|node| heartbeats.is_suspect(self.context, node));
            (*suspects, *good_until) = (nodes.cloned().collect(), now + REFRESH_SUSPECTS_EVERY);
        }
        let recheck_at = *good_until;
        let still_ready = suspects.iter().filter(|node| zones.down_since(node).is_none());
        let coming = zones.taint_rate_without(&key, settings, still_ready.map(|node| &**node));
        let coming = (coming != zones.taint_rate(&key, settings)).then_some(coming);
        self.requeue_at(coming.as_ref().map(|_| recheck_at));
        coming
    }

    fn hold_condition(&mut self, brake: Brake) -> Option<ConditionDetail> {
        if !self.behaviour().reports_brakes {
            return None;
        }
        // A zone that is failing completely is unhealthy for a moment first, which is not worth reporting.
        if brake != Brake::Reconnecting && self.expected_rate().is_some() {
            return self.node.eviction_hold.clone();
        }
        let name = self.node.meta.name();
        let message = format!(
            "evictions from {name} are held, because {brake}, or once you confirm that the machine is off: \
             kubectl taint node {name} {}=nodeshutdown:NoExecute",
            well_known::OUT_OF_SERVICE
        );
        Some(ConditionDetail::new(brake.reason(), message))
    }
}
