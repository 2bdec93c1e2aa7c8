//! The deaths of the pods that have had one name.

use holdfast_model::{Key, Kind, Meta, Name, Object, Pod};
use holdfast_protocol::evidence::{Call, ObservedEvent};
use holdfast_protocol::{Cause, Certainty, Disruption, Subject};

use super::lifetime::{Lifetime, TERMINATES_WITHIN};
use super::{Inquiry, Traces, circumstances, lineage, partition, survivors, under_way};
use crate::Record;
use crate::callers::{ALREADY_TERMINATING, doubt_if_late, is_by, is_contested};
use crate::programs::KUBELET;
use crate::witness::case::{Case, Ending, PodDeath};
use crate::witness::{SKEW, motives, unknown};

pub(super) fn deaths(inquiry: &Inquiry, key: &Key, traces: Traces) -> Vec<Record> {
    let calls = traces.calls.clone();
    let (lifetimes, of_containers) = partition::lifetimes(inquiry, key, traces);
    let of_pod = |mut lifetime: Lifetime| match lifetime.known.take() {
        Some(known) => Some(inquiry.revise(known, &calls)),
        None => reconstruct(inquiry, key, &lifetime, &calls).filter(|record| !inquiry.was_watched(record)),
    };
    let of_containers = of_containers.into_iter().map(|known| inquiry.revise(known, &[]));
    of_containers.chain(lifetimes.into_iter().filter_map(of_pod)).collect()
}

/// The death of a pod that only Events and calls tell of. `of_name` has the calls for all pods of its name.
fn reconstruct(inquiry: &Inquiry, key: &Key, lifetime: &Lifetime, of_name: &[&Call]) -> Option<Record> {
    let mut calls = lifetime.effective_requests();
    calls.extend(sweep(inquiry, key, lifetime).filter(|_| calls.is_empty()));
    let began = calls.first().map(|call| call.from).or(lifetime.outcome().map(|event| event.at));
    let (ending, at, not_before) = match (began, lifetime.intent()) {
        (Some(at), _) => (Ending::Deleted, at, None),
        (None, Some(intent)) => (Ending::Vanished, intent.at, None),
        (None, None) => (Ending::Vanished, lifetime.gone_by?, lifetime.last_seen()),
    };
    let pod = stand_in(inquiry, key, lifetime);
    if survivors::lived_on(inquiry, &pod, at) || survivors::was_not_running(inquiry, &pod, lifetime, at) {
        return None;
    }
    let (evidence, owners) = (&inquiry.evidence, lineage::owners(inquiry, key, pod.meta.owner.clone()));
    let case = Case::unwatched(pod.clone().into(), ending, at, not_before, evidence);
    let subject = Subject { owners, ..Subject::of(&evidence.store, &case.object) };
    let mut first =
        Disruption { at, subject, attribution: unknown("it is gone, and nothing tells who ended it") };
    first.attribution = case.with_events(&first, evidence);
    match calls.iter().any(|call| is_by(call, &first.attribution.actor)) {
        true => doubt_if_late(&mut first.attribution, calls.iter().copied()),
        false if first.attribution.certainty <= Certainty::Observed && lifetime.was_told_after_stop() => {
            first.attribution.doubt(ALREADY_TERMINATING);
        }
        false => {}
    }

    let mut record = Record { disruption: first, occurrence: String::new(), not_before };
    let (calls, cause) = (record.candidates(calls), record.disruption.attribution.cause);
    record.add_calls(&calls, lifetime.was_running_at(at), is_first_call_its_own(lifetime, &calls, of_name));
    explain_owner(inquiry, &case, cause, &mut record);
    let Disruption { subject, attribution, .. } = &mut record.disruption;
    if calls.is_empty() && attribution.cause == Cause::Unknown {
        *attribution = circumstances::attribution(PodDeath {
            case: &case,
            pod: &pod,
            owners: &subject.owners,
            evidence,
        });
    }
    if let [first, second, ..] = calls[..]
        && second.from < first.to
        && is_contested(&[first], &[second])
    {
        attribution.doubt("two requests were being served at once");
    }
    if lifetime.may_have_been_terminating && lifetime.stopped().is_none() {
        attribution.doubt("its termination may have begun earlier");
    }
    Some(record)
}

/// The first delete of a whole collection that can have taken it.
fn sweep<'a>(inquiry: &'a Inquiry, key: &Key, lifetime: &Lifetime) -> Option<&'a Call> {
    let stopped = lifetime.outcome().map(|event| (event.at, SKEW));
    let (end, lead) = stopped.or(lifetime.calls.first().map(|cleanup| (cleanup.from, TERMINATES_WITHIN)))?;
    let from = (end - lead).max(lifetime.born.unwrap_or_default());
    under_way(inquiry.sweeps(Kind::Pod, key), from, end + SKEW).next()
}

/// A call is matched to a UID by time, which fails when two pods of a name end within the clocks' skew.
fn is_first_call_its_own(lifetime: &Lifetime, calls: &[&Call], of_name: &[&Call]) -> bool {
    calls.first().is_none_or(|first| {
        let nearby = Vec::from_iter(under_way(of_name, first.from - SKEW, first.to + SKEW));
        lifetime.uid.is_empty() || first.pod.is_some() || !is_contested(calls, &nearby)
    })
}

/// A pod with all that its traces tell of it.
fn stand_in(inquiry: &Inquiry, key: &Key, lifetime: &Lifetime) -> Pod {
    let listed = inquiry.evidence.store.pod(key, &lifetime.uid);
    let shown = listed.or_else(|| lifetime.calls.iter().find_map(|call| call.pod.as_ref()));
    let owner = shown.map_or_else(|| lineage::owner_of_pod(inquiry, key), |pod| pod.meta.owner.clone());
    let by_events = || lifetime.events.iter().find_map(|event| node_in(event));
    let by_calls = || lifetime.calls.iter().find_map(|call| call.caller.node());
    let node =
        shown.and_then(|pod| pod.node.clone()).or_else(|| by_events().or_else(by_calls).map(Name::from));
    Pod {
        meta: Meta { uid: lifetime.uid.clone(), owner, created: lifetime.born, ..Meta::named(key.clone()) },
        node,
        ..Pod::default()
    }
}

fn node_in(event: &ObservedEvent) -> Option<&str> {
    match event.reason.as_str() {
        ObservedEvent::SCHEDULED => event.word_after(" to "),
        ObservedEvent::PREEMPTED => event.word_after("on node ").map(|node| node.trim_end_matches(':')),
        _ if event.reporter == KUBELET => Some(event.host.as_str()).filter(|host| !host.is_empty()),
        _ => None,
    }
}

/// A call can show that the owner deleted the pod, where its own Event was lost. `cause` is that without the calls.
pub(super) fn explain_owner(
    inquiry: &Inquiry,
    case: &Case,
    cause: Cause,
    Record { disruption, .. }: &mut Record,
) {
    if let Object::Pod(pod) = &case.object
        && cause != Cause::Owner
    {
        let death = PodDeath { case, pod, owners: &disruption.subject.owners, evidence: &inquiry.evidence };
        disruption.attribution = motives::explained(death, disruption.attribution.clone(), false);
    }
}
