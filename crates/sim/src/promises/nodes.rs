//! Whether a node had been silent, and a taint had stood, for as long as the settings say.

use std::time::Duration;

use holdfast_model::{
    Change, Effect, Lease, Map, Name, Node, Pod, Store, Taint, Time, Uid, format_duration, well_known,
};

use super::{Checker, LAG, Promise, named};
use crate::api::Api;

/// A stamp is chosen this long at most before its write lands.
const WRITE_TIME: Duration = Duration::from_millis(100);

/// What really happened to the nodes, whatever their objects say of it.
#[derive(Default)]
pub(super) struct History {
    /// By node and cause, since when a NoExecute taint has stood.
    tainted: Map<(Name, Name), Time>,
    /// When the pods that were not there at the start were bound.
    bound: Map<Uid, Time>,
    /// The node that the loop's request is about to change.
    pub(super) being_written: Option<Uid>,
}

/// Not-ready and unreachable are one outage.
fn cause_of(taint: &Taint) -> Name {
    if taint.key == well_known::NOT_READY { well_known::UNREACHABLE.into() } else { taint.key.clone() }
}

fn evicting(node: &Node) -> impl Iterator<Item = &Taint> {
    node.taints.iter().filter(|taint| taint.effect == Effect::NoExecute)
}

impl History {
    pub(super) fn new(now: Time, store: &Store) -> Self {
        let mut history = Self::default();
        store.all::<Node>().for_each(|node| history.note_taints(now, node));
        history
    }

    pub(super) fn on_change(&mut self, now: Time, change: &Change) {
        let (before, after) = change.of::<Node>();
        for (node, taint) in before.iter().flat_map(|node| evicting(node).map(move |taint| (node, taint))) {
            if !after.is_some_and(|after| evicting(after).any(|own| cause_of(own) == cause_of(taint))) {
                self.tainted.swap_remove(&(node.meta.name().clone(), cause_of(taint)));
            }
        }
        after.inspect(|node| self.note_taints(now, node));
        match change.of::<Pod>() {
            (before, Some(pod)) if pod.node.is_some() && before.is_none_or(|old| old.node.is_none()) => {
                self.bound.insert(pod.uid().clone(), now);
            }
            (Some(pod), None) => {
                self.bound.swap_remove(pod.uid());
            }
            _ => {}
        }
    }

    pub(super) fn bound_at(&self, pod: &Pod) -> Option<Time> {
        self.bound.get(pod.uid()).copied()
    }

    /// A stamp from the input may be older than the run. One of the loop's own may not.
    fn note_taints(&mut self, now: Time, node: &Node) {
        let is_loops = self.being_written.take_if(|uid| *uid == node.meta.uid).is_some();
        for taint in evicting(node) {
            let given = taint.added.filter(|_| !is_loops);
            let since = given.map_or(now, |added| added.min(now));
            let known = self.tainted.entry((node.meta.name().clone(), cause_of(taint))).or_insert(since);
            *known = since.min(*known);
        }
    }
}

impl Checker {
    pub(super) fn check_silence(&mut self, api: &Api, node: &Node) {
        let (name, grace) = (node.meta.name(), self.settings.node_monitor_grace_period);
        let lease = api.store().get::<Lease>(&Lease::key_for(name));
        let last_heard = lease.and_then(|lease| if lease.is_steady { Some(api.now) } else { lease.renewed });
        let (promise, message) =
            if lease.is_some_and(|lease| self.has_changed(&lease.meta.uid)) && grace > LAG {
                return;
            } else if last_heard.is_some_and(|heard| api.now < heard + grace) {
                (Promise::NeverEarly, "before it had been silent for")
            } else if self.last_blackout.is_some_and(|end| api.now < end + grace) {
                (Promise::RestartChangesNothing, "though the loop had not been listening for")
            } else {
                return;
            };
        let message = format!("{name} was declared unreachable {message} {}", format_duration(grace));
        self.breach(promise, format!("Node/{name}"), message);
    }

    pub(super) fn check_taint_eviction(&mut self, api: &Api, victim: &Pod) {
        let Some(node) = victim.node.as_ref().and_then(|name| api.store().named::<Node>(name)) else {
            return;
        };
        let has_recovered = |taint: &Taint| cause_of(taint) == well_known::UNREACHABLE && node.is_ready();
        let deadline = |taint: &Taint| {
            let first = victim.spec.tolerations.iter().find(|own| {
                (own.key.is_empty() || own.key == taint.key)
                    && own.effect.is_none_or(|effect| effect == Effect::NoExecute)
                    && own.value.as_ref().is_none_or(|value| *value == taint.value)
            });
            let seconds = first.map_or(Some(0), |own| own.seconds)?.max(0).unsigned_abs();
            let tainted = *self.history.tainted.get(&(node.meta.name().clone(), cause_of(taint)))?;
            let bound = self.history.bound_at(victim).unwrap_or_default();
            Some(tainted.max(bound) + Duration::from_secs(seconds))
        };
        let name = &victim.meta.key;
        let (promise, message) =
            match evicting(node).filter(|own| !has_recovered(own)).filter_map(deadline).min() {
                Some(deadline) if deadline <= api.now + WRITE_TIME + self.delay => return,
                _ if self.has_lost_a_taint(node) => return,
                Some(deadline) => {
                    let early = format_duration(deadline.since(api.now));
                    (Promise::NeverEarly, format!("{name} was evicted {early} before its toleration ended"))
                }
                None => {
                    (Promise::NoNeedlessDeath, format!("{name} was evicted, though no taint called for that"))
                }
            };
        self.breach(promise, named(victim), message);
    }

    /// Whether the node has lately recovered or had a taint lifted, which the loop may not have seen.
    fn has_lost_a_taint(&self, node: &Node) -> bool {
        let earlier = self.recent.iter().filter_map(|(_, change)| change.of::<Node>().0);
        earlier.filter(|old| old.meta.uid == node.meta.uid).any(|old| {
            old.readiness() != node.readiness()
                || evicting(old).any(|taint| !evicting(node).any(|own| own.is_like(taint)))
        })
    }
}
