//! The room that a Guaranteed pod frees on its node when its limits are lowered, and may need back.
//!
//! Other pods may take it only where nodes can be added. Elsewhere the engine goes on counting the template's size.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{ConditionDetail, Pod, QosClass, Resources};
use holdfast_placement::Engine;

use super::status::StatusBuilder;
use super::vpa_index::{VpaIndex, VpaWithPods};
use crate::context::LoopContext;
use crate::sizing::{CLUSTER_CAN_GROW, can_get_node};
use crate::workload::template::as_created;

/// A group that nears its maximum once may do so every week, and lowering a limit again can cost an eviction.
const FULL_FOR: Duration = Duration::from_secs(8 * 24 * 3600);
const NEAR_MAXIMUM: &str = "NearMaximum";

/// The pods for which the engine is to keep other room than it does.
pub(super) fn changes_of_kept_room(
    engine: &Engine,
    vpas: &VpaIndex<'_>,
) -> Vec<(Arc<Pod>, Option<Resources>)> {
    let mut changes = Vec::new();
    for vpa in vpas.all.iter().filter(|vpa| vpa.older_autoscaler.is_none()) {
        let lends = can_get_node(vpa.autoscaler);
        for pod in guaranteed_pods(vpa) {
            let room = (!lends).then(|| as_created(engine.store(), pod).footprint());
            if engine.kept_room(pod.uid()) != room.as_ref() {
                changes.push((pod.clone(), room));
            }
        }
    }
    changes
}

/// Says in the status whether nodes could be added for the pods, since any replica may answer the webhook.
pub(super) fn report_growth(context: &LoopContext, vpa: &VpaWithPods, draft: &mut StatusBuilder<'_>) {
    let mut nodes = guaranteed_pods(vpa).filter_map(|pod| pod.node.as_ref()).peekable();
    if nodes.peek().is_none() {
        return;
    }
    let mut conditions = vpa.autoscaler.status.conditions.iter();
    let full =
        conditions.find(|stored| stored.kind == CLUSTER_CAN_GROW && stored.detail.reason == NEAR_MAXIMUM);
    let was_lately_full =
        full.and_then(|full| full.since).is_some_and(|since| context.now < since + FULL_FOR);
    let (can_grow, reason, message) = match context
        .scale_up_outlook
        .as_ref()
        .map(|outlook| &outlook.fixed_nodes)
    {
        _ if context.settings.assume_cluster_can_grow => (true, "Assumed", "assume-cluster-can-grow is set"),
        None => (false, "NoAutoscaler", "this process runs no cluster autoscaler"),
        Some(None) => return,
        Some(Some(_)) if was_lately_full => return,
        Some(Some(fixed)) if nodes.any(|node| fixed.contains(node)) => {
            (false, NEAR_MAXIMUM, "a pod's node is in no group, or in one that lately could not have doubled")
        }
        Some(Some(_)) => (true, "BelowMaximum", "the group of each pod's node could double in size"),
    };
    draft.set(CLUSTER_CAN_GROW, Some((can_grow, ConditionDetail::new(reason, message))));
}

fn guaranteed_pods<'a>(vpa: &VpaWithPods<'a>) -> impl Iterator<Item = &'a Arc<Pod>> {
    vpa.pods
        .iter()
        .copied()
        .filter(|pod| pod.is_active_on_node() && pod.spec.qos_class() == QosClass::Guaranteed)
}
