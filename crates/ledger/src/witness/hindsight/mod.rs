//! Works out the deaths after the fact, from any mix of a ledger, the objects of a cluster, and logs.
//!
//! The traces of each name are first parted into the lifetimes of the objects that have had it. Each death then gets
//! the case that a witness would have opened, and is attributed in the same way.

mod circumstances;
pub(super) mod lifetime;
mod lineage;
mod machines;
mod nodes;
mod partition;
mod pods;
mod survivors;

use std::ops::RangeInclusive;
use std::time::Duration;

use holdfast_model::{Change, Key, Kind, Map, Object, Owner, Set, Store, Time, Uid};
use holdfast_protocol::evidence::{Call, ObservedEvent};
use holdfast_protocol::{Cause, Disruption};

use super::case::{Case, Ending};
use super::evidence::Evidence;
use super::owners::named_in;
use super::visibility::Visibility;
use super::{SKEW, Witness};
use crate::callers::{has_late_call, is_settled};
use crate::logs::Logs;
use crate::{Record, Target};

/// The API server gives a request up after this long.
const LONGEST_REQUEST: Duration = Duration::from_secs(60);

/// The objects of a cluster at one time.
#[derive(Clone, Copy)]
pub struct Listing<'a> {
    pub at: Time,
    pub store: &'a Store,
    /// It was made after the Events were read, and has all the pods in question. One that it lacks is gone.
    pub is_complete: bool,
    /// The pods of other dumps, whose place in the store another version or a successor has taken.
    pub other_versions: &'a [Object],
}

/// All the evidence that there is.
pub struct Hindsight<'a> {
    /// The deaths that a ledger has.
    pub recorded: Vec<Record>,
    /// The times in which that ledger missed nothing. What it lacks there was no death, or is not asked about.
    pub watched: &'a [RangeInclusive<Time>],
    pub listing: Option<Listing<'a>>,
    pub logs: &'a Logs,
    /// What is asked about. It tells the kind of an owner that is known only from its pods' names.
    pub target: Option<&'a Target>,
}

/// A death whose time and first account come from a ledger or from an object's own status.
struct Known {
    case: Case,
    first: Disruption,
    occurrence: String,
}

impl Known {
    fn identity(&self) -> (Uid, String) {
        (self.first.subject.uid.clone(), self.occurrence.clone())
    }

    fn with_uid(mut self, uid: &Uid) -> Self {
        self.first.subject.uid = uid.clone();
        self.case.object.meta_mut().uid = uid.clone();
        self
    }
}

/// All that tells of the pods, or the nodes, that have had one name. Each list is in the order of time.
#[derive(Default)]
struct Traces<'a> {
    known: Vec<Known>,
    events: Vec<&'a ObservedEvent>,
    calls: Vec<&'a Call>,
}

/// What the traces of every name are read against.
struct Inquiry<'a> {
    evidence: Evidence,
    logs: &'a Logs,
    listing: Option<Listing<'a>>,
    target: Option<&'a Target>,
    watched: &'a [RangeInclusive<Time>],
    owners_of_chosen_names: Map<Key, Owner>,
    /// The deletes of whole collections, by kind and namespace.
    sweeps: Map<(Kind, Key), Vec<&'a Call>>,
    /// The end of the audit log, if that has the kubelets' requests too.
    cleanups_logged_until: Option<Time>,
}

impl Hindsight<'_> {
    /// Oldest first.
    pub fn deaths(self) -> Vec<Record> {
        let Self { recorded, watched, listing, logs, target } = self;
        let (events, mut calls) = (logs.events(), Vec::from_iter(&logs.calls));
        calls.sort_by_key(|call| call.from);
        let has_cleanups = calls.iter().any(|call| call.is_cleanup());
        let cleanups_logged_until = logs.audit_covers.filter(|_| has_cleanups).map(|coverage| coverage.to);
        let held_drains =
            logs.all_complaints().filter(|event| event.reason == ObservedEvent::FAILED_DRAINING);
        let evidence = evidence_of(listing, events.iter().copied().chain(held_drains));
        let (owners_of_chosen_names, sweeps) =
            (lineage::owners_of_chosen_names(&evidence.store), Map::default());
        let mut inquiry = Inquiry {
            evidence,
            logs,
            listing,
            target,
            watched,
            owners_of_chosen_names,
            sweeps,
            cleanups_logged_until,
        };

        let mut traces: Map<(Kind, Key), Traces> = Map::default();
        for known in inquiry.known_deaths(recorded) {
            traces
                .entry((known.case.object.kind(), known.case.object.key().clone()))
                .or_default()
                .known
                .push(known);
        }
        for event in events {
            let about = Kind::named(&event.kind).map(|kind| (kind, event.key.clone()));
            let mut names = about.into_iter().chain(named_in(event));
            if let Some(name) = names.find(|(kind, _)| Witness::REQUIRED_KINDS.contains(kind)) {
                traces.entry(name).or_default().events.push(event);
            }
        }
        for call in calls {
            let name = (call.kind, call.key.clone());
            match call.key.name.is_empty() {
                true => inquiry.sweeps.entry(name).or_default().push(call),
                false => traces.entry(name).or_default().calls.push(call),
            }
        }

        let mut deaths = Vec::new();
        for ((kind, key), traces) in traces {
            deaths.extend(match kind {
                Kind::Node => nodes::deaths(&inquiry, &key, traces),
                _ => pods::deaths(&inquiry, &key, traces),
            });
        }
        machines::explain(&inquiry, &mut deaths);
        let chains = deaths.iter_mut().map(|record| &mut record.disruption.attribution.chain);
        chains
            .filter(|chain| chain.iter().all(|step| step.at.is_some()))
            .for_each(|chain| chain.sort_by_key(|step| step.at));
        deaths.sort_by(|a, b| {
            let [a, b] = [a, b].map(|record| (record.disruption.at, &record.disruption.subject.key));
            a.cmp(&b)
        });
        deaths
    }
}

/// Those of the calls, which are in the order of time, that were being served in this time.
fn under_way<'a>(calls: &[&'a Call], from: Time, to: Time) -> impl Iterator<Item = &'a Call> {
    let calls = &calls[calls.partition_point(|call| call.from + LONGEST_REQUEST < from)..];
    calls.iter().copied().take_while(move |call| call.from <= to).filter(move |call| from <= call.to)
}

fn evidence_of<'a>(listing: Option<Listing>, events: impl Iterator<Item = &'a ObservedEvent>) -> Evidence {
    let mut evidence = Evidence::default();
    if let Some(Listing { at, store, .. }) = listing {
        let kinds = Witness::OPTIONAL_KINDS.into_iter().chain(Witness::REQUIRED_KINDS);
        for object in kinds
            .chain([Kind::HorizontalPodAutoscaler, Kind::PodDisruptionBudget])
            .flat_map(|kind| store.objects(kind))
        {
            evidence.put(at, object.clone());
        }
    }
    events.for_each(|event| evidence.add_event(event.at, event.clone()));
    evidence
}

impl Inquiry<'_> {
    /// A ledger has seen more than a status can show, so its account stands.
    fn known_deaths(&self, recorded: Vec<Record>) -> Vec<Known> {
        let mut known: Vec<Known> = recorded.into_iter().map(|record| self.of_record(record)).collect();
        if let Some(Listing { at, store, other_versions, .. }) = self.listing {
            let mut seen: Set<_> = known.iter().map(Known::identity).collect();
            let listed =
                store.objects(Kind::Pod).chain(other_versions).flat_map(|pod| self.in_status(pod, at));
            known.extend(listed.filter(|death| seen.insert(death.identity())));
        }
        known
    }

    fn of_record(&self, Record { disruption: first, occurrence, not_before }: Record) -> Known {
        let is_unseen = not_before.is_some() || first.attribution.cause == Cause::Unknown;
        let ending = if is_unseen { Ending::Vanished } else { Ending::Deleted };
        let case =
            Case::unwatched(lineage::stand_in(&first.subject), ending, first.at, not_before, &self.evidence);
        Known { case, first, occurrence }
    }

    /// The deaths that a pod's own status shows.
    fn in_status(&self, pod: &Object, at: Time) -> Vec<Known> {
        let (evidence, change) = (&self.evidence, Change { before: None, after: Some(pod.clone()) });
        let is_listed = evidence.store.pod(pod.key(), &pod.meta().uid).is_some();
        let known = |mut case: Case| {
            // The listing shows the pod's siblings at another time.
            case.siblings_left = case.siblings_left.filter(|_| is_listed);
            let mut first = case.first_attribution(evidence, None);
            first.subject.owners = lineage::owners(self, pod.key(), pod.meta().owner.clone());
            Known { first, occurrence: case.occurrence(), case }
        };
        Case::open(at, &change, Visibility::Listed { since: None }, evidence).into_iter().map(known).collect()
    }

    fn was_watched(&self, Record { disruption, not_before, .. }: &Record) -> bool {
        let from = not_before.unwrap_or(disruption.at);
        // A pod that a listing lacks was gone a moment before it, and a ledger is always a moment behind.
        let to = if not_before.is_some() { from.max(disruption.at - SKEW) } else { from };
        self.watched.iter().any(|times| times.contains(&from) && times.contains(&to))
    }

    fn sweeps(&self, kind: Kind, key: &Key) -> &[&Call] {
        self.sweeps.get(&(kind, key.sibling(""))).map_or(&[], Vec::as_slice)
    }

    /// Adds the Events and the calls to a known death.
    fn revise(&self, Known { case, mut first, occurrence }: Known, calls: &[&Call]) -> Record {
        // No Event lifts a doubt that the ledger's own audit log has raised.
        if occurrence.is_empty() && !has_late_call(&first.attribution) {
            let (told, known) = (case.with_events(&first, &self.evidence), &mut first.attribution);
            // An Event that is itself in doubt does not unseat a caller who has been seen.
            if !is_settled(known) || is_settled(&told) || told.actor == known.actor {
                *known = told;
            }
            let mut seen = Set::default();
            first.attribution.chain.retain(|step| seen.insert((step.at, step.what.clone())));
        }
        let cause = first.attribution.cause;
        let mut record = Record { disruption: first, occurrence, not_before: case.not_before };
        let ([from, to], object) = (record.call_window(), &case.object);
        let all = [calls, self.sweeps(object.kind(), object.key())];
        record.add_callers(all.into_iter().flat_map(|calls| under_way(calls, from, to)));
        pods::explain_owner(self, &case, cause, &mut record);
        record
    }
}
