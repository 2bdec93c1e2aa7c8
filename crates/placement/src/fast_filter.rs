//! `Trial::fits` for one pod and many nodes, with all that is the same for each node looked up once.

use crate::topology_counts::{DomainCounts, TermEffect};
use crate::{NodeId, PreparedPod, Trial};

/// Gives the same answers as `Trial::fits` for one pod, and is faster over many nodes.
pub struct FastFilter<'a, 'e> {
    trial: &'a Trial<'e>,
    prepared: &'a PreparedPod<'e>,
    limits: Vec<DomainLimit<'a>>,
    /// The pod has requirements that only the full filters check.
    needs_all_filters: bool,
}

/// The most pods of some kind that the node's domain may have.
struct DomainLimit<'a> {
    counts: DomainCounts<'a>,
    max: i64,
    needs_a_domain: bool,
}

impl<'e> Trial<'e> {
    pub fn fast_filter<'a>(&'a self, prepared: &'a PreparedPod<'e>) -> FastFilter<'a, 'e> {
        let (topology, spec) = (&self.counts, &prepared.pod.spec);
        let spread = prepared.spread.iter().map(|limit| DomainLimit {
            counts: topology.per_domain(limit.query_id),
            max: topology.minimum(limit.query_id, limit.min_domains).saturating_add(limit.allowed_skew),
            needs_a_domain: true,
        });
        let ours = prepared.anti_affinity.iter().map(|query_id| topology.per_domain(*query_id));
        let affinity_terms = topology.terms_selecting(
            prepared.label_group,
            prepared.pod.meta.namespace(),
            &prepared.namespace_labels,
        );
        let theirs =
            affinity_terms.filter(|(_, effect, _)| *effect == TermEffect::Forbids).map(|(.., counts)| counts);
        let anti_affinity =
            ours.chain(theirs).map(|counts| DomainLimit { counts, max: 0, needs_a_domain: false });

        let needs_all_filters =
            !(prepared.is_plain && prepared.affinity.is_empty() && spec.volumes.is_empty());
        let limits = spread.chain(anti_affinity).collect();
        FastFilter { trial: self, prepared, limits, needs_all_filters }
    }
}

impl FastFilter<'_, '_> {
    #[inline]
    pub fn passes(&self, id: NodeId) -> bool {
        let is_below = |limit: &DomainLimit<'_>| {
            limit.counts.in_domain_of(id).map_or(!limit.needs_a_domain, |count| count <= limit.max)
        };
        self.trial.free_on(id).covers(self.prepared.demand)
            && self.limits.iter().all(is_below)
            && self.trial.check_node(self.prepared, id).is_ok()
            && (!self.needs_all_filters || self.trial.fits(self.prepared, id))
    }
}
