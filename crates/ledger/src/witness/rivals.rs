//! Doubts an account where someone else may have begun the termination first.
//!
//! A pod that is already terminating can still be marked, evicted and told of in an Event.

use std::time::Duration;

use holdfast_model::{ConditionDetail, Kind, Set, well_known};
use holdfast_protocol::evidence::ObservedEvent;
use holdfast_protocol::{Attribution, Cause, Certainty, Event};

use super::case::{Ending, PodDeath};
use super::evidence::Evidence;
use super::hindsight::lifetime::proof_in;
use super::{SKEW, nodes, owners};
use crate::callers::{ALREADY_TERMINATING, HELD_UP};
use crate::programs::{KUBELET, Proof};

/// Nobody deletes a pod by hand because of a drain that is younger than this.
const HELD_UP_AFTER: Duration = Duration::from_secs(30);

/// Only a list leaves that open. A watch shows which came first.
pub(super) fn was_marked_after_delete(PodDeath { case, pod, .. }: PodDeath, mark: &ConditionDetail) -> bool {
    // The API server stamps both the delete and its own mark.
    let skew = if mark.reason == well_known::EVICTION_BY_API { Duration::ZERO } else { SKEW };
    !case.visibility.saw_every_version() && pod.status.disruption_since > Some(case.at + skew)
}

/// Why the Event that `told` rests on may be of an eviction that came second, if it may.
pub(super) fn doubt_of_eviction(death: PodDeath, told: &Attribution) -> Option<&'static str> {
    let is_claim = |event: &&ObservedEvent| {
        event.reason != ObservedEvent::KILLING
            && proof_in(event).is_some_and(|proof| proof != Proof::Context)
            && death.is_meant_by(event)
    };
    let (requests, claims): (Vec<_>, Vec<_>) = death
        .all_events()
        .filter(is_claim)
        .partition(|event| event.reason == ObservedEvent::EVICTION_REQUESTED);
    if claims.first()?.at > death.case.at + SKEW {
        return Some(ALREADY_TERMINATING);
    }
    let deletes = [ObservedEvent::OWNER_DELETED, ObservedEvent::PREEMPTED, ObservedEvent::TAINT_EVICTION];
    let evictions = claims
        .iter()
        .filter(|event| death.case.at - SKEW <= event.at && !deletes.contains(&event.reason.as_str()));
    let programs: Set<_> = evictions.map(|event| &event.reporter).collect();
    // The webhook tells of every eviction but holdfast's own.
    let is_by_other = told.certainty == Certainty::Decided
        && requests.iter().any(|event| death.case.coincides_with(event.at));
    (programs.len() > 1 || is_by_other).then_some("someone else evicted it too, and may have been first")
}

/// A drain asks again and again for a pod that a budget keeps, and is granted its eviction as soon as someone has
/// deleted it. `by_mark` is how sure the pod itself makes its account.
pub(super) fn doubt_if_held_up(death: PodDeath, by_mark: Certainty, attribution: &mut Attribution) {
    let PodDeath { case, pod, evidence: Evidence { store, .. }, .. } = death;
    let has_no_budget = || {
        store.objects(Kind::PodDisruptionBudget).len() > 0
            && store.pod(&pod.meta.key, pod.uid()).is_some_and(|pod| store.budgets_of(pod).next().is_none())
    };
    let is_eviction = matches!(attribution.cause, Cause::Eviction | Cause::ScaleDown | Cause::Cloud);
    let may_be_second = by_mark > Certainty::Observed
        || (!case.visibility.saw_every_version() && pod.status.disruption_since >= Some(case.at));
    if is_eviction
        && may_be_second
        && attribution.certainty == Certainty::Observed
        && !has_no_budget()
        && nodes::drain_began(death).is_some_and(|began| began + HELD_UP_AFTER < case.at)
    {
        attribution.doubt(HELD_UP);
    }
}

/// `by_mark` is the cause that the pod itself shows, before the Events.
pub(super) fn doubt_if_contested(death: PodDeath, by_mark: Cause, attribution: &mut Attribution) {
    let is_by_owner = || owners::was_unwanted(death) || owners::delete_event(death).is_some();
    let is_told = |reason| death.last_event(reason).is_some_and(|event| death.case.coincides_with(event.at));
    // holdfast deletes only the version that it has marked, and tells of it afterwards.
    let is_confirmed = |reason| {
        let event = death.last_event(reason).filter(|event| !event.message.ends_with(Event::REPLY_LOST));
        attribution.certainty == Certainty::Decided && event.is_some()
    };
    let rival = match attribution.cause {
        _ if attribution.certainty > Certainty::Observed => None,
        // A kubelet evicts terminating pods too. It writes over their mark, whose time stays that of the first.
        _ if attribution.actor == KUBELET => {
            let is_deleted = death.case.ending == Ending::Deleted && death.pod.status.disruption.is_some();
            (is_deleted && !death.case.visibility.saw_every_version()).then_some("someone else")
        }
        // A mark and its delete are two requests, and an owner's delete can come between them.
        Cause::Preemption if !is_confirmed(ObservedEvent::PREEMPTED) => is_by_owner().then_some("its owner"),
        Cause::Taint if !is_confirmed(ObservedEvent::TAINT_EVICTION) => is_by_owner().then_some("its owner"),
        _ if attribution.certainty == Certainty::Decided => None,
        // The Eviction API writes over any other mark.
        _ if by_mark == Cause::Eviction && !death.case.visibility.saw_every_version() => {
            let is_by_other =
                [ObservedEvent::PREEMPTED, ObservedEvent::TAINT_EVICTION].into_iter().any(is_told);
            (is_by_owner() || is_by_other).then_some("someone else")
        }
        _ => None,
    };
    if let Some(rival) = rival {
        attribution.doubt(&format!("{rival} wanted it gone too, and may have deleted it first"));
    }
}
