//! Makes as much of a change as fits.

use holdfast_model::vertical::SIZED;
use holdfast_model::{Amount, PodSpec, Resource, ResourceRequirements, Resources};

use super::{CappedSize, SizeBounds};

/// A change that does not fit whole is made to the nearest of this many parts.
const PARTS: Amount = 1 << 16;

/// As much of the change as the bounds allow, and those that it meets.
pub(crate) fn approach(from: &PodSpec, goal: &PodSpec, bounds: &SizeBounds<'_>) -> CappedSize {
    if goal == from || bounds.check(from, goal).is_ok() {
        return (goal.clone(), Vec::new());
    }
    // Shrinking frees room, so it goes first. Where only a limit is in the way, its request goes on alone.
    let (mut reached, mut tried, mut holds) = (from.clone(), from.clone(), Vec::new());
    for step in [Step::Shrink, Step::Grow, Step::Requests] {
        for resource in &SIZED {
            let mut check = |parts| {
                for (container, reached) in tried.containers.iter_mut().zip(&reached.containers) {
                    container.resources.clone_from(&reached.resources);
                }
                step.towards(&mut tried, goal, resource, parts);
                bounds.check(from, &tried)
            };
            let (mut fits, mut fails) = (0, PARTS + 1);
            if let Err(hold) = check(PARTS) {
                holds.push(hold);
                while fails - fits > 1 {
                    let middle = fits.midpoint(fails);
                    *(if check(middle).is_ok() { &mut fits } else { &mut fails }) = middle;
                }
            } else {
                fits = PARTS;
            }
            step.towards(&mut reached, goal, resource, fits);
        }
    }
    (reached, holds)
}

/// One phase of moving a size towards its goal.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Shrink,
    Grow,
    Requests,
}

impl Step {
    fn towards(self, spec: &mut PodSpec, goal: &PodSpec, resource: &Resource, parts: Amount) {
        let advance = |amounts: &mut Resources, goal: Amount| {
            let start = amounts.amount(resource);
            let amount = start + (goal - start).saturating_mul(parts) / PARTS;
            if amount != start {
                amounts.set(resource, amount);
            }
        };
        for (container, goal) in spec.containers.iter_mut().zip(&goal.containers) {
            let ResourceRequirements { requests, limits } = &mut container.resources;
            let (request, limit) = goal.resources.of(resource);
            if self == Self::Requests {
                let cap = limits.get(resource).filter(|limit| *limit > 0);
                advance(requests, cap.map_or(request, |cap| cap.min(request)));
            } else if (request < requests.amount(resource)) == (self == Self::Shrink) {
                advance(requests, request);
                advance(limits, limit);
            }
        }
    }
}
