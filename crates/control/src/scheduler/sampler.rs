//! Chooses among the nodes that fit, looking at as few as kube-scheduler does.

use holdfast_model::{Map, Pod, Random, Resources, random_stream};
use holdfast_placement::{Amounts, NodeId, PreparedPod, Trial};
use rand::RngExt;
use rand::seq::IndexedRandom;

/// A cluster of up to this many nodes is always scanned whole.
const MIN_FEASIBLE_NODES: usize = 100;

/// Finds feasible nodes in round-robin order, and breaks ties at random.
pub(super) struct NodeSampler {
    /// Where the last scan ended.
    cursor: usize,
    random: Random,
}

impl Default for NodeSampler {
    fn default() -> Self {
        Self::new(0)
    }
}

impl NodeSampler {
    pub(super) fn new(seed: u64) -> Self {
        Self { cursor: 0, random: random_stream(seed, "scheduler") }
    }

    /// Nodes that fit, until they make up `percentage` of the cluster; 0 chooses by its size.
    pub(super) fn feasible<'e>(
        &mut self,
        trial: &Trial<'e>,
        prepared: &PreparedPod<'e>,
        percentage: u32,
    ) -> Vec<NodeId> {
        if prepared.pod.spec.pinned_node().is_some() {
            return trial.nodes_for(prepared).into_iter().filter(|id| trial.fits(prepared, *id)).collect();
        }
        let all = trial.node_ids();
        let adaptive = 50usize.saturating_sub(all.len() / 125).max(5);
        let percentage = if percentage == 0 { adaptive } else { percentage as usize };
        let (scanned_last, scanned_first) = all.split_at(self.cursor.checked_rem(all.len()).unwrap_or(0));
        let filter = trial.fast_filter(prepared);
        let wanted = (all.len() * percentage / 100).max(MIN_FEASIBLE_NODES);
        let mut nodes = Vec::with_capacity(wanted.min(all.len()));
        self.cursor = scanned_last.len();
        for id in scanned_first.iter().chain(scanned_last) {
            self.cursor += 1;
            if filter.passes(*id) {
                nodes.push(*id);
                if nodes.len() == wanted {
                    break;
                }
            }
        }
        nodes
    }

    /// The node with the highest score, or any one of those that share it.
    pub(super) fn best<'e>(
        &mut self,
        trial: &mut Trial<'e>,
        prepared: &PreparedPod<'e>,
        ids: &[NodeId],
    ) -> Option<NodeId> {
        if ids.len() < 2 {
            return ids.first().copied();
        }
        let scores = trial.scores(prepared, ids);
        let highest = scores.iter().max()?;
        let best: Vec<NodeId> =
            ids.iter().zip(&scores).filter(|(_, score)| *score == highest).map(|(id, _)| *id).collect();
        best.choose(&mut self.random).copied()
    }

    /// Rotates the list so that it starts at a random place.
    pub(super) fn rotate(&mut self, nodes: &mut [NodeId]) {
        let offset = self.random.random_range(0..=nodes.len());
        nodes.rotate_left(offset);
    }
}

/// By footprint, the nodes that had it free when one search first asked, whatever the other filters say.
/// Pods are preempted when few nodes have room, so these lists are short.
#[derive(Default)]
pub(super) struct NodesWithRoom(Map<Resources, Vec<NodeId>>);

impl NodesWithRoom {
    pub(super) fn get(&mut self, trial: &Trial<'_>, pod: &Pod) -> &[NodeId] {
        self.0.entry(pod.footprint()).or_insert_with_key(|footprint| {
            let demand = Amounts::of(footprint);
            let nodes = trial.node_ids().iter().copied().filter(|id| trial.free_on(*id).covers(demand));
            nodes.filter(|id| trial.node_info(*id).has_room_for(footprint)).collect()
        })
    }
}
