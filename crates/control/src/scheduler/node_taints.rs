//! Keeps other schedulers' pods out of the room that victims free.
//!
//! kube-scheduler does not see our nominations, but it does respect a NoSchedule taint. That closes the whole node, so a
//! node has it only while a preemptor's room could be taken. Our own placement ignores it.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::well_known::{DEFAULT_SCHEDULER, PREEMPTION_TAINT};
use holdfast_model::{Change, Map, Name, Node, Pod, Resources, Set, Taint, Time, Uid};
use holdfast_placement::PodInfo;
use holdfast_protocol::{Action, Loop};

use super::Scheduler;
use super::reservations::Nomination;
use crate::context::LoopContext;
use crate::retry::{NODE_BACKOFF, Retry};

/// The other scheduler must see the preemptor bound before it sees the node open.
const LIFT_AFTER: Duration = Duration::from_secs(2);
/// After this many refusals the right to patch nodes is most likely missing, and preemption goes on without the taint.
const MAX_REFUSALS: u32 = 3;

/// The nodes that have or need the preemption taint.
#[derive(Default)]
pub(super) struct PreemptionTaints {
    /// The node of each preemptor that is not yet seen bound.
    preemptors: Map<Uid, Name>,
    tainted: Set<Name>,
    /// No victim is deleted on these nodes until they have the taint.
    awaited: Set<Name>,
    /// When to write to each node that is to gain or lose the taint.
    due: Map<Name, Retry>,
}

impl PreemptionTaints {
    /// Notes a node that has gained or lost the taint.
    pub(super) fn observe(&mut self, change: &Change) {
        let is_tainted = |node: &&Arc<Node>| node.has_taint(PREEMPTION_TAINT);
        let (before, after) = change.of::<Node>();
        let Some(node) = before.filter(is_tainted).xor(after.filter(is_tainted)) else { return };
        self.due.swap_remove(node.meta.name());
        if !self.tainted.swap_remove(node.meta.name()) {
            self.tainted.insert(node.meta.name().clone());
        }
    }

    pub(super) fn on_write_failed(&mut self, now: Time, node: &Name) {
        self.due.entry(node.clone()).or_default().on_failure(now, NODE_BACKOFF);
    }

    pub(super) fn is_awaited_on(&self, node: &Name) -> bool {
        self.awaited.contains(node) && self.due.get(node).is_none_or(|retry| retry.failures < MAX_REFUSALS)
    }

    pub(super) fn is_none_left(&self, context: &LoopContext) -> bool {
        self.tainted.is_empty() && !context.writes.has_open(|action| matches!(action, Action::SetTaints(_)))
    }

    pub(super) fn next_write(&self, now: Time) -> Option<Time> {
        self.due.values().map(|retry| retry.at).filter(|at| now < *at).min()
    }

    /// Adds or lifts the taint, if that is due. A new change is due `at` that time, or at once in a process that stops.
    fn flip_if_due(&mut self, context: &mut LoopContext, name: &Name, at: Time) {
        let LoopContext { now, view, writes, is_stopping, .. } = context;
        let retry = self.due.entry(name.clone()).or_insert(Retry { failures: 0, at });
        let is_due = retry.at <= *now || (*is_stopping && retry.failures == 0);
        let Some(node) = view.store().named::<Node>(name) else { return };
        if is_due && writes.has_room_for_gate() && !writes.is_open(&node.meta.uid) {
            let mut taints = node.taints.clone();
            taints.retain(|taint| taint.key != PREEMPTION_TAINT);
            taints.extend((!self.tainted.contains(name)).then(|| Taint::no_schedule(PREEMPTION_TAINT)));
            writes.send(*now, Loop::Scheduler, node.reference(), Action::SetTaints(taints));
        }
    }
}

impl Scheduler {
    /// Taints the nodes that need it, and lifts the taint from the rest.
    pub(super) fn reconcile_taints(&mut self, context: &mut LoopContext) {
        if !context.settings.behaviour.scheduler.taints_nodes_for_preemptors {
            return;
        }
        self.track_preemptors(context);
        let preemptors = self.taints.preemptors.iter();
        let at_risk =
            preemptors.filter(|(uid, node)| self.needs_taint(context, &self.pending[*uid].pod, node));
        let wanted: Set<Name> = at_risk.map(|(_, node)| node.clone()).collect();

        // A process that stops lifts every taint and adds none, so the victims that need one are never deleted.
        let LoopContext { now, is_stopping, .. } = *context;
        let tainted = &self.taints.tainted;
        let unwanted = tainted.iter().filter(|node| is_stopping || !wanted.contains(*node));
        let to_lift = unwanted.filter(|node| !self.may_be_anothers_taint(node));
        let mut changes: Map<Name, Time> = to_lift.map(|node| (node.clone(), now + LIFT_AFTER)).collect();
        if is_stopping {
            self.taints.awaited = wanted;
        } else {
            self.taints.awaited = wanted.difference(tainted).cloned().collect();
            changes.extend(self.taints.awaited.iter().map(|node| (node.clone(), now)));
        }

        self.taints.due.retain(|node, _| changes.contains_key(node));
        changes.iter().for_each(|(node, at)| self.taints.flip_if_due(context, node, *at));
    }

    /// A preemptor has no reservation while its binding is on its way, but it still counts on its node.
    fn track_preemptors(&mut self, context: &LoopContext) {
        if !self.others.exist {
            return;
        }
        for reservation in self.reservations.iter() {
            if reservation.nomination().is_some_and(Nomination::may_have_victims) {
                self.taints.preemptors.insert(reservation.uid().clone(), reservation.node.clone());
            }
        }
        self.taints.preemptors.retain(|uid, node| {
            self.pending.contains_key(uid)
                && context.view.engine.pods_on(node).iter().any(|other| other.pod.uid() == uid)
        });
    }

    /// Whether another scheduler could take the preemptor's room, and it is right to shut its pods out.
    fn needs_taint(&self, context: &LoopContext, preemptor: &Pod, name: &Name) -> bool {
        let LoopContext { view, gate, .. } = context;
        let Some(node) = view.engine.node_id(name).map(|id| view.engine.node_info(id)) else { return false };
        let is_leaving = |other: &PodInfo| other.pod.is_terminating() || gate.is_condemned(other.pod.uid());

        // What the leaving pods still hold, nobody can take. The rest of the preemptors' room is free already.
        let mut exposed = Resources::default();
        let preemptors =
            node.pods.iter().filter(|other| self.taints.preemptors.contains_key(other.pod.uid()));
        preemptors.for_each(|other| exposed.add(&other.footprint));
        let leaving = node.pods.iter().filter(|other| is_leaving(other));
        leaving.for_each(|other| exposed.subtract(&other.footprint));
        let is_exposed = exposed.iter().any(|(_, amount)| amount > 0);

        // The rivals are the other schedulers' waiting pods that would fit in the preemptor's place.
        let makes_way = |other: &PodInfo| is_leaving(other) || other.pod.uid() == preemptor.uid();
        let waiting = self.others.waiting_for(node);
        let rivals: Vec<_> =
            waiting.filter(|pod| node.has_room_without(&pod.footprint(), makes_way)).collect();
        let is_contested = rivals.iter().any(|pod| !node.has_room_without(&pod.footprint(), is_leaving));
        let is_outranked = rivals.iter().any(|pod| pod.priority() > preemptor.priority());

        // Another scheduler's nominee that is shut out would take more victims elsewhere.
        let has_foreign_nominee = self.reservations.foreign_nominees(name).next().is_some();
        (is_exposed || is_contested) && !is_outranked && !has_foreign_nominee
    }

    /// Whether the node's taint may be that of another holdfast, which serves other pods.
    fn may_be_anothers_taint(&self, node: &Name) -> bool {
        !self.taints.preemptors.values().any(|other| other == node)
            && self.reservations.foreign_nominees(node).any(|pod| pod.spec.scheduler != DEFAULT_SCHEDULER)
    }
}
