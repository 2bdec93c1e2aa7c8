//! Which of a workload's disruptions can go ahead just now.

use holdfast_model::autoscaler::SafeToEvict;
use holdfast_model::{Pod, Uid, digest};
use holdfast_protocol::settings::MILLION;

use super::{Disruption, Update, UpdateAction, was_oom_killed};
use crate::context::LoopContext;
use crate::disruption::{Assessor, Consent, MAX_BATCH};
use crate::sizing::hold::UpdateHold;
use crate::vertical::vpa_index::VpaWithPods;
use crate::workload::objection::Objection;

fn is_holdfast(pod: &Pod) -> bool {
    let is_named = |label| pod.meta.labels.get(label).is_some_and(|name| name == "holdfast");
    let runs_it = |image: &str| {
        image.rsplit('/').next().and_then(|name| name.split([':', '@']).next()) == Some("holdfast")
    };
    is_named("app.kubernetes.io/name")
        || is_named("app")
        || pod.spec.containers.iter().any(|container| runs_it(&container.image))
}

/// Keeps the disruptions that the workload can bear: one at a time, until a replacement has been verified.
/// Also returns the released pods that are kept, or only wait for their successors.
pub(crate) fn restrict(
    context: &LoopContext,
    vpa: &VpaWithPods<'_>,
    is_verified: bool,
    mut wanted: Vec<Update>,
    holds: &mut Vec<UpdateHold>,
) -> (Vec<Disruption>, Vec<Uid>) {
    let (now, settings) = (context.now, &context.settings);
    let mut assessor = Assessor::new(now, settings, context.view.store(), &context.gate, &context.writes);
    let live = vpa.active_pods().filter(|pod| pod.release.is_none()).count();
    let ready = vpa.active_pods().filter(|pod| pod.is_ready()).count();
    let least = vpa.autoscaler.min_replicas.unwrap_or(settings.min_replicas) as usize;
    let batch = if is_verified { settings.eviction_tolerance.min(MAX_BATCH) } else { 0 };
    // Another pod leads in each round, so that one whose replacement has no room holds up no other.
    let first = digest(&now.millis().to_le_bytes()) as usize % wanted.len().max(1);
    wanted.rotate_left(first);
    wanted.sort_by_key(|update| (update.pod.is_ready(), !update.is_starved, !update.grows()));

    let mut assess = |update: Update| {
        let pod = &update.pod;
        let is_down = !pod.is_ready() && was_oom_killed(pod);
        let is_undersized = update.is_undersized();
        // A DaemonSet's replacement finds a hostPath as it was.
        let hints = &pod.spec.hints;
        let at_risk = if pod.is_daemon() { &hints.empty_dir } else { &hints.local_volume };
        if update.is_eviction()
            && hints.safe_to_evict != Some(SafeToEvict::Yes)
            && let Some(volume) = at_risk
        {
            return Err(UpdateHold::objection(Objection::LocalData(volume.clone()), pod));
        } else if !is_undersized && vpa.wanted().max(live) < least {
            return Err(UpdateHold::TooFewReplicas(least));
        } else if is_holdfast(pod) && ready <= usize::from(pod.is_ready()) {
            return Err(UpdateHold::LastOfHoldfast);
        } else if !is_down && (!pod.is_ready() || (!is_undersized && live < least)) {
            return Err(UpdateHold::ReplicasNotReady);
        }
        let consent =
            (least <= 1).then_some(Consent::MinReplicas).or(update.is_starved.then_some(Consent::Starved));
        // A starved pod that is down would only be killed again while it waited, so all such pods go at once.
        let batch = if update.is_starved && is_down { MILLION } else { batch };
        let plan = match update.action {
            UpdateAction::Evict(_) => assessor.assess(pod, consent.clone()),
            _ => assessor.assess_restart(pod, consent.clone()),
        };
        let hold = |objection| UpdateHold::objection(objection, pod);
        let plan = plan.map_err(hold)?;
        let turn = if update.is_rescue() {
            assessor.check_replicas(pod, batch)
        } else {
            assessor.take_turn(pod, batch)
        };
        turn.map_err(hold)?;
        Ok(Disruption { consent: assessor.consent_to_gap(pod, consent), update, plan, batch })
    };
    let (mut kept, mut released) = (Vec::new(), Vec::new());
    for update in wanted {
        let pod = update.pod.clone();
        let verdict = assess(update);
        if pod.release.is_some() && matches!(verdict, Ok(_) | Err(UpdateHold::ReplicasNotReady)) {
            released.push(pod.uid().clone());
        }
        match verdict {
            Ok(disruption) => kept.push(disruption),
            Err(UpdateHold::ReplicasNotReady) if !kept.is_empty() => break,
            Err(hold) => holds.push(hold),
        }
    }
    (kept, released)
}
