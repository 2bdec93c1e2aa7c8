//! Takes back growth that keeps a pod from running: the pod's own, or that of others on a node or under a quota.
//!
//! No request goes below its template's, so no pod is worse off than it would be without an autoscaler.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::admission::quota::is_in_scope;
use holdfast_model::vertical::{SIZED, VerticalAutoscaler};
use holdfast_model::{
    Change, Kind, Map, Name, Pod, PodSpec, QosClass, Quota, Resource, Resources, Set, Store, Time, Uid,
};
use holdfast_placement::{NodeInfo, Trial};
use holdfast_protocol::Settings;

use super::{ResizeFailures, Update, UpdateAction, changes, is_resizing};
use crate::context::LoopContext;
use crate::sizing::admission::{fit_in_free_room, may_preempt};
use crate::sizing::target::sizing_autoscaler;
use crate::sizing::{allowed_by, difference};
use crate::workload::quota::Quotas;
use crate::workload::template::as_created;

/// How long a pod waits for a new node before its neighbours give back their growth.
const RECLAIM_FROM_NEIGHBOURS_AFTER: Duration = Duration::from_secs(5 * 60);

/// The most pending pods that one round cuts down.
const MAX_PENDING_SHRINKS: usize = 256;
/// The most pods for which one round looks for neighbours.
const MAX_SEARCHES: usize = 32;

/// Tracks unschedulable pods, and plans the shrinking that would let them run.
#[derive(Default)]
pub(crate) struct GrowthReclaimer {
    unschedulable: Map<Uid, Arc<Pod>>,
}

/// What a starved pod needs on its node, beyond what it has, to get its template's limits back.
pub(crate) struct NodeShortage {
    pub(super) node: Name,
    pub(super) needed: Resources,
}

/// A running pod that has more than its template asks for.
struct GrownPod {
    update: Update,
    shrunk: Arc<Pod>,
    growth: Resources,
}

/// What decides which pods can give their growth back at one moment.
struct Reclaim<'a> {
    settings: &'a Settings,
    resize_failures: &'a ResizeFailures,
    now: Time,
}

impl GrowthReclaimer {
    /// Returns the pod, if the change has made it unschedulable.
    pub(crate) fn on_change<'c>(&mut self, change: &'c Change) -> Option<&'c Arc<Pod>> {
        let waits =
            |pod: &&Arc<Pod>| pod.is_active() && pod.node.is_none() && pod.scheduling.unscheduled.is_some();
        let (before, after) = change.of::<Pod>();
        let (before, after) = (before.filter(waits), after.filter(waits));
        before.inspect(|pod| drop(self.unschedulable.swap_remove(pod.uid())));
        self.unschedulable.extend(after.map(|pod| (pod.uid().clone(), pod.clone())));
        if before.is_none() { after } else { None }
    }

    pub(crate) fn has_unschedulable_pods(&self) -> bool {
        !self.unschedulable.is_empty()
    }

    /// Whether a plan would do anything for one of these pods.
    pub(crate) fn can_help(
        &self,
        context: &mut LoopContext,
        resize_failures: &ResizeFailures,
        pods: &[Uid],
    ) -> bool {
        let pods = pods.iter().filter_map(|uid| self.unschedulable.get(uid));
        !Self::plan_for(pods, context, resize_failures).is_empty()
    }

    /// Resizes in place, and evictions of pods that have no node and cannot be resized.
    pub(crate) fn plan(
        &self,
        context: &mut LoopContext,
        resize_failures: &ResizeFailures,
        shortages: &[NodeShortage],
    ) -> Vec<Update> {
        let mut updates = Self::plan_for(self.unschedulable.values(), context, resize_failures);
        let (engine, LoopContext { now, settings, .. }) = (&context.view.engine, &*context);
        let reclaim = Reclaim { settings, resize_failures, now: *now };
        for NodeShortage { node, needed } in shortages {
            let Some(id) = engine.node_id(node) else { continue };
            let mut grown = reclaim.grown_on(engine.store(), engine.node_info(id));
            grown.retain(|other| updates.iter().all(|update| update.pod.uid() != other.update.pod.uid()));
            let free = engine.unrequested_on(id);
            let enough = (0..=grown.len()).find(|count| has_room(&free, &grown[..*count], needed));
            updates.extend(grown.into_iter().take(enough.unwrap_or(0)).map(|neighbour| neighbour.update));
        }
        updates.extend(reclaim.under_quotas(engine.store()));
        updates
    }

    fn plan_for<'a>(
        unschedulable: impl Iterator<Item = &'a Arc<Pod>>,
        context: &mut LoopContext,
        resize_failures: &ResizeFailures,
    ) -> Vec<Update> {
        let LoopContext { now, settings, view, scale_up_outlook, .. } = context;
        let reclaim = Reclaim { settings, resize_failures, now: *now };
        let has_waited = |pod: &Pod, timeout| {
            scale_up_outlook.as_ref().is_some_and(|outlook| outlook.unserved.contains(pod.uid()))
                || pod.meta.created.is_some_and(|created| created + timeout <= *now)
        };
        let (mut trial, mut updates, mut waiting) = (view.engine.trial(), Vec::new(), Vec::new());
        let is_stuck = |pod: &&Arc<Pod>| pod.scheduling.nominated_node.is_none() && pod.spec.gates.is_empty();
        for pod in unschedulable.filter(is_stuck) {
            let has_timed_out = has_waited(pod, settings.autoscaler.max_provision_time);
            let may_shrink = updates.len() < MAX_PENDING_SHRINKS && has_grown(trial.store(), settings, pod);
            if may_shrink && let Some(update) = reclaim.pending(&mut trial, pod, has_timed_out) {
                updates.push(update);
            } else if has_waited(pod, RECLAIM_FROM_NEIGHBOURS_AFTER) || may_preempt(&trial, &pod.spec) {
                waiting.push(pod);
            }
        }
        waiting.sort_by_key(|pod| (Reverse(pod.priority()), Reverse(pod.meta.created), &pod.meta.key));
        waiting.truncate(MAX_SEARCHES);
        updates.extend(reclaim.on_nodes(&mut trial, &waiting));
        updates
    }
}

/// Whether a vertical autoscaler has given the pod more than its template asks for, and could take that back.
pub(crate) fn has_grown(store: &Store, settings: &Settings, pod: &Pod) -> bool {
    // A new ReplicaSet's first pods can come before the watch shows their template.
    let is_unknown = || pod.meta.is_owned_by(Kind::ReplicaSet) && store.owner_of(&pod.meta).is_none();
    may_exceed_template(store, pod)
        && sizing_autoscaler(store, settings, &pod.meta).is_some_and(|autoscaler| {
            is_unknown() || capped(autoscaler, pod, &as_created(store, pod).spec) != *pod.spec
        })
}

/// Whether the node lacks room for these requests, and would have it if its pods gave their growth back.
pub(crate) fn growth_is_in_the_way(
    store: &Store,
    settings: &Settings,
    now: Time,
    node_info: &NodeInfo,
    needed: &Resources,
) -> bool {
    let reclaim = Reclaim { settings, resize_failures: &ResizeFailures::default(), now };
    !has_room(node_info.free(), &[], needed)
        && has_room(node_info.free(), &reclaim.grown_on(store, node_info), needed)
}

/// Whether the pod is to have lower requests, and its kubelet has yet to free the room.
pub(crate) fn is_shrinking(pod: &Pod, now: Time) -> bool {
    let (held, wanted) = (pod.footprint(), pod.spec.requests());
    pod.is_active_on_node()
        && (pod.status.resize.is_none() || is_resizing(pod, now))
        && SIZED.iter().any(|resource| wanted.amount(resource) < held.amount(resource))
}

/// A quick test, which errs towards yes.
fn may_exceed_template(store: &Store, pod: &Pod) -> bool {
    let Some(owner) = store.owner_of(&pod.meta) else { return true };
    pod.spec.main_containers().any(|container| {
        owner.template.spec.container(&container.name).is_none_or(|written| {
            let [has, asks] = [container, written].map(|own| &own.resources.requests);
            SIZED.iter().any(|resource| has.amount(resource) > asks.amount(resource))
        })
    })
}

/// Whether the node has room for `needed` once the `grown` pods have shrunk.
fn has_room(free: &Resources, grown: &[GrownPod], needed: &Resources) -> bool {
    let mut room = free.clone();
    grown.iter().for_each(|neighbour| room.add(&neighbour.growth));
    SIZED.iter().all(|resource| needed.amount(resource) <= room.amount(resource))
}

impl Reclaim<'_> {
    /// Cuts a pending pod's own growth to the room that there is.
    fn pending(&self, trial: &mut Trial<'_>, pod: &Arc<Pod>, has_timed_out: bool) -> Option<Update> {
        let autoscaler = sizing_autoscaler(trial.store(), self.settings, &pod.meta)?.clone();
        let created = as_created(trial.store(), pod);
        let fitting = fit_in_free_room(trial, self.settings, &autoscaler, &created, &pod.spec);
        let to = capped(&autoscaler, pod, fitting.as_ref().or(has_timed_out.then_some(&*created.spec))?);
        let sizing = difference(&autoscaler, &pod.spec, &to)?;
        let action = match self.resize_failures.given_up(pod.uid()) {
            None => UpdateAction::Resize(sizing),
            // Its replacement is sized for the room that there is then. A Job would count the eviction as a failure.
            Some(why) if fitting.is_some() && !pod.meta.is_owned_by(Kind::Job) => UpdateAction::Evict(why),
            Some(_) => return None,
        };
        Some(Update::new(&autoscaler, pod, action, changes(pod, &to)))
    }

    /// Makes room for each waiting pod on a node where it would fit if the pods there had not grown.
    fn on_nodes(&self, trial: &mut Trial<'_>, waiting: &[&Arc<Pod>]) -> Vec<Update> {
        let (mut updates, mut by_node) = (Vec::new(), Map::default());
        for pod in waiting {
            let Ok(prepared) = trial.prepare(pod) else { continue };
            let (mut nodes, needed) = (trial.nodes_for(&prepared), pod.footprint());
            nodes.retain(|id| trial.check_all_but_room(&prepared, *id).is_ok());
            if let Some(id) = nodes.iter().find(|id| trial.fits(&prepared, **id)) {
                trial.place(pod, *id);
                continue;
            }
            for id in nodes {
                let grown =
                    by_node.entry(id).or_insert_with(|| self.grown_on(trial.store(), trial.node_info(id)));
                if !has_room(trial.node_info(id).free(), grown, &needed) {
                    continue;
                }
                let last_to_shrink = trial.attempt(|trial| {
                    let makes_room = |GrownPod { shrunk, .. }: &GrownPod| {
                        trial.remove(shrunk.uid());
                        trial.place(shrunk, id);
                        trial.fits(&prepared, id)
                    };
                    grown.iter().position(makes_room).ok_or(())
                });
                if let Ok(last) = last_to_shrink {
                    trial.place(pod, id);
                    updates.extend(grown.drain(..=last).map(|neighbour| neighbour.update));
                    break;
                }
            }
        }
        updates
    }

    /// Makes room under each quota that refuses a workload's missing replicas.
    fn under_quotas(&self, store: &Store) -> Vec<Update> {
        let mut namespaces: Set<&Name> = store.all::<Quota>().map(|quota| quota.meta.namespace()).collect();
        namespaces.retain(|namespace| store.in_namespace::<VerticalAutoscaler>(namespace).next().is_some());
        let mut updates = Map::default();
        for namespace in namespaces {
            for (quota, resource, mut lacking) in Quotas::of(store, namespace).shortfalls() {
                let counted =
                    store.in_namespace::<Pod>(namespace).filter(|pod| is_in_scope(quota, &pod.spec));
                for GrownPod { update, growth, .. } in self.grown_among(store, counted) {
                    if lacking > 0 && growth.amount(&resource) > 0 {
                        lacking -= growth.amount(&resource);
                        updates.insert(update.pod.uid().clone(), update);
                    }
                }
            }
        }
        updates.into_values().collect()
    }

    fn grown_on(&self, store: &Store, node_info: &NodeInfo) -> Vec<GrownPod> {
        self.grown_among(store, node_info.pods.iter().map(|pod_info| &pod_info.pod))
    }

    /// The pods that can give their growth back in place, those with the most CPU to give first.
    fn grown_among<'a>(&self, store: &Store, pods: impl Iterator<Item = &'a Arc<Pod>>) -> Vec<GrownPod> {
        let grown = |pod: &Arc<Pod>| {
            let can_resize =
                pod.is_active_on_node() && !pod.status.applied.is_empty() && !is_resizing(pod, self.now);
            if !can_resize
                || !may_exceed_template(store, pod)
                || self.resize_failures.given_up(pod.uid()).is_some()
            {
                return None;
            }
            let autoscaler = sizing_autoscaler(store, self.settings, &pod.meta)?;
            let to = capped(autoscaler, pod, &as_created(store, pod).spec);
            let resize = UpdateAction::Resize(difference(autoscaler, &pod.spec, &to)?);
            let update = Update::new(autoscaler, pod, resize, changes(pod, &to));
            let mut growth = pod.spec.requests();
            growth.subtract(&to.requests());
            let shrunk = Pod { meta: pod.meta.clone(), spec: Arc::new(to), ..Pod::default() };
            Some(GrownPod { update, shrunk: Arc::new(shrunk), growth })
        };
        let mut grown: Vec<GrownPod> = pods.filter_map(grown).collect();
        grown.sort_by_key(|GrownPod { growth, update, .. }| {
            (SIZED.map(|resource| Reverse(growth.amount(&resource))), update.pod.meta.key.clone())
        });
        grown
    }
}

/// The pod's spec with no request above that in `caps`, as far as a resize in place can do that without a death.
fn capped(autoscaler: &VerticalAutoscaler, pod: &Pod, caps: &PodSpec) -> PodSpec {
    let (mut spec, is_tied) = (PodSpec::clone(&pod.spec), pod.spec.qos_class() == QosClass::Guaranteed);
    for container in spec.main_containers_mut() {
        let policy = autoscaler.policy_for(&container.name);
        let Some(cap) = caps.container(&container.name) else { continue };
        for resource in SIZED.iter().filter(|resource| policy.controls(resource)) {
            let could_kill = pod.node.is_some()
                && (container.restarts_on.contains(resource) || (is_tied && *resource == Resource::Memory));
            // A request of zero would change the QoS class.
            let request = allowed_by(policy, resource, cap.resources.requests.amount(resource)).max(1);
            if request < container.resources.requests.amount(resource) && !could_kill {
                container.resources.requests.set(resource, request);
                if is_tied {
                    container.resources.limits.set(resource, request);
                }
            }
        }
    }
    spec
}
