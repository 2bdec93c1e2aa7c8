//! Karpenter, with its cloud. It runs while there is a NodePool.
//!
//! It launches nodes for pending pods (`provisioning`), takes NodeClaims from launch to termination (`lifecycle`,
//! `termination`), and disrupts nodes that are empty, have drifted or cost too much (`disruption`). All of those ask its
//! own scheduler (`scheduling`), which binds nothing.

mod candidates;
mod commands;
mod disruption;
mod lifecycle;
mod provisioning;
mod scheduling;
mod termination;

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::catalog::InstanceCatalog;
use holdfast_model::karpenter::{DISRUPTED, NodeClaim};
use holdfast_model::{Change, Edit, Kind, Map, Name, Node, Object, Pod, Reference, Set, Time, Uid};
use holdfast_placement::Engine;
use holdfast_placement::capacity::Offering;

use self::disruption::Disruption;
use self::lifecycle::ClaimState;
use super::{Actor, Context, Task, machines};
use crate::api::all_objects;
use crate::transcript::Traffic;

/// The disruption controller looks this often, and so does the one for pending pods.
const POLL_EVERY: Duration = Duration::from_secs(10);

/// What one of Karpenter's tasks is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Work {
    /// Pods that still wait are looked at again.
    Requeue,
    Provision,
    Disrupt,
    Claim(Name),
}

/// Karpenter.
#[derive(Default)]
pub(crate) struct Karpenter {
    is_running: bool,
    /// Its view of the cluster.
    engine: Engine,
    /// `None` after a change to what they rest on.
    offerings: Option<Arc<[Offering]>>,
    claims: Map<Name, ClaimState>,
    /// By the name of its node, each NodeClaim that has one.
    claim_of: Map<Name, Name>,
    pending: Map<Uid, Arc<Pod>>,
    /// When the open batch of pods began, and when it last grew.
    batch: Option<(Time, Time)>,
    /// The nodes that pending pods are expected on, and until when that keeps them.
    nominated: Map<Name, Time>,
    /// By node, when a pod last came or went.
    last_pod_event: Map<Name, Time>,
    disruption: Disruption,
    /// The evictions that wait for the webhook, by the number of the call.
    at_webhook: Map<u64, (Name, Arc<Pod>)>,
    /// No machine can be launched in these.
    pub(crate) failed_zones: Set<Name>,
    /// By node, what it last said keeps that node.
    pub(crate) kept: Map<Name, String>,
}

impl Actor<(&mut machines::Machines,)> for Karpenter {
    type Key = Work;

    fn on_start(&mut self, cx: &mut Context, object: &Object) {
        if object.kind() == Kind::NodePool {
            self.start(cx);
        }
    }

    fn on_change(&mut self, cx: &mut Context, change: &Change, _: (&mut machines::Machines,)) {
        if !self.is_running {
            return change.after.iter().for_each(|object| self.on_start(cx, object));
        }
        match (&change.after, &change.before) {
            (Some(object), _) => self.put(object),
            (None, gone) => gone.iter().for_each(|gone| _ = self.engine.remove(gone.kind(), gone.key())),
        }
        self.notice(cx, change);
    }

    fn sync(
        &mut self,
        cx: &mut Context,
        work: &Work,
        (machines,): (&mut machines::Machines,),
    ) -> Option<Time> {
        match work {
            Work::Requeue => {
                self.trigger(cx);
                None
            }
            Work::Provision => self.provision(cx),
            Work::Disrupt => self.disrupt(cx),
            Work::Claim(name) => self.sync_claim(cx, machines, name),
        }
    }
}

impl Karpenter {
    fn start(&mut self, cx: &mut Context) {
        if std::mem::replace(&mut self.is_running, true) {
            return;
        }
        let objects: Vec<Object> = all_objects(cx.api.store()).cloned().collect();
        objects.iter().for_each(|object| self.put(object));
        objects.into_iter().for_each(|object| self.notice(cx, &Change { before: None, after: Some(object) }));
        // The input tells when each pod came.
        self.last_pod_event.clear();
        for pod in cx.api.store().all::<Pod>().filter(|pod| !pod.goes_with_its_node()) {
            let Some(node) = &pod.node else { continue };
            let last = self.last_pod_event.entry(node.clone()).or_default();
            *last = pod.arrival().max(*last);
        }
    }

    pub(crate) fn recover_zone(&mut self, cx: &mut Context, zone: &Name) {
        if self.failed_zones.swap_remove(zone) && self.is_running {
            self.trigger(cx);
        }
    }

    fn put(&mut self, object: &Object) {
        for edit in self.engine.store().edits_for(object.clone()) {
            match edit {
                Edit::Put(object) => _ = self.engine.put(object),
                Edit::Remove(kind, key) => _ = self.engine.remove(kind, &key),
            }
        }
    }

    fn notice(&mut self, cx: &mut Context, change: &Change) {
        match change.latest() {
            Some(Object::Pod(_)) => self.on_pod(cx, change),
            Some(Object::Node(node)) => {
                let (before, after) = change.of::<Node>();
                if before.zip(after).is_some_and(|(before, after)| {
                    before.offers_the_same(after) && before.do_not_disrupt == after.do_not_disrupt
                }) {
                    return;
                }
                self.wake_claim_of(cx, node.meta.name());
                if node.has_taint(DISRUPTED) { self.trigger(cx) } else { self.requeue(cx) }
            }
            Some(Object::NodeClaim(claim)) => {
                cx.wake(Task::Karpenter(Work::Claim(claim.meta.name().clone())));
                self.requeue(cx);
            }
            Some(Object::Budget(_) | Object::DisruptionLimit(_)) => self.wake_terminations(cx),
            Some(object)
                if matches!(object.kind(), Kind::NodePool | Kind::InstanceCatalog | Kind::DaemonSet) =>
            {
                self.offerings = None;
                let claims =
                    cx.api.store().all::<NodeClaim>().map(|claim| Work::Claim(claim.meta.name().clone()));
                cx.wake_all(claims.map(Task::Karpenter).collect());
                self.trigger(cx);
            }
            _ => return,
        }
        cx.tasks.add(cx.now().next_tick(Time::default(), POLL_EVERY), Task::Karpenter(Work::Disrupt));
    }

    fn on_pod(&mut self, cx: &mut Context, change: &Change) {
        let (before, after) = change.of::<Pod>();
        let Some(pod) = after.or(before) else { return };
        match after.filter(|pod| pod.needs_a_new_node()) {
            Some(pod) if self.pending.insert(pod.uid().clone(), pod.clone()).is_none() => self.trigger(cx),
            Some(_) => {}
            None => _ = self.pending.swap_remove(pod.uid()),
        }
        let Some(node) = &pod.node else { return };
        let is_there = |pod: Option<&Arc<Pod>>| pod.is_some_and(|pod| pod.is_active_on_node());
        if is_there(before) != is_there(after) && !pod.goes_with_its_node() {
            self.last_pod_event.insert(node.clone(), cx.now());
        }
        if self
            .claim_of
            .get(node)
            .and_then(|claim| self.claims.get(claim))
            .is_some_and(|state| state.end.is_some())
        {
            self.wake_claim_of(cx, node);
        }
    }

    /// Only the rounds that could end differently are played.
    fn requeue(&self, cx: &mut Context) {
        cx.tasks.add(cx.now() + POLL_EVERY, Task::Karpenter(Work::Requeue));
    }

    fn wake_claim_of(&self, cx: &mut Context, node: &Name) {
        self.claim_of
            .get(node)
            .into_iter()
            .for_each(|claim| cx.wake(Task::Karpenter(Work::Claim(claim.clone()))));
    }

    fn offerings(&mut self) -> Arc<[Offering]> {
        let of_pools = || Offering::of_pools(&self.engine, &catalog(self.engine.store())).into();
        self.offerings.get_or_insert_with(of_pools).clone()
    }
}

fn catalog(store: &holdfast_model::Store) -> Arc<InstanceCatalog> {
    InstanceCatalog::in_force(store).cloned().unwrap_or_default()
}

fn emit_event(cx: &mut Context, regarding: Reference, reason: &'static str, message: &str) {
    cx.api.transcribe(|| Traffic::KarpenterEvent { regarding, reason, message: message.to_owned() });
}
