//! The scheduler loop.
//!
//! `observe` and `queueing_hints` follow the cluster, `attempt` decides about one pod, and `act` carries the
//! decision out. A decision takes effect in the view at once, even if its write has to wait.

mod act;
mod attempt;
mod competitors;
mod gathering;
mod making_room;
mod node_taints;
mod nominee_guard;
mod observe;
mod other_schedulers;
mod outcome;
mod pending_pod;
mod preemption;
mod queue;
mod queueing_hints;
mod reservations;
mod sampler;
mod scope;
mod stock;
mod terminating;
mod turns;
mod volumes;

use std::collections::BTreeSet;

use holdfast_model::{Map, Name, Time, Uid};

use self::gathering::{Gathering, Postponed};
use self::node_taints::PreemptionTaints;
use self::other_schedulers::OtherSchedulers;
use self::pending_pod::PendingPod;
use self::preemption::candidate_index::CandidateIndex;
use self::queue::{Queue, QueueOrder, QueueingHint};

use self::reservations::Reservations;
use self::sampler::NodeSampler;
use self::terminating::TerminatingPods;
use crate::context::LoopContext;

/// The control loop that binds pending pods to nodes, and preempts for them.
#[derive(Default)]
pub(crate) struct Scheduler {
    others: OtherSchedulers,
    /// Our pods that are not yet seen bound.
    pending: Map<Uid, PendingPod>,
    queue: Queue,
    /// The nodes that may have room for an unschedulable pod, each with the last class that has had its turn.
    offers: Map<Name, Option<QueueOrder>>,
    gathering: Option<Gathering>,
    postponed: Postponed,
    candidates: CandidateIndex,
    /// The index keeps old pods in memory, so it is dropped once it has long been unused.
    candidates_read_at: Option<Time>,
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
        Self { others: OtherSchedulers::new(names), sampler: NodeSampler::new(seed), ..Self::default() }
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
        let changed = self.terminating.take_changed(now);
        changed.iter().for_each(|pod| self.activate_for_room(context, pod, pod.node.as_ref()));
        if !changed.is_empty() {
            self.reconsider_delayed_preemptions(context);
        }
        if self.recheck_at.take_if(|at| *at <= now).is_some() {
            self.queue.activate_hinted(QueueingHint::CompetingPods);
        }
        if self.flush_at.take_if(|at| *at <= now).is_some() {
            self.queue.activate_all();
            self.flush_at = context.gate.next_release(now);
        }
    }

    fn mark_unreported(&mut self, uid: &Uid) {
        self.unreported.extend(self.pending.get(uid).map(|pending| (pending.order, uid.clone())));
    }
}
