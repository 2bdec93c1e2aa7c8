//! Simulates the cluster as it is about to be: nodes under removal are tainted, and the pods that need a node are
//! placed wherever they fit.

use std::sync::Arc;

use holdfast_model::{Key, Name, Node, Pod, Store, Time, well_known};
use holdfast_placement::capacity::{EquivalenceGroup, FirstFit, equivalence_groups};
use holdfast_placement::{Engine, NodeId, Trial};
use holdfast_protocol::Settings;

use super::stock;
use super::taints::{closed, reopened};
use crate::disruption::quota::Quotas;
use crate::disruption::replacement;
use crate::gate::check_pause;
use crate::view::OVERDUE_AFTER;
use crate::wake_up::WakeUp;

pub(super) fn overdue_at(pod: &Pod) -> Option<Time> {
    pod.meta.deletion.map(|deletion| deletion.due + OVERDUE_AFTER)
}

/// Whether the pod must be evicted before its node can be removed.
pub(super) fn is_movable(pod: &Pod) -> bool {
    pod.is_active() && !pod.goes_with_its_node()
}

/// The pods that must be evicted before the node can be removed.
pub(super) fn movable_pods<'e>(
    engine: &'e Engine,
    node: &str,
) -> impl Iterator<Item = &'e Arc<Pod>> + use<'e> {
    engine.pods_on(node).iter().map(|pod_info| &pod_info.pod).filter(|pod| is_movable(pod))
}

fn replacement_of(store: &Store, settings: &Settings, pod: &Pod) -> Arc<Pod> {
    if !settings.behaviour.autoscaler.assesses_disruptions {
        return stock::replacement(pod);
    }
    Arc::new(replacement::sized(store, settings, &Quotas::of(store, pod.meta.namespace()), pod))
}

/// What is left once pending and displaced pods have been placed on the existing nodes.
pub(super) struct Demand {
    /// The nodes that stay, in the order in which they are filled.
    pub(super) first_fit: FirstFit,
    /// The pending pods, and the replacements of those on nodes under removal, that fit on none of them.
    pub(super) unplaced: Vec<EquivalenceGroup>,
    /// The nodes that turn out to be needed after all, each with a pod that needs it.
    pub(super) needed_again: Vec<(Name, Key)>,
}

/// A node that is being removed, by us or by the cloud.
pub(super) struct DeletingNode {
    pub(super) node: Arc<Node>,
    /// We are emptying it, so its pods will soon need other nodes.
    pub(super) is_drained: bool,
    pub(super) is_revocable: bool,
}

impl Demand {
    pub(super) fn settle<'a>(
        trial: &mut Trial<'_>,
        (now, wake_up): (Time, &mut WakeUp),
        settings: &Settings,
        pending: impl Iterator<Item = &'a Arc<Pod>>,
        deleting_nodes: &[DeletingNode],
        seed: u64,
    ) -> Self {
        let pending: Vec<&Arc<Pod>> =
            pending.filter(|pod| pod.priority() >= settings.autoscaler.expendable_below).collect();
        let can_preempt = !settings.behaviour.autoscaler.predicts_preemption
            || (check_pause(trial.store()).is_ok()
                && pending.iter().all(|pod| pod.spec.may_preempt != Some(false)));
        remove_yielding_pods(trial, now, wake_up, settings, can_preempt);
        let close = |deleting: &DeletingNode| trial.put_node(closed(&deleting.node, &settings.autoscaler));
        let closed_ids: Vec<NodeId> = deleting_nodes.iter().map(close).collect();
        let displaced: Vec<_> = closed_ids.iter().map(|id| remove_movable_pods(trial, *id)).collect();

        let mut to_place = Vec::new();
        for pod in pending {
            let nominated = pod.scheduling.nominated_node.as_ref().and_then(|name| trial.node_id(name));
            match nominated.filter(|id| !closed_ids.contains(id)) {
                _ if trial.pod_info(pod.uid()).is_some() => {}
                Some(node) => trial.place(pod, node),
                None => to_place.push(pod.clone()),
            }
        }
        let (first_fit, unplaced) = (schedulable_nodes(trial, &closed_ids), equivalence_groups(to_place));
        let mut demand = Self { first_fit, unplaced, needed_again: Vec::new() };
        demand.first_fit.place(trial, &mut demand.unplaced);
        demand.unplaced.retain(|equivalent| !equivalent[0].is_daemon());

        let drained = deleting_nodes.iter().zip(displaced).filter(|(deleting, _)| deleting.is_drained);
        for (DeletingNode { node, is_revocable, .. }, mut pods) in drained {
            pods.retain(|pod| pod.is_active_on_node());
            let coming_back = pods.iter().filter(|pod| pod.meta.owner.is_some() && pod.release.is_none());
            let mut to_move =
                equivalence_groups(coming_back.map(|pod| replacement_of(trial.store(), settings, pod)));
            let reopen = |trial: &mut Trial<'_>| {
                let id = trial.put_node(reopened(node, &settings.autoscaler));
                pods.iter().for_each(|pod| trial.place(pod, id));
                id
            };
            // It is better to keep a node than to remove it and add another.
            let needed_by = trial.with_rollback(|trial| demand.needed_by(trial, reopen));
            if settings.behaviour.autoscaler.counts_displaced_pods {
                stock::deal(trial, seed, &demand.first_fit, node.meta.name(), &mut to_move);
            } else {
                demand.first_fit.place_as_scheduler(trial, &mut to_move);
            }
            let needed_by = if node.is_ready() { needed_by } else { None };
            match needed_by.or(to_move.first().map(|equivalent| equivalent[0].meta.key.clone())) {
                Some(pod) if *is_revocable => {
                    demand.needed_again.push((node.meta.name().clone(), pod));
                    FirstFit::new(vec![reopen(trial)]).place(trial, &mut demand.unplaced);
                }
                _ => demand.unplaced.extend(to_move),
            }
        }
        demand
    }

    /// An unplaced pod that would fit on the node that `open` adds to the trial.
    fn needed_by<'e>(&self, trial: &mut Trial<'e>, open: impl Fn(&mut Trial<'e>) -> NodeId) -> Option<Key> {
        let (id, mut heads) = (open(trial), self.unplaced.iter().map(|equivalent| &equivalent[0]));
        let fitting = heads.find(|pod| trial.prepare(pod).is_ok_and(|prepared| trial.fits(&prepared, id)))?;
        Some(fitting.meta.key.clone())
    }
}

/// Removes from a node all pods but its DaemonSet and mirror pods, and returns them.
pub(super) fn remove_movable_pods(trial: &mut Trial<'_>, node: NodeId) -> Vec<Arc<Pod>> {
    let pods = trial.node_info(node).pods.iter().map(|pod_info| &pod_info.pod);
    let pods: Vec<Arc<Pod>> = pods.filter(|pod| !pod.goes_with_its_node()).cloned().collect();
    pods.iter().for_each(|pod| trial.remove(pod.uid()));
    pods
}

/// The Ready nodes that stay. Unneeded nodes come last, as they do for the scheduler.
fn schedulable_nodes(trial: &Trial<'_>, closed: &[NodeId]) -> FirstFit {
    let node = |id: &NodeId| trial.node_info(*id).node.as_ref();
    let is_open = |id: &NodeId| !closed.contains(id) && node(id).is_some_and(|node| node.is_ready());
    let mut open: Vec<NodeId> = trial.node_ids().iter().copied().filter(is_open).collect();
    open.sort_by_key(|id| node(id).is_some_and(|node| node.has_taint(well_known::DELETION_CANDIDATE)));
    FirstFit::new(open)
}

/// Removes the pods whose room counts as free: expendable pods, and terminating pods that the scheduler would wait
/// for.
fn remove_yielding_pods(
    trial: &mut Trial<'_>,
    now: Time,
    wake_up: &mut WakeUp,
    settings: &Settings,
    can_preempt: bool,
) {
    let mut gives_way = |pod: &Pod| {
        let is_stopping = overdue_at(pod).is_some_and(|at| !wake_up.has_come(now, at));
        let is_due = pod.meta.deletion.is_some_and(|deletion| deletion.due <= now + settings.preemption_wait);
        let is_awaited = is_stopping && is_due && settings.behaviour.autoscaler.predicts_preemption;
        !pod.goes_with_its_node()
            && (is_awaited || (can_preempt && pod.priority() < settings.autoscaler.expendable_below))
    };
    let has_expendable = trial.has_pods_below(settings.autoscaler.expendable_below);
    let node_infos = trial.node_ids().iter().map(|id| trial.node_info(*id));
    let affected = node_infos.filter(|node_info| has_expendable || !node_info.is_settled());
    let pods = affected.flat_map(|node_info| &node_info.pods).map(|pod_info| &pod_info.pod);
    let pods: Vec<Arc<Pod>> = pods.filter(|pod| gives_way(pod)).cloned().collect();
    pods.iter().for_each(|pod| trial.remove(pod.uid()));
}
