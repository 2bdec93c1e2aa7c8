//! Simulates a drain as the scheduler will see it: the node is still there, tainted and emptying.

use holdfast_model::Node;
use holdfast_placement::Trial;
use holdfast_placement::capacity::{EquivalenceGroup, FirstFit, equivalence_groups};
use holdfast_protocol::Settings;

use super::drain_plan::DrainPlan;
use super::unremovable::{BlockingPodReason, UnremovableReason};
use crate::autoscaler::demand::{is_movable, movable_pods, remove_movable_pods};
use crate::autoscaler::taints::closed;
use crate::disruption::{Method, surge};

/// Whether the pods fit in some way. If they do, the trial keeps them there.
pub(super) fn simulate_removal(
    trial: &mut Trial<'_>,
    settings: &Settings,
    first_fit: &mut FirstFit,
    node: &Node,
    drain_plan: &DrainPlan,
) -> Result<(), UnremovableReason> {
    trial.attempt(|trial| {
        let mut to_move = close(trial, settings, node, drain_plan)?;
        first_fit.place(trial, &mut to_move);
        let Some(pod) = to_move.first().map(|equivalent| &equivalent[0]) else { return Ok(()) };
        let prepared = trial.prepare(pod);
        let why = prepared
            .map_or_else(|blocked| blocked.to_string(), |prepared| trial.diagnose(&prepared).to_string());
        Err(BlockingPodReason::NoRoom(why).of(pod))
    })
}

/// Whether the pods fit where the scheduler would put them, whether it takes the smallest first or the largest.
pub(super) fn simulate_removal_with_scores(
    trial: &mut Trial<'_>,
    settings: &Settings,
    first_fit: &FirstFit,
    node: &Node,
    drain_plan: &DrainPlan,
) -> Result<(), UnremovableReason> {
    trial.attempt(|trial| {
        let mut largest_first = close(trial, settings, node, drain_plan)?;
        let mut smallest_first: Vec<EquivalenceGroup> = largest_first.iter().rev().cloned().collect();
        trial.with_rollback(|trial| first_fit.place_as_scheduler(trial, &mut smallest_first));
        first_fit.place_as_scheduler(trial, &mut largest_first);
        let unlucky = smallest_first.iter().chain(&largest_first).next();
        unlucky
            .map_or(Ok(()), |equivalent| Err(BlockingPodReason::DependsOnPlacementOrder.of(&equivalent[0])))
    })
}

/// Taints and empties the node. Returns the pods that then need a node: the replacements of its pods, and pods that
/// the simulation had put there.
fn close(
    trial: &mut Trial<'_>,
    settings: &Settings,
    node: &Node,
    drain_plan: &DrainPlan,
) -> Result<Vec<EquivalenceGroup>, UnremovableReason> {
    let id = trial.put_node(closed(node, &settings.autoscaler));
    // A lost zone has thousands of terminating pods, which stay for as long as their nodes do.
    if !node.is_ready() && movable_pods(trial, node.meta.name()).next().is_none() {
        return Ok(Vec::new());
    }
    let mut to_move = Vec::new();
    for pod in remove_movable_pods(trial, id).into_iter().filter(|pod| is_movable(pod)) {
        match pod.node.as_ref().and(drain_plan.plan_for(&pod)) {
            // With a surge, the new pod must find a node while the old one is still running.
            Some(plan) if plan.method == Method::Surge => {
                trial.place(&pod, id);
                to_move.extend(plan.replacement.as_deref().map(surge::successor));
            }
            Some(plan) => to_move.extend(plan.replacement.clone()),
            None => to_move.extend(pod.node.is_none().then_some(pod)),
        }
    }
    let to_move = equivalence_groups(to_move);
    if !settings.behaviour.autoscaler.checks_for_returning_pods {
        return Ok(to_move);
    }
    for pod in to_move.iter().map(|equivalent| &equivalent[0]) {
        if trial.prepare(pod).is_ok_and(|prepared| trial.fits(&prepared, id)) {
            return Err(BlockingPodReason::WouldReturn.of(pod));
        }
    }
    Ok(to_move)
}
