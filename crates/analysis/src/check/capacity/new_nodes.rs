//! The nodes that an autoscaler could add.

use std::sync::Arc;

use holdfast_model::{Map, Node};
use holdfast_placement::capacity::{Headroom, NodeTemplate, new_node_meta};
use holdfast_placement::{Engine, NodeId, PreparedPod, Trial};

/// A node group's templates, and how many more nodes it may have.
#[derive(Clone)]
pub(super) struct Pool {
    /// One for each zone.
    pub(super) templates: Arc<[NodeTemplate]>,
    headroom: Headroom,
}

impl Pool {
    pub(super) fn new<'n>(engine: &Engine, samples: impl Iterator<Item = &'n Arc<Node>>, max: usize) -> Self {
        let template = |sample: &Arc<Node>| {
            // A DaemonSet that selects the sample by its name does not run on a new node.
            let meta = new_node_meta(sample.meta.labels.iter().cloned(), "a new node", None);
            NodeTemplate::new(engine, Node { meta, ..Node::clone(sample) }, Vec::new())
        };
        Self { templates: samples.map(template).collect(), headroom: Headroom::of_nodes(max) }
    }

    /// Any number of nodes like those that could take the pod if they were empty.
    pub(super) fn without_bounds<'e>(trial: &Trial<'e>, prepared: &PreparedPod<'e>) -> Self {
        let suitable = trial.store().all::<Node>().filter(|node| prepared.check_alone(node).is_ok());
        let by_zone: Map<_, _> = suitable.map(|node| (node.zone(), node)).collect();
        Self::new(trial, by_zone.into_values(), usize::MAX)
    }

    /// Adds a node with its daemons, if the pod then fits on it.
    pub(super) fn add_node_for<'e>(
        &mut self,
        trial: &mut Trial<'e>,
        prepared: &PreparedPod<'e>,
    ) -> Option<NodeId> {
        let suits = |node: &Node| self.headroom.nodes > 0 && prepared.check_alone(node).is_ok();
        let mut suitable = self.templates.iter().filter(|template| suits(&template.node));
        let (added, template) = suitable.find_map(|template| {
            let name = format!("new node {}", trial.node_ids().len()).into();
            Some((template.launch_for(trial, prepared, &name, None).ok()?, template))
        })?;
        self.headroom.take(template.node.size());
        Some(added)
    }
}
