//! Decides what to do about one pod, and changes nothing.
//!
//! It tries these in order: take free room; keep its nomination; wait for room that terminating pods will
//! free; take room that is reserved for a lower-priority pod; preempt.

use std::cell::OnceCell;
use std::sync::Arc;

use holdfast_model::{Kind, Map, Pod, Time, Uid};
use holdfast_placement::{NodeId, Occupancy, PodInfo, PreparedPod, Trial};
use holdfast_protocol::behaviour::scheduler::SchedulerBehaviour;
use holdfast_protocol::{Setback, Settings};

use super::Scheduler;
use super::nominee_guard::{NomineeGuard, depends_on};
use super::other_schedulers::OtherSchedulers;
use super::outcome::{NoPreemptionReason, Outcome, PostFilterResult};
use super::pending_pod::PendingPod;
use super::reservations::{Reservation, Reservations};
use super::sampler::NodeSampler;
use super::terminating::{TerminatingPods, TerminationForecast, due};
use crate::context::LoopContext;
use crate::gate::Gate;
use crate::scale_up_outlook::ScaleUpOutlook;
use crate::writes::Writes;

/// One scheduling cycle for one pod, with all that it reads.
pub(super) struct Attempt<'a, 'e> {
    pub(super) now: Time,
    pub(super) settings: &'a Settings,
    pub(super) gate: &'a Gate,
    pub(super) writes: &'a Writes,
    pub(super) reservations: &'a Reservations,
    terminating: &'a TerminatingPods,
    pub(super) others: &'a OtherSchedulers,
    pub(super) scale_up_outlook: Option<&'a ScaleUpOutlook>,
    pub(super) pending: &'a PendingPod,
    pub(super) prepared: &'a PreparedPod<'e>,
    /// Worked out when it is first needed. Most pods find free room without it.
    forecast: OnceCell<TerminationForecast>,
}

/// The result of looking for a node that takes the pod as things are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum NodeChoice {
    None,
    /// A node will fit once a nominee has been bound.
    AfterNominee,
    Found(NodeId),
}

/// Whether any plan for `pod` could count on the room of this other pod. It is quick, and errs towards yes.
pub(super) fn could_make_way(other: &PodInfo, pod: &Pod, reservations: &Reservations, gate: &Gate) -> bool {
    let uid = other.pod.uid();
    other.pod.priority() < pod.priority()
        || match other.occupancy {
            Occupancy::Held => reservations.get(uid).is_some_and(|room| room.may_give_way_to(pod)),
            _ => other.pod.is_terminating() || gate.is_condemned(uid),
        }
}

/// Whether the DaemonSet's replacement for a terminating pod could claim its room from `preemptor`.
pub(super) fn keeps_its_room(pod: &Pod, preemptor: &Pod) -> bool {
    pod.meta.is_owned_by(Kind::DaemonSet)
        && pod.priority() >= preemptor.priority()
        && pod.meta.owner != preemptor.meta.owner
}

impl Scheduler {
    /// Decides about the first pod in the queue, if one is active.
    pub(super) fn attempt_next(&mut self, context: &mut LoopContext) -> Option<(Arc<Pod>, Outcome)> {
        let pending = self.pending.get(self.queue.next()?)?;
        let (pod, reservations, trial) = (&pending.pod, &self.reservations, &mut context.view.engine.trial());
        trial.remove(pod.uid());
        if let Some(predecessor) =
            pod.spec.pinned_node().and_then(|node| reservations.inherited_by(pod, node))
        {
            trial.remove(&predecessor);
        }
        if !context.settings.behaviour.scheduler.nominees_count_on_all_nodes {
            reservations.nominees_besides(pod).for_each(|nominee| trial.remove(nominee.uid()));
        }
        let outcome = match &trial.prepare(pod) {
            Ok(prepared) => Attempt {
                now: context.now,
                settings: &context.settings,
                gate: &context.gate,
                writes: &context.writes,
                reservations,
                terminating: &self.terminating,
                others: &self.others,
                scale_up_outlook: context.scale_up_outlook.as_ref(),
                pending,
                prepared,
                forecast: OnceCell::new(),
            }
            .run(trial, &mut self.sampler),
            Err(why) => Outcome::Blocked(format!("0/{} nodes are available: {why}.", trial.node_ids().len())),
        };
        Some((pod.clone(), outcome))
    }
}

impl<'e> Attempt<'_, 'e> {
    fn run(&self, trial: &mut Trial<'e>, sampler: &mut NodeSampler) -> Outcome {
        let pod = self.pod();
        let place = |trial: &Trial<'_>, id| Outcome::Place {
            node: trial.node_info(id).name.clone(),
            volume_steps: trial.volume_steps(self.prepared, id),
        };
        let mut choice = self.free_room(trial, sampler);
        if let NodeChoice::Found(id) = choice {
            return place(trial, id);
        }

        let diagnosis = trial.without(self.reservations.uids(), |trial| trial.diagnose(self.prepared));
        if let Some(post_filter) = self.valid_nomination(trial) {
            return Outcome::NoRoom { diagnosis, post_filter, setback: None };
        }
        if self.revocable_victims(pod.uid()).next().is_some() {
            return Outcome::SpareFirst(vec![pod.uid().clone()]);
        }
        let (setback, forecast) = (self.setback(trial), self.forecast());
        let may_preempt = pod.spec.may_preempt != Some(false);
        let is_worth_planning =
            may_preempt && diagnosis.resolvable_nodes() > 0 && self.could_find_room(trial);
        if is_worth_planning
            && self.behaviour().waits_for_terminating_pods
            && let Some(id) =
                trial.without(&self.assumed_gone(forecast), |trial| self.soonest_free(trial, forecast))
        {
            let node = trial.node_info(id).name.clone();
            let post_filter = PostFilterResult::Await { node, waits_until: None };
            return Outcome::NoRoom { diagnosis, post_filter, setback };
        }
        if let lower_priority @ [_, ..] = self.yielding_reservations().as_slice() {
            choice = choice.max(trial.without(lower_priority, |trial| self.choose(trial, sampler, None)));
        }
        let post_filter = match choice {
            NodeChoice::Found(id) => return place(trial, id),
            _ if !may_preempt => PostFilterResult::None(NoPreemptionReason::PolicyNever),
            NodeChoice::AfterNominee => PostFilterResult::None(NoPreemptionReason::Nominee),
            NodeChoice::None if !is_worth_planning => PostFilterResult::None(NoPreemptionReason::NoVictims),
            NodeChoice::None => match self.make_room(trial, sampler, setback.as_ref()) {
                Ok(post_filter) => post_filter,
                Err(nominees) => return Outcome::SpareFirst(nominees),
            },
        };
        Outcome::NoRoom { diagnosis, post_filter, setback }
    }

    pub(super) fn pod(&self) -> &Arc<Pod> {
        &self.pending.pod
    }

    pub(super) fn behaviour(&self) -> &SchedulerBehaviour {
        &self.settings.behaviour.scheduler
    }

    pub(super) fn yielding_reservations(&self) -> Vec<Uid> {
        self.reservations.yielding_to(self.pod(), self.behaviour().pinned_pods_go_first)
    }

    /// The nominee's victims that can still be spared.
    pub(super) fn revocable_victims(&self, nominee: &Uid) -> impl Iterator<Item = &Uid> {
        let reason = self.reservations.get(nominee).and_then(|room| room.nomination()?.reason.as_ref());
        reason.into_iter().flat_map(|reason| self.gate.revocable(reason))
    }

    fn could_find_room(&self, trial: &Trial<'e>) -> bool {
        let could_go = |other: &PodInfo| could_make_way(other, self.pod(), self.reservations, self.gate);
        let has_room = |id| trial.node_info(id).has_room_without(&self.prepared.footprint, could_go);
        trial.nodes_for(self.prepared).into_iter().any(has_room)
    }

    fn reservation(&self) -> Option<&Reservation> {
        self.reservations.get(self.pod().uid())
    }

    pub(super) fn forecast(&self) -> &TerminationForecast {
        self.forecast.get_or_init(|| self.new_forecast())
    }

    fn new_forecast(&self) -> TerminationForecast {
        let mut forecast = self.terminating.forecast(self.now, self.settings, self.gate);
        let is_awaited = |pod: &mut Arc<Pod>| {
            self.reservations.iter().any(|reservation| {
                reservation.nomination().is_some_and(|nomination| nomination.waits_for(due(self.now, pod)))
                    && (reservation.is_beside(pod) || reservation.uid() == self.pod().uid())
                    && !keeps_its_room(pod, &reservation.pod)
            })
        };
        forecast.slow.extend(forecast.unawaited.extract_if(.., is_awaited));
        forecast
    }

    /// The pods that a plan may assume are gone. A nominee and the slow pods that it waits for never need the
    /// room at the same time, so where the nominee is counted they are not.
    pub(super) fn assumed_gone(&self, forecast: &TerminationForecast) -> Vec<Uid> {
        let counted = || self.reservations.iter().filter(|room| room.priority() >= self.pod().priority());
        let is_awaited = |victim: &&Arc<Pod>| {
            self.pending.victims.contains(victim.uid()) || counted().any(|room| room.is_beside(victim))
        };
        let gone = forecast.leaving.iter().chain(forecast.slow.iter().filter(is_awaited));
        gone.map(|pod| pod.uid()).chain(self.reservations.predecessors()).cloned().collect()
    }

    pub(super) fn guard(&self, trial: &mut Trial<'e>, at_risk: impl Fn(&Pod) -> bool) -> NomineeGuard<'e> {
        let awaited = || self.forecast().awaited().map(|pod| pod.uid().clone()).collect();
        if self.behaviour().nominees_count_on_all_nodes {
            NomineeGuard::new(trial, self.reservations, at_risk, awaited)
        } else {
            NomineeGuard::default()
        }
    }

    /// Keeps the nodes where the pod neither depends on a pod with a reservation, which may never be bound,
    /// nor breaks such a pod's rules. The pod must fit on all of `nodes`.
    pub(super) fn clear_of_nominees(
        &self,
        trial: &mut Trial<'e>,
        guard: &NomineeGuard<'e>,
        mut nodes: Vec<NodeId>,
    ) -> Vec<NodeId> {
        if !self.behaviour().nominees_count_on_all_nodes {
            nodes.retain(|id| self.fits_with_nominated_pods(trial, *id));
        } else if self.may_depend_on_reservations() {
            trial
                .without(self.reservations.uids(), |trial| nodes.retain(|id| trial.fits(self.prepared, *id)));
        }
        guard.retain_allowed(trial, self.pod(), &mut nodes);
        nodes
    }

    fn may_depend_on_reservations(&self) -> bool {
        self.prepared.depends_on_other_pods() && self.reservations.uids().next().is_some()
    }

    /// Tries the node that is reserved for the pod, and then any with free room.
    fn free_room(&self, trial: &mut Trial<'e>, sampler: &mut NodeSampler) -> NodeChoice {
        let reserved = self.reservation().and_then(|reservation| trial.node_id(&reservation.node));
        let mut choose_without =
            |ignored: &[Uid], only| trial.without(ignored, |trial| self.choose(trial, sampler, only));
        if reserved.is_some()
            && let found @ NodeChoice::Found(_) = choose_without(&self.yielding_reservations(), reserved)
        {
            return found;
        }
        let ignored =
            if self.behaviour().avoids_room_of_nominees { Vec::new() } else { self.yielding_reservations() };
        choose_without(&ignored, None)
    }

    fn choose(&self, trial: &mut Trial<'e>, sampler: &mut NodeSampler, only: Option<NodeId>) -> NodeChoice {
        let guard = self.guard(trial, |nominee| depends_on(nominee, &self.pod().meta.labels));
        // Nominees could rule out every node of a sample, while other nodes would fit.
        let counts_nominees = self.behaviour().nominees_count_on_all_nodes;
        let has_unseen_nominees = !counts_nominees && self.nominees().next().is_some();
        let can_sample = guard.is_empty() && !self.may_depend_on_reservations() && !has_unseen_nominees;
        let percentage = if can_sample { self.settings.percentage_of_nodes_to_score } else { 100 };
        let nodes = match only {
            Some(id) => Vec::from_iter(trial.fits(self.prepared, id).then_some(id)),
            None => sampler.feasible(trial, self.prepared, percentage),
        };
        if nodes.is_empty() {
            return NodeChoice::None;
        }
        let nodes = self.clear_of_nominees(trial, &guard, nodes);
        match sampler.best(trial, self.prepared, &nodes) {
            Some(id) => NodeChoice::Found(id),
            None if counts_nominees => NodeChoice::AfterNominee,
            None => NodeChoice::None,
        }
    }

    /// Of the nodes that fit, the one whose terminating pods are due to be gone first. The trial must be
    /// without those pods.
    pub(super) fn soonest_free(
        &self,
        trial: &mut Trial<'e>,
        forecast: &TerminationForecast,
    ) -> Option<NodeId> {
        let mut nodes = trial.nodes_for(self.prepared);
        nodes.retain(|node| trial.fits(self.prepared, *node));
        if nodes.is_empty() {
            return None;
        }
        let guard = self.guard(trial, |nominee| depends_on(nominee, &self.pod().meta.labels));
        let mut last_due: Map<Option<&str>, Time> = Map::default();
        let also_gone = forecast.unawaited.iter().filter(|pod| trial.pod_info(pod.uid()).is_none());
        for pod in forecast.awaited().chain(also_gone) {
            let last = last_due.entry(pod.node.as_deref()).or_default();
            *last = due(self.now, pod).max(*last);
        }
        let nodes = self.clear_of_nominees(trial, &guard, nodes).into_iter();
        nodes.min_by_key(|node| last_due.get(&Some(trial.node_info(*node).name.as_str())).copied())
    }

    fn valid_nomination(&self, trial: &mut Trial<'e>) -> Option<PostFilterResult> {
        let node = self.reservations.nominated_node(self.pod().uid())?;
        let id = trial.node_id(node)?;
        let is_victim = |PodInfo { pod, .. }: &PodInfo| {
            pod.priority() < self.pod().priority()
                && ((pod.is_preempted() && pod.is_terminating()) || self.gate.is_condemned(pod.uid()))
        };
        let has_victims = trial.node_info(id).pods.iter().any(is_victim);
        let stands = if self.behaviour().revalidates_nominations {
            let depends_on_other_nodes = trial.depends_on_other_nodes(self.prepared, id);
            let matters =
                |pod: &Pod| depends_on_other_nodes || pod.node.as_ref().is_none_or(|name| name == node);
            let fits = |trial: &mut Trial<'e>| trial.fits(self.prepared, id);
            trial.without(self.awaited_where(matters), |trial| {
                (fits(trial) || trial.without(&self.yielding_reservations(), fits))
                    && !self.clear_of_nominees(trial, &NomineeGuard::default(), vec![id]).is_empty()
            }) && !self.is_newly_contested(trial, id)
        } else {
            has_victims && !trial.is_unresolvable(self.prepared, id)
        };
        stands.then(|| PostFilterResult::KeepWaiting { node: node.clone(), has_victims })
    }

    /// The awaited pods that matter, and the pods whose room is kept for a successor.
    fn awaited_where(&self, matters: impl Fn(&Pod) -> bool) -> impl Iterator<Item = &Uid> {
        let awaited = self.forecast().awaited().filter(move |pod| matters(pod));
        awaited.map(|pod| pod.uid()).chain(self.reservations.predecessors())
    }

    /// Whether another scheduler could now give away the room of victims that can all still be spared.
    fn is_newly_contested(&self, trial: &mut Trial<'e>, id: NodeId) -> bool {
        let spareable = self.revocable_victims(self.pod().uid()).filter_map(|uid| trial.pod_info(uid));
        let victims: Vec<Arc<Pod>> = spareable.map(|(_, pod_info)| pod_info.pod.clone()).collect();
        let nomination = self.reservation().and_then(Reservation::nomination);
        let nomination = nomination.filter(|nomination| nomination.has_new_competitors);
        let reason = nomination.and_then(|nomination| nomination.reason.as_ref()?.as_preemption());
        // Once one victim has been deleted, sparing the rest would only make that deletion useless.
        if reason.is_none_or(|preemption| victims.len() < preemption.victims.len()) {
            return false;
        }
        let awaited = self.awaited_where(|pod| !victims.iter().any(|victim| victim.uid() == pod.uid()));
        trial.without(awaited.chain(&self.yielding_reservations()), |trial| {
            self.competitors(trial.store(), self.forecast()).against(trial, id, &victims).is_some()
        })
    }

    /// Why the pod has lost the room that its victims were preempted for.
    fn setback(&self, trial: &Trial<'e>) -> Option<Setback> {
        let reservation = self.reservation()?;
        let nomination = reservation.nomination().filter(|lost| lost.has_victims && !lost.is_interrupted)?;
        let node = reservation.node.clone();
        let stuck = self.forecast().stuck_victim_on(&node);
        let is_still_open = trial.node_id(&node).is_some_and(|id| !trial.is_unresolvable(self.prepared, id));
        Some(match (nomination.taken_by.clone(), stuck) {
            (Some(scheduler), _) if is_still_open => Setback::TakenBy { node, scheduler },
            (_, Some(pod)) => Setback::Stuck { node, pod: pod.meta.key.clone() },
            (_, None) => Setback::NoLongerFits { node },
        })
    }
}
