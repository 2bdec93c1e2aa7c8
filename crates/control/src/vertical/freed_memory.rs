//! The memory that a Guaranteed pod frees on its node when its limit is lowered, and needs back after a kill.
//!
//! Other pods may take it only where a node can be added. Elsewhere the scheduler waits for the limit to come back.

use std::time::Duration;

use holdfast_model::vertical::VerticalAutoscaler;
use holdfast_model::{Amount, ConditionDetail, Map, Name, Pod, QosClass, Resource, Store, Time};
use holdfast_placement::NodeInfo;
use holdfast_protocol::Settings;

use super::status::StatusBuilder;
use super::vpa_index::VpaWithPods;
use crate::context::LoopContext;
use crate::sizing::target::sizing_autoscaler;
use crate::sizing::{CLUSTER_CAN_GROW, can_get_node};
use crate::workload::template::as_created;

/// A group that reaches its maximum once may do so every week, and lowering a limit again can cost an eviction.
const FULL_FOR: Duration = Duration::from_secs(8 * 24 * 3600);
const WANTED_FOR: Duration = Duration::from_secs(24 * 3600);

const AT_MAXIMUM: &str = "AtMaximum";

/// The nodes whose freed memory some pod has lately been about to take.
#[derive(Default)]
pub(super) struct WantedNodes {
    until: Map<Name, Time>,
}

impl WantedNodes {
    pub(super) fn insert(&mut self, node: &Name, now: Time) {
        self.until.insert(node.clone(), now + WANTED_FOR);
    }

    pub(super) fn expire(&mut self, now: Time) {
        self.until.retain(|_, until| now < *until);
    }

    pub(super) fn run_any_of(&self, vpa: &VpaWithPods) -> bool {
        let mut nodes = vpa.active_pods().filter_map(|pod| pod.node.as_ref());
        !self.until.is_empty() && nodes.any(|node| self.until.contains_key(node))
    }
}

/// The memory that the node must keep free, because its pods could get it back nowhere else.
fn freed_memory(store: &Store, settings: &Settings, node_info: &NodeInfo) -> Amount {
    if !settings.behaviour.vertical.restores_lowered_limits
        || store.all::<VerticalAutoscaler>().next().is_none()
    {
        return 0;
    }
    let freed_by = |pod: &Pod| {
        let autoscaler = sizing_autoscaler(store, settings, &pod.meta)?;
        let memory = |pod: &Pod| pod.footprint().amount(&Resource::Memory);
        (!can_get_node(autoscaler)).then(|| (memory(&as_created(store, pod)) - memory(pod)).max(0))
    };
    let pods = node_info.pods.iter().map(|pod_info| &*pod_info.pod);
    pods.filter(|pod| pod.is_active_on_node() && is_guaranteed(pod)).filter_map(freed_by).sum()
}

/// Whether a pod that needs this much more on the node would leave less than its `freed_memory`.
pub(crate) fn takes_freed_memory(
    store: &Store,
    settings: &Settings,
    node_info: &NodeInfo,
    needed: impl Fn() -> Amount,
) -> bool {
    let freed = freed_memory(store, settings, node_info);
    freed > 0 && needed() > 0 && node_info.free().amount(&Resource::Memory) - needed() < freed
}

/// Says in the status whether a node could be added for each pod, since any replica may answer the webhook.
pub(super) fn report_growth(context: &LoopContext, vpa: &VpaWithPods, draft: &mut StatusBuilder<'_>) {
    let guaranteed = vpa.active_pods().filter(|pod| is_guaranteed(pod));
    let mut nodes = guaranteed.filter_map(|pod| pod.node.as_ref()).peekable();
    if nodes.peek().is_none() {
        return;
    }
    let mut conditions = vpa.autoscaler.status.conditions.iter();
    let full =
        conditions.find(|stored| stored.kind == CLUSTER_CAN_GROW && stored.detail.reason == AT_MAXIMUM);
    let was_lately_full =
        full.and_then(|full| full.since).is_some_and(|since| context.now < since + FULL_FOR);
    let (can_grow, reason, message) =
        match context.scale_up_outlook.as_ref().map(|outlook| &outlook.fixed_nodes) {
            _ if context.settings.assume_cluster_can_grow => {
                (true, "Assumed", "assume-cluster-can-grow is set")
            }
            None => (false, "NoAutoscaler", "this process runs no cluster autoscaler"),
            Some(None) => return,
            Some(Some(_)) if was_lately_full => return,
            Some(Some(fixed)) if nodes.any(|node| fixed.contains(node)) => {
                (false, AT_MAXIMUM, "a pod's node is in no group, or its group has been at its maximum size")
            }
            Some(Some(_)) => (true, "BelowMaximum", "the group of each pod's node is below its maximum size"),
        };
    draft.set(CLUSTER_CAN_GROW, Some((can_grow, ConditionDetail::new(reason, message))));
}

fn is_guaranteed(pod: &Pod) -> bool {
    pod.spec.qos_class() == QosClass::Guaranteed
}
