//! Keeps what is spent in the status of the `DisruptionLimit`, where every process shares it.
//!
//! A disruption that can wait is recorded before it happens, in order of arrival, by a write that names the version
//! that it read. One that cannot wait is recorded afterwards, with the next write.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{
    Change, DisruptionLimit, Kind, LimitStatus, Map, Name, Pod, Reference, SpendingEntry, Time, Uid,
    total_spent,
};
use holdfast_protocol::telemetry::LimitGauges;
use holdfast_protocol::{ANSWER_TIMEOUT, Action, EvictionAnswer};

use super::queue::LimitQueue;
use super::rules::check_pause;
use super::window::LimitWindow;
use super::{Gate, GateContext};
use crate::retry::Retry;
use crate::view::View;
use crate::writes::{Sender, Write};

const BACKOFF: RangeInclusive<Duration> = Duration::from_millis(250)..=Duration::from_secs(30);
/// Entries that have left the window are cleared out this often at most.
const TIDY_EVERY: Duration = Duration::from_secs(5);

/// Who gets the answer to a `LimitRequest`.
#[derive(Clone)]
pub(crate) enum Requester {
    /// By `Eviction::id`.
    Webhook(u64),
    /// The vertical autoscaler asks about this pod. Only `Granted` lets a loop go ahead.
    Resize(Uid),
    /// The cluster autoscaler asks about the pods of this node.
    Drain(Name),
    /// Consolidation does.
    Consolidation(Name),
}

/// A request for room under the limit. It gets exactly one answer.
struct LimitRequest {
    requester: Requester,
    cost: Vec<SpendingEntry>,
    /// False to only ask whether there is room, as for a dry run.
    is_recorded: bool,
    /// If it is not recorded by then, it is let through.
    deadline: Time,
}

/// This process's requests for room under the limit, and its disruptions that are not yet recorded.
#[derive(Default)]
pub(super) struct Spending {
    seed: u64,
    writes_made: u64,
    running_pods: usize,
    unrecorded: Vec<SpendingEntry>,
    /// The pods whose entries this process has refunded, and when. Its watch may only have been late.
    pub(super) refunded: Map<Uid, Time>,
    waiting: Vec<LimitRequest>,
    pub(super) queue: LimitQueue,
    pub(super) answers: Vec<(Requester, EvictionAnswer)>,
    sent: Option<StatusWrite>,
    retry: Retry,
    /// The limit's size has changed or is new to us, so `allowed` in its status may be wrong.
    is_resized: bool,
    reconcile_at: Option<Time>,
    tidy_at: Option<Time>,
}

/// A write of the status that the watch has not yet settled.
struct StatusWrite {
    status: LimitStatus,
    unrecorded: Vec<SpendingEntry>,
    requests: Vec<LimitRequest>,
}

impl Spending {
    pub(super) fn new(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    /// An open status write may have landed. Counting its entries twice errs on the safe side.
    pub(super) fn inherit(&mut self, mut predecessor: Self) {
        predecessor.undo_status_write();
        (self.unrecorded, self.writes_made) = (predecessor.unrecorded, predecessor.writes_made);
        self.reconcile_at = Some(Time::default());
    }

    pub(super) fn is_settled(&self) -> bool {
        self.unrecorded.is_empty() && self.sent.is_none()
    }

    pub(super) fn ask(
        &mut self,
        now: Time,
        requester: Requester,
        cost: Vec<SpendingEntry>,
        is_recorded: bool,
    ) {
        self.waiting.push(LimitRequest { requester, cost, is_recorded, deadline: now + ANSWER_TIMEOUT });
        self.reconcile_at = Some(now);
    }

    pub(super) fn record_later(&mut self, now: Time, spend: SpendingEntry) {
        self.unrecorded.push(spend);
        self.reconcile_at = Some(now);
    }

    pub(super) fn on_ending(&mut self, now: Time, write: &Write) {
        if write.action != Action::CreateLimit {
            self.undo_status_write();
        }
        self.retry.on_failure(now, BACKOFF);
        self.reconcile_at = Some(now);
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        let requests = self.sent.iter().flat_map(|sent| &sent.requests);
        requests.map(|request| request.deadline).chain(self.reconcile_at).min()
    }

    /// The window with all that this process knows to have been spent.
    pub(super) fn window<'a>(&self, now: Time, limit: &'a DisruptionLimit) -> LimitWindow<'a> {
        let recorded = self.sent.as_ref().map_or(&limit.status, |sent| &sent.status).spending.iter();
        LimitWindow::new(limit, now, self.running_pods, recorded.chain(&self.unrecorded).cloned())
    }

    fn undo_status_write(&mut self) {
        if let Some(StatusWrite { unrecorded, requests, .. }) = self.sent.take() {
            self.unrecorded.extend(unrecorded);
            self.waiting.splice(..0, requests);
        }
    }

    /// Hands all that is unrecorded or waiting to a write of this window.
    fn begin_status_write(
        &mut self,
        now: Time,
        LimitWindow { spending, allowed, .. }: LimitWindow,
    ) -> Action {
        self.writes_made += 1;
        let writer = format!("{:x}-{:x}-{:x}", self.seed, now.millis(), self.writes_made).into();
        let status = LimitStatus { spending, allowed, writer, is_from_the_future: false };
        let (unrecorded, requests) =
            (std::mem::take(&mut self.unrecorded), std::mem::take(&mut self.waiting));
        self.sent = Some(StatusWrite { status: status.clone(), unrecorded, requests });
        self.is_resized = false;
        Action::SetLimitStatus(status)
    }

    pub(super) fn on_change(&mut self, now: Time, change: &Change, settled: Option<&Write>) {
        let running_pods = |pod: Option<&Arc<Pod>>| usize::from(pod.is_some_and(|pod| pod.is_running()));
        let (before, after) = change.of::<Pod>();
        self.running_pods = self.running_pods + running_pods(after) - running_pods(before);

        let (before, after) = change.of::<DisruptionLimit>();
        if before.or(after).is_none() {
            return;
        }
        let size = |limit: &Arc<DisruptionLimit>| (limit.pods, limit.at_least);
        self.is_resized |= after.is_some() && before.map(size) != after.map(size);
        (self.reconcile_at, self.retry.at) = (Some(now), now);
        if settled.is_some() {
            let writer = after.map(|limit| &limit.status.writer);
            if let Some(sent) = self.sent.take_if(|sent| writer == Some(&sent.status.writer)) {
                self.retry.failures = 0;
                let requesters = sent.requests.into_iter().map(|request| request.requester);
                self.answers.extend(requesters.map(|requester| (requester, EvictionAnswer::Granted)));
            }
            // After a relist it may have landed after all. Counting twice errs on the safe side.
            self.undo_status_write();
        }
    }
}

impl Gate {
    pub(crate) fn gauges(&self, now: Time, view: &View) -> Option<LimitGauges> {
        let limit = DisruptionLimit::in_force(view.store()).cloned().unwrap_or_default();
        let LimitWindow { allowed, spending, .. } = self.spending.window(now, &limit);
        let gauges = LimitGauges { allowed, spent: total_spent(&spending), is_paused: limit.paused };
        view.is_available(Kind::DisruptionLimit).then_some(gauges)
    }

    /// Lets every waiting request through, because without a view none can be judged.
    pub(crate) fn let_all_through(&mut self) {
        let Spending { waiting, sent, answers, .. } = &mut self.spending;
        let requests = waiting.drain(..).chain(sent.iter_mut().flat_map(|sent| sent.requests.drain(..)));
        answers.extend(requests.map(|request| (request.requester, EvictionAnswer::LetThrough)));
    }
}

impl GateContext<'_> {
    pub(super) fn advance_spending(&mut self) {
        let (now, spending) = (self.now, &mut self.gate.spending);
        if let Some(sent) = &mut spending.sent {
            let late = sent.requests.extract_if(.., |request| request.deadline <= now);
            spending.answers.extend(late.map(|request| (request.requester, EvictionAnswer::LetThrough)));
        }
        if [spending.reconcile_at, spending.tidy_at].into_iter().flatten().any(|at| at <= now) {
            (spending.reconcile_at, spending.tidy_at) = (None, None);
            self.reconcile_limit();
        }
        self.output.tidy_at = self.output.tidy_at.into_iter().chain(self.gate.spending.tidy_at).min();
    }

    fn reconcile_limit(&mut self) {
        let Self { now, settings, view, .. } = *self;
        let (store, spending) = (view.store(), &mut self.gate.spending);
        let stored = DisruptionLimit::in_force(store);
        let limit = stored.cloned().unwrap_or_default();
        if !settings.behaviour.gate.enforces_limit || !view.is_available(Kind::DisruptionLimit) {
            // The entries cannot be written, but they still pace this process's drains.
            spending.unrecorded = spending.window(now, &limit).spending;
            return self.gate.let_all_through();
        }
        spending.unrecorded.retain(|spend| now < spend.at + limit.per);
        let mut window = spending.window(now, &limit);
        let (refunded, refund_at) = window.refund(store);
        spending.refunded.retain(|_, at| now < *at + limit.per);
        spending.refunded.extend(refunded.into_iter().map(|pod| (pod, now)));

        let is_drain_first = spending.queue.is_drain_first(now);
        spending.waiting.retain(|request| {
            let is_resize = matches!(request.requester, Requester::Resize(_));
            let verdict = check_pause(store).map_err(|held| held.to_string()).and_then(|()| {
                window.check(&request.cost).map_err(|spent| spent.why)?;
                if is_resize && is_drain_first {
                    return Err(format!(
                        "a scale-down has waited longer for DisruptionLimit {}",
                        limit.meta.key
                    ));
                }
                Ok(())
            });
            if is_resize && verdict.is_ok() {
                spending.queue.on_resize_served();
            } else if is_resize {
                spending.queue.on_resize_refused(now, now + 2 * settings.recommender_interval);
            }
            let answer = match verdict {
                Err(why) => EvictionAnswer::Refused(why),
                Ok(()) if !request.is_recorded || request.deadline <= now => EvictionAnswer::LetThrough,
                Ok(()) => {
                    window.add(&request.cost);
                    return true;
                }
            };
            spending.answers.push((request.requester.clone(), answer));
            false
        });

        let target = Reference::new(Kind::DisruptionLimit, &limit.meta);
        let is_due = !spending.waiting.is_empty()
            || window.spending != limit.status.spending
            || (spending.is_resized && stored.is_some() && window.allowed != limit.status.allowed);
        let is_writing = spending.sent.is_some() || self.writes.is_open(&target.uid);
        let wants_write = is_due && !is_writing && !limit.status.is_from_the_future;
        let retry_at = (wants_write && now < spending.retry.at).then_some(spending.retry.at);
        spending.tidy_at = window.next_expiry().map(|at| at.rounded_up_to(TIDY_EVERY));
        if wants_write && retry_at.is_none() {
            let action = stored.map_or(Action::CreateLimit, |_| spending.begin_status_write(now, window));
            self.writes.send(now, Sender::Gate, target, action);
        } else if !is_due {
            // Another process has counted them.
            spending.unrecorded.clear();
        }
        let deadlines = spending.waiting.iter().map(|request| request.deadline);
        spending.reconcile_at = deadlines.chain(refund_at).chain(retry_at).min();
    }
}
