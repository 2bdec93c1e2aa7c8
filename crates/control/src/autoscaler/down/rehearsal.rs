//! Tries a drain as the scheduler will see it while it happens: the node is still there, closed and emptying.

use std::sync::Arc;

use holdfast_model::{Node, Pod, Policy, SafeToEvict, Settings};
use holdfast_placement::{Fit, NodeId, Trial};

use super::keep::{Blocker, Keep};
use crate::autoscaler::demand::{is_movable, lives_on, replacement};
use crate::autoscaler::notes::closed;
use crate::autoscaler::seats::{Lot, Seats, lots, seat_by};

/// kube-scheduler scores at least this many of the nodes that fit.
const SCORED_NODES: usize = 100;

/// Whether the pods fit in some way. If they do, the trial keeps them there.
pub(super) fn rehearse(
    trial: &mut Trial<'_>,
    settings: &Settings,
    seats: &mut Seats,
    node: &Node,
) -> Result<(), Keep> {
    trial.attempt(|trial| {
        let mut movers = vacate(trial, settings, node)?;
        seats.seat(trial, &mut movers);
        let Some(pod) = movers.first().map(|lot| &lot[0]) else { return Ok(()) };
        let why = trial
            .prepare(pod)
            .map_or_else(|blocked| blocked.to_string(), |fit| trial.diagnose(&fit).to_string());
        Err(Keep::Pod(pod.meta.key.clone(), Blocker::NoRoom(why)))
    })
}

/// Whether they fit where the scheduler would put them, be it the largest first or the smallest.
pub(super) fn rehearse_with_scores(
    trial: &mut Trial<'_>,
    settings: &Settings,
    seats: &Seats,
    node: &Node,
) -> Result<(), Keep> {
    trial.briefly(|trial| {
        let movers = vacate(trial, settings, node)?;
        for mut order in [movers.iter().rev().cloned().collect(), movers] {
            trial.briefly(|trial| seat_by(trial, &mut order, |trial, fit| best(trial, fit, seats)));
            if let Some(lot) = order.first() {
                return Err(Keep::Pod(lot[0].meta.key.clone(), Blocker::Unlucky));
            }
        }
        Ok(())
    })
}

fn best<'e>(trial: &mut Trial<'e>, fit: &Fit<'e>, seats: &Seats) -> Option<NodeId> {
    let nodes: Vec<NodeId> =
        seats.nodes.iter().copied().filter(|id| trial.fits(fit, *id)).take(SCORED_NODES).collect();
    trial.scores(fit, &nodes).into_iter().zip(&nodes).max().map(|(_, id)| *id)
}

/// Closes the node and takes its pods off it. Returns those that will then look for a node.
fn vacate(trial: &mut Trial<'_>, settings: &Settings, node: &Node) -> Result<Vec<Lot>, Keep> {
    let id = trial.put_node(closed(node, &settings.autoscaler));
    let residents = trial.site(id).residents.iter().filter(|own| !own.pod.mirror && !own.pod.is_daemon());
    let guests: Vec<(bool, Arc<Pod>)> =
        residents.map(|own| (lives_on(own, node.meta.name()), own.pod.clone())).collect();
    guests.iter().for_each(|(_, pod)| trial.remove(pod.uid()));

    let moves = |(lives_here, pod): &(bool, Arc<Pod>)| {
        is_movable(pod) && !(*lives_here && pod.spec.hints.safe_to_evict == Some(SafeToEvict::OnCompletion))
    };
    let successor = |(lives_here, pod): (bool, Arc<Pod>)| {
        if lives_here { replacement(trial.store(), settings, &pod) } else { pod }
    };
    let movers = lots(guests.into_iter().filter(moves).map(successor));
    for pod in movers.iter().map(|lot| &lot[0]).filter(|_| settings.policy == Policy::Holdfast) {
        if trial.prepare(pod).is_ok_and(|fit| trial.fits(&fit, id)) {
            return Err(Keep::Pod(pod.meta.key.clone(), Blocker::WouldReturn));
        }
    }
    Ok(movers)
}
