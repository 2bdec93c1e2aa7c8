//! The one way in which a loop terminates a pod.
//!
//! A loop asks for leave with [`Gate::review`] and then condemns its victims. From that moment they
//! count as going, in budgets too. The gate marks each with the reason and then deletes it.

mod budgets;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::text::some_of;
use holdfast_model::{
    Action, DisruptionLimit, Event, EventKind, Key, Map, Name, Pod, Policy, Reason, Settings, Store, Time,
    Uid,
};

pub(crate) use self::budgets::Allowances;
use crate::Shared;
use crate::writes::Failure;

/// A pod that cannot be terminated this often in a row is passed over for a while.
const MOST_FAILURES: u32 = 5;
const PASSED_OVER_FOR: Duration = Duration::from_secs(5 * 60);

#[derive(Default)]
pub(crate) struct Gate {
    terminations: Map<Uid, Termination>,
    /// Pods that we marked and then spared.
    to_unmark: Map<Uid, Key>,
    /// How often terminating a pod has failed, and when that is forgotten.
    failures: Map<Uid, (u32, Time)>,
    decisions_made: u64,
}

struct Termination {
    pod: Arc<Pod>,
    reason: Arc<Reason>,
    /// Numbered in the order made.
    decision: u64,
    stage: Stage,
    is_withdrawn: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Decided,
    MarkSent,
    DeleteSent,
}

/// Why the gate does not let a termination through.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Held {
    Paused(Key),
    Budgets(Vec<Key>),
}

impl fmt::Display for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paused(limit) => write!(f, "DisruptionLimit {limit} is paused"),
            Self::Budgets(budgets) => write!(
                f,
                "it would break PodDisruptionBudget {}, and preemption-breaks-budgets is false",
                some_of(budgets)
            ),
        }
    }
}

impl Gate {
    pub(crate) fn review(store: &Store, settings: &Settings, reason: &Reason) -> Result<(), Held> {
        if settings.policy == Policy::Stock {
            return Ok(());
        }
        if let Some(limit) = store.all::<DisruptionLimit>().find(|limit| limit.paused) {
            return Err(Held::Paused(limit.meta.key.clone()));
        }
        match reason {
            Reason::Preemption(preemption) => match preemption.broken_budgets.as_slice() {
                broken @ [_, ..] if !settings.preemption_breaks_budgets => {
                    Err(Held::Budgets(broken.to_vec()))
                }
                _ => Ok(()),
            },
        }
    }

    pub(crate) fn condemn(&mut self, victims: &[Arc<Pod>], reason: &Arc<Reason>) {
        self.decisions_made += 1;
        for pod in victims {
            let stage = if self.to_unmark.swap_remove(pod.uid()).is_some() {
                Stage::MarkSent
            } else {
                Stage::Decided
            };
            let termination = Termination {
                pod: pod.clone(),
                reason: reason.clone(),
                decision: self.decisions_made,
                stage,
                is_withdrawn: false,
            };
            self.terminations.insert(pod.uid().clone(), termination);
        }
    }

    /// Spares the pods condemned for this reason, except where the delete is already on its way.
    /// Returns whether there were any.
    pub(crate) fn withdraw(&mut self, reason: &Arc<Reason>) -> bool {
        let is_affected = |termination: &Termination| Arc::ptr_eq(&termination.reason, reason);
        let affected: Vec<Uid> = self
            .terminations
            .iter()
            .filter(|(_, own)| is_affected(own))
            .map(|(uid, _)| uid.clone())
            .collect();
        for uid in &affected {
            match self.terminations.get_mut(uid) {
                Some(termination) if termination.stage == Stage::DeleteSent => {
                    termination.is_withdrawn = true
                }
                _ => {
                    self.spare(uid);
                }
            }
        }
        !affected.is_empty()
    }

    /// The pods that `withdraw` would spare.
    pub(crate) fn revocable<'a>(&'a self, reason: &'a Reason) -> impl Iterator<Item = &'a Uid> {
        let Reason::Preemption(preemption) = reason;
        preemption.victims.iter().filter(move |uid| {
            self.terminations
                .get(*uid)
                .is_some_and(|own| std::ptr::eq(&*own.reason, reason) && own.stage != Stage::DeleteSent)
        })
    }

    pub(crate) fn is_condemned(&self, uid: &Uid) -> bool {
        self.terminations.contains_key(uid)
    }

    pub(crate) fn condemned(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.terminations.values().map(|termination| &termination.pod)
    }

    /// Whether a loop may choose this pod as a victim.
    pub(crate) fn can_terminate(&self, now: Time, pod: &Pod) -> bool {
        let is_passed_over = |(failures, until): &(u32, Time)| *failures >= MOST_FAILURES && now < *until;
        !pod.mirror
            && !pod.is_terminating()
            && !self.is_condemned(pod.uid())
            && !self.failures.get(pod.uid()).is_some_and(is_passed_over)
    }

    /// When a pod that is passed over can next be chosen.
    pub(crate) fn next_release(&self, now: Time) -> Option<Time> {
        let passed_over =
            self.failures.values().filter(|(failures, until)| *failures >= MOST_FAILURES && now < *until);
        passed_over.map(|(_, until)| *until).min()
    }

    /// A failed termination is not tried again: its loop must decide afresh. Returns its reason.
    pub(crate) fn on_failure(&mut self, now: Time, failure: &Failure) -> Option<Arc<Reason>> {
        let uid = &failure.write.target.uid;
        match failure.write.action {
            Action::Mark(Some(_)) | Action::Delete(_) => {}
            Action::Mark(None) => {
                // Kubernetes itself clears a stale mark after two minutes.
                self.to_unmark.swap_remove(uid);
                return None;
            }
            _ => return None,
        }
        self.failures.retain(|_, (_, until)| now < *until);
        let (failures, until) = self.failures.entry(uid.clone()).or_default();
        (*failures, *until) = (*failures + 1, now + PASSED_OVER_FOR);
        self.spare(uid)
    }

    fn spare(&mut self, uid: &Uid) -> Option<Arc<Reason>> {
        let termination = self.terminations.swap_remove(uid)?;
        if termination.stage != Stage::Decided {
            self.to_unmark.insert(uid.clone(), termination.pod.meta.key.clone());
        }
        Some(termination.reason)
    }
}

/// Takes each termination one step further, if its loop still `stands_by` it. Returns the reasons of
/// those that had to be given up.
pub(crate) fn advance(shared: &mut Shared, stands_by: impl Fn(&Reason) -> bool) -> Vec<Arc<Reason>> {
    let Shared { now, settings, view, gate, writes, output } = shared;
    let store = view.store();
    let current =
        |uid: &Uid, key: &Key| store.get::<Pod>(key).filter(|pod| pod.uid() == uid && pod.is_active());
    gate.terminations.retain(|uid, termination| {
        let is_over = !writes.is_open(uid) && current(uid, &termination.pod.meta.key).is_none();
        output
            .events
            .extend((is_over && termination.stage == Stage::DeleteSent).then(|| termination.event()));
        !is_over
    });

    // A decision may count on an earlier one's victims, so on each node they are carried out in order.
    let mut oldest_on_node: Map<Name, u64> = Map::default();
    for termination in gate.terminations.values() {
        let oldest = oldest_on_node.entry(termination.reason.node().clone()).or_insert(u64::MAX);
        *oldest = termination.decision.min(*oldest);
    }
    let mut given_up = Vec::new();
    for (uid, termination) in &mut gate.terminations {
        let Some(pod) = current(uid, &termination.pod.meta.key).filter(|_| !writes.is_open(uid)) else {
            continue;
        };
        let reason = &termination.reason;
        // With no node, the pod's own binding has failed, and it is in nobody's way.
        if termination.is_withdrawn || pod.node.is_none() || Gate::review(store, settings, reason).is_err() {
            given_up.push(uid.clone());
        } else if writes.has_room_for_gate() && stands_by(reason) && is_on_record(store, reason) {
            let mark = Some(reason.mark());
            let (stage, action) = match pod.status.disruption == mark {
                false => (Stage::MarkSent, Action::Mark(mark)),
                true if oldest_on_node[reason.node()] < termination.decision => continue,
                true => (Stage::DeleteSent, Action::Delete(reason.clone())),
            };
            termination.stage = stage;
            writes.send(*now, pod.reference(), action);
        }
    }
    let reasons = given_up.iter().filter_map(|uid| gate.spare(uid)).collect();

    gate.to_unmark.retain(|uid, key| {
        if !writes.is_open(uid)
            && let Some(pod) = current(uid, key).filter(|pod| pod.is_preempted())
        {
            writes.send(*now, pod.reference(), Action::Mark(None));
        }
        writes.is_open(uid)
    });
    reasons
}

/// Whether the API holds what a successor would need to finish the job. Nobody dies before that.
fn is_on_record(store: &Store, reason: &Reason) -> bool {
    match reason {
        Reason::Preemption(preemption) => (store.get::<Pod>(&preemption.preemptor.key))
            .is_some_and(|preemptor| preemptor.scheduling.nominated_node.as_ref() == Some(&preemption.node)),
    }
}

impl Termination {
    fn event(&self) -> Event {
        match &*self.reason {
            Reason::Preemption(preemption) => Event {
                kind: EventKind::Preempted,
                regarding: self.pod.reference(),
                related: Some(preemption.preemptor.clone()),
                note: format!(
                    "Preempted by pod {} on node {}: {preemption}",
                    preemption.preemptor.uid, preemption.node
                ),
            },
        }
    }
}
