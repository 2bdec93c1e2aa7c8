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
mod first_fit;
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

use holdfast_model::{Change, Map, Name, Pod, ReleasePurpose, Time, random_stream};
use holdfast_protocol::telemetry::Gauges;
use holdfast_protocol::{EvictionAnswer, Finding, Input};

use self::cluster_state::ClusterState;
use self::down::ScaleDown;
use self::instances::Instances;
use self::schedule::WakeUp;
use self::up::ScaleUp;
use crate::context::{LoopContext, Signal};
use crate::control_loop::ControlLoop;
use crate::disruption::surge;
use crate::writes::{Write, WriteResult};

/// The cluster autoscaler's loop. It routes events to its parts, and runs the scans that join them.
pub(crate) struct Autoscaler {
    cluster: ClusterState,
    instances: Instances,
    scale_up: ScaleUp,
    scale_down: ScaleDown,
    /// What the last scan found, so that each finding is reported once while it lasts.
    findings: BTreeSet<Finding>,
}

impl Autoscaler {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            cluster: ClusterState::default(),
            instances: Instances::default(),
            scale_up: ScaleUp::new(Map::default(), random_stream(seed, "expander")),
            scale_down: ScaleDown::default(),
            findings: BTreeSet::new(),
        }
    }
}

impl ControlLoop for Autoscaler {
    fn on_change(&mut self, context: &mut LoopContext, change: &Change, settled: Option<&Write>) {
        self.observe_change(context, change, settled);
    }

    fn on_sync_change(&mut self, context: &mut LoopContext) {
        self.observe_sync_change(context);
    }

    fn on_input(&mut self, context: &mut LoopContext, input: Input) {
        match input {
            Input::CloudSnapshot(snapshot) => self.on_cloud_snapshot(context, snapshot),
            Input::CloudReply(id, reply) => self.on_cloud_reply(context, id, reply),
            _ => {}
        }
    }

    fn on_write_ended(&mut self, context: &mut LoopContext, ending: &WriteResult) {
        self.observe_ending(context, ending);
    }

    fn on_limit_answer(&mut self, context: &mut LoopContext, node: &Name, answer: EvictionAnswer) {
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
        self.scale_down.notes.write(
            context,
            &self.scale_down.node_states,
            &mut self.cluster.schedule.next_poll,
        );
        context.output.wants_cloud_snapshot |= self.cluster.cloud.take_refresh_request();
    }

    fn next_deadline(&mut self, context: &LoopContext) -> Option<Time> {
        let can_scan = self.cluster.cloud.has_answered() && !context.is_stopping;
        let scan = if can_scan { self.cluster.schedule.scan_due_at(context) } else { None };
        scan.into_iter().chain(self.cluster.schedule.next_poll.time()).min()
    }

    fn restart(&mut self, context: &LoopContext) {
        let Self { cluster, scale_up, .. } = std::mem::replace(self, Self::new(0));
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
        gauges.autoscaler = self
            .cluster
            .schedule
            .scanned_at
            .map(|_| (self.cluster.records.status.clone(), unschedulable.count()));
    }
}
