//! The Events that tell of holdfast's deletes and evictions.
//!
//! The watch cannot tell whose request has ended a pod, so each Event waits for the reply to its request. But an
//! eviction is granted even if someone has just deleted the pod, so its Event also waits for the watch to show which came
//! first.

use std::collections::BTreeMap;
use std::time::Duration;

use holdfast_model::{Change, Map, Pod, Set, Store, Time, Uid};
use holdfast_protocol::{Event, Reply, RequestId};

/// An Event that comes much later than the death is taken for that of a second eviction.
const WATCH_AWAITED_FOR: Duration = Duration::from_secs(2);

/// The Events whose requests have had no clear reply, at most one for each pod.
#[derive(Default)]
pub(crate) struct Announcements {
    /// Each with its deadline. A later request has a later deadline.
    waiting: BTreeMap<RequestId, (Time, Event)>,
    by_pod: Map<Uid, RequestId>,
    /// The pods of `waiting` that are being evicted, and that the watch still shows as running.
    unseen: Set<Uid>,
    /// The same once the eviction has been granted, oldest first.
    granted: Map<Uid, (Time, Event)>,
}

impl Announcements {
    pub(crate) fn add(&mut self, id: RequestId, deadline: Time, event: Event, is_eviction: bool) {
        self.unseen.extend(is_eviction.then(|| event.regarding.uid.clone()));
        if let Some(earlier) = self.by_pod.insert(event.regarding.uid.clone(), id) {
            self.waiting.remove(&earlier);
        }
        self.waiting.insert(id, (deadline, event));
    }

    /// The Event for a pod that this request has ended.
    pub(crate) fn on_reply(&mut self, now: Time, id: RequestId, reply: &Reply) -> Option<Event> {
        let (_, event) = self.waiting.get(&id).filter(|_| *reply != Reply::Unknown)?;
        let is_unseen = self.unseen.contains(&event.regarding.uid);
        let event = self.remove(id).filter(|_| *reply == Reply::Done)?;
        if !is_unseen {
            return Some(event);
        }
        self.granted.entry(event.regarding.uid.clone()).or_insert((now + WATCH_AWAITED_FOR, event));
        None
    }

    /// The Event for a pod that this change shows to have been ended by our eviction.
    pub(crate) fn on_change(&mut self, change: &Change, is_from_a_list: bool) -> Option<Event> {
        let (before, after) = change.of::<Pod>();
        let uid = before.filter(|_| after.is_none_or(|pod| pod.is_terminating()))?.uid();
        let is_beaten = after.is_some_and(|pod| !pod.is_evicted_by_api());
        // A list shows the mark whether it came before a delete or after.
        let told = |event: Event| if is_from_a_list { event.with_doubt(Event::WATCH_LAGGED) } else { event };
        if self.unseen.swap_remove(uid) && is_beaten {
            self.remove(*self.by_pod.get(uid)?);
        }
        self.granted.shift_remove(uid).filter(|_| !is_beaten).map(|(_, event)| told(event))
    }

    /// The Events that have waited long enough. Each says what it has waited for in vain.
    pub(crate) fn take_overdue(&mut self, now: Time, store: &Store) -> Vec<Event> {
        let due = self.granted.partition_point(|_, (deadline, _)| *deadline <= now);
        let mut events: Vec<Event> =
            self.granted.drain(..due).map(|(_, (_, event))| event.with_doubt(Event::WATCH_LAGGED)).collect();
        while let Some((&id, _)) =
            self.waiting.first_key_value().filter(|(_, (deadline, _))| *deadline <= now)
            && let Some(event) = self.remove(id)
        {
            let pod = store.pod(&event.regarding.key, &event.regarding.uid);
            events.extend(
                pod.is_none_or(|pod| pod.is_terminating()).then(|| event.with_doubt(Event::REPLY_LOST)),
            );
        }
        events
    }

    pub(crate) fn awaits_watch(&self) -> bool {
        !self.granted.is_empty()
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        let firsts = self.waiting.values().next().into_iter().chain(self.granted.values().next());
        firsts.map(|(deadline, _)| *deadline).min()
    }

    fn remove(&mut self, id: RequestId) -> Option<Event> {
        let (_, event) = self.waiting.remove(&id)?;
        self.by_pod.swap_remove(&event.regarding.uid);
        self.unseen.swap_remove(&event.regarding.uid);
        Some(event)
    }
}
