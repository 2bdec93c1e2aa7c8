//! Decides what to do about one pod, and changes nothing.
//!
//! In order: place it; go on waiting for the room that it was promised; wait for room that is coming
//! free anyway; preempt.

use std::fmt;
use std::sync::Arc;

use holdfast_model::{Kind, LostRooms, Name, Pod, Policy, Preemption, Reason, Setback, Settings, Time, Uid};
use holdfast_placement::{Diagnosis, Engine, Fit, NodeId, Resident, Standing, Trial, VolumeStep};

use super::Waiting;
use super::departures::{Departures, Outlook};
use super::guard::{Guard, leans_on};
use super::holds::{Hold, Holds};
use super::preemption::{self, Plan};
use super::queue::Hope;
use super::sampler::Sampler;
use crate::gate::{Allowances, Gate, Held};

/// A pod whose room another scheduler has taken this often preempts no more.
const MOST_LOST_ROOMS: u32 = 3;

pub(super) struct Attempt<'a> {
    pub(super) now: Time,
    pub(super) sighted_since: Time,
    pub(super) settings: &'a Settings,
    pub(super) gate: &'a Gate,
    pub(super) holds: &'a Holds,
    pub(super) departures: &'a Departures,
    pub(super) waiting: &'a Waiting,
}

pub(super) enum Outcome {
    Place {
        node: Name,
        volume_steps: Vec<VolumeStep>,
    },
    /// No node would take it, whatever ran there.
    Blocked(String),
    NoRoom {
        diagnosis: Diagnosis,
        remedy: Remedy,
        setback: Option<Setback>,
    },
}

pub(super) enum Remedy {
    /// Its nomination stands.
    KeepWaiting {
        node: Name,
        has_victims: bool,
    },
    /// Pods that are leaving anyway will make room.
    Await {
        node: Name,
    },
    Preempt {
        node: Name,
        victims: Vec<Arc<Pod>>,
        reason: Arc<Reason>,
    },
    None(Impasse),
}

/// Why nothing is preempted.
pub(super) enum Impasse {
    NoVictims,
    PolicyNever,
    Nominee,
    DaemonSet { name: Name, node: Name },
    LostRooms(LostRooms),
    Held(Held),
}

impl Impasse {
    pub(super) fn hope(&self, diagnosis: &Diagnosis) -> Hope {
        match self {
            Self::Nominee => Hope::Nominee,
            Self::Held(_) => Hope::Gate,
            _ if diagnosis.resolvable_nodes() == 0 => Hope::Nothing,
            _ => Hope::Room,
        }
    }
}

impl fmt::Display for Impasse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoVictims => f.write_str("no set of lower-priority pods on any node would make room"),
            Self::PolicyNever => f.write_str("not eligible due to preemptionPolicy=Never"),
            Self::Nominee => {
                f.write_str("not needed; it waits so as not to undo the topology rules of a nominated pod")
            }
            Self::DaemonSet { name, node } => {
                write!(f, "put off until it is known whether DaemonSet {name} replaces its pod on {node}")
            }
            Self::LostRooms(LostRooms { count, to }) => write!(
                f,
                "given up, because {count} times its victims' room went to pods of scheduler {to}. Let one \
                 scheduler serve both, then recreate this pod"
            ),
            Self::Held(held) => write!(f, "held, because {held}"),
        }
    }
}

/// The result of looking for a node that takes the pod as things are.
enum Vacancy {
    Found(NodeId),
    /// There is one, once a nominee has been bound.
    AfterNominee,
    None,
}

impl Attempt<'_> {
    pub(super) fn run(&self, engine: &mut Engine, sampler: &mut Sampler) -> Outcome {
        let pod = self.pod();
        let trial = &mut engine.trial();
        trial.remove(pod.uid());
        if let Some(predecessor) = pod.spec.pinned_node().and_then(|node| self.holds.inherited_by(pod, node))
        {
            trial.remove(&predecessor);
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
        let vacancy = self.find_vacancy(trial, fit, sampler);
        if let Vacancy::Found(id) = vacancy {
            return Outcome::Place {
                node: trial.site(id).name.clone(),
                volume_steps: trial.volume_steps(fit, id),
            };
        }

        let diagnosis = trial.without(self.holds.uids(), |trial| trial.diagnose(fit));
        let outlook = &self.outlook();
        if let Some(remedy) = self.standing_nomination(trial, fit, outlook) {
            return Outcome::NoRoom { diagnosis, remedy, setback: None };
        }
        let setback = self.setback(outlook);
        let remedy = match vacancy {
            _ if pod.spec.may_preempt == Some(false) => Remedy::None(Impasse::PolicyNever),
            Vacancy::AfterNominee => Remedy::None(Impasse::Nominee),
            _ if diagnosis.resolvable_nodes() == 0 => Remedy::None(Impasse::NoVictims),
            _ => self.make_room(trial, fit, outlook, sampler, setback.as_ref()),
        };
        Outcome::NoRoom { diagnosis, remedy, setback }
    }

    fn pod(&self) -> &Arc<Pod> {
        &self.waiting.pod
    }

    fn own_hold(&self) -> Option<&Hold> {
        self.holds.get(self.pod().uid())
    }

    fn is_stock(&self) -> bool {
        self.settings.policy == Policy::Stock
    }

    fn outlook(&self) -> Outlook {
        self.departures.outlook(self.now, self.sighted_since, self.settings, self.gate)
    }

    fn lesser_holds(&self) -> Vec<Uid> {
        self.holds.yielding_to(self.pod(), self.settings.policy)
    }

    fn guard<'e>(&self, trial: &mut Trial<'e>, at_risk: impl Fn(&Pod) -> bool) -> Guard<'e> {
        let awaited = || self.outlook().awaited_uids().cloned().collect();
        if self.is_stock() { Guard::default() } else { Guard::new(trial, self.holds, at_risk, awaited) }
    }

    /// Tries the pod's own held room, then free room, and only then room held for lesser pods.
    fn find_vacancy<'e>(&self, trial: &mut Trial<'e>, fit: &Fit<'e>, sampler: &mut Sampler) -> Vacancy {
        if let Some(own) = self.own_hold().and_then(|hold| trial.node_id(&hold.node))
            && let found @ Vacancy::Found(_) =
                trial.without(&self.lesser_holds(), |trial| self.choose(trial, fit, sampler, Some(own)))
        {
            return found;
        }
        let free = if self.is_stock() { Vacancy::None } else { self.choose(trial, fit, sampler, None) };
        if let Vacancy::Found(_) = free {
            return free;
        }
        match self.lesser_holds() {
            lesser if lesser.is_empty() && !self.is_stock() => free,
            lesser => trial.without(&lesser, |trial| self.choose(trial, fit, sampler, None)),
        }
    }

    fn choose<'e>(
        &self,
        trial: &mut Trial<'e>,
        fit: &Fit<'e>,
        sampler: &mut Sampler,
        only: Option<NodeId>,
    ) -> Vacancy {
        let guard = self.guard(trial, |nominee| leans_on(nominee, &fit.pod.meta.labels));
        // Held pods may never come, so a pod that leans on others must fit without them too.
        let must_fit_alone = fit.leans_on_others() && self.holds.uids().next().is_some();
        let percentage =
            if must_fit_alone || !guard.is_idle() { 100 } else { self.settings.percentage_of_nodes_to_score };
        let mut nodes = match only {
            Some(id) => Vec::from_iter(trial.fits(fit, id).then_some(id)),
            None => sampler.feasible(trial, fit, percentage),
        };
        if nodes.is_empty() {
            return Vacancy::None;
        }
        if must_fit_alone {
            trial.without(self.holds.uids(), |trial| nodes.retain(|id| trial.fits(fit, *id)));
        }
        let nodes = guard.allowed(trial, &fit.pod, nodes);
        match sampler.best(trial, fit, &nodes) {
            Some(id) => Vacancy::Found(id),
            None if self.is_stock() => Vacancy::None,
            None => Vacancy::AfterNominee,
        }
    }

    fn standing_nomination<'e>(
        &self,
        trial: &mut Trial<'e>,
        fit: &Fit<'e>,
        outlook: &Outlook,
    ) -> Option<Remedy> {
        let hold = self.own_hold().filter(|hold| hold.nomination().is_some())?;
        let id = trial.node_id(&hold.node)?;
        let is_victim = |resident: &Resident| {
            let pod = &resident.pod;
            pod.priority() < self.pod().priority()
                && ((pod.is_preempted() && pod.is_terminating()) || self.gate.is_condemned(pod.uid()))
        };
        let has_victims = trial.site(id).residents.iter().any(is_victim);
        let stands = if self.is_stock() {
            has_victims && !trial.is_hopeless(fit, id)
        } else {
            let (lesser, successors) =
                (self.lesser_holds(), self.holds.for_successors().map(|(hold, _)| hold.pod.uid()));
            trial
                .without(outlook.awaited_uids().chain(&lesser).chain(successors), |trial| trial.fits(fit, id))
        };
        stands.then(|| Remedy::KeepWaiting { node: hold.node.clone(), has_victims })
    }

    /// Why the room that pods died for is lost.
    fn setback(&self, outlook: &Outlook) -> Option<Setback> {
        let hold = self.own_hold()?;
        let nomination =
            hold.nomination().filter(|nomination| nomination.has_victims && !nomination.is_interrupted)?;
        let node = hold.node.clone();
        let stuck = outlook.stuck.iter().find(|pod| pod.node.as_ref() == Some(&node) && pod.is_preempted());
        Some(match (nomination.intruder.clone(), stuck) {
            (Some(scheduler), _) => Setback::TakenBy { node, scheduler },
            (None, Some(pod)) => Setback::Stuck { node, pod: pod.meta.key.clone() },
            (None, None) => Setback::NoLongerFits { node },
        })
    }

    fn make_room<'e>(
        &self,
        trial: &mut Trial<'e>,
        fit: &Fit<'e>,
        outlook: &Outlook,
        sampler: &mut Sampler,
        setback: Option<&Setback>,
    ) -> Remedy {
        let allowances = &mut Allowances::new(self.gate, self.settings.policy);
        let plan = if self.is_stock() {
            let mut nodes = trial.nodes_for(fit);
            sampler.rotate(&mut nodes);
            trial.without(&self.lesser_holds(), |trial| {
                preemption::as_stock_would(trial, fit, &nodes, allowances)
            })
        } else {
            self.cheapest_plan(trial, fit, outlook, allowances)
        };
        let Some(Plan { node: id, mut victims, needs, search }) = plan else {
            return Remedy::None(Impasse::NoVictims);
        };
        let node = trial.site(id).name.clone();
        victims.retain(|victim| self.gate.can_terminate(self.now, victim));
        if victims.is_empty() {
            return Remedy::Await { node };
        }
        if let Some(impasse) = self.reason_to_hold_back(trial, id, outlook, setback) {
            return Remedy::None(impasse);
        }

        let mut broken_budgets = allowances.overdrafts(trial.store(), &victims).concat();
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
            setback: setback.or(self.waiting.setback.as_ref()).cloned(),
        });
        match Gate::review(trial.store(), self.settings, &reason) {
            Ok(()) => Remedy::Preempt { node, victims, reason: Arc::new(reason) },
            Err(held) => Remedy::None(Impasse::Held(held)),
        }
    }

    /// Plans in the cluster as it will be once the leaving pods are gone.
    fn cheapest_plan<'e>(
        &self,
        trial: &mut Trial<'e>,
        fit: &Fit<'e>,
        outlook: &Outlook,
        allowances: &mut Allowances<'_>,
    ) -> Option<Plan> {
        let leans_on_any =
            |pod: &Pod| pod.spec.hard_spread().next().is_some() || !pod.spec.affinity.required.is_empty();
        let successors = self.holds.for_successors().map(|(hold, _)| hold.pod.uid());
        trial.without(outlook.leaving_uids().chain(successors), |trial| {
            let guard = self.guard(trial, leans_on_any);
            preemption::soonest_free(trial, fit, &guard, outlook).or_else(|| {
                trial.without(&self.lesser_holds(), |trial| {
                    let guard = self.guard(trial, leans_on_any);
                    preemption::soonest_free(trial, fit, &guard, outlook)
                        .or_else(|| preemption::cheapest(self, trial, fit, &guard, outlook, allowances))
                })
            })
        })
    }

    fn reason_to_hold_back(
        &self,
        trial: &Trial<'_>,
        id: NodeId,
        outlook: &Outlook,
        setback: Option<&Setback>,
    ) -> Option<Impasse> {
        if self.is_stock() {
            return None;
        }
        if let Some(lost) = lost_rooms(self.waiting, setback).filter(|lost| lost.count >= MOST_LOST_ROOMS) {
            return Some(Impasse::LostRooms(lost));
        }
        // The plan counts on the room of a leaving daemon pod, which its successor could claim.
        let site = trial.site(id);
        let may_be_replaced = |resident: &&Resident| {
            let pod = &resident.pod;
            let is_going = outlook.leaving_uids().any(|uid| uid == pod.uid())
                || (resident.standing == Standing::Held && pod.node.is_some());
            let is_sibling = |other: &Pod| other.meta.owner == pod.meta.owner && other.uid() != pod.uid();
            pod.meta.is_owned_by(Kind::DaemonSet)
                && pod.priority() >= self.pod().priority()
                && is_going
                && !is_sibling(self.pod())
                && !site.residents.iter().any(|other| is_sibling(&other.pod))
        };
        let owner = site.residents.iter().find(may_be_replaced)?.pod.meta.owner.as_ref()?;
        Some(Impasse::DaemonSet { name: owner.name.clone(), node: site.name.clone() })
    }
}

/// The pod's lost rooms, this setback included.
pub(super) fn lost_rooms(waiting: &Waiting, setback: Option<&Setback>) -> Option<LostRooms> {
    match setback {
        Some(Setback::TakenBy { scheduler, .. }) => Some(LostRooms {
            count: waiting.lost_rooms.as_ref().map_or(0, |lost| lost.count).saturating_add(1),
            to: scheduler.clone(),
        }),
        _ => waiting.lost_rooms.clone(),
    }
}
