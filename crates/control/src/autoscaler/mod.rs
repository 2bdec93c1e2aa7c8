//! The cluster autoscaler.
//!
//! It decides in *scans*, each of which follows a change or a timer. A scan picks this cluster's groups
//! (`ownership`), joins them to the nodes (`inventory`), accounts for the instances that are on their way
//! (`instances`), and then simulates on one `Trial` which nodes to add (`up`) and which to remove (`down`). Between
//! scans, each pass advances the removals in progress.
//!
//! Everything that it needs after a restart is in the API: each node's note, and the journal.

mod calls;
mod cloud;
mod cluster_state;
mod demand;
mod down;
mod increase;
mod instances;
mod inventory;
mod lifecycle_hooks;
mod observe;
mod ownership;
mod records;
mod scan;
mod schedule;
mod status;
mod stock;
mod taints;
mod termination;
mod up;

use std::collections::BTreeSet;

use holdfast_model::autoscaler::ConfigMap;
use holdfast_model::{Change, Map, Node, Object, Pod, ReleasePurpose, Time, random_stream};
use holdfast_protocol::telemetry::Gauges;
use holdfast_protocol::{Action, AutoscalerEvent, EvictionAnswer, Finding, Input, Reason, Reply};

use self::cluster_state::ClusterState;
use self::down::ScaleDown;
pub(crate) use self::down::{UnremovableReason, check_drain_rules};
use self::instances::Instances;
use self::observe::is_status_only;
use self::records::emit_event;
use self::up::ScaleUp;
use crate::context::{LoopContext, Signal};
use crate::control_loop::ControlLoop;
use crate::disruption::surge;
use crate::gate::Requester;
use crate::wake_up::WakeUp;
use crate::writes::{Write, WriteResult};

/// The cluster autoscaler's loop. It routes events to its parts, and runs the scans that join them.
pub(crate) struct Autoscaler {
    cluster: ClusterState,
    instances: Instances,
    scale_up: ScaleUp,
    scale_down: ScaleDown,
    /// What the last scan found, so that each finding is reported once while it lasts.
    findings: BTreeSet<Finding>,
    seed: u64,
}

impl Autoscaler {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            cluster: ClusterState::default(),
            instances: Instances::default(),
            scale_up: ScaleUp::new(Map::default(), random_stream(seed, "expander")),
            scale_down: ScaleDown::default(),
            findings: BTreeSet::new(),
            seed,
        }
    }
}

impl ControlLoop for Autoscaler {
    fn on_change(&mut self, context: &mut LoopContext, change: &Change, settled: Option<&Write>) {
        let now = context.now;
        match change.latest() {
            Some(Object::Pod(pod)) => self.on_pod(context, pod, change.after.is_some()),
            Some(Object::Node(node)) if change.after.is_none() => {
                self.scale_down.on_node_gone(&mut self.cluster, context, node)
            }
            Some(Object::Node(node)) => {
                self.scale_down.notes.review(node.meta.name());
                // A machine that registers as it is terminated is tainted before it is Ready for pods.
                if change.before.is_none() && self.cluster.is_terminated_as_unregistered(node) {
                    self.cluster.schedule.next_scan.set(now);
                }
                if settled.is_some_and(|write| matches!(write.action, Action::ConfirmPods(_))) {
                    self.scale_down.on_pods_checked(now, node.meta.name(), None);
                }
            }
            Some(Object::ConfigMap(map)) if map.meta.key == records::key(&context.settings) => {
                let had_error = self.cluster.records.error().is_some();
                self.cluster.records.on_change(now);
                // The termination of an instance without a node is a scan's work, and waits for this write.
                let groups = self.cluster.records.journal.groups.values();
                let awaits_write =
                    groups.flat_map(|journal| &journal.terminations).any(|(id, termination)| {
                        termination.node.is_none() && self.cluster.unsent_terminations.contains(id)
                    });
                if had_error || self.instances.awaits_journal() || awaits_write {
                    self.cluster.schedule.next_scan.set(now);
                }
                return;
            }
            Some(Object::ConfigMap(map)) if map.meta.name() != ConfigMap::PRIORITIES => return,
            Some(Object::DisruptionLimit(_))
                if is_status_only(change) && !context.gate.is_drain_waiting() =>
            {
                return;
            }
            Some(Object::Lease(_) | Object::Checkpoint(_)) => return,
            _ => {}
        }
        self.cluster.schedule.note_change(now);
    }

    fn on_sync_change(&mut self, context: &mut LoopContext) {
        if !context.view.is_synced() {
            self.cluster.schedule.watch_down_at = context.now;
            return;
        }
        self.cluster.schedule.synced_at = context.now;
        self.cluster.cloud.forget_refresh();
        self.cluster.schedule.next_scan.set(context.now);
        for (name, state) in &mut self.scale_down.node_states {
            if let Some(node) = context.view.store().named::<Node>(name) {
                state.allow_for_outage(node, self.cluster.schedule.watch_down_at, context.now);
            }
        }
    }

    fn on_input(&mut self, context: &mut LoopContext, input: Input) {
        match input {
            Input::CloudSnapshot(snapshot) => {
                let has_news = self.cluster.cloud.on_cloud_snapshot(context.now, snapshot);
                if has_news {
                    self.cluster.schedule.note_change(context.now);
                }
            }
            Input::CloudReply(id, reply) => self.on_cloud_reply(context, id, reply),
            _ => {}
        }
    }

    fn on_write_ended(&mut self, context: &mut LoopContext, ending: &WriteResult) {
        let WriteResult { write, reply } = ending;
        let (now, name) = (context.now, &write.target.key.name);
        match (&write.action, reply) {
            (Action::SetNodeNote { .. }, _) => self.scale_down.notes.on_failure(now, name),
            (Action::ConfirmPods(_), _) => self.scale_down.on_pods_checked(now, name, Some(reply)),
            (Action::SaveAutoscaler { .. }, _) => {
                let had_error = self.cluster.records.error().is_some();
                self.cluster.records.on_ending(now, ending);
                if !had_error && self.cluster.records.error().is_some() {
                    self.cluster.schedule.note_change(now);
                }
            }
            (Action::Evict(reason, _), Reply::Refused(why)) if matches!(**reason, Reason::ScaleDown(_)) => {
                let note = format!("failed to delete pod for ScaleDown: {why}");
                emit_event(context, AutoscalerEvent::ScaleDownFailed, write.target.clone(), note);
                if let Some(state) = self.scale_down.node_states.get_mut(reason.node()) {
                    state.progress.refusal =
                        Some(format!("pod {} could not be evicted: {why}", write.target.key));
                }
            }
            _ => {}
        }
    }

    fn on_limit_answer(&mut self, context: &mut LoopContext, requester: &Requester, answer: EvictionAnswer) {
        let Requester::Drain(node) = requester else { return };
        self.scale_down.on_reservation(&mut self.cluster, context, node, answer);
    }

    fn pass(&mut self, context: &mut LoopContext) {
        self.cluster.schedule.next_poll = WakeUp::default();
        if !self.cluster.cloud.has_answered() {
            return;
        }
        self.cluster.records.load(context);
        if context.is_stopping {
            self.scale_down.abort_all_removals(&mut self.cluster, context);
        } else if self.cluster.schedule.scan_due_at(context).is_some_and(|at| at <= context.now) {
            let scale_up_outlook = Some(self.scan(context));
            if context.scale_up_outlook != scale_up_outlook {
                context.signals.push(Signal::ScaleUpOutlookChanged);
            }
            context.scale_up_outlook = scale_up_outlook;
        }
        for node in self.scale_down.leaving.clone() {
            self.scale_down.advance_removal(&mut self.cluster, &self.scale_up.awaiting_nodes, context, &node);
        }
        let is_leaving =
            |pod: &Pod| pod.node.as_ref().is_some_and(|node| self.scale_down.leaving.contains(node));
        self.cluster.schedule.next_poll.set(surge::hand_back(context, ReleasePurpose::ScaleDown, is_leaving));
        self.cluster.send_increases(context);
        self.cluster.records.save(context, &mut self.cluster.schedule.next_poll);
        let ScaleDown { notes, node_states, .. } = &mut self.scale_down;
        notes.write(context, node_states, &mut self.cluster.schedule.next_poll);
        context.output.wants_cloud_snapshot |= self.cluster.cloud.take_refresh_request();
    }

    fn next_deadline(&mut self, context: &LoopContext) -> Option<Time> {
        let can_scan = self.cluster.cloud.has_answered() && !context.is_stopping;
        let scan = if can_scan { self.cluster.schedule.scan_due_at(context) } else { None };
        scan.into_iter().chain(self.cluster.schedule.next_poll.time()).min()
    }

    fn restart(&mut self, context: &LoopContext) {
        let Self { cluster, scale_up, .. } = std::mem::replace(self, Self::new(self.seed));
        (self.cluster.cloud, self.cluster.schedule.synced_at) = (cluster.cloud, context.now);
        self.scale_up = ScaleUp::new(scale_up.pending, scale_up.random);
    }

    fn is_unwound(&self, context: &LoopContext) -> bool {
        context.released.is_empty()
            && self.scale_down.revocable_removals(&self.cluster).next().is_none()
            && self.scale_down.notes.are_written()
    }

    fn add_gauges(&self, _: Time, gauges: &mut Gauges) {
        let unschedulable = self.scale_up.pending.values().filter(|pod| pod.scheduling.unscheduled.is_some());
        let ClusterState { schedule, records, .. } = &self.cluster;
        gauges.autoscaler = schedule.scanned_at.map(|_| (records.status.clone(), unschedulable.count()));
    }
}
