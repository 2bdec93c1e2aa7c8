//! Whether a new size is cause enough to disrupt a pod.

use holdfast_model::{Amount, Pod, PodSpec, Resource, VerticalAutoscaler};

use super::{RequestChange, changes, was_oom_killed};
use crate::vertical::hold::Hold;
use crate::vertical::recommender::Confidence;
use crate::vertical::sizing::{allowed_by, running_size};

const WORTH_A_DISRUPTION_PERCENT: Amount = 5;

#[derive(Clone, Copy)]
pub(crate) struct Judge<'a> {
    /// With this round's status.
    pub(crate) autoscaler: &'a VerticalAutoscaler,
    pub(crate) confidence: &'a Confidence,
}

impl Judge<'_> {
    /// Without this, no size is a cause.
    pub(super) fn is_out_of_bounds(&self, pod: &Pod) -> bool {
        self.autoscaler.status.recommendations.iter().any(|own| {
            running_size(pod, &own.container).is_some_and(|size| {
                own.lower.iter().any(|(resource, lower)| size.requests.amount(resource) < lower)
                    || own.upper.iter().any(|(resource, upper)| size.requests.amount(resource) > upper)
            })
        })
    }

    /// The changes with their cause first, or what speaks against them, if anything calls for them.
    /// `caps` are what keeps `to` from the target.
    pub(super) fn weigh(
        &self,
        pod: &Pod,
        to: &PodSpec,
        caps: &[Hold],
    ) -> Option<Result<Vec<RequestChange>, Hold>> {
        let mut changes = changes(pod, to);
        let called_for = changes.iter().enumerate().filter(|(_, change)| self.calls_for(change, caps));
        let verdicts = called_for.map(|(index, change)| self.doubt_about(pod, change).map_or(Ok(index), Err));
        Some(verdicts.reduce(Result::or)?.and_then(|cause| {
            if let Some(cut) = changes.iter().find(|change| self.does_harm(pod, change)) {
                return Err(Hold::Harm(cut.container.clone(), cut.resource.clone()));
            }
            changes.swap(0, cause);
            Ok(changes)
        }))
    }

    fn calls_for(&self, change: &RequestChange, caps: &[Hold]) -> bool {
        let RequestChange { container, resource, from, .. } = change;
        let mends_bounds =
            self.autoscaler.status.recommendation(container).is_some_and(|own| match change.grows() {
                true => own.lower.get(resource).is_some_and(|lower| *from < lower),
                false => own.upper.get(resource).is_some_and(|upper| *from > upper),
            });
        let is_futile = |cap: &Hold| match cap {
            // The container would meet the same limit again.
            Hold::ContainerLimit(name, capped) => name == container && capped == resource,
            Hold::Horizontal(_, left_alone) => left_alone == resource,
            _ => false,
        };
        mends_bounds && change.exceeds_percent(WORTH_A_DISRUPTION_PERCENT) && !caps.iter().any(is_futile)
    }

    /// A replacement starts from the template, and so can end up with less than the pod has and needs.
    fn does_harm(&self, pod: &Pod, change: &RequestChange) -> bool {
        let Some(own) = self.autoscaler.status.recommendation(&change.container) else { return false };
        let needed = if self.confidence.cannot_shrink { &own.target } else { &own.lower };
        let is_lesser_evil = change.resource == Resource::Cpu && was_oom_killed(pod);
        !change.grows() && change.to < needed.amount(&change.resource) && !is_lesser_evil
    }

    /// Whether it brings the request within `minAllowed` and `maxAllowed`.
    pub(super) fn mends_policy(&self, change: &RequestChange) -> bool {
        let policy = self.autoscaler.policy_for(&change.container);
        let is_allowed = |amount| allowed_by(policy, &change.resource, amount) == amount;
        !is_allowed(change.from) && is_allowed(change.to)
    }

    fn doubt_about(&self, pod: &Pod, change: &RequestChange) -> Option<Hold> {
        let Confidence { cannot_shrink, is_new, staleness, .. } = self.confidence;
        if change.grows() && change.resource == Resource::Memory && was_oom_killed(pod) {
            return None;
        }
        let is_hasty = *cannot_shrink && !change.grows() && !self.mends_policy(change);
        staleness.clone().or(is_hasty.then_some(Hold::Thin)).or(is_new.then_some(Hold::New))
    }
}
