//! The pods that bear on where another fits by more than their size.

use holdfast_model::{Key, Pod, Set};

use crate::topology_counts::{AffinityTermId, LabelGroupId, TermEffect};
use crate::{NodeId, Occupancy, PodInfo, PreparedPod, Trial};

/// What tells whether a pod could make way for another. Pods can be picked by it without being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Standing {
    pub priority: i32,
    pub is_terminating: bool,
    /// It is not there, and room is only kept for it.
    pub is_held: bool,
}

impl Standing {
    pub(crate) fn of(pod: &Pod, occupancy: Occupancy) -> Self {
        Self {
            priority: pod.priority(),
            is_terminating: pod.is_terminating(),
            is_held: occupancy == Occupancy::Held,
        }
    }
}

/// The pods that one pod's required rules count, those whose required anti-affinity selects it, and the users of its
/// exclusive claims. Any other pod matters only on its own node.
pub struct RelatedPods<'a, 'e> {
    trial: &'a Trial<'e>,
    counted: Set<LabelGroupId>,
    repelling: Vec<AffinityTermId>,
    /// Empty if no other pod uses any.
    claims: &'a [Key],
}

impl<'e> Trial<'e> {
    pub fn related_pods<'a>(&'a self, prepared: &'a PreparedPod<'e>) -> RelatedPods<'a, 'e> {
        let spread = prepared.spread.iter().map(|limit| &limit.query_id);
        let queries = spread.chain(&prepared.affinity).chain(&prepared.anti_affinity);
        let counted = queries.flat_map(|query_id| self.counts.groups_of(*query_id)).copied().collect();
        let namespace = prepared.pod.meta.namespace();
        let terms = self.counts.terms_selecting(prepared.label_group, namespace, &prepared.namespace_labels);
        let repelling =
            terms.filter(|(_, effect, _)| *effect == TermEffect::Forbids).map(|(term, ..)| term).collect();
        let is_shared = prepared.volumes.claim_conflicts(self) > 0;
        let claims = if is_shared { &prepared.volumes.exclusive_claims[..] } else { &[] };
        RelatedPods { trial: self, counted, repelling, claims }
    }
}

impl<'a> RelatedPods<'a, '_> {
    pub fn is_empty(&self) -> bool {
        self.counted.is_empty() && self.repelling.is_empty() && self.claims.is_empty()
    }

    pub fn includes(&self, PodInfo { pod, count_keys, .. }: &PodInfo) -> bool {
        self.counted.contains(&count_keys.label_group)
            || (!self.repelling.is_empty()
                && count_keys.terms.iter().any(|term| self.repelling.contains(term)))
            || self.claims.iter().any(|claim| pod.uses_claim(claim))
    }

    /// Those whose standing is wanted.
    pub fn with(&self, is_wanted: impl Fn(Standing) -> bool) -> Vec<(NodeId, &'a PodInfo)> {
        let (trial, counts) = (self.trial, &self.trial.counts);
        let carriers = self.repelling.iter().flat_map(|term| counts.carriers_of(*term));
        let groups = self.counted.iter().chain(carriers.filter(|group| !self.counted.contains(*group)));
        let members = groups.flat_map(|group| counts.members_of(*group));
        let mut nodes: Set<NodeId> =
            members.filter(|(_, standing)| is_wanted(*standing)).map(|(id, _)| id).collect();
        if !self.claims.is_empty() {
            nodes.extend(trial.node_ids());
        }
        let on = |id: NodeId| {
            let pods = trial.node_info(id).pods.iter();
            pods.filter(|other| is_wanted(other.standing()) && self.includes(other))
                .map(move |other| (id, other))
        };
        debug_assert!(trial.node_ids().iter().all(|id| nodes.contains(id) || on(*id).next().is_none()));
        nodes.into_iter().flat_map(on).collect()
    }
}
