//! A node together with the pods that take up its room.

use std::sync::Arc;

use holdfast_model::{Amount, HostPort, Name, Node, Pod, Resource, Resources};

use crate::census::Enrolment;

/// Good until the node and its pods are gone; the number is then used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(crate) usize);

/// By what right a pod takes up room. The filters treat all alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Bound,
    /// Its binding has been sent.
    Binding,
    /// Room is kept for it.
    Held,
}

#[derive(Debug)]
pub struct Resident {
    pub pod: Arc<Pod>,
    pub standing: Standing,
    pub footprint: Resources,
    /// CPU and memory.
    pub(crate) scoring_footprint: [Amount; 2],
    pub(crate) enrolment: Enrolment,
}

impl Resident {
    /// Whether it is on the node, or has been sent there. Others only have their room there in a plan.
    pub fn lives_on(&self, node: &Name) -> bool {
        match self.standing {
            Standing::Bound => self.pod.node.as_ref() == Some(node),
            Standing::Binding => true,
            Standing::Held => false,
        }
    }
}

pub(crate) const SCORED: [Resource; 2] = [Resource::Cpu, Resource::Memory];

pub(crate) fn scoring_footprint(pod: &Pod) -> [Amount; 2] {
    let footprint = pod.scoring_footprint();
    SCORED.map(|resource| footprint.amount(&resource))
}

#[derive(Debug, Default)]
pub struct Site {
    pub name: Name,
    /// `None` while pods name a node that the view does not have.
    pub node: Option<Arc<Node>>,
    pub residents: Vec<Resident>,
    /// Allocatable less the residents' footprints; negative on an overcommitted node.
    pub(crate) free: Resources,
    pub(crate) scoring_used: [Amount; 2],
    pub(crate) ports: Vec<HostPort>,
    pub(crate) volume_count: usize,
    pub(crate) unsettled: usize,
}

impl Site {
    pub fn free(&self) -> &Resources {
        &self.free
    }

    /// Whether every resident has been bound or sent here, and none is terminating.
    pub fn is_settled(&self) -> bool {
        self.unsettled == 0
    }

    fn unsettles(&self, resident: &Resident) -> bool {
        resident.pod.is_terminating() || !resident.lives_on(&self.name)
    }

    pub fn has_room_for(&self, footprint: &Resources) -> bool {
        footprint.iter().all(|(resource, amount)| amount == 0 || amount <= self.free.amount(resource))
    }

    /// Whether there would be room if the residents picked by `gone` left.
    pub fn has_room_without(&self, footprint: &Resources, gone: impl Fn(&Resident) -> bool) -> bool {
        let mut needed = footprint.clone();
        for resident in self.residents.iter().filter(|resident| gone(resident)) {
            needed.subtract(&resident.footprint);
        }
        footprint
            .iter()
            .all(|(resource, amount)| amount == 0 || needed.amount(resource) <= self.free.amount(resource))
    }

    pub(crate) fn replace_node(&mut self, node: Option<Arc<Node>>) {
        if let Some(old) = &self.node {
            self.free.subtract(&old.allocatable);
        }
        if let Some(new) = &node {
            self.free.add(&new.allocatable);
        }
        self.node = node;
    }

    pub(crate) fn add(&mut self, resident: Resident) {
        self.free.subtract(&resident.footprint);
        for (used, own) in self.scoring_used.iter_mut().zip(resident.scoring_footprint) {
            *used += own;
        }
        self.ports.extend(resident.pod.spec.host_ports().cloned());
        self.volume_count += resident.pod.spec.volumes.len();
        self.unsettled += usize::from(self.unsettles(&resident));
        self.residents.push(resident);
    }

    /// The last resident takes its place.
    pub(crate) fn take(&mut self, index: usize) -> Resident {
        let resident = self.residents.swap_remove(index);
        self.free.add(&resident.footprint);
        for (used, own) in self.scoring_used.iter_mut().zip(resident.scoring_footprint) {
            *used -= own;
        }
        for port in resident.pod.spec.host_ports() {
            if let Some(index) = self.ports.iter().position(|used| used == port) {
                self.ports.swap_remove(index);
            }
        }
        self.volume_count -= resident.pod.spec.volumes.len();
        self.unsettled -= usize::from(self.unsettles(&resident));
        resident
    }
}
