//! Workloads that a drain takes further down than their spread over nodes was meant to allow.

use holdfast_model::text::counted;
use holdfast_model::{Map, Name, Node, Pod, Uid, well_known};
use holdfast_protocol::{Finding, Rule};

use crate::actors::Cluster;

/// Finds workloads that lose many pods to one drain, because those shared a node.
#[derive(Default)]
pub(super) struct Crowding {
    /// By owner and node, the ready pods that drains have evicted.
    lost: Map<(Uid, Name), usize>,
    /// By owner, its worst fall.
    falls: Map<Uid, Fall>,
}

/// The ready pods that a workload had left after the drain of one node.
struct Fall {
    owner: String,
    node: Name,
    wanted: usize,
    ready: usize,
    /// The most pods that one node should have had.
    share: usize,
}

impl Crowding {
    pub(super) fn on_drained(&mut self, cluster: &Cluster, pod: &Pod) {
        let store = cluster.store();
        let mut soft = pod.spec.spread.iter().filter(|spread| !spread.hard);
        let Some(spread) = soft.find(|spread| spread.topology_key == well_known::HOSTNAME) else { return };
        let (Some(owner), Some(drained)) = (store.owner_of(&pod.meta), &pod.node) else { return };
        // With a budget, the workload's owner has chosen how many pods it may lose.
        if !pod.is_ready() || store.budgets_of(pod).next().is_some() {
            return;
        }
        let lost = self.lost.entry((owner.meta.uid.clone(), drained.clone())).or_default();
        *lost += 1;
        let is_open = |node: &Node| pod.spec.node_rules.matches(node) && node.admits(&pod.spec.tolerations);
        let other_nodes =
            store.all::<Node>().filter(|node| node.meta.name() != drained && is_open(node)).count();
        let wanted = owner.wanted();
        // The fullest node has the skew more than each of the others.
        let skew = usize::try_from(spread.max_skew).unwrap_or(1);
        let share = (wanted + skew * other_nodes) / (other_nodes + 1);
        let pods = cluster.cx.api.unfinished_pods_of(&owner.meta.uid);
        let ready = pods.filter(|pod| pod.is_active() && pod.is_ready()).count();
        let is_worst = self.falls.get(&owner.meta.uid).is_none_or(|known| ready < known.ready);
        if wanted.saturating_sub(ready).min(*lost) > share && is_worst {
            let top_owner = cluster.cx.top_owner(owner.kind(), &owner.meta);
            let fall = Fall { owner: top_owner, node: drained.clone(), wanted, ready, share };
            self.falls.insert(owner.meta.uid.clone(), fall);
        }
    }

    pub(super) fn findings(&self) -> impl Iterator<Item = Finding> {
        self.falls.values().map(|Fall { owner, node, wanted, ready, share }| {
let most = counted(*share, "pod");
            let message = format!(
                "the drain of {node} left {owner} with {ready} of {wanted} pods ready, though its spread should cost it \
                 {most} at most: nothing evens out a soft spread again, and no PodDisruptionBudget paces the drain"
            );
            Finding::warning(Rule::DrainBeyondSpread, owner, message)
        })
    }
}
