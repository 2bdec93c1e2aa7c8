//! All that tells of one pod, and when by that its termination began.

use std::time::Duration;

use holdfast_model::{Kind, Time, Uid};
use holdfast_protocol::evidence::{Call, ObservedEvent, Verb};

use super::Known;
use crate::LONGEST_GRACE;
use crate::programs::{Announced, Program, Proof};
use crate::witness::pods::is_taint_eviction;
use crate::witness::{SKEW, removals};

/// Most pods are gone within this time of their delete.
pub(super) const TERMINATES_WITHIN: Duration = Duration::from_secs(5 * 60);

/// An Event comes within this time of the request that it tells of, by whole seconds.
const PROMPTLY: Duration = Duration::from_secs(1);

/// The traces of one pod. Its Events and its calls are each in the order of time.
#[derive(Default)]
pub(super) struct Lifetime<'a> {
    /// Empty if no trace has it.
    pub(super) uid: Uid,
    pub(super) known: Option<Known>,
    pub(super) events: Vec<&'a ObservedEvent>,
    pub(super) calls: Vec<&'a Call>,
    /// When it was first seen to exist, in whole seconds.
    pub(super) born: Option<Time>,
    /// By when it was gone, where a listing or its successor shows that.
    pub(super) gone_by: Option<Time>,
    /// Its termination may have begun earlier, by a request that is not among its traces.
    pub(super) may_have_been_terminating: bool,
}

/// What the Event shows of the death of the pod that it tells of.
pub(in crate::witness) fn proof_in(event: &ObservedEvent) -> Option<Proof> {
    match event.reason.as_str() {
        ObservedEvent::SCALE_DOWN if removals::is_from_stock(event) => Some(Proof::Intent),
        // Stock's has no UID, and comes before the delete.
        ObservedEvent::TAINT_EVICTION if event.uid.is_empty() => {
            is_taint_eviction(event).then_some(Proof::Intent)
        }
        ObservedEvent::TAINT_EVICTION => is_taint_eviction(event).then_some(Proof::Outcome),
        ObservedEvent::KILLING
        | ObservedEvent::PREEMPTED
        | ObservedEvent::OWNER_DELETED
        | ObservedEvent::RESIZE_EVICTION
        | ObservedEvent::SCALE_DOWN
        | ObservedEvent::CLOUD_DRAIN
        | ObservedEvent::EVICTION_REQUESTED => Some(Proof::Outcome),
        _ => Announced::in_event(event).map(|told| told.what.proof),
    }
}

pub(super) fn is_about(time: Time, at: Time) -> bool {
    (at - SKEW..=at + SKEW).contains(&time)
}

impl<'a> Lifetime<'a> {
    fn with_reason(&self, reason: &'static str) -> impl DoubleEndedIterator<Item = &'a ObservedEvent> {
        self.events.iter().copied().filter(move |event| event.reason == reason)
    }

    /// The first Event that shows its termination to have begun.
    pub(super) fn outcome(&self) -> Option<&'a ObservedEvent> {
        self.events.iter().copied().find(|event| proof_in(event) == Some(Proof::Outcome))
    }

    /// The last Event in which someone set out to end it, unless that has failed since.
    pub(super) fn intent(&self) -> Option<&'a ObservedEvent> {
        let intent = self.events.iter().copied().rfind(|event| proof_in(event) == Some(Proof::Intent))?;
        self.with_reason(ObservedEvent::SCALE_DOWN_FAILED)
            .all(|failure| failure.at < intent.at)
            .then_some(intent)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.known.is_some() || self.outcome().is_some()
    }

    /// When its kubelet began to stop it.
    pub(super) fn stopped(&self) -> Option<Time> {
        self.with_reason(ObservedEvent::KILLING).next().map(|event| event.at)
    }

    /// Whether the first Event of someone who ended it came only after its kubelet had begun to stop it.
    pub(super) fn was_told_after_stop(&self) -> bool {
        let is_actors = |event: &&&ObservedEvent| {
            event.reason != ObservedEvent::KILLING && proof_in(event) == Some(Proof::Outcome)
        };
        let told = self.events.iter().find(is_actors).map(|event| event.at.whole_seconds());
        self.stopped().zip(told).is_some_and(|(stopped, told)| stopped + PROMPTLY < told)
    }

    /// The last time at which it is known to have been there.
    pub(super) fn last_seen(&self) -> Option<Time> {
        self.events.iter().rfind(|event| event.is_about(Kind::Pod)).map(|event| event.at)
    }

    /// The requests of everyone but its kubelet.
    pub(super) fn requests(&self) -> impl Iterator<Item = &'a Call> {
        self.calls.iter().copied().filter(|call| !call.is_cleanup())
    }

    /// A kubelet also stops the containers of a pod that lives on, when it makes its sandbox anew.
    pub(super) fn drop_restarts(&mut self) {
        let anew: Vec<Time> =
            self.with_reason(ObservedEvent::SANDBOX_CHANGED).map(|event| event.at).collect();
        let is_stop = |event: &&ObservedEvent| event.reason == ObservedEvent::KILLING;
        self.events.retain(|event| !(is_stop(event) && anew.iter().any(|at| is_about(event.at, *at))));

        // That Event can be lost, and then only a much later end shows that the pod lived on.
        let told =
            self.events.iter().filter(|event| !is_stop(event) && proof_in(event) == Some(Proof::Outcome));
        let end = told.map(|event| event.at).chain(self.requests().map(|call| call.from)).min();
        let count = self.events.len();
        self.events
            .retain(|event| !(is_stop(event) && end.is_some_and(|end| event.at + TERMINATES_WITHIN < end)));
        self.may_have_been_terminating |= self.events.len() < count;
    }

    /// The requests that can have begun its termination.
    pub(super) fn effective_requests(&self) -> Vec<&'a Call> {
        let mut calls: Vec<&Call> = self.requests().collect();
        let Some(outcome) = self.outcome() else { return calls };
        // A request after the termination had begun changed nothing.
        calls.retain(|call| call.from <= outcome.at + SKEW);
        let is_by_program = |call: &Call| Program::of_call(call).is_some();
        // A person's request long before its kubelet stopped it was a dry run.
        if let Some(stopped) = self.stopped()
            && calls.iter().any(|call| stopped <= call.to + SKEW)
        {
            calls.retain(|call| stopped <= call.to + SKEW || is_by_program(call));
        }
        calls
    }

    /// Whether it was still running when this request came, which was therefore no dry run.
    pub(super) fn was_running_at(&self, at: Time) -> bool {
        // The stand-ins for a kubelet in test clusters have any name, and no user agent.
        let finishes =
            |call: &&Call| call.is_cleanup() || (call.verb == Verb::Delete && call.caller.agent.is_none());
        self.stopped().is_some_and(|stopped| is_about(stopped, at))
            || self.calls.iter().skip(1).any(|call| finishes(call) && call.from <= at + LONGEST_GRACE)
    }
}
