//! What each pod needs: nothing, a resize in place, or, with good cause, a disruption.

use std::sync::Arc;

use holdfast_model::vertical::{Recommendation, UpdateMode};
use holdfast_model::{Map, Name, Pod, PodSpec, Resources, Time, Uid};
use holdfast_placement::Engine;

use super::in_place::InPlace;
use super::{
    DisruptionCriteria, NodeShortage, ResizeFailures, SizeChange, Update, UpdateAction, meets_requirements,
};
use crate::sizing::hold::UpdateHold;
use crate::sizing::{CappedSize, Sizer};
use crate::vertical::vpa_index::VpaWithPods;
use crate::workload::template::as_created;

/// Plans the updates of one autoscaler's pods in one round.
pub(crate) struct UpdatePlanner<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) criteria: DisruptionCriteria<'a>,
    pub(crate) sizer: Sizer<'a>,
    pub(crate) now: Time,
    pub(crate) resize_failures: &'a mut ResizeFailures,
    /// By node, what this round's resizes have taken.
    pub(crate) taken: &'a mut Map<Name, Resources>,
    /// What starved pods lack on their nodes.
    pub(crate) shortages: &'a mut Vec<NodeShortage>,
    pub(crate) holds: &'a mut Vec<UpdateHold>,
    /// By owner, what a replacement would get, and what keeps that from the target.
    pub(crate) replacements: Map<Uid, Arc<CappedSize>>,
    /// The result for the last pod may not apply to otherwise identical pods.
    pub(crate) is_pod_specific: bool,
    /// That result applies only where the node has this much room.
    pub(crate) growth: Resources,
}

impl UpdatePlanner<'_> {
    /// Plans the updates of all pods. It skips a pod that is identical to the previous one, if that needed nothing.
    pub(crate) fn plan_all(&mut self, vpa: &VpaWithPods, may_change: impl Fn(&Pod) -> bool) -> Vec<Update> {
        let (mut updates, mut can_skip) = (Vec::new(), false);
        // A resize in place needs no cause, and whatever else looks at a pod's use makes the result its own.
        let goes_by_use = !self.criteria.autoscaler.mode.resizes_in_place();
        for (pod, is_like_previous) in vpa.pods.iter().zip(&vpa.is_like_previous) {
            let is_overusing = goes_by_use && self.criteria.is_overusing(pod);
            can_skip &= *is_like_previous && !is_overusing;
            if can_skip && self.has_room_for_growth(pod) {
                debug_assert!(self.adds_nothing(pod), "{} differs from its like", pod.meta.key);
            } else if may_change(pod) {
                (self.is_pod_specific, self.growth) = (false, Resources::NONE);
                let update = self.plan_pod(pod);
                can_skip = update.is_none() && !self.is_pod_specific && !is_overusing;
                updates.extend(update);
            }
        }
        updates
    }

    fn has_room_for_growth(&self, pod: &Pod) -> bool {
        self.growth.iter().filter(|(_, amount)| *amount > 0).all(|(resource, amount)| {
            pod.node.as_ref().is_some_and(|node| amount <= self.unkept_on(node).amount(resource))
        })
    }

    fn adds_nothing(&mut self, pod: &Arc<Pod>) -> bool {
        let known = self.holds.len();
        self.plan_pod(pod).is_none()
            && self.holds.split_off(known).iter().all(|hold| self.holds.contains(hold))
    }

    fn plan_pod(&mut self, pod: &Arc<Pod>) -> Option<Update> {
        let (node, autoscaler) = (pod.node.as_ref()?, self.criteria.autoscaler);
        if let Some(update) = self.restoration(pod, node) {
            return Some(update);
        }
        let is_free = autoscaler.mode.resizes_in_place();
        let needs_a_look = if is_free || self.criteria.is_overusing(pod) {
            self.is_off_target(pod)
        } else {
            self.criteria.is_out_of_bounds(pod)
        };
        let (mode, recommendations) = (autoscaler.mode, &autoscaler.status.recommendations);
        if !needs_a_look || mode == UpdateMode::Initial || recommendations.is_empty() {
            return None;
        }
        if !self.is_on_ready_node(pod) {
            self.is_pod_specific = true;
            return None;
        }
        let outcome = if is_free {
            self.in_place(pod, node)
        } else {
            InPlace::Cannot("its updateMode allows no resize in place".to_owned())
        };
        let update = match outcome {
            InPlace::Now(update) => update,
            InPlace::Cannot(why) if autoscaler.mode.evicts() => self.by_eviction(pod, why)?,
            InPlace::Cannot(_) | InPlace::Wait => return None,
        };
        if !meets_requirements(autoscaler, &update.changes) {
            self.holds.push(UpdateHold::Requirements);
            return None;
        }
        Some(update)
    }

    pub(super) fn is_on_ready_node(&self, pod: &Pod) -> bool {
        self.engine.store().node_of(pod).is_some_and(|node| node.is_ready())
    }

    fn is_off_target(&self, pod: &Pod) -> bool {
        let is_missed = |Recommendation { container, target, .. }: &Recommendation| {
            let Some(size) = pod.running_size(container) else { return false };
            target.iter().any(|(resource, target)| size.requests.amount(resource) != target)
        };
        pod.status.resize.is_some() || self.criteria.autoscaler.status.recommendations.iter().any(is_missed)
    }

    /// Works out what a replacement would get, and adds to the holds what keeps that from the target.
    pub(crate) fn predict_replacement(&mut self, pod: &Pod) -> Option<Arc<CappedSize>> {
        let owner = &pod.meta.owner.as_ref()?.uid;
        // Pods of one owner can differ: in their node for a DaemonSet, and in what webhooks added.
        let is_alike = |known: &PodSpec| {
            known.node_rules == pod.spec.node_rules && known.containers.len() == pod.spec.containers.len()
        };
        if let Some(known) = self.replacements.get(owner).filter(|known| is_alike(&known.0)) {
            return Some(known.clone());
        }
        let sized = Arc::new(self.sizer.size_replacement(&as_created(self.sizer.store, pod), Some(pod)));
        self.holds.extend(sized.1.iter().cloned());
        self.replacements.insert(owner.clone(), sized.clone());
        Some(sized)
    }

    fn by_eviction(&mut self, pod: &Arc<Pod>, obstacle: String) -> Option<Update> {
        let (to, caps) = &*self.predict_replacement(pod)?;
        let changes = self.cause_for(pod, to, caps)?;
        let is_short = changes.iter().any(|change| self.criteria.is_short(pod, change));
        let update = Update::new(self.criteria.autoscaler, pod, UpdateAction::Evict(obstacle), changes);
        Some(Update { is_short, ..update })
    }

    pub(super) fn cause_for(
        &mut self,
        pod: &Pod,
        to: &PodSpec,
        caps: &[UpdateHold],
    ) -> Option<Vec<SizeChange>> {
        let verdict = self.criteria.evaluate(pod, to, caps)?;
        // The verdict depends on this pod's own use.
        self.is_pod_specific = true;
        verdict.map_err(|hold| self.holds.push(hold)).ok()
    }
}
