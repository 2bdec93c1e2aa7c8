//! The volume filters: who shares a disk, how many can be attached, and where a volume can be reached.

use std::collections::BTreeSet;
use std::sync::Arc;

use holdfast_model::storage::{
    AccessMode, Claim, CsiDriver, CsiNode, Disk, StorageCapacity, StorageClass, Volume,
};
use holdfast_model::{Exclusive, Key, Name, Node, Pod, PodVolume, Store, well_known};

use crate::rejection::require;
use crate::{Blocked, Engine, NodeInfo, Rejection};

/// Each label that places a volume, and the label that stands in for it on a newer node.
const ZONE_LABELS: [(&str, &str); 4] = [
    (well_known::BETA_ZONE, well_known::ZONE),
    (well_known::BETA_REGION, well_known::REGION),
    (well_known::ZONE, well_known::ZONE),
    (well_known::REGION, well_known::REGION),
];

/// A pod's volumes, resolved to claims, PersistentVolumes and disks.
#[derive(Default)]
pub(crate) struct VolumeNeeds {
    bound: Vec<Arc<Volume>>,
    /// Smallest first, so that a small claim does not take the only large volume.
    delayed: Vec<DelayedClaim>,
    pub(crate) exclusive_claims: Vec<Key>,
    inline: Vec<(Disk, Exclusive)>,
    disks: BTreeSet<Disk>,
}

/// An unbound claim whose StorageClass is `WaitForFirstConsumer`.
struct DelayedClaim {
    claim: Arc<Claim>,
    class: Arc<StorageClass>,
    /// Smallest first.
    candidates: Vec<Arc<Volume>>,
    /// The pools that are large enough, if the driver reports its capacity.
    pools: Option<Vec<Arc<StorageCapacity>>>,
}

/// What must happen to a claim before its pod can be bound.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VolumeStep {
    Reserve(Arc<Volume>, Arc<Claim>),
    Provision(Arc<Claim>),
    /// It has been asked for already.
    Await(Arc<Claim>),
}

impl VolumeStep {
    pub fn claim(&self) -> &Claim {
        let (Self::Reserve(_, claim) | Self::Provision(claim) | Self::Await(claim)) = self;
        claim
    }
}

impl VolumeNeeds {
    pub(crate) fn of(pod: &Pod, store: &Store) -> Result<Self, Blocked> {
        let mut needs = Self::default();
        let mut seen = BTreeSet::new();
        for volume in &pod.spec.volumes {
            if let PodVolume::Inline { disk, exclusive } = volume {
                needs.inline.push((disk.clone(), *exclusive));
            }
            let Some(key) = pod.claim_of(volume).filter(|key| seen.insert(key.clone())) else { continue };
            let claim = store.get::<Claim>(&key).ok_or_else(|| Blocked::ClaimMissing(key.clone()))?;
            let is_the_pods = claim.meta.owner.as_ref().is_some_and(|owner| owner.uid == pod.meta.uid);
            if claim.lost {
                return Err(Blocked::ClaimLost(key));
            } else if claim.meta.deletion.is_some() {
                return Err(Blocked::ClaimDeleted(key));
            } else if matches!(volume, PodVolume::Ephemeral { .. }) && !is_the_pods {
                return Err(Blocked::ClaimOfAnother(key));
            }
            match &claim.volume {
                Some(name) if claim.bound => {
                    let volume =
                        store.named::<Volume>(name).ok_or_else(|| Blocked::VolumeMissing(name.clone()))?;
                    needs.bound.push(volume.clone());
                }
                Some(_) => return Err(Blocked::ClaimUnbound),
                None => needs.delayed.push(DelayedClaim::of(claim, store).ok_or(Blocked::ClaimUnbound)?),
            }
            if claim.terms.modes.contains(&AccessMode::ReadWriteOncePod) {
                needs.exclusive_claims.push(key);
            }
        }
        needs.delayed.sort_by_key(|delayed| delayed.claim.terms.bytes);
        needs.disks = disks_of(pod, store).collect();
        Ok(needs)
    }

    /// The filters that depend on other pods.
    pub(crate) fn check_sharing(&self, engine: &Engine, node_info: &NodeInfo) -> Result<(), Rejection> {
        require(self.disk_conflicts(node_info) == 0, Rejection::DiskConflict)?;
        require(self.claim_conflicts(engine) == 0, Rejection::ExclusiveClaim)?;
        require(self.excess_attachments(engine, node_info).is_empty(), Rejection::AttachLimit)
    }

    /// The filters that depend on the node alone.
    pub(crate) fn check_reach(&self, node: &Node) -> Result<(), Rejection> {
        require(self.bound.iter().all(|volume| volume.is_reachable_from(node)), Rejection::VolumeAffinity)?;
        self.steps(node)?;
        require(self.bound.iter().all(|volume| shares_zone(volume, node)), Rejection::VolumeZone)
    }

    pub(crate) fn disk_conflicts(&self, node_info: &NodeInfo) -> usize {
        if self.inline.is_empty() {
            return 0;
        }
        node_info.pods.iter().filter(|pod_info| self.conflicts_on_disk(&pod_info.pod)).count()
    }

    pub(crate) fn conflicts_on_disk(&self, other: &Pod) -> bool {
        other.spec.volumes.iter().any(|volume| {
            let PodVolume::Inline { disk, exclusive: theirs } = volume else { return false };
            let mut shared = self.inline.iter().filter(|(our_disk, _)| our_disk == disk);
            shared.any(|(_, ours)| [ours, theirs].contains(&&Exclusive::Always))
        })
    }

    pub(crate) fn claim_conflicts(&self, engine: &Engine) -> usize {
        self.exclusive_claims.iter().filter_map(|claim| engine.claim_users.get(claim)).sum()
    }

    /// Each driver whose limit the pod would pass, and by how many disks.
    pub(crate) fn excess_attachments(&self, engine: &Engine, node_info: &NodeInfo) -> Vec<(Name, usize)> {
        if self.disks.is_empty() {
            return Vec::new();
        }
        let store = engine.store();
        let Some(csi) = store.named::<CsiNode>(&node_info.name) else { return Vec::new() };
        let attachments = engine.attachments_by_node.get(&node_info.name).map_or(0, Vec::len);
        let at_most = node_info.volume_count + attachments + self.disks.len();
        let excess = |(driver, limit): &(Name, usize)| {
            if at_most <= *limit {
                return None;
            }
            let is_theirs = |disk: &Disk| disk.driver == *driver;
            let in_use = node_info.pods.iter().flat_map(|pod_info| disks_of(&pod_info.pod, store));
            let mut present: BTreeSet<Disk> = in_use.filter(is_theirs).collect();
            // As with kube-scheduler, a disk that is attached but in no pod's use counts as new too.
            let new = self.disks.difference(&present).filter(|disk| is_theirs(disk)).count();
            present.extend(attached_disks(engine, node_info).filter(is_theirs));
            let excess = (present.len() + new).saturating_sub(*limit);
            (new > 0 && excess > 0).then(|| (driver.clone(), excess))
        };
        csi.limits.iter().filter_map(excess).collect()
    }

    pub(crate) fn steps(&self, node: &Node) -> Result<Vec<VolumeStep>, Rejection> {
        let mut steps = Vec::new();
        for DelayedClaim { claim, class, candidates, pools } in &self.delayed {
            let is_taken = |volume| {
                let reserves_it =
                    |step: &_| matches!(step, VolumeStep::Reserve(taken, _) if Arc::ptr_eq(taken, volume));
                steps.iter().any(reserves_it)
            };
            let usable = candidates.iter().find(|volume| volume.is_reachable_from(node) && !is_taken(volume));
            steps.push(match usable {
                Some(volume) if volume.claim.is_some() => VolumeStep::Await(claim.clone()),
                Some(volume) => VolumeStep::Reserve(volume.clone(), claim.clone()),
                None => {
                    let is_elsewhere =
                        claim.selected_node.as_ref().is_some_and(|name| name != node.meta.name())
                            || candidates.iter().any(|volume| volume.claim.is_some());
                    require(!is_elsewhere && class.provisions_for(node), Rejection::NoVolume)?;
                    let serves = |pool: &Arc<StorageCapacity>| pool.nodes.matches(&node.meta.labels);
                    let has_capacity = pools.as_ref().is_none_or(|pools| pools.iter().any(serves));
                    require(has_capacity, Rejection::NoCapacity)?;
                    match claim.selected_node {
                        Some(_) => VolumeStep::Await(claim.clone()),
                        None => VolumeStep::Provision(claim.clone()),
                    }
                }
            });
        }
        Ok(steps)
    }
}

impl DelayedClaim {
    /// `None` if the claim does not wait for a pod.
    fn of(claim: &Arc<Claim>, store: &Store) -> Option<Self> {
        let class = store.named::<StorageClass>(claim.terms.class_name()).filter(|class| class.binds_late)?;
        let mut candidates: Vec<_> =
            store.volumes_open_to(&claim.meta.key).filter(|volume| volume.suits(claim)).cloned().collect();
        // Once a volume is reserved or a node chosen, no other will do.
        if claim.selected_node.is_some() || candidates.iter().any(|volume| volume.claim.is_some()) {
            candidates.retain(|volume| volume.claim.is_some());
        }
        candidates.sort_by_key(|volume| volume.terms.bytes);
        let reports_capacity =
            store.named::<CsiDriver>(&class.provisioner).is_some_and(|driver| driver.reports_capacity);
        let is_enough = |pool: &&Arc<StorageCapacity>| {
            pool.class == *class.meta.name() && pool.largest_volume >= Some(claim.terms.bytes)
        };
        let pools = reports_capacity.then(|| store.all().filter(is_enough).cloned().collect());
        Some(Self { claim: claim.clone(), class: class.clone(), candidates, pools })
    }
}

/// The disks that a pod needs attached. A claim with no volume yet stands for the one that it will get.
pub(crate) fn disks_of<'a>(pod: &'a Pod, store: &'a Store) -> impl Iterator<Item = Disk> + 'a {
    pod.spec.volumes.iter().filter_map(|volume| {
        if let PodVolume::Inline { disk, .. } = volume {
            return Some(disk.clone());
        }
        let claim = store.get::<Claim>(&pod.claim_of(volume)?)?;
        match claim.volume.as_ref().and_then(|name| store.named::<Volume>(name)) {
            Some(volume) => volume.disk.clone(),
            None => {
                let driver = store.named::<StorageClass>(claim.terms.class_name())?.provisioner.clone();
                Some(Disk { driver, handle: format!("claim {}", claim.meta.key).into() })
            }
        }
    })
}

/// The disks that have a VolumeAttachment on the node, whether or not a pod still uses them.
pub(crate) fn attached_disks<'a>(
    engine: &'a Engine,
    node_info: &NodeInfo,
) -> impl Iterator<Item = Disk> + use<'a> {
    (engine.attachments_by_node.get(&node_info.name).into_iter().flatten())
        .filter_map(|attachment| engine.store().named::<Volume>(attachment.volume.as_ref()?)?.disk.clone())
}

fn shares_zone(volume: &Volume, node: &Node) -> bool {
    let labels = &node.meta.labels;
    let is_unzoned = ZONE_LABELS.iter().all(|(key, _)| labels.get(key).is_none());
    is_unzoned
        || ZONE_LABELS.iter().all(|(key, successor)| {
            volume.meta.labels.get(key).is_none_or(|zones| {
                let node_zone = labels.get(key).or_else(|| labels.get(successor));
                node_zone.is_some_and(|node_zone| zones.split("__").any(|zone| zone.trim() == node_zone))
            })
        })
}
