//! How a kubelet resizes a pod in place.

use std::sync::Arc;

use holdfast_model::vertical::{SIZED, VerticalAutoscaler};
use holdfast_model::{
    Amount, Container, Meta, Name, Node, Object, Phase, Pod, Resize, ResizeStage, Resource, Resources,
};
use holdfast_protocol::{Attribution, Certainty, VERTICAL_AUTOSCALER};

use super::Kubelets;
use super::containers::{is_down, restart};
use crate::actors::context::Resized;
use crate::actors::runtime::{applied, applied_limit};
use crate::actors::{Context, Task};

/// The room that the kubelet has given a pod. Unlike the scheduler, it keeps none for a resize to come.
pub(super) fn allocated(pod: &Pod) -> Resources {
    if !pod.spec.lasting_containers().any(|container| is_changing(pod, container, &SIZED)) {
        return pod.footprint();
    }
    let mut pod = pod.clone();
    pod.status.resize = Some(Resize { stage: ResizeStage::Infeasible, since: Default::default() });
    pod.footprint()
}

/// Says in the pod's status that it runs with what its spec asks for.
pub(crate) fn report_size(Pod { spec, status, .. }: &mut Pod) {
    let containers = spec.lasting_containers();
    status.applied =
        containers.map(|container| (container.name.clone(), container.resources.clone())).collect();
    status.granted =
        status.applied.iter().map(|(name, applied)| (name.clone(), applied.requests.clone())).collect();
    status.resize = None;
}

fn is_changing(pod: &Pod, container: &Container, resources: &[Resource]) -> bool {
    let (old, new) = (applied(pod, container), &container.resources);
    resources.iter().any(|resource| {
        (old.requests.amount(resource), old.limits.amount(resource))
            != (new.requests.amount(resource), new.limits.amount(resource))
    })
}

impl Kubelets {
    /// Retries the deferred resizes on a pod's node, because any change to the pod may have freed room.
    pub(super) fn retry_deferred_beside(&mut self, cx: &mut Context, pod: &Pod) {
        let waiting = pod.node.as_ref().and_then(|node| self.deferred.swap_remove(node));
        cx.wake_all(waiting.into_iter().flatten().map(Task::Kubelet).collect());
    }

    /// Returns whether it changed the pod.
    pub(super) fn sync_size(&mut self, cx: &mut Context, pod: &Arc<Pod>, node: &Node) -> bool {
        if !may_be_resized(cx, pod) {
            return false;
        }
        if !pod.spec.lasting_containers().any(|container| is_changing(pod, container, &SIZED)) {
            let is_stale = pod.status.applied.is_empty() || pod.status.resize.is_some();
            let is_due = is_stale && pod.spec.lasting_containers().next().is_some();
            if is_due {
                cx.api.edit_pod(pod, report_size);
            }
            return is_due;
        }
        let Some(stage) = blocked_resize_stage(cx, pod, node) else {
            apply_size(cx, pod);
            return true;
        };
        if stage == ResizeStage::Deferred {
            self.deferred.entry(node.meta.name().clone()).or_default().insert(pod.meta.key.clone());
        }
        let mut status = pod.status.clone();
        if status.resize.is_none_or(|old| old.stage != stage) {
            status.resize = Some(Resize { stage, since: cx.now().whole_seconds() });
        }
        if stage == ResizeStage::Error {
            // The room is the pod's already.
            for (name, granted) in &mut status.granted {
                let container = pod.spec.containers.iter().find(|container| container.name == *name);
                container.inspect(|container| granted.raise_to(&container.resources.requests));
            }
        }
        let is_news = status != pod.status;
        if is_news {
            cx.api.edit_pod(pod, |pod| pod.status = status);
        }
        is_news
    }
}

/// Only these pods have their size in their status, which spares a large run the cost.
pub(super) fn may_be_resized(cx: &Context, pod: &Pod) -> bool {
    cx.api.is_autoscaled(pod)
        || cx.api.store().in_namespace::<VerticalAutoscaler>(pod.meta.namespace()).next().is_some()
}

pub(super) fn ask_for_sizes(cx: &mut Context, autoscaler: &Meta) {
    let pods = cx.api.store().in_namespace::<Pod>(autoscaler.namespace());
    let unknown = pods.filter(|pod| pod.node.is_some() && pod.status.applied.is_empty());
    cx.wake_all(unknown.map(|pod| Task::Kubelet(pod.meta.key.clone())).collect());
}

pub(super) fn note_resize(cx: &mut Context, pod: &Pod, in_place: bool) {
    if cx.api.is_autoscaled(pod) {
        let (at, owners) = (cx.now(), cx.api.store().owner_chain(&pod.meta));
        let (requests, limits) = (pod.spec.requests(), pod.spec.limits());
        cx.resizes.push(Resized { at, pod: pod.meta.key.clone(), owners, in_place, requests, limits });
    }
}

fn blocked_resize_stage(cx: &Context, pod: &Pod, node: &Node) -> Option<ResizeStage> {
    let (has, wants) = (allocated(pod), pod.spec.requests());
    let lacks_room = |used: &Resources| {
        SIZED.iter().any(|resource| {
            wants.amount(resource) > has.amount(resource)
                && used.amount(resource) + wants.amount(resource) > node.allocatable.amount(resource)
        })
    };
    let mut used = Resources::default();
    if lacks_room(&used) {
        return Some(ResizeStage::Infeasible);
    }
    // No pod has been given more than its footprint, so this mostly spares adding them up.
    let mut at_most = cx.api.taken_on(node.meta.name()).clone();
    at_most.subtract(&pod.footprint());
    if lacks_room(&at_most) {
        let others = cx.admitted_on(node).filter(|other| other.uid() != pod.uid());
        others.for_each(|other| used.add(&allocated(other)));
        if lacks_room(&used) {
            return Some(ResizeStage::Deferred);
        }
    }
    if pod.status.phase != Phase::Running {
        return None;
    }
    let meter = cx.meter(pod)?;
    let would_be_killed = |container: &Container| {
        let old = applied_limit(pod, container, &Resource::Memory).unwrap_or(Amount::MAX);
        let new = container.resources.limits.amount(&Resource::Memory);
        (1..old).contains(&new)
            && !is_down(cx, pod, container)
            && !is_changing(pod, container, &container.restarts_on)
            && meter.read(container, &Resource::Memory).is_some_and(|used| used > new)
    };
    pod.spec.lasting_containers().any(would_be_killed).then_some(ResizeStage::Error)
}

fn apply_size(cx: &mut Context, pod: &Pod) {
    let mut resized = pod.clone();
    report_size(&mut resized);
    if pod.status.phase == Phase::Running {
        note_resize(cx, pod, true);
        let running = pod.awaiting_restart().filter(|container| !is_down(cx, pod, container));
        let restarted: Vec<Name> = running.map(|container| container.name.clone()).collect();
        for container in &restarted {
            let delay = cx.runtime.start_delay();
            restart(cx, pod, container, delay, 0);
            (resized.status.ready_since, resized.status.would_be_ready) = (None, false);
        }
        if !restarted.is_empty() {
            let mut attribution = Attribution::restart(&restarted);
            if let Some(note) = cx.api.resize_notes.swap_remove(pod.uid()) {
                attribution = attribution.requested_by(Certainty::Decided, VERTICAL_AUTOSCALER, &note);
            }
            cx.api.add_death(&Object::Pod(Arc::new(pod.clone())), attribution);
        }
    }
    cx.api.put(resized);
}
