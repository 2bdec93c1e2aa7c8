//! Keeps other schedulers' pods out of the room that victims free.
//!
//! kube-scheduler does not see our nominations, but it does respect a NoSchedule taint. That closes the whole node, so a
//! node has it only while a preemptor's room could be taken. Our own placement ignores it.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{Change, Map, Name, Node, Set, Taint, Time, Uid, backoff, well_known};
use holdfast_placement::PodInfo;
use holdfast_protocol::{Action, Loop};

use super::Scheduler;
use super::reservations::{Reservation, ReservationKind};
use crate::context::LoopContext;

/// The other scheduler must see the preemptor bound before it sees the node open.
const LIFT_AFTER: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(60);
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
    /// By node whose taint is to change, how many writes have failed, and when to write.
    due: Map<Name, (u32, Time)>,
}

impl PreemptionTaints {
    pub(super) fn observe(&mut self, change: &Change) {
        let is_tainted = |node: &&Arc<Node>| node.has_taint(well_known::PREEMPTION_TAINT);
        let (before, after) = change.of::<Node>();
        let node = match (before.filter(is_tainted), after.filter(is_tainted)) {
            (None, Some(node)) | (Some(node), None) => node.meta.name(),
            _ => return,
        };
        self.due.swap_remove(node);
        if !self.tainted.swap_remove(node) {
            self.tainted.insert(node.clone());
        }
    }

    pub(super) fn on_write_failed(&mut self, now: Time, node: &Name) {
        let (failures, at) = self.due.entry(node.clone()).or_default();
        *failures += 1;
        *at = now + backoff(*failures, FIRST_RETRY, MAX_RETRY);
    }

    pub(super) fn is_awaited_on(&self, node: &Name) -> bool {
        self.awaited.contains(node) && self.due.get(node).is_none_or(|(failures, _)| *failures < MAX_REFUSALS)
    }

    pub(super) fn is_none_left(&self, context: &LoopContext) -> bool {
        self.tainted.is_empty() && !context.writes.has_open(|action| matches!(action, Action::SetTaints(_)))
    }

    pub(super) fn next_write(&self, now: Time) -> Option<Time> {
        self.due.values().map(|(_, at)| *at).filter(|at| now < *at).min()
    }
}

impl Scheduler {
    pub(super) fn reconcile_taints(&mut self, context: &mut LoopContext) {
        if !context.settings.behaviour.scheduler.taints_nodes_for_preemptors {
            return;
        }
        self.track_preemptors(context);
        let preemptors = self.taints.preemptors.iter();
        let wanted: Set<Name> = preemptors
            .filter(|(uid, node)| self.needs_taint(context, uid, node))
            .map(|(_, node)| node.clone())
            .collect();
        // Such a taint may be that of another holdfast, which serves other pods.
        let is_anothers = |node: &Name| {
            !self.taints.preemptors.values().any(|other| other == node)
                && self
                    .foreign_nominees(node)
                    .any(|nominee| nominee.pod.spec.scheduler != well_known::DEFAULT_SCHEDULER)
        };
        let (now, is_stopping) = (context.now, context.is_stopping);
        let stale = self
            .taints
            .tainted
            .iter()
            .filter(|node| (is_stopping || !wanted.contains(*node)) && !is_anothers(node));
        let mut changes: Map<Name, Time> = stale.map(|node| (node.clone(), now + LIFT_AFTER)).collect();
        let PreemptionTaints { tainted, awaited, due, .. } = &mut self.taints;
        *awaited = wanted.into_iter().filter(|node| is_stopping || !tainted.contains(node)).collect();
        if !is_stopping {
            changes.extend(awaited.iter().map(|node| (node.clone(), now)));
        }
        due.retain(|node, _| changes.contains_key(node));
        for (name, at) in changes {
            let (failures, at) = *due.entry(name.clone()).or_insert((0, at));
            if let Some(node) = context.view.engine.store().named::<Node>(&name)
                && (at <= now || (is_stopping && failures == 0))
                && context.writes.has_room_for_gate()
                && !context.writes.is_open(&node.meta.uid)
            {
                let mut taints = node.taints.clone();
                taints.retain(|taint| taint.key != well_known::PREEMPTION_TAINT);
                taints.extend(
                    (!tainted.contains(&name)).then_some(Taint::no_schedule(well_known::PREEMPTION_TAINT)),
                );
                context.writes.send(now, Loop::Scheduler, node.reference(), Action::SetTaints(taints));
            }
        }
    }

    /// A preemptor has no reservation while its binding is on its way, but it still counts on its node.
    fn track_preemptors(&mut self, context: &LoopContext) {
        for reservation in self.reservations.iter() {
            if self.others.exist()
                && reservation
                    .nomination()
                    .is_some_and(|nomination| nomination.has_victims || nomination.is_restored)
            {
                self.taints.preemptors.insert(reservation.uid().clone(), reservation.node.clone());
            }
        }
        self.taints.preemptors.retain(|uid, node| {
            self.pending.contains_key(uid)
                && context.view.engine.pods_on(node).iter().any(|other| other.pod.uid() == uid)
        });
    }

    fn needs_taint(&self, context: &LoopContext, preemptor: &Uid, node: &Name) -> bool {
        let (engine, preemptor) = (&context.view.engine, &self.pending[preemptor].pod);
        let Some(node_info) = engine.node_id(node).map(|id| engine.node_info(id)) else { return false };
        let is_leaving =
            |other: &PodInfo| other.pod.is_terminating() || context.gate.is_condemned(other.pod.uid());
        // What the leaving pods still hold, nobody can take.
        let mut exposed = preemptor.footprint();
        node_info
            .pods
            .iter()
            .filter(|other| is_leaving(other))
            .for_each(|other| exposed.subtract(&other.footprint));
        let makes_way = |other: &PodInfo| is_leaving(other) || other.pod.uid() == preemptor.uid();
        let waiting: Vec<_> = self
            .others
            .waiting_for(node_info)
            .filter(|pod| node_info.has_room_without(&pod.footprint(), makes_way))
            .collect();
        let has_a_better_right = waiting.iter().any(|pod| pod.priority() > preemptor.priority());
        let is_wanted = waiting.iter().any(|pod| !node_info.has_room_without(&pod.footprint(), is_leaving));
        // Another scheduler's nominee that is shut out would take more victims elsewhere.
        (is_wanted || exposed.iter().any(|(_, amount)| amount > 0))
            && !has_a_better_right
            && self.foreign_nominees(node).next().is_none()
    }

    fn foreign_nominees<'a>(&'a self, node: &'a Name) -> impl Iterator<Item = &'a Reservation> {
        self.reservations
            .iter()
            .filter(move |other| matches!(other.kind, ReservationKind::Foreign) && other.node == *node)
    }
}
