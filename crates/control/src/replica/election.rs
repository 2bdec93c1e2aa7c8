//! Which loops this replica may run: one Lease for each, as stock's components elect their leaders.
//!
//! No clocks are compared. A leader counts from when it sent its last renewal, and a rival from when it
//! first read that renewal, which is later.

use std::time::Duration;

use holdfast_model::{Key, Kind, Name, Time, Version};
use holdfast_protocol::election::{Fence, LeaseAction, LeaseCall, LeaseReply, LeaseSpec};
use holdfast_protocol::settings::ElectionSettings;
use holdfast_protocol::telemetry::Observation;
use holdfast_protocol::{Finding, Loop, Output, RequestId, Rule};

use crate::warning::warning;

/// One replica's part in the leader election for each of its loops.
pub(super) struct Election {
    leases: Vec<LoopLease>,
    calls_made: u64,
    /// Once it has resigned, it gives its Leases back and takes none.
    has_resigned: bool,
}

/// The state of the election for one loop's Lease.
struct LoopLease {
    control_loop: Loop,
    key: Key,
    /// This replica's. No other process has it, not even an earlier one of the same pod.
    identity: Name,
    settings: ElectionSettings,
    observed: Option<ObservedLease>,
    /// Whether a write may rely on `observed`.
    is_fresh: bool,
    open: Option<OpenCall>,
    /// When the last write that made or kept it ours was sent.
    renewed: Option<Time>,
    /// The last replica for which we let the Lease expire. That replica may not have the loop enabled, so each gets
    /// one chance.
    offered_to: Option<Name>,
    /// We have stopped renewing it, so that another replica can take it.
    is_on_offer: bool,
    next_call: Time,
    has_tried: bool,
    /// The last failure that was reported.
    last_failure: Option<Name>,
}

/// A Lease as it was last read, and since when it has had that version.
struct ObservedLease {
    /// `None` if there is no Lease.
    version: Option<Version>,
    spec: LeaseSpec,
    since: Time,
}

/// A read or write of a Lease that has no reply yet.
struct OpenCall {
    id: RequestId,
    sent: Time,
    is_write: bool,
}

impl Election {
    pub(super) fn new(identity: &Name, settings: &ElectionSettings, leases: Vec<(Loop, Key)>) -> Self {
        let lease = |(control_loop, key)| LoopLease {
            control_loop,
            key,
            identity: identity.clone(),
            settings: settings.clone(),
            observed: None,
            is_fresh: false,
            open: None,
            renewed: None,
            offered_to: None,
            is_on_offer: false,
            next_call: Time::default(),
            has_tried: false,
            last_failure: None,
        };
        Self { leases: leases.into_iter().map(lease).collect(), calls_made: 0, has_resigned: false }
    }

    pub(super) fn holds(&self, now: Time, control_loop: Loop) -> bool {
        self.leases.iter().any(|lease| lease.control_loop == control_loop && lease.is_held(now))
    }

    /// Whether no Lease is about to be won, so that what is held now is likely to stay so.
    pub(super) fn is_settled(&self, now: Time) -> bool {
        self.leases.iter().all(|lease| lease.has_tried && (lease.is_held(now) || !lease.is_writing()))
    }

    pub(super) fn fence(&self, loops: &[Loop]) -> Fence {
        let leases = self.leases.iter().filter(|lease| loops.contains(&lease.control_loop));
        let renewals = leases.map(|lease| (lease.renewed.unwrap_or_default(), &lease.settings));
        let Some((at, settings)) = renewals.min_by_key(|(at, _)| *at) else { return Fence::NONE };
        Fence { send_by: at + settings.renew_deadline, land_by: at + settings.lease_duration }
    }

    pub(super) fn resign(&mut self, now: Time) {
        if !std::mem::replace(&mut self.has_resigned, true) {
            self.leases.iter_mut().for_each(|lease| lease.next_call = now);
        }
    }

    pub(super) fn has_released_all(&self) -> bool {
        self.has_resigned && self.leases.iter().all(|lease| !lease.may_be_ours())
    }

    pub(super) fn on_reply(&mut self, now: Time, id: RequestId, reply: LeaseReply, output: &mut Output) {
        let is_answered = |lease: &&mut LoopLease| lease.open.as_ref().is_some_and(|call| call.id == id);
        if let Some(lease) = self.leases.iter_mut().find(is_answered) {
            if self.has_resigned && !matches!(reply, LeaseReply::Failed(_)) {
                lease.next_call = now;
            }
            lease.on_reply(now, reply, output);
        }
    }

    /// Leaves each Lease to the replica that holds the first, because loops in different replicas do not see each
    /// other's plans.
    fn yield_to_first_holder(&mut self, now: Time) {
        let Some((first, later)) = self.leases.split_first_mut() else { return };
        let Some(leader) = first.active_rival(now) else { return };
        for lease in later {
            if lease.is_held(now) && lease.open.is_none() && lease.offered_to.as_ref() != Some(leader) {
                (lease.offered_to, lease.is_on_offer, lease.renewed) = (Some(leader.clone()), true, None);
            }
        }
    }

    pub(super) fn poll(&mut self, now: Time, output: &mut Output) {
        self.yield_to_first_holder(now);
        let mut holds_earlier = true;
        for lease in &mut self.leases {
            let ElectionSettings { renew_deadline, retry_period, .. } = lease.settings;
            if lease.times_out_at().is_some_and(|at| at <= now) {
                lease.on_reply(now, LeaseReply::Failed("no answer in time".into()), output);
            }
            // The holder of the first Lease gets a head start for the others, so that the loops share one view.
            let head_start = if holds_earlier { Duration::ZERO } else { renew_deadline };
            let mut due = if self.has_resigned {
                lease.may_be_ours().then(|| (lease.next_call, lease.release()))
            } else {
                Some(lease.acquire_or_renew(now, head_start))
            };
            if let Some((_, action)) = due.take_if(|(at, _)| *at <= now && lease.open.is_none()) {
                self.calls_made += 1;
                let id = RequestId(self.calls_made);
                lease.open = Some(OpenCall { id, sent: now, is_write: action != LeaseAction::Read });
                lease.next_call = now + retry_period;
                output.lease_calls.push(LeaseCall { id, lease: lease.key.clone(), action });
            }
            let next = lease.times_out_at().or(due.map(|(at, _)| at));
            let lapse = lease.renewed.map(|at| at + renew_deadline).filter(|at| now < *at);
            output.elect_at = [output.elect_at, next, lapse].into_iter().flatten().min();
            holds_earlier &= lease.is_held(now);
        }
    }
}

impl LoopLease {
    /// When the open call is given up. As client-go does, this leaves time for a second try before the deadline.
    fn times_out_at(&self) -> Option<Time> {
        Some(self.open.as_ref()?.sent + (self.settings.renew_deadline / 2).max(Duration::from_secs(1)))
    }

    fn is_writing(&self) -> bool {
        self.open.as_ref().is_some_and(|call| call.is_write)
    }

    /// What was last read, if a write may rely on it.
    fn fresh(&self) -> Option<&ObservedLease> {
        if self.is_fresh { self.observed.as_ref() } else { None }
    }

    fn is_held(&self, now: Time) -> bool {
        self.renewed.is_some_and(|at| now < at + self.settings.renew_deadline)
    }

    fn is_ours(&self) -> bool {
        self.observed.as_ref().is_some_and(|seen| seen.version.is_some() && seen.spec.holder == self.identity)
    }

    /// The holder, if that is another replica which has just renewed it.
    fn active_rival(&self, now: Time) -> Option<&Name> {
        let ObservedLease { spec: LeaseSpec { holder, .. }, since, .. } = self.observed.as_ref()?;
        let is_active = now < *since + self.settings.retry_period;
        (is_active && !holder.is_empty() && *holder != self.identity).then_some(holder)
    }

    fn may_be_ours(&self) -> bool {
        self.is_ours() || self.is_writing()
    }

    /// The next call that wins or keeps the Lease, and when it is due.
    fn acquire_or_renew(&self, now: Time, head_start: Duration) -> (Time, LeaseAction) {
        let Some(ObservedLease { version, spec, since }) = self.fresh() else {
            return (self.next_call, LeaseAction::Read);
        };
        let due = match &spec.holder {
            _ if self.is_ours() && self.renewed.is_some() => self.next_call,
            holder if *holder == self.identity && (!self.is_on_offer || head_start.is_zero()) => now,
            holder if holder.is_empty() => *since + head_start,
            _ => *since + spec.duration + head_start,
        };
        if now.max(self.next_call) < due {
            return (self.next_call, LeaseAction::Read);
        }
        let is_new = !self.is_ours();
        let wanted = LeaseSpec {
            holder: self.identity.clone(),
            duration: Duration::from_secs(self.settings.lease_duration.as_secs_f64().ceil() as u64),
            acquired: if is_new { Some(now) } else { spec.acquired },
            renewed: Some(now),
            transitions: spec.transitions.saturating_add(u32::from(is_new && version.is_some())),
        };
        match version {
            Some(version) => (due, LeaseAction::Replace(version.clone(), wanted)),
            None => (due, LeaseAction::Create(wanted)),
        }
    }

    fn release(&self) -> LeaseAction {
        match self.fresh() {
            Some(ObservedLease { version: Some(version), spec, .. }) if self.is_ours() => {
                LeaseAction::Replace(version.clone(), LeaseSpec { holder: Name::default(), ..spec.clone() })
            }
            _ => LeaseAction::Read,
        }
    }

    fn on_reply(&mut self, now: Time, reply: LeaseReply, output: &mut Output) {
        let Some(OpenCall { sent, is_write, .. }) = self.open.take() else { return };
        let earlier = self.observed.take();
        let known = earlier.as_ref().map(|observed| observed.spec.clone()).unwrap_or_default();
        let (version, spec) = match reply {
            LeaseReply::Is(version, spec) => (Some(version), spec),
            // Whoever held a Lease that was deleted may not know that yet.
            LeaseReply::Absent if !is_write => (None, known.clone()),
            LeaseReply::Absent | LeaseReply::Outdated => {
                (self.observed, self.is_fresh, self.next_call) = (earlier, false, now);
                return;
            }
            LeaseReply::Failed(why) => {
                if self.last_failure.as_ref() != Some(&why) {
                    output.findings.push(self.finding(&why));
                }
                (self.observed, self.is_fresh, self.has_tried) = (earlier, false, true);
                self.last_failure = Some(why);
                return;
            }
        };
        if version.is_none() || spec.holder != self.identity {
            self.renewed = None;
            // The replica that it was offered to has taken it, so it does run the loop.
            self.offered_to.take_if(|leader| *leader == spec.holder);
        } else if is_write {
            (self.renewed, self.last_failure, self.is_on_offer) = (Some(sent), None, false);
        } else if !self.is_on_offer {
            // This read follows a call that failed, so the renewal is late already.
            self.next_call = now;
        }
        if ![&known.holder, &self.identity, &Name::default()].contains(&&spec.holder) {
            output.observations.push(Observation::Follows(self.control_loop, spec.holder.clone()));
        }
        let since = earlier.filter(|seen| seen.version == version).map_or(now, |seen| seen.since);
        self.observed = Some(ObservedLease { version, spec, since });
        (self.is_fresh, self.has_tried) = (true, true);
    }

    fn finding(&self, why: &str) -> Finding {
        let (key, name) = (&self.key, self.control_loop.name());
        let message = format!("could not use the Lease {key}, without which {name} does not run: {why}");
        warning(Rule::LeaseFailed, Kind::Lease, &key.name, message)
    }
}
