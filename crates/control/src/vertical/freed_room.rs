//! The room that a Guaranteed pod frees on its node when its limits are lowered, and may need back.
//!
//! Other pods may take it only where nodes can be added. Elsewhere the engine goes on counting the template's size.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::vertical::{SIZED, UpdateMode, VerticalAutoscaler, VerticalCondition};
use holdfast_model::{ConditionDetail, Map, Pod, QosClass, Resources, Uid};
use holdfast_placement::Engine;

use super::status::StatusBuilder;
use super::vpa_index::{VpaIndex, VpaWithPods};
use crate::context::LoopContext;
use crate::sizing::{CLUSTER_CAN_GROW, can_get_node};
use crate::workload::template::as_created;

/// A group that nears its maximum once may do so every week, and lowering a limit again can cost an eviction.
const FULL_FOR: Duration = Duration::from_secs(8 * 24 * 3600);
const NEAR_MAXIMUM: &str = "NearMaximum";
const WAS_NEAR_MAXIMUM: &str = "WasNearMaximum";

/// The room that the engine is to begin to keep, and `None` for each pod whose room it is to release.
///
/// A pod's room is fixed when it is first seen, before its limits are lowered, so no later edit of its template counts.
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
        let (store, mut room) = (engine.store(), pod.footprint());

        // Room that was lent before is not taken back, since pods would be preempted for it.
        let free: &mut Resources =
            free_by_node.entry(node).or_insert_with(|| engine.node_info(node).free().clone());
        let freed = as_created(store, pod).footprint().excess_over(&room);
        let kept = SIZED.map(|resource| {
            let amount = freed.amount(&resource).min(free.amount(&resource)).max(0);
            (resource, amount)
        });
        let kept = Resources::from_iter(kept);
        free.subtract(&kept);
        room.add(&kept);
        changes.push((pod.uid().clone(), Some(room)));
    }
    changes
}

/// Whether the autoscaler may have lent room that a new node will not always make up for.
pub(super) fn has_stopped_lending(autoscaler: &VerticalAutoscaler) -> bool {
    stored_growth(autoscaler)
        .is_some_and(|stored| [NEAR_MAXIMUM, WAS_NEAR_MAXIMUM].contains(&stored.detail.reason.as_str()))
}

fn stored_growth(autoscaler: &VerticalAutoscaler) -> Option<&VerticalCondition> {
    autoscaler.status.conditions.iter().find(|stored| stored.kind == CLUSTER_CAN_GROW)
}

/// Says in the status whether nodes could be added for the pods, since any replica may answer the webhook.
pub(super) fn report_growth(context: &LoopContext, vpa: &VpaWithPods, draft: &mut StatusBuilder<'_>) {
    let mut nodes = guaranteed_pods(vpa).filter_map(|pod| pod.node.as_ref()).peekable();
    if nodes.peek().is_none() {
        return;
    }
    let stored = stored_growth(vpa.autoscaler);
    let has_reason = |reason: &str| stored.filter(|stored| stored.detail.reason == reason);
    let has_just_eased = has_reason(NEAR_MAXIMUM).is_some();
    let eased_at = has_reason(WAS_NEAR_MAXIMUM).and_then(|stored| stored.since);
    let was_lately_full = has_just_eased || eased_at.is_some_and(|at| context.now < at + FULL_FOR);
    let (can_grow, reason, message) =
        match context.scale_up_outlook.as_ref().map(|outlook| &outlook.fixed_nodes) {
            _ if context.settings.assume_cluster_can_grow => {
                (true, "Assumed", "assume-cluster-can-grow is set")
            }
            None => (false, "NoAutoscaler", "this process runs no cluster autoscaler"),
            Some(None) => return,

            Some(Some(fixed)) if nodes.any(|node| fixed.contains(node)) => {
                (false, NEAR_MAXIMUM, "a pod's node is in no group, or in one that could not double")
            }
            Some(Some(_)) if was_lately_full => {
                (false, WAS_NEAR_MAXIMUM, "in the last 8 days, a pod's group could not have doubled")
            }
            Some(Some(_)) => (true, "BelowMaximum", "the group of each pod's node could double in size"),
        };
    draft.set(CLUSTER_CAN_GROW, Some((can_grow, ConditionDetail::new(reason, message))));
    if has_just_eased && reason == WAS_NEAR_MAXIMUM {
        draft.restamp(CLUSTER_CAN_GROW);
    }
}

fn guaranteed_pods<'a>(vpa: &VpaWithPods<'a>) -> impl Iterator<Item = &'a Arc<Pod>> {
    vpa.pods
        .iter()
        .copied()
        .filter(|pod| pod.is_active_on_node() && pod.spec.qos_class() == QosClass::Guaranteed)
}
