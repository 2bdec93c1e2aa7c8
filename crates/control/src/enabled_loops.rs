//! Which loops one process runs, and what they must see.

use holdfast_model::{Key, Kind, Name, well_known};
use holdfast_protocol::{Loop, Settings, WebhookMode};

const FOR_GATE: &[Kind] = &[Kind::DisruptionLimit, Kind::Pod];
const FOR_WEBHOOK: &[Kind] = &[Kind::PodDisruptionBudget];
const FOR_LIFECYCLE: &[Kind] = &[Kind::Node, Kind::Lease];
const FOR_VERTICAL: &[Kind] =
    &[Kind::VerticalPodAutoscaler, Kind::VerticalPodAutoscalerCheckpoint, Kind::HorizontalPodAutoscaler];
const FOR_AUTOSCALER: &[Kind] = &[Kind::ConfigMap, Kind::InstanceCatalog];
const FOR_CONSOLIDATION: &[Kind] = &[Kind::InstanceCatalog, Kind::NodePool, Kind::NodeClaim];
/// What decides whether a pod is replaced, and by what.
const FOR_DISRUPTION: &[Kind] = &[
    Kind::Deployment,
    Kind::DaemonSet,
    Kind::Job,
    Kind::LimitRange,
    Kind::ResourceQuota,
    Kind::PriorityClass,
    Kind::RuntimeClass,
];
const FOR_PLACEMENT: &[Kind] = &[
    Kind::Namespace,
    Kind::Node,
    Kind::PodDisruptionBudget,
    Kind::PersistentVolume,
    Kind::PersistentVolumeClaim,
    Kind::StorageClass,
    Kind::CSINode,
    Kind::CSIDriver,
    Kind::CSIStorageCapacity,
    Kind::VolumeAttachment,
    Kind::Service,
    Kind::ReplicaSet,
    Kind::ReplicationController,
    Kind::StatefulSet,
];

/// The loops that one process is configured to run.
#[derive(Clone, Debug, Default)]
pub struct EnabledLoops {
    /// The scheduler serves the pods that name one of these. With none, it does not run.
    pub scheduler_names: Vec<Name>,
    pub node_lifecycle: bool,
    /// The vertical autoscaler runs if it has a namespace in which to probe its webhook.
    pub vertical: Option<Name>,
    /// It needs the ConfigMaps of its own namespace only.
    pub autoscaler: bool,
    /// No other program removes nodes, even where the autoscaler does not run. Only a simulation knows that.
    pub is_only_autoscaler: bool,
    pub consolidation: bool,
    pub node_pools: PoolScope,
}

/// Which NodePools consolidation plans.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PoolScope {
    #[default]
    OptedIn,
    /// Also those that Karpenter consolidates, which only a simulation can take over.
    All,
    /// The same pools, and it only tells what it would do.
    DryRun,
}

impl EnabledLoops {
    pub fn loops(&self) -> Vec<Loop> {
        Loop::ALL.into_iter().filter(|control_loop| self.has(*control_loop)).collect()
    }

    pub(crate) fn has(&self, control_loop: Loop) -> bool {
        match control_loop {
            Loop::Scheduler => !self.scheduler_names.is_empty(),
            Loop::NodeLifecycle => self.node_lifecycle,
            Loop::Vertical => self.vertical.is_some(),
            Loop::Autoscaler => self.autoscaler,
            Loop::Consolidation => self.consolidation,
        }
    }

    /// Whether these loops decide where pods go, and which nodes can be spared for the room on others.
    pub(crate) fn give_out_all_room(&self, running: &[Loop]) -> bool {
        running.contains(&Loop::Scheduler)
            && self.scheduler_names.iter().any(|name| name == well_known::DEFAULT_SCHEDULER)
            && (self.is_only_autoscaler || running.contains(&Loop::Autoscaler))
    }

    /// Schedulers of different names serve different pods, so each has a Lease of its own.
    pub fn lease_of(&self, control_loop: Loop, settings: &Settings) -> Key {
        let scheduler = (self.scheduler_names.first())
            .filter(|name| control_loop == Loop::Scheduler && *name != well_known::HOLDFAST_SCHEDULER);
        let suffix = scheduler.map(|name| format!("-{name}")).unwrap_or_default();
        let election = &settings.election;
        Key::new(&election.namespace, &format!("{}-{}{suffix}", election.prefix, control_loop.name()))
    }

    /// The kinds that a world must list and watch. Nothing is decided until all are in view.
    pub fn watched(&self, settings: &Settings) -> Vec<Kind> {
        let moves_pods = self.vertical.is_some() || self.autoscaler || self.consolidation;
        let needs = [
            (true, FOR_GATE),
            (settings.eviction_webhook != WebhookMode::Off, FOR_WEBHOOK),
            (self.node_lifecycle, FOR_LIFECYCLE),
            // The autoscalers ask where a replacement would fit.
            (!self.scheduler_names.is_empty() || moves_pods, FOR_PLACEMENT),
            (moves_pods, FOR_DISRUPTION),
            (self.autoscaler, FOR_AUTOSCALER),
            (self.consolidation, FOR_CONSOLIDATION),
            (self.vertical.is_some(), FOR_VERTICAL),
        ];
        let is_needed = |kind: &Kind| needs.iter().any(|(runs, kinds)| *runs && kinds.contains(kind));
        Kind::ALL.iter().copied().filter(is_needed).collect()
    }
}
