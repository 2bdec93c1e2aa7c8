//! How far a resize in place gets a pod.

use std::sync::Arc;

use holdfast_model::{Amount, Container, Name, Pod, PodSpec, Resource, Resources};

use super::{
    SizeChange, Update, UpdateAction, UpdatePlanner, changes, is_resizing, running_spec, stuck_at,
    was_oom_killed,
};
use crate::sizing::hold::UpdateHold;
use crate::sizing::{AllowedDirection, CappedSize, Room, SizeBounds, difference};
use crate::workload::template::as_created;

pub(super) const WORTH_A_RESIZE_PERCENT: Amount = 2;

/// The outcome of planning a resize in place for one pod.
pub(super) enum InPlace {
    Now(Update),
    /// There is nothing to do, or it is too soon to give up.
    Wait,
    Cannot(String),
}

impl UpdatePlanner<'_> {
    pub(super) fn in_place(&mut self, pod: &Arc<Pod>, node: &Name) -> InPlace {
        let was_pod_specific = std::mem::replace(&mut self.is_pod_specific, true);
        let (autoscaler, lacks_resize_support) = (self.criteria.autoscaler, pod.status.applied.is_empty());
        let has_run = pod.is_ready() || was_oom_killed(pod);
        if is_resizing(pod, self.now) || (lacks_resize_support && !has_run) || !pod.is_running() {
            return InPlace::Wait;
        }
        if let Some(why) = self.why_not_in_place(pod) {
            self.holds.push(UpdateHold::InPlace(why.clone()));
            return InPlace::Cannot(why);
        }
        let stuck = pod.status.resize.map(stuck_at);
        self.holds.extend(stuck.clone().map(UpdateHold::InPlace));
        let has_restarts = pod.spec.containers.iter().any(|container| !container.restarts_on.is_empty());
        if has_restarts && let Some(why) = stuck.clone() {
            // The code below reverts the stuck resize. Trying it again next round would restart the container again.
            self.resize_failures.give_up(pod.uid(), self.now, why);
        }

        let (mut to, mut caps) = self.sized_in_place(pod, node, false);
        // If only the autoscaler's own rules cap the pod, the result holds on any node with room for its growth.
        let is_own_rule = |cap: &UpdateHold| {
            use UpdateHold::{ContainerLimit, Horizontal, ThinHistory, TiedLimit};
            matches!(cap, ThinHistory | ContainerLimit(..) | Horizontal(..) | TiedLimit(..))
        };
        let may_differ = was_pod_specific || has_restarts || self.resize_failures.has_refusals();
        self.is_pod_specific = may_differ || !caps.iter().all(is_own_rule);
        self.growth = to.requests().excess_over(&pod.spec.requests());
        let free_changes = changes(&Pod { spec: pod.spec.clone(), ..Pod::default() }, &to);
        let is_significant = |change: &SizeChange| {
            change.exceeds_percent(WORTH_A_RESIZE_PERCENT) || self.criteria.corrects_policy(change)
        };
        let mut found = None;
        if free_changes.iter().any(is_significant) {
            found = difference(autoscaler, &pod.spec, &to).map(UpdateAction::Resize).zip(Some(free_changes));
        } else if has_restarts && stuck.is_none() {
            (to, caps) = self.sized_in_place(pod, node, true);
            let changes = self.cause_for(pod, &to, &caps);
            found = difference(autoscaler, &pod.spec, &to).map(UpdateAction::Restart).zip(changes);
        }
        self.holds.extend(caps.iter().cloned());
        if let Some((action, changes)) = found {
            self.take_room(pod, node, &to);
            return InPlace::Now(Update::new(autoscaler, pod, action, changes));
        }
        let is_lasting = |cap: &&UpdateHold| match cap {
            UpdateHold::NodeRoom(_) => self.resize_failures.note_lack_of_room(pod.uid(), self.now),
            other => matches!(other, UpdateHold::Qos),
        };
        let obstacle = stuck.or(caps.iter().find(is_lasting).map(UpdateHold::to_string));
        obstacle.map_or(InPlace::Wait, InPlace::Cannot)
    }

    pub(super) fn why_not_in_place(&self, pod: &Pod) -> Option<String> {
        let unable =
            pod.status.applied.is_empty().then(|| "a pod's kubelet does not resize in place".to_owned());
        unable.or_else(|| self.resize_failures.given_up(pod.uid()))
    }

    /// With the room that is kept for lowered limits.
    pub(super) fn free_on(&self, node: &Name) -> Resources {
        self.engine.node_id(node).map(|id| self.engine.unrequested_on(id)).unwrap_or_default()
    }

    /// What the resizes of this round leave free, without the room that is kept for any pod.
    pub(super) fn unkept_on(&self, node: &Name) -> Resources {
        let free = self.engine.node_id(node).map(|id| self.engine.node_info(id).free().clone());
        let mut free = free.unwrap_or_default();
        self.taken.get(node).into_iter().for_each(|taken| free.subtract(taken));
        free
    }

    /// What the pod may grow into, without the room that is kept for others.
    pub(super) fn room_to_grow(&self, pod: &Pod, node: &Name) -> Resources {
        let mut room = self.unkept_on(node);
        if let Some((_, own)) = self.engine.kept_room(pod.uid()).and(self.engine.pod_info(pod.uid())) {
            room.add(&own.footprint.clone().excess_over(&pod.footprint()));
        }
        room
    }

    fn sized_in_place(&self, pod: &Pod, node: &Name, may_restart: bool) -> CappedSize {
        let (sizer, confidence) = (&self.sizer, self.criteria.confidence);
        let direction = |container: &Container, resource: &Resource| {
            if !may_restart && container.restarts_on.contains(resource) {
                AllowedDirection::Neither
            } else if confidence.cannot_shrink || confidence.staleness.is_some() {
                AllowedDirection::Up
            } else if *resource == Resource::Memory && self.resize_failures.was_refused(pod.uid()) {
                // Kubernetes 1.33 refuses a lower memory limit, and with it all else in the same request.
                AllowedDirection::Up
            } else {
                AllowedDirection::Both
            }
        };
        let bounds =
            SizeBounds::new(sizer, &pod.meta, Some(pod), Room::OwnNode(self.room_to_grow(pod, node)));
        sizer.size(&running_spec(pod), &as_created(sizer.store, pod), &bounds, direction)
    }

    pub(super) fn take_room(&mut self, pod: &Pod, node: &Name, to: &PodSpec) {
        self.is_pod_specific = true;
        self.taken.entry(node.clone()).or_default().add(&to.requests().excess_over(&pod.footprint()));
    }
}
