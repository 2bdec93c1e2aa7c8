//! Activates only the pods that a change on some node might help.
//!
//! Room that comes free is offered to the unschedulable pods in queue order, one at a time. Once it is taken, the
//! rest are passed over by their size alone.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{Kind, Name, Node, Pod, SpreadConstraint, Time};
use holdfast_placement::{Amounts, PodInfo};

use super::Scheduler;
use super::attempt::could_make_way;
use super::nominee_guard::{counting_selectors, depends_on};
use super::other_schedulers::is_open_to;
use super::queue::{QueueOrder, QueueingHint};
use super::scope::promising;
use super::turns::{take_turns, waits_for_room};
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
        if !self.queue.has_unschedulable() {
            return;
        }
        self.plan_recheck(context.now);
        self.activate_reserved_on(node);
        if other.meta.is_owned_by(Kind::DaemonSet) {
            self.queue.activate_hinted(QueueingHint::OtherPods);
        }
        // This scheduler puts a replica only where it fits beside the nominees that it takes turns with.
        let is_ours =
            context.settings.behaviour.scheduler.nominees_count_on_all_nodes && !self.others.serve(other);
        let engine = &context.view.engine;
        let is_bound = engine.pod_info(other.uid()).is_none_or(|(_, own)| !own.standing().is_held);
        self.queue.activate_related(other, |pod| match self.reservations.get(pod.uid()) {
            Some(_) if is_ours && take_turns(pod, other) => is_bound && !waits_for_room(engine, pod),
            Some(_) => affects_reservation(pod, other),
            None => depends_on(pod, &other.meta.labels),
        });
    }

    /// The pods that waited so as not to break this one's rules need wait no longer.
    pub(super) fn on_reservation_ended(&mut self, pod: &Pod) {
        if counting_selectors(pod).next().is_some() {
            self.queue.activate_hinted(QueueingHint::Nominee);
        }
    }

    /// A pod has begun or ceased to wait for another scheduler, or has changed meanwhile.
    pub(super) fn on_competitor(&mut self, context: &LoopContext) {
        self.plan_recheck(context.now);
        // A nominee can still spare the victims that are not yet deleted.
        if context.gate.condemned().next().is_some() {
            self.reservations.note_competitor();
            context.gate.preemptors().for_each(|uid| self.queue.activate_pod(uid));
        }
    }

    fn plan_recheck(&mut self, now: Time) {
        if std::mem::take(&mut self.has_contested) {
            self.recheck_at.get_or_insert(now + RECHECK_AFTER);
        }
    }

    fn activate_reserved_on(&mut self, node: &Name) {
        self.reservations.on(node).for_each(|room| self.queue.activate_pod(room.uid()));
    }

    /// A pod has left a node, or is about to, or has changed there.
    pub(super) fn activate_for_room(&mut self, context: &LoopContext, other: &Pod, node: Option<&Name>) {
        node.and_then(|name| context.view.engine.node_id(name)).inspect(|id| self.candidates.forget(*id));
        if !self.queue.has_unschedulable() {
            return;
        }
        self.plan_recheck(context.now);
        self.queue.activate_hinted(QueueingHint::OtherPods);
        self.queue.activate_related(other, |pod| match self.reservations.get(pod.uid()) {
            Some(_) => affects_reservation(pod, other),
            None => are_related(pod, other),
        });
        node.inspect(|name| self.offer(context, name));
    }

    /// A node has come or gone, or offers something else.
    pub(super) fn activate_for_node(
        &mut self,
        context: &LoopContext,
        before: Option<&Node>,
        after: Option<&Node>,
    ) {
        let Some(node) = after.or(before).filter(|_| self.queue.has_unschedulable()) else { return };
        self.offer(context, node.meta.name());
        self.queue.activate_hinted(QueueingHint::OtherPods);
        self.queue.activate_hinted(QueueingHint::Nominee);
        self.queue.activate_hinted(QueueingHint::CompetingPods);
        // What its pods count for on other nodes goes by its labels, and in some spreads by its taints.
        let pods = context.view.engine.pods_on(node.meta.name());
        let has_moved = before.map(|node| &node.meta.labels) != after.map(|node| &node.meta.labels);
        if has_moved {
            pods.iter().for_each(|other| {
                self.queue.activate_related(&other.pod, |pod| are_related(pod, &other.pod))
            });
        }
        let store = context.view.store();
        let is_alone_in = |node: &Node, spread: &SpreadConstraint, pod: &Pod| {
            let key = &spread.topology_key;
            let takes_part = |node: &Node| !spread.honours_node_rules || pod.spec.node_rules.matches(node);
            let is_peer = |other: &&Arc<Node>| {
                other.meta.key != node.meta.key
                    && other.meta.labels.get(key) == node.meta.labels.get(key)
                    && takes_part(other)
                    && pod
                        .spec
                        .hard_spread()
                        .all(|spread| other.meta.labels.get(&spread.topology_key).is_some())
            };
            takes_part(node) && !store.all::<Node>().any(|other| is_peer(&other))
        };
        self.queue.activate_spreading(|pod| {
            pod.spec.hard_spread().any(|spread| {
                let is_alone = |node: &Node| is_alone_in(node, spread, pod);
                spread.honours_taints || (has_moved && before.into_iter().chain(after).any(is_alone))
            })
        });
    }

    fn offer(&mut self, context: &LoopContext, name: &Name) {
        self.activate_reserved_on(name);
        let engine = &context.view.engine;
        let Some(id) = engine.node_id(name) else { return };
        self.offers.insert(name.clone(), None);
        // A nominee whose victims can still be spared does not wait for its turn.
        for uid in context.gate.preemptors() {
            let free = engine.free_on(id);
            self.queue.activate_pod_if(uid, |pod, demand| {
                free.covers(demand) && is_open_to(engine.node_info(id), pod)
            });
        }
    }

    /// For each offer, activates the next class that could use it, unless a class before that is still active.
    pub(super) fn advance_offers(&mut self, context: &mut LoopContext) {
        let Self { offers, queue, candidates, candidates_read_at, reservations, .. } = self;
        offers.retain(|name, after| {
            if queue.next_order().is_some_and(|next| Some(next) <= *after) {
                return true;
            }
            let Some(id) = context.view.engine.node_id(name).filter(|_| queue.has_unschedulable()) else {
                return false;
            };
            *candidates_read_at = Some(context.now);
            candidates.refresh(&[id], context, reservations);
            let LoopContext { view, gate, settings, .. } = &mut *context;
            let (free, node) = (view.engine.free_on(id), candidates.node(id));
            let nominated: Vec<(i32, Amounts)> = reservations
                .on(name)
                .filter(|_| !settings.behaviour.scheduler.avoids_room_of_nominees)
                .map(|room| (room.priority(), Amounts::of(&room.pod.footprint())))
                .collect();
            let free_for = |order: QueueOrder| {
                let lesser = nominated.iter().filter(|(priority, _)| *priority < order.displaces_below());
                lesser.fold(free, |sum, (_, room)| sum + *room)
            };
            let is_small_enough = |order: QueueOrder, demand: Amounts, hint| match hint {
                QueueingHint::Nothing | QueueingHint::Batch => false,
                QueueingHint::FreeRoom | QueueingHint::AfterPreemptors | QueueingHint::Nominee => {
                    free_for(order).covers(demand)
                }
                _ => (free + node.within_reach_of(order.displaces_below())).covers(demand),
            };
            let may_fit = |pod: &Arc<Pod>| {
                if !is_open_to(view.engine.node_info(id), pod) {
                    return false;
                }
                let trial = &mut view.engine.trial();
                trial.remove(pod.uid());
                let could_go = |other: &PodInfo| {
                    could_make_way(other, pod, reservations, gate, &settings.behaviour.scheduler)
                };
                let prepared = trial.prepare(pod);
                prepared.is_ok_and(|prepared| {
                    !promising(trial, &prepared, gate, could_go, vec![id], 1).is_empty()
                })
            };
            *after = queue.activate_next(*after, is_small_enough, may_fit);
            after.is_some()
        });
    }
}

/// A pod with a reservation may also be waiting so as not to break the rules of `other`.
fn affects_reservation(reserved: &Pod, other: &Pod) -> bool {
    are_related(reserved, other) || depends_on(other, &reserved.meta.labels)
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
