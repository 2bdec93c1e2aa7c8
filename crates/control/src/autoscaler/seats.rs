//! First fit, for many pods at once.

use std::cmp::Reverse;
use std::sync::Arc;

use holdfast_model::{Amount, Map, Pod, Resource};
use holdfast_placement::{Fit, NodeId, Trial};

/// kube-scheduler scores at least this many of the nodes that fit.
const SCORED_NODES: usize = 100;

/// Pods that every node gives the same answer. It is never empty.
pub(super) type Lot = Vec<Arc<Pod>>;

/// By priority, and the largest first.
pub(super) fn lots(pods: impl IntoIterator<Item = Arc<Pod>>) -> Vec<Lot> {
    // Trials shuffle a node's pods, and the same cluster must get the same verdicts in each scan.
    let mut pods = Vec::from_iter(pods);
    pods.sort_by(|a, b| a.meta.key.cmp(&b.meta.key));
    let mut lots = Map::<_, Lot>::default();
    for pod in pods {
        let alone = pod.spec.has_ephemeral_claims().then(|| pod.uid().clone());
        let likeness = (pod.meta.namespace().clone(), pod.meta.labels.clone(), pod.spec.clone(), alone);
        lots.entry(likeness).or_default().push(pod);
    }
    let mut lots: Vec<Lot> = lots.into_values().collect();
    lots.sort_by_cached_key(|lot| Reverse((lot[0].priority(), bulk(&lot[0]))));
    lots
}

/// A core weighs as much as 4 GiB, as on a general-purpose machine.
fn bulk(pod: &Pod) -> Amount {
    let footprint = pod.footprint();
    footprint.amount(&Resource::Cpu) * ((4 << 30) / 1000) + footprint.amount(&Resource::Memory)
}

/// Nodes to put pods on. Each search goes on where the last one ended, so full nodes are passed once.
#[derive(Clone, Default)]
pub(super) struct Seats {
    pub(super) nodes: Vec<NodeId>,
    cursor: usize,
}

impl Seats {
    pub(super) fn new(nodes: Vec<NodeId>) -> Self {
        Self { nodes, cursor: 0 }
    }

    pub(super) fn find<'e>(&mut self, trial: &Trial<'e>, fit: &Fit<'e>) -> Option<NodeId> {
        let mut order = (self.cursor..self.nodes.len()).chain(0..self.cursor);
        let sieve = trial.sieve(fit);
        self.cursor = order.find(|index| sieve.passes(self.nodes[*index]))?;
        Some(self.nodes[self.cursor])
    }

    /// Places what fits, and leaves the rest in `lots`.
    pub(super) fn seat(&mut self, trial: &mut Trial<'_>, lots: &mut Vec<Lot>) -> Vec<(Arc<Pod>, NodeId)> {
        seat_by(trial, lots, |trial, fit| self.find(trial, fit))
    }

    /// The same at a far higher cost, with each pod on the node that scores best.
    pub(super) fn seat_as_scheduler(&self, trial: &mut Trial<'_>, lots: &mut Vec<Lot>) {
        seat_by(trial, lots, |trial, fit| {
            let sieve = trial.sieve(fit);
            let fitting = self.nodes.iter().copied().filter(|id| sieve.passes(*id));
            let nodes: Vec<NodeId> = fitting.take(SCORED_NODES).collect();
            trial.scores(fit, &nodes).into_iter().zip(&nodes).max().map(|(_, id)| *id)
        });
    }
}

/// Places each pod where `find` says, and leaves the rest in `lots`.
pub(super) fn seat_by<'e>(
    trial: &mut Trial<'e>,
    lots: &mut Vec<Lot>,
    mut find: impl FnMut(&mut Trial<'e>, &Fit<'e>) -> Option<NodeId>,
) -> Vec<(Arc<Pod>, NodeId)> {
    let mut seated = Vec::new();
    lots.retain_mut(|lot| {
        let Ok(fit) = trial.prepare(&lot[0]) else { return true };
        let mut count = 0;
        while let Some(pod) = lot.get(count)
            && let Some(node) = find(trial, &fit)
        {
            trial.place(pod, node);
            seated.push((pod.clone(), node));
            count += 1;
        }
        lot.drain(..count);
        !lot.is_empty()
    });
    seated
}
