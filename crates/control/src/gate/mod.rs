//! The one way in which a loop terminates a pod.
//!
//! A loop asks for permission with [`review`] and then condemns its victims. From that moment they count as
//! terminating, in budgets too. The gate marks each with the reason, deletes it, and counts it against the limit.

mod budgets;
mod queue;
mod rules;
mod spending;
mod voluntary;
mod webhook;
mod window;

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{Change, Key, Map, Name, Pod, Store, Time, Uid};
use holdfast_protocol::telemetry::Observation;
use holdfast_protocol::{Action, EvictionAnswer, Namespaces, Output, Reason, Settings};

pub(crate) use self::budgets::{Allowances, is_ignored_by_scheduler};
pub(crate) use self::rules::{GateRefusal, check_pause, review};
pub(crate) use self::spending::Requester;
use self::spending::Spending;
pub(crate) use self::voluntary::{LimitWait, ask_for_drain, evict, request_disruption};
use self::window::{named_spend, unnamed_spend};
use crate::view::View;
use crate::writes::{Sender, Write, Writes};

/// A pod that cannot be terminated this often in a row is passed over for a while.
const MAX_FAILURES: u32 = 5;
const PASSED_OVER_FOR: Duration = Duration::from_secs(5 * 60);

/// Each poll looks at every termination, so a loop with thousands to make hands them over in batches.
const MAX_TERMINATIONS: usize = 64;

/// The terminations under way, and what this process has spent of the `DisruptionLimit`.
#[derive(Default)]
pub(crate) struct Gate {
    namespaces: Namespaces,
    /// No loop runs in this replica, so it leaves the marks on pods to the leader.
    has_stood_down: bool,
    terminations: Map<Uid, Termination>,
    /// Pods that we marked and then spared.
    to_unmark: Map<Uid, Key>,
    /// How often terminating a pod has failed, and when that is forgotten.
    failures: Map<Uid, (u32, Time)>,
    decisions_made: u64,
    spending: Spending,
}

/// The gate, with what it needs in order to act.
pub(crate) struct GateContext<'a> {
    pub(crate) now: Time,
    pub(crate) settings: &'a Settings,
    pub(crate) view: &'a View,
    pub(crate) gate: &'a mut Gate,
    pub(crate) writes: &'a mut Writes,
    pub(crate) output: &'a mut Output,
}

/// Lends a `GateContext`, so that the gate need not know the loops' context, which holds it.
pub(crate) trait AsGateContext {
    fn gate_context(&mut self) -> GateContext<'_>;
}

/// A pod that a loop has condemned and that is not yet terminating.
struct Termination {
    pod: Arc<Pod>,
    reason: Arc<Reason>,
    /// The sequence number of the decision. The victims of one decision share it.
    decision: u64,
    stage: Stage,
    is_withdrawn: bool,
}

/// The last request that was sent for a termination.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// None yet.
    Decided,
    /// The write of the `DisruptionTarget` condition.
    MarkSent,
    /// The delete, after which the pod cannot be spared.
    DeleteSent,
    /// The API server marks the pod before it deletes it, so the first change settles nothing.
    EvictionSent { until: Time },
}

/// A termination that the gate has given up. Its loop must decide afresh.
pub(crate) struct Abandoned {
    pub(crate) pod: Arc<Pod>,
    pub(crate) reason: Arc<Reason>,
}

impl Gate {
    pub(crate) fn new(seed: u64, namespaces: Namespaces) -> Self {
        Self { namespaces, spending: Spending::new(seed), ..Self::default() }
    }

    /// Forgets each termination that has not been sent.
    pub(crate) fn stand_down(&mut self) {
        self.has_stood_down = true;
        let is_sent = |stage| matches!(stage, Stage::DeleteSent | Stage::EvictionSent { .. });
        self.terminations.retain(|_, termination| is_sent(termination.stage));
        self.terminations.values_mut().for_each(|termination| termination.is_withdrawn = true);
    }

    pub(crate) fn inherit(&mut self, predecessor: Self) {
        self.spending.inherit(predecessor.spending);
    }

    /// Whether no termination is under way, and all are recorded in the limit.
    pub(crate) fn is_at_rest(&self) -> bool {
        self.terminations.is_empty() && self.spending.is_settled()
    }

    pub(crate) fn next_deadline(&self, now: Time) -> Option<Time> {
        let evictions = self.terminations.values().filter_map(|termination| match termination.stage {
            Stage::EvictionSent { until } if now < until => Some(until),
            _ => None,
        });
        evictions.chain(self.spending.next_deadline()).min()
    }

    pub(crate) fn take_answers(&mut self) -> Vec<(Requester, EvictionAnswer)> {
        std::mem::take(&mut self.spending.answers)
    }

    pub(crate) fn has_room(&self) -> bool {
        self.terminations.len() < MAX_TERMINATIONS
    }

    pub(crate) fn condemn(&mut self, victims: &[Arc<Pod>], reason: &Arc<Reason>) {
        self.decisions_made += 1;
        for pod in victims {
            let is_marked = self.to_unmark.swap_remove(pod.uid()).is_some();
            self.begin(pod.clone(), reason.clone(), if is_marked { Stage::MarkSent } else { Stage::Decided });
        }
    }

    /// Adds a termination to the latest decision.
    fn begin(&mut self, pod: Arc<Pod>, reason: Arc<Reason>, stage: Stage) {
        let termination =
            Termination { pod, reason, decision: self.decisions_made, stage, is_withdrawn: false };
        self.terminations.insert(termination.pod.uid().clone(), termination);
    }

    /// Spares the pods condemned for this reason, except where the delete is already on its way.
    /// Returns whether there were any.
    pub(crate) fn withdraw(&mut self, reason: &Arc<Reason>) -> bool {
        let affected = self.terminations.values().filter(|other| Arc::ptr_eq(&other.reason, reason));
        let affected: Vec<Uid> = affected.map(|termination| termination.pod.uid().clone()).collect();
        for uid in &affected {
            match self.terminations.get_mut(uid) {
                Some(sent) if sent.stage == Stage::DeleteSent => sent.is_withdrawn = true,
                _ => drop(self.spare(uid)),
            }
        }
        !affected.is_empty()
    }

    /// The pods that `withdraw` would spare.
    pub(crate) fn revocable<'a>(&'a self, reason: &'a Reason) -> impl Iterator<Item = &'a Uid> {
        reason.as_preemption().into_iter().flat_map(|preemption| &preemption.victims).filter(move |uid| {
            self.terminations.get(*uid).is_some_and(|termination| {
                std::ptr::eq(&*termination.reason, reason) && termination.stage != Stage::DeleteSent
            })
        })
    }

    pub(crate) fn is_condemned(&self, uid: &Uid) -> bool {
        self.terminations.contains_key(uid)
    }

    pub(crate) fn reason_for(&self, uid: &Uid) -> Option<&Arc<Reason>> {
        self.terminations.get(uid).map(|termination| &termination.reason)
    }

    /// The preemptor of each victim that is condemned.
    pub(crate) fn preemptors(&self) -> impl Iterator<Item = &Uid> {
        let preemptions =
            self.terminations.values().filter_map(|termination| termination.reason.as_preemption());
        preemptions.map(|preemption| &preemption.preemptor.uid)
    }

    pub(crate) fn condemned(&self) -> impl ExactSizeIterator<Item = &Arc<Pod>> {
        self.terminations.values().map(|termination| &termination.pod)
    }

    /// Whether a loop may choose this pod as a victim.
    pub(crate) fn can_terminate(&self, now: Time, pod: &Pod) -> bool {
        let is_passed_over = |(failures, until): &(u32, Time)| *failures >= MAX_FAILURES && now < *until;
        !pod.mirror
            && self.namespaces.cover(&pod.meta)
            && !pod.is_terminating()
            && !self.is_condemned(pod.uid())
            && !self.failures.get(pod.uid()).is_some_and(is_passed_over)
    }

    /// When a pod that is passed over can next be chosen.
    pub(crate) fn next_release(&self, now: Time) -> Option<Time> {
        let passed_over = self.failures.values().filter(|(failures, _)| *failures >= MAX_FAILURES);
        passed_over.map(|(_, until)| *until).filter(|until| now < *until).min()
    }

    /// A failed termination is not tried again.
    pub(crate) fn on_ending(&mut self, now: Time, write: &Write) -> Option<Abandoned> {
        let uid = &write.target.uid;
        match write.action {
            Action::Mark(Some(_)) | Action::Delete(_) => {}
            // A budget may refuse it any number of times, which is no reason to pass the pod over.
            Action::Evict(..) => return self.spare(uid),
            Action::Mark(None) => {
                // Kubernetes itself clears a stale mark after two minutes.
                self.to_unmark.swap_remove(uid);
                return None;
            }
            _ => {
                self.spending.on_ending(now, write);
                return None;
            }
        }
        self.failures.retain(|_, (_, until)| now < *until);
        let (failures, until) = self.failures.entry(uid.clone()).or_default();
        (*failures, *until) = (*failures + 1, now + PASSED_OVER_FOR);
        self.spare(uid)
    }

    fn spare(&mut self, uid: &Uid) -> Option<Abandoned> {
        let termination = self.terminations.swap_remove(uid)?;
        if matches!(termination.stage, Stage::MarkSent | Stage::DeleteSent) {
            self.to_unmark.insert(uid.clone(), termination.pod.meta.key.clone());
        }
        Some(Abandoned { pod: termination.pod, reason: termination.reason })
    }
}

impl GateContext<'_> {
    pub(crate) fn on_change(&mut self, change: &Change, settled: Option<&Write>) {
        self.gate.spending.on_change(self.now, change, settled);
        self.count_eviction(change);
    }

    /// Takes each termination one step further, if its loop still `is_confirmed` it, and updates the limit's status.
    pub(crate) fn advance(&mut self, is_confirmed: impl Fn(&Reason) -> bool) -> Vec<Abandoned> {
        let abandoned = self.advance_terminations(is_confirmed);
        self.advance_spending();
        abandoned
    }

    fn advance_terminations(&mut self, is_confirmed: impl Fn(&Reason) -> bool) -> Vec<Abandoned> {
        let Self { now, settings, view, gate, writes, output } = self;
        let store = view.store();
        let current = |uid: &Uid, key: &Key| store.pod(key, uid).filter(|pod| pod.is_active());
        gate.terminations.retain(|uid, termination| {
            let is_over = !writes.is_open(uid) && current(uid, &termination.pod.meta.key).is_none();
            let spend = match termination.stage {
                Stage::DeleteSent if is_over => unnamed_spend(*now, 1),
                // The limit already has an entry for this pod, unless the eviction took so long that it was refunded.
                Stage::EvictionSent { .. } if is_over => named_spend(*now, &termination.pod),
                _ => return !is_over,
            };
            output.observations.push(Observation::Terminated(termination.reason.cause()));
            if !termination.is_free() {
                gate.spending.record_later(*now, spend);
            }
            false
        });

        // A preemption may count on earlier victims on its node, so it is carried out after them.
        let mut oldest_on_node: Map<Name, u64> = Map::default();
        for termination in gate.terminations.values() {
            let oldest = oldest_on_node.entry(termination.reason.node().clone()).or_insert(u64::MAX);
            *oldest = termination.decision.min(*oldest);
        }
        let mut given_up = Vec::new();
        for (uid, termination) in &mut gate.terminations {
            if writes.is_open(uid) {
                continue;
            }
            let Some(pod) = current(uid, &termination.pod.meta.key) else { continue };
            if let Stage::EvictionSent { until } = termination.stage {
                given_up.extend((until <= *now).then(|| uid.clone()));
                continue;
            }
            let reason = &termination.reason;
            let is_behind =
                reason.as_preemption().is_some() && oldest_on_node[reason.node()] < termination.decision;
            // If the pod's own binding has failed, or has taken it elsewhere, it is in nobody's way.
            if termination.is_withdrawn
                || pod.node.as_ref() != Some(reason.node())
                || review(store, settings, reason).is_err()
            {
                given_up.push(uid.clone());
            } else if is_behind && matches!(termination.stage, Stage::MarkSent) && pod.is_preempted() {
                continue;
            } else if writes.has_room_for_gate() && is_confirmed(reason) && is_on_record(store, reason) {
                let mark = Some(reason.mark());
                let (stage, action) = if pod.status.disruption != mark {
                    (Stage::MarkSent, Action::Mark(mark))
                } else if is_behind {
                    continue;
                } else {
                    (Stage::DeleteSent, Action::Delete(reason.clone()))
                };
                termination.stage = stage;
                writes.send(*now, Sender::Gate, pod.reference(), action);
            }
        }
        let abandoned = given_up.iter().filter_map(|uid| gate.spare(uid)).collect();

        gate.to_unmark.retain(|uid, key| {
            if !gate.has_stood_down
                && !writes.is_open(uid)
                && let Some(pod) = current(uid, key)
                && pod.status.disruption.as_ref().and_then(Reason::read_mark).is_some()
            {
                writes.send(*now, Sender::Gate, pod.reference(), Action::Mark(None));
            }
            writes.is_open(uid)
        });
        abandoned
    }
}

/// Whether the API holds what the next leader would need to finish the job. No pod is deleted before that.
fn is_on_record(store: &Store, reason: &Reason) -> bool {
    match reason {
        Reason::Preemption(preemption) => (store.get::<Pod>(&preemption.preemptor.key))
            .is_some_and(|preemptor| preemptor.scheduling.nominated_node.as_ref() == Some(&preemption.node)),
        // For a taint eviction, the taint and its `timeAdded` are on the node already.
        Reason::Taint(_)
        | Reason::Resize(_)
        | Reason::ScaleDown(_)
        | Reason::Consolidation(_)
        | Reason::CloudDrain(..) => true,
    }
}

impl Termination {
    /// A daemon that goes with its node is no loss to any workload.
    fn is_free(&self) -> bool {
        matches!(*self.reason, Reason::ScaleDown(_) | Reason::CloudDrain(..)) && self.pod.is_daemon()
    }
}
