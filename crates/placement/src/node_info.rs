//! A node together with the pods that take up its room.

use std::sync::Arc;

use holdfast_model::{Amount, HostPort, Name, Node, Pod, Resource, Resources};

use crate::Standing;
use crate::topology_counts::CountKeys;

/// Why a pod takes up room on a node. The filters treat all cases alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occupancy {
    Bound,
    /// Its binding has been sent.
    Binding,
    /// Room is kept for it.
    Held,
}

/// A pod that counts on a node, with what placement has worked out about it.
#[derive(Debug)]
pub struct PodInfo {
    pub pod: Arc<Pod>,
    pub occupancy: Occupancy,
    pub footprint: Resources,
    /// CPU and memory.
    pub(crate) scoring_footprint: [Amount; 2],
    pub(crate) count_keys: CountKeys,
}

impl PodInfo {
    #[inline]
    pub fn standing(&self) -> Standing {
        self.count_keys.standing
    }

    /// Whether it is on the node, or has been sent there. Others only have their room there in a plan.
    pub fn lives_on(&self, node: &Name) -> bool {
        match self.occupancy {
            Occupancy::Bound => self.pod.node.as_ref() == Some(node),
            Occupancy::Binding => true,
            Occupancy::Held => false,
        }
    }
}

pub(crate) const SCORED: [Resource; 2] = [Resource::Cpu, Resource::Memory];

pub(crate) fn scoring_footprint(pod: &Pod) -> [Amount; 2] {
    let footprint = pod.scoring_footprint();
    SCORED.map(|resource| footprint.amount(&resource))
}

/// A node, the pods that count on it, and their totals.
#[derive(Debug, Default)]
pub struct NodeInfo {
    pub name: Name,
    /// `None` while pods name a node that the view does not have.
    pub node: Option<Arc<Node>>,
    pub pods: Vec<PodInfo>,
    /// Allocatable less the pods' footprints; negative on an overcommitted node.
    pub(crate) free: Resources,
    /// What is free or only held.
    pub(crate) unbound: Resources,
    pub(crate) scoring_used: [Amount; 2],
    pub(crate) ports: Vec<HostPort>,
    pub(crate) volume_count: usize,
    pub(crate) unsettled: usize,
}

impl NodeInfo {
    pub fn free(&self) -> &Resources {
        &self.free
    }

    /// Whether every pod has been bound or sent here, and none is terminating.
    pub fn is_settled(&self) -> bool {
        self.unsettled == 0
    }

    fn unsettles(&self, pod_info: &PodInfo) -> bool {
        pod_info.pod.is_terminating() || !pod_info.lives_on(&self.name)
    }

    pub fn has_room_for(&self, footprint: &Resources) -> bool {
        footprint.iter().all(|(resource, amount)| amount == 0 || amount <= self.free.amount(resource))
    }

    /// Whether there would be room if the pods picked by `gone` left.
    pub fn has_room_without(&self, footprint: &Resources, gone: impl Fn(&PodInfo) -> bool) -> bool {
        let mut needed = footprint.clone();
        for pod_info in self.pods.iter().filter(|pod_info| gone(pod_info)) {
            needed.subtract(&pod_info.footprint);
        }
        footprint
            .iter()
            .all(|(resource, amount)| amount == 0 || needed.amount(resource) <= self.free.amount(resource))
    }

    pub(crate) fn replace_node(&mut self, node: Option<Arc<Node>>) {
        if let Some(old) = &self.node {
            self.free.subtract(&old.allocatable);
            self.unbound.subtract(&old.allocatable);
        }
        if let Some(new) = &node {
            self.free.add(&new.allocatable);
            self.unbound.add(&new.allocatable);
        }
        self.node = node;
    }

    pub(crate) fn add(&mut self, pod_info: PodInfo) {
        self.free.subtract(&pod_info.footprint);
        if pod_info.occupancy != Occupancy::Held {
            self.unbound.subtract(&pod_info.footprint);
        }
        for (used, amount) in self.scoring_used.iter_mut().zip(pod_info.scoring_footprint) {
            *used += amount;
        }
        self.ports.extend(pod_info.pod.spec.host_ports().cloned());
        self.volume_count += pod_info.pod.spec.volumes.len();
        self.unsettled += usize::from(self.unsettles(&pod_info));
        self.pods.push(pod_info);
    }

    /// Removes a pod. The last pod of the list moves to its index.
    pub(crate) fn take(&mut self, index: usize) -> PodInfo {
        let pod_info = self.pods.swap_remove(index);
        self.free.add(&pod_info.footprint);
        if pod_info.occupancy != Occupancy::Held {
            self.unbound.add(&pod_info.footprint);
        }
        for (used, amount) in self.scoring_used.iter_mut().zip(pod_info.scoring_footprint) {
            *used -= amount;
        }
        for port in pod_info.pod.spec.host_ports() {
            if let Some(index) = self.ports.iter().position(|used| used == port) {
                self.ports.swap_remove(index);
            }
        }
        self.volume_count -= pod_info.pod.spec.volumes.len();
        self.unsettled -= usize::from(self.unsettles(&pod_info));
        pod_info
    }
}
