//! One death, from the change that shows it until no more evidence is expected.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{Account, Cause, Change, Crash, Disruption, Node, Object, Phase, Pod, Subject, Time};

use super::evidence::Evidence;
use super::{Sight, Witness, nodes, pods};
use crate::{Call, Entry, Record};

/// Events are sent in the background, and can be this late.
const OPEN_FOR: Duration = Duration::from_secs(2 * 60);
/// How far apart the clocks of an Event's reporter, the API server and this machine may be.
const SKEW: Duration = Duration::from_secs(5);

pub(super) struct Case {
    /// As it was when its end was first seen.
    pub(super) object: Object,
    pub(super) ending: Ending,
    pub(super) sight: Sight,
    pub(super) at: Time,
    /// If `at` is only when it was noticed.
    pub(super) not_before: Option<Time>,
    opened: Time,
    /// What may be different a moment later.
    pub(super) node: Option<Arc<Node>>,
    pub(super) mark_age: Duration,
    pub(super) siblings_left: usize,
    /// The account by the objects alone, and the last one written, which has the Events too.
    written: Option<(Disruption, Account)>,
    has_news: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Deleted,
    /// It was there before a blind spot, and not after.
    Vanished,
    Failed,
    OutOfMemory(Crash),
}

impl Case {
    pub(super) fn opened_by(now: Time, change: &Change, sight: Sight, evidence: &Evidence) -> Vec<Self> {
        let Some(object) = change.latest() else { return Vec::new() };
        let removal = if sight == Sight::Live { Ending::Deleted } else { Ending::Vanished };
        let endings = match (object, change.of::<Pod>()) {
            (Object::Pod(_), (before, after)) => pod_endings(before, after, removal),
            _ => change.after.is_none().then_some((removal, None)).into_iter().collect(),
        };
        let pod = if let Object::Pod(pod) = object { Some(pod) } else { None };
        let marked = pod.and_then(|pod| evidence.marked_since(pod));
        let open = |(ending, told): (Ending, Option<Time>)| {
            // A pod's last transition is no more than a guess at when it failed.
            let told = told.filter(|_| ending != Ending::Failed || sight != Sight::Live);
            Self {
                object: object.clone(),
                ending,
                sight,
                at: told.unwrap_or(now),
                not_before: if let (None, Sight::Afterwards { since }) = (told, sight) {
                    since
                } else {
                    None
                },
                opened: now,
                node: pod.and_then(|pod| evidence.store.named(pod.node.as_ref()?)).cloned(),
                mark_age: marked
                    .filter(|_| sight == Sight::Live)
                    .map_or(Duration::ZERO, |since| now.since(since)),
                siblings_left: pod.map_or(0, |pod| evidence.active_siblings(pod)),
                written: None,
                has_news: true,
            }
        };
        endings.into_iter().map(open).collect()
    }

    pub(super) fn occurrence(&self) -> String {
        match &self.ending {
            Ending::OutOfMemory(Crash { container, at, run, .. }) => {
                format!("oom/{container}/{}", at.map_or(i64::from(*run), Time::millis))
            }
            _ => String::new(),
        }
    }

    pub(super) fn is_ripe(&self, now: Time) -> bool {
        self.opened + Witness::DELAY <= now
    }

    pub(super) fn is_closed(&self, now: Time) -> bool {
        self.written.is_some() && self.opened + OPEN_FOR <= now
    }

    /// If it is not yet written, the time up to which all is on record.
    pub(super) fn unwritten_since(&self) -> Option<Time> {
        let since = if let Sight::Afterwards { since } = self.sight { since } else { None };
        self.written.is_none().then(|| since.unwrap_or(self.opened))
    }

    pub(super) fn reopen(&mut self) {
        self.has_news = true;
    }

    /// Whether something at this time, by another clock, can be part of this death.
    pub(super) fn coincides_with(&self, time: Time) -> bool {
        (self.not_before.unwrap_or(self.at) - SKEW..=self.at + SKEW).contains(&time)
    }

    /// The entries that are new or have changed.
    pub(super) fn conclude(&mut self, evidence: &Evidence, remembered: Option<&Subject>) -> Vec<Entry> {
        if !std::mem::take(&mut self.has_news) {
            return Vec::new();
        }
        let (first, last) = match self.written.take() {
            Some((first, last)) => (first, Some(last)),
            None => (self.first_account(evidence, remembered), None),
        };
        let account = match &self.object {
            Object::Pod(pod) => pods::with_notices(first.account.clone(), self, pod, evidence),
            _ => nodes::with_notices(first.account.clone(), self, evidence),
        };
        let mut entries = Vec::new();
        if last.is_none() && account.cause == Cause::Eviction {
            let calls =
                evidence.admitted(self.object.key()).iter().filter(|call| self.opened <= call.to + SKEW);
            // Our clock timed them, so they are entered at the API server's time for the eviction.
            entries
                .extend(calls.map(|call| Entry::Call(Call { from: self.at, to: self.at, ..call.clone() })));
        }
        if last.as_ref() != Some(&account) {
            let disruption = Disruption { account: account.clone(), ..first.clone() };
            entries.push(Entry::Death(Record {
                disruption,
                occurrence: self.occurrence(),
                not_before: self.not_before,
            }));
        }
        self.written = Some((first, account));
        entries
    }

    fn first_account(&self, evidence: &Evidence, remembered: Option<&Subject>) -> Disruption {
        let mut subject = Subject::of(&evidence.store, &self.object);
        if let Some(remembered) = remembered.filter(|known| known.owners.len() > subject.owners.len()) {
            subject.owners.clone_from(&remembered.owners);
        }
        let account = match &self.object {
            Object::Pod(pod) => pods::account(self, pod, evidence),
            Object::Node(node) => nodes::account(self, node, evidence),
            _ => nodes::vanished(),
        };
        Disruption { at: self.at, subject, account }
    }
}

/// Each with its time, where the pod tells it.
fn pod_endings(
    before: Option<&Arc<Pod>>,
    after: Option<&Arc<Pod>>,
    removal: Ending,
) -> Vec<(Ending, Option<Time>)> {
    let Some(pod) = after.or(before).filter(|pod| pod.node.is_some()) else { return Vec::new() };
    let status = &pod.status;
    let is_new =
        |crash: &&Crash| crash.is_oom() && before.is_none_or(|old| !old.status.crashes.contains(crash));
    let mut endings: Vec<_> = status
        .crashes
        .iter()
        .filter(is_new)
        .map(|crash| (Ending::OutOfMemory(crash.clone()), crash.at))
        .collect();
    if before.is_some_and(|old| !old.is_active()) {
        return endings;
    }
    let has_explanation =
        status.disruption.is_some() || status.failure.as_ref().is_some_and(|own| !own.reason.is_empty());
    endings.extend(match pod.meta.deletion {
        // Deleting the picture of a static pod stops nothing.
        _ if pod.mirror && status.phase != Phase::Failed => None,
        _ if after.is_none() => Some((removal, None)),
        // It may have finished long before someone cleared it away.
        Some(_) if before.is_none() && pod.is_finished() && !has_explanation => None,
        Some(deletion) => Some((Ending::Deleted, Some(deletion.began()))),
        None if status.phase != Phase::Failed => None,
        None if !has_explanation && status.crashes.last().is_some_and(Crash::is_oom) => None,
        None => Some((Ending::Failed, status.last_transition)),
    });
    endings
}
