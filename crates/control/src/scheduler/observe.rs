//! The scheduler as a `ControlLoop`. It keeps the queue and the reservations in step with the cluster, and with
//! the results of our writes.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::storage::Claim;
use holdfast_model::{
    Budget, Change, DisruptionLimit, Key, Kind, Name, Node, Object, Pod, Time, Uid, Variant, daemons_for,
};
use holdfast_placement::PodInfo;
use holdfast_protocol::telemetry::{Gauges, Observation, QueueGauges};
use holdfast_protocol::{Action, Event, EventKind, Reason};

use super::Scheduler;
use super::gathering::Gathering;
use super::pending_pod::PendingPod;
use super::preemption::candidate_index::CandidateIndex;
use super::queue::{AttemptResult, QueueingHint};
use super::reservations::{Reservation, ReservationKind};
use super::volumes::undo_volume_step;
use crate::context::{LoopContext, Signal};
use crate::control_loop::ControlLoop;
use crate::gate::Abandoned;
use crate::writes::{Write, WriteResult};

const BACKOFF: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(10);

/// How long the room of a DaemonSet's pod is kept for its successor.
const SUCCESSOR_WAIT: Duration = Duration::from_secs(10);

/// Unschedulable pods are tried again this long after any change, which keeps their messages true.
const FLUSH_AFTER: Duration = Duration::from_secs(5 * 60);

/// A long pass pauses, so that the view does not fall behind.
const MAX_ATTEMPTS_PER_PASS: usize = 256;

/// Each poll looks at every termination, so in a surge the gate is given time to catch up.
const MAX_CONDEMNED: usize = 96;

/// Whether another attempt could be carried out.
fn has_room(context: &LoopContext) -> bool {
    context.writes.has_room()
        && (context.gate.condemned().len() < MAX_CONDEMNED || !context.writes.is_gate_busy())
}

impl ControlLoop for Scheduler {
    fn on_change(&mut self, context: &mut LoopContext, change: &Change, settled: Option<&Write>) {
        self.taints.observe(change);
        match change.latest() {
            Some(Object::Pod(pod)) => {
                let (before, after) = change.of::<Pod>();
                self.terminating.observe(context.now, pod.uid(), after, &context.settings);
                if self.others.observe(pod.uid(), after) {
                    self.on_competitor(context);
                }
                match after.filter(|pod| pod.node.is_none() && pod.is_active()) {
                    Some(pod) if self.serves(context, pod) => self.on_pending(context, pod, settled),
                    Some(pod) => self.on_foreign_pending(context, pod),
                    None if before.is_some_and(|pod| pod.node.is_none()) => {
                        self.on_no_longer_pending(context, pod, settled)
                    }
                    None => {}
                }
                self.on_occupancy(context, change);
                if settled.is_some_and(|write| matches!(write.action, Action::Resize(_)))
                    && before.zip(after).is_some_and(|(before, after)| before.spec == after.spec)
                {
                    // The resize has failed, so the room that was counted for it is free.
                    self.queue.activate_all();
                }
            }
            Some(Object::Node(_)) => match change.of::<Node>() {
                (Some(before), Some(after)) if before.offers_the_same(after) => return,
                (before, after) => {
                    after.inspect(|node| self.keep_for_daemons(context, before, node));
                    self.activate_for_node(context, before.map(Arc::as_ref), after.map(Arc::as_ref))
                }
            },
            Some(Object::Namespace(_)) if change.before.is_some() && change.after.is_some() => {
                self.queue.activate_all()
            }
            Some(Object::DisruptionLimit(_)) if !DisruptionLimit::is_switched_by(change) => return,
            Some(Object::Budget(_) | Object::DisruptionLimit(_)) => {
                change.latest().and_then(Budget::within).inspect(|_| self.candidates.on_budget(change));
                self.queue.activate_hinted(QueueingHint::Gate)
            }
            Some(Object::Claim(claim)) => {
                if let (Some(before), Some(after)) = change.of::<Claim>()
                    && before.selected_node.is_some()
                    && after.selected_node.is_none()
                    && !after.bound
                {
                    self.on_provisioning_failed(context, &claim.meta.key);
                }
                self.queue.activate_using(&claim.meta.key)
            }
            Some(
                Object::Volume(_)
                | Object::StorageClass(_)
                | Object::CsiNode(_)
                | Object::CsiDriver(_)
                | Object::StorageCapacity(_)
                | Object::Attachment(_),
            ) => self.queue.activate(|pod| !pod.spec.volumes.is_empty()),
            _ => return,
        }
        if self.queue.has_unschedulable() {
            self.flush_at.get_or_insert(context.now + FLUSH_AFTER);
        }
    }

    fn on_write_ended(&mut self, context: &mut LoopContext, ending: &WriteResult) {
        let Write { target, action, .. } = &ending.write;
        match action {
            Action::SelectNode { .. } | Action::ReserveVolume { .. } => {
                if let Some(claim) = undo_volume_step(context, target) {
                    self.reservations.using(&claim).iter().for_each(|uid| self.back_off(context, uid));
                }
                self.queue.activate(|pod| !pod.spec.volumes.is_empty());
            }
            Action::Bind { node } => {
                let event = |note| Event::new(EventKind::FailedScheduling, target.clone(), note);
                context.output.events.extend(ending.finding().map(|finding| event(finding.message)));
                self.fall_back_to_reservation(context, &target.uid, node);
                self.back_off(context, &target.uid);
            }
            Action::SetTaints(_) => self.taints.on_write_failed(context.now, &target.key.name),
            _ => self.back_off(context, &target.uid),
        }
    }

    /// Nothing that was decided before a watch went down is carried out after it is back.
    fn on_sync_change(&mut self, context: &mut LoopContext) {
        for uid in self.reservations.uids().cloned().collect::<Vec<_>>() {
            self.withdraw_victims(context, &uid);
        }
        self.terminating.on_sync_change(context.now, context.view.is_synced(), &context.settings);
        self.queue.activate_all();
    }

    fn on_signal(&mut self, context: &mut LoopContext, signal: &Signal) {
        match signal {
            // The pod's larger size had counted on its node, so room may have come free.
            Signal::ResizeFailed | Signal::RoomReleased => self.queue.activate_all(),
            Signal::NodePlanChanged => self.queue.activate_all(),
            Signal::TerminationAbandoned(Abandoned { reason, .. }) | Signal::EvictionCalledOff(reason) => {
                self.on_abandoned(context, reason)
            }
            Signal::ScaleUpOutlookChanged => self.queue.activate_hinted(QueueingHint::NewNode),
        }
    }

    /// Tries the active pods in queue order, for as long as more writes can be sent.
    fn pass(&mut self, context: &mut LoopContext) {
        self.fire_timers(context);
        for _ in 0..MAX_ATTEMPTS_PER_PASS {
            if !has_room(context) {
                break;
            }
            self.advance_offers(context);
            self.finish_gathering(context);
            let Some((pod, outcome)) = self.attempt_next(context) else { break };
            self.act(context, &pod, outcome);
        }
        if self.pending.is_empty()
            && self.candidates_read_at.take_if(|at| *at + FLUSH_AFTER < context.now).is_some()
        {
            self.candidates = CandidateIndex::default();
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
        let has_work = self.queue.next().is_some() || !self.offers.is_empty();
        let go_on_at = has_work.then_some(context.now).or(self.gathering.as_ref().map(Gathering::ends_at));
        let mut retries = [None; 4];
        if !self.pending.is_empty() {
            let expiry = self.reservations.next_expiry();
            retries = [self.flush_at, self.recheck_at, self.terminating.next_transition(), expiry];
        }
        (retries.into_iter().flatten())
            .chain(self.backoffs.first().map(|(until, _)| *until))
            .chain(self.taints.next_write(context.now))
            .chain(go_on_at.filter(|_| has_room(context)))
            .min()
    }

    fn add_gauges(&self, now: Time, gauges: &mut Gauges) {
        let queue = gauges.queue.insert(QueueGauges::default());
        for (uid, pending) in &self.pending {
            if now < pending.retry.at {
                queue.backing_off += 1;
            } else if self.queue.is_unschedulable(uid) {
                queue.unschedulable += 1;
            } else {
                queue.active += 1;
            }
        }
    }
}

impl Scheduler {
    /// A pod that was condemned for this reason keeps running, though some nominee may have counted on its
    /// room.
    fn on_abandoned(&mut self, context: &mut LoopContext, reason: &Reason) {
        if let Some(uid) = reason.as_preemption().map(|preemption| &preemption.preemptor.uid) {
            if let Some(nomination) = self.reservations.nomination_mut(uid) {
                nomination.is_interrupted = true;
            }
            self.back_off(context, uid);
        }
        self.queue.activate_all();
        self.flush_at = self.flush_at.into_iter().chain(context.gate.next_release(context.now)).min();
    }

    /// The provisioner has handed the claim back, so that another node can be chosen.
    fn on_provisioning_failed(&mut self, context: &mut LoopContext, claim: &Key) {
        for uid in self.reservations.using(claim) {
            // Room that pods were preempted for is worth a few more tries.
            let has_victims = self.reservations.get(&uid).is_some_and(Reservation::has_victims);
            if self.pending.contains_key(&uid) && (!has_victims || self.keeps_failing(&uid)) {
                self.release(context, &uid);
            }
            self.back_off(context, &uid);
        }
    }

    fn serves(&self, context: &LoopContext, pod: &Pod) -> bool {
        !self.others.serve(pod) && pod.spec.gates.is_empty() && context.settings.namespaces.cover(&pod.meta)
    }

    fn on_pending(&mut self, context: &mut LoopContext, pod: &Arc<Pod>, settled: Option<&Write>) {
        let uid = pod.uid();
        let Some(pending) = self.pending.get_mut(uid) else { return self.add_pending(context, pod) };
        let is_changed = pending.pod.spec != pod.spec || pending.pod.meta.labels != pod.meta.labels;
        pending.pod = pod.clone();
        match settled.map(|write| &write.action) {
            Some(Action::Bind { node }) => self.fall_back_to_reservation(context, uid, node),
            Some(_) => {
                self.mark_unreported(uid);
                // Only this open write may have kept it from being bound.
                if self.reservations.get(uid).is_some() {
                    self.queue.activate_pod(uid);
                }
            }
            None => {}
        }
        if is_changed {
            self.withdraw_victims(context, uid);
            if let Some(reservation) = self.reservations.remove(uid) {
                self.on_reservation_ended(&reservation.pod);
                self.activate_for_room(context, &reservation.pod, Some(&reservation.node));
                self.reserve(context, Reservation { pod: pod.clone(), ..reservation });
            }
            self.move_to_own_class(uid);
        }
    }

    /// Starts to track a new pod, with whatever an earlier scheduler process recorded on it.
    fn add_pending(&mut self, context: &mut LoopContext, pod: &Arc<Pod>) {
        let order = self.queue.new_order(pod, context.settings.behaviour.scheduler.pinned_pods_go_first);
        let recorded = &pod.scheduling;
        let (since, lost_rooms) = (context.now, recorded.lost_rooms.clone());
        let pending = PendingPod { pod: pod.clone(), since, order, lost_rooms, ..PendingPod::default() };
        self.pending.insert(pod.uid().clone(), pending);
        if let Some(node) = &recorded.nominated_node {
            self.reserve(context, Reservation::new(pod, node, ReservationKind::restored_nomination()));
        }
        if recorded.nominated_node.is_some() || recorded.lost_rooms.is_some() {
            self.queue.join_alone(pod, order);
        } else if let Some(AttemptResult { condition, hint, .. }) = self.queue.join(pod, order) {
            let (condition, gathering) = (condition.clone(), self.gathering.as_mut());
            gathering
                .filter(|_| *hint == QueueingHint::Batch)
                .into_iter()
                .for_each(|own| own.add(&self.pending[pod.uid()]));
            self.set_condition(pod.uid(), condition);
        }
    }

    fn on_foreign_pending(&mut self, context: &mut LoopContext, pod: &Arc<Pod>) {
        match &pod.scheduling.nominated_node {
            Some(node) if context.settings.behaviour.scheduler.honours_foreign_nominations => {
                self.reserve(context, Reservation::new(pod, node, ReservationKind::Foreign))
            }
            _ => self.release(context, pod.uid()),
        }
    }

    fn on_no_longer_pending(&mut self, context: &mut LoopContext, pod: &Arc<Pod>, settled: Option<&Write>) {
        let uid = pod.uid();
        self.queue.leave(uid);
        self.end_postponement(uid);
        let since = self.pending.swap_remove(uid).map_or(context.now, |pending| pending.since);
        self.release(context, uid);
        let Some(Action::Bind { node }) = settled.map(|write| &write.action) else { return };
        if pod.node.as_ref() == Some(node) {
            let note = format!("Successfully assigned {} to {node}", pod.meta.key);
            context.output.events.push(Event::new(EventKind::Scheduled, pod.reference(), note));
            context.observe(Observation::Bound { waited: context.now.since(since) });
        }
        // It may be gone, bound elsewhere or, after a relist, finished already.
        if pod.occupied_node() != Some(node) {
            context.view.engine.release(uid);
            self.activate_for_room(context, pod, Some(node));
        }
    }

    fn on_occupancy(&mut self, context: &mut LoopContext, change: &Change) {
        let (before, after) = change.of::<Pod>();
        let on_node = |pod: &Arc<Pod>| Some((pod.clone(), pod.occupied_node()?.clone()));
        match (before.and_then(on_node), after.and_then(on_node)) {
            (None, Some((pod, node))) => {
                if self.others.serve(&pod) {
                    self.reservations.note_foreign_binding(&pod, &node);
                }
                self.on_arrival(context, &pod, &node);
            }
            (Some((pod, node)), None) => {
                self.keep_for_successor(context, &pod, &node);
                self.activate_for_room(context, &pod, Some(&node));
            }
            (Some((old, node)), Some((new, _))) if self.queue.has_unschedulable() => {
                let shape = |pod: &Pod| (pod.meta.labels.clone(), pod.meta.deletion, pod.footprint());
                if old.is_ready() != new.is_ready() {
                    self.queue.activate_hinted(QueueingHint::Gate);
                }
                if shape(&old) != shape(&new) {
                    self.activate_for_room(context, &old, Some(&node));
                    self.activate_for_room(context, &new, Some(&node));
                }
            }
            _ => {}
        }
    }

    fn keep_for_successor(&mut self, context: &mut LoopContext, pod: &Arc<Pod>, node: &Name) {
        let engine = &context.view.engine;
        let is_sibling = |pod_info: &PodInfo| pod_info.pod.meta.owner == pod.meta.owner;
        if context.settings.behaviour.scheduler.reserves_for_daemon_sets
            && pod.meta.is_owned_by(Kind::DaemonSet)
            && !pod.is_preempted()
            && engine.node_id(node).is_some_and(|id| !engine.node_info(id).pods.iter().any(is_sibling))
        {
            let kind = ReservationKind::Successor { until: context.now + SUCCESSOR_WAIT };
            self.reserve(context, Reservation { pod: pod.clone(), node: node.clone(), kind });
        }
    }

    /// Pending pods would fill a new node before its daemons exist, and then be preempted or shut them out.
    fn keep_for_daemons(&mut self, context: &mut LoopContext, before: Option<&Arc<Node>>, node: &Node) {
        if !context.settings.behaviour.scheduler.reserves_for_daemon_sets || !context.view.is_synced() {
            return;
        }
        let (store, name) = (context.view.store(), node.meta.name());
        let earlier = before.into_iter().flat_map(|node| daemons_for(store, node)).map(|pod| pod.meta.owner);
        let present = context.view.engine.pods_on(name).iter().map(|other| other.pod.meta.owner.clone());
        let known: Vec<_> = earlier.chain(present).collect();
        let expected: Vec<_> =
            daemons_for(store, node).filter(|pod| !known.contains(&pod.meta.owner)).collect();
        for pod in expected {
            let kind = ReservationKind::Successor { until: context.now + SUCCESSOR_WAIT };
            self.reserve(context, Reservation::new(&pod.into(), name, kind));
        }
    }

    /// A binding did not go through. The room is kept while the pod is tried again.
    fn fall_back_to_reservation(&mut self, context: &mut LoopContext, uid: &Uid, node: &Name) {
        let Some(pod) = self.pending.get(uid).map(|pending| pending.pod.clone()) else { return };
        let kind = if pod.scheduling.nominated_node.as_ref() == Some(node) {
            ReservationKind::restored_nomination()
        } else {
            ReservationKind::Binding
        };
        self.reserve(context, Reservation { pod, node: node.clone(), kind });
        self.move_to_own_class(uid);
    }

    pub(super) fn back_off(&mut self, context: &mut LoopContext, uid: &Uid) {
        self.withdraw_victims(context, uid);
        let Some(PendingPod { retry, .. }) = self.pending.get_mut(uid) else { return };
        if retry.at <= context.now {
            retry.on_failure(context.now, BACKOFF);
            self.backoffs.insert((retry.at, uid.clone()));
        }
    }
}
