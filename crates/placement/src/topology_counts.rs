//! Counts of pods per domain, kept up to date as pods come and go.
//!
//! Pods with the same namespace and labels form a label group. There are two kinds of count: of the pods that
//! a query selects, and of the pods that carry one affinity term. Each is linked to its label groups once,
//! when either is first seen, so placing a pod touches only the counts that it changes.
//!
//! Nothing is ever unlinked. The engine rebuilds the counts when too many entries are stale.

use std::sync::Arc;

use holdfast_model::{Labels, Map, Name, Node, Pod, PodAffinityTerm, PodSpec, Selector, SelectorIndex, Set};

use crate::topology::{Counts, SpreadScope, Topology};
use crate::{NodeId, Occupancy, Standing};

/// The index of a [`LabelGroup`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LabelGroupId(usize);
/// The index of a [`PodQuery`] and its counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct QueryId(usize);
/// The index of an [`AffinityTerm`] and its counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AffinityTermId(usize);

/// The keys under which a pod is counted.
#[derive(Debug)]
pub(crate) struct CountKeys {
    pub(crate) label_group: LabelGroupId,
    pub(crate) standing: Standing,
    pub(crate) terms: Vec<AffinityTermId>,
}

/// The pods that have the same namespace and labels.
#[derive(Debug, Default)]
struct LabelGroup {
    members: Map<(NodeId, Standing), i64>,
    queries: Vec<QueryId>,
    /// The affinity terms that may select this group.
    terms: Vec<AffinityTermId>,
    /// The spec of its last pod that had affinity terms, and those terms. The next pod is likely to share it.
    last_carried: Option<(Arc<PodSpec>, Vec<AffinityTermId>)>,
}

/// Which pods to count, and by which topology key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PodQuery {
    pub(crate) topology_key: Name,
    /// `None` for all.
    pub(crate) namespaces: Option<Vec<Name>>,
    pub(crate) selector: Selector,
    /// Set for spreading, which also leaves out terminating pods.
    pub(crate) scope: Option<SpreadScope>,
}

impl PodQuery {
    fn selects(&self, namespace: &Name, labels: &Labels) -> bool {
        self.namespaces.as_ref().is_none_or(|namespaces| namespaces.contains(namespace))
            && self.selector.matches(labels)
    }
}

/// The pods that a query selects, per domain, and the index of its scope.
#[derive(Debug)]
struct QueryCounts {
    counter: Counter,
    scope: Option<usize>,
    groups: Vec<LabelGroupId>,
}

impl QueryCounts {
    fn counts(&self, scopes: &Map<SpreadScope, ScopeNodes>, node: NodeId, standing: Standing) -> bool {
        self.scope.is_none_or(|scope| !standing.is_terminating && scopes[scope].includes(node))
    }
}

/// The nodes of a spread scope.
#[derive(Debug)]
struct ScopeNodes {
    per_domain: Counter,
    is_included: Vec<bool>,
}

impl ScopeNodes {
    fn includes(&self, node: NodeId) -> bool {
        self.is_included.get(node.0) == Some(&true)
    }

    fn set(&mut self, topologies: &Map<Name, Topology>, node: NodeId, is_included: bool) {
        if self.includes(node) != is_included {
            self.is_included.resize(self.is_included.len().max(node.0 + 1), false);
            self.is_included[node.0] = is_included;
            self.per_domain.add(topologies, node, if is_included { 1 } else { -1 });
        }
    }
}

/// An affinity term as the pods of one namespace carry it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct AffinityTerm {
    owner_namespace: Name,
    term: PodAffinityTerm,
    effect: TermEffect,
}

/// What an affinity term does to the pods that it selects: it forbids a domain, or adds to its score.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum TermEffect {
    Forbids,
    Weighs(i64),
}

/// What an existing pod's required affinity weighs in the score of a pod that it matches.
const REQUIRED_AFFINITY_WEIGHT: i64 = 1;

/// Counts per domain, with the index of the topology that defines the domains.
#[derive(Debug)]
struct Counter {
    topology: usize,
    counts: Counts,
}

impl Counter {
    fn new(topology: usize) -> Self {
        Self { topology, counts: Counts::default() }
    }

    fn add(&mut self, topologies: &Map<Name, Topology>, node: NodeId, delta: i64) {
        if let Some(domain) = topologies[self.topology].domain(node) {
            self.counts.add(domain, delta);
        }
    }
}

/// One counter, ready to be read at many nodes.
#[derive(Clone, Copy)]
pub(crate) struct DomainCounts<'a> {
    pub(crate) topology: &'a Topology,
    counts: &'a Counts,
}

impl DomainCounts<'_> {
    /// The count in the node's domain, or `None` if the node lacks the topology key.
    #[inline]
    pub(crate) fn in_domain_of(self, node: NodeId) -> Option<i64> {
        Some(self.counts.get(self.topology.domain(node)?))
    }
}

/// The counts per domain that topology spread and inter-pod affinity need.
#[derive(Debug, Default)]
pub(crate) struct TopologyCounts {
    nodes: Map<NodeId, Arc<Node>>,
    topologies: Map<Name, Topology>,
    scopes: Map<SpreadScope, ScopeNodes>,
    groups: Map<(Name, Labels), LabelGroup>,
    queries: Map<PodQuery, QueryCounts>,
    terms: Map<AffinityTerm, Counter>,
    /// For each of `terms`, the label groups in which some pod has carried it.
    carriers: Vec<Set<LabelGroupId>>,
    groups_by_label: Map<(Name, Name), Vec<LabelGroupId>>,
    queries_by_label: SelectorIndex<QueryId>,
    terms_by_label: SelectorIndex<AffinityTermId>,
}

/// The pod's preferred affinity terms, and then its preferred anti-affinity terms, whose weights are negative.
pub(crate) fn preferred_terms(pod: &Pod) -> impl Iterator<Item = (&PodAffinityTerm, i64)> {
    let wanted = pod.spec.affinity.preferred.iter().map(|weighted| (&weighted.term, weighted.weight));
    wanted.chain(pod.spec.anti_affinity.preferred.iter().map(|weighted| (&weighted.term, -weighted.weight)))
}

impl TopologyCounts {
    pub(crate) fn size(&self) -> usize {
        let domains: usize = self.topologies.values().map(Topology::size).sum();
        domains + self.scopes.len() + self.groups.len() + self.queries.len() + self.terms.len()
    }

    /// Pods on the node must be counted after this.
    pub(crate) fn add_node(&mut self, id: NodeId, node: &Arc<Node>) {
        for (key, topology) in &mut self.topologies {
            topology.assign(id, node.meta.labels.get(key));
        }
        for (scope, nodes) in &mut self.scopes {
            nodes.set(&self.topologies, id, scope.includes(node));
        }
        self.nodes.insert(id, node.clone());
    }

    /// Pods on the node must be discounted before this.
    pub(crate) fn remove_node(&mut self, id: NodeId) {
        self.nodes.swap_remove(&id);
        self.scopes.values_mut().for_each(|nodes| nodes.set(&self.topologies, id, false));
    }

    /// Takes a node whose labels are the same, if that changes no count. Returns whether it did.
    pub(crate) fn update_node(&mut self, id: NodeId, node: &Arc<Node>) -> bool {
        let Some(old) = self.nodes.get_mut(&id) else { return false };
        let mut by_taints = self.scopes.iter().filter(|(scope, _)| scope.tolerations.is_some());
        let is_counted_alike = old.meta.labels == node.meta.labels
            && by_taints.all(|(scope, nodes)| nodes.includes(id) == scope.includes(node));
        if is_counted_alike {
            *old = node.clone();
        }
        is_counted_alike
    }

    pub(crate) fn count_keys_for(&mut self, pod: &Pod, occupancy: Occupancy) -> CountKeys {
        let label_group = self.label_group(pod);
        let known =
            self.groups[label_group.0].last_carried.as_ref().filter(|(spec, _)| Arc::ptr_eq(spec, &pod.spec));
        let terms = known.map(|(_, terms)| terms.clone()).unwrap_or_else(|| {
            let terms = self.terms_of(pod);
            terms.iter().for_each(|term| _ = self.carriers[term.0].insert(label_group));
            self.groups[label_group.0].last_carried =
                (!terms.is_empty()).then(|| (pod.spec.clone(), terms.clone()));
            terms
        });
        CountKeys { label_group, standing: Standing::of(pod, occupancy), terms }
    }

    fn terms_of(&mut self, pod: &Pod) -> Vec<AffinityTermId> {
        let (affinity, anti_affinity) = (&pod.spec.affinity, &pod.spec.anti_affinity);
        (anti_affinity.required.iter().map(|term| (term, TermEffect::Forbids)))
            .chain(affinity.required.iter().map(|term| (term, TermEffect::Weighs(REQUIRED_AFFINITY_WEIGHT))))
            .chain(preferred_terms(pod).map(|(term, weight)| (term, TermEffect::Weighs(weight))))
            .map(|(term, effect)| {
                let (owner_namespace, term) = (pod.meta.namespace().clone(), term.clone());
                self.affinity_term(AffinityTerm { owner_namespace, term, effect })
            })
            .collect()
    }

    /// Counts a pod onto a node, or with a `delta` of -1 off it. On an unknown node it counts nowhere.
    pub(crate) fn count(&mut self, count_keys: &CountKeys, id: NodeId, delta: i64) {
        if !self.nodes.contains_key(&id) {
            return;
        }
        let label_group = &mut self.groups[count_keys.label_group.0];
        let members = label_group.members.entry((id, count_keys.standing)).or_default();
        *members += delta;
        debug_assert!(*members >= 0, "only a pod that was counted is discounted");
        if *members == 0 {
            label_group.members.swap_remove(&(id, count_keys.standing));
        }
        for query_id in &label_group.queries {
            let query = &mut self.queries[query_id.0];
            if query.counts(&self.scopes, id, count_keys.standing) {
                query.counter.add(&self.topologies, id, delta);
            }
        }
        for affinity_term in &count_keys.terms {
            self.terms[affinity_term.0].add(&self.topologies, id, delta);
        }
    }

    pub(crate) fn label_group(&mut self, pod: &Pod) -> LabelGroupId {
        let key = (pod.meta.namespace().clone(), pod.meta.labels.clone());
        if let Some(index) = self.groups.get_index_of(&key) {
            return LabelGroupId(index);
        }
        let (id, (namespace, labels)) = (LabelGroupId(self.groups.len()), &key);
        let is_selected = |id: &&QueryId| {
            self.queries.get_index(id.0).is_some_and(|(query, _)| query.selects(namespace, labels))
        };
        let is_targeted = |id: &&AffinityTermId| {
            self.terms.get_index(id.0).is_some_and(|(term, _)| term.may_select(namespace, labels))
        };
        let label_group = LabelGroup {
            members: Map::default(),
            last_carried: None,
            queries: self.queries_by_label.candidates(labels).filter(is_selected).copied().collect(),
            terms: self.terms_by_label.candidates(labels).filter(is_targeted).copied().collect(),
        };
        label_group.queries.iter().for_each(|query_id| self.queries[query_id.0].groups.push(id));
        for label in labels.iter() {
            self.groups_by_label.entry(label.clone()).or_default().push(id);
        }
        self.groups.insert(key, label_group);
        id
    }

    pub(crate) fn query_id(&mut self, query: PodQuery) -> QueryId {
        if let Some(index) = self.queries.get_index_of(&query) {
            return QueryId(index);
        }
        let id = QueryId(self.queries.len());
        let counter = Counter::new(self.topology(&query.topology_key));
        let groups = self.groups_where(&query.selector, |namespace, labels| query.selects(namespace, labels));
        let scope = query.scope.as_ref().map(|scope| self.scope(scope));
        let mut counts = QueryCounts { counter, scope, groups };
        for label_group in &counts.groups {
            let label_group = &mut self.groups[label_group.0];
            label_group.queries.push(id);
            for (&(node, standing), &members) in &label_group.members {
                if counts.counts(&self.scopes, node, standing) {
                    counts.counter.add(&self.topologies, node, members);
                }
            }
        }
        self.queries_by_label.insert(&query.selector, id);
        self.queries.insert(query, counts);
        id
    }

    fn affinity_term(&mut self, affinity_term: AffinityTerm) -> AffinityTermId {
        if let Some(index) = self.terms.get_index_of(&affinity_term) {
            return AffinityTermId(index);
        }
        let id = AffinityTermId(self.terms.len());
        let may_select = |namespace: &Name, labels: &Labels| affinity_term.may_select(namespace, labels);
        for label_group in self.groups_where(&affinity_term.term.selector, may_select) {
            self.groups[label_group.0].terms.push(id);
        }
        let counter = Counter::new(self.topology(&affinity_term.term.topology_key));
        self.terms_by_label.insert(&affinity_term.term.selector, id);
        self.terms.insert(affinity_term, counter);
        self.carriers.push(Set::default());
        id
    }

    fn scope(&mut self, scope: &SpreadScope) -> usize {
        if let Some(index) = self.scopes.get_index_of(scope) {
            return index;
        }
        let per_domain = Counter::new(self.topology(&scope.topology_key));
        let mut nodes = ScopeNodes { per_domain, is_included: Vec::new() };
        self.nodes.iter().for_each(|(id, node)| nodes.set(&self.topologies, *id, scope.includes(node)));
        self.scopes.insert_full(scope.clone(), nodes).0
    }

    fn topology(&mut self, key: &Name) -> usize {
        if let Some(index) = self.topologies.get_index_of(key) {
            return index;
        }
        let mut topology = Topology::default();
        for (id, node) in &self.nodes {
            topology.assign(*id, node.meta.labels.get(key));
        }
        self.topologies.insert_full(key.clone(), topology).0
    }

    /// The label groups that pass `test`, which must imply `selector`.
    fn groups_where(&self, selector: &Selector, test: impl Fn(&Name, &Labels) -> bool) -> Vec<LabelGroupId> {
        let with_label = |label: &(Name, Name)| self.groups_by_label.get(label);
        let mut ids: Vec<LabelGroupId> = match selector.anchors(|label| with_label(label).map_or(0, Vec::len))
        {
            Some(labels) => labels.iter().filter_map(with_label).flatten().copied().collect(),
            None => (0..self.groups.len()).map(LabelGroupId).collect(),
        };
        ids.retain(|id| {
            self.groups.get_index(id.0).is_some_and(|((namespace, labels), _)| test(namespace, labels))
        });
        ids
    }

    #[inline]
    pub(crate) fn per_domain(&self, query_id: QueryId) -> DomainCounts<'_> {
        self.read(&self.queries[query_id.0].counter)
    }

    #[inline]
    pub(crate) fn in_domain_of(&self, query_id: QueryId, node: NodeId) -> Option<i64> {
        self.per_domain(query_id).in_domain_of(node)
    }

    #[inline]
    fn read<'a>(&'a self, counter: &'a Counter) -> DomainCounts<'a> {
        DomainCounts { topology: &self.topologies[counter.topology], counts: &counter.counts }
    }

    pub(crate) fn groups_of(&self, query_id: QueryId) -> &[LabelGroupId] {
        &self.queries[query_id.0].groups
    }

    pub(crate) fn carriers_of(&self, term: AffinityTermId) -> &Set<LabelGroupId> {
        &self.carriers[term.0]
    }

    pub(crate) fn members_of(&self, label_group: LabelGroupId) -> impl Iterator<Item = (NodeId, Standing)> {
        self.groups[label_group.0].members.keys().copied()
    }

    pub(crate) fn is_zero_everywhere(&self, query_id: QueryId) -> bool {
        self.queries[query_id.0].counter.counts.occupied_domains() == 0
    }

    /// The global minimum of a spread constraint, which is zero with fewer than `min_domains`.
    pub(crate) fn minimum(&self, query_id: QueryId, min_domains: usize) -> i64 {
        let QueryCounts { counter, scope, .. } = &self.queries[query_id.0];
        let domains = scope.map_or(0, |scope| self.scopes[scope].per_domain.counts.occupied_domains());
        let has_empty_domain = domains < min_domains || counter.counts.occupied_domains() < domains;
        if has_empty_domain { 0 } else { counter.counts.least() }
    }

    /// Whether the query counts this pod on this node.
    pub(crate) fn is_counted(&self, query_id: QueryId, count_keys: &CountKeys, node: NodeId) -> bool {
        let CountKeys { label_group, standing, .. } = count_keys;
        self.groups[label_group.0].queries.contains(&query_id)
            && self.queries[query_id.0].counts(&self.scopes, node, *standing)
    }

    /// Each affinity term that selects a label group, with the counts of the pods that carry it.
    pub(crate) fn terms_selecting<'a>(
        &'a self,
        label_group: LabelGroupId,
        namespace: &'a Name,
        namespace_labels: &'a Labels,
    ) -> impl Iterator<Item = (AffinityTermId, TermEffect, DomainCounts<'a>)> + 'a {
        self.groups[label_group.0].terms.iter().filter_map(|id| {
            let (term, counter) = self.terms.get_index(id.0)?;
            term.covers(namespace, namespace_labels).then(|| (*id, term.effect, self.read(counter)))
        })
    }

    /// Each affinity term that selects a label group and is carried in the node's domain, with how many pods
    /// carry it there.
    pub(crate) fn terms_selecting_at<'a>(
        &'a self,
        label_group: LabelGroupId,
        namespace: &'a Name,
        namespace_labels: &'a Labels,
        node: NodeId,
    ) -> impl Iterator<Item = (AffinityTermId, TermEffect, i64)> + 'a {
        self.groups[label_group.0].terms.iter().filter_map(move |id| {
            let (affinity_term, counter) = self.terms.get_index(id.0)?;
            let carriers = self.read(counter).in_domain_of(node).filter(|carriers| *carriers > 0)?;
            affinity_term.covers(namespace, namespace_labels).then_some((*id, affinity_term.effect, carriers))
        })
    }
}

impl AffinityTerm {
    fn covers(&self, namespace: &Name, namespace_labels: &Labels) -> bool {
        self.term.covers(&self.owner_namespace, namespace, namespace_labels)
    }

    /// A namespace's labels can change, so a namespace selector is applied when the count is read.
    fn may_select(&self, namespace: &Name, labels: &Labels) -> bool {
        (self.term.namespace_selector.is_some() || self.covers(namespace, &Labels::default()))
            && self.term.selector.matches(labels)
    }
}
