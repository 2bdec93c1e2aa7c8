//! The scheduler loop.
//!
//! `observe` and `queueing_hints` follow the cluster, `attempt` decides about one pod, and `act` carries the
//! decision out. A decision takes effect in the view at once, even if its write has to wait.

mod act;
mod attempt;
mod competitors;
mod making_room;
mod node_taints;
mod nominee_guard;
mod observe;
mod outcome;
mod pending_pod;
mod preemption;
mod queue;
mod queueing_hints;
mod reservations;
mod sampler;
mod stock;
mod terminating;
mod volumes;

use std::collections::BTreeSet;
use std::time::Duration;

use holdfast_model::{Change, Map, Name, Time, Uid};
use holdfast_protocol::Reason;
use holdfast_protocol::telemetry::{Gauges, QueueGauges};

use self::attempt::Attempt;
use self::competitors::OtherSchedulers;
use self::node_taints::PreemptionTaints;
use self::pending_pod::PendingPod;
use self::queue::{Queue, QueueOrder, QueueingHint};
use self::reservations::Reservations;
use self::sampler::NodeSampler;
use self::terminating::TerminatingPods;
use crate::context::{LoopContext, Signal};
use crate::control_loop::ControlLoop;
use crate::gate::Abandoned;
use crate::writes::{Write, WriteResult};

/// Unschedulable pods are tried again this long after any change, which keeps their messages true.
const FLUSH_AFTER: Duration = Duration::from_secs(5 * 60);

/// A long pass pauses, so that the view does not fall behind.
const MAX_ATTEMPTS_PER_PASS: usize = 256;

/// The control loop that binds pending pods to nodes, and preempts for them.
pub(crate) struct Scheduler {
    others: OtherSchedulers,
    /// Our pods that are not yet seen bound.
    pending: Map<Uid, PendingPod>,
    queue: Queue,
    reservations: Reservations,
    taints: PreemptionTaints,
    terminating: TerminatingPods,
    sampler: NodeSampler,
    /// Pods whose status may not yet say what was decided.
    unreported: BTreeSet<(QueueOrder, Uid)>,
    /// When pods are tried again, whatever happens.
    backoffs: BTreeSet<(Time, Uid)>,
    flush_at: Option<Time>,
    /// A pod has become unschedulable with `QueueingHint::CompetingPods` since the last change that could
    /// help it.
    has_contested: bool,
    /// When such pods are tried again.
    recheck_at: Option<Time>,
}

impl Scheduler {
    pub(crate) fn new(names: Vec<Name>, seed: u64) -> Self {
        Self {
            others: OtherSchedulers::new(names),
            pending: Map::default(),
            queue: Queue::default(),
            reservations: Reservations::default(),
            taints: PreemptionTaints::default(),
            terminating: TerminatingPods::default(),
            sampler: NodeSampler::new(seed),
            unreported: BTreeSet::new(),
            backoffs: BTreeSet::new(),
            flush_at: None,
            has_contested: false,
            recheck_at: None,
        }
    }

    fn queue_gauges(&self, now: Time) -> QueueGauges {
        let mut gauges = QueueGauges::default();
        for (uid, pending) in &self.pending {
            if now < pending.backoff_until {
                gauges.backing_off += 1;
            } else if self.queue.is_unschedulable(uid) {
                gauges.unschedulable += 1;
            } else {
                gauges.active += 1;
            }
        }
        gauges
    }

    fn fire_timers(&mut self, context: &mut LoopContext) {
        let now = context.now;
        while let Some((_, uid)) = self.backoffs.first().filter(|(until, _)| *until <= now).cloned() {
            self.backoffs.pop_first();
            self.queue.activate_pod(&uid);
            self.mark_unreported(&uid);
        }
        for uid in self.reservations.expired(now) {
            self.release(context, &uid);
        }
        for pod in self.terminating.take_changed(now, &context.settings) {
            self.activate_for_room(context, &pod, pod.node.as_ref());
        }
        if self.recheck_at.take_if(|at| *at <= now).is_some() {
            self.queue.activate(|_, result| result.hint == QueueingHint::CompetingPods);
        }
        if self.flush_at.take_if(|at| *at <= now).is_some() {
            self.queue.activate_all();
            self.flush_at = context.gate.next_release(now);
        }
    }

    fn plan_flush(&mut self, now: Time) {
        if self.queue.has_unschedulable() {
            self.flush_at.get_or_insert(now + FLUSH_AFTER);
        }
    }

    fn mark_unreported(&mut self, uid: &Uid) {
        self.unreported.extend(self.pending.get(uid).map(|pending| (pending.order, uid.clone())));
    }
}

impl ControlLoop for Scheduler {
    fn on_change(&mut self, context: &mut LoopContext, change: &Change, settled: Option<&Write>) {
        self.observe_change(context, change, settled);
    }

    fn on_sync_change(&mut self, context: &mut LoopContext) {
        self.observe_sync_change(context);
    }

    fn on_write_ended(&mut self, context: &mut LoopContext, ending: &WriteResult) {
        self.observe_ending(context, ending);
    }

    fn on_signal(&mut self, context: &mut LoopContext, signal: &Signal) {
        match signal {
            Signal::ResizeFailed => self.on_resize_failed(),
            Signal::TerminationAbandoned(Abandoned { reason, .. }) | Signal::EvictionCalledOff(reason) => {
                self.on_abandoned(context, reason)
            }
            Signal::ScaleUpOutlookChanged => {
                self.queue.activate(|_, result| result.hint == QueueingHint::NewNode)
            }
        }
    }

    /// Tries the active pods in queue order, for as long as more writes can be sent.
    fn pass(&mut self, context: &mut LoopContext) {
        self.fire_timers(context);
        for _ in 0..MAX_ATTEMPTS_PER_PASS {
            if !context.writes.has_room() {
                break;
            }
            let Some(pending) = self.queue.next().and_then(|uid| self.pending.get(uid)) else { break };
            let attempt = Attempt {
                now: context.now,
                settings: &context.settings,
                gate: &context.gate,
                writes: &context.writes,
                reservations: &self.reservations,
                terminating: &self.terminating,
                others: &self.others,
                scale_up_outlook: context.scale_up_outlook.as_ref(),
                pending,
            };
            let (pod, outcome) =
                (pending.pod.clone(), attempt.run(&mut context.view.engine, &mut self.sampler));
            self.act(context, &pod, outcome);
        }
        self.reconcile_taints(context);
        while context.writes.has_room()
            && let Some((_, uid)) = self.unreported.pop_first()
        {
            self.report(context, &uid);
        }
    }

    fn is_confirmed(&self, _: Time, reason: &Reason) -> bool {
        reason.as_preemption().is_some_and(|preemption| {
            self.queue.is_unschedulable(&preemption.preemptor.uid)
                && !self.taints.is_awaited_on(&preemption.node)
        })
    }

    fn is_unwound(&self, context: &LoopContext) -> bool {
        self.taints.is_none_left(context)
    }

    fn next_deadline(&mut self, context: &LoopContext) -> Option<Time> {
        let can_go_on = self.queue.next().is_some() && context.writes.has_room();
        let retries = if self.pending.is_empty() {
            [None; 4]
        } else {
            [
                self.flush_at,
                self.recheck_at,
                self.terminating.next_transition(),
                self.reservations.next_expiry(),
            ]
        };
        (retries.into_iter().flatten())
            .chain(self.backoffs.first().map(|(until, _)| *until))
            .chain(self.taints.next_write(context.now))
            .chain(can_go_on.then_some(context.now))
            .min()
    }

    fn add_gauges(&self, now: Time, gauges: &mut Gauges) {
        gauges.queue = Some(self.queue_gauges(now));
    }
}
