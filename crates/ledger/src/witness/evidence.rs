//! The current state of the cluster, and the little history that attribution needs.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{
    Change, Key, Kind, Map, Meta, Name, Object, Pod, Store, Time, TimerQueue, Uid, Variant, Workload,
    owner_chain,
};

use super::machines::Machines;
use crate::{Call, ObservedEvent};

/// Longer than the garbage collectors take to come to a pod, and than a case stays open.
const REMEMBERED_FOR: Duration = Duration::from_secs(10 * 60);

/// The objects, Events and admitted evictions from which deaths are attributed.
#[derive(Default)]
pub(super) struct Evidence {
    /// Nodes, owners and namespaces stay in it for a while after they are gone.
    pub(super) store: Store,
    /// `node-monitor-grace-period`, if this process runs node lifecycle.
    pub(super) grace: Option<Duration>,
    pub(super) machines: Machines,
    gone_since: Map<Uid, Time>,
    /// By UID, since `kubectl apply` may at once make others of their names.
    gone_owners: Map<Uid, Arc<Workload>>,
    /// When each pod's present `DisruptionTarget` condition was first seen.
    marked_since: Map<Uid, Time>,
    /// By owner, how many of its pods are active.
    active_pods: Map<Uid, usize>,
    /// By the kind and name of the object that they are about, oldest first.
    events: Map<(Name, Key), Vec<ObservedEvent>>,
    /// By pod, the last eviction of each caller that the webhook let through.
    admitted: Map<Key, Vec<Call>>,
    expiries: TimerQueue<Expiry>,
}

/// Something to drop from the evidence when its time comes.
enum Expiry {
    Object(Kind, Key, Uid),
    OldestEvent((Name, Key)),
    Admitted(Key),
}

impl Evidence {
    pub(super) fn new(grace: Option<Duration>) -> Self {
        Self { grace, ..Self::default() }
    }

    pub(super) fn put(&mut self, now: Time, object: Object) -> Change {
        let mut change = self.store.put(object.clone());
        change.before.take_if(|before| before.meta().uid != object.meta().uid);
        if let (before, Some(pod)) = change.of::<Pod>()
            && before.and_then(|old| old.status.disruption.as_ref()) != pod.status.disruption.as_ref()
        {
            self.marked_since.insert(pod.uid().clone(), now);
        }
        self.count_active(&change);
        change
    }

    pub(super) fn remove(&mut self, now: Time, kind: Kind, key: &Key) -> Option<Change> {
        if kind == Kind::Pod {
            return self.store.remove(kind, key).inspect(|change| self.count_active(change));
        }
        let object = self.living(kind, key)?.clone();
        let uid = object.meta().uid.clone();
        self.gone_since.insert(uid.clone(), now);
        self.gone_owners.extend(Workload::within(&object).map(|owner| (uid.clone(), owner.clone())));
        self.expiries.add(now + REMEMBERED_FOR, Expiry::Object(kind, key.clone(), uid));
        Some(Change { before: Some(object), after: None })
    }

    pub(super) fn forget_pod(&mut self, pod: &Uid) {
        self.marked_since.swap_remove(pod);
    }

    pub(super) fn living(&self, kind: Kind, key: &Key) -> Option<&Object> {
        self.store.object(kind, key).filter(|object| self.gone_since(object.meta()).is_none())
    }

    pub(super) fn gone_since(&self, meta: &Meta) -> Option<Time> {
        self.gone_since.get(&meta.uid).copied()
    }

    pub(super) fn owner_of(&self, meta: &Meta) -> Option<&Arc<Workload>> {
        self.store.owner_of(meta).or_else(|| self.gone_owners.get(&meta.owner.as_ref()?.uid))
    }

    pub(super) fn owner_chain(&self, meta: &Meta) -> Vec<String> {
        owner_chain(meta, |meta| self.owner_of(meta).map(|owner| &owner.meta))
    }

    /// When its deletion began, if it has.
    pub(super) fn deleted_since(&self, meta: &Meta) -> Option<Time> {
        meta.deletion.map(|deletion| deletion.began()).or(self.gone_since(meta))
    }

    pub(super) fn marked_since(&self, pod: &Pod) -> Option<Time> {
        pod.status.disruption.as_ref().and(self.marked_since.get(pod.uid()).copied())
    }

    pub(super) fn active_siblings(&self, pod: &Pod) -> usize {
        pod.meta.owner.as_ref().and_then(|owner| self.active_pods.get(&owner.uid)).copied().unwrap_or(0)
    }

    pub(super) fn add_event(&mut self, now: Time, event: ObservedEvent) {
        let about = (event.kind.clone(), event.key.clone());
        self.expiries.add(now + REMEMBERED_FOR, Expiry::OldestEvent(about.clone()));
        self.events.entry(about).or_default().push(event);
    }

    /// Newest first.
    pub(super) fn events(
        &self,
        kind: &str,
        key: &Key,
        reason: &'static str,
    ) -> impl Iterator<Item = &ObservedEvent> + use<'_> {
        let all = self.events.get(&(kind.into(), key.clone())).into_iter().flatten();
        all.rev().filter(move |event| event.reason == reason)
    }

    pub(super) fn add_admitted(&mut self, call: Call) {
        self.expiries.add(call.to + REMEMBERED_FOR, Expiry::Admitted(call.key.clone()));
        let calls = self.admitted.entry(call.key.clone()).or_default();
        calls.retain(|earlier| earlier.caller != call.caller);
        calls.push(call);
    }

    pub(super) fn admitted(&self, pod: &Key) -> &[Call] {
        self.admitted.get(pod).map_or(&[], Vec::as_slice)
    }

    pub(super) fn expire(&mut self, now: Time) {
        while let Some(expiry) = self.expiries.pop_due(now) {
            match expiry {
                Expiry::Object(kind, key, uid) => {
                    self.gone_since.swap_remove(&uid);
                    self.gone_owners.swap_remove(&uid);
                    if self.store.object(kind, &key).is_some_and(|object| object.meta().uid == uid) {
                        self.store.remove(kind, &key);
                    }
                }
                Expiry::OldestEvent(about) => {
                    shrink(&mut self.events, &about, |events| drop(events.drain(..1)))
                }
                Expiry::Admitted(pod) => shrink(&mut self.admitted, &pod, |calls| {
                    calls.retain(|call| now < call.to + REMEMBERED_FOR)
                }),
            }
        }
    }

    fn count_active(&mut self, change: &Change) {
        let owner = |pod: Option<&Arc<Pod>>| {
            Some(pod.filter(|pod| pod.is_active())?.meta.owner.as_ref()?.uid.clone())
        };
        let (before, after) = change.of::<Pod>();
        if let Some(owner) = owner(after) {
            *self.active_pods.entry(owner).or_default() += 1;
        }
        if let Some(owner) = owner(before)
            && let Some(count) = self.active_pods.get_mut(&owner)
        {
            debug_assert!(*count > 0, "an owner with no active pod has no entry");
            *count -= 1;
            if *count == 0 {
                self.active_pods.swap_remove(&owner);
            }
        }
    }
}

/// Edits a list, and drops it once it is empty.
fn shrink<K: std::hash::Hash + Eq, T>(lists: &mut Map<K, Vec<T>>, key: &K, edit: impl FnOnce(&mut Vec<T>)) {
    if let Some(list) = lists.get_mut(key) {
        edit(list);
        if list.is_empty() {
            lists.swap_remove(key);
        }
    }
}
