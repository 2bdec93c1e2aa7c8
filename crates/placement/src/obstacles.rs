//! What keeps a pod off a node, as amounts that removing the node's pods would reduce.
//!
//! Every resolvable filter is a sum that must come down by some amount. That lets a caller search over sets
//! of pods with arithmetic alone.

use std::fmt;

use holdfast_model::text::counted;
use holdfast_model::{Amount, Name, Resource};

use crate::topology_counts::{AffinityTermId, QueryId};
use crate::volumes::{attached_disks, disks_of};
use crate::{NodeId, PodInfo, PreparedPod, Trial};

/// One reason why a pod does not fit on a node, as an amount in excess.
#[derive(Debug)]
pub struct Obstacle {
    kind: ObstacleKind,
    /// How much must be taken away. Always positive.
    pub excess: Amount,
}

/// What the amount of an obstacle measures.
#[derive(Debug)]
enum ObstacleKind {
    Resource(Resource),
    Ports,
    Disks,
    ExclusiveClaims,
    Attachments(Name),
    Spread(QueryId),
    AntiAffinity(QueryId),
    ExistingAntiAffinity(AffinityTermId),
}

impl Obstacle {
    pub fn is_resource(&self) -> bool {
        matches!(self.kind, ObstacleKind::Resource(_))
    }

    /// Whether the reliefs of several pods add up. Pods can share a disk, so for attachments the sum is only
    /// an upper bound.
    pub fn is_additive(&self) -> bool {
        !matches!(self.kind, ObstacleKind::Attachments(_))
    }
}

/// What the pod needs, to follow "it needed".
impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = |noun| counted(usize::try_from(self.excess).unwrap_or(usize::MAX), noun);
        match &self.kind {
            ObstacleKind::Resource(Resource::Pods) => f.write_str(&count("more pod slot")),
            ObstacleKind::Resource(resource) => write!(f, "{} more {resource}", resource.format(self.excess)),
            ObstacleKind::Ports => f.write_str("a host port"),
            ObstacleKind::Disks => f.write_str("sole use of a disk"),
            ObstacleKind::ExclusiveClaims => f.write_str("sole use of a ReadWriteOncePod claim"),
            ObstacleKind::Attachments(driver) => write!(f, "{} of {driver}", count("more attachment")),
            ObstacleKind::Spread(_) => write!(f, "its topology spread eased by {}", count("pod")),
            ObstacleKind::AntiAffinity(_) => {
                write!(f, "to be rid of {} that it must not run beside", count("pod"))
            }
            ObstacleKind::ExistingAntiAffinity(_) => {
                write!(f, "to be rid of {} with anti-affinity to it", count("pod"))
            }
        }
    }
}

impl<'e> Trial<'e> {
    /// Empty if the pod fits; `None` if the node is hopeless.
    pub fn obstacles(&self, prepared: &PreparedPod<'e>, id: NodeId) -> Option<Vec<Obstacle>> {
        if self.is_unresolvable(prepared, id) {
            return None;
        }
        let (node_info, volumes) = (self.node_info(id), &prepared.volumes);
        let mut obstacles = Vec::new();
        let mut add =
            |kind, excess: Amount| obstacles.extend((excess > 0).then_some(Obstacle { kind, excess }));
        for (resource, missing) in prepared.shortfalls(&node_info.free) {
            add(ObstacleKind::Resource(resource.clone()), missing);
        }
        add(ObstacleKind::Ports, prepared.collisions(node_info.ports.iter()) as Amount);
        add(ObstacleKind::Disks, volumes.disk_conflicts(node_info) as Amount);
        add(ObstacleKind::ExclusiveClaims, volumes.claim_conflicts(self) as Amount);
        for (driver, excess) in volumes.excess_attachments(self, node_info) {
            add(ObstacleKind::Attachments(driver), excess as Amount);
        }
        for limit in &prepared.spread {
            add(ObstacleKind::Spread(limit.query_id), self.excess_skew(limit, id)?.into());
        }
        for &query_id in &prepared.anti_affinity {
            let pods = self.counts.in_domain_of(query_id, id).unwrap_or(0);
            add(ObstacleKind::AntiAffinity(query_id), pods.into());
        }
        for (affinity_term, pods) in self.existing_anti_affinity(prepared, id) {
            add(ObstacleKind::ExistingAntiAffinity(affinity_term), pods.into());
        }
        Some(obstacles)
    }

    /// By how much the obstacle shrinks if this pod leaves the node.
    pub fn relief(
        &self,
        prepared: &PreparedPod<'e>,
        id: NodeId,
        obstacle: &Obstacle,
        pod_info: &PodInfo,
    ) -> Amount {
        let (node_info, pod) = (self.node_info(id), &*pod_info.pod);
        let count = match &obstacle.kind {
            ObstacleKind::Resource(resource) => return pod_info.footprint.amount(resource),
            ObstacleKind::Ports => prepared.collisions(pod.spec.host_ports()),
            ObstacleKind::Disks => prepared.volumes.conflicts_on_disk(pod).into(),
            ObstacleKind::ExclusiveClaims => {
                pod.claims().filter(|claim| prepared.volumes.exclusive_claims.contains(claim)).count()
            }
            // A disk with a VolumeAttachment stays attached after its pod, for no known time.
            ObstacleKind::Attachments(driver) => {
                let is_attached =
                    |disk: &_| attached_disks(self, node_info).any(|attached| attached == *disk);
                disks_of(pod, self.store())
                    .filter(|disk| disk.driver == *driver && !is_attached(disk))
                    .count()
            }
            ObstacleKind::Spread(query_id) | ObstacleKind::AntiAffinity(query_id) => {
                self.counts.is_counted(*query_id, &pod_info.count_keys, id).into()
            }
            ObstacleKind::ExistingAntiAffinity(affinity_term) => {
                pod_info.count_keys.terms.iter().filter(|carried| *carried == affinity_term).count()
            }
        };
        count as Amount
    }
}
