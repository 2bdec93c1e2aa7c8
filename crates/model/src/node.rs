//! Nodes, their conditions and their heartbeats.

use std::sync::Arc;
use std::time::Duration;

use crate::autoscaler::{NodeNote, Removal, ScaleDownProgress, ScaleDownStage};
use crate::{
    ConditionDetail, Effect, Key, Kind, Labels, Meta, Name, OutageHistory, Reference, Resources, Taint, Time,
    Toleration, well_known,
};

/// A Node, with the annotations and conditions that holdfast reads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub meta: Meta,
    /// `None` where the manifest leaves it out.
    pub unschedulable: Option<bool>,
    /// Part of the object was not understood, so it gets no new pods.
    pub is_malformed: bool,
    pub taints: Vec<Taint>,
    /// By `managedFields`, when the taints were last written, at the latest. `None` if node lifecycle wrote them last, or
    /// nothing says.
    pub taints_written: Option<Time>,
    pub allocatable: Resources,
    /// Empty where the manifest leaves it out.
    pub capacity: Resources,
    pub provider_id: Option<Name>,
    pub conditions: Vec<NodeCondition>,
    /// Why its pods are not being evicted, and what would change that.
    pub eviction_hold: Option<ConditionDetail>,
    /// The guard's condition, while the guard finds the node degraded.
    pub slow_starts: Option<SlowStartCondition>,
    /// The annotation `cluster-autoscaler.kubernetes.io/scale-down-disabled`.
    pub is_scale_down_disabled: bool,
    /// The annotation `karpenter.sh/do-not-disrupt`.
    pub do_not_disrupt: bool,
    /// It has an annotation under `delay-deletion.cluster-autoscaler.kubernetes.io/`.
    pub delays_deletion: bool,
    /// `None` also if the annotation cannot be read.
    pub note: Option<Arc<NodeNote>>,
    /// `None` also if the annotation cannot be read.
    pub outage_history: Option<Arc<OutageHistory>>,
    /// Each name of each image on the node with its size in bytes, sorted.
    pub images: Vec<(Name, i64)>,
}

/// The `SlowStarts` condition, which the node guard sets on a degraded node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlowStartCondition {
    pub detail: ConditionDetail,
    pub since: Option<Time>,
}

/// The types of node condition that bear on taints.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum NodeConditionType {
    Ready,
    MemoryPressure,
    DiskPressure,
    #[strum(serialize = "PIDPressure")]
    PidPressure,
    NetworkUnavailable,
}

impl NodeConditionType {
    pub const ALL: [Self; 5] =
        [Self::Ready, Self::MemoryPressure, Self::DiskPressure, Self::PidPressure, Self::NetworkUnavailable];

    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// The status of a condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

impl ConditionStatus {
    pub const ALL: [Self; 3] = [Self::True, Self::False, Self::Unknown];

    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// An entry of a node's `status.conditions`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeCondition {
    pub condition_type: NodeConditionType,
    pub status: ConditionStatus,
    pub detail: ConditionDetail,
    /// `lastTransitionTime`.
    pub since: Option<Time>,
    /// `lastHeartbeatTime`, by the node's own clock.
    pub posted: Option<Time>,
}

/// The conditions that call for a taint, each with its key.
const CONDITION_TAINTS: [(NodeConditionType, ConditionStatus, &str); 6] = [
    (NodeConditionType::Ready, ConditionStatus::False, well_known::NOT_READY),
    (NodeConditionType::Ready, ConditionStatus::Unknown, well_known::UNREACHABLE),
    (NodeConditionType::MemoryPressure, ConditionStatus::True, well_known::MEMORY_PRESSURE),
    (NodeConditionType::DiskPressure, ConditionStatus::True, well_known::DISK_PRESSURE),
    (NodeConditionType::PidPressure, ConditionStatus::True, well_known::PID_PRESSURE),
    (NodeConditionType::NetworkUnavailable, ConditionStatus::True, well_known::NETWORK_UNAVAILABLE),
];

/// The most by which the times of a `NodeNote` and of the taint that is written with it can differ.
const ROUNDING: Duration = Duration::from_secs(2);

impl Node {
    pub fn reference(&self) -> Reference {
        Reference::new(Kind::Node, &self.meta)
    }

    pub fn is_cordoned(&self) -> bool {
        self.unschedulable == Some(true) || self.is_malformed
    }

    pub fn zone(&self) -> Option<&Name> {
        let labels = &self.meta.labels;
        labels.get(well_known::ZONE).or_else(|| labels.get(well_known::BETA_ZONE))
    }

    /// Its capacity, as far as that is known.
    pub fn size(&self) -> &Resources {
        if self.capacity.is_empty() { &self.allocatable } else { &self.capacity }
    }

    pub fn instance_id(&self) -> Option<&str> {
        self.provider_id.as_deref().map(instance_id)
    }

    /// The removal that holdfast's autoscaler has in progress.
    pub fn removal(&self) -> Option<&Removal> {
        self.note.as_ref()?.removal.as_ref()
    }

    /// The node's scale-down state, or `None` if it has no taint or note of an autoscaler. A note that contradicts the
    /// taints is ignored, since it dates from before stock's autoscaler took over.
    pub fn scale_down_progress(&self) -> Option<ScaleDownProgress<'_>> {
        let note = self.note.as_deref();
        let taint = |key| self.taints.iter().find(|taint| taint.key == key);
        let by_taint = |stage, taint: &Taint, noted: Option<Time>| {
            let stamp = taint.stamp();
            let noted = noted.filter(|noted| stamp <= Some(*noted + ROUNDING));
            ScaleDownProgress { stage, since: noted.or(stamp), note: noted.and(note) }
        };
        if let Some(taint) = taint(well_known::TO_BE_DELETED) {
            let began = self.removal().map(|removal| removal.began);
            return Some(by_taint(ScaleDownStage::Removing, taint, began));
        }
        let note = note.filter(|note| note.removal.is_none());
        let since = note.and_then(|note| note.unneeded_since);
        if let Some(taint) = taint(well_known::DELETION_CANDIDATE) {
            return Some(by_taint(ScaleDownStage::Unneeded, taint, since));
        }
        let stage = if since.is_some() { ScaleDownStage::Unneeded } else { ScaleDownStage::Kept };
        note.is_some().then_some(ScaleDownProgress { stage, since, note })
    }

    /// Replaces the taints as any writer but node lifecycle does.
    pub fn write_taints(&mut self, taints: Vec<Taint>, now: Time) {
        if taints != self.taints {
            (self.taints, self.taints_written) = (taints, Some(now.whole_seconds()));
        }
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }

    pub fn condition(&self, condition_type: NodeConditionType) -> Option<&NodeCondition> {
        self.conditions.iter().find(|condition| condition.condition_type == condition_type)
    }

    pub fn set_condition(&mut self, condition: NodeCondition) {
        self.conditions.retain(|existing| existing.condition_type != condition.condition_type);
        self.conditions.push(condition);
    }

    /// `None` until its kubelet has posted a status.
    pub fn readiness(&self) -> Option<ConditionStatus> {
        self.condition(NodeConditionType::Ready).map(|ready| ready.status)
    }

    pub fn is_ready(&self) -> bool {
        self.readiness() == Some(ConditionStatus::True)
    }

    /// Its `Ready` condition is Unknown, whether or not it has the taint yet.
    pub fn is_unreachable(&self) -> bool {
        self.readiness() == Some(ConditionStatus::Unknown)
    }

    /// The NoExecute taint that its readiness calls for.
    pub fn outage_taint(&self) -> Option<Taint> {
        let readiness = (NodeConditionType::Ready, self.readiness()?);
        let (.., key) = CONDITION_TAINTS.iter().find(|(kind, status, _)| (*kind, *status) == readiness)?;
        Some(Taint::new(key, Effect::NoExecute))
    }

    /// Its taints, with the NoSchedule ones updated to match its conditions and its cordon.
    pub fn reconciled_taints(&self) -> Vec<Taint> {
        let holds = |kind, status| self.condition(kind).is_some_and(|condition| condition.status == status);
        let mirrors = CONDITION_TAINTS.iter().map(|(kind, status, key)| (*key, holds(*kind, *status)));
        let mut taints = self.taints.clone();
        for (key, is_due) in mirrors.chain([(well_known::UNSCHEDULABLE, self.unschedulable == Some(true))]) {
            let is_it = |taint: &Taint| taint.key == key && taint.effect == Effect::NoSchedule;
            if !is_due {
                taints.retain(|taint| !is_it(taint));
            } else if !taints.iter().any(is_it) {
                taints.push(Taint::no_schedule(key));
            }
        }
        taints
    }

    /// The old spellings of its os and arch labels, where they are missing or out of date.
    pub fn lagging_labels(&self) -> Labels {
        let labels = &self.meta.labels;
        let lagging = |(key, old): (&str, &'static str)| {
            labels.get(key).filter(|value| labels.get(old) != Some(value)).map(|value| (old, value.clone()))
        };
        let renamed = [(well_known::OS, well_known::BETA_OS), (well_known::ARCH, well_known::BETA_ARCH)];
        renamed.into_iter().filter_map(lagging).collect()
    }

    /// Whether it has its guard's condition or taint.
    pub fn is_marked_sick(&self) -> bool {
        self.slow_starts.is_some() || self.has_taint(well_known::SLOW_STARTS_TAINT)
    }

    /// Whether an operator has confirmed that the machine is off.
    pub fn is_out_of_service(&self) -> bool {
        self.has_taint(well_known::OUT_OF_SERVICE)
    }

    /// Whether both versions accept the same pods.
    pub fn offers_the_same(&self, other: &Self) -> bool {
        (&self.meta.labels, self.is_cordoned(), &self.taints, &self.allocatable)
            == (&other.meta.labels, other.is_cordoned(), &other.taints, &other.allocatable)
    }

    /// Whether the taints let a new pod with these tolerations in.
    pub fn admits(&self, tolerations: &[Toleration]) -> bool {
        self.barring_taints(tolerations).next().is_none()
    }

    /// Like `admits`, but for the preemption taint, which holdfast sets against other schedulers.
    pub fn admits_for_holdfast(&self, tolerations: &[Toleration]) -> bool {
        self.barring_taints(tolerations).all(|taint| taint.key == well_known::PREEMPTION_TAINT)
    }

    fn barring_taints(&self, tolerations: &[Toleration]) -> impl Iterator<Item = &Taint> {
        self.taints
            .iter()
            .filter(|taint| taint.effect != Effect::PreferNoSchedule && !taint.is_tolerated(tolerations))
    }

    /// Whether the taints let a pod with these tolerations stay, for now.
    pub fn keeps(&self, tolerations: &[Toleration]) -> bool {
        self.taints.iter().all(|taint| taint.effect != Effect::NoExecute || taint.is_tolerated(tolerations))
    }
}

/// A Lease, as far as node heartbeats need it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    pub meta: Meta,
    /// By its holder's clock.
    pub renewed: Option<Time>,
    /// It is being renewed all the time, until a change says otherwise. A simulated kubelet's is.
    pub is_steady: bool,
}

impl Lease {
    /// How often a stock kubelet renews its Lease.
    pub const RENEWED_EVERY: Duration = Duration::from_secs(10);

    pub fn key_for(node: &str) -> Key {
        Key::new(well_known::NODE_LEASE_NAMESPACE, node)
    }

    /// The node whose heartbeat it is, if it is one.
    pub fn node(&self) -> Option<&Name> {
        (self.meta.namespace() == well_known::NODE_LEASE_NAMESPACE).then(|| self.meta.name())
    }
}

/// The instance ID in a provider ID. On AWS the provider ID may or may not have the zone before it.
pub fn instance_id(provider_id: &str) -> &str {
    provider_id.strip_prefix("aws://").and_then(|path| path.rsplit('/').next()).unwrap_or(provider_id)
}
