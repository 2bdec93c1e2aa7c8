//! Keeps other schedulers' pods out of the room that victims free.
//!
//! kube-scheduler does not see our nominations, but it does respect a NoSchedule taint. So a node has one from before its
//! first victim is deleted until the preemptor is bound. Our own placement ignores that taint.

use std::time::Duration;

use holdfast_model::{Change, Map, Name, Node, Set, Taint, Time, Uid, backoff, well_known};
use holdfast_protocol::{Action, Loop};

use super::Scheduler;
use super::reservations::{Reservation, ReservationKind};
use crate::context::LoopContext;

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
    /// By node, how many writes have failed, and when to try again.
    retries: Map<Name, (u32, Time)>,
}

impl PreemptionTaints {
    pub(super) fn observe(&mut self, change: &Change) {
        let (before, after) = change.of::<Node>();
        if let Some(node) = after.filter(|node| node.has_taint(well_known::PREEMPTION_TAINT)) {
            self.tainted.insert(node.meta.name().clone());
        } else if let Some(node) = before {
            self.tainted.swap_remove(node.meta.name());
        }
    }

    pub(super) fn on_write_failed(&mut self, now: Time, node: &Name) {
        let (failures, at) = self.retries.entry(node.clone()).or_default();
        *failures += 1;
        *at = now + backoff(*failures, FIRST_RETRY, MAX_RETRY);
    }

    pub(super) fn is_awaited_on(&self, node: &Name) -> bool {
        self.awaited.contains(node)
            && self.retries.get(node).is_none_or(|(failures, _)| *failures < MAX_REFUSALS)
    }

    pub(super) fn is_none_left(&self) -> bool {
        self.tainted.is_empty()
    }

    pub(super) fn next_retry(&self, now: Time) -> Option<Time> {
        self.retries.values().map(|(_, at)| *at).filter(|at| now < *at).min()
    }
}

impl Scheduler {
    pub(super) fn reconcile_taints(&mut self, context: &mut LoopContext) {
        if !context.settings.behaviour.scheduler.taints_nodes_for_preemptors {
            return;
        }
        let is_foreign = |reservation: &&Reservation| matches!(reservation.kind, ReservationKind::Foreign);
        // Another scheduler's nominee must not be shut out, or it would take more victims elsewhere.
        let shared: Set<&Name> =
            self.reservations.iter().filter(is_foreign).map(|foreign| &foreign.node).collect();
        let PreemptionTaints { preemptors, tainted, awaited, retries } = &mut self.taints;
        let (now, engine) = (context.now, &context.view.engine);
        for reservation in self.reservations.iter() {
            if self.others.exist()
                && reservation.nomination().is_some_and(|it| it.has_victims || it.is_restored)
            {
                preemptors.insert(reservation.uid().clone(), reservation.node.clone());
            }
        }
        preemptors.retain(|uid, node| {
            self.pending.contains_key(uid) && engine.pods_on(node).iter().any(|other| other.pod.uid() == uid)
        });
        let wanted: Set<&Name> = preemptors
            .iter()
            .filter(|(uid, node)| {
                !shared.contains(node) && !self.others.outrank(&self.pending[*uid].pod, engine, node)
            })
            .map(|(_, node)| node)
            .collect();
        *awaited = wanted
            .iter()
            .filter(|node| context.is_stopping || !tainted.contains(**node))
            .copied()
            .cloned()
            .collect();
        // A taint beside only a foreign nominee may be that of another holdfast, which serves other pods.
        let is_ours =
            |node: &&Name| !shared.contains(node) || preemptors.values().any(|other| other == *node);
        let stale =
            tainted.iter().filter(is_ours).filter(|node| context.is_stopping || !wanted.contains(node));
        let changes: Set<&Name> = stale.chain(awaited.iter().filter(|_| !context.is_stopping)).collect();
        retries.retain(|node, _| changes.contains(node));
        for name in changes.into_iter().filter(|name| retries.get(*name).is_none_or(|(_, at)| *at <= now)) {
            let Some(node) = engine.store().named::<Node>(name) else { continue };
            if context.writes.has_room_for_gate() && !context.writes.is_open(&node.meta.uid) {
                let mut taints = node.taints.clone();
                taints.retain(|taint| taint.key != well_known::PREEMPTION_TAINT);
                taints.extend(
                    (!tainted.contains(name)).then_some(Taint::no_schedule(well_known::PREEMPTION_TAINT)),
                );
                context.writes.send(now, Loop::Scheduler, node.reference(), Action::SetTaints(taints));
            }
        }
    }
}
