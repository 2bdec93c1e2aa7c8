//! The size of a pod in admission. It grows beyond its template only as far as the room that is free.

use std::sync::Arc;

use holdfast_model::admission::runtime_class;
use holdfast_model::storage::Claim;
use holdfast_model::vertical::{SIZED, Sizing, VerticalAutoscaler};
use holdfast_model::{Kind, Name, Pod, PodSpec, PriorityClass, QosClass, Resources, Store, Uid};
use holdfast_placement::{Engine, Trial};
use holdfast_protocol::Settings;
use holdfast_protocol::behaviour::vertical::SizingStrategy;

use super::bounds::replicas_in;
use super::hold::UpdateHold;
use super::target::{controller_of, sizing_autoscaler};
use super::{AllowedDirection, Room, SizeBounds, Sizer, difference, stock};
use crate::usage_history::PastUse;
use crate::workload::quota::Quotas;

/// In a full cluster, the pods of a workload with more replicas than this are not counted for each new one.
const LARGE_WORKLOAD: usize = 100;

/// The requests and limits for a pod in admission, which has the defaults of its LimitRanges already.
pub fn size_new_pod(engine: &mut Engine, settings: &Settings, pod: &Pod) -> Option<Sizing> {
    let store = engine.store();
    let autoscaler = sizing_autoscaler(store, settings, &pod.meta)?.clone();
    let mut sized = size_with_room(store, settings, pod)?;
    if settings.behaviour.vertical.fits_new_pods_to_free_room
        && let Some(smaller) = fit_in_free_room(&mut engine.trial(), settings, &autoscaler, pod, &sized)
    {
        sized = smaller;
    }
    difference(&autoscaler, &pod.spec, &sized)
}

/// The spec that a new pod would get in a cluster with room to spare.
pub fn size_with_room(store: &Store, settings: &Settings, pod: &Pod) -> Option<PodSpec> {
    size_at_target(store, settings, &Quotas::of(store, pod.meta.namespace()), pod, None)
}

/// What keeps a new pod from the autoscaler's targets.
pub fn update_holds(
    store: &Store,
    settings: &Settings,
    autoscaler: &VerticalAutoscaler,
    pod: &Pod,
) -> Vec<UpdateHold> {
    let quotas = Quotas::of(store, pod.meta.namespace());
    with_stored_sizer(store, settings, autoscaler, &quotas, |sizer| sizer.size_replacement(pod, None).1)
}

/// What a pod would get in place of `leaving`, given a node with room. `None` if no autoscaler sizes it.
pub(crate) fn size_at_target(
    store: &Store,
    settings: &Settings,
    quotas: &Quotas<'_>,
    created: &Pod,
    leaving: Option<&Pod>,
) -> Option<PodSpec> {
    let autoscaler = sizing_autoscaler(store, settings, &created.meta)?;
    Some(match settings.behaviour.vertical.sizing {
        SizingStrategy::LimitRangesOnly => stock::sized(store, autoscaler, &created.spec),
        SizingStrategy::AllBounds => with_stored_sizer(store, settings, autoscaler, quotas, |sizer| {
            sizer.size_replacement(created, leaving).0
        }),
    })
}

/// Calls `ask` with a sizer that reads the checkpoints, because any replica of holdfast may answer the webhook.
fn with_stored_sizer<T>(
    store: &Store,
    settings: &Settings,
    autoscaler: &VerticalAutoscaler,
    quotas: &Quotas<'_>,
    ask: impl FnOnce(&Sizer<'_>) -> T,
) -> T {
    let is_recommender = autoscaler.asks_for(&settings.recommender_name);
    let past_use =
        |container: &Name| if is_recommender { PastUse::stored(store, autoscaler, container) } else { None };
    ask(&Sizer { store, autoscaler, quotas, past_use: &past_use, keeps_freed_room: false })
}

/// A smaller size than `full`, if that would wait or preempt where the template's size would run.
/// Where neither has room and nobody can be preempted, `full` stands, so that a node is added for it.
pub(crate) fn fit_in_free_room(
    trial: &mut Trial<'_>,
    settings: &Settings,
    autoscaler: &VerticalAutoscaler,
    created: &Pod,
    full: &PodSpec,
) -> Option<PodSpec> {
    let ungrown = without_growth(created, full);
    let (least, wanted) = (ungrown.requests(), full.requests());
    if SIZED.iter().all(|resource| wanted.amount(resource) <= least.amount(resource)) {
        return None;
    }
    let controller = controller_of(trial.store(), autoscaler, &created.meta);
    let is_large = controller.and_then(|controller| controller.replicas()) > Some(LARGE_WORKLOAD);
    let skips_count = is_large && free_room(trial, created, ungrown.clone(), &least, 1).is_empty();
    let (missing, predecessors) =
        if skips_count { (1, Vec::new()) } else { missing_replicas(trial, settings, autoscaler, created) };
    let nodes = trial.without(&predecessors, |trial| free_room(trial, created, ungrown, &wanted, missing));
    let total = |requests: &Resources| nodes.iter().map(|free| replicas_in(free, requests)).sum::<usize>();
    let replicas = missing.min(total(&least)).max(1);
    if total(&wanted) >= replicas || (nodes.is_empty() && !may_preempt(trial, &created.spec)) {
        return None;
    }
    let (store, room) = (trial.store(), Room::Free { nodes, replicas });
    let quotas = Quotas::of(store, created.meta.namespace());
    Some(with_stored_sizer(store, settings, autoscaler, &quotas, |sizer| {
        let bounds = SizeBounds::new(sizer, &created.meta, None, room);
        let (capped, _) = sizer.size(&created.spec, created, &bounds, |_, _| AllowedDirection::Both);
        // A limit takes no room on a node.
        let mut roomy = capped.clone();
        for (container, full) in roomy.containers.iter_mut().zip(&full.containers) {
            container.resources.limits.raise_to(&full.resources.limits);
        }
        let keeps_class = capped.qos_class() != QosClass::Guaranteed;
        if keeps_class && bounds.check(&created.spec, &roomy).is_ok() { roomy } else { capped }
    }))
}

/// The spec with each request no higher than its template's.
pub(crate) fn without_growth(created: &Pod, sized: &PodSpec) -> PodSpec {
    let mut spec = sized.clone();
    for container in &mut spec.containers {
        let Some(written) = created.spec.container(&container.name) else { continue };
        for resource in &SIZED {
            let at_most = written.resources.requests.amount(resource);
            if container.resources.requests.amount(resource) > at_most {
                container.resources.requests.set(resource, at_most);
            }
        }
    }
    spec
}

/// Whether a replacement may count on the room of the pod that it replaces, without a long wait or a preemption.
pub(crate) fn inherits_room(engine: &Engine, settings: &Settings, predecessor: &Pod) -> bool {
    // These controllers create the replacement only after the old pod is gone.
    [Kind::StatefulSet, Kind::DaemonSet].into_iter().any(|kind| predecessor.meta.is_owned_by(kind))
        || (predecessor.spec.grace <= settings.preemption_wait && !may_preempt(engine, &predecessor.spec))
}

pub(crate) fn may_preempt(engine: &Engine, spec: &PodSpec) -> bool {
    let of_class = || Some(engine.store().named::<PriorityClass>(spec.priority_class.as_ref()?)?.value);
    let by_default =
        || engine.store().all::<PriorityClass>().find(|class| class.is_default).map(|class| class.value);
    let priority = spec.priority.or_else(of_class).or_else(by_default).unwrap_or(0);
    spec.may_preempt != Some(false) && engine.has_pods_below(priority)
}

/// How many of the workload's pods have yet to find a node, and those that are about to leave them their room.
fn missing_replicas(
    engine: &Engine,
    settings: &Settings,
    autoscaler: &VerticalAutoscaler,
    created: &Pod,
) -> (usize, Vec<Uid>) {
    let controller = controller_of(engine.store(), autoscaler, &created.meta);
    let pods = controller.map(|controller| controller.pods(engine.store())).unwrap_or_default();
    let placed = pods.iter().filter(|pod| pod.is_active_on_node() && pod.release.is_none()).count();
    // The watch may not yet show the eviction that this pod answers, but only the mark that comes before it.
    let is_leaving = |pod: &Pod| pod.is_terminating() || pod.status.disruption.is_some();
    let predecessors = pods.iter().filter(|pod| is_leaving(pod) && inherits_room(engine, settings, pod));
    let uids = predecessors.map(|pod| pod.uid()).chain([created.uid()]).cloned().collect();
    (controller.and_then(|controller| controller.replicas()).unwrap_or(0).saturating_sub(placed).max(1), uids)
}

/// What is free on the nodes where the pod fits without its growth, until there is room for `enough` of size `wanted`.
fn free_room(
    trial: &mut Trial<'_>,
    created: &Pod,
    mut ungrown: PodSpec,
    wanted: &Resources,
    enough: usize,
) -> Vec<Resources> {
    runtime_class::apply(trial.store(), &mut ungrown);
    let mut pod = Pod { meta: created.meta.clone(), spec: Arc::new(ungrown.clone()), ..Pod::default() };
    // A claim that is made or bound only after the pod does not yet tie it to any node.
    ungrown.volumes.retain(|volume| {
        let claim = pod.claim_of(volume).map(|key| trial.store().get::<Claim>(&key));
        claim.is_none_or(|claim| claim.is_some_and(|claim| claim.bound))
    });
    pod.spec = Arc::new(ungrown);
    let Ok(prepared) = trial.prepare(&Arc::new(pod)) else { return Vec::new() };
    let (fast_filter, mut nodes, mut found) = (trial.fast_filter(&prepared), Vec::new(), 0);
    for id in trial.nodes_for(&prepared) {
        let node_info = trial.node_info(id);
        if created.node.as_ref().is_none_or(|only| *only == node_info.name) && fast_filter.passes(id) {
            found += replicas_in(node_info.free(), wanted);
            nodes.push(node_info.free().clone());
            if found >= enough {
                break;
            }
        }
    }
    nodes
}
