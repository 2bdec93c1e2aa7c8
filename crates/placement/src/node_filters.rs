//! Remembers which nodes a set of tolerations and node rules lets a pod use. Thousands of pods share a few such sets.

use std::sync::OnceLock;

use holdfast_model::{Map, Node, PodSpec, RequiredNodeAffinity, Taint, Toleration, well_known};

use crate::rejection::require;
use crate::{NodeId, Rejection};

static CORDON: Taint = Taint::no_schedule(well_known::UNSCHEDULABLE);

/// Past this many sets, all are forgotten.
const MAX_SETS: usize = 256;

/// The index of one set of tolerations and node rules.
#[derive(Clone, Copy)]
pub(crate) struct NodeFilterId(usize);

type Verdict = Result<(), Rejection>;

/// For each set, the verdict on each node that has been asked about.
#[derive(Debug, Default)]
pub(crate) struct NodeFilters {
    verdicts: Map<(Vec<Toleration>, RequiredNodeAffinity), Vec<OnceLock<Verdict>>>,
    nodes: usize,
}

/// The filters that read nothing but the Node object.
pub(crate) fn check_node(spec: &PodSpec, node: &Node) -> Verdict {
    require(!node.is_cordoned() || CORDON.is_tolerated(&spec.tolerations), Rejection::Cordoned)?;
    require(node.admits_for_holdfast(&spec.tolerations), Rejection::Taint)?;
    require(spec.node_rules.matches(node), Rejection::NodeRules)
}

impl NodeFilters {
    /// `None` for a pod that is pinned to a node, as no other shares its rules.
    pub(crate) fn id_for(&mut self, spec: &PodSpec) -> Option<NodeFilterId> {
        let is_it =
            |(tolerations, rules): &(_, _)| spec.tolerations == *tolerations && spec.node_rules == *rules;
        if spec.pinned_node().is_some() {
            return None;
        }
        // Most clusters have so few sets that this beats a copy of the key.
        let known = self.verdicts.keys().take(8).position(is_it);
        Some(NodeFilterId(known.unwrap_or_else(|| {
            let entry = self.verdicts.entry((spec.tolerations.clone(), spec.node_rules.clone()));
            let index = entry.index();
            entry.or_insert_with(|| vec![OnceLock::new(); self.nodes]);
            index
        })))
    }

    #[inline]
    pub(crate) fn verdict(
        &self,
        filter: NodeFilterId,
        id: NodeId,
        check: impl FnOnce() -> Verdict,
    ) -> Verdict {
        *self.verdicts[filter.0][id.0].get_or_init(check)
    }

    pub(crate) fn forget_node(&mut self, id: NodeId) {
        self.nodes = self.nodes.max(id.0 + 1);
        for verdicts in self.verdicts.values_mut() {
            verdicts.resize(self.nodes, OnceLock::new());
            verdicts[id.0].take();
        }
    }

    /// No prepared pod may be in use.
    pub(crate) fn forget_all_if_full(&mut self) {
        if self.verdicts.len() > MAX_SETS {
            self.verdicts.clear();
        }
    }
}
