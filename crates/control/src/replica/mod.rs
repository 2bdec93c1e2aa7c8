//! One process among several: it answers the webhooks always, and runs the loops whose Leases it holds.
//!
//! Each term begins as a restart does, from new lists. Those are asked for only when no earlier request,
//! its own or a predecessor's, can still land.

mod election;

use std::time::Duration;

use holdfast_model::{Map, Name, Store, Time};
use holdfast_protocol::cloud::CloudReply;
use holdfast_protocol::election::Fence;
use holdfast_protocol::telemetry::{Gauges, Observation};
use holdfast_protocol::{Input, Loop, Loops, Output, Reply, RequestId, Settings};

use self::election::Election;
use crate::control::Control;
use crate::enabled_loops::EnabledLoops;
use crate::writes::DEADLINE;

/// How long a stop waits for each of its phases.
const STOP_PHASE_TIMEOUT: Duration = Duration::from_secs(2);

/// The loops wrapped in leader election and a graceful stop.
pub struct Replica {
    control: Control,
    /// `None` where no leader is elected.
    election: Option<Election>,
    wanted: Vec<Loop>,
    conflicting_loops: Vec<Loop>,
    /// `None` before the first lists.
    running: Option<Vec<Loop>>,
    /// The loops' requests and cloud calls that may yet land, each with the time from which it cannot.
    in_flight: Map<RequestId, Time>,
    phase: Phase,
}

/// How far a graceful stop has got.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// No stop was asked for.
    Serving,
    /// The loops make nodes schedulable again and hand back the pods that they were moving.
    Unwinding { until: Time },
    /// The last requests land, and the gate records what it has spent.
    Finishing { until: Time },
    /// The Leases are given back.
    Resigning { until: Time },
}

impl Replica {
    /// Without an `identity` it takes no Lease, and runs its loops as if it were alone.
    pub fn new(settings: Settings, enabled_loops: EnabledLoops, identity: Option<Name>, seed: u64) -> Self {
        let wanted = enabled_loops.loops();
        let leases = wanted.iter().map(|name| (*name, enabled_loops.lease_of(*name, &settings))).collect();
        let election = identity.map(|identity| Election::new(&identity, &settings.election, leases));
        let mut control = Control::new(settings, enabled_loops, seed);
        control.keep_only(&[]);
        let (conflicting_loops, in_flight) = Default::default();
        Self { control, election, wanted, conflicting_loops, running: None, in_flight, phase: Phase::Serving }
    }

    pub(crate) fn store(&self) -> &Store {
        self.control.context.view.store()
    }

    pub(crate) fn runs(&self, control_loop: Loop) -> bool {
        self.running().contains(&control_loop)
    }

    fn running(&self) -> &[Loop] {
        self.running.as_deref().unwrap_or_default()
    }

    fn may_run(&self, now: Time, control_loop: Loop) -> bool {
        matches!(self.phase, Phase::Serving | Phase::Unwinding { .. })
            && !self.conflicting_loops.contains(&control_loop)
            && self.election.as_ref().is_none_or(|election| election.holds(now, control_loop))
    }

    /// Ends the term if a loop may no longer run. Called first, so that no renewal can hide that a Lease had lapsed.
    fn check_term(&mut self, now: Time) {
        if let Phase::Unwinding { until } = self.phase
            && (until <= now || self.control.is_unwound())
        {
            self.phase = Phase::Finishing { until: now + STOP_PHASE_TIMEOUT };
        }
        if !self.running().iter().all(|control_loop| self.may_run(now, *control_loop)) {
            self.end_term();
        }
    }

    fn end_term(&mut self) {
        if !self.running().is_empty() {
            self.control.keep_only(&[]);
            self.running = Some(Vec::new());
            // A request that has not been sent yet would go without a fence, so it is dropped.
            self.control.context.writes.take_requests();
            self.control.context.output.cloud_calls.clear();
            self.control.context.observe(Observation::Leads(Vec::new()));
        }
    }

    fn begin_term_if_due(&mut self, now: Time) {
        let due: Vec<Loop> = self.wanted.iter().copied().filter(|name| self.may_run(now, *name)).collect();
        let is_settled = self.election.as_ref().is_none_or(|election| election.is_settled(now));
        if self.running.as_ref() == Some(&due) || !is_settled {
            return;
        }
        self.end_term();
        if self.in_flight.is_empty() {
            self.control.start_afresh(&due);
            if !due.is_empty() {
                self.control.context.observe(Observation::Leads(due.clone()));
            }
            self.running = Some(due);
        }
    }

    fn is_at_rest(&self) -> bool {
        let context = &self.control.context;
        context.gate.is_at_rest() && !context.writes.announcements.awaits_watch()
    }

    /// The Leases are not renewed while the last requests land, since the fence has bounded those.
    fn hand_over(&mut self, now: Time) {
        if let Phase::Finishing { until } = self.phase
            && self.in_flight.is_empty()
            && (until <= now || self.is_at_rest())
        {
            self.phase = Phase::Resigning { until: now + STOP_PHASE_TIMEOUT };
            self.election.iter_mut().for_each(|election| election.resign(now));
        }
        let output = &mut self.control.context.output;
        if let Phase::Resigning { until } = self.phase {
            self.election.iter_mut().for_each(|election| election.poll(now, output));
            let has_released_all = self.election.as_ref().is_none_or(Election::has_released_all);
            output.has_stopped = until <= now || has_released_all;
        }
    }
}

impl Loops for Replica {
    fn handle(&mut self, now: Time, input: Input) {
        self.check_term(now);
        match input {
            Input::LeaseReply(id, reply) => {
                if let Some(election) = &mut self.election {
                    election.on_reply(now, id, reply, &mut self.control.context.output);
                }
            }
            Input::ConflictingControllers(conflicting_loops) => self.conflicting_loops = conflicting_loops,
            Input::Stop if self.phase == Phase::Serving => {
                self.control.context.is_stopping = true;
                self.phase = Phase::Unwinding { until: now + STOP_PHASE_TIMEOUT };
                self.check_term(now);
            }
            Input::Reply(_, Reply::Unknown) | Input::CloudReply(_, CloudReply::Unknown(_)) => {
                self.control.handle(now, input)
            }
            Input::Reply(id, _) | Input::CloudReply(id, _) => {
                self.in_flight.swap_remove(&id);
                self.control.handle(now, input);
            }
            input => self.control.handle(now, input),
        }
    }

    fn poll(&mut self, now: Time) -> Output {
        self.check_term(now);
        self.in_flight.retain(|_, until| now < *until);
        if self.phase == Phase::Serving {
            if let Some(election) = &mut self.election {
                election.poll(now, &mut self.control.context.output);
            }
            self.begin_term_if_due(now);
        } else {
            self.hand_over(now);
        }

        let mut output = self.control.poll(now);
        if self.running().is_empty() {
            let is_at_rest = self.in_flight.is_empty() && self.is_at_rest();
            let stop = match self.phase {
                Phase::Serving => None,
                Phase::Unwinding { .. } => Some(now),
                Phase::Finishing { .. } if is_at_rest => Some(now),
                Phase::Finishing { until } | Phase::Resigning { until } => (now < until).then_some(until),
            };
            let landed = self.in_flight.values().copied().max();
            output.wake_at = [output.wake_at, stop, landed].into_iter().flatten().min();
        } else {
            if let Phase::Unwinding { until } = self.phase {
                let next = if self.control.is_unwound() { now } else { until };
                output.wake_at = Some(output.wake_at.map_or(next, |at| at.min(next)));
            }
            output.fence =
                self.election.as_ref().map_or(Fence::NONE, |election| election.fence(self.running()));
            let until = output.fence.land_by.min(now + DEADLINE);
            let writes = output.requests.iter().filter(|request| !request.action.is_read());
            let sent = writes.map(|request| request.id).chain(output.cloud_calls.iter().map(|call| call.id));
            self.in_flight.extend(sent.map(|id| (id, until)));
        }
        output
    }

    fn gauges(&self) -> Gauges {
        self.control.gauges()
    }
}
