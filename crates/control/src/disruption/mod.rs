//! Decides on voluntary disruptions. Both autoscalers ask here before they evict or restart a pod.
//!
//! [`Assessor::assess`] says how a pod could be replaced, if at all, and [`Assessor::take_turn`] whether its
//! workload can spare it now. Both go by the view alone, so each loop sees what the other has begun, and a
//! restart forgets nothing. The caller asks the placement engine where the replacement fits.

pub(crate) mod replacement;
mod replicas;
pub(crate) mod surge;

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::autoscaler::SafeToEvict;
use holdfast_model::{Key, Kind, Map, Name, Pod, Store, Strategy, Time, Uid};
use holdfast_protocol::Settings;
use holdfast_protocol::settings::MILLION;

pub(crate) use self::replicas::is_spare_in_rollout;
use self::replicas::{Replicas, is_crash_looping};
use crate::gate::{Allowances, Gate};
use crate::workload::Controller;
use crate::workload::objection::NoSurge;
pub(crate) use crate::workload::objection::Objection;
pub(crate) use crate::workload::quota;
use crate::workload::quota::Quotas;
use crate::writes::Writes;

/// The largest batch of a workload's replicas, in millionths. A batch has at least one.
pub(crate) const MAX_BATCH: u32 = 100_000;
/// A pod that is not Ready this long after its probes' initial delay is taken to have failed to start.
const START_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// How a pod would be disrupted.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) pod: Arc<Pod>,
    /// The pod that will look for a node. `None` if nothing replaces it, or its successor is there already.
    pub(crate) replacement: Option<Arc<Pod>>,
    pub(crate) method: Method,
}

/// What keeps the workload in service while one of its pods is disrupted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    /// Other replicas keep serving, or the pod serves no traffic.
    Direct,
    /// The pod is the only replica, so its successor starts first.
    Surge,
    /// The workload has no replica for a moment, which its owner allows.
    Gap(Consent),
}

/// How a workload's owner has allowed it to be without a replica for a moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Consent {
    SafeToEvict,
    Budget(Key),
    MinReplicas,
    /// The pod is starved by a limit that holdfast lowered, which is worse than the gap.
    Starved,
}

/// Decides on the disruptions of one scan, round or step, and counts those that it has allowed.
pub(crate) struct Assessor<'a> {
    now: Time,
    settings: &'a Settings,
    store: &'a Store,
    gate: &'a Gate,
    writes: &'a Writes,
    /// By namespace.
    quotas: Map<Name, Quotas<'a>>,
    /// By controller.
    replicas: Map<Uid, Replicas>,
    /// By ReplicaSet, the last pod that was admitted again, with its replacement.
    admitted: Map<Uid, (Arc<Pod>, Arc<Pod>)>,
    allowances: Allowances<'a>,
    /// The pods whose disruption was allowed and counts against a PodDisruptionBudget.
    budgeted: Vec<Arc<Pod>>,
}

impl<'a> Assessor<'a> {
    pub(crate) fn new(
        now: Time,
        settings: &'a Settings,
        store: &'a Store,
        gate: &'a Gate,
        writes: &'a Writes,
    ) -> Self {
        let allowances = Allowances::new(gate, settings.behaviour.gate.budget_counting);
        let (quotas, replicas, admitted, budgeted) = Default::default();
        Self { now, settings, store, gate, writes, quotas, replicas, admitted, allowances, budgeted }
    }

    pub(crate) fn of(context: &'a crate::context::LoopContext) -> Self {
        Self::new(context.now, &context.settings, context.view.store(), &context.gate, &context.writes)
    }

    /// How the pod could be evicted. `consent` is what the caller's own objects allow.
    pub(crate) fn assess(&mut self, pod: &Arc<Pod>, consent: Option<Consent>) -> Result<Plan, Objection> {
        self.check_pod(pod)?;
        let plan = |replacement, method| Plan { pod: pod.clone(), replacement, method };
        if pod.release.is_some() {
            return Ok(plan(None, Method::Surge));
        }
        let Some(controller) = Controller::of(self.store, &pod.meta) else {
            return Ok(plan(None, Method::Direct));
        };
        let (store, is_only_replica) = (self.store, self.is_only_replica(pod));
        let namespace = pod.meta.namespace();
        let quotas = self.quotas.entry(namespace.clone()).or_insert_with(|| Quotas::of(store, namespace));
        let admit = || replacement::admitted(store, self.settings, quotas, pod);
        let owner = pod.meta.owner.as_ref().filter(|_| pod.meta.is_owned_by(Kind::ReplicaSet));
        let known = owner.and_then(|owner| self.admitted.get(&owner.uid));
        let replacement = match known.and_then(|(sibling, its)| replacement::like_that_of(sibling, its, pod))
        {
            Some(replacement) => {
                debug_assert_eq!(admit().ok().as_ref(), Some(&replacement));
                replacement
            }
            None => {
                let replacement = admit()?;
                self.admitted
                    .extend(owner.map(|owner| (owner.uid.clone(), (pod.clone(), replacement.clone()))));
                replacement
            }
        };
        let method =
            match is_only_replica.then(|| surge::check(store, quotas, &controller, pod, &replacement)) {
                None => Method::Direct,
                Some(Ok(())) => Method::Surge,
                Some(Err(why)) => self.gap(pod, consent, why)?,
            };
        Ok(plan(Some(replacement), method))
    }

    /// How the pod's containers could be restarted in place.
    pub(crate) fn assess_restart(
        &mut self,
        pod: &Arc<Pod>,
        given: Option<Consent>,
    ) -> Result<Plan, Objection> {
        self.check_pod(pod)?;
        let method =
            if self.is_only_replica(pod) { self.gap(pod, given, NoSurge::Restart)? } else { Method::Direct };
        Ok(Plan { pod: pod.clone(), replacement: None, method })
    }

    fn gap(&self, pod: &Pod, given: Option<Consent>, why: NoSurge) -> Result<Method, Objection> {
        self.consent_to_gap(pod, given).map(Method::Gap).ok_or(Objection::OnlyReplica(why))
    }

    /// Whether the workload and its budgets can spare the pod now, beside those whose turn has come.
    /// `batch` is the share of the replicas that may be down at once, in millionths.
    pub(crate) fn take_turn(&mut self, pod: &Arc<Pod>, batch: u32) -> Result<(), Objection> {
        self.check_replicas(pod, batch)?;
        if self.store.budgets_of(pod).next().is_some() {
            self.budgeted.push(pod.clone());
            let spent = self.allowances.overdrafts(self.store, &self.budgeted).pop().unwrap_or_default();
            if !spent.is_empty() {
                self.budgeted.pop();
                return Err(Objection::Budgets(spent));
            }
        }
        self.replicas_of(pod).into_iter().for_each(|replicas| replicas.take(pod));
        Ok(())
    }

    /// Whether the workload can spare the pod now. It ignores budgets, and does not count the pod as disrupted.
    pub(crate) fn check_replicas(&mut self, pod: &Pod, batch: u32) -> Result<(), Objection> {
        let is_down = self.is_down(pod);
        let Some(replicas) = self.replicas_of(pod) else { return Ok(()) };
        let batch = (replicas.wanted * batch as usize / MILLION as usize).max(1);
        replicas.can_spare(pod, is_down, batch)
    }

    /// How the owner has allowed the only replica to go before its successor is Ready, if it has.
    pub(crate) fn consent_to_gap(&self, pod: &Pod, given: Option<Consent>) -> Option<Consent> {
        let annotated = pod.spec.hints.safe_to_evict == Some(SafeToEvict::Yes);
        let budget =
            || self.store.budgets_of(pod).next().map(|budget| Consent::Budget(budget.meta.key.clone()));
        annotated.then_some(Consent::SafeToEvict).or(given).or_else(budget)
    }

    /// Checks the objections that do not depend on the pod's other replicas.
    pub(crate) fn check_pod(&self, pod: &Pod) -> Result<(), Objection> {
        match pod.spec.hints.safe_to_evict {
            Some(SafeToEvict::No) => Err(Objection::NotSafeToEvict),
            Some(SafeToEvict::OnCompletion) => Err(Objection::SafeOnCompletion),
            _ if !self.store.node_of(pod).is_some_and(|node| node.is_ready()) => Err(Objection::NodeNotReady),
            _ if !pod.meta.is_owned_by(Kind::Job) => Ok(()),
            // A Job's pod that is not Ready may still be working, in an init container or beside a completed one.
            None if pod.is_ready() || !is_crash_looping(self.now, pod) => Err(Objection::WorkingJob),
            _ if self.job_outlives(pod) => Ok(()),
            _ => Err(Objection::JobWouldFail),
        }
    }

    /// Whether the pod's Job stays within its `backoffLimit` if all its pods are evicted.
    fn job_outlives(&self, pod: &Pod) -> bool {
        let Some(owner) = self.store.owner_of(&pod.meta) else { return false };
        let Strategy::Job(job) = &owner.strategy else { return false };
        let has_retries = job.failed as usize + owner.wanted() <= job.backoff_limit as usize;
        !job.may_fail_sooner && (job.ignores_disruptions || has_retries)
    }

    /// Whether the pod has crashed or failed to start, and so serves no traffic.
    fn is_down(&self, pod: &Pod) -> bool {
        let unready_since = pod.arrival().max(pod.status.last_transition.unwrap_or_default());
        !pod.is_ready() && (is_crash_looping(self.now, pod) || unready_since + start_timeout(pod) <= self.now)
    }

    fn is_only_replica(&mut self, pod: &Pod) -> bool {
        !self.is_down(pod) && self.replicas_of(pod).is_some_and(|replicas| replicas.wanted <= 1)
    }

    /// `None` for a pod with no controller, or a Job's, whose pods are not replicas of each other.
    fn replicas_of(&mut self, pod: &Pod) -> Option<&mut Replicas> {
        if pod.meta.is_owned_by(Kind::Job) {
            return None;
        }
        let controller = Controller::of(self.store, &pod.meta)?;
        let count = || Replicas::count(self.now, self.store, self.gate, self.writes, controller);
        Some(self.replicas.entry(controller.uid.clone()).or_insert_with(count))
    }
}

/// How long a pod like this one is given to become Ready.
pub(crate) fn start_timeout(pod: &Pod) -> Duration {
    pod.spec.ready_after() + START_TIMEOUT
}

impl Plan {
    /// Whether the next step is to release the pod, and not yet to evict it.
    pub(crate) fn begins_surge(&self) -> bool {
        self.method == Method::Surge && self.pod.release.is_none()
    }
}

impl Method {
    /// Appends to a disruption's reason how the only replica was handled, if the pod was one.
    pub(crate) fn added_to(&self, why: String) -> String {
        let how = match self {
            Self::Direct => return why,
            Self::Surge => "so its successor was Ready first",
            Self::Gap(Consent::SafeToEvict) => "and safe-to-evict=true allows the gap",
            Self::Gap(Consent::Budget(key)) => &format!("and PodDisruptionBudget {key} allows the gap"),
            Self::Gap(Consent::MinReplicas) => "and minReplicas allows the gap",
            Self::Gap(Consent::Starved) => "and could not be left under that limit",
        };
        format!("{why}; it was the only replica, {how}")
    }
}
