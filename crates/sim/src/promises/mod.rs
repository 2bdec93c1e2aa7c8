//! Checks the promises against what the loops really did.
//!
//! It sees the true cluster and the requests on the wire, and shares no code with the loops or the
//! placement engine. A loop acts on a view that lags, so whatever changed in the last moments is
//! read in the loop's favour: a breach that is reported is a real one.

mod consolidation;
mod contenders;
mod groups;
mod guards;
mod leaders;
mod limit;
mod need;
mod nodes;
mod room;
mod scale_down;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use holdfast_control::EnabledLoops;
use holdfast_model::text::{counted, some_of};
use holdfast_model::{Change, IntOrPercent, Kind, Map, Name, Node, Object, Pod, Resources, Time, Uid};
use holdfast_node::guard;
use holdfast_protocol::{Action, Finding, Preemption, Reason, Request, Rule, Settings, Severity};

use self::contenders::Foreseen;
use self::groups::Groups;
use self::limit::Grants;
use self::need::Needs;
use self::nodes::History;
use self::room::PreemptionCheck;
use crate::api::Api;
use crate::simulation::Simulation;

/// The longest that a change can take to reach a loop and that loop's delete to come back.
const LAG: Duration = Duration::from_secs(2);

const BACKING_OFF: Duration = Duration::from_secs(12);
/// Ample time for a write to land, though the network loses it several times.
const REWRITING: Duration = Duration::from_secs(120);

/// To judge a preemption takes a look at each node, pending pod and recent change. A run starts with this many such
/// looks, and earns more with each change, so that the cost of a surge grows no faster than the surge.
const FIRST_LOOKS: usize = 1_000_000;
const LOOKS_PER_CHANGE: usize = 10;

/// Watches a run, and reports each breach of a promise.
#[derive(Default)]
pub(crate) struct Checker {
    settings: Settings,
    enabled_loops: EnabledLoops,
    /// What the faults of this run add to the time that a request takes.
    delay: Duration,
    /// `LAG`, and what the faults of this run add to it.
    lag: Duration,
    /// The changes of the last `lag`.
    recent: VecDeque<(Time, Change)>,
    pending: Map<Uid, Arc<Pod>>,
    /// The footprints of the active pods, for each node whose pods are as they were at the last preemption.
    running: Map<Name, Resources>,
    looks_earned: usize,
    looks_spent: usize,
    /// The preemptions that were not searched for a cheaper way.
    pub(crate) unjudged: usize,
    /// Pending pods with a write on the wire, and the node that it names, if any.
    heading: Map<Uid, Option<Name>>,
    /// By preemptor, the decisions that have claimed a victim, and when they did.
    decisions: Map<Uid, Vec<(Time, Arc<Reason>)>>,
    /// By preemptor.
    foreseen: Map<Uid, Foreseen>,
    /// After a lost write, a loop may keep room for a pod without saying so until this time.
    unreported_until: Time,
    last_restart: Option<Time>,
    /// When the loops last began to see the cluster.
    last_connect: Option<Time>,
    history: History,
    grants: Grants,
    /// Only where the autoscaler has work.
    needs: Option<Needs>,
    groups: Groups,
    /// `None` if the guards are off.
    guards_share: Option<IntOrPercent>,
    /// The most nodes that the cluster has had at once.
    most_nodes: usize,
    pub(crate) findings: Vec<Finding>,
}

impl Checker {
    pub(crate) fn new(simulation: &Simulation, loops: &EnabledLoops, guard: Option<&guard::Options>) -> Self {
        let Simulation { start, settings, options, .. } = simulation;
        let (api, faults) = (&start.api, options.faults);
        let delay = faults.longest_delay(settings.election.lease_duration);
        let (store, lag) = (api.store(), LAG + faults.longest_lag() + delay);
        let rewriting = if faults.spoil_writes() { REWRITING } else { Duration::ZERO };
        let notice = lag + settings.autoscaler.scan_interval * 2 + rewriting;
        let pending = store.all::<Pod>().filter(|pod| pod.node.is_none());
        Self {
            looks_earned: FIRST_LOOKS,
            settings: settings.clone(),
            enabled_loops: loops.clone(),
            delay,
            lag,
            pending: pending.map(|pod| (pod.uid().clone(), pod.clone())).collect(),
            history: History::new(api.now, store),
            grants: Grants::new(store),
            needs: simulation.has_work_for_autoscaler().then(|| Needs::new(api, notice)),
            guards_share: guard.map(|options| options.max_tainted),
            most_nodes: store.objects(Kind::Node).len(),
            ..Self::default()
        }
    }

    pub(crate) fn on_restart(&mut self, now: Time) {
        self.last_restart = Some(now);
    }

    pub(crate) fn on_connect(&mut self, now: Time) {
        self.last_connect = Some(now);
        self.history.on_connect();
    }

    /// Whether the loops run, and can see both the cluster and the cloud.
    pub(crate) fn set_synced(&mut self, now: Time, is_synced: bool) {
        if let Some(needs) = &mut self.needs {
            needs.set_synced(now, is_synced);
        }
    }

    pub(crate) fn on_change(&mut self, api: &Api, change: &Change) {
        let now = api.now;
        if let Some(needs) = &mut self.needs {
            needs.on_change(api, change);
        }
        self.history.on_change(now, change);
        self.grants.on_change(change);
        self.check_binding(api, change);
        if let Some(Object::Node(_)) = change.after {
            self.most_nodes = self.most_nodes.max(api.store().objects(Kind::Node).len());
        }
        self.forget_before(now);
        self.looks_earned += LOOKS_PER_CHANGE;
        if let Some(Object::Pod(pod)) = change.latest() {
            let (before, after) = change.of::<Pod>();
            before
                .into_iter()
                .chain(after)
                .filter_map(|pod| pod.node.as_ref())
                .for_each(|node| _ = self.running.swap_remove(node));
            if let Some(node @ Some(_)) = self.heading.swap_remove(pod.uid())
                && pod.node.is_none()
            {
                // The loop has counted it there.
                let before = Some(Pod { node, ..Pod::clone(pod) }.into());
                self.recent.push_back((now, Change { before, after: None }));
            }
            if pod.node.is_none() && change.after.is_some() {
                self.pending.insert(pod.uid().clone(), pod.clone());
            } else {
                self.pending.swap_remove(pod.uid());
            }
        }
        // What a loop has not yet seen created cannot have misled it.
        if change.before.is_some() || change.of::<Pod>().1.is_none_or(|pod| pod.node.is_some()) {
            self.recent.push_back((now, change.clone()));
        }
    }

    /// A request leaves the loops.
    pub(crate) fn on_departure(&mut self, now: Time, request: &Request) {
        let node = match &request.action {
            Action::Bind { node } => Some(node.clone()),
            Action::SetScheduling { scheduling, .. } => scheduling.nominated_node.clone(),
            Action::Verify if request.target.kind != Kind::Lease => {
                return self.unreported_until = now + BACKING_OFF;
            }

            _ => return,
        };
        self.heading.insert(request.target.uid.clone(), node);
    }

    /// A request is about to be served.
    pub(crate) fn on_arrival(&mut self, api: &Api, request: &Request) {
        let target = &request.target;
        let current = api.object_of(request);
        self.forget_before(api.now);
        match (&request.action, current) {
            (Action::Delete(reason), Some(Object::Pod(victim))) => self.check_delete(api, victim, reason),
            (Action::Evict(reason, grace), Some(Object::Pod(victim))) => match **reason {
                // Stock does this to cut the grace period, and not because it has forgotten an earlier one.
                _ if victim.is_terminating() && grace.is_some() && !self.settings.behaviour.runs_holdfast => {
                }
                // Something else has ended it while the eviction was on its way.
                _ if victim.is_terminating() && !target.is_current(&victim.meta) => {}
                _ if victim.is_terminating() => self.breach_by_repeat(victim),
                Reason::ScaleDown(_) => self.check_scale_down_eviction(api, victim),
                Reason::Consolidation(_) => self.check_consolidation(api, victim),
                _ => {}
            },
            (Action::DeleteNodeClaim(_), Some(Object::NodeClaim(claim))) => {
                self.check_claim_deletion(api, claim)
            }
            (Action::SetConditions(_), Some(Object::Node(node))) => self.check_silence(api, node),
            (Action::ReconcileTaints { .. } | Action::SetOutage { .. }, Some(_)) => {
                self.history.being_written = Some(target.uid.clone())
            }
            _ => {}
        }
    }

    fn check_delete(&mut self, api: &Api, victim: &Pod, reason: &Arc<Reason>) {
        if victim.is_terminating() {
            return self.breach_by_repeat(victim);
        }
        if !matches!(**reason, Reason::CloudDrain(..) | Reason::ScaleDown(_)) {
            self.check_pause(api, victim);
        }
        let preemption = match &**reason {
            Reason::Preemption(preemption) => preemption,
            Reason::Taint(_) => return self.check_taint_eviction(api, victim),
            Reason::ScaleDown(_) => return self.check_scale_down_eviction(api, victim),
            Reason::Resize(_) | Reason::Consolidation(_) | Reason::CloudDrain(..) => return,
        };
        self.check_preemption(api, victim, preemption);
        let decisions = self.decisions.entry(preemption.preemptor.uid.clone()).or_default();
        if !decisions.iter().any(|(_, known)| Arc::ptr_eq(known, reason)) {
            decisions.push((api.now, reason.clone()));
            if let Some(preemptor) = self.pending.get(&preemption.preemptor.uid).cloned() {
                self.foresee(api, &preemptor, preemption);
            }
        }
    }

    fn breach_by_repeat(&mut self, victim: &Pod) {
        let message = format!("{} was terminated a second time", victim.meta.key);
        self.breach(Rule::PromiseRestartChangesNothing, named(victim), message);
    }

    fn check_preemption(&mut self, api: &Api, victim: &Pod, preemption: &Preemption) {
        let (name, uid) = (&victim.meta.key, &preemption.preemptor.uid);
        let Some(preemptor) = self.pending.get(uid).cloned() else {
            if !self.has_changed(uid) {
                let beneficiary = &preemption.preemptor.key;
                let message =
                    format!("{name} was preempted for {beneficiary}, which was not waiting for a node");
                self.breach(Rule::PromiseNoNeedlessDeath, named(victim), message);
            }
            return;
        };
        let beneficiary = &preemptor.meta.key;
        if victim.priority() >= preemptor.priority()
            || victim.node.as_ref() != Some(&preemption.node)
            || !preemption.victims.contains(victim.uid())
        {
            let message = format!("{name} was no rightful victim for {beneficiary}");
            return self.breach(Rule::PromiseNoNeedlessDeath, named(victim), message);
        }
        let earlier = self.decisions.get(uid).map_or(&[][..], Vec::as_slice);
        let mut judged = earlier.iter().filter_map(|(_, reason)| reason.as_preemption());
        if judged.any(|known| std::ptr::eq(known, preemption)) {
            return;
        }

        if self.looks_spent > self.looks_earned {
            self.unjudged += 1;
            return;
        }
        self.looks_spent += self.recent.len() + self.pending.len() + api.store().objects(Kind::Node).len();
        for name in api.store().all::<Node>().map(|node| node.meta.name()) {
            if !self.running.contains_key(name) {
                let mut used = Resources::default();
                api.pods_on(name).filter(|pod| pod.is_active()).for_each(|pod| used.add(&pod.footprint()));
                self.running.insert(name.clone(), used);
            }
        }
        let check = PreemptionCheck::new(self, api, &preemptor, preemption, earlier);
        let deaths = format!("{} died for {beneficiary}", counted(preemption.victims.len(), "pod"));
        let breach = if let Some((node, awaited)) = check.room_without_victims() {
            let promise = match awaited.and_then(|pod| pod.meta.deletion) {
                Some(deletion) if deletion.due < api.now => Rule::PromiseNeverEarly,
                Some(_) if earlier.last().is_some_and(|(at, _)| Some(*at) <= self.last_restart) => {
                    Rule::PromiseRestartChangesNothing
                }
                _ => Rule::PromiseNoNeedlessDeath,
            };
            let room = match awaited {
                Some(pod) => format!("its earlier victim {} was still in time on {node}", pod.meta.key),
                None => format!("{node} had room, or would soon have had"),
            };
            Some((promise, format!("{deaths}, though {room}")))
        } else {
            check.cheaper_victims(preemption).map(|cheaper| {
                let (node, cheaper) = (&preemption.node, some_of(cheaper.iter().map(|pod| &pod.meta.key)));
                (
                    Rule::PromiseNoNeedlessDeath,
                    format!("{deaths} on {node}, though {cheaper} would have been enough"),
                )
            })
        };
        self.looks_spent += check.looks.get();
        breach.into_iter().for_each(|(promise, message)| self.breach(promise, named(&preemptor), message));
    }

    fn has_changed(&self, uid: &Uid) -> bool {
        self.recent.iter().any(|(_, change)| change.latest().is_some_and(|object| object.meta().uid == *uid))
    }

    /// The versions of pods that were replaced within the last `lag`.
    fn past_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.recent.iter().filter_map(|(_, change)| change.of::<Pod>().0)
    }

    fn forget_before(&mut self, now: Time) {
        while self.recent.front().is_some_and(|(at, _)| *at + self.lag < now) {
            self.recent.pop_front();
        }
    }

    fn breach(&mut self, rule: Rule, object: String, message: String) {
        let severity =
            if self.settings.behaviour.runs_holdfast { Severity::Error } else { Severity::Warning };
        self.findings.push(Finding { severity, rule, object, message });
    }
}

fn named(pod: &Pod) -> String {
    format!("Pod/{}", pod.meta.name())
}
