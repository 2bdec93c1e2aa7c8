//! Which loops one process runs, and what they must see.

use holdfast_model::{Kind, Name, Settings, Webhook};

const FOR_GATE: &[Kind] = &[Kind::DisruptionLimit, Kind::Pod];
const FOR_WEBHOOK: &[Kind] = &[Kind::PodDisruptionBudget];
const FOR_LIFECYCLE: &[Kind] = &[Kind::Node, Kind::Lease];
const FOR_SCHEDULER: &[Kind] = &[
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

#[derive(Clone, Debug, Default)]
pub struct Duties {
    /// The scheduler serves the pods that name one of these. With none, it does not run.
    pub scheduler_names: Vec<Name>,
    pub node_lifecycle: bool,
}

impl Duties {
    /// The kinds that a world must list and watch. Nothing is decided until all are in view.
    pub fn watched(&self, settings: &Settings) -> Vec<Kind> {
        let needs = [
            (true, FOR_GATE),
            (settings.eviction_webhook != Webhook::Off, FOR_WEBHOOK),
            (self.node_lifecycle, FOR_LIFECYCLE),
            (!self.scheduler_names.is_empty(), FOR_SCHEDULER),
        ];
        let is_needed = |kind: &Kind| needs.iter().any(|(runs, kinds)| *runs && kinds.contains(kind));
        Kind::ALL.iter().copied().filter(is_needed).collect()
    }
}
