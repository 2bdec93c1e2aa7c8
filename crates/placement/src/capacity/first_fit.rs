//! First fit, for many pods at once.

use std::cmp::Reverse;
use std::sync::Arc;

use holdfast_model::{Amount, Map, Pod, Resource};

use crate::{FastFilter, NodeId, PreparedPod, Trial};

/// kube-scheduler scores at least this many of the nodes that fit.
const SCORED_NODES: usize = 100;

/// Pods that fit on exactly the same nodes. It is never empty.
pub type EquivalenceGroup = Vec<Arc<Pod>>;

/// Groups equivalent pods, and sorts the groups by priority and then largest first.
pub fn equivalence_groups(pods: impl IntoIterator<Item = Arc<Pod>>) -> Vec<EquivalenceGroup> {
    // Trials shuffle a node's pods, and the same cluster must get the same verdicts in each scan.
    let mut pods = Vec::from_iter(pods);
    pods.sort_by(|a, b| a.meta.key.cmp(&b.meta.key));
    // A spec is slow to hash, and pods with the same labels, size and pinned node have few.
    let (mut groups, mut by_labels) = (Vec::<EquivalenceGroup>::new(), Map::<_, Vec<usize>>::default());
    for pod in pods {
        let alone = pod.spec.has_ephemeral_claims().then(|| pod.uid().clone());
        let (size, pinned_to) = (pod.spec.requests(), pod.spec.pinned_node().cloned());
        let similar = by_labels
            .entry((pod.meta.namespace().clone(), pod.meta.labels.clone(), size, pinned_to, alone))
            .or_default();
        match similar.iter().find(|index| groups[**index][0].spec == pod.spec) {
            Some(index) => groups[*index].push(pod),
            None => {
                similar.push(groups.len());
                groups.push(vec![pod]);
            }
        }
    }
    groups.sort_by_cached_key(|equivalent| Reverse((equivalent[0].priority(), weight(&equivalent[0]))));
    groups
}

/// A core weighs as much as 4 GiB, as on a general-purpose machine.
fn weight(pod: &Pod) -> Amount {
    let footprint = pod.footprint();
    footprint.amount(&Resource::Cpu) * ((4 << 30) / 1000) + footprint.amount(&Resource::Memory)
}

/// The index of the first of `nodes` from `start` on that takes the pod. With `wraps`, the earlier ones come next.
pub fn next_fit(filter: &FastFilter<'_, '_>, nodes: &[NodeId], start: usize, wraps: bool) -> Option<usize> {
    let earlier = if wraps { 0..start } else { 0..0 };
    (start..nodes.len()).chain(earlier).find(|index| filter.passes(nodes[*index]))
}

/// Nodes to put pods on. Each search goes on where the last one ended, so full nodes are passed once.
#[derive(Clone, Default)]
pub struct FirstFit {
    pub nodes: Vec<NodeId>,
    cursor: usize,
}

impl FirstFit {
    pub fn new(nodes: Vec<NodeId>) -> Self {
        Self { nodes, cursor: 0 }
    }

    pub fn find<'e>(&mut self, trial: &Trial<'e>, prepared: &PreparedPod<'e>) -> Option<NodeId> {
        debug_assert!(self.cursor <= self.nodes.len(), "nodes are only ever added");
        self.cursor = next_fit(&trial.fast_filter(prepared), &self.nodes, self.cursor, true)?;
        Some(self.nodes[self.cursor])
    }

    /// Places what fits, and leaves the rest in `groups`.
    pub fn place(
        &mut self,
        trial: &mut Trial<'_>,
        groups: &mut Vec<EquivalenceGroup>,
    ) -> Vec<(Arc<Pod>, NodeId)> {
        place_by(trial, groups, |trial, prepared| self.find(trial, prepared))
    }

    /// Places each pod on the node that scores best. This costs far more than first fit.
    pub fn place_as_scheduler(&self, trial: &mut Trial<'_>, groups: &mut Vec<EquivalenceGroup>) {
        place_by(trial, groups, |trial, prepared| {
            let fast_filter = trial.fast_filter(prepared);
            let fitting = self.nodes.iter().copied().filter(|id| fast_filter.passes(*id));
            let nodes: Vec<NodeId> = fitting.take(SCORED_NODES).collect();
            trial.scores(prepared, &nodes).into_iter().zip(&nodes).max().map(|(_, id)| *id)
        });
    }
}

/// Places each pod where `find` says, and leaves the rest in `groups`.
pub fn place_by<'e>(
    trial: &mut Trial<'e>,
    groups: &mut Vec<EquivalenceGroup>,
    mut find: impl FnMut(&mut Trial<'e>, &PreparedPod<'e>) -> Option<NodeId>,
) -> Vec<(Arc<Pod>, NodeId)> {
    let mut placed = Vec::new();
    groups.retain_mut(|equivalent| {
        let Ok(prepared) = trial.prepare(&equivalent[0]) else { return true };
        let mut count = 0;
        while let Some(pod) = equivalent.get(count)
            && let Some(node) = find(trial, &prepared)
        {
            trial.place(pod, node);
            placed.push((pod.clone(), node));
            count += 1;
        }
        equivalent.drain(..count);
        !equivalent.is_empty()
    });
    placed
}
