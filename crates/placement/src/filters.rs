//! The filters, in kube-scheduler's order. A node reports the first that rejects the pod.

use holdfast_model::{Amount, HostPort, Node, PodAffinityTerm, Resource, Resources};

use crate::node_filters::check_node;
use crate::prepared::SpreadLimit;
use crate::rejection::require;
use crate::topology_counts::{AffinityTermId, TermEffect};
use crate::{Amounts, NodeId, PreparedPod, Rejection, Trial};

impl<'e> Trial<'e> {
    pub fn check(&self, prepared: &PreparedPod<'e>, id: NodeId) -> Result<(), Rejection> {
        let plain = || self.check_given(prepared, id, Some(&self.node_info(id).free));
        let Some(rejection) = self.rejection_by_size(prepared, id, self.free_on(id)) else { return plain() };
        debug_assert_eq!(Err(rejection), plain());
        Err(rejection)
    }

    /// What the filters say of a node that is too full, from its packed amounts alone. Most nodes are, when a pod does not fit.
    #[inline]
    pub(crate) fn rejection_by_size(
        &self,
        prepared: &PreparedPod<'e>,
        id: NodeId,
        free: Amounts,
    ) -> Option<Rejection> {
        (prepared.is_plain && !free.covers(prepared.demand)).then(|| match self.check_node(prepared, id) {
            Err(rejection) => rejection,
            Ok(()) if self.rooms[id.0].allocatable.covers(prepared.demand) => Rejection::Resources,
            Ok(()) => Rejection::TooBig,
        })
    }

    /// As `check`, if the node's pods requested nothing.
    pub fn check_all_but_room(&self, prepared: &PreparedPod<'e>, id: NodeId) -> Result<(), Rejection> {
        self.check_given(prepared, id, None)
    }

    /// The filters that read nothing but the Node object.
    #[inline]
    pub(crate) fn check_node(&self, prepared: &PreparedPod<'e>, id: NodeId) -> Result<(), Rejection> {
        let check = || {
            check_node(&prepared.pod.spec, self.node_info(id).node.as_deref().ok_or(Rejection::NodeRules)?)
        };
        prepared.node_filter.map_or_else(check, |filter| self.node_filters.verdict(filter, id, check))
    }

    /// `free` is `None` for all that the node offers.
    pub(crate) fn check_given(
        &self,
        prepared: &PreparedPod<'e>,
        id: NodeId,
        free: Option<&Resources>,
    ) -> Result<(), Rejection> {
        self.check_node(prepared, id)?;
        let node_info = self.node_info(id);
        let node = node_info.node.as_deref().ok_or(Rejection::NodeRules)?;
        require(
            prepared.ports.is_empty() || prepared.collisions(node_info.ports.iter()) == 0,
            Rejection::Ports,
        )?;
        if prepared.shortfalls(free.unwrap_or(&node.allocatable)).next().is_some() {
            return Err(if prepared.exceeds(node) { Rejection::TooBig } else { Rejection::Resources });
        }
        if !prepared.pod.spec.volumes.is_empty() {
            prepared.volumes.check_sharing(self, node_info)?;
            prepared.volumes.check_reach(node)?;
        }
        for limit in &prepared.spread {
            require(self.excess_skew(limit, id).ok_or(Rejection::SpreadLabel)? <= 0, Rejection::Spread)?;
        }
        require(self.satisfies_affinity(prepared, id), Rejection::Affinity)?;
        let is_clear = |query_id| self.counts.in_domain_of(query_id, id).unwrap_or(0) == 0;
        require(prepared.anti_affinity.iter().copied().all(is_clear), Rejection::AntiAffinity)?;
        require(self.existing_anti_affinity(prepared, id).next().is_none(), Rejection::OthersAntiAffinity)
    }

    pub fn fits(&self, prepared: &PreparedPod<'e>, id: NodeId) -> bool {
        self.check(prepared, id).is_ok()
    }

    /// Whether the node would reject the pod whichever of its pods were taken away.
    pub fn is_unresolvable(&self, prepared: &PreparedPod<'e>, id: NodeId) -> bool {
        self.node_info(id).node.as_deref().is_none_or(|node| {
            self.check_node(prepared, id).and_then(|()| prepared.check_offer(node)).is_err()
                || prepared.spread.iter().any(|limit| self.excess_skew(limit, id).is_none())
                || !self.satisfies_affinity(prepared, id)
        })
    }

    /// How many matching pods too many the node's domain has. `None` if the node lacks the key.
    pub(crate) fn excess_skew(&self, limit: &SpreadLimit, id: NodeId) -> Option<i64> {
        let count = self.counts.in_domain_of(limit.query_id, id)?;
        Some(count - self.counts.minimum(limit.query_id, limit.min_domains) - limit.allowed_skew)
    }

    /// Required pod affinity. The first pod of a group with affinity to itself may go anywhere.
    fn satisfies_affinity(&self, prepared: &PreparedPod<'e>, id: NodeId) -> bool {
        let counts = || prepared.affinity.iter().map(|query_id| self.counts.in_domain_of(*query_id, id));
        let is_first = || prepared.affinity.iter().all(|query_id| self.counts.is_zero_everywhere(*query_id));
        counts().all(|count| count > Some(0))
            || (prepared.satisfies_own_affinity && counts().all(|count| count.is_some()) && is_first())
    }

    /// Other pods' required anti-affinity terms that select this pod, each with the number of pods that carry
    /// it.
    pub(crate) fn existing_anti_affinity<'a>(
        &'a self,
        prepared: &'a PreparedPod<'e>,
        id: NodeId,
    ) -> impl Iterator<Item = (AffinityTermId, i64)> + 'a {
        (self.counts.terms_selecting_at(
            prepared.label_group,
            prepared.pod.meta.namespace(),
            &prepared.namespace_labels,
            id,
        ))
        .filter(|(_, effect, _)| *effect == TermEffect::Forbids)
        .map(|(affinity_term, _, pods)| (affinity_term, pods))
    }
}

impl PreparedPod<'_> {
    /// The filters that do not depend on other pods. The node need not be in the cluster.
    pub fn check_alone(&self, node: &Node) -> Result<(), Rejection> {
        check_node(&self.pod.spec, node)?;
        self.check_offer(node)
    }

    /// As `check_alone`, whatever the node's size.
    pub fn accepts(&self, node: &Node) -> bool {
        check_node(&self.pod.spec, node).is_ok() && self.volumes.check_reach(node).is_ok()
    }

    /// Whether its host ports or its anti-affinity keep the other pod off its node.
    pub fn excludes(&self, other: &Self) -> bool {
        let (home, theirs) = (self.pod.meta.namespace(), &other.pod.meta);
        let selects = |term: &PodAffinityTerm| {
            term.covers(home, theirs.namespace(), &other.namespace_labels)
                && term.selector.matches(&theirs.labels)
        };
        self.pod.spec.anti_affinity.required.iter().any(selects) || self.collisions(other.ports.iter()) > 0
    }

    fn check_offer(&self, node: &Node) -> Result<(), Rejection> {
        require(!self.exceeds(node), Rejection::TooBig)?;
        self.volumes.check_reach(node)
    }

    fn exceeds(&self, node: &Node) -> bool {
        self.demands.iter().any(|(resource, amount)| *amount > node.allocatable.amount(resource))
    }

    /// Each resource that the node has too little of, and by how much.
    pub(crate) fn shortfalls(&self, free: &Resources) -> impl Iterator<Item = (&Resource, Amount)> {
        (self.demands.iter().map(|(resource, amount)| (resource, amount - free.amount(resource))))
            .filter(|(_, missing)| *missing > 0)
    }

    /// How many of these ports are in the pod's way.
    pub(crate) fn collisions<'a>(&self, used: impl Iterator<Item = &'a HostPort>) -> usize {
        used.filter(|used| self.ports.iter().any(|port| port.collides_with(used))).count()
    }
}
