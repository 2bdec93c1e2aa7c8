//! Decides what to do about one pod, and changes nothing.
//!
//! It tries these in order: take free room; keep its nomination; wait for room that terminating pods will
//! free; take room that is reserved for a lower-priority pod; preempt.

use std::sync::Arc;

use holdfast_model::{Kind, Map, Pod, Store, Time, Uid};
use holdfast_placement::{Engine, Fit, NodeId, Occupancy, PodInfo, Trial};
use holdfast_protocol::behaviour::scheduler::SchedulerBehaviour;
use holdfast_protocol::{Setback, Settings};

use super::competitors::{CompetingPods, OtherSchedulers};
use super::nominee_guard::{NomineeGuard, depends_on};
use super::outcome::{NoPreemptionReason, Outcome, PostFilterResult};
use super::pending_pod::PendingPod;
use super::reservations::{Reservation, Reservations};
use super::sampler::NodeSampler;
use super::terminating::{TerminatingPods, TerminationForecast, due};
use crate::gate::Gate;
use crate::scale_up_outlook::ScaleUpOutlook;
use crate::writes::Writes;

/// One scheduling cycle for one pod, with all that it reads.
pub(super) struct Attempt<'a> {
    pub(super) now: Time,
    pub(super) settings: &'a Settings,
    pub(super) gate: &'a Gate,
    pub(super) writes: &'a Writes,
    pub(super) reservations: &'a Reservations,
    pub(super) terminating: &'a TerminatingPods,
    pub(super) others: &'a OtherSchedulers,
    pub(super) scale_up_outlook: Option<&'a ScaleUpOutlook>,
    pub(super) pending: &'a PendingPod,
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
pub(super) fn could_make_way(
    pod_info: &PodInfo,
    pod: &Pod,
    reservations: &Reservations,
    gate: &Gate,
) -> bool {
    let other = &pod_info.pod;
    other.priority() < pod.priority()
        || match pod_info.occupancy {
            Occupancy::Held => {
                reservations.get(other.uid()).is_some_and(|reservation| reservation.may_give_way_to(pod))
            }
            _ => other.is_terminating() || gate.is_condemned(other.uid()),
        }
}

/// Whether the DaemonSet's replacement for a terminating pod could claim its room from `preemptor`.
pub(super) fn keeps_its_room(pod: &Pod, preemptor: &Pod) -> bool {
    pod.meta.is_owned_by(Kind::DaemonSet)
        && pod.priority() >= preemptor.priority()
        && pod.meta.owner != preemptor.meta.owner
}

impl Attempt<'_> {
    pub(super) fn run(&self, engine: &mut Engine, sampler: &mut NodeSampler) -> Outcome {
        let pod = self.pod();
        let trial = &mut engine.trial();
        trial.remove(pod.uid());
        if let Some(predecessor) =
            pod.spec.pinned_node().and_then(|node| self.reservations.inherited_by(pod, node))
        {
            trial.remove(&predecessor);
        }
        if !self.behaviour().nominees_count_on_all_nodes {
            self.nominees().for_each(|reservation| trial.remove(reservation.uid()));
        }
        let fit = &match trial.prepare(pod) {
            Ok(fit) => fit,
            Err(blocked) => {
                return Outcome::Blocked(format!(
                    "0/{} nodes are available: {blocked}.",
                    trial.node_ids().len()
                ));
            }
        };
        let place = |trial: &Trial<'_>, id| Outcome::Place {
            node: trial.node_info(id).name.clone(),
            volume_steps: trial.volume_steps(fit, id),
        };
        let mut choice = self.free_room(trial, fit, sampler);
        if let NodeChoice::Found(id) = choice {
            return place(trial, id);
        }

        let diagnosis = trial.without(self.reservations.uids(), |trial| trial.diagnose(fit));
        let forecast = &self.forecast();
        if let Some(post_filter) = self.valid_nomination(trial, fit, forecast) {
            return Outcome::NoRoom { diagnosis, post_filter, setback: None };
        }
        if self.revocable_victims(pod.uid()).next().is_some() {
            return Outcome::SpareFirst(vec![pod.uid().clone()]);
        }
        let setback = self.setback(trial, fit, forecast);
        let may_preempt = pod.spec.may_preempt != Some(false);
        let is_worth_planning =
            may_preempt && diagnosis.resolvable_nodes() > 0 && self.could_find_room(trial, fit);
        if is_worth_planning
            && self.behaviour().waits_for_terminating_pods
            && let Some(id) =
                trial.without(&self.assumed_gone(forecast), |trial| self.soonest_free(trial, fit, forecast))
        {
            return Outcome::NoRoom {
                diagnosis,
                post_filter: PostFilterResult::Await {
                    node: trial.node_info(id).name.clone(),
                    waits_until: None,
                },
                setback,
            };
        }
        if let lower_priority @ [_, ..] = self.yielding_reservations().as_slice() {
            choice =
                choice.max(trial.without(lower_priority, |trial| self.choose(trial, fit, sampler, None)));
        }
        let post_filter = match choice {
            NodeChoice::Found(id) => return place(trial, id),
            _ if !may_preempt => PostFilterResult::None(NoPreemptionReason::PolicyNever),
            NodeChoice::AfterNominee => PostFilterResult::None(NoPreemptionReason::Nominee),
            NodeChoice::None if !is_worth_planning => PostFilterResult::None(NoPreemptionReason::NoVictims),
            NodeChoice::None => match self.make_room(trial, fit, forecast, sampler, setback.as_ref()) {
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

    pub(super) fn competitors<'a>(
        &'a self,
        store: &Store,
        forecast: &'a TerminationForecast,
    ) -> CompetingPods<'a> {
        CompetingPods::new(self.now, self.others, self.gate, self.reservations, store, forecast)
    }

    pub(super) fn yielding_reservations(&self) -> Vec<Uid> {
        self.reservations.yielding_to(self.pod(), self.behaviour().pinned_pods_go_first)
    }

    /// The nominee's victims that can still be spared.
    pub(super) fn revocable_victims(&self, nominee: &Uid) -> impl Iterator<Item = &Uid> {
        let reason =
            self.reservations.get(nominee).and_then(|reservation| reservation.nomination()?.reason.as_ref());
        reason.into_iter().flat_map(|reason| self.gate.revocable(reason))
    }

    fn could_find_room<'e>(&self, trial: &Trial<'e>, fit: &Fit<'e>) -> bool {
        let could_go = |pod_info: &PodInfo| could_make_way(pod_info, &fit.pod, self.reservations, self.gate);
        trial.nodes_for(fit).iter().any(|id| trial.node_info(*id).has_room_without(&fit.footprint, could_go))
    }

    fn own_reservation(&self) -> Option<&Reservation> {
        self.reservations.get(self.pod().uid())
    }

    fn forecast(&self) -> TerminationForecast {
        let mut forecast = self.terminating.forecast(self.now, self.settings, self.gate);
        let is_awaited = |pod: &mut Arc<Pod>| {
            self.reservations.iter().any(|reservation| {
                let is_own = || reservation.uid() == self.pod().uid();
                reservation.nomination().is_some_and(|nomination| nomination.waits_for(due(self.now, pod)))
                    && (pod.node.as_ref() == Some(&reservation.node) || is_own())
                    && !keeps_its_room(pod, &reservation.pod)
            })
        };
        forecast.slow.extend(forecast.unawaited.extract_if(.., is_awaited));
        forecast
    }

    /// The pods that a plan may assume are gone. A nominee and the slow pods that it waits for never need the
    /// room at the same time, so where the nominee is counted they are not.
    pub(super) fn assumed_gone(&self, forecast: &TerminationForecast) -> Vec<Uid> {
        let is_awaited = |victim: &&Arc<Pod>| {
            self.pending.victims.contains(victim.uid())
                || self.reservations.iter().any(|reservation| {
                    victim.node.as_ref() == Some(&reservation.node)
                        && reservation.priority() >= self.pod().priority()
                })
        };
        let slow = forecast.slow.iter().filter(is_awaited).map(|victim| victim.uid());
        let predecessors = self.reservations.predecessors();
        forecast.leaving_uids().chain(slow).chain(predecessors).cloned().collect()
    }

    pub(super) fn guard<'e>(
        &self,
        trial: &mut Trial<'e>,
        at_risk: impl Fn(&Pod) -> bool,
    ) -> NomineeGuard<'e> {
        let awaited = || self.forecast().awaited().map(|pod| pod.uid().clone()).collect();
        if self.behaviour().nominees_count_on_all_nodes {
            NomineeGuard::new(trial, self.reservations, at_risk, awaited)
        } else {
            NomineeGuard::default()
        }
    }

    /// Keeps the nodes where the pod neither depends on a pod with a reservation, which may never be bound,
    /// nor breaks such a pod's rules. The pod must fit on all of `nodes`.
    pub(super) fn clear_of_nominees<'e>(
        &self,
        trial: &mut Trial<'e>,
        fit: &Fit<'e>,
        guard: &NomineeGuard<'e>,
        mut nodes: Vec<NodeId>,
    ) -> Vec<NodeId> {
        if !self.behaviour().nominees_count_on_all_nodes {
            nodes.retain(|id| self.fits_with_nominated_pods(trial, fit, *id));
        } else if self.may_depend_on_reservations(fit) {
            trial.without(self.reservations.uids(), |trial| nodes.retain(|id| trial.fits(fit, *id)));
        }
        guard.allowed(trial, &fit.pod, nodes)
    }

    fn may_depend_on_reservations(&self, fit: &Fit<'_>) -> bool {
        fit.depends_on_other_pods() && self.reservations.uids().next().is_some()
    }

    /// Tries the node that is reserved for the pod, and then any with free room.
    fn free_room<'e>(&self, trial: &mut Trial<'e>, fit: &Fit<'e>, sampler: &mut NodeSampler) -> NodeChoice {
        if let Some(reserved) =
            self.own_reservation().and_then(|reservation| trial.node_id(&reservation.node))
            && let found @ NodeChoice::Found(_) = trial.without(&self.yielding_reservations(), |trial| {
                self.choose(trial, fit, sampler, Some(reserved))
            })
        {
            return found;
        }
        let ignored =
            if self.behaviour().avoids_room_of_nominees { Vec::new() } else { self.yielding_reservations() };
        trial.without(&ignored, |trial| self.choose(trial, fit, sampler, None))
    }

    fn choose<'e>(
        &self,
        trial: &mut Trial<'e>,
        fit: &Fit<'e>,
        sampler: &mut NodeSampler,
        only: Option<NodeId>,
    ) -> NodeChoice {
        let guard = self.guard(trial, |nominee| depends_on(nominee, &fit.pod.meta.labels));
        // Nominees could rule out every node of a sample, while other nodes would fit.
        let counts_nominees = self.behaviour().nominees_count_on_all_nodes;
        let has_unseen_nominees = !counts_nominees && self.nominees().next().is_some();
        let can_sample = guard.is_empty() && !self.may_depend_on_reservations(fit) && !has_unseen_nominees;
        let nodes = match only {
            Some(id) => Vec::from_iter(trial.fits(fit, id).then_some(id)),
            None => sampler.feasible(
                trial,
                fit,
                if can_sample { self.settings.percentage_of_nodes_to_score } else { 100 },
            ),
        };
        if nodes.is_empty() {
            return NodeChoice::None;
        }
        let nodes = self.clear_of_nominees(trial, fit, &guard, nodes);
        match sampler.best(trial, fit, &nodes) {
            Some(id) => NodeChoice::Found(id),
            None if counts_nominees => NodeChoice::AfterNominee,
            None => NodeChoice::None,
        }
    }

    /// Of the nodes that fit, the one whose terminating pods are due to be gone first. The trial must be
    /// without those pods.
    pub(super) fn soonest_free<'e>(
        &self,
        trial: &mut Trial<'e>,
        fit: &Fit<'e>,
        forecast: &TerminationForecast,
    ) -> Option<NodeId> {
        let mut nodes = trial.nodes_for(fit);
        nodes.retain(|node| trial.fits(fit, *node));
        if nodes.is_empty() {
            return None;
        }
        let guard = self.guard(trial, |nominee| depends_on(nominee, &fit.pod.meta.labels));
        let mut last_due: Map<Option<&str>, Time> = Map::default();
        for pod in forecast
            .awaited()
            .chain(forecast.unawaited.iter().filter(|pod| trial.pod_info(pod.uid()).is_none()))
        {
            let last = last_due.entry(pod.node.as_deref()).or_default();
            *last = due(self.now, pod).max(*last);
        }
        let nodes = self.clear_of_nominees(trial, fit, &guard, nodes);
        nodes
            .into_iter()
            .min_by_key(|node| last_due.get(&Some(trial.node_info(*node).name.as_str())).copied())
    }

    fn valid_nomination<'e>(
        &self,
        trial: &mut Trial<'e>,
        fit: &Fit<'e>,
        forecast: &TerminationForecast,
    ) -> Option<PostFilterResult> {
        let node = self.reservations.nominated_node(self.pod().uid())?;
        let id = trial.node_id(node)?;
        let is_victim = |pod_info: &PodInfo| {
            let pod = &pod_info.pod;
            pod.priority() < self.pod().priority()
                && ((pod.is_preempted() && pod.is_terminating()) || self.gate.is_condemned(pod.uid()))
        };
        let has_victims = trial.node_info(id).pods.iter().any(is_victim);
        let stands = if self.behaviour().revalidates_nominations {
            let predecessors = self.reservations.predecessors();
            let depends_on_other_nodes = trial.depends_on_other_nodes(fit, id);
            let awaited = forecast
                .awaited()
                .filter(|pod| depends_on_other_nodes || pod.node.as_ref().is_none_or(|name| name == node));
            trial.without(awaited.map(|pod| pod.uid()).chain(predecessors), |trial| {
                (trial.fits(fit, id)
                    || trial.without(&self.yielding_reservations(), |trial| trial.fits(fit, id)))
                    && !self.clear_of_nominees(trial, fit, &NomineeGuard::default(), vec![id]).is_empty()
            }) && !self.is_newly_contested(trial, fit, id, forecast)
        } else {
            has_victims && !trial.is_unresolvable(fit, id)
        };
        stands.then(|| PostFilterResult::KeepWaiting { node: node.clone(), has_victims })
    }

    /// Whether another scheduler could now give away the room of victims that can all still be spared.
    fn is_newly_contested<'e>(
        &self,
        trial: &mut Trial<'e>,
        fit: &Fit<'e>,
        id: NodeId,
        forecast: &TerminationForecast,
    ) -> bool {
        let spareable = self.revocable_victims(self.pod().uid()).filter_map(|uid| trial.pod_info(uid));
        let victims: Vec<Arc<Pod>> = spareable.map(|(_, pod_info)| pod_info.pod.clone()).collect();
        let nomination = self
            .own_reservation()
            .and_then(Reservation::nomination)
            .filter(|nomination| nomination.has_new_competitors);
        let reason = nomination.and_then(|nomination| nomination.reason.as_ref()?.as_preemption());
        // Once one victim has been deleted, sparing the rest would only make that deletion useless.
        if reason.is_none_or(|preemption| victims.len() < preemption.victims.len()) {
            return false;
        }
        let awaited =
            forecast.awaited().filter(|pod| !victims.iter().any(|victim| victim.uid() == pod.uid()));
        let lower_priority = self.yielding_reservations();
        trial.without(
            awaited.map(|pod| pod.uid()).chain(self.reservations.predecessors()).chain(&lower_priority),
            |trial| self.competitors(trial.store(), forecast).against(trial, fit, id, &victims).is_some(),
        )
    }

    /// Why the pod has lost the room that its victims were preempted for.
    fn setback<'e>(
        &self,
        trial: &Trial<'e>,
        fit: &Fit<'e>,
        forecast: &TerminationForecast,
    ) -> Option<Setback> {
        let reservation = self.own_reservation()?;
        let nomination = reservation
            .nomination()
            .filter(|nomination| nomination.has_victims && !nomination.is_interrupted)?;
        let node = reservation.node.clone();
        let stuck = forecast.stuck_victim_on(&node);
        let is_still_open = trial.node_id(&node).is_some_and(|id| !trial.is_unresolvable(fit, id));
        Some(match (nomination.taken_by.clone(), stuck) {
            (Some(scheduler), _) if is_still_open => Setback::TakenBy { node, scheduler },
            (_, Some(pod)) => Setback::Stuck { node, pod: pod.meta.key.clone() },
            (_, None) => Setback::NoLongerFits { node },
        })
    }
}
