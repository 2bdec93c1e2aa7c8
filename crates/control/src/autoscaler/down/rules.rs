//! The drain rules: how much of a node its pods request, and whether each may be evicted.

use std::sync::Arc;

use holdfast_model::autoscaler::SafeToEvict;
use holdfast_model::storage::{Claim, Volume};
use holdfast_model::{Amount, Kind, Node, Pod, Resource, Store, Time, well_known};
use holdfast_placement::{Engine, PodInfo};
use holdfast_protocol::Settings;
use holdfast_protocol::settings::{AutoscalerSettings, MILLION};

use super::unremovable::{BlockingPodReason, Threshold, UnremovableReason};
use crate::autoscaler::demand::{is_movable, overdue_at};
use crate::disruption::Objection;
use crate::gate::Allowances;

/// The controllers that are known to replace a pod on another node.
const REPLACING: [Kind; 4] = [Kind::ReplicaSet, Kind::ReplicationController, Kind::Job, Kind::StatefulSet];

/// The utilization of a node that is under its threshold, and whose pods all pass the drain rules.
pub(crate) struct Utilization {
    /// The pods that would have to be evicted.
    pub(super) pods: Vec<Arc<Pod>>,
    /// The requested share of the threshold's resource, in millionths.
    pub(super) share: Amount,
    pub(super) threshold: Threshold,
}

impl Utilization {
    /// Budgets are left out, because what they allow changes with pods on other nodes.
    pub(crate) fn of(
        now: Time,
        engine: &Engine,
        node: &Node,
        (settings, all): (&AutoscalerSettings, &Settings),
    ) -> Result<Self, UnremovableReason> {
        let name = node.meta.name();
        let is_present = |pod_info: &&PodInfo| {
            pod_info.lives_on(name) && overdue_at(&pod_info.pod).is_none_or(|at| now < at)
        };
        let pods = || engine.pods_on(name).iter().filter(is_present);
        let counts_all = !(settings.ignores_daemons
            || settings.ignores_mirror_pods
            || engine.has_pods_below(settings.expendable_below));
        let node_info = engine.node_id(name).map(|id| engine.node_info(id));
        let node_info = node_info.filter(|node_info| counts_all && node_info.is_settled());
        let share_of = |resource: &Resource| {
            let added_up = || share(node, pods(), resource, settings);
            // If every pod counts, the engine already has the sum.
            let offered = node.allocatable.amount(resource);
            let share = node_info.map_or_else(added_up, |node_info| {
                millionths(offered - node_info.free().amount(resource), offered)
            });
            debug_assert_eq!(share, added_up());
            share
        };
        let thresholds = thresholds(node, settings).into_iter();
        let shares = thresholds.map(|threshold| (share_of(&threshold.resource), threshold));
        let (share, threshold) = shares.max_by_key(|(share, _)| *share).ok_or(UnremovableReason::Starting)?;
        if share > threshold.millionths.into() {
            return Err(UnremovableReason::NotUnderutilized(threshold));
        }
        let mut pods: Vec<Arc<Pod>> =
            pods().map(|pod_info| pod_info.pod.clone()).filter(|pod| is_movable(pod)).collect();
        pods.sort_by(|a, b| a.meta.key.cmp(&b.meta.key));
        for pod in &pods {
            check_pod(now, engine.store(), pod, settings, all).map_err(|blocker| blocker.of(pod))?;
        }
        Ok(Self { pods, share, threshold })
    }

    pub(super) fn check_budgets(
        &self,
        store: &Store,
        allowances: &mut Allowances<'_>,
    ) -> Result<(), UnremovableReason> {
        for pod in &self.pods {
            let blocker = match allowances.overdrafts(store, std::slice::from_ref(pod)).concat().pop() {
                Some(budget) => BlockingPodReason::Objection(Objection::Budgets(vec![budget])),
                None if store.budgets_of(pod).count() > 1 => BlockingPodReason::TwoBudgets,
                None => continue,
            };
            return Err(blocker.of(pod));
        }
        Ok(())
    }
}

/// Whether these pods of the node may be evicted, and its disk be lost, under the settings for all groups.
pub(crate) fn check_drain_rules(
    now: Time,
    store: &Store,
    all: &Settings,
    node: &Node,
    pods: &[Arc<Pod>],
) -> Result<(), UnremovableReason> {
    pods.iter().try_for_each(|pod| {
        check_pod(now, store, pod, &all.autoscaler, all).map_err(|blocker| blocker.of(pod))
    })?;
    check_volumes(store, &local_volumes(store, all), node)
}

/// A threshold of 0 asks that the node go only when it is empty.
pub(crate) fn may_go_with_pods(node: &Node, settings: &AutoscalerSettings) -> bool {
    thresholds(node, settings).into_iter().all(|threshold| threshold.millionths > 0)
}

/// Fails if the pods that a trial has put on the node take it past its threshold.
pub(super) fn check_with_placed_pods(
    engine: &Engine,
    node: &Node,
    settings: &AutoscalerSettings,
) -> Result<(), UnremovableReason> {
    let (name, pods) = (node.meta.name(), engine.pods_on(node.meta.name()));
    if pods.iter().all(|pod_info| pod_info.lives_on(name)) {
        return Ok(());
    }
    let is_passed = |threshold: &Threshold| {
        share(node, pods.iter(), &threshold.resource, settings) > threshold.millionths.into()
    };
    let passed = thresholds(node, settings).into_iter().find(is_passed);
    passed.map_or(Ok(()), |threshold| Err(UnremovableReason::NotUnderutilized(threshold)))
}

/// The volumes that could keep a node.
pub(super) fn local_volumes<'a>(store: &'a Store, all: &Settings) -> Vec<&'a Arc<Volume>> {
    let volumes = store.all::<Volume>().take_while(|_| all.behaviour.autoscaler.keeps_local_volumes);
    volumes.filter(|volume| volume.claim.is_some() && volume.may_be_local()).collect()
}

/// Fails if the node's own disk holds the data of a claim, whether or not a pod uses it just now.
pub(super) fn check_volumes(
    store: &Store,
    volumes: &[&Arc<Volume>],
    node: &Node,
) -> Result<(), UnremovableReason> {
    let nodes = || store.all::<Node>().map(|node| &**node);
    let local =
        volumes.iter().filter(|volume| volume.is_reachable_from(node) && volume.is_local_to(node, nodes()));
    let mut claims = local.filter_map(|volume| store.get::<Claim>(&volume.claim.as_ref()?.0));
    // An ephemeral volume's claim goes with its pod in any case.
    match claims.find(|claim| !claim.meta.is_owned_by(Kind::Pod)) {
        Some(claim) => Err(UnremovableReason::LocalVolume(claim.meta.key.clone())),
        None => Ok(()),
    }
}

/// On a node with GPUs, only they count.
fn thresholds(node: &Node, settings: &AutoscalerSettings) -> Vec<Threshold> {
    let is_gpu = |(resource, amount): &(&Resource, Amount)| resource.name().ends_with("/gpu") && *amount > 0;
    if let Some((gpu, _)) = node.allocatable.iter().find(is_gpu) {
        let (setting, millionths) =
            ("scale-down-gpu-utilization-threshold", settings.gpu_utilization_threshold);
        return vec![Threshold { resource: gpu.clone(), setting, millionths }];
    }
    let (setting, millionths) = ("scale-down-utilization-threshold", settings.utilization_threshold);
    [Resource::Memory, Resource::Cpu].map(|resource| Threshold { resource, setting, millionths }).into()
}

/// An ignored pod is subtracted from the node's allocatable as well as from the requests.
fn share<'a>(
    node: &Node,
    pods: impl Iterator<Item = &'a PodInfo>,
    resource: &Resource,
    settings: &AutoscalerSettings,
) -> Amount {
    let (mut requested, mut offered) = (0, node.allocatable.amount(resource));
    for PodInfo { pod, footprint, .. } in pods {
        if (settings.ignores_daemons && pod.is_daemon()) || (settings.ignores_mirror_pods && pod.mirror) {
            offered -= footprint.amount(resource);
        } else if pod.priority() >= settings.expendable_below {
            requested += footprint.amount(resource);
        }
    }
    millionths(requested, offered)
}

/// Rounded up.
fn millionths(requested: Amount, offered: Amount) -> Amount {
    let offered = offered.max(1);
    requested.saturating_mul(MILLION.into()).saturating_add(offered - 1) / offered
}

/// cluster-autoscaler's drain rules, in its order. `has_strict_drain_rules` closes their loopholes.
fn check_pod(
    now: Time,
    store: &Store,
    pod: &Pod,
    settings: &AutoscalerSettings,
    all: &Settings,
) -> Result<(), BlockingPodReason> {
    let (hints, is_strict) = (&pod.spec.hints, all.behaviour.autoscaler.has_strict_drain_rules);
    let checks_return = all.behaviour.autoscaler.checks_for_returning_pods;
    if !all.namespaces.cover(&pod.meta) {
        return Err(BlockingPodReason::OtherNamespace);
    }
    if hints.safe_to_evict == Some(SafeToEvict::No) && is_strict {
        return Err(BlockingPodReason::Objection(Objection::NotSafeToEvict));
    }
    let is_safe_to_evict = matches!(hints.safe_to_evict, Some(SafeToEvict::Yes | SafeToEvict::OnCompletion));
    let local_volume =
        hints.local_volume.clone().filter(|_| settings.skips_local_storage && !is_safe_to_evict);
    let check_data = || local_volume.map_or(Ok(()), |volume| Err(BlockingPodReason::LocalVolume(volume)));
    if pod.priority() < settings.expendable_below && (!is_strict || pod.meta.owner.is_some()) {
        return if is_strict { check_data() } else { Ok(()) };
    }
    let owner = store.owner_of(&pod.meta);
    let controller = owner.and_then(|workload| workload.stands_in_for()).or(pod.meta.owner.as_ref());
    let is_replaced =
        controller.is_some_and(|controller| REPLACING.iter().any(|kind| controller.kind == kind.name()));
    let has_few_replicas = owner.is_some_and(|workload| {
        matches!(workload.kind(), Kind::ReplicaSet | Kind::ReplicationController)
            && workload.wanted() < settings.min_replica_count
    });
    let pinned_to = owner.and_then(|workload| workload.template.node.as_ref());
    if settings.skips_custom_controllers && owner.is_none() && is_replaced {
        return Err(BlockingPodReason::OwnerGone);
    } else if settings.skips_custom_controllers && has_few_replicas {
        return Err(BlockingPodReason::FewReplicas);
    } else if checks_return && pinned_to.is_some() && pinned_to == pod.node.as_ref() {
        return Err(BlockingPodReason::Pinned);
    }
    if is_safe_to_evict {
        return Ok(());
    }
    let controller = controller.ok_or(BlockingPodReason::NoController)?;
    if !is_replaced && settings.skips_custom_controllers {
        return Err(BlockingPodReason::CustomController(controller.kind.clone()));
    }
    if settings.skips_system_pods
        && pod.meta.namespace() == well_known::SYSTEM_NAMESPACE
        && store.budgets_of(pod).next().is_none()
    {
        // The API rounds the time of creation down.
        let until =
            pod.meta.created.unwrap_or(now) + settings.system_pod_timeout + std::time::Duration::from_secs(1);
        if now < until {
            return Err(BlockingPodReason::System { until });
        } else if !is_strict {
            return Ok(());
        }
    }
    if hints.safe_to_evict == Some(SafeToEvict::No) {
        return Err(BlockingPodReason::Objection(Objection::NotSafeToEvict));
    }
    check_data()
}
