//! Carries out what an attempt decided: reserves room, sends writes, and marks the pod unschedulable.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::well_known::{POD_AWAITS_NODE, POD_UNSCHEDULABLE};
use holdfast_model::{ConditionDetail, Kind, Name, Pod, Scheduling, Uid};
use holdfast_placement::{Amounts, Diagnosis, Occupancy, VolumeStep};
use holdfast_protocol::telemetry::Observation;
use holdfast_protocol::{Action, Event, EventKind, Loop};

use super::Scheduler;
use super::outcome::{NoPreemptionReason, Outcome, PostFilterResult};
use super::pending_pod::PendingPod;
use super::queue::{AttemptResult, QueueingHint};
use super::reservations::{Nomination, Reservation, ReservationKind};
use super::volumes::take_volume_step;
use crate::context::LoopContext;
use crate::warning::warning;

const WAITING_FOR_VOLUMES: &str = "WaitingForVolumes";

/// A pod whose writes have failed this often keeps no reservation while it backs off, unless it had victims.
const MAX_FAILURES_WITH_ROOM: u32 = 3;

const MAX_NOMINATIONS_AT_ONCE: u32 = 3;

/// The first victim of a preemption is usually deleted well within this time.
const CARRIED_OUT_WITHIN: Duration = Duration::from_secs(2);

fn unschedulable(message: String) -> Option<ConditionDetail> {
    Some(ConditionDetail::new(POD_UNSCHEDULABLE, message))
}

impl Scheduler {
    pub(super) fn act(&mut self, context: &mut LoopContext, pod: &Arc<Pod>, outcome: Outcome) {
        self.end_postponement(pod.uid());
        match outcome {
            _ if outcome.node().is_some_and(|node| self.is_held_back(pod, node)) => {
                self.set_unschedulable(context, pod, None, QueueingHint::AfterPreemptors)
            }
            Outcome::Gather => self.gather(context, pod),
            Outcome::Place { node, volume_steps } => self.place(context, pod, node, volume_steps),
            Outcome::SpareFirst(_) if self.is_backing_off(context, pod.uid()) => {
                self.wait_for_backoff(context, pod)
            }
            // Backing off spares their victims, and lets this pod go first.
            Outcome::SpareFirst(nominees) => nominees.iter().for_each(|uid| self.back_off(context, uid)),
            Outcome::Blocked(message) => {
                context.observe(Observation::Unschedulable { sought_victims: false });
                self.release(context, pod.uid());
                self.set_unschedulable(context, pod, unschedulable(message), QueueingHint::Nothing);
            }
            Outcome::NoRoom { diagnosis, post_filter, setback } => {
                context.observe(Observation::Unschedulable { sought_victims: true });
                if setback.is_some()
                    && let Some(pending) = self.pending.get_mut(pod.uid())
                {
                    pending.lost_rooms = pending.lost_rooms_after(setback.as_ref());
                    pending.setback = setback;
                    // Release the nomination, so that its loss is not counted again.
                    self.release(context, pod.uid());
                }
                self.apply_post_filter(context, pod, &diagnosis, post_filter);
            }
        }
    }

    fn place(&mut self, context: &mut LoopContext, pod: &Arc<Pod>, node: Name, steps: Vec<VolumeStep>) {
        let uid = pod.uid();
        let is_backing_off = self.is_backing_off(context, uid);
        self.withdraw_victims(context, uid);
        if self.reservations.get(uid).is_some_and(|reservation| reservation.node != node) {
            self.release(context, uid);
        }
        if steps.is_empty() && !is_backing_off && !context.writes.is_open(uid) {
            self.queue.leave(uid);
            if self.reservations.remove(uid).is_some() {
                self.queue.activate_hinted(QueueingHint::OtherPods);
                self.on_reservation_ended(pod);
            }
            context.view.engine.reserve(pod, &node, Occupancy::Binding);
            self.on_arrival(context, pod, &node);
            context.writes.send(context.now, Loop::Scheduler, pod.reference(), Action::Bind { node });
            return;
        }

        if is_backing_off && self.keeps_failing(uid) && self.reservations.nominated_node(uid).is_none() {
            self.release(context, uid);
        } else if self.reservations.get(uid).is_none() {
            self.reserve(context, Reservation::new(pod, &node, ReservationKind::Binding));
        }
        let claims: Vec<Name> = steps.iter().map(|step| step.claim().meta.name().clone()).collect();
        if !is_backing_off {
            steps.into_iter().for_each(|step| take_volume_step(context, step, &node));
        }
        let message = format!("it has room on {node}, and waits for a volume for {}", claims.join(", "));
        self.move_to_own_class(uid);
        let condition = (!claims.is_empty()).then(|| ConditionDetail::new(WAITING_FOR_VOLUMES, message));
        self.set_unschedulable(context, pod, condition, QueueingHint::Nothing);
    }

    fn apply_post_filter(
        &mut self,
        context: &mut LoopContext,
        pod: &Arc<Pod>,
        diagnosis: &Diagnosis,
        post_filter: PostFilterResult,
    ) {
        let uid = pod.uid();
        let node = match post_filter {
            PostFilterResult::None(why_not) => return self.give_up(context, pod, diagnosis, &why_not),
            PostFilterResult::Postpone { node, why_not } => {
                self.postponed.0.insert(uid.clone(), (node, pod.priority()));
                // Only a class's first pod is tried, and this one must be, to end its postponement.
                self.move_to_own_class(uid);
                return self.give_up(context, pod, diagnosis, &why_not);
            }
            PostFilterResult::Preempt { .. } if self.is_backing_off(context, uid) => {
                return self.wait_for_backoff(context, pod);
            }
            PostFilterResult::KeepWaiting { node, has_victims } => {
                if let Some(nomination) = self.reservations.nomination_mut(uid) {
                    nomination.has_victims |= has_victims;
                }
                node
            }
            // A new nomination would activate the other nominees of the node, and they would activate this
            // pod again.
            PostFilterResult::Await { node, waits_until }
                if self.reservations.nominated_node(uid) == Some(&node) =>
            {
                if let Some(nomination) = self.reservations.nomination_mut(uid) {
                    nomination.waits_until = nomination.waits_until.max(waits_until);
                }
                node
            }
            PostFilterResult::Await { .. } | PostFilterResult::Preempt { .. }
                if self.is_renominated_too_often(context, uid) =>
            {
                self.back_off(context, uid);
                return self.wait_for_backoff(context, pod);
            }
            PostFilterResult::Await { node, waits_until } => {
                self.nominate(context, pod, &node, Nomination { waits_until, ..Nomination::default() });
                node
            }
            PostFilterResult::Preempt { node, victims, reason, waits_until } => {
                let nomination = Nomination { has_victims: true, waits_until, ..Nomination::default() };
                self.nominate(context, pod, &node, Nomination { reason: Some(reason.clone()), ..nomination });
                context.gate.condemn(&victims, &reason);
                context.observe(Observation::VictimsChosen(victims.len()));
                if let Some(pending) = self.pending.get_mut(uid) {
                    pending.victims.extend(victims.iter().map(|victim| victim.uid().clone()));
                }
                victims.iter().for_each(|victim| self.activate_for_room(context, victim, Some(&node)));
                node
            }
        };
        if let Some(nomination) = self.reservations.nomination_mut(uid) {
            nomination.diagnosis.get_or_insert_with(|| diagnosis.clone());
        }
        let message = format!(
            "{diagnosis} preemption: nominated for {node}, and waits for pods to finish terminating."
        );
        self.set_unschedulable(context, pod, unschedulable(message), QueueingHint::FreeRoom);
    }

    /// A pod that is backing off starts no preemption, and keeps its reservation.
    fn wait_for_backoff(&mut self, context: &mut LoopContext, pod: &Pod) {
        self.move_to_own_class(pod.uid());
        self.set_unschedulable(context, pod, None, QueueingHint::Room);
    }

    fn give_up(
        &mut self,
        context: &mut LoopContext,
        pod: &Arc<Pod>,
        diagnosis: &Diagnosis,
        why_not: &NoPreemptionReason,
    ) {
        self.release(context, pod.uid());
        self.pending.get_mut(pod.uid()).into_iter().for_each(|pending| pending.assignment = None);
        if let Some(until) = why_not.ends() {
            self.backoffs.insert((until, pod.uid().clone()));
            // The deadline is this pod's alone. The others of its class would miss theirs if they waited with
            // it.
            self.move_to_own_class(pod.uid());
        }
        if let NoPreemptionReason::Resizes(until) = why_not
            && let Some(pending) = self.pending.get_mut(pod.uid())
        {
            pending.awaits_resizes_until = Some(*until);
        }
        self.has_contested |= matches!(why_not, NoPreemptionReason::Contested(_));

        let message = match context.view.engine.node_ids() {
            [] => diagnosis.to_string(),
            _ => format!("{diagnosis} preemption: {why_not}."),
        };
        let condition = unschedulable(message);
        if self.pending.get(pod.uid()).is_some_and(|pending| pending.condition != condition) {
            let message = format!("preemption for {} is {why_not}", pod.meta.key);
            let finding = why_not.rule().map(|rule| warning(rule, Kind::Pod, pod.meta.name(), message));
            context.output.findings.extend(finding);
        }
        self.set_unschedulable(context, pod, condition, why_not.hint());
    }

    fn nominate(&mut self, context: &mut LoopContext, pod: &Arc<Pod>, node: &Name, nomination: Nomination) {
        self.reserve(context, Reservation::new(pod, node, ReservationKind::Nomination(nomination)));
        self.move_to_own_class(pod.uid());
        if let Some(PendingPod { nominations: (at, count), assignment, .. }) = self.pending.get_mut(pod.uid())
        {
            *assignment = None;
            (*count, *at) = (if *at == context.now { *count + 1 } else { 1 }, context.now);
        }
    }

    pub(super) fn reserve(&mut self, context: &mut LoopContext, reservation: Reservation) {
        let (pod, node) = (reservation.pod.clone(), reservation.node.clone());
        self.release(context, pod.uid());
        context.view.engine.reserve(&pod, &node, Occupancy::Held);
        if pod.node.is_none() {
            self.on_arrival(context, &pod, &node);
        }
        self.reservations.insert(reservation);
    }

    /// Drops a pod's reservation, and spares those of its victims that are not yet deleted.
    pub(super) fn release(&mut self, context: &mut LoopContext, uid: &Uid) {
        self.withdraw_victims(context, uid);
        if let Some(reservation) = self.reservations.remove(uid) {
            // An earlier process chose its victims, and their room must still count once the nomination is gone.
            if reservation.nomination().is_some_and(|nomination| nomination.is_restored)
                && let Some(pending) = self.pending.get_mut(uid)
            {
                let pods = context.view.engine.pods_on(&reservation.node).iter().map(|other| &other.pod);
                pending.victims.extend(pods.filter(|pod| pod.is_preempted()).map(|pod| pod.uid().clone()));
            }
            context.view.engine.release(uid);
            self.on_reservation_ended(&reservation.pod);
            self.activate_for_room(context, &reservation.pod, Some(&reservation.node));
        }
    }

    pub(super) fn withdraw_victims(&mut self, context: &mut LoopContext, uid: &Uid) {
        if let Some(nomination) = self.reservations.nomination_mut(uid)
            && let Some(reason) = nomination.reason.take()
            && context.gate.withdraw(&reason)
        {
            nomination.is_interrupted = true;
            // Other nominees may have counted on these pods going.
            self.queue.activate_all();
        }
    }

    /// A preemption can be held up, as by a lost write, until other pods are so near their end that it is needless.
    pub(super) fn reconsider_delayed_preemptions(&mut self, context: &mut LoopContext) {
        let is_delayed = |uid: &&Uid| {
            let reason = self.reservations.get(uid).and_then(|room| room.nomination()?.reason.as_ref());
            let victims = reason.and_then(|reason| reason.as_preemption()).map(|own| own.victims.len());
            self.pending
                .get(*uid)
                .is_some_and(|pending| pending.nominations.0 + CARRIED_OUT_WITHIN < context.now)
                && reason.is_some_and(|reason| Some(context.gate.revocable(reason).count()) == victims)
        };
        let delayed: Vec<Uid> = context.gate.preemptors().filter(is_delayed).cloned().collect();
        delayed.iter().for_each(|uid| self.withdraw_victims(context, uid));
    }

    /// Takes a pod out of its equivalence class, whose result no longer applies to it.
    pub(super) fn move_to_own_class(&mut self, uid: &Uid) {
        if let Some(pending) = self.pending.get(uid) {
            self.queue.join_alone(&pending.pod, pending.order);
        }
    }

    /// Topology rules can make nominees invalidate each other's nominations in a cycle. This limit breaks it.
    fn is_renominated_too_often(&self, context: &LoopContext, uid: &Uid) -> bool {
        let most = (context.now, MAX_NOMINATIONS_AT_ONCE);
        self.pending.get(uid).is_some_and(|pending| pending.nominations >= most)
    }

    fn is_backing_off(&self, context: &LoopContext, uid: &Uid) -> bool {
        self.pending.get(uid).is_some_and(|pending| context.now < pending.retry.at)
    }

    pub(super) fn keeps_failing(&self, uid: &Uid) -> bool {
        self.pending.get(uid).is_some_and(|pending| pending.retry.failures >= MAX_FAILURES_WITH_ROOM)
    }

    /// With no `condition`, the pod's status is left as it is.
    pub(super) fn set_unschedulable(
        &mut self,
        context: &mut LoopContext,
        pod: &Pod,
        mut condition: Option<ConditionDetail>,
        hint: QueueingHint,
    ) {
        if let Some(condition) = condition.as_mut().filter(|condition| condition.reason == POD_UNSCHEDULABLE)
            && let Some(why) = context.node_plan.wait_of(&context.view.engine, pod)
        {
            *condition = ConditionDetail::new(POD_AWAITS_NODE, why);
        }
        let result =
            AttemptResult { condition: condition.clone(), demand: Amounts::of(&pod.footprint()), hint };
        for uid in self.queue.set_unschedulable(pod.uid(), result) {
            self.set_condition(&uid, condition.clone());
        }
        self.report(context, pod.uid());
    }

    pub(super) fn set_condition(&mut self, uid: &Uid, condition: Option<ConditionDetail>) {
        if let Some(pending) = self.pending.get_mut(uid) {
            pending.condition = condition;
        }
        self.mark_unreported(uid);
    }

    /// Writes the pod's status, if that says something else than was decided.
    pub(super) fn report(&mut self, context: &mut LoopContext, uid: &Uid) {
        let Some(PendingPod { pod, condition: Some(condition), lost_rooms, .. }) = self.pending.get(uid)
        else {
            return;
        };
        let scheduling = Scheduling {
            unscheduled: Some(condition.clone()),
            nominated_node: self.reservations.nominated_node(uid).cloned(),
            lost_rooms: lost_rooms.clone(),
        };
        if scheduling == pod.scheduling || context.writes.is_open(uid) || self.is_backing_off(context, uid) {
            return;
        }
        if condition.reason == POD_UNSCHEDULABLE && scheduling.unscheduled != pod.scheduling.unscheduled {
            let note = condition.message.to_string();
            context.output.events.push(Event::new(EventKind::FailedScheduling, pod.reference(), note));
        }
        let newly_unscheduled = pod.scheduling.unscheduled.is_none();
        let action = Action::SetScheduling { scheduling, newly_unscheduled };
        context.writes.send(context.now, Loop::Scheduler, pod.reference(), action);
    }
}
