//! Where a plan wants pods to go. A replacement has no name yet, so it is told by its owner.

use std::sync::Arc;

use holdfast_model::{Map, Name, Pod, Uid};
use holdfast_placement::{Engine, NodeId, PreparedPod, Trial};

/// For each owner and node, how many of its pods the node is to have in all. So the view alone shows what is still open.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Placements(Map<Uid, Map<Name, usize>>);

/// How many pods of the same owner count on the node.
pub(super) fn replicas_on(engine: &Engine, pod: &Pod, node: NodeId) -> usize {
    count_on(engine, Placements::owner_of(pod), node)
}

fn count_on(engine: &Engine, owner: &Uid, node: NodeId) -> usize {
    let pods = engine.node_info(node).pods.iter().map(|pod_info| &pod_info.pod);
    pods.filter(|pod| Placements::owner_of(pod) == owner && pod.is_active()).count()
}

impl Placements {
    /// A pod with no owner stands for itself.
    pub(crate) fn owner_of(pod: &Pod) -> &Uid {
        pod.meta.owner.as_ref().map_or(pod.uid(), |owner| &owner.uid)
    }

    /// Records that the pod has been put on this node of the trial.
    pub(crate) fn add(&mut self, trial: &Engine, pod: &Pod, node: NodeId) {
        let total = self
            .0
            .entry(Placements::owner_of(pod).clone())
            .or_default()
            .entry(trial.node_info(node).name.clone())
            .or_default();
        *total = replicas_on(trial, pod, node).max(*total);
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        for (owner, nodes) in &other.0 {
            let own = self.0.entry(owner.clone()).or_default();
            nodes.iter().for_each(|(node, total)| {
                _ = own.entry(node.clone()).and_modify(|own| *own = *total.max(own)).or_insert(*total)
            });
        }
    }

    /// Gives each node the name that it has by now, or drops it.
    #[must_use]
    pub(crate) fn renamed(&self, name_of: impl Fn(&Name) -> Option<Name>) -> Self {
        let renamed = |nodes: &Map<Name, usize>| {
            nodes.iter().filter_map(|(node, total)| Some((name_of(node)?, *total))).collect()
        };
        Self(self.0.iter().map(|(owner, nodes)| (owner.clone(), renamed(nodes))).collect())
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Name> {
        self.0.values().flat_map(Map::keys)
    }

    /// The nodes that are to get another such pod. One that the engine lacks has no id.
    pub(crate) fn open_to<'a>(
        &'a self,
        engine: &'a Engine,
        pod: &'a Pod,
    ) -> impl Iterator<Item = (&'a Name, Option<NodeId>)> {
        let nodes = self.0.get(Placements::owner_of(pod)).into_iter().flatten();
        nodes.filter_map(|(name, total)| {
            let id = engine.node_id(name);
            id.is_none_or(|id| replicas_on(engine, pod, id) < *total).then_some((name, id))
        })
    }

    /// A node that is to get the pod, and that it fits on.
    pub(crate) fn find<'e>(&self, trial: &Trial<'e>, prepared: &PreparedPod<'e>) -> Option<NodeId> {
        self.open_to(trial, &prepared.pod).filter_map(|(_, id)| id).find(|id| trial.fits(prepared, *id))
    }

    /// Puts the pods that have a place there, and returns the others. One pod's place can open once another has its own.
    pub(crate) fn follow(&self, trial: &mut Trial<'_>, mut pods: Vec<Arc<Pod>>) -> Vec<Arc<Pod>> {
        loop {
            let before = pods.len();
            pods.retain(|pod| {
                let has_place = self.0.contains_key(Placements::owner_of(pod));
                let found = has_place
                    .then(|| trial.prepare(pod).ok())
                    .flatten()
                    .and_then(|prepared| self.find(trial, &prepared));
                found.inspect(|id| trial.place(pod, *id)).is_none()
            });
            if pods.len() == before {
                return pods;
            }
        }
    }
}
