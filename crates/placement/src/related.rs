//! The pods that bear on where another fits by more than their size.

use holdfast_model::Set;

use crate::topology_counts::TermEffect;
use crate::{NodeId, PodInfo, PreparedPod, Trial};

impl<'e> Trial<'e> {
    /// Those that its required rules count, those whose required anti-affinity selects it, and the users of its
    /// exclusive claims. Any other pod matters only on its own node.
    pub fn related_pods<'a>(
        &'a self,
        prepared: &'a PreparedPod<'e>,
    ) -> impl Iterator<Item = (NodeId, &'a PodInfo)> + 'a {
        let spread = prepared.spread.iter().map(|limit| &limit.query_id);
        let queries = spread.chain(&prepared.affinity).chain(&prepared.anti_affinity);
        let groups: Set<_> = queries.flat_map(|query_id| self.counts.groups_of(*query_id)).copied().collect();
        let mut nodes: Set<NodeId> = groups.iter().flat_map(|group| self.counts.nodes_with(*group)).collect();

        let (namespace, claims) = (prepared.pod.meta.namespace(), &prepared.volumes.exclusive_claims);
        let mut terms = Vec::new();
        for (term, effect, carriers) in
            self.counts.terms_selecting(prepared.label_group, namespace, &prepared.namespace_labels)
        {
            if effect == TermEffect::Forbids {
                terms.push(term);
                nodes.extend(self.node_ids().iter().filter(|id| carriers.in_domain_of(**id) > Some(0)));
            }
        }
        if prepared.volumes.claim_conflicts(self) > 0 {
            nodes.extend(self.node_ids());
        }
        let pods =
            nodes.into_iter().flat_map(|id| self.node_info(id).pods.iter().map(move |other| (id, other)));
        pods.filter(move |(_, PodInfo { pod, count_keys, .. })| {
            groups.contains(&count_keys.label_group)
                || count_keys.terms.iter().any(|term| terms.contains(term))
                || claims.iter().any(|claim| pod.uses_claim(claim))
        })
    }
}
