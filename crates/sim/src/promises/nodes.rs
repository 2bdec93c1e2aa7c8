//! Whether a node had been silent, and a taint had stood, for as long as the settings say.

use std::ops::Range;
use std::time::Duration;

use holdfast_model::{
    Change, Effect, Lease, Map, Name, Node, Pod, Store, Taint, Time, Uid, format_duration, well_known,
};
use holdfast_protocol::Rule;

use super::{Checker, LAG, named};
use crate::api::Api;

/// A stamp is chosen this long at most before its write lands.
const WRITE_TIME: Duration = Duration::from_millis(100);

/// What really happened to the nodes, whatever their objects say of it.
#[derive(Default)]
pub(super) struct History {
    /// By node, its NoExecute taints. Not-ready and unreachable stay here for as long as it has either.
    tainted: Map<Name, Vec<TaintHistory>>,
    /// When the pods that were not there at the start were bound.
    bound: Map<Uid, Time>,
    /// The node that the loop's request is about to change.
    pub(super) being_written: Option<Uid>,
}

/// When one NoExecute taint really stood on a node.
struct TaintHistory {
    taint: Taint,
    /// When it was there before, in the same outage.
    earlier: Vec<Range<Time>>,
    /// `None` while the other taint of the outage is in its place.
    since: Option<Time>,
    /// The `timeAdded` that it has now, if somebody else than the loop wrote that.
    claimed: Option<Time>,
}

impl TaintHistory {
    /// A loop that did not see the taint arrive has only its `timeAdded` to go by.
    fn accept_claim(&mut self) {
        self.since = self.since.map(|since| self.claimed.map_or(since, |claimed| claimed.min(since)));
    }

    /// When a pod that was bound at this time has been under the taint for `length`.
    fn deadline(&self, bound: Time, length: Duration) -> Option<Time> {
        let used: Duration =
            self.earlier.iter().map(|interval| interval.end.since(interval.start.max(bound))).sum();
        Some(self.since?.max(bound) + length.saturating_sub(used))
    }
}

fn is_outage(taint: &Taint) -> bool {
    taint.key == well_known::NOT_READY || taint.key == well_known::UNREACHABLE
}

fn evicting(node: &Node) -> impl Iterator<Item = &Taint> {
    node.taints.iter().filter(|taint| taint.effect == Effect::NoExecute)
}

impl History {
    pub(super) fn new(now: Time, store: &Store) -> Self {
        let mut history = Self::default();
        for node in store.all::<Node>() {
            history.note_taints(now, node);
            history.recall_swaps(node);
        }
        history
    }

    pub(super) fn on_connect(&mut self) {
        self.tainted.values_mut().flatten().for_each(TaintHistory::accept_claim);
    }

    pub(super) fn on_change(&mut self, now: Time, change: &Change) {
        match change.of::<Node>() {
            (_, Some(node)) => self.note_taints(now, node),
            (Some(node), None) => drop(self.tainted.swap_remove(node.meta.name())),
            (None, None) => {}
        }
        match change.of::<Pod>() {
            (before, Some(pod)) if pod.node.is_some() && before.is_none_or(|old| old.node.is_none()) => {
                self.bound.insert(pod.uid().clone(), now)
            }
            (Some(pod), None) => self.bound.swap_remove(pod.uid()),
            _ => None,
        };
    }

    pub(super) fn bound_at(&self, pod: &Pod) -> Option<Time> {
        self.bound.get(pod.uid()).copied()
    }

    fn note_taints(&mut self, now: Time, node: &Node) {
        let is_loops = self.being_written.take_if(|uid| *uid == node.meta.uid).is_some();
        let mut known = self.tainted.swap_remove(node.meta.name()).unwrap_or_default();
        known.retain_mut(|history| {
            if evicting(node).any(|taint| taint.is_like(&history.taint)) {
                return true;
            }
            history.earlier.extend(history.since.take().map(|since| since..now));
            is_outage(&history.taint) && evicting(node).any(is_outage)
        });
        for taint in evicting(node) {
            let claimed = if is_loops { None } else { taint.added };
            match known.iter_mut().find(|history| history.taint.is_like(taint)) {
                Some(history) if history.since.is_some() && history.taint == *taint => {}
                Some(history) => {
                    history.since.get_or_insert(now);
                    (history.taint, history.claimed) = (taint.clone(), claimed);
                }
                None => {
                    let taint = taint.clone();
                    known.push(TaintHistory { taint, earlier: Vec::new(), since: Some(now), claimed });
                }
            }
        }
        if !known.is_empty() {
            self.tainted.insert(node.meta.name().clone(), known);
        }
    }

    /// A dump may be from the middle of an outage whose taints have swapped.
    fn recall_swaps(&mut self, node: &Node) {
        let Some(known) = self.tainted.get_mut(node.meta.name()) else { return };
        for (key, total) in node.outage_history.iter().flat_map(|history| &history.earlier) {
            let earlier =
                Vec::from([total.first_added..total.first_added + Duration::from_secs(total.seconds)]);
            match known.iter_mut().find(|history| history.taint.key == *key) {
                Some(history) => history.earlier = earlier,
                None => {
                    let taint = Taint { key: key.clone(), ..Taint::new("", Effect::NoExecute) };
                    known.push(TaintHistory { taint, earlier, since: None, claimed: None });
                }
            }
        }
    }
}

impl Checker {
    pub(super) fn check_silence(&mut self, api: &Api, node: &Node) {
        let (name, grace) = (node.meta.name(), self.settings.node_monitor_grace_period);
        let lease = api.store().get::<Lease>(&Lease::key_for(name));
        let last_heard = lease.and_then(|lease| if lease.is_steady { Some(api.now) } else { lease.renewed });
        let (promise, when) = match last_heard {
            _ if lease.is_some_and(|lease| self.has_changed(&lease.meta.uid)) && grace > LAG => return,
            Some(heard) if api.now < heard + grace => {
                (Rule::PromiseNeverEarly, "before it had been silent for")
            }
            _ if self.last_connect.is_some_and(|end| api.now < end + grace) => {
                (Rule::PromiseRestartChangesNothing, "though the loop had not been listening for")
            }
            _ => return,
        };
        let message = format!("{name} was declared unreachable {when} {}", format_duration(grace));
        self.breach(promise, format!("Node/{name}"), message);
    }

    pub(super) fn check_taint_eviction(&mut self, api: &Api, victim: &Pod) {
        let Some(node) = api.node_of(victim) else { return };
        let has_recovered = |taint: &Taint| is_outage(taint) && node.is_ready();
        let deadline = |taint: &Taint| {
            let first = victim.spec.tolerations.iter().find(|toleration| {
                (toleration.key.is_empty() || toleration.key == taint.key)
                    && toleration.effect.is_none_or(|effect| effect == Effect::NoExecute)
                    && toleration.value.as_ref().is_none_or(|value| *value == taint.value)
            });
            let seconds = first.map_or(Some(0), |toleration| toleration.seconds)?.max(0).unsigned_abs();
            let mut known = self.history.tainted.get(node.meta.name())?.iter();
            let history = known.find(|history| history.taint.is_like(taint))?;
            let bound = self.history.bound_at(victim).unwrap_or_default();
            // Each earlier period was stamped before its write landed, too.
            let early_stamps = (WRITE_TIME + self.delay) * history.earlier.len() as u32;
            Some(history.deadline(bound, Duration::from_secs(seconds))? - early_stamps)
        };
        let (promise, how) =
            match evicting(node).filter(|taint| !has_recovered(taint)).filter_map(deadline).min() {
                Some(deadline) if deadline <= api.now + WRITE_TIME + self.delay => return,
                _ if self.has_lost_a_taint(node) => return,
                Some(deadline) => {
                    let early = format_duration(deadline.since(api.now));
                    (Rule::PromiseNeverEarly, format!(" {early} before its toleration ended"))
                }
                None => (Rule::PromiseNoNeedlessDeath, ", though no taint called for that".to_owned()),
            };
        self.breach(promise, named(victim), format!("{} was evicted{how}", victim.meta.key));
    }

    /// Whether the node has lately recovered or had a taint lifted, which the loop may not have seen.
    fn has_lost_a_taint(&self, node: &Node) -> bool {
        let earlier = self.recent.iter().filter_map(|(_, change)| change.of::<Node>().0);
        earlier.filter(|old| old.meta.uid == node.meta.uid).any(|old| {
            old.readiness() != node.readiness()
                || evicting(old).any(|taint| !evicting(node).any(|current| current.is_like(taint)))
        })
    }
}
