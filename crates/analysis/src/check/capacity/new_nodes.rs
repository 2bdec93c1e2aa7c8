//! The nodes that an autoscaler could add.

use std::sync::Arc;

use holdfast_model::{Amount, Map, Node};
use holdfast_placement::capacity::{Headroom, NodeTemplate, new_node_meta};
use holdfast_placement::{Engine, NodeId, PreparedPod, Trial};
use holdfast_protocol::Settings;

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

    /// The kinds of node that it could add for the pod, but for the limits of the whole cluster.
    fn suitable<'a>(&'a self, prepared: &'a PreparedPod<'_>) -> impl Iterator<Item = &'a NodeTemplate> {
        self.templates
            .iter()
            .filter(|template| self.headroom.nodes > 0 && prepared.check_alone(&template.node).is_ok())
    }
}

/// The pools that can grow, within the autoscaler's limits for the whole cluster.
#[derive(Clone)]
pub(super) struct Supply {
    pub(super) pools: Vec<Pool>,
    total: Headroom,
}

impl Supply {
    pub(super) fn new(engine: &Engine, pools: Vec<Pool>, settings: &Settings) -> Self {
        let limits = &settings.autoscaler;
        let nodes = if limits.max_nodes_total > 0 { limits.max_nodes_total } else { usize::MAX };
        let (cores, gibibytes) = (limits.cores_total.max as Amount, limits.memory_total.max as Amount);
        let mut total = Headroom { cpu: cores * 1000, memory: gibibytes << 30, ..Headroom::of_nodes(nodes) };
        engine.store().all::<Node>().for_each(|node| total.take(node.size()));
        Self { pools, total }
    }

    /// Adds a node with its daemons, if the pod then fits on it.
    pub(super) fn add_node_for<'e>(
        &mut self,
        trial: &mut Trial<'e>,
        prepared: &PreparedPod<'e>,
    ) -> Option<NodeId> {
        let total = &mut self.total;
        self.pools.iter_mut().find_map(|pool| {
            let (added, size) = pool.suitable(prepared).find_map(|template| {
                let (name, size) =
                    (format!("new node {}", trial.node_ids().len()).into(), template.node.size());
                let is_allowed = total.exceeded_by(size, 1).is_none();
                Some((
                    is_allowed.then(|| template.launch_for(trial, prepared, &name, None))?.ok()?,
                    size.clone(),
                ))
            })?;
            pool.headroom.take(&size);
            total.take(&size);
            Some(added)
        })
    }

    /// The setting that forbids a node which would suit the pod.
    pub(super) fn limit_for(&self, prepared: &PreparedPod<'_>) -> Option<&'static str> {
        let mut suitable = self.pools.iter().flat_map(|pool| pool.suitable(prepared));
        suitable.find_map(|template| self.total.exceeded_by(template.node.size(), 1))
    }
}
