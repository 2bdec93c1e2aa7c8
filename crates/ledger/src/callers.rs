//! Adds to a record who asked for the removal.
//!
//! A call has no UID, so it is matched by name and time. That is done when the ledger is read, because
//! the call and the death can arrive in either order, hours apart.

use std::time::Duration;

use holdfast_model::{Kind, Time};
use holdfast_protocol::evidence::{Call, Verb};
use holdfast_protocol::{Attribution, CausalStep, Cause, Certainty, Disruption};

use crate::Record;
use crate::names::is_generated;
use crate::programs::Program;

/// The API keeps the start of a termination in whole seconds.
const SLACK: Duration = Duration::from_secs(2);

/// A request that comes later than this is known to be late by its Event alone.
const LATE_WITHIN: Duration = Duration::from_secs(7);

/// So many other callers of one death are listed.
const MAX_RIVALS: usize = 4;

pub(crate) const ALREADY_TERMINATING: &str = "its termination had already begun";
pub(crate) const HELD_UP: &str = "a budget may have kept it until someone deleted it";

impl Record {
    /// The times at which a call could have begun this death, or be taken for its beginning.
    pub(crate) fn call_window(&self) -> [Time; 2] {
        [self.not_before.unwrap_or(self.disruption.at) - SLACK, self.disruption.at + LATE_WITHIN]
    }

    /// `calls` are those for its name in its window, oldest first.
    pub(crate) fn add_callers<'a>(&mut self, calls: impl IntoIterator<Item = &'a Call>) {
        if !self.occurrence.is_empty() {
            return;
        }
        let (at, was_seen) = (self.disruption.at, self.not_before.is_none());
        let calls: Vec<&Call> = calls.into_iter().filter(|call| !call.is_cleanup()).collect();
        let since_then = calls.iter().copied().filter(|call| call.to >= at && !call.key.name.is_empty());
        doubt_if_late(&mut self.disruption.attribution, since_then);
        let mut calls = self.candidates(calls.into_iter().filter(|call| call.from <= at + SLACK));
        // The audit log and the deletionTimestamp go by one clock, which tells two pods of one name apart.
        let is_in_that_second = |call: &&Call| (call.from.whole_seconds()..=call.to).contains(&at);
        if was_seen && calls.iter().any(is_in_that_second) {
            calls.retain(is_in_that_second);
        }
        let has_taken_effect = was_seen && !is_unexplained(&self.disruption.attribution);
        // In a blind spot, any call may have been for another pod of this name.
        let is_this_pods = was_seen && !is_contested(&calls, &calls);
        self.add_calls(&calls, has_taken_effect, is_this_pods);
    }

    /// `is_this_pods` if the first call cannot have been for an earlier or a later pod of the same name.
    pub(crate) fn add_calls(&mut self, calls: &[&Call], has_taken_effect: bool, is_this_pods: bool) {
        let Disruption { subject, attribution, .. } = &mut self.disruption;
        let was_settled = is_settled(attribution);
        add_calls(attribution, calls, has_taken_effect);
        if !was_settled && is_settled(attribution) && !is_this_pods && !is_generated(&subject.key.name) {
            attribution.doubt("that request may have been for another pod of this name");
        }
    }

    /// Those that can have caused such a death, with the deletes of whole collections last.
    pub(crate) fn candidates<'a>(&self, calls: impl IntoIterator<Item = &'a Call>) -> Vec<&'a Call> {
        let (is_pod, attribution) = (self.disruption.subject.kind == Kind::Pod, &self.disruption.attribution);
        let could_be_it = |call: &&Call| match attribution.cause {
            _ if call.is_cleanup() => false,
            _ if attribution.certainty > Certainty::Observed => true,
            Cause::Eviction | Cause::Resize | Cause::ScaleDown if is_pod => call.verb == Verb::Evict,
            Cause::Cloud | Cause::ZoneRebalance | Cause::Unknown => true,
            Cause::Oom | Cause::NodePressure | Cause::Failed => false,
            _ => call.verb == Verb::Delete,
        };
        let mut calls: Vec<&Call> = calls.into_iter().filter(could_be_it).collect();
        calls.sort_by_key(|call| call.key.name.is_empty());
        calls
    }
}

/// Doubts an account that tells of a request which came only after another had been answered.
pub(crate) fn doubt_if_late<'a>(told: &mut Attribution, calls: impl IntoIterator<Item = &'a Call>) {
    let is_own = |call: &Call| match is_anonymous(told) {
        true => (call.verb == Verb::Evict) == (told.cause == Cause::Eviction),
        false => is_by(call, &told.actor),
    };
    let mut calls = calls.into_iter();
    if told.certainty <= Certainty::Observed
        && let Some(first) = calls.next().filter(|first| !is_own(first))
        && let Some(late) = calls.find(|call| is_own(call) && first.to <= call.from)
    {
        told.doubt(ALREADY_TERMINATING);
        let CausalStep { at, what } = step(late);
        told.chain.push(CausalStep::new(at, format!("{what}, but {ALREADY_TERMINATING}")));
    }
}

/// Whether an audit log has shown that a request came too late. The step outlasts the account that it has refuted.
pub(crate) fn has_late_call(attribution: &Attribution) -> bool {
    attribution.chain.iter().any(|step| step.what.ends_with(ALREADY_TERMINATING))
}

/// Whether someone else asked for that name at about the time of the first call, which may then have been for
/// either of two pods.
pub(crate) fn is_contested(calls: &[&Call], nearby: &[&Call]) -> bool {
    let is_other = |first: &Call, other: &Call| !other.is_cleanup() && is_rival(first, other);
    calls.first().is_some_and(|first| nearby.iter().any(|other| is_other(first, other)))
}

/// `has_taken_effect` if one of the calls is known to have ended something that was running.
pub(crate) fn add_calls(attribution: &mut Attribution, calls: &[&Call], has_taken_effect: bool) {
    let Some((first, later)) = calls.split_first() else { return };
    let program = Program::of_call(first);
    // The first call began the termination, unless it was a dry run. Below the level `Request` one looks like a
    // real call, but no controller makes any.
    let mut rivals: Vec<&Call> = Vec::new();
    for call in later.iter().filter(|call| program.is_none() && is_rival(first, call)) {
        if rivals.len() < MAX_RIVALS && rivals.iter().all(|known| is_rival(known, call)) {
            rivals.push(call);
        }
    }
    let steps: Vec<CausalStep> = [first].into_iter().chain(&rivals).map(|call| step(call)).collect();
    if attribution.chain.contains(&steps[0]) {
        return;
    }
    let place = attribution.chain.len() - usize::from(has_late_call(attribution));
    attribution.chain.splice(place..place, steps);
    // Forcing out a pod that is stuck is far more common than a dry run.
    let only_finishes = |call: &&Call| {
        actor(call) == actor(first) || Program::of_call(call).is_some_and(|program| program.clears_away)
    };
    if rivals.is_empty() || (is_anonymous(attribution) && rivals.iter().all(only_finishes)) {
        let is_sure = has_taken_effect || program.is_some_and(|program| !program.clears_away);
        let is_sure = is_sure && rivals.is_empty() && !first.key.name.is_empty();
        name_caller(attribution, first, if is_sure { Certainty::Observed } else { Certainty::Inferred });
    } else if attribution.certainty > Certainty::Observed || is_anonymous(attribution) {
        attribution.why += "; more than one caller asked, and a dry run can look like a real request";
    }
}

fn step(call: &Call) -> CausalStep {
    let object = if call.key.name.is_empty() { "all that match a selector" } else { "it" };
    CausalStep::new(
        call.from,
        format!("a request to {} {object} comes from {}", call.verb.name(), call.caller),
    )
}

/// Whether the account would differ, if `later` were the call that took effect.
fn is_rival(first: &Call, later: &Call) -> bool {
    !later.key.name.is_empty()
        && (later.caller.principal() != first.caller.principal()
            || actor(later) != actor(first)
            || (later.verb != first.verb && later.caller.agent == first.caller.agent))
}

fn actor(call: &Call) -> &str {
    Program::of_call(call).map_or(call.caller.principal(), |program| program.name)
}

/// Whether this actor, or the program that it is a loop of, has sent the call.
pub(crate) fn is_by(call: &Call, name: &str) -> bool {
    Program::of_call(call).map_or(call.caller.principal() == name, |program| program.is(name))
}

/// Whether the `DisruptionTarget` condition, which tells a plain delete from other causes, may have been missed.
fn is_unexplained(attribution: &Attribution) -> bool {
    attribution.cause == Cause::Unknown
        || (attribution.cause, attribution.certainty) == (Cause::NodeLost, Certainty::Inferred)
}

fn name_caller(known: &mut Attribution, call @ Call { kind, verb, .. }: &Call, certainty: Certainty) {
    let program = Program::of_call(call);
    let cause = match (program, kind, verb) {
        (Some(program), Kind::Node, _) => program.removes_nodes_for,
        (Some(program), _, Verb::Delete) => program.deletes_for,
        (Some(program), _, Verb::Evict) => program.evicts_for,
        (None, _, Verb::Delete) => Cause::Deleted,
        (None, _, Verb::Evict) => Cause::Eviction,
    };
    // These say how it was ended, and not why.
    let says_only_how = matches!(cause, Cause::Eviction | Cause::Deleted | Cause::Unknown);
    let is_confirmation = program.is_some_and(|program| program.is(&known.actor));
    let is_by_cloud = *kind == Kind::Node && cause == Cause::Cloud;

    if is_confirmation
        && !is_by_cloud
        && (cause == known.cause || (says_only_how && !known.actor.contains('/')))
    {
        known.certainty = known.certainty.min(certainty);
        if certainty <= Certainty::Observed {
            known.withdraw(HELD_UP);
        }
        return;
    }
    // The cloud controller removes the Node of any machine that is gone, whoever ended that.
    if is_settled(known) || (is_confirmation && says_only_how) || (is_by_cloud && !is_anonymous(known)) {
        return;
    }
    let certainty = if is_by_cloud || cause == Cause::Unknown { Certainty::Inferred } else { certainty };
    let chain = std::mem::take(&mut known.chain);
    *known = Attribution::new(cause, certainty, actor(call), describe(call)).after(chain);
}

pub(crate) fn is_settled(attribution: &Attribution) -> bool {
    attribution.certainty <= Certainty::Observed && !is_anonymous(attribution)
}

fn is_anonymous(attribution: &Attribution) -> bool {
    attribution.actor == Attribution::NOBODY_KNOWN
}

fn describe(call @ Call { verb, caller, .. }: &Call) -> String {
    let how = match verb {
        Verb::Evict => "evicted through the Eviction API",
        Verb::Delete => "deleted",
    };
    let proxy = caller.acting_as.as_ref().map(|_| format!(", whom {} impersonated", caller.user));
    let is_kubectl = caller.agent.as_ref().is_some_and(|agent| agent.starts_with("kubectl"));
    let tool = match verb {
        Verb::Evict if is_kubectl => ", with kubectl drain",
        _ => "",
    };
    format!("{how} by {}{}{tool}", actor(call), proxy.unwrap_or_default())
}
