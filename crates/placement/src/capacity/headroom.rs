//! How many more nodes may be added.

use holdfast_model::{Amount, Resource, Resources};

/// What is left of the limits on new nodes.
#[derive(Clone)]
pub struct Headroom {
    pub nodes: usize,
    /// The nodes that one scale-up may still add.
    pub at_once: usize,
    pub cpu: Amount,
    pub memory: Amount,
}

impl Headroom {
    /// Room for this many nodes of any size.
    pub fn of_nodes(nodes: usize) -> Self {
        Self { nodes, at_once: usize::MAX, cpu: Amount::MAX, memory: Amount::MAX }
    }

    /// Counts one node of this size.
    pub fn take(&mut self, size: &Resources) {
        (self.nodes, self.at_once) = (self.nodes.saturating_sub(1), self.at_once.saturating_sub(1));
        self.cpu -= size.amount(&Resource::Cpu);
        self.memory -= size.amount(&Resource::Memory);
    }

    /// The first limit that so many nodes of this size would exceed, by the name of cluster-autoscaler's flag.
    pub fn exceeded_by(&self, size: &Resources, nodes: usize) -> Option<&'static str> {
        let needs = |resource| size.amount(resource) * nodes as Amount;
        let limits = [
            ("max-nodes-total", nodes > self.nodes),
            ("max-nodes-per-scaleup", nodes > self.at_once),
            ("cores-total", needs(&Resource::Cpu) > self.cpu),
            ("memory-total", needs(&Resource::Memory) > self.memory),
        ];
        limits.into_iter().find_map(|(name, is_exceeded)| is_exceeded.then_some(name))
    }
}
