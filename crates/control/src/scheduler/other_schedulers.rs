//! The pods that other schedulers serve.

use std::fmt;
use std::sync::Arc;

use holdfast_model::{Kind, Map, Name, Pod, Store, Uid};
use holdfast_placement::NodeInfo;

use crate::disruption::replacement::at_present_size;
use crate::disruption::surge::successor;

/// Tells other schedulers' pods from ours, and tracks those that are pending.
#[derive(Default)]
pub(super) struct OtherSchedulers {
    our_names: Vec<Name>,
    pub(super) pending: Map<Uid, Arc<Pod>>,
    /// A pod of another scheduler has been seen.
    pub(super) exist: bool,
}

impl OtherSchedulers {
    pub(super) fn new(our_names: Vec<Name>) -> Self {
        Self { our_names, ..Self::default() }
    }

    /// Their pods that have found no node, and may use this one.
    pub(super) fn waiting_for<'a>(&'a self, node_info: &'a NodeInfo) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.pending.values().filter(|pod| {
            pod.scheduling.unscheduled.is_some()
                && pod.scheduling.nominated_node.is_none()
                && is_open_to(node_info, pod)
        })
    }

    pub(super) fn serve(&self, pod: &Pod) -> bool {
        !self.our_names.contains(&pod.spec.scheduler)
    }

    /// Whether deleting the pod gives another scheduler a replacement to place.
    pub(super) fn replace(&self, pod: &Pod) -> bool {
        self.serve(pod) && pod.meta.owner.is_some()
    }

    /// Returns whether the pod is, or just was, pending for another scheduler.
    pub(super) fn observe(&mut self, uid: &Uid, pod: Option<&Arc<Pod>>) -> bool {
        self.exist |= pod.is_some_and(|pod| !pod.mirror && self.serve(pod));
        let waits = |pod: &&Arc<Pod>| pod.node.is_none() && pod.is_active() && pod.spec.gates.is_empty();
        let Some(pod) = pod.filter(|pod| waits(pod) && self.serve(pod)) else {
            return self.pending.swap_remove(uid).is_some();
        };
        self.pending.insert(uid.clone(), pod.clone());
        true
    }
}

/// A pending or expected pod of another scheduler, which could take the victims' room.
#[derive(Clone, Debug)]
pub(super) struct CompetingPod {
    pub(super) pod: Arc<Pod>,
    /// If it does not exist yet, the node of the pod that it will replace, whose name it has.
    pub(super) replaces_on: Option<Name>,
    /// Its scheduler will try it before the victims are gone.
    pub(super) comes_at_once: bool,
}

impl CompetingPod {
    pub(super) fn replacing(store: &Store, pod: &Pod, comes_at_once: bool) -> Self {
        Self { pod: successor(&at_present_size(store, pod)), replaces_on: pod.node.clone(), comes_at_once }
    }

    /// Other controllers may wait until the pod is gone.
    pub(super) fn replacing_running(store: &Store, pod: &Pod) -> Self {
        let kinds = [Kind::ReplicaSet, Kind::ReplicationController];
        Self::replacing(store, pod, kinds.into_iter().any(|kind| pod.meta.is_owned_by(kind)))
    }
}

impl fmt::Display for CompetingPod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = if self.replaces_on.is_some() { "the replacement of " } else { "" };
        write!(f, "{prefix}{}", self.pod.meta.key)
    }
}

pub(super) fn is_open_to(node_info: &NodeInfo, pod: &Pod) -> bool {
    let node = node_info.node.as_ref();
    node.is_some_and(|node| {
        pod.spec.node_rules.matches(node) && node.admits_for_holdfast(&pod.spec.tolerations)
    })
}
