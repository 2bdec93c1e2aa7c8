//! The last step of an attempt: finds the victims, and any reason not to preempt them yet.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{Kind, Pod, Store, Time, Uid};
use holdfast_placement::{NodeId, NodeInfo, Occupancy, PodInfo, Trial};
use holdfast_protocol::behaviour::scheduler::VictimSelection;
use holdfast_protocol::{Preemption, Reason, Setback};

use super::attempt::{Attempt, keeps_its_room};
use super::outcome::{NoPreemptionReason, PostFilterResult};
use super::preemption::batch::Assignment;
use super::preemption::{Planner, PreemptionPlan};
use super::sampler::NodeSampler;
use super::terminating::{TerminationForecast, due};
use crate::disruption::is_spare_in_rollout;
use crate::gate::{self, Allowances};
use crate::vertical::{growth_is_in_the_way, has_grown, is_shrinking};

/// A pod whose room another scheduler has taken this often preempts no more.
const MAX_LOST_ROOMS: u32 = 3;
/// How long a preemptor waits for other pods to give back their growth.
const GROWTH_RETURNED_WITHIN: Duration = Duration::from_secs(30);
/// A pod that is still larger than its template at this age preempts all the same.
const GROWTH_CUT_WITHIN: Duration = Duration::from_secs(10 * 60);

const OWNER_SEEN_WITHIN: Duration = Duration::from_secs(5);

impl<'e> Attempt<'_, 'e> {
    /// Whether the pod is to wait for others that need victims. A plan must be carried out at once.
    pub(super) fn can_join_batch(&self, trial: &Trial<'e>) -> bool {
        let Self { now, pending, prepared, .. } = *self;
        self.behaviour().plans_preemptors_together
            && pending.planned_until.max(pending.retry.at) <= now
            && self.reservation().is_none()
            && prepared
                .pod
                .spec
                .pinned_node()
                .is_none_or(|node| self.reservations.inherited_by(self.pod(), node).is_none())
            && trial.has_pods_below(prepared.pod.priority())
            && self.reason_of_its_own_to_postpone(trial.store(), None).is_none()
    }

    pub(super) fn assignment(&self) -> Option<&Assignment> {
        self.pending.assignment.as_ref().filter(|_| self.now < self.pending.planned_until)
    }

    /// `emptying` are the nodes that may come to have room with no victim. Fails with the lower-priority nominees on the
    /// chosen node, if they must first spare their victims.
    pub(super) fn make_room(
        &self,
        trial: &mut Trial<'e>,
        sampler: &mut NodeSampler,
        mut emptying: Vec<NodeId>,
        setback: Option<&Setback>,
    ) -> Result<PostFilterResult, Vec<Uid>> {
        if let Some(assignment) = self.assignment()
            && let Some(node) = trial.node_id(&assignment.node)
        {
            emptying.extend((!emptying.contains(&node)).then_some(node));
            match self.within(trial, emptying).make_room_by(trial, sampler, Some(assignment), setback) {
                // The cluster has changed since the plan was made, or a filter says more than sizes did.
                Ok(PostFilterResult::None(
                    NoPreemptionReason::NoVictims | NoPreemptionReason::Contested(_),
                )) => {}
                result => return result,
            }
        }
        self.make_room_by(trial, sampler, None, setback)
    }

    fn make_room_by(
        &self,
        trial: &mut Trial<'e>,
        sampler: &mut NodeSampler,
        assignment: Option<&Assignment>,
        setback: Option<&Setback>,
    ) -> Result<PostFilterResult, Vec<Uid>> {
        let allowances = Allowances::new(self.gate, self.settings.behaviour.gate.budget_counting);
        let mut lower_priority = self.yielding_reservations();
        // A nominee that loses its room spares its victims, so the plan cannot count on those going.
        let revocable = lower_priority.iter().flat_map(|nominee| self.revocable_victims(nominee));
        let revocable = revocable.cloned().collect();
        let forecast = &match self.behaviour().victim_selection {
            VictimSelection::Reprieve if !self.behaviour().postpones_preemption => {
                TerminationForecast::default()
            }
            _ => self.forecast().clone().with_spared(revocable),
        };
        let mut planner = Planner { attempt: self, forecast, allowances, assignment };
        let plan = trial.without(&lower_priority, |trial| match self.behaviour().victim_selection {
            VictimSelection::Reprieve => {
                planner.default_preemption(trial, sampler).ok_or(NoPreemptionReason::NoVictims)
            }
            VictimSelection::Cheapest => {
                trial.without(&self.assumed_gone(forecast), |trial| planner.plan(trial))
            }
        });
        let PreemptionPlan { node: id, mut victims, needs, search, waits_until } = match plan {
            Ok(plan) => plan,
            Err(why_not) => return Ok(PostFilterResult::None(why_not)),
        };
        let node = trial.node_info(id).name.clone();
        lower_priority.retain(|uid| {
            self.reservations.nominated_node(uid) == Some(&node)
                && self.revocable_victims(uid).next().is_some()
        });
        if !lower_priority.is_empty() && self.behaviour().displaced_nominees_spare_victims {
            return Err(lower_priority);
        }
        victims.retain(|victim| self.gate.can_terminate(self.now, victim));
        if victims.is_empty() {
            return Ok(PostFilterResult::Await { node, waits_until });
        }
        debug_assert!(victims.iter().all(|victim| victim.priority() < self.pod().priority()));
        if self.behaviour().postpones_preemption {
            if let Some(why_not) = self.reason_of_its_own_to_postpone(trial.store(), setback) {
                return Ok(PostFilterResult::None(why_not));
            }
            if let Some(why_not) = self.reason_to_postpone_on(trial, id, forecast) {
                return Ok(PostFilterResult::Postpone { node, why_not });
            }
        }

        let mut broken_budgets = planner.allowances.overdrafts(trial.store(), &victims).concat();
        broken_budgets.sort();
        broken_budgets.dedup();
        let reason = Reason::Preemption(Preemption {
            scheduler: self.pod().spec.scheduler.clone(),
            preemptor: self.pod().reference(),
            priority: self.pod().priority(),
            node: node.clone(),
            victims: victims.iter().map(|victim| victim.uid().clone()).collect(),
            needs,
            broken_budgets,
            search,
            setback: setback.or(self.pending.setback.as_ref()).cloned(),
        });
        Ok(match gate::review(trial.store(), self.settings, &reason) {
            Ok(()) => PostFilterResult::Preempt { node, victims, reason: Arc::new(reason), waits_until },
            Err(held) => PostFilterResult::None(NoPreemptionReason::Held(held)),
        })
    }

    /// Until when to wait for room that the node's pods are giving back, or could.
    fn wait_for_resizes(&self, store: &Store, node_info: &NodeInfo) -> Option<Time> {
        let Self { now, settings, writes, pending, .. } = *self;
        // One that has waited in vain is given as long again to preempt.
        let latest = pending.awaits_resizes_until.filter(|until| now < *until + GROWTH_RETURNED_WITHIN);
        let until = latest.unwrap_or(now + GROWTH_RETURNED_WITHIN);
        let is_changing = |pod: &Pod| writes.is_resizing(pod.uid()) || is_shrinking(pod, now);
        let is_worth_waiting = || {
            node_info.pods.iter().any(|other| is_changing(&other.pod))
                || growth_is_in_the_way(store, settings, now, node_info, &self.pod().footprint())
        };
        (now < until && is_worth_waiting()).then_some(until)
    }

    /// A scale-down may have taken the node that a rollout would have used, so its spare pod waits for another.
    fn wait_for_rollouts_node(&self, store: &Store) -> Option<Time> {
        let meta = &self.pod().meta;
        let until = match store.owner_of(meta) {
            // A new ReplicaSet's first pods can come before the watch shows it.
            None if meta.is_owned_by(Kind::ReplicaSet) => meta.created? + OWNER_SEEN_WITHIN,
            Some(_) if is_spare_in_rollout(store, self.pod()) => {
                meta.created? + self.settings.autoscaler.max_provision_time
            }
            _ => return None,
        };
        (self.now < until).then_some(until)
    }

    /// One that holds whichever node the victims are on.
    fn reason_of_its_own_to_postpone(
        &self,
        store: &Store,
        setback: Option<&Setback>,
    ) -> Option<NoPreemptionReason> {
        let lost_rooms = self.pending.lost_rooms_after(setback);
        if let Some(lost) = lost_rooms.filter(|lost| lost.count >= MAX_LOST_ROOMS) {
            return Some(NoPreemptionReason::LostRooms(lost));
        }
        let created = self.pod().meta.created.unwrap_or_default();
        if self.now < created + GROWTH_CUT_WITHIN && has_grown(store, self.settings, self.pod()) {
            return Some(NoPreemptionReason::Grown(created + GROWTH_CUT_WITHIN));
        }
        // The autoscaler's outlook counts only if a new node could serve this pod.
        let outlook = self.scale_up_outlook.filter(|outlook| {
            !outlook.unserved.contains(self.pod().uid()) && self.pod().spec.pinned_node().is_none()
        });
        let wait = self.settings.preemption_scale_up_wait;
        if outlook.is_some() && !wait.is_zero() && self.now < created + wait {
            return Some(NoPreemptionReason::NewNode(created + wait));
        }
        outlook.filter(|outlook| outlook.has_groups)?;
        self.wait_for_rollouts_node(store).map(NoPreemptionReason::Rollout)
    }

    fn reason_to_postpone_on(
        &self,
        trial: &Trial<'_>,
        id: NodeId,
        forecast: &TerminationForecast,
    ) -> Option<NoPreemptionReason> {
        let node_info = trial.node_info(id);
        if let Some(until) = self.wait_for_resizes(trial.store(), node_info) {
            return Some(NoPreemptionReason::Resizes(until));
        }
        if let Some(pod) = forecast.maybe_stuck.iter().find(|pod| pod.node.as_ref() == Some(&node_info.name))
        {
            return Some(NoPreemptionReason::MaybeStuck(pod.meta.key.clone()));
        }
        // The plan counts on the room of a leaving daemon pod, which its successor could claim.
        let may_be_replaced = |PodInfo { pod, occupancy, .. }: &&PodInfo| {
            let is_gone = *occupancy == Occupancy::Held && pod.node.is_some();
            let is_sibling = |other: &Pod| other.meta.owner == pod.meta.owner && other.uid() != pod.uid();
            keeps_its_room(pod, self.pod())
                && (is_gone || forecast.leaving.iter().any(|other| other.uid() == pod.uid()))
                && !node_info.pods.iter().any(|other| is_sibling(&other.pod))
        };
        let owner = node_info.pods.iter().find(may_be_replaced)?.pod.meta.owner.as_ref()?;
        Some(NoPreemptionReason::DaemonSet { name: owner.name.clone(), node: node_info.name.clone() })
    }
}

impl<'e> Planner<'_, 'e> {
    /// If the cheapest plan would conflict with a nominee's topology rules, the pod waits and takes no
    /// costlier victims.
    fn plan(&mut self, trial: &mut Trial<'e>) -> Result<PreemptionPlan, NoPreemptionReason> {
        let attempt = self.attempt;
        if let Some(node) = attempt.soonest_free(trial, self.forecast) {
            return Ok(PreemptionPlan::waiting_on(node));
        }
        if attempt.nodes(trial).iter().any(|node| trial.fits(attempt.prepared, *node)) {
            return Err(NoPreemptionReason::Nominee);
        }
        let plan = self.cheapest(trial)?;
        trial.with_rollback(|trial| {
            let plan = self.count_on_sooner_room(trial, plan);
            let guard = attempt.guard(trial, &Vec::from_iter(plan.victims.iter().chain([attempt.pod()])));
            let is_clear = plan.victims.is_empty()
                || trial.without(plan.victims.iter().map(|victim| victim.uid()), |trial| {
                    !attempt.clear_of_nominees(trial, &guard, vec![plan.node]).is_empty()
                });
            if is_clear { Ok(plan) } else { Err(NoPreemptionReason::Nominee) }
        })
    }

    /// Pods that will be gone no later than the victims cost no time, however long their grace period. This
    /// takes them out of the trial and plans again, until the victims outlast no more of them.
    fn count_on_sooner_room(&mut self, trial: &mut Trial<'e>, mut plan: PreemptionPlan) -> PreemptionPlan {
        let Self { attempt, forecast, .. } = *self;
        loop {
            let waits_until = plan.victims.iter().map(|victim| due(attempt.now, victim)).max();
            let is_sooner = |pod: &&Arc<Pod>| {
                Some(due(attempt.now, pod)) <= waits_until
                    && trial.pod_info(pod.uid()).is_some()
                    && !keeps_its_room(pod, attempt.pod())
            };
            let sooner: Vec<_> = forecast.slow.iter().chain(&forecast.unawaited).filter(is_sooner).collect();
            if sooner.is_empty() {
                return plan;
            }
            sooner.iter().for_each(|pod| trial.remove(pod.uid()));
            let waiting = attempt.soonest_free(trial, forecast).map(PreemptionPlan::waiting_on);
            let better = waiting.or_else(|| self.cheapest(trial).ok());
            plan = PreemptionPlan { waits_until, ..better.unwrap_or(plan) };
        }
    }
}
