//! The node lifecycle loop, in place of stock's node-lifecycle and taint-eviction controllers.
//!
//! It reconciles one node at a time, comparing the node (`nodes`, `outage`) and its pods (`pods`) with what they
//! should be. A change or a timer queues the node again.

mod forecast;
mod heartbeats;
mod nodes;
mod observe;
mod outage;
mod pods;
mod stock;
mod time_added;
mod watch_outages;
mod zones;

use holdfast_model::{Map, Name, Node, Reference, Set, Tasks, Time, Uid};
use holdfast_protocol::behaviour::lifecycle::LifecycleBehaviour;
use holdfast_protocol::{Action, Delay, Loop, TaintTimer};

pub use self::forecast::{EvictionForecast, ForecastTerm, Forecaster};
use self::heartbeats::Heartbeats;
use self::watch_outages::WatchOutages;
pub(crate) use self::zones::{Brake, Zones};
use crate::context::LoopContext;
use crate::retry::{NODE_BACKOFF, Retry};

/// The state of the node lifecycle loop.
#[derive(Default)]
pub(crate) struct Lifecycle {
    queue: Tasks<Name>,
    heartbeats: Heartbeats,
    zones: Zones,
    watch_outages: WatchOutages,
    /// The wake-up time that we last asked for. A much later call means that the process was frozen.
    expected_at: Option<Time>,
    cluster_outage: outage::ClusterOutage,
    /// Nodes with pods that are due for eviction, which the gate has had no room for.
    waiting_for_gate: Set<Name>,
    time_added: time_added::TimeAddedCorrections,
    /// The objects whose writes have failed.
    retries: Map<Uid, Retry>,
    unready_pods: pods::UnreadyPods,
    stock: stock::StockState,
}

/// Reconciles one node and its pods, once.
struct NodeReconciler<'a> {
    lifecycle: &'a mut Lifecycle,
    context: &'a mut LoopContext,
    node: &'a Node,
}

/// When a pod is to be evicted, by which timer, and why that is not when the timer ends.
struct DueEviction<'a> {
    at: Time,
    timer: TaintTimer<'a>,
    delay: Option<Delay>,
}

impl Lifecycle {
    /// A write to the node, or to one of its pods, has failed. Unlike stock, we never give up.
    fn retry_later(&mut self, context: &LoopContext, object: &Uid, node: &Name) {
        self.retries.retain(|_, retry| context.now < retry.at + *NODE_BACKOFF.end());
        self.retries.entry(object.clone()).or_default().on_failure(context.now, NODE_BACKOFF);
        self.queue.add(context.now, node.clone());
    }
}

impl NodeReconciler<'_> {
    fn reconcile(mut self) {
        let desired = self.desired_node();
        let pause = self.reconcile_pods(&desired);
        self.update_node(desired, pause);
    }

    fn behaviour(&self) -> LifecycleBehaviour {
        self.context.settings.behaviour.lifecycle
    }

    fn requeue_at(&mut self, time: impl Into<Option<Time>>) {
        if let Some(time) = time.into() {
            self.lifecycle.queue.add(time, self.node.meta.name().clone());
        }
    }

    /// Whether `time` has come. If not, the node is queued for that time.
    fn is_due_else_requeue(&mut self, time: Time) -> bool {
        if self.context.now < time {
            self.requeue_at(time);
        }
        time <= self.context.now
    }

    fn is_backing_off(&mut self, object: &Uid) -> bool {
        self.lifecycle.retries.get(object).copied().is_some_and(|retry| !self.is_due_else_requeue(retry.at))
    }

    /// If the write cannot be sent now, it is dropped, and a later reconcile decides again.
    fn write(&mut self, target: Reference, action: Action) {
        if self.context.writes.is_open(&target.uid) || self.is_backing_off(&target.uid) {
            return;
        }
        if self.context.writes.has_room() {
            self.context.writes.send(self.context.now, Loop::NodeLifecycle, target, action);
        } else {
            self.requeue_at(self.context.now);
        }
    }
}
