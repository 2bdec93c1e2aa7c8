//! Parts the traces of one name among the pods that have had it. Calls and some Events have no UID, so they go by time.

use std::time::Duration;

use holdfast_model::{Key, Kind, Map, Object, Pod, Time, Uid};
use holdfast_protocol::evidence::{Call, ObservedEvent, Verb};

use super::lifetime::{Lifetime, TERMINATES_WITHIN, proof_in};
use super::{Inquiry, Known, Traces};
use crate::LONGEST_GRACE;
use crate::names::is_generated;
use crate::programs::{POD_COLLECTOR, Program};
use crate::witness::SKEW;

/// A trace is compared with this many lifetimes on each side of it.
const NEIGHBOURS: usize = 4;
const SECOND: Duration = Duration::from_secs(1);

/// The lifetimes of one name, each with the time of its first trace, in that order.
struct Succession<'a> {
    lifetimes: Vec<(Time, Lifetime<'a>)>,
    has_one_pod: bool,
}

/// Also returns the deaths of containers, after which their pod lives on.
pub(super) fn lifetimes<'a>(
    inquiry: &Inquiry,
    key: &Key,
    traces: Traces<'a>,
) -> (Vec<Lifetime<'a>>, Vec<Known>) {
    let Traces { known, events, calls } = traces;
    // A ledger has the deaths from before its start without their UIDs.
    let (without_uids, known): (Vec<_>, Vec<_>) =
        known.into_iter().partition(|own| own.first.subject.uid.is_empty());
    let mut known: Map<(Uid, String), Known> = known.into_iter().map(|own| (own.identity(), own)).collect();
    let mut by_uid: Map<Uid, Lifetime> = Map::default();
    let (with_uid, by_time): (Vec<_>, Vec<_>) =
        events.into_iter().partition(|event| event.is_about(Kind::Pod) && !event.uid.is_empty());
    for event in with_uid {
        let lifetime = by_uid.entry(event.uid.clone()).or_default();
        lifetime.events.push(event);
        if event.reason == ObservedEvent::SCHEDULED {
            lifetime.born.get_or_insert(event.at.whole_seconds());
        }
    }
    if let Some(pod) = inquiry.evidence.store.get::<Pod>(key) {
        let lifetime = by_uid.entry(pod.uid().clone()).or_default();
        lifetime.born = pod.meta.created.or(lifetime.born);
    }
    let mut births: Vec<Time> = by_uid.values().filter_map(|lifetime| lifetime.born).collect();
    births.sort();

    let mut without_uid = Vec::new();
    for calls in calls.chunk_by(|earlier, later| is_of_same_pod(inquiry, &births, earlier, later)) {
        let Some(pod) = calls.iter().find_map(|call| call.pod.as_ref()) else {
            without_uid.push(calls);
            continue;
        };
        by_uid.entry(pod.uid().clone()).or_default().calls.extend(calls);
        // A later delete changes the deletionTimestamp, so only the first response tells when the termination began.
        let is_first = calls[0].pod.is_some() && !calls[0].is_cleanup();
        let shown = inquiry.in_status(&Object::Pod(pod.clone()), calls[0].from).into_iter();
        for death in shown.filter(|death| is_first || !death.occurrence.is_empty()) {
            known.entry(death.identity()).or_insert(death);
        }
    }
    let (of_pods, of_containers): (Vec<_>, Vec<_>) =
        known.into_values().partition(|own| own.occurrence.is_empty());
    for death in of_pods {
        let lifetime = by_uid.entry(death.identity().0).or_default();
        lifetime.known = Some(death);
    }

    let mut succession = Succession::of(inquiry, key, by_uid, &births);
    for death in without_uids {
        let lifetime = succession.lifetime_at(death.first.at, |lifetime| lifetime.known.is_none());
        lifetime.known.get_or_insert(death.with_uid(&lifetime.uid));
    }
    succession.add_calls(without_uid);
    for event in by_time.into_iter().filter(|event| proof_in(event).is_some()) {
        let events = &mut succession.lifetime_at(event.at, |_| true).events;
        events.insert(events.partition_point(|other| other.at <= event.at), event);
    }
    let finish = |(_, mut lifetime): (Time, Lifetime<'a>)| {
        lifetime.drop_restarts();
        lifetime
    };
    (succession.lifetimes.into_iter().map(finish).collect(), of_containers)
}

fn is_of_same_pod(inquiry: &Inquiry, births: &[Time], earlier: &Call, later: &Call) -> bool {
    if let Some((one, other)) = earlier.pod.as_ref().zip(later.pod.as_ref()) {
        return one.uid() == other.uid();
    }
    let is_forced = |call| Program::of_call(call).is_some_and(|program| program.name == POD_COLLECTOR);
    let next_birth = births.get(births.partition_point(|birth| *birth < earlier.from.whole_seconds()));
    let gap = later.from.since(earlier.to);
    match () {
        () if is_generated(&later.key.name) => true,
        () if earlier.is_cleanup() || is_forced(earlier) => later.is_cleanup() && gap <= SKEW,
        () if later.is_cleanup() => true,
        () if next_birth.is_some_and(|birth| *birth + SECOND <= later.from) && gap > SECOND => false,
        // A pod on a lost node stays until it is forced out.
        () if is_forced(later) || (earlier.verb, later.verb) == (Verb::Evict, Verb::Delete) => {
            gap <= 24 * LONGEST_GRACE
        }
        () if inquiry.cleanups_logged_until.is_some() => gap <= LONGEST_GRACE,
        () => gap <= TERMINATES_WITHIN,
    }
}

impl<'a> Succession<'a> {
    fn of(inquiry: &Inquiry, key: &Key, by_uid: Map<Uid, Lifetime<'a>>, births: &[Time]) -> Self {
        let listed_at = inquiry.listing.filter(|listing| listing.is_complete).map(|listing| listing.at);
        let dated = |(uid, mut lifetime): (Uid, Lifetime<'a>)| {
            if let Some(born) = lifetime.born.filter(|_| inquiry.evidence.store.pod(key, &uid).is_none()) {
                lifetime.gone_by =
                    births.get(births.partition_point(|other| *other <= born)).copied().or(listed_at);
            }
            let since = lifetime.born.or(died(&lifetime).map(|[from, _]| from)).or(lifetime.last_seen());
            (since.unwrap_or_default(), Lifetime { uid, ..lifetime })
        };
        let mut lifetimes: Vec<_> = by_uid.into_iter().map(dated).collect();
        lifetimes.sort_by_key(|(since, _)| *since);
        Self { lifetimes, has_one_pod: is_generated(&key.name) }
    }

    /// Each list has the calls of one pod.
    fn add_calls(&mut self, lists: Vec<&[&'a Call]>) {
        let mut unfinished: Option<Time> = None;
        for (index, calls) in lists.iter().copied().enumerate() {
            let (at, next) = (calls[0].from, lists.get(index + 1));
            // Two pods of a name can die within the clocks' skew of each other.
            let fits_next_better = |lifetime: &Lifetime| {
                let to_next = next.and_then(|next| distance(lifetime, next[0].from));
                to_next.is_some() && to_next < distance(lifetime, at)
            };
            let lifetime = self.lifetime_at(at, |own| own.calls.is_empty() && !fits_next_better(own));
            lifetime.calls.extend(calls);
            lifetime.may_have_been_terminating = unfinished.is_some() && lifetime.born < unfinished;
            unfinished = calls.last().filter(|last| !last.is_cleanup()).map(|last| last.from.whole_seconds());
        }
    }

    /// The one that a trace at this time belongs to, which may be a new one.
    fn lifetime_at(&mut self, at: Time, is_open: impl Fn(&Lifetime) -> bool) -> &mut Lifetime<'a> {
        let distance = |own: &Lifetime| match self.has_one_pod {
            true => Some(Duration::ZERO),
            false => distance(own, at).filter(|_| is_open(own)),
        };
        let next = self.lifetimes.partition_point(|(since, _)| *since <= at);
        let around = next.saturating_sub(NEIGHBOURS)..self.lifetimes.len().min(next + NEIGHBOURS);
        let nearest = around.filter_map(|index| Some((distance(&self.lifetimes[index].1)?, index))).min();
        if nearest.is_none() {
            self.lifetimes.insert(next, (at, Lifetime::default()));
        }
        &mut self.lifetimes[nearest.map_or(next, |(_, index)| index)].1
    }
}

/// The earliest and the latest time of its death, by its traces so far.
fn died(lifetime: &Lifetime) -> Option<[Time; 2]> {
    if let Some(Known { case, .. }) = &lifetime.known {
        return Some([case.not_before.unwrap_or(case.at), case.at]);
    }
    let seen = lifetime.outcome().map(|event| event.at).or(lifetime.calls.first().map(|call| call.from));
    let unseen = || lifetime.born.zip(lifetime.gone_by).map(Into::into);
    seen.map(|at| [at; 2]).or_else(unseen).or_else(|| lifetime.intent().map(|event| [event.at; 2]))
}

/// How far a trace at this time is from its death. `None` if the trace cannot be about it.
fn distance(lifetime: &Lifetime, at: Time) -> Option<Duration> {
    let [from, to] = died(lifetime).or(lifetime.born.map(|born| [born, at.max(born)]))?;
    let last_call = lifetime.calls.last();
    let is_over = last_call.is_some_and(|call| call.is_cleanup() && call.to + SKEW < at);
    // A StatefulSet's next pod can come in the very second in which the last one ends.
    let is_in_first_second =
        |born: Time| at < born + SECOND && !(from == to && from < born + SECOND && lifetime.has_ended());
    let is_unborn = lifetime.born.is_some_and(|born| at < born || is_in_first_second(born));
    let end = last_call.map_or(to, |call| call.to.max(to));
    let is_near = (from - SKEW..=end + TERMINATES_WITHIN).contains(&at);
    // A death that was seen at that moment goes before one whose time is not known.
    let least = if from < to { SECOND } else { Duration::ZERO };
    (is_near && !is_over && !is_unborn).then(|| from.since(at).max(at.since(to)).max(least))
}
