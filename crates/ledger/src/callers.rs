//! Adds to a record who asked for the removal.
//!
//! A call has no UID, so it is matched by name and time. That is done when the ledger is read, because
//! the call and the death can arrive in either order, hours apart.

use std::time::Duration;

use holdfast_model::{Kind, Time};
use holdfast_protocol::{Attribution, CausalStep, Cause, Certainty};

use crate::{Call, Caller, Record, Verb};

/// The API keeps the start of a termination in whole seconds.
const SLACK: Duration = Duration::from_secs(2);

/// The stock components that delete, and what their deletes mean.
const CONTROLLERS: [(&str, Cause); 11] = [
    ("replicaset-controller", Cause::Owner),
    ("replication-controller", Cause::Owner),
    ("statefulset-controller", Cause::Owner),
    ("daemon-set-controller", Cause::Owner),
    ("job-controller", Cause::Owner),
    ("generic-garbage-collector", Cause::Owner),
    ("pod-garbage-collector", Cause::NodeLost),
    ("node-controller", Cause::Taint),
    ("taint-eviction-controller", Cause::Taint),
    ("system:kube-scheduler", Cause::Preemption),
    ("scheduler", Cause::Preemption),
];

impl Caller {
    /// Components that share their credentials differ only in how their user agent ends.
    fn stock_cause(&self) -> Option<Cause> {
        let service_account = self.user.strip_prefix("system:serviceaccount:kube-system:");
        let agent = self.agent.as_deref().filter(|agent| agent.starts_with("kube-"));
        let system = Some(self.user.as_str()).filter(|user| user.starts_with("system:"));
        let names = [service_account, system, agent.and_then(|agent| agent.rsplit('/').next())];
        CONTROLLERS.iter().find(|(name, _)| names.contains(&Some(name))).map(|(_, cause)| *cause)
    }
}

impl Record {
    /// The times at which a call could have begun this death.
    pub(crate) fn call_window(&self) -> [Time; 2] {
        [self.not_before.unwrap_or(self.disruption.at) - SLACK, self.disruption.at + SLACK]
    }

    /// `calls` are those for its name in its window, oldest first.
    pub(crate) fn add_callers(&mut self, calls: &[Call]) {
        let (kind, attribution) = (self.disruption.subject.kind, &mut self.disruption.attribution);
        let could_be_it = |call: &&Call| match attribution.cause {
            _ if !self.occurrence.is_empty() => false,
            Cause::Eviction | Cause::Resize => call.verb == Verb::Evict,
            Cause::ScaleDown if kind == Kind::Pod => call.verb == Verb::Evict,
            Cause::Cloud | Cause::ZoneRebalance if kind == Kind::Pod => true,
            _ if is_unexplained(attribution) => true,
            Cause::Oom | Cause::NodePressure | Cause::Failed => false,
            _ => call.verb == Verb::Delete,
        };
        let mut calls: Vec<&Call> = calls.iter().filter(could_be_it).collect();
        calls.sort_by_key(|call| call.key.name.is_empty());
        let Some(first) = calls.first().copied() else { return };
        // The first delete began the termination. Evictions by other users are kept too, because a dry run can
        // look just like a real one.
        let mut users = vec![&first.caller.user];
        calls.retain(|call| {
            let is_new =
                first.verb == Verb::Evict && call.verb == Verb::Evict && !users.contains(&&call.caller.user);
            users.extend(is_new.then_some(&call.caller.user));
            is_new || std::ptr::eq(*call, first)
        });
        let step = |call: &&Call| {
            let object = if call.key.name.is_empty() { "all that match a selector" } else { "it" };
            let what = format!("a request to {} {object} comes from {}", call.verb.name(), call.caller);
            CausalStep::new(call.from, what)
        };
        attribution.chain.extend(calls.iter().map(step));
        match calls.len() {
            // The autoscaler's own evidence already says whose eviction took effect.
            _ if is_an_autoscalers(attribution.cause) && attribution.certainty <= Certainty::Observed => {}
            1 => name_caller(attribution, kind, first),
            _ => attribution.why += "; more than one caller asked at that moment",
        }
    }
}

fn is_an_autoscalers(cause: Cause) -> bool {
    matches!(cause, Cause::Resize | Cause::ScaleDown | Cause::Cloud | Cause::ZoneRebalance)
}

/// Whether the `DisruptionTarget` condition, which tells a plain delete from other causes, may have been missed.
fn is_unexplained(attribution: &Attribution) -> bool {
    attribution.cause == Cause::Unknown
        || (attribution.cause, attribution.certainty) == (Cause::NodeLost, Certainty::Inferred)
}

fn name_caller(attribution: &mut Attribution, kind: Kind, Call { verb, caller, key, .. }: &Call) {
    let is_guess = is_unexplained(attribution) || key.name.is_empty();
    let certainty = if is_guess { Certainty::Inferred } else { Certainty::Observed };
    let user = &caller.user;
    let stock_cause = if kind == Kind::Pod { caller.stock_cause() } else { None };
    let (cause, why) = match (verb, stock_cause) {
        // The cause is already known, so the call adds only the actor.
        _ if attribution.cause == Cause::ScaleDown => return attribution.actor = user.into(),
        // Whoever deleted the object, the cloud took the machine.
        _ if matches!(attribution.cause, Cause::Cloud | Cause::ZoneRebalance) => return,
        (Verb::Evict, _) => (Cause::Eviction, format!("evicted through the Eviction API by {user}")),
        _ if attribution.certainty <= Certainty::Observed && attribution.cause != Cause::Deleted => return,
        (_, Some(cause)) if cause == attribution.cause => (cause, attribution.why.clone()),
        (_, Some(cause)) => (cause, format!("deleted by {caller}")),
        (_, None) => (Cause::Deleted, format!("deleted by {user}")),
    };
    let chain = std::mem::take(&mut attribution.chain);
    *attribution = Attribution::new(cause, certainty, user, why).after(chain);
}
