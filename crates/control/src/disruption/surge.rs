//! Starts the successor of a Deployment's only replica while that replica still serves.
//!
//! The pod is released from its ReplicaSet, which then makes another. Once that one is Ready the pod is evicted.
//! If the move is given up, the pod is handed back, and the ReplicaSet deletes whichever is not Ready.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::storage::{AccessMode, Claim};
use holdfast_model::{
    Deployment, Exclusive, Meta, Name, Pod, PodOwnership, PodVolume, Release, ReleasePurpose, Store,
    Strategy, Time, well_known,
};
use holdfast_protocol::{Action, Loop};

use crate::context::LoopContext;
use crate::gate::check_pause;
use crate::workload::Controller;
use crate::workload::objection::NoSurge;
use crate::workload::quota::Quotas;

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Whether the pod and its replacement may run side by side.
pub(super) fn check(
    store: &Store,
    quotas: &Quotas<'_>,
    controller: &Controller<'_>,
    pod: &Pod,
    replacement: &Pod,
) -> Result<(), NoSurge> {
    let (Some(deployment), Some(replica_set)) = (controller.workload, store.owner_of(&pod.meta)) else {
        return Err(NoSurge::NotADeployment);
    };
    let Strategy::Deployment(Deployment { rolling, .. }) = &deployment.strategy else {
        return Err(NoSurge::NotADeployment);
    };
    let labels = pod.meta.labels.without(well_known::TEMPLATE_HASH);
    let can_be_released = !replica_set.selector.matches(&labels) && deployment.selector.matches(&labels);
    if !can_be_released || rolling.is_none_or(|rolling| rolling.max_surge.rounded_up(1) == 0) {
        return Err(NoSurge::Strategy);
    }
    if let Some(volume) = pod.spec.volumes.iter().find_map(|volume| exclusive_name(store, pod, volume)) {
        return Err(NoSurge::ExclusiveVolume(volume.clone()));
    }
    let services = store.services_of(pod).map(|service| ("Service", &service.meta, &service.selector));
    let budgets = store.budgets_of(pod).map(|budget| ("PodDisruptionBudget", &budget.meta, &budget.selector));
    if let Some((kind, meta, _)) = services.chain(budgets).find(|(.., selector)| !selector.matches(&labels)) {
        return Err(NoSurge::SelectedByHash(kind, meta.name().clone()));
    }
    quotas.check(Some(controller), None, &replacement.spec, None).map_err(NoSurge::Quota)
}

/// The volume's name, if a second pod could not use it from another node.
fn exclusive_name<'a>(store: &Store, pod: &Pod, volume: &'a PodVolume) -> Option<&'a Name> {
    let is_shared = |claim: &Arc<Claim>| {
        claim
            .terms
            .modes
            .iter()
            .any(|mode| matches!(mode, AccessMode::ReadWriteMany | AccessMode::ReadOnlyMany))
    };
    match volume {
        PodVolume::Claim { volume, claim } => {
            (!store.get::<Claim>(&pod.meta.key.sibling(claim)).is_some_and(is_shared)).then_some(volume)
        }
        PodVolume::Inline { disk, exclusive } => (*exclusive != Exclusive::Never).then_some(&disk.handle),
        PodVolume::Ephemeral { .. } => None,
    }
}

/// The replacement as a pod of its own, to stand in a trial beside the one that it replaces.
pub(crate) fn successor(replacement: &Pod) -> Arc<Pod> {
    let meta = Meta { uid: format!("successor of {}", replacement.uid()).into(), ..replacement.meta.clone() };
    let mut successor = Pod { meta, ..replacement.clone() };
    // The claims of these volumes are the old pod's. The successor's do not exist yet.
    if successor.spec.has_ephemeral_claims() {
        Arc::make_mut(&mut successor.spec)
            .volumes
            .retain(|volume| !matches!(volume, PodVolume::Ephemeral { .. }));
    }
    Arc::new(successor)
}

/// Takes the pod out of its ReplicaSet. It must have no open write.
pub(crate) fn release(context: &mut LoopContext, pod: &Pod, purpose: ReleasePurpose) {
    if let Some((owner, hash)) = pod.meta.owner.as_ref().zip(pod.meta.labels.get(well_known::TEMPLATE_HASH)) {
        let release = Release { at: context.now.rounded_up(), purpose, template_hash: hash.clone() };
        let ownership = PodOwnership { replica_set: owner.clone(), release, is_released: true };
        context.writes.send(
            context.now,
            sender_for(purpose),
            pod.reference(),
            Action::SetOwnership(ownership),
        );
    }
}

fn sender_for(purpose: ReleasePurpose) -> Loop {
    match purpose {
        ReleasePurpose::Resize => Loop::Vertical,
        ReleasePurpose::ScaleDown => Loop::Autoscaler,
        ReleasePurpose::Consolidation => Loop::Consolidation,
    }
}

/// Hands back the pods that were released for this purpose and are no longer wanted. Returns when to try again.
pub(crate) fn hand_back(
    context: &mut LoopContext,
    purpose: ReleasePurpose,
    is_wanted: impl Fn(&Pod) -> bool,
) -> Option<Time> {
    let LoopContext { now, settings, view, gate, writes, released, is_stopping, .. } = context;
    let mut next = None::<Time>;
    for (uid, (key, retry_at)) in &mut released.pods {
        let Some(pod) = view.store().pod(key, uid).filter(|pod| settings.namespaces.cover(&pod.meta)) else {
            continue;
        };
        let Some((owner, release)) = pod.meta.owner.as_ref().zip(pod.release.as_deref()) else { continue };
        // During a pause the released pod would not be evicted, and would keep serving through any rollout.
        let can_go_on = !*is_stopping && check_pause(view.store()).is_ok();
        let is_scaled_away =
            view.store().owner_of(&pod.meta).is_some_and(|replica_set| replica_set.wanted() == 0);
        let stays_released = is_wanted(pod) && can_go_on && !is_scaled_away;
        if release.purpose != purpose || stays_released || gate.is_condemned(uid) || writes.is_open(uid) {
            continue;
        }
        if *retry_at <= *now {
            *retry_at = *now + RETRY_AFTER;
            let ownership =
                PodOwnership { replica_set: owner.clone(), release: release.clone(), is_released: false };
            writes.send(*now, sender_for(purpose), pod.reference(), Action::SetOwnership(ownership));
        }
        next = Some(next.map_or(*retry_at, |next| next.min(*retry_at)));
    }
    next
}
