//! The Events that tell of holdfast's deletes and evictions.
//!
//! The watch cannot tell whose request has ended a pod, so each Event waits for the reply to its request.

use std::collections::BTreeMap;

use holdfast_model::{Map, Store, Time, Uid};
use holdfast_protocol::{Event, Reply, RequestId};

/// The Events whose requests have had no clear reply, at most one for each pod.
#[derive(Default)]
pub(crate) struct Announcements {
    /// Each with its deadline. A later request has a later deadline.
    waiting: BTreeMap<RequestId, (Time, Event)>,
    by_pod: Map<Uid, RequestId>,
}

impl Announcements {
    pub(crate) fn add(&mut self, id: RequestId, deadline: Time, event: Event) {
        if let Some(earlier) = self.by_pod.insert(event.regarding.uid.clone(), id) {
            self.waiting.remove(&earlier);
        }
        self.waiting.insert(id, (deadline, event));
    }

    /// The Event for a pod that this request has ended.
    pub(crate) fn on_reply(&mut self, id: RequestId, reply: &Reply) -> Option<Event> {
        match reply {
            Reply::Unknown => None,
            _ => self.remove(id).filter(|_| *reply == Reply::Done),
        }
    }

    /// The Events for the pods that have ended although no reply came. Each says so.
    pub(crate) fn take_overdue(&mut self, now: Time, store: &Store) -> Vec<Event> {
        let mut events = Vec::new();
        while let Some((&id, _)) =
            self.waiting.first_key_value().filter(|(_, (deadline, _))| *deadline <= now)
            && let Some(event) = self.remove(id)
        {
            let pod = store.pod(&event.regarding.key, &event.regarding.uid);
            events.extend(pod.is_none_or(|pod| pod.is_terminating()).then(|| event.unconfirmed()));
        }
        events
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.waiting.values().next().map(|(deadline, _)| *deadline)
    }

    fn remove(&mut self, id: RequestId) -> Option<Event> {
        let (_, event) = self.waiting.remove(&id)?;
        self.by_pod.swap_remove(&event.regarding.uid);
        Some(event)
    }
}
