//! How many pods of a workload can be disrupted just now, and whether their replacements have room.

use std::sync::Arc;

use holdfast_model::settings::MILLION;
use holdfast_model::{Kind, Pod, PodSpec, Settings, Store};
use holdfast_placement::{NodeId, Trial};

use super::{Update, was_oom_killed};
use crate::gate::{Allowances, Gate};
use crate::vertical::fleet::Fleet;
use crate::vertical::hold::Hold;

/// In millionths of a workload.
const MOST_TOLERANCE: u32 = 100_000;

fn is_holdfast(pod: &Pod) -> bool {
    let is_named = |label| pod.meta.labels.get(label).is_some_and(|name| name == "holdfast");
    let runs_it = |image: &str| {
        image.rsplit('/').next().and_then(|name| name.split([':', '@']).next()) == Some("holdfast")
    };
    is_named("app.kubernetes.io/name")
        || is_named("app")
        || pod.spec.containers.iter().any(|own| runs_it(&own.image))
}

/// Keeps those disruptions that the workload can bear. Until one has gone well, that is one.
pub(crate) fn restrain(
    (store, settings, gate): (&Store, &Settings, &Gate),
    fleet: &Fleet<'_>,
    is_proven: bool,
    mut wanted: Vec<Update>,
    holds: &mut Vec<Hold>,
) -> Vec<Update> {
    let live: Vec<&Arc<Pod>> = fleet.active_pods().filter(|pod| !gate.is_condemned(pod.uid())).collect();
    let (replicas, ready) =
        (fleet.wanted().max(live.len()), live.iter().filter(|pod| pod.is_ready()).count());
    let least = fleet.autoscaler.min_replicas.unwrap_or(settings.min_replicas) as usize;
    let share = if is_proven { settings.eviction_tolerance.min(MOST_TOLERANCE) } else { 0 };
    let mut spare = (ready + (replicas * share as usize / MILLION as usize).max(1)).saturating_sub(replicas);
    let is_whole =
        live.len() == fleet.pods.len() && live.len() >= replicas && live.iter().all(|pod| pod.node.is_some());

    wanted.sort_by_key(|update| (update.pod.is_ready(), !update.grows()));
    let (mut kept, mut victims, mut budgets) =
        (Vec::new(), Vec::new(), Allowances::new(gate, settings.policy));
    for update in wanted {
        let pod = &update.pod;
        // A pod that OOM kills keep down serves nobody, and its siblings may be no better off.
        let is_down = !pod.is_ready() && was_oom_killed(pod);
        let hold = if replicas < least {
            Hold::TooFewReplicas(least)
        } else if is_holdfast(pod) && ready <= usize::from(pod.is_ready()) {
            Hold::LastOfHoldfast
        } else if pod.meta.is_owned_by(Kind::Job) && !is_down {
            Hold::Job
        } else if live.len() < least
            || if is_down { !is_whole || !kept.is_empty() } else { spare == 0 || !pod.is_ready() }
        {
            if kept.is_empty() { Hold::Unready } else { break }
        } else {
            victims.push(pod.clone());
            match budgets.overdrafts(store, &victims).pop().filter(|broken| !broken.is_empty()) {
                Some(broken) => {
                    victims.pop();
                    Hold::Budgets(broken)
                }
                None => {
                    spare = spare.saturating_sub(1);
                    kept.push(update);
                    continue;
                }
            }
        };
        holds.push(hold);
    }
    kept
}

/// Whether a replacement will find a node without preempting, wherever the scheduler puts the others.
///
/// Each of `under_way` replacements, and each pending pod that can go first, may take one of its nodes.
/// `Ok(false)` says that it has to wait for the replacements.
pub(crate) fn has_room(
    trial: &mut Trial<'_>,
    pod: &Pod,
    spec: &Arc<PodSpec>,
    under_way: usize,
    pending: &[Arc<Pod>],
) -> Result<bool, Hold> {
    let replacement = Arc::new(Pod { meta: pod.meta.clone(), spec: spec.clone(), ..Pod::default() });
    let template_node = trial.store().owner_of(&pod.meta).and_then(|owner| owner.template.node.clone());
    trial.without([pod.uid()], |trial| {
        let fit = trial.prepare(&replacement).map_err(|blocked| Hold::Placement(blocked.to_string()))?;
        let is_open = |id: &NodeId| {
            template_node.as_ref().is_none_or(|only| trial.site(*id).name == *only) && trial.fits(&fit, *id)
        };
        let nodes: Vec<NodeId> =
            trial.node_ids().iter().copied().filter(is_open).take(under_way + pending.len() + 1).collect();
        if nodes.is_empty() {
            return Err(Hold::Placement(trial.diagnose(&fit).to_string()));
        }
        let mut rivals = 0;
        // The old pod's room comes free only after its grace period, so priority is no protection.
        for rival in pending {
            if nodes.len() > under_way + pending.len() {
                break;
            }
            rivals += usize::from(
                trial.prepare(rival).is_ok_and(|fit| nodes.iter().any(|id| trial.fits(&fit, *id))),
            );
            if rivals >= nodes.len() {
                return Err(Hold::Placement(format!("pending pod {} could take its room", rival.meta.key)));
            }
        }
        Ok(nodes.len() > rivals + under_way)
    })
}
