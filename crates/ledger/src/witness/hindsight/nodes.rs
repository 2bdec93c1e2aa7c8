//! The deaths of the nodes that have had one name.

use std::time::Duration;

use holdfast_model::{Key, Kind, Meta, Node, Object, Time};
use holdfast_protocol::evidence::{Call, ObservedEvent};
use holdfast_protocol::{Certainty, Disruption, Subject};

use super::{Inquiry, Listing, Traces, under_way};
use crate::Record;
use crate::callers::add_calls;
use crate::programs::{Announced, Proof};
use crate::witness::case::{Case, Ending};
use crate::witness::{SKEW, nodes};

/// The traces of one removal that follow the Node's deletion come within this time.
const ECHO: Duration = Duration::from_secs(5 * 60);

/// A later delete of the same name is taken to be of another node, as AKS gives a name to one after another.
const CALLS_OF_ONE_REMOVAL: Duration = Duration::from_secs(3600);

/// A sign that a node is being removed.
#[derive(Clone, Copy)]
enum Sign<'a> {
    Event(&'a ObservedEvent),
    Call(&'a Call),
}

impl Sign<'_> {
    fn at(self) -> Time {
        match self {
            Self::Event(event) => event.at,
            Self::Call(call) => call.from,
        }
    }

    /// Whether the Node object is gone by now. After a call, a finalizer can keep it for hours.
    fn is_last(self) -> bool {
        matches!(self, Self::Event(event) if is_gone_by(event))
    }

    /// How long after it the next sign of the same removal can come.
    fn reach(self, next: Self) -> Duration {
        match (self, next) {
            _ if self.is_last() => ECHO,
            (Self::Call(_), Self::Call(_)) => CALLS_OF_ONE_REMOVAL,
            _ => nodes::RELEVANT_FOR,
        }
    }
}

fn is_gone_by(event: &ObservedEvent) -> bool {
    [ObservedEvent::NODE_REMOVED, ObservedEvent::INSTANCE_GONE].contains(&event.reason.as_str())
}

fn shows_removal(event: &ObservedEvent) -> bool {
    is_gone_by(event)
        || nodes::is_scaled_down(event)
        || Announced::in_event(event).is_some_and(|told| told.what.proof != Proof::Context)
}

pub(super) fn deaths(inquiry: &Inquiry, key: &Key, Traces { known, events, calls }: Traces) -> Vec<Record> {
    let mut signs: Vec<Sign> =
        events.into_iter().filter(|event| shows_removal(event)).map(Sign::Event).collect();
    signs.extend(calls.iter().copied().map(Sign::Call));
    signs.sort_by_key(|sign| sign.at());
    let of_one_node = |earlier: &Sign, later: &Sign| later.at() <= earlier.at() + earlier.reach(*later);
    let mut deaths: Vec<Record> = known.into_iter().map(|known| inquiry.revise(known, &calls)).collect();
    let on_record: Vec<[Time; 2]> = deaths.iter().map(Record::call_window).collect();
    for signs in signs.chunk_by(of_one_node) {
        // A machine's end is on record for its node, and can be long before the Node object's.
        let (first, last) = (signs[0].at(), signs[signs.len() - 1].at());
        if !on_record.iter().any(|[from, to]| *from <= last + ECHO && first <= *to + nodes::RELEVANT_FOR) {
            // A ledger has a node's death only once its Node is gone.
            let is_over = signs.iter().any(|sign| sign.is_last());
            deaths.extend(
                reconstruct(inquiry, key, signs).filter(|record| !(is_over && inquiry.was_watched(record))),
            );
        }
    }
    deaths
}

/// Whether a later listing has the node, or its drain was still being held up when the Events end.
fn is_still_there(inquiry: &Inquiry, key: &Key, signs: &[Sign]) -> bool {
    let (first, last) = (signs[0].at(), signs[signs.len() - 1].at());
    let listed = inquiry.evidence.store.get::<Node>(key).filter(|node| node.meta.created <= Some(first));
    let is_listed_later =
        inquiry.listing.is_some_and(|Listing { at, is_complete, .. }| is_complete || last <= at);
    let is_held_up =
        |event: &ObservedEvent| event.reason == ObservedEvent::FAILED_DRAINING && last + ECHO < event.at;
    !signs.iter().any(|sign| sign.is_last())
        && ((listed.is_some() && is_listed_later)
            || inquiry.logs.complaints(Kind::Node, key).iter().any(is_held_up))
}

fn reconstruct(inquiry: &Inquiry, key: &Key, signs: &[Sign]) -> Option<Record> {
    if is_still_there(inquiry, key, signs) {
        return None;
    }
    // A drain can hold a node back for hours after its removal has begun.
    let (began, gone) = (signs[0].at(), signs.iter().find(|sign| sign.is_last()).map(|sign| sign.at()));
    let (at, evidence) = (gone.filter(|gone| began + ECHO < *gone).unwrap_or(began), &inquiry.evidence);
    let calls: Vec<&Call> = signs
        .iter()
        .filter_map(|sign| if let Sign::Call(call) = sign { Some(*call) } else { None })
        .collect();
    let listed = evidence.store.get::<Node>(key).filter(|node| node.meta.created <= Some(at));
    let uid = signs.iter().find_map(|sign| match sign {
        Sign::Event(event) if event.uid != key.name.as_str().into() && !event.uid.is_empty() => {
            Some(event.uid.clone())
        }
        _ => None,
    });
    let stand_in = || {
        Node { meta: Meta { uid: uid.unwrap_or_default(), ..Meta::named(key.clone()) }, ..Node::default() }
            .into()
    };
    let node: Object = listed.cloned().map_or_else(stand_in, Object::Node);
    let case = Case::unwatched(node, Ending::Deleted, at, None, evidence);
    let subject = Subject::of(&evidence.store, &case.object);
    let mut disruption = Disruption { at, subject, attribution: nodes::deleted(Certainty::Inferred) };
    disruption.attribution = case.with_events(&disruption, evidence);

    let is_announced =
        signs.iter().all(|sign| matches!(sign, Sign::Event(event) if Announced::in_event(event).is_some()));
    if is_announced {
        disruption.attribution.doubt("nothing shows that its removal has ended");
    }
    let sweeps =
        under_way(inquiry.sweeps(Kind::Node, key), at - SKEW - SKEW, at + SKEW).filter(|_| calls.is_empty());
    let calls: Vec<&Call> = calls.iter().copied().chain(sweeps).collect();
    add_calls(&mut disruption.attribution, &calls, gone.is_some());
    Some(disruption.into())
}
