//! The room that a Guaranteed pod frees on its node when its limits are lowered, and may need back.
//!
//! The engine goes on counting the template's size, because a group below its maximum may still get no machine. Other
//! pods may take the room only under `assume-cluster-can-grow`.

use std::sync::Arc;

use holdfast_model::vertical::{SIZED, UpdateMode};
use holdfast_model::{ConditionDetail, Map, Pod, QosClass, Resources, Uid};
use holdfast_placement::Engine;

use super::status::StatusBuilder;
use super::vpa_index::{VpaIndex, VpaWithPods};
use crate::context::LoopContext;
use crate::sizing::{CLUSTER_CAN_GROW, can_get_node};
use crate::workload::template::as_created;

/// The room that the engine is to begin to keep, and `None` for each pod whose room it is to release.
///
/// A pod's room is fixed when this process first sees it, so a later edit of its template does not count.
pub(super) fn changes_of_kept_room(engine: &Engine, vpas: &VpaIndex<'_>) -> Vec<(Uid, Option<Resources>)> {
    let keeps =
        |vpa: &&VpaWithPods<'_>| vpa.autoscaler.mode != UpdateMode::Off && !can_get_node(vpa.autoscaler);
    let pods: Map<&Uid, &Arc<Pod>> =
        vpas.all.iter().filter(keeps).flat_map(guaranteed_pods).map(|pod| (pod.uid(), pod)).collect();
    let released = engine.pods_with_kept_room().filter(|uid| !pods.contains_key(uid));
    let mut changes: Vec<_> = released.map(|uid| (uid.clone(), None)).collect();
    let mut free_by_node = Map::default();
    for pod in pods.into_values().filter(|pod| engine.kept_room(pod.uid()).is_none()) {
        let Some((node, _)) = engine.pod_info(pod.uid()) else { continue };
        let (footprint, template) = (pod.footprint(), as_created(engine.store(), pod).footprint());

        // Room that was lent before is not taken back, since pods would be preempted for it.
        let free: &mut Resources =
            free_by_node.entry(node).or_insert_with(|| engine.node_info(node).free().clone());
        let room = Resources::from_iter(SIZED.map(|resource| {
            let available = footprint.amount(&resource) + free.amount(&resource).max(0);
            let amount = template.amount(&resource).min(available);
            (resource, amount)
        }));
        free.subtract(&room.clone().excess_over(&footprint));
        changes.push((pod.uid().clone(), Some(room)));
    }
    changes
}

/// Whether less than its template's size is kept for one of the pods, as when its room was lent before.
pub(super) fn lacks_kept_room(engine: &Engine, vpa: &VpaWithPods) -> bool {
    guaranteed_pods(vpa).any(|pod| {
        engine.kept_room(pod.uid()).is_some_and(|kept| {
            let template = as_created(engine.store(), pod).footprint();
            SIZED.iter().any(|resource| kept.amount(resource) < template.amount(resource))
        })
    })
}

/// Copies `assume-cluster-can-grow` into the status, since any replica may answer the webhook.
pub(super) fn report_growth(context: &LoopContext, vpa: &VpaWithPods, draft: &mut StatusBuilder<'_>) {
    if !context.settings.assume_cluster_can_grow {
        draft.set(CLUSTER_CAN_GROW, None);
    } else if guaranteed_pods(vpa).next().is_some() {
        let detail = ConditionDetail::new("Assumed", "assume-cluster-can-grow is set");
        draft.set(CLUSTER_CAN_GROW, Some((true, detail)));
    }
}

fn guaranteed_pods<'a>(vpa: &VpaWithPods<'a>) -> impl Iterator<Item = &'a Arc<Pod>> {
    let mut is_guaranteed = false;
    vpa.pods.iter().zip(&vpa.is_like_previous).filter_map(move |(pod, is_like_previous)| {
        if !is_like_previous {
            is_guaranteed = pod.is_active_on_node() && pod.spec.qos_class() == QosClass::Guaranteed;
        }
        is_guaranteed.then_some(*pod)
    })
}
