//! The network between the guards and the API server.

use std::ops::RangeInclusive;
use std::time::Duration;

use holdfast_model::{Name, Random, Time, TimerQueue, random_stream};
use holdfast_node::guard::{Answer, Ask, Input};
use holdfast_protocol::REQUEST_TIMEOUT;
use rand::RngExt;

use crate::faults::Faults;

const LATENCY_MILLIS: RangeInclusive<u64> = 2..=30;

/// One process of one node's guard. Replies to an earlier process are dropped.
#[derive(Clone)]
pub(super) struct Address {
    pub(super) node: Name,
    pub(super) incarnation: u64,
}

/// A guard's request on its way to the API server.
pub(super) struct Call {
    pub(super) from: Address,
    pub(super) ask: Ask,
    /// When the caller gives up. `None` if it has already.
    deadline: Option<Time>,
}

/// The network between the guards and the API server.
pub(super) struct Wire {
    pub(super) to_api: TimerQueue<Call>,
    pub(super) to_guards: TimerQueue<(Address, Input)>,
    faults: Faults,
    random: Random,
}

impl Wire {
    pub(super) fn new(seed: u64, faults: Faults) -> Self {
        let random = random_stream(seed, "guards' network");
        Self { to_api: TimerQueue::default(), to_guards: TimerQueue::default(), faults, random }
    }

    pub(super) fn next_time(&self) -> Option<Time> {
        self.to_api.next_time().into_iter().chain(self.to_guards.next_time()).min()
    }

    pub(super) fn send(&mut self, now: Time, from: Address, ask: Ask) {
        let (arrival, deadline) = (now + self.latency(), now + REQUEST_TIMEOUT);
        let is_write = matches!(ask, Ask::Write(..) | Ask::Claim(..) | Ask::Release(_));
        if self.random.random_bool(self.faults.lost_requests) {
            self.fail(deadline, from, "the request timed out");
        } else if is_write && self.random.random_bool(self.faults.late_writes) {
            self.fail(arrival, from.clone(), "the connection was reset");
            let delay = self.random.random_range(Duration::ZERO..REQUEST_TIMEOUT);
            self.to_api.add(now + delay, Call { from, ask, deadline: None });
        } else {
            self.to_api.add(arrival, Call { from, ask, deadline: Some(deadline) });
        }
    }

    pub(super) fn reply(&mut self, now: Time, call: Call, answer: Result<Answer, Name>) {
        let Some(deadline) = call.deadline else { return };
        if self.random.random_bool(self.faults.lost_replies) {
            return self.fail(deadline, call.from, "the request timed out");
        }
        let arrival = now + self.latency();
        self.to_guards.add(arrival, (call.from, Input::Answered(answer)));
    }

    fn fail(&mut self, at: Time, caller: Address, why: &'static str) {
        self.to_guards.add(at, (caller, Input::Answered(Err(Name::new_static(why)))));
    }

    fn latency(&mut self) -> Duration {
        Duration::from_millis(self.random.random_range(LATENCY_MILLIS))
    }
}
