//! Keeps what is spent in the status of the `DisruptionLimit`, where every process shares it.
//!
//! A disruption that can wait is recorded before it happens, in order of arrival, by a write that names the version
//! that it read. One that cannot wait is recorded afterwards, with the next write.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{
    Change, DisruptionLimit, Kind, LimitStatus, Name, Pod, Reference, SpendingEntry, Time, backoff,
    total_spent,
};
use holdfast_protocol::telemetry::LimitGauges;
use holdfast_protocol::{Action, EvictionAnswer, Loop};

use super::queue::LimitQueue;
use super::rules::check_pause;
use super::window::LimitWindow;
use crate::context::LoopContext;
use crate::writes::{Sender, Write};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const MAX_RETRY: Duration = Duration::from_secs(30);
/// Entries that have left the window are cleared out this often at most.
const TIDY_EVERY: Duration = Duration::from_secs(5);

/// Who gets the answer to a `LimitRequest`.
#[derive(Clone)]
pub(crate) enum Requester {
    /// By `Eviction::id`.
    Webhook(u64),
    /// A loop asks about this pod, by its UID, or about the pods of this node. Only `Granted` lets it go ahead.
    Loop(Loop, Name),
}

/// A request for room under the limit. It gets exactly one answer.
pub(super) struct LimitRequest {
    pub(super) requester: Requester,
    pub(super) cost: Vec<SpendingEntry>,
    /// False to only ask whether there is room, as for a dry run.
    pub(super) is_recorded: bool,
    /// If it is not recorded by then, it is let through.
    pub(super) deadline: Time,
}

/// This process's requests for room under the limit, and its disruptions that are not yet recorded.
#[derive(Default)]
pub(super) struct Spending {
    seed: u64,
    writes_made: u64,
    running_pods: usize,
    unrecorded: Vec<SpendingEntry>,
    waiting: Vec<LimitRequest>,
    pub(super) queue: LimitQueue,
    pub(super) answers: Vec<(Requester, EvictionAnswer)>,
    sent: Option<StatusWrite>,
    failures: u32,
    retry_at: Time,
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

    pub(super) fn ask(&mut self, now: Time, request: LimitRequest) {
        self.waiting.push(request);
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
        self.failures += 1;
        self.retry_at = now + backoff(self.failures, FIRST_RETRY, MAX_RETRY);
        self.reconcile_at = Some(now);
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.reconcile_at
            .into_iter()
            .chain(self.sent.iter().flat_map(|sent| &sent.requests).map(|request| request.deadline))
            .min()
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

    fn new_writer(&mut self, now: Time) -> Name {
        self.writes_made += 1;
        format!("{:x}-{:x}-{:x}", self.seed, now.millis(), self.writes_made).into()
    }
}

pub(super) fn on_change(context: &mut LoopContext, change: &Change, settled: Option<&Write>) {
    let spending = &mut context.gate.spending;
    let running_pods = |pod: Option<&Arc<Pod>>| usize::from(pod.is_some_and(|pod| pod.is_running()));
    let (before, after) = change.of::<Pod>();
    spending.running_pods = spending.running_pods + running_pods(after) - running_pods(before);

    let (before, after) = change.of::<DisruptionLimit>();
    if before.or(after).is_none() {
        return;
    }
    let size = |limit: &Arc<DisruptionLimit>| (limit.pods, limit.at_least);
    spending.is_resized |= after.is_some() && before.map(size) != after.map(size);
    (spending.reconcile_at, spending.retry_at) = (Some(context.now), context.now);
    if settled.is_some() {
        let is_ours =
            |sent: &mut StatusWrite| after.is_some_and(|limit| limit.status.writer == sent.status.writer);
        if let Some(StatusWrite { requests, .. }) = spending.sent.take_if(is_ours) {
            spending.failures = 0;
            spending
                .answers
                .extend(requests.into_iter().map(|request| (request.requester, EvictionAnswer::Granted)));
        }
        // After a relist it may have landed after all. Counting twice errs on the safe side.
        spending.undo_status_write();
    }
}

pub(crate) fn gauges(LoopContext { now, view, gate, .. }: &LoopContext) -> Option<LimitGauges> {
    let limit = DisruptionLimit::in_force(view.store()).cloned().unwrap_or_default();
    let window = gate.spending.window(*now, &limit);
    let gauges = LimitGauges {
        allowed: window.allowed,
        spent: total_spent(&window.spending),
        is_paused: limit.paused,
    };
    view.is_available(Kind::DisruptionLimit).then_some(gauges)
}

/// Lets every waiting request through, because without a view none can be judged.
pub(super) fn let_all_through(LoopContext { gate, .. }: &mut LoopContext) {
    let Spending { waiting, sent, answers, .. } = &mut gate.spending;
    let requests = waiting.drain(..).chain(sent.iter_mut().flat_map(|sent| sent.requests.drain(..)));
    answers.extend(requests.map(|request| (request.requester, EvictionAnswer::LetThrough)));
}

pub(super) fn advance(context: &mut LoopContext) {
    let (now, spending) = (context.now, &mut context.gate.spending);
    if let Some(sent) = &mut spending.sent {
        let late = sent.requests.extract_if(.., |request| request.deadline <= now);
        spending.answers.extend(late.map(|request| (request.requester, EvictionAnswer::LetThrough)));
    }
    if [spending.reconcile_at, spending.tidy_at].into_iter().flatten().any(|at| at <= now) {
        (spending.reconcile_at, spending.tidy_at) = (None, None);
        reconcile(context);
    }
    context.output.tidy_at = context.output.tidy_at.into_iter().chain(context.gate.spending.tidy_at).min();
}

fn reconcile(context: &mut LoopContext) {
    let stored = DisruptionLimit::in_force(context.view.store()).cloned();
    let limit = stored.clone().unwrap_or_default();
    if !context.settings.behaviour.gate.enforces_limit || !context.view.is_available(Kind::DisruptionLimit) {
        // The entries cannot be written, but they still pace this process's drains.
        context.gate.spending.unrecorded = context.gate.spending.window(context.now, &limit).spending;
        return let_all_through(context);
    }
    let LoopContext { now, settings, view, gate, writes, .. } = context;
    let (now, store, spending) = (*now, view.store(), &mut gate.spending);
    spending.unrecorded.retain(|spend| now < spend.at + limit.per);
    let mut window = spending.window(now, &limit);
    let refund_at = window.refund(store);

    let is_drain_first = spending.queue.is_drain_first(now);
    spending.waiting.retain(|request| {
        let is_resize = matches!(request.requester, Requester::Loop(Loop::Vertical, _));
        let verdict = check_pause(store).map_err(|held| held.to_string()).and_then(|()| {
            window.check(&request.cost).map_err(|spent| spent.why)?;
            if is_resize && is_drain_first {
                return Err(format!("a scale-down has waited longer for DisruptionLimit {}", limit.meta.key));
            }
            Ok(())
        });
        match verdict {
            Ok(()) if is_resize => spending.queue.on_resize_served(),
            Err(_) if is_resize => {
                spending.queue.on_resize_refused(now, now + 2 * settings.recommender_interval)
            }
            _ => {}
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
    let can_write =
        spending.sent.is_none() && !writes.is_open(&target.uid) && !limit.status.is_from_the_future;
    let retry_at = (is_due && can_write && now < spending.retry_at).then_some(spending.retry_at);
    spending.tidy_at = window.next_expiry().map(|at| at.rounded_up_to(TIDY_EVERY));
    if is_due && can_write && retry_at.is_none() {
        let action = match stored {
            None => Action::CreateLimit,
            Some(_) => {
                let (writer, allowed) = (spending.new_writer(now), window.allowed);
                let status =
                    LimitStatus { spending: window.spending, allowed, writer, is_from_the_future: false };
                let (unrecorded, requests) =
                    (std::mem::take(&mut spending.unrecorded), std::mem::take(&mut spending.waiting));
                (spending.sent, spending.is_resized) =
                    (Some(StatusWrite { status: status.clone(), unrecorded, requests }), false);
                Action::SetLimitStatus(status)
            }
        };
        writes.send(now, Sender::Gate, target, action);
    } else if !is_due {
        // Another process has counted them.
        spending.unrecorded.clear();
    }
    let deadlines = spending.waiting.iter().map(|request| request.deadline);
    spending.reconcile_at = deadlines.chain(refund_at).chain(retry_at).min();
}
