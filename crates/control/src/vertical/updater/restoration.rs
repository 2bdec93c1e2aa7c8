//! Gives a running container back the limit that it needs, whatever its siblings do.

use std::sync::Arc;

use holdfast_model::vertical::SIZED;
use holdfast_model::{Container, Name, Pod, Resource, Store};

use super::in_place::WORTH_A_RESIZE_PERCENT;
use super::{NodeShortage, SizeChange, Update, UpdateAction, UpdatePlanner, changes, is_resizing};
use crate::sizing::hold::UpdateHold;
use crate::sizing::{LimitRules, Room, SizeBounds, approach, difference};
use crate::vertical::recommender::UsageBound;
use crate::workload::template::as_created;

/// Whether a limit may be below its template's, above which no floor lies. It is quick, and errs towards yes.
fn may_be_below_template(store: &Store, pod: &Pod) -> bool {
    let template = store.owner_of(&pod.meta).map(|owner| &owner.template.spec);
    let is_below = |container: &Container, resource| {
        let limit = container.resources.limits.amount(resource);
        let written =
            template.and_then(|spec| spec.container(&container.name)?.resources.limits.get(resource));
        limit > 0 && written.is_none_or(|written| limit < written)
    };
    pod.status.resize.is_some()
        || pod
            .spec
            .main_containers()
            .any(|container| SIZED.iter().any(|resource| is_below(container, resource)))
}

impl UpdatePlanner<'_> {
    /// `None` if no limit of the pod is below its floor, or nothing can be done about that now.
    pub(super) fn restoration(&mut self, pod: &Arc<Pod>, node: &Name) -> Option<Update> {
        let (sizer, mode) = (self.sizer, self.sizer.autoscaler.mode);
        let restored = || {
            let from = super::running_spec(pod);
            (LimitRules::new(&sizer, &as_created(sizer.store, pod)).restore(&from), from)
        };
        if !may_be_below_template(sizer.store, pod) {
            debug_assert!(
                matches!(restored(), (goal, from) if SizeChange::of_limits(&from, &goal).is_empty())
            );
            return None;
        }
        let (goal, from) = restored();
        let mut raises = SizeChange::of_limits(&from, &goal);
        if raises.is_empty() {
            return None;
        }
        self.is_pod_specific = true;
        raises.sort_by_key(|raise| !self.starves(pod, raise));
        let is_starved = self.starves(pod, &raises[0]);
        // A limit that is tied to its request was lowered only because it could be restored in time.
        let is_tied = from.requests() != goal.requests();
        let is_due = (mode.resizes_in_place() || (is_tied && mode.evicts()))
            && raises.iter().any(|raise| raise.exceeds_percent(WORTH_A_RESIZE_PERCENT));
        if !(is_starved || is_due) || !self.is_on_ready_node(pod) {
            return None;
        }
        let update =
            |action, changes| Update { is_starved, ..Update::new(sizer.autoscaler, pod, action, changes) };

        let obstacle = match (self.why_not_in_place(pod), pod.status.resize) {
            (Some(why), _) => why,
            (None, _) if is_resizing(pod, self.now) => return None,
            (None, Some(resize)) => super::stuck_at(resize),
            (None, None) => {
                // No other pod on its node is resized in the same round as a starved one.
                let free = if is_starved { self.free_on(node) } else { self.room_to_grow(pod, node) };
                let bounds = SizeBounds::new(&sizer, &pod.meta, Some(pod), Room::OwnNode(free));
                let bounds = if is_starved { bounds.for_this_pod_alone() } else { bounds };
                let (to, caps) = approach(&from, &goal, &bounds);
                if is_starved && caps.iter().any(|cap| matches!(cap, UpdateHold::NodeRoom(_))) {
                    let mut needed = goal.requests();
                    needed.subtract(&from.requests());
                    self.shortages.push(NodeShortage { node: node.clone(), needed });
                }
                let gains = SizeChange::of_limits(&from, &to);
                // Part of the limit may only lead to another kill, so that is for a pod that could not be replaced.
                let is_replaced = is_starved
                    && raises[0].resource == Resource::Memory
                    && mode.evicts()
                    && !caps.iter().any(|cap| matches!(cap, UpdateHold::Quota(_)))
                    && !self.resize_failures.note_lack_of_room(pod.uid(), self.now);
                let is_worth_it = gains.iter().any(|gain| gain.exceeds_percent(WORTH_A_RESIZE_PERCENT));
                if to == goal || (!is_replaced && is_worth_it) {
                    let sizing = difference(sizer.autoscaler, &pod.spec, &to)?;
                    let mut sizes = pod.spec.containers.iter().zip(&to.containers);
                    let restarts =
                        sizes.any(|(old, new)| old.restarts_between(&old.resources, &new.resources));
                    if restarts && !is_starved {
                        return None;
                    }
                    self.take_room(pod, node, &to);
                    let action = if restarts { UpdateAction::Restart } else { UpdateAction::Resize };
                    return Some(update(action(sizing), gains));
                }
                self.holds.extend(caps.iter().cloned());
                caps.first().map(UpdateHold::to_string)?
            }
        };
        if !is_starved || !mode.evicts() {
            return None;
        }
        let (to, _) = &*self.predict_replacement(pod)?;
        let mut gains = SizeChange::of_limits(&from, to);
        gains.retain(|gain| gain.exceeds_percent(WORTH_A_RESIZE_PERCENT) && self.starves(pod, gain));
        (!gains.is_empty()).then(|| update(UpdateAction::Evict(obstacle), [gains, changes(pod, to)].concat()))
    }

    /// Whether the limit that this would raise has killed the container, or has throttled it for minutes.
    fn starves(&self, pod: &Pod, raise: &SizeChange) -> bool {
        let SizeChange { container, resource, .. } = raise;
        let has_killed =
            || pod.status.crashes.iter().any(|crash| crash.is_oom() && crash.container == *container);
        let has_throttled = || self.criteria.has_overused(pod, container, UsageBound::CpuLimit);
        raise.grows() && if *resource == Resource::Memory { has_killed() } else { has_throttled() }
    }
}
