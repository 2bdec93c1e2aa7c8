//! Disruptions that can wait, and so are recorded in the limit before they happen.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{DisruptionLimit, Kind, Name, Pod, SpendingEntry, Store, Time};
use holdfast_protocol::{ANSWER_TIMEOUT, Action, EvictionAnswer, Loop, REQUEST_TIMEOUT, Reason};

use super::spending::{LimitRequest, Requester};
use super::window::{named_spend, unnamed_spend};
use super::{Gate, Stage, Termination, review};
use crate::context::LoopContext;
use crate::writes::Sender;

/// Why a drain has to wait for the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LimitWait {
    Spent { allowed: usize, per: Duration, until: Option<Time> },
    BehindResizes { until: Time },
}

impl Gate {
    /// Whether a drain of so many pods may begin, beside drains that have `promised` pods still to evict.
    /// One that is larger than the limit begins in an empty window, and goes on in the next.
    pub(crate) fn check_drain(
        &self,
        now: Time,
        store: &Store,
        promised: usize,
        pods: usize,
    ) -> Result<(), LimitWait> {
        let limit = DisruptionLimit::in_force(store).cloned().unwrap_or_default();
        let mut window = self.spending.window(now, &limit);
        let unnamed = |pods| [unnamed_spend(now, pods)];
        window.add(&unnamed(promised));
        let spent = |until| LimitWait::Spent { allowed: window.allowed, per: limit.per, until };
        window.check(&unnamed(pods)).map_err(|refusal| spent(refusal.until))?;
        self.spending
            .queue
            .resizes_first_until(now)
            .map_or(Ok(()), |until| Err(LimitWait::BehindResizes { until }))
    }

    /// For how many of these pods `ask_for_drain` would be granted now, if for any.
    pub(crate) fn room_for(&self, now: Time, store: &Store, pods: &[Arc<Pod>]) -> Result<usize, LimitWait> {
        let limit = DisruptionLimit::in_force(store).cloned().unwrap_or_default();
        let window = self.spending.window(now, &limit);
        let costs: Vec<SpendingEntry> = pods.iter().map(|pod| named_spend(now, pod)).collect();
        match window.room_for(&costs) {
            0 => {
                let until = window
                    .check(&[SpendingEntry { at: now, pods: 1, pod: None }])
                    .err()
                    .and_then(|refusal| refusal.until);
                Err(LimitWait::Spent { allowed: window.allowed, per: limit.per, until })
            }
            room => Ok(room),
        }
    }

    /// While a drain waits, it keeps its place ahead of the resizes that come after it.
    pub(crate) fn set_drain_waiting(&mut self, now: Time, is_waiting: bool) {
        self.spending.queue.set_drain_waiting(now, is_waiting);
    }

    pub(crate) fn is_drain_waiting(&self) -> bool {
        self.spending.queue.has_drain()
    }

    /// Counts pods that were lost to something that the gate cannot hold.
    pub(crate) fn count_lost(&mut self, now: Time, pods: usize) {
        if pods > 0 {
            self.spending.record_later(now, unnamed_spend(now, pods));
        }
    }
}

/// The answer comes from `Gate::take_answers`.
pub(crate) fn request_disruption(context: &mut LoopContext, pod: &Pod, ends_pod: bool) {
    let cost = if ends_pod { named_spend(context.now, pod) } else { unnamed_spend(context.now, 1) };
    ask(context, Requester::Loop(Loop::Vertical, pod.uid().clone()), vec![cost]);
}

/// For all these pods or none. The answer comes from `Gate::take_answers`.
pub(crate) fn ask_for_drain(context: &mut LoopContext, node: &Name, pods: &[Arc<Pod>]) {
    let (now, requester) = (context.now, Requester::Loop(Loop::Autoscaler, node.clone()));
    if context.view.is_available(Kind::DisruptionLimit) {
        return ask(context, requester, pods.iter().map(|pod| named_spend(now, pod)).collect());
    }
    // There is no limit to write to, so `room_for` alone has set the pace.
    pods.iter().for_each(|pod| context.gate.spending.record_later(now, named_spend(now, pod)));
    context.gate.spending.answers.push((requester, EvictionAnswer::Granted));
}

fn ask(context: &mut LoopContext, requester: Requester, cost: Vec<SpendingEntry>) {
    let request = LimitRequest { requester, cost, is_recorded: true, deadline: context.now + ANSWER_TIMEOUT };
    context.gate.spending.ask(context.now, request);
}

/// Sends one eviction for a pod that was granted room. Returns false if the limit has been paused since.
pub(crate) fn evict(
    context: &mut LoopContext,
    pod: &Arc<Pod>,
    reason: Reason,
    grace: Option<Duration>,
) -> bool {
    let LoopContext { now, settings, view, gate, writes, .. } = context;
    if review(view.store(), settings, &reason).is_err() {
        return false;
    }
    let (reason, stage) = (Arc::new(reason), Stage::EvictionSent { until: *now + REQUEST_TIMEOUT });
    writes.send(
        *now,
        Sender::GateFor(reason.decided_by()),
        pod.reference(),
        Action::Evict(reason.clone(), grace),
    );
    gate.decisions_made += 1;
    let termination =
        Termination { pod: pod.clone(), reason, decision: gate.decisions_made, stage, is_withdrawn: false };
    gate.terminations.insert(pod.uid().clone(), termination);
    true
}
