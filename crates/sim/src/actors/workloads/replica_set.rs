//! ReplicaSets and ReplicationControllers.

use std::cmp::Reverse;
use std::sync::Arc;

use holdfast_model::{Map, Name, Pod, Time, Workload};

use super::pod_control::PodOwner;
use crate::actors::Context;

pub(super) fn reconcile_replica_set(owner: &mut PodOwner<'_>) -> Option<Time> {
    let (cx, set) = (&*owner.cx, owner.workload);
    let active =
        || cx.api.unfinished_pods_of(&set.meta.uid).filter(|pod| pod.is_active() && pod.release.is_none());
    let (have, wanted) = (cx.api.active_pods_of(&set.meta.uid), set.wanted());
    debug_assert_eq!(have, active().count());
    let holding_names = cx.premises.keeps_pod_names(set).then(|| cx.api.unfinished_pods_of(&set.meta.uid));
    let awaited = holding_names.into_iter().flatten().filter(|pod| pod.is_terminating()).count();
    if have > wanted {
        let top = cx.api.store().owner_of(&set.meta).map_or(set, |deployment| deployment);
        let why = if top.template.digest == set.template.digest {
            format!("was scaled down to {}", top.wanted())
        } else {
            Workload::ROLLED_OUT.to_owned()
        };
        for pod in in_deletion_order(cx, set, active().cloned().collect()).iter().take(have - wanted) {
            owner.delete(pod, &why);
        }
    }
    owner.create_several(wanted.saturating_sub(have + awaited), |_| {})
}

/// The order in which a controller deletes its surplus pods.
pub(super) fn in_deletion_order(cx: &Context, owner: &Workload, mut pods: Vec<Arc<Pod>>) -> Vec<Arc<Pod>> {
    // Crowding is that of a whole Deployment, and counts for nothing without one.
    let sets = owner.meta.owner.iter().flat_map(|deployment| cx.api.dependents(&deployment.uid));
    let mut on_node: Map<&Option<Name>, usize> = Map::default();
    for pod in sets.flat_map(|set| cx.api.pods_of(&set.meta().uid)).filter(|pod| pod.is_active()) {
        *on_node.entry(&pod.node).or_default() += 1;
    }
    pods.sort_by_cached_key(|pod| {
        let (crowding, status) = (on_node.get(&pod.node).copied(), &pod.status);
        // Ages count only by their power of two, and the UID decides among the pods that share one.
        let age = status.ready_since.or(pod.meta.created).map(|since| cx.now().since(since));
        let youth = (age.and_then(|age| age.as_nanos().checked_ilog2()), pod.uid().clone());
        (pod.node.is_some(), status.phase, pod.is_ready(), pod.deletion_cost, Reverse(crowding), youth)
    });
    pods
}
