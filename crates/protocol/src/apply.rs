//! Applies an action to an object, for the simulated API server and for a dry run.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::autoscaler::{ConfigMap, Journal};
use holdfast_model::vertical::{Checkpoint, CheckpointStatus};
use holdfast_model::{Deletion, DisruptionLimit, Key, Meta, Object, PodOwnership, Time, well_known};

use crate::Action;

impl Action {
    /// The object that it creates, given a target without a version.
    pub fn creation(&self, key: &Key) -> Option<Object> {
        let meta = Meta::named(key.clone());
        let blank = match self {
            Self::CreateLimit => return Some(DisruptionLimit::default().into()),
            Self::Launch { claim, .. } => return Some(Object::NodeClaim(claim.clone())),
            Self::SaveAutoscaler { .. } => ConfigMap { meta, ..ConfigMap::default() }.into(),
            Self::SaveCheckpoint { autoscaler, container, .. } => {
                let (autoscaler, container) = (autoscaler.clone(), container.clone());
                Checkpoint { meta, autoscaler, container, saved: Ok(CheckpointStatus::default()) }.into()
            }
            _ => return None,
        };
        self.applied_to(&blank, Time::default())
    }

    /// `None` if it is not for this kind, or takes more than an edit: a delete, an eviction or a resize.
    pub fn applied_to(&self, object: &Object, now: Time) -> Option<Object> {
        let mut object = object.clone();
        match (self.clone(), &mut object) {
            (Self::Bind { node }, Object::Pod(pod)) => {
                let pod = Arc::make_mut(pod);
                (pod.node, pod.scheduling.unscheduled) = (Some(node), None);
                pod.status.bound_at = Some(now.whole_seconds());
            }
            (Self::SetScheduling { scheduling, .. }, Object::Pod(pod)) => {
                Arc::make_mut(pod).scheduling = scheduling
            }
            (Self::Mark(mark), Object::Pod(pod)) => Arc::make_mut(pod).status.disruption = mark,
            (Self::SetOwnership(PodOwnership { release, is_released, .. }), Object::Pod(pod)) => {
                let pod = Arc::make_mut(pod);
                pod.meta.labels = if is_released {
                    pod.meta.labels.without(well_known::TEMPLATE_HASH)
                } else {
                    pod.meta.labels.with(well_known::TEMPLATE_HASH, &release.template_hash)
                };
                pod.release = is_released.then(|| Arc::new(release));
            }
            // Karpenter's finalizer keeps it until its machine is gone.
            (Self::DeleteNodeClaim(_), Object::NodeClaim(claim)) => {
                let deletion = Deletion { due: now.whole_seconds(), grace: Duration::ZERO };
                Arc::make_mut(claim).meta.deletion.get_or_insert(deletion);
            }
            (Self::MarkNotReady, Object::Pod(pod)) => Arc::make_mut(pod).status.ready_since = None,
            (Self::NoteHold(hold), Object::Pod(pod)) => Arc::make_mut(pod).status.eviction_hold = hold,
            (Self::SelectNode { node }, Object::Claim(claim)) => {
                Arc::make_mut(claim).selected_node = Some(node)
            }
            (Self::ReserveVolume { claim, uid }, Object::Volume(volume)) => {
                Arc::make_mut(volume).claim = Some((claim, uid))
            }
            (Self::SetConditions(conditions), Object::Node(node)) => {
                conditions.into_iter().for_each(|condition| Arc::make_mut(node).set_condition(condition))
            }
            (Self::SetTaints(taints), Object::Node(node)) => Arc::make_mut(node).write_taints(taints, now),
            (Self::ReconcileTaints { taints, labels }, Object::Node(node)) => {
                let node = Arc::make_mut(node);
                node.taints_written = None;
                (node.taints, node.meta.labels) = (taints, node.meta.labels.merged(&labels));
            }
            (Self::SetOutage { taints, history }, Object::Node(node)) => {
                let node = Arc::make_mut(node);
                (node.taints, node.taints_written, node.outage_history) = (taints, None, history);
            }
            (Self::SetNodeNote { note, taints, unschedulable }, Object::Node(node)) => {
                let node = Arc::make_mut(node);
                node.write_taints(taints, now);
                (node.note, node.unschedulable) = (note, unschedulable.then_some(true));
            }
            (Self::NoteHold(hold), Object::Node(node)) => Arc::make_mut(node).eviction_hold = hold,
            (Self::SetSlowStarts(condition), Object::Node(node)) => {
                Arc::make_mut(node).slow_starts = condition
            }
            (Self::SetLimitStatus(status), Object::DisruptionLimit(limit)) => {
                Arc::make_mut(limit).status = status
            }
            (Self::SetVerticalStatus(status), Object::VerticalAutoscaler(autoscaler)) => {
                Arc::make_mut(autoscaler).status = status
            }
            (Self::SaveCheckpoint { autoscaler, container, saved }, Object::Checkpoint(checkpoint)) => {
                let (meta, saved) = (checkpoint.meta.clone(), Ok(Arc::unwrap_or_clone(saved)));
                *checkpoint = Arc::new(Checkpoint { meta, autoscaler, container, saved });
            }
            // The round trip through text drops what the stored form drops.
            (Self::SaveAutoscaler { journal, .. }, Object::ConfigMap(map)) => {
                Arc::make_mut(map).journal = Some(Journal::read(&journal.text()))
            }
            _ => return None,
        }
        Some(object)
    }
}
