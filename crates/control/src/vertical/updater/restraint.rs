//! How many pods of a workload can be disrupted just now.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::settings::MILLION;
use holdfast_model::{Kind, Name, Pod, Settings, Store, Strategy, Time, digest};

use super::{Update, was_oom_killed};
use crate::gate::{Allowances, Gate};
use crate::vertical::fleet::Fleet;
use crate::vertical::hold::Hold;

/// In millionths of a workload.
const MOST_TOLERANCE: u32 = 100_000;

/// After a crash. It is more than the kubelet's longest back-off.
const AILING_FOR: Duration = Duration::from_secs(6 * 60);

fn is_holdfast(pod: &Pod) -> bool {
    let is_named = |label| pod.meta.labels.get(label).is_some_and(|name| name == "holdfast");
    let runs_it = |image: &str| {
        image.rsplit('/').next().and_then(|name| name.split([':', '@']).next()) == Some("holdfast")
    };
    is_named("app.kubernetes.io/name")
        || is_named("app")
        || pod.spec.containers.iter().any(|own| runs_it(&own.image))
}

/// A StatefulSet that starts its pods in order brings none back after the first that keeps failing.
fn first_ailing<'a>(fleet: &Fleet<'a>, now: Time) -> Option<(&'a Name, usize)> {
    let set = fleet
        .workload
        .filter(|own| matches!(&own.strategy, Strategy::StatefulSet(set) if !set.parallel))?
        .meta
        .name();
    let is_ailing = |pod: &Pod| {
        !pod.is_ready() || pod.status.crashes.iter().any(|crash| crash.at > Some(now - AILING_FOR))
    };
    Some((set, fleet.pods.iter().filter(|pod| is_ailing(pod)).filter_map(|pod| pod.ordinal_in(set)).min()?))
}

/// Keeps those disruptions that the workload can bear. Until one has gone well, that is one.
pub(crate) fn restrain(
    (store, settings, gate, now): (&Store, &Settings, &Gate, Time),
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
    let is_calm = live.len() == fleet.pods.len() && live.iter().all(|pod| pod.node.is_some());
    let first_ailing = first_ailing(fleet, now);

    // Another pod leads in each round, so that one whose replacement has no room holds up no other.
    let first = digest(&now.millis().to_le_bytes()) as usize % wanted.len().max(1);
    wanted.rotate_left(first);
    wanted.sort_by_key(|update| (update.pod.is_ready(), !update.grows()));
    let (mut kept, mut victims, mut budgets) =
        (Vec::new(), Vec::new(), Allowances::new(gate, settings.policy));
    for update in wanted {
        let pod = &update.pod;
        // A pod that OOM kills keep down serves nobody, and its siblings may be no better off.
        let is_down = !pod.is_ready() && was_oom_killed(pod);
        let can_be_spared = match is_down {
            true => is_calm && kept.is_empty(),
            false => live.len() >= least && spare > 0 && pod.is_ready(),
        };
        let hold = if replicas < least {
            Hold::TooFewReplicas(least)
        } else if is_holdfast(pod) && ready <= usize::from(pod.is_ready()) {
            Hold::LastOfHoldfast
        } else if pod.meta.is_owned_by(Kind::Job) && !is_down {
            Hold::Job
        } else if first_ailing.is_some_and(|(set, ordinal)| pod.ordinal_in(set) > Some(ordinal)) {
            Hold::Unready
        } else if !can_be_spared {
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
