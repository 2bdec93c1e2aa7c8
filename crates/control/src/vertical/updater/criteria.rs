//! Whether a new size is cause enough to disrupt a pod.

use holdfast_model::vertical::{Recommendation, VerticalAutoscaler};
use holdfast_model::{Amount, Container, Name, Pod, PodSpec, Resource, Store};

use super::{SizeChange, changes, was_oom_killed};
use crate::sizing::allowed_by;
use crate::sizing::hold::UpdateHold;
use crate::vertical::recommender::{Confidence, SustainedOveruse, UsageBound};
use crate::workload::template::as_created;

const WORTH_A_DISRUPTION_PERCENT: Amount = 5;
/// A pod that we have shrunk, and that is short, is disrupted to gain this much, though it is within its bounds.
const WORTH_REGAINING_PERCENT: Amount = 25;
/// A Guaranteed pod that cannot come down to its target is disrupted only to give up this much.
const WORTH_A_LOWER_LIMIT_PERCENT: Amount = 20;

/// The changes that justify a disruption, or the hold that blocks them.
type Verdict = Result<Vec<SizeChange>, UpdateHold>;

/// Decides whether a change of size justifies evicting or restarting a pod.
#[derive(Clone, Copy)]
pub(crate) struct DisruptionCriteria<'a> {
    pub(crate) store: &'a Store,
    /// With this round's status.
    pub(crate) autoscaler: &'a VerticalAutoscaler,
    pub(crate) confidence: &'a Confidence,
    /// `None` under another recommender, whose recommendation is trusted without evidence from the pod.
    pub(crate) overuse: Option<&'a SustainedOveruse>,
}

impl DisruptionCriteria<'_> {
    /// Whether a request is outside the recommended bounds. No disruption is justified otherwise.
    pub(super) fn is_out_of_bounds(&self, pod: &Pod) -> bool {
        let is_outside = |Recommendation { container, lower, upper, .. }: &Recommendation| {
            let Some(size) = pod.running_size(container) else { return false };
            lower.iter().any(|(resource, lower)| size.requests.amount(resource) < lower)
                || upper.iter().any(|(resource, upper)| size.requests.amount(resource) > upper)
        };
        self.autoscaler.status.recommendations.iter().any(is_outside)
    }

    /// Returns the changes with the one that justifies a disruption first, or the hold that blocks them. `None` if no
    /// change justifies one. `caps` are what keeps `to` from the target.
    pub(super) fn evaluate(&self, pod: &Pod, to: &PodSpec, caps: &[UpdateHold]) -> Option<Verdict> {
        let mut changes = changes(pod, to);
        let is_cause = |change: &SizeChange| self.calls_for(change, caps) || self.is_short(pod, change);
        let causes = changes.iter().enumerate().filter(|(_, change)| is_cause(change));
        let verdicts = causes.map(|(index, change)| self.reason_to_wait(pod, change).map_or(Ok(index), Err));
        Some(verdicts.reduce(Result::or)?.and_then(|cause| {
            if let Some(cut) = changes.iter().find(|change| self.does_harm(pod, change)) {
                return Err(UpdateHold::ReplacementTooSmall(cut.container.clone(), cut.resource.clone()));
            }
            changes.swap(0, cause);
            Ok(changes)
        }))
    }

    /// Whether the change restores much of a request that holdfast lowered, and that the pod has exceeded for minutes.
    pub(super) fn is_short(&self, pod: &Pod, change: &SizeChange) -> bool {
        let SizeChange { container, resource, from, .. } = change;
        let is_below_template = |written: &Container| written.resources.requests.amount(resource) > *from;
        change.grows()
            && change.exceeds_percent(WORTH_REGAINING_PERCENT)
            && self.has_overused(pod, container, UsageBound::request_of(resource))
            && as_created(self.store, pod).spec.container(container).is_some_and(is_below_template)
    }

    pub(super) fn has_overused(&self, pod: &Pod, container: &Name, bound: UsageBound) -> bool {
        self.overuse.is_some_and(|overuse| overuse.has_lasted(pod, container, bound))
    }

    /// Whether the pod's own use may call for an update that otherwise identical pods do not need.
    pub(super) fn is_overusing(&self, pod: &Pod) -> bool {
        self.overuse.is_some_and(|overuse| overuse.concerns(pod))
    }

    fn calls_for(&self, change: &SizeChange, caps: &[UpdateHold]) -> bool {
        let SizeChange { container, resource, from, .. } = change;
        let Some(recommendation) = self.autoscaler.status.recommendation(container) else { return false };
        let corrects_bounds = if change.grows() {
            recommendation.lower.get(resource).is_some_and(|lower| *from < lower)
        } else {
            recommendation.upper.get(resource).is_some_and(|upper| *from > upper)
        };
        let is_futile = |cap: &UpdateHold| match cap {
            // The container would meet the same limit again.
            UpdateHold::ContainerLimit(name, capped) => name == container && capped == resource,
            UpdateHold::Horizontal(_, left_alone) => left_alone == resource,
            UpdateHold::TiedLimit(name, tied, _) if name == container && tied == resource => {
                !change.grows() && !change.exceeds_percent(WORTH_A_LOWER_LIMIT_PERCENT)
            }
            _ => false,
        };
        corrects_bounds && change.exceeds_percent(WORTH_A_DISRUPTION_PERCENT) && !caps.iter().any(is_futile)
    }

    /// A replacement starts from the template, and so can end up with less than the pod has and needs.
    fn does_harm(&self, pod: &Pod, change: &SizeChange) -> bool {
        let Some(advice) = self.autoscaler.status.recommendation(&change.container) else { return false };
        let needed = if self.confidence.cannot_shrink { &advice.target } else { &advice.lower };
        let is_outweighed_by_oom = change.resource == Resource::Cpu && was_oom_killed(pod);
        !change.grows() && change.to < needed.amount(&change.resource) && !is_outweighed_by_oom
    }

    /// Whether it brings the request within `minAllowed` and `maxAllowed`.
    pub(super) fn corrects_policy(&self, change: &SizeChange) -> bool {
        let policy = self.autoscaler.policy_for(&change.container);
        let is_allowed = |amount| allowed_by(policy, &change.resource, amount) == amount;
        !is_allowed(change.from) && is_allowed(change.to)
    }

    fn reason_to_wait(&self, pod: &Pod, change: &SizeChange) -> Option<UpdateHold> {
        let Confidence { cannot_shrink, is_new, staleness, .. } = self.confidence;
        let adds_memory = change.grows() && change.resource == Resource::Memory;
        if adds_memory && was_oom_killed(pod) {
            return None;
        }
        let is_premature = *cannot_shrink && !change.grows() && !self.corrects_policy(change);
        let is_spike = adds_memory
            && !self.corrects_policy(change)
            && self.overuse.is_some()
            && !self.has_overused(pod, &change.container, UsageBound::MemoryRequest);
        let doubts = [
            (is_premature, UpdateHold::ThinHistory),
            (*is_new, UpdateHold::FirstSamples),
            (is_spike, UpdateHold::NoLastingNeed),
        ];
        staleness.clone().or(doubts.into_iter().find_map(|(applies, hold)| applies.then_some(hold)))
    }
}
