//! Emulates the stock updater, to predict a cluster that runs it.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::vertical::SIZED;
use holdfast_model::{Crash, Map, Phase, Pod, Resources, Time, Uid};
use holdfast_protocol::settings::MILLION;

use super::{ResizeFailures, Update, UpdateAction, changes, is_resizing, meets_requirements};
use crate::context::LoopContext;
use crate::sizing::difference;
use crate::sizing::stock::{capped, sized};
use crate::vertical::vpa_index::VpaWithPods;

const LONG_LIVED: Duration = Duration::from_secs(12 * 3600);
const QUICK_OOM: Duration = Duration::from_secs(10 * 60);
/// A long-lived pod goes for this much difference, summed over resources, even within its bounds.
const SIGNIFICANT: f64 = 0.1;

/// Whether the pod would grow, and by how much it differs; `None` if it is to stay.
fn update_priority(pod: &Pod, columns: &[Vec<Resources>; 3], now: Time) -> Option<(bool, f64)> {
    let [lower, target, upper] = columns;
    let (mut is_outside, mut grows, mut difference) = (false, false, 0.0);
    for resource in &SIZED {
        let (mut requested, mut targeted) = (0, 0);
        for (index, container) in pod.spec.containers.iter().enumerate() {
            let Some(target) = target[index].get(resource) else { continue };
            let request = pod.running_size(&container.name)?.requests.get(resource);
            let bounds = lower[index].amount(resource)..=upper[index].get(resource).unwrap_or(i128::MAX);
            is_outside |= request.is_none_or(|request| !bounds.contains(&request));
            grows |= request < Some(target);
            (requested, targeted) = (requested + request.unwrap_or(0), targeted + target);
        }
        difference += (requested - targeted).abs() as f64 / requested.max(1) as f64;
    }
    let started = pod.status.started.unwrap_or(now);
    // The model has no start of a container's run. One that has crashed twice has been brief.
    let is_quick = |crash: &Crash| crash.run > 0 || crash.at.is_some_and(|at| at < started + QUICK_OOM);
    let qualifies = if pod.status.crashes.iter().any(|crash| crash.is_oom() && is_quick(crash)) {
        difference > 0.0
    } else {
        is_outside || (now >= started + LONG_LIVED && difference >= SIGNIFICANT)
    };
    qualifies.then_some((grows, difference))
}

pub(crate) fn plan(context: &LoopContext, vpa: &VpaWithPods<'_>, failures: &ResizeFailures) -> Vec<Update> {
    let (store, settings, now) = (context.view.store(), &context.settings, context.now);
    let autoscaler = vpa.autoscaler;
    let mut by_owner: Map<&Uid, Vec<&Arc<Pod>>> = Map::default();
    for pod in vpa.active_pods().filter(|pod| pod.node.is_some()) {
        pod.meta.owner.iter().for_each(|owner| by_owner.entry(&owner.uid).or_default().push(pod));
    }
    let mut updates = Vec::new();
    let min_replicas = autoscaler.min_replicas.unwrap_or(settings.min_replicas) as usize;
    for pods in by_owner.values().filter(|pods| pods.len() >= min_replicas) {
        let owner = store.owner_of(&pods[0].meta);
        let replicas = owner.and_then(|owner| owner.wanted_replicas()).unwrap_or(pods.len());
        let tolerance = replicas * settings.eviction_tolerance as usize / MILLION as usize;
        let running = pods.iter().filter(|pod| pod.status.phase != Phase::Pending).count();
        let mut spare = (running + tolerance.max(1)).saturating_sub(replicas);

        let mut due = Vec::new();
        for alike in pods.chunk_by(|a, b| a.spec == b.spec) {
            let spec = &alike[0].spec;
            let columns = [
                capped(store, autoscaler, spec, |recommendation| &recommendation.lower),
                capped(store, autoscaler, spec, |recommendation| &recommendation.target),
                capped(store, autoscaler, spec, |recommendation| &recommendation.upper),
            ];
            due.extend(alike.iter().filter_map(|pod| Some((update_priority(pod, &columns, now)?, *pod))));
        }
        due.sort_by(|(a, _), (b, _)| b.0.cmp(&a.0).then(b.1.total_cmp(&a.1)));
        for (_, pod) in due {
            let to = sized(store, autoscaler, &pod.spec);
            let changes = changes(pod, &to);
            let can_resize = autoscaler.mode.resizes_in_place()
                && !pod.status.applied.is_empty()
                && !failures.was_refused(pod.uid())
                && to.qos_class() == pod.spec.qos_class();
            let why = "stock's updater finds its requests too far from the target";
            let action = match pod.status.resize {
                Some(_) if can_resize && is_resizing(pod, now) => None,
                None if can_resize => difference(autoscaler, &pod.spec, &to).map(UpdateAction::Resize),
                _ => autoscaler.mode.evicts().then(|| UpdateAction::Evict(why.to_owned())),
            };
            let is_free = pod.status.phase == Phase::Pending;
            if let Some(action) = action
                && (is_free || spare > 0)
                && meets_requirements(autoscaler, &changes)
            {
                spare -= usize::from(!is_free);
                updates.push(Update::new(autoscaler, pod, action, changes));
            }
        }
    }
    updates
}
