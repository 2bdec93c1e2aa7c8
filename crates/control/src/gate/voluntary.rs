//! Disruptions that can wait, and so are recorded in the limit before they happen.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{DisruptionLimit, Kind, Pod, SpendingEntry, Store, Time};
use holdfast_protocol::{Action, EvictionAnswer, REQUEST_TIMEOUT, Reason};

use super::spending::Requester;
use super::window::{named_spend, unnamed_spend};
use super::{AsGateContext, Gate, GateContext, Stage, review};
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
        let resizes_first_until = self.spending.queue.resizes_first_until(now);
        resizes_first_until.map_or(Ok(()), |until| Err(LimitWait::BehindResizes { until }))
    }

    /// For how many of these pods `ask_for_drain` would be granted now, if for any.
    pub(crate) fn room_for(&self, now: Time, store: &Store, pods: &[Arc<Pod>]) -> Result<usize, LimitWait> {
        let limit = DisruptionLimit::in_force(store).cloned().unwrap_or_default();
        let window = self.spending.window(now, &limit);
        let costs: Vec<SpendingEntry> = pods.iter().map(|pod| named_spend(now, pod)).collect();
        match window.room_for(&costs) {
            0 => {
                let until = window.check(&[unnamed_spend(now, 1)]).err().and_then(|refusal| refusal.until);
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
pub(crate) fn request_disruption(context: &mut impl AsGateContext, pod: &Pod, ends_pod: bool) {
    let GateContext { now, gate, .. } = context.gate_context();
    let cost = if ends_pod { named_spend(now, pod) } else { unnamed_spend(now, 1) };
    gate.spending.ask(now, Requester::Resize(pod.uid().clone()), vec![cost], true);
}

/// For all these pods or none. The answer comes from `Gate::take_answers`.
pub(crate) fn ask_for_drain(context: &mut impl AsGateContext, requester: Requester, pods: &[Arc<Pod>]) {
    let GateContext { now, view, gate, .. } = context.gate_context();
    let cost = pods.iter().map(|pod| named_spend(now, pod));
    if view.is_available(Kind::DisruptionLimit) {
        return gate.spending.ask(now, requester, cost.collect(), true);
    }
    // There is no limit to write to, so `room_for` alone has set the pace.
    cost.for_each(|spend| gate.spending.record_later(now, spend));
    gate.spending.answers.push((requester, EvictionAnswer::Granted));
}

/// Sends one eviction for a pod that was granted room. Returns false if the limit has been paused since.
pub(crate) fn evict(
    context: &mut impl AsGateContext,
    pod: &Arc<Pod>,
    reason: Reason,
    grace: Option<Duration>,
) -> bool {
    let GateContext { now, settings, view, gate, writes, .. } = context.gate_context();
    if review(view.store(), settings, &reason).is_err() {
        return false;
    }
    let (sender, reason) = (Sender::GateFor(reason.decided_by()), Arc::new(reason));
    writes.send(now, sender, pod.reference(), Action::Evict(reason.clone(), grace));
    gate.decisions_made += 1;
    gate.begin(pod.clone(), reason, Stage::EvictionSent { until: now + REQUEST_TIMEOUT });
    true
}
