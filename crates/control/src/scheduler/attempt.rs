//! Decides what to do about one pod, and changes nothing.
//!
//! It tries these in order: go where consolidation has planned; take free room; keep its nomination; wait on free room for its turn in a spread; wait
//! for room that terminating pods will free; take room that is reserved for a lower-priority pod; preempt.

use std::cell::OnceCell;
use std::sync::Arc;

use holdfast_model::{Kind, Map, Pod, Time, Uid};
use holdfast_placement::{Amounts, Blocked, Diagnosis, NodeId, Occupancy, PodInfo, PreparedPod, Trial};
use holdfast_protocol::behaviour::scheduler::SchedulerBehaviour;
use holdfast_protocol::{Setback, Settings};

use super::Scheduler;
use super::gathering::Postponed;
use super::nominee_guard::NomineeGuard;
use super::other_schedulers::OtherSchedulers;
use super::outcome::{NoPreemptionReason, Outcome, PostFilterResult};
use super::pending_pod::PendingPod;
use super::preemption::candidate_index::{CandidateIndex, NodeCandidates};
use super::reservations::{Reservation, Reservations};
use super::sampler::NodeSampler;
use super::scope::Scope;
use super::stock::hide_related_nominees;
use super::terminating::{TerminatingPods, TerminationForecast, due};
use crate::context::LoopContext;
use crate::gate::Gate;
use crate::node_plan::NodePlan;
use crate::scale_up_outlook::ScaleUpOutlook;
use crate::writes::Writes;

/// One scheduling cycle for one pod, with all that it reads.
pub(super) struct Attempt<'a, 'e> {
    pub(super) now: Time,
    pub(super) settings: &'a Settings,
    pub(super) gate: &'a Gate,
    pub(super) writes: &'a Writes,
    pub(super) reservations: &'a Reservations,
    pub(super) terminating: &'a TerminatingPods,
    pub(super) postponed: &'a Postponed,
    /// Up to date only once the pod has found no free room.
    pub(super) candidates: &'a CandidateIndex,
    pub(super) others: &'a OtherSchedulers,
    pub(super) scale_up_outlook: Option<&'a ScaleUpOutlook>,
    pub(super) node_plan: &'a NodePlan,
    pub(super) pending: &'a PendingPod,
    pub(super) prepared: &'a PreparedPod<'e>,
    /// The nominees that were taken out of the trial, where they count only on their own nodes.
    pub(super) unseen_nominees: &'a [Uid],
    /// `None` for the whole cluster.
    pub(super) scope: Option<Scope>,
    /// Worked out when it is first needed. Most pods find free room without it.
    pub(super) forecast: OnceCell<TerminationForecast>,
}

/// The result of looking for a node that takes the pod as things are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum NodeChoice {
    None,
    /// A node will fit once a nominee has been bound.
    AfterNominee,
    /// It can be bound there after some of its replicas that are nominated.
    InTurn(NodeId),
    Found(NodeId),
}

/// Whether any plan for `pod` could count on the room of this other pod. It is quick, and errs towards yes.
pub(super) fn could_make_way(
    other: &PodInfo,
    pod: &Pod,
    reservations: &Reservations,
    gate: &Gate,
    behaviour: &SchedulerBehaviour,
) -> bool {
    let uid = other.pod.uid();
    other.standing().priority < pod.priority()
        || match other.occupancy {
            Occupancy::Held => reservations.get(uid).is_some_and(|room| room.may_give_way_to(pod)),
            _ => {
                behaviour.waits_for_terminating_pods
                    && (other.standing().is_terminating || gate.is_condemned(uid))
            }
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
        let pod = self.pending.get(self.queue.next()?)?.pod.clone();
        let quick = self.with_attempt(context, pod.uid(), |attempt, trial, sampler| {
            attempt.without_victims(trial, sampler)
        });
        let outcome = match quick? {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(choice)) => {
                self.refresh_candidates(context);
                self.with_attempt(context, pod.uid(), |attempt, trial, sampler| {
                    attempt.post_filter(trial, sampler, choice)
                })?
                .ok()?
            }
            Err(why) => Outcome::Blocked(format!(
                "0/{} nodes are available: {why}.",
                context.view.engine.node_ids().len()
            )),
        };
        Some((pod, outcome))
    }

    pub(super) fn refresh_candidates(&mut self, context: &LoopContext) {
        let engine = &context.view.engine;
        self.candidates_read_at = Some(context.now);
        self.candidates.refresh(engine.node_ids(), context, &self.reservations);
    }

    /// `None` if the pod is not pending.
    pub(super) fn with_attempt<T>(
        &mut self,
        context: &mut LoopContext,
        uid: &Uid,
        question: impl for<'e> FnOnce(&Attempt<'_, 'e>, &mut Trial<'e>, &mut NodeSampler) -> T,
    ) -> Option<Result<T, Blocked>> {
        let pending = self.pending.get(uid)?;
        let (pod, reservations, trial) = (&pending.pod, &self.reservations, &mut context.view.engine.trial());
        trial.remove(uid);
        if let Some(predecessor) =
            pod.spec.pinned_node().and_then(|node| reservations.inherited_by(pod, node))
        {
            trial.remove(&predecessor);
        }
        Some(trial.prepare(pod).map(|prepared| {
            let unseen_nominees = &match context.settings.behaviour.scheduler.nominees_count_on_all_nodes {
                true => Vec::new(),
                false => hide_related_nominees(trial, &prepared, reservations),
            };
            let attempt = Attempt {
                now: context.now,
                settings: &context.settings,
                gate: &context.gate,
                writes: &context.writes,
                reservations,
                terminating: &self.terminating,
                postponed: &self.postponed,
                candidates: &self.candidates,
                others: &self.others,
                scale_up_outlook: context.scale_up_outlook.as_ref(),
                node_plan: &context.node_plan,
                pending,
                prepared: &prepared,
                unseen_nominees,
                scope: None,
                forecast: OnceCell::new(),
            };
            question(&attempt, trial, &mut self.sampler)
        }))
    }
}

impl<'e> Attempt<'_, 'e> {
    /// The outcome for a pod that has free room or a valid nomination, as nearly all do.
    fn without_victims(
        &self,
        trial: &mut Trial<'e>,
        sampler: &mut NodeSampler,
    ) -> Result<Outcome, NodeChoice> {
        let reserved = self.reservation().and_then(|reservation| trial.node_id(&reservation.node));
        let there = reserved.map(|id| (self.within(trial, vec![id]), id));
        if let Some((there, id)) = &there
            && let NodeChoice::Found(id) =
                trial.without(&there.yielding_reservations(), |trial| there.choose(trial, sampler, Some(*id)))
        {
            return Ok(self.place(trial, id));
        }
        if let Some(outcome) = reserved.is_none().then(|| self.follow_node_plan(trial, sampler)).flatten() {
            return Ok(outcome);
        }
        let ignored = if self.behaviour().avoids_room_of_nominees {
            Vec::new()
        } else {
            self.useful_yielding_reservations(trial)
        };
        let choice = trial.without(&ignored, |trial| self.choose(trial, sampler, None));
        if let NodeChoice::Found(id) = choice {
            return Ok(self.place(trial, id));
        }
        if let Some(post_filter) = there.and_then(|(there, _)| there.valid_nomination(trial)) {
            let known = self.reservation().and_then(|room| room.nomination()?.diagnosis.clone());
            let diagnosis = known.unwrap_or_else(|| self.diagnose(trial));
            return Ok(Outcome::NoRoom { diagnosis, post_filter, setback: None });
        }
        match self.revocable_victims(self.pod().uid()).next() {
            Some(_) => Ok(Outcome::SpareFirst(vec![self.pod().uid().clone()])),
            None => Err(choice),
        }
    }

    /// `None` if no plan has a place for the pod that it could take now or soon.
    fn follow_node_plan(&self, trial: &mut Trial<'e>, sampler: &mut NodeSampler) -> Option<Outcome> {
        let places = self.node_plan.placements.open_to(trial, self.pod());
        let places = Vec::from_iter(places.map(|(name, id)| (self.node_plan.awaited.contains(name), id)));
        for id in places.iter().filter_map(|(_, id)| *id) {
            if let NodeChoice::Found(id) = self.choose(trial, sampler, Some(id)) {
                return Some(self.place(trial, id));
            }
        }
        let why = "it waits for the new node that was launched for it.";
        places.iter().any(|(is_awaited, _)| *is_awaited).then(|| Outcome::Blocked(why.to_owned()))
    }

    fn post_filter(
        &self,
        trial: &mut Trial<'e>,
        sampler: &mut NodeSampler,
        mut choice: NodeChoice,
    ) -> Outcome {
        let (pod, diagnosis, setback) = (self.pod(), self.diagnose(trial), self.setback(trial));
        let may_preempt = pod.spec.may_preempt != Some(false);
        if self.has_too_many_ahead(trial) {
            let post_filter = PostFilterResult::None(NoPreemptionReason::Nominee);
            return Outcome::NoRoom { diagnosis, post_filter, setback };
        }
        let is_worth_planning = may_preempt && diagnosis.resolvable_nodes() > 0 && {
            let nodes = self.large_enough(trial, |node| node.within_reach_of(pod.priority()));
            !self.promising(trial, nodes, 1).is_empty()
        };
        let has_free_room = matches!(choice, NodeChoice::InTurn(_));
        let may_wait = is_worth_planning && !has_free_room && self.behaviour().waits_for_terminating_pods;
        let emptying = may_wait.then(|| self.large_enough(trial, NodeCandidates::leaving));
        let mut emptying = emptying.unwrap_or_default();
        emptying.retain(|node| self.assignment().is_none_or(|own| !own.leaves_to_others(trial, *node)));
        let emptying = self.promising(trial, emptying, usize::MAX);
        if !emptying.is_empty() {
            let there = self.within(trial, emptying.clone());
            let forecast = there.forecast();
            if let Some(id) =
                trial.without(&there.assumed_gone(forecast), |trial| there.soonest_free(trial, forecast))
            {
                let node = trial.node_info(id).name.clone();
                let post_filter = PostFilterResult::Await { node, waits_until: None };
                return Outcome::NoRoom { diagnosis, post_filter, setback };
            }
        }
        if self.behaviour().avoids_room_of_nominees
            && !has_free_room
            && let lower_priority @ [_, ..] = self.useful_yielding_reservations(trial).as_slice()
        {
            choice = choice.max(trial.without(lower_priority, |trial| self.choose(trial, sampler, None)));
        }
        let post_filter = match choice {
            NodeChoice::Found(id) => return self.place(trial, id),
            _ if !may_preempt => PostFilterResult::None(NoPreemptionReason::PolicyNever),
            NodeChoice::InTurn(id) => {
                PostFilterResult::Await { node: trial.node_info(id).name.clone(), waits_until: None }
            }
            NodeChoice::AfterNominee => PostFilterResult::None(NoPreemptionReason::Nominee),
            NodeChoice::None if !is_worth_planning => PostFilterResult::None(NoPreemptionReason::NoVictims),
            NodeChoice::None if self.can_join_batch(trial) => return Outcome::Gather,
            NodeChoice::None => match self.make_room(trial, sampler, emptying, setback.as_ref()) {
                Ok(post_filter) => post_filter,
                Err(nominees) => return Outcome::SpareFirst(nominees),
            },
        };
        Outcome::NoRoom { diagnosis, post_filter, setback }
    }

    fn place(&self, trial: &Trial<'e>, id: NodeId) -> Outcome {
        Outcome::Place {
            node: trial.node_info(id).name.clone(),
            volume_steps: trial.volume_steps(self.prepared, id),
        }
    }

    /// As if no room were held for other pods.
    fn diagnose(&self, trial: &mut Trial<'e>) -> Diagnosis {
        let shares = |pod: &Pod| pod.spec.host_ports().next().is_some() || !pod.spec.volumes.is_empty();
        let mut reserved = self.related_reservations(trial);
        if shares(self.pod()) {
            reserved.extend(
                self.reservations.iter().filter(|room| shares(&room.pod)).map(|room| room.uid().clone()),
            );
        }
        trial.without(&reserved, |trial| trial.diagnose_despite_held_room(self.prepared))
    }

    /// The nodes that would have room for the pod if they had `more` free. A pinned pod's own node always counts.
    fn large_enough(&self, trial: &Trial<'e>, more: impl Fn(&NodeCandidates) -> Amounts) -> Vec<NodeId> {
        let mut nodes = trial.nodes_for(self.prepared);
        if self.pod().spec.pinned_node().is_none() {
            nodes.retain(|id| {
                (trial.free_on(*id) + more(self.candidates.node(*id))).covers(self.prepared.demand)
            });
        }
        nodes
    }

    pub(super) fn pod(&self) -> &Arc<Pod> {
        &self.pending.pod
    }

    pub(super) fn behaviour(&self) -> &SchedulerBehaviour {
        &self.settings.behaviour.scheduler
    }

    /// The nominee's victims that can still be spared.
    pub(super) fn revocable_victims(&self, nominee: &Uid) -> impl Iterator<Item = &Uid> {
        let reason = self.reservations.get(nominee).and_then(|room| room.nomination()?.reason.as_ref());
        reason.into_iter().flat_map(|reason| self.gate.revocable(reason))
    }

    pub(super) fn reservation(&self) -> Option<&Reservation> {
        self.reservations.get(self.pod().uid())
    }

    /// The pods that a plan may assume are gone. A nominee and the slow pods that it waits for never need the
    /// room at the same time, so where the nominee is counted they are not.
    pub(super) fn assumed_gone(&self, forecast: &TerminationForecast) -> Vec<Uid> {
        let is_awaited = |victim: &&Arc<Pod>| {
            self.pending.victims.contains(victim.uid())
                || self.reservations.beside(victim).any(|room| room.priority() >= self.pod().priority())
        };
        let gone = forecast.leaving.iter().chain(forecast.slow.iter().filter(is_awaited));
        gone.map(|pod| pod.uid().clone()).chain(self.predecessors()).collect()
    }

    /// Keeps the nodes where the pod neither depends on a pod with a reservation, which may never be bound,
    /// nor breaks such a pod's rules. It may depend on those that it takes turns with. The pod must fit on all of
    /// `nodes`.
    pub(super) fn clear_of_nominees(
        &self,
        trial: &mut Trial<'e>,
        guard: &NomineeGuard<'e>,
        mut nodes: Vec<NodeId>,
    ) -> Vec<NodeId> {
        if !self.behaviour().nominees_count_on_all_nodes {
            nodes.retain(|id| self.fits_with_nominated_pods(trial, *id));
        } else {
            let is_deadlocked = self.is_deadlocked(trial);
            self.retain_fitting_without(
                trial,
                |room| is_deadlocked || !self.takes_turns_with(room),
                &mut nodes,
            );
        }
        guard.retain_allowed(trial, self.pod(), &mut nodes);
        nodes
    }

    /// Keeps the nodes where the pod's rules are met without these reservations.
    fn retain_fitting_without(
        &self,
        trial: &mut Trial<'e>,
        is_left_out: impl Fn(&Reservation) -> bool,
        nodes: &mut Vec<NodeId>,
    ) {
        if !self.prepared.depends_on_other_pods() {
            return;
        }
        let mut related = self.related_reservations(trial);
        related.retain(|uid| self.reservations.get(uid).is_none_or(&is_left_out));
        if !related.is_empty() {
            trial.without(&related, |trial| nodes.retain(|id| trial.fits(self.prepared, *id)));
        }
    }

    fn choose(&self, trial: &mut Trial<'e>, sampler: &mut NodeSampler, only: Option<NodeId>) -> NodeChoice {
        // Nominees could rule out every node of a sample, while other nodes would fit.
        let counts_nominees = self.behaviour().nominees_count_on_all_nodes;
        let can_sample = self.unseen_nominees.is_empty()
            && self.dependent_on_it().next().is_none()
            && (!self.prepared.depends_on_other_pods() || self.reservations.is_empty());
        let percentage = if can_sample { self.settings.percentage_of_nodes_to_score } else { 100 };
        let nodes = match only {
            Some(id) => Vec::from_iter(trial.fits(self.prepared, id).then_some(id)),
            None => sampler.feasible(trial, self.prepared, percentage),
        };
        if nodes.is_empty() {
            return NodeChoice::None;
        }
        let guard = self.guard(trial, &[self.pod()]);
        let mut nodes = self.clear_of_nominees(trial, &guard, nodes);
        let mut kind: fn(NodeId) -> NodeChoice = NodeChoice::Found;
        if counts_nominees && self.nominated_replicas().next().is_some() {
            let mut at_once = nodes.clone();
            self.retain_fitting_without(trial, |_| true, &mut at_once);
            if at_once.is_empty() {
                kind = NodeChoice::InTurn;
            } else {
                nodes = at_once;
            }
        }
        let is_open = |id: &NodeId| !self.postponed.closes(&trial.node_info(*id).name, self.pod());
        if !self.postponed.0.is_empty() && nodes.iter().any(is_open) {
            nodes.retain(is_open);
        }
        let unscored = self.nominees_in_scores(trial, &nodes);
        match trial.without(&unscored, |trial| sampler.best(trial, self.prepared, &nodes)) {
            Some(id) => kind(id),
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
        let mut nodes = self.nodes(trial);
        nodes.retain(|node| trial.fits(self.prepared, *node));
        if nodes.is_empty() {
            return None;
        }
        let guard = self.guard(trial, &[self.pod()]);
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
            let fits = |trial: &mut Trial<'e>| trial.fits(self.prepared, id);
            trial.without(&self.awaited_where(|_| true), |trial| {
                (fits(trial) || trial.without(&self.yielding_reservations(), fits))
                    && !self.clear_of_nominees(trial, &NomineeGuard::default(), vec![id]).is_empty()
            }) && !self.is_newly_contested(trial, id)
        } else {
            has_victims && !trial.is_unresolvable(self.prepared, id)
        };
        stands.then(|| PostFilterResult::KeepWaiting { node: node.clone(), has_victims })
    }

    /// The awaited pods that matter, and the pods whose room is kept for a successor.
    fn awaited_where(&self, matters: impl Fn(&Pod) -> bool) -> Vec<Uid> {
        let awaited = self.forecast().awaited().filter(|pod| matters(pod));
        awaited.map(|pod| pod.uid().clone()).chain(self.predecessors()).collect()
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
        trial.without(awaited.iter().chain(&self.yielding_reservations()), |trial| {
            self.competitors(trial.store(), self.forecast()).against(trial, id, &victims).is_some()
        })
    }

    /// Why the pod has lost the room that its victims were preempted for.
    fn setback(&self, trial: &Trial<'e>) -> Option<Setback> {
        let reservation = self.reservation()?;
        let nomination = reservation.nomination().filter(|lost| lost.has_victims && !lost.is_interrupted)?;
        let node = reservation.node.clone();
        let there = self.within(trial, Vec::from_iter(trial.node_id(&node)));
        let stuck = there.forecast().stuck_victim_on(&node);
        let is_still_open = trial.node_id(&node).is_some_and(|id| !trial.is_unresolvable(self.prepared, id));
        Some(match (nomination.taken_by.clone(), stuck) {
            (Some(scheduler), _) if is_still_open => Setback::TakenBy { node, scheduler },
            (_, Some(pod)) => Setback::Stuck { node, pod: pod.meta.key.clone() },
            (_, None) => Setback::NoLongerFits { node },
        })
    }
}
