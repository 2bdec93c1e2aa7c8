//! A pod's rules about which nodes and which neighbours it accepts.

use crate::{Labels, Name, Node, Requirement, Selector, SelectorOperator};

/// Node selector terms, of which at least one must match.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeSelector(pub Vec<NodeSelectorTerm>);

/// Requirements on a node's labels and name, which must all hold. An empty term matches no node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeSelectorTerm {
    pub labels: Selector,
    /// `matchFields`, where the only field is the node's name.
    pub name: Vec<SelectorOperator>,
}

impl NodeSelectorTerm {
    pub fn matches(&self, node: &Node) -> bool {
        !(self.labels.is_empty() && self.name.is_empty())
            && self.name.iter().all(|test| test.passes(Some(node.meta.name())))
            && self.labels.matches(&node.meta.labels)
    }
}

impl NodeSelector {
    /// The selector that a DaemonSet gives each of its pods.
    pub fn only(node: &Name) -> Self {
        let name = vec![SelectorOperator::In(vec![node.clone()])];
        Self(vec![NodeSelectorTerm { labels: Selector::default(), name }])
    }

    pub fn with_label(key: &str, value: &str) -> Self {
        let labels = Selector::from_iter([Requirement::equals(key, value)]);
        Self(vec![NodeSelectorTerm { labels, name: Vec::new() }])
    }

    pub fn matches(&self, node: &Node) -> bool {
        self.0.iter().any(|term| term.matches(node))
    }

    /// The node's name, if the selector can match no other.
    pub fn sole_node(&self) -> Option<&Name> {
        let mut names = self.0.iter().map(|term| {
            term.name.iter().find_map(|test| match test {
                SelectorOperator::In(names) if names.len() == 1 => names.first(),
                _ => None,
            })
        });
        let first = names.next()??;
        names.all(|name| name == Some(first)).then_some(first)
    }
}

/// `nodeSelector` and required node affinity, which must both hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RequiredNodeAffinity {
    pub selector: Labels,
    pub affinity: Option<NodeSelector>,
}

impl RequiredNodeAffinity {
    pub fn matches(&self, node: &Node) -> bool {
        node.meta.labels.contains_all(&self.selector)
            && self.affinity.as_ref().is_none_or(|affinity| affinity.matches(node))
    }
}

/// A preferred scheduling term, with its weight.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Weighted<T> {
    pub weight: i64,
    pub term: T,
}

/// Pod affinity or anti-affinity.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodAffinity {
    pub required: Vec<PodAffinityTerm>,
    pub preferred: Vec<Weighted<PodAffinityTerm>>,
}

impl PodAffinity {
    pub(crate) fn terms(&self) -> impl Iterator<Item = &PodAffinityTerm> {
        self.required.iter().chain(self.preferred.iter().map(|weighted| &weighted.term))
    }

    pub fn terms_mut(&mut self) -> impl Iterator<Item = &mut PodAffinityTerm> {
        self.required.iter_mut().chain(self.preferred.iter_mut().map(|weighted| &mut weighted.term))
    }
}

/// The pods that a pod must be near to or away from, and the topology key that defines "near".
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodAffinityTerm {
    pub selector: Selector,
    pub namespaces: Vec<Name>,
    pub namespace_selector: Option<Selector>,
    pub topology_key: Name,
    /// The API server merges these two into `selector` when it creates the pod.
    pub match_label_keys: Vec<Name>,
    pub mismatch_label_keys: Vec<Name>,
}

impl PodAffinityTerm {
    /// Whether the term, on a pod in namespace `home`, looks into `namespace`.
    pub fn covers(&self, home: &str, namespace: &Name, namespace_labels: &Labels) -> bool {
        match &self.namespace_selector {
            None if self.namespaces.is_empty() => home == namespace,
            None => self.namespaces.contains(namespace),
            Some(selector) => self.namespaces.contains(namespace) || selector.matches(namespace_labels),
        }
    }
}

/// A topology spread constraint.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SpreadConstraint {
    pub topology_key: Name,
    pub max_skew: i64,
    /// `DoNotSchedule`, as opposed to `ScheduleAnyway`.
    pub hard: bool,
    pub selector: Selector,
    pub match_label_keys: Vec<Name>,
    pub min_domains: usize,
    pub honours_node_rules: bool,
    pub honours_taints: bool,
}

/// Requirements on the values that `labels` has for `keys`. Keys that it lacks are left out.
pub fn label_requirements<'a>(
    labels: &'a Labels,
    keys: &'a [Name],
    test: fn(Vec<Name>) -> SelectorOperator,
) -> impl Iterator<Item = Requirement> + 'a {
    keys.iter().filter_map(move |key| {
        Some(Requirement { key: key.clone(), test: test(vec![labels.get(key)?.clone()]) })
    })
}
