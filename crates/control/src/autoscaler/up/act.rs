//! Carries a plan out, and tells the pods and the scheduler what came of it.

use std::sync::Arc;

use holdfast_model::Pod;
use holdfast_protocol::AutoscalerEvent;

use super::{ScaleUp, ScaleUpPlan};
use crate::autoscaler::cluster_state::ClusterState;
use crate::autoscaler::inventory::{GroupState, NodeInventory};
use crate::autoscaler::records::{backed_off, emit_cluster_event, emit_event};
use crate::context::LoopContext;
use crate::scale_up_outlook::ScaleUpOutlook;

/// A scan sends no more Events than this about pods that get no node.
const MAX_REFUSALS: usize = 100;

impl ScaleUp {
    pub(crate) fn execute_plan(
        &mut self,
        cluster: &mut ClusterState,
        context: &mut LoopContext,
        inventory: &mut NodeInventory,
        mut plan: ScaleUpPlan,
    ) -> ScaleUpOutlook {
        for (index, group) in inventory.groups.iter_mut().enumerate() {
            let increase = plan.increases.get(&index);
            let is_passed_over = backed_off(cluster.records.of(group.name()), context.now).is_some()
                || group.is_launch_suspended(&context.settings);
            let enforces_minimum =
                group.settings.enforces_min_size && cluster.cloud.outage.is_none() && !is_passed_over;
            let to_minimum = group.cloud.min.saturating_sub(group.size.max(group.cloud.target));
            let at_least = if enforces_minimum { to_minimum } else { 0 };
            let nodes = increase.map_or(0, |increase| increase.nodes).max(at_least);
            let (pods, size) =
                (increase.map(|increase| increase.pods.clone()).unwrap_or_default(), group.size);
            if nodes > 0 && cluster.grow(context, group, nodes) {
                let (name, max) = (group.name(), group.cloud.max);
                let note =
                    format!("pod triggered scale-up: [{{{name} {size}->{} (max: {max})}}]", group.size);
                pods.iter().for_each(|pod| {
                    emit_event(context, AutoscalerEvent::TriggeredScaleUp, pod.reference(), note.clone())
                });
            } else if !pods.is_empty() {
                let name = group.name();
                let why = format!("the cloud has yet to launch the machines that group {name} has asked for");
                plan.refused.push((pods, why));
            }
        }

        let refused =
            plan.refused.iter().flat_map(|(equivalent, why)| equivalent.iter().map(move |pod| (pod, why)));
        let is_news = |(pod, why): &(&Arc<Pod>, &String)| {
            self.pending.contains_key(pod.uid()) && self.no_scale_up_reasons.get(pod.uid()) != Some(why)
        };
        let news: Vec<_> = refused.filter(is_news).take(MAX_REFUSALS).collect();
        if plan.is_at_node_limit && !news.is_empty() {
            let max = context.settings.autoscaler.max_nodes_total;
            let note = format!("Max total nodes in cluster reached: {max}");
            emit_cluster_event(context, AutoscalerEvent::MaxNodesTotalReached, note);
        }
        for (pod, why) in news {
            self.no_scale_up_reasons.insert(pod.uid().clone(), why.clone());
            let note = format!("pod didn't trigger scale-up: {why}");
            emit_event(context, AutoscalerEvent::NotTriggerScaleUp, pod.reference(), note);
        }

        self.awaiting_nodes =
            plan.served.keys().filter(|uid| !self.pending.contains_key(*uid)).cloned().collect();
        let wait = context.settings.preemption_scale_up_wait;
        let too_late =
            plan.served.into_iter().filter(|(_, boot_time)| *boot_time > Some(wait)).map(|(uid, _)| uid);
        let expendable =
            self.pending.values().filter(|pod| pod.priority() < context.settings.autoscaler.expendable_below);
        let can_grow = |group: &&GroupState| {
            let journal = cluster.records.group(group.name());
            group.size < group.cloud.max
                && journal.and_then(|journal| backed_off(journal, context.now)).is_none()
        };
        let growable_groups =
            inventory.groups.iter().filter(can_grow).map(|group| group.name().clone()).collect();
        let mut unserved = plan.unserved;
        unserved.extend(too_late.chain(expendable.map(|pod| pod.uid().clone())));
        let has_groups = !inventory.groups.is_empty();
        ScaleUpOutlook { has_groups, growable_groups, unserved }
    }
}
