//! Activates only the pods that a change on some node might help.

use std::time::Duration;

use holdfast_model::{Kind, Name, Pod, Time};
use holdfast_placement::PodInfo;

use super::Scheduler;
use super::attempt::could_make_way;
use super::nominee_guard::depends_on;
use super::queue::QueueingHint;
use super::reservations::Reservation;
use crate::context::LoopContext;

/// Any pod that comes or goes may end the competition for room, but a search for victims costs too much to
/// run after each.
const RECHECK_AFTER: Duration = Duration::from_secs(1);

impl Scheduler {
    /// A pod has taken up room on a node, which can satisfy another's affinity or invalidate a nomination.
    pub(super) fn on_arrival(&mut self, context: &mut LoopContext, other: &Pod, node: &Name) {
        if let Some(predecessor) = self.reservations.inherited_by(other, node) {
            self.release(context, &predecessor);
        }
        self.plan_recheck(context.now);
        let reservations = &self.reservations;
        let is_daemon = other.meta.is_owned_by(Kind::DaemonSet);
        self.queue.activate(|pod, result| match reservations.get(pod.uid()) {
            Some(reservation) => affects_reservation(reservation, other, Some(node)),
            None if is_daemon && result.hint == QueueingHint::OtherPods => true,
            None => depends_on(pod, &other.meta.labels),
        });
    }

    /// A pod has begun or ceased to wait for another scheduler, or has changed meanwhile.
    pub(super) fn on_competitor(&mut self, context: &LoopContext) {
        self.plan_recheck(context.now);
        // A nominee can still spare the victims that are not yet deleted.
        if context.gate.condemned().next().is_some() {
            self.reservations.note_competitor();
            self.queue.activate(|pod, _| self.reservations.nominated_node(pod.uid()).is_some());
        }
    }

    fn plan_recheck(&mut self, now: Time) {
        if std::mem::take(&mut self.has_contested) {
            self.recheck_at.get_or_insert(now + RECHECK_AFTER);
        }
    }

    /// A pod has left a node, or is about to, or has changed there.
    pub(super) fn activate_for_room(&mut self, context: &LoopContext, other: &Pod, node: Option<&Name>) {
        self.plan_recheck(context.now);
        let (engine, reservations) = (&context.view.engine, &self.reservations);
        let node_info = node.and_then(|name| engine.node_id(name)).map(|id| engine.node_info(id));
        self.queue.activate(|pod, result| {
            let could_go = |pod_info: &PodInfo| could_make_way(pod_info, pod, reservations, &context.gate);
            let may_fit = || {
                pod.spec.pinned_node().is_none_or(|pinned| Some(pinned) == node)
                    && node_info.is_some_and(|node| node.has_room_without(&result.footprint, could_go))
            };
            result.hint == QueueingHint::OtherPods
                || reservations.get(pod.uid()).is_some_and(|room| affects_reservation(room, other, node))
                || are_related(pod, other)
                || (result.hint != QueueingHint::Nothing && may_fit())
        });
    }
}

/// A pod with a reservation may also be waiting so as not to break the rules of `other`.
fn affects_reservation(reservation: &Reservation, other: &Pod, node: Option<&Name>) -> bool {
    Some(&reservation.node) == node
        || are_related(&reservation.pod, other)
        || depends_on(other, &reservation.pod.meta.labels)
}

/// Whether `other` can affect where `pod` fits, even from another node.
fn are_related(pod: &Pod, other: &Pod) -> bool {
    let repels = |a: &Pod, b: &Pod| {
        a.spec.anti_affinity.required.iter().any(|term| term.selector.matches(&b.meta.labels))
    };
    depends_on(pod, &other.meta.labels)
        || repels(pod, other)
        || repels(other, pod)
        || pod.claims().any(|claim| other.uses_claim(&claim))
}
