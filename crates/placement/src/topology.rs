//! Domains, such as zones or hosts, and counts per domain.

use std::collections::BTreeMap;

use holdfast_model::{Map, Name, Node, NodeRules, Set, Toleration};

use crate::NodeId;

pub(crate) type Domain = usize;

/// The domain of each node under one topology key.
#[derive(Debug, Default)]
pub(crate) struct Topology {
    values: Set<Name>,
    of_node: Vec<Option<Domain>>,
}

impl Topology {
    pub(crate) fn assign(&mut self, id: NodeId, value: Option<&Name>) {
        if self.of_node.len() <= id.0 {
            self.of_node.resize(id.0 + 1, None);
        }
        self.of_node[id.0] = value.map(|value| self.values.insert_full(value.clone()).0);
    }

    #[inline]
    pub(crate) fn domain(&self, id: NodeId) -> Option<Domain> {
        *self.of_node.get(id.0)?
    }

    /// How many values it has ever seen.
    pub(crate) fn size(&self) -> usize {
        self.values.len()
    }
}

/// Positive counts by domain, with the least of them at hand.
#[derive(Debug, Default)]
pub(crate) struct Counts {
    by_domain: Map<Domain, i64>,
    domains_by_count: BTreeMap<i64, usize>,
}

impl Counts {
    #[inline]
    pub(crate) fn get(&self, domain: Domain) -> i64 {
        self.by_domain.get(&domain).copied().unwrap_or(0)
    }

    pub(crate) fn occupied_domains(&self) -> usize {
        self.by_domain.len()
    }

    /// The least count among the occupied domains.
    pub(crate) fn least(&self) -> i64 {
        self.domains_by_count.first_key_value().map_or(0, |(count, _)| *count)
    }

    pub(crate) fn add(&mut self, domain: Domain, delta: i64) {
        let old = self.get(domain);
        if let Some(domains) = self.domains_by_count.get_mut(&old) {
            *domains -= 1;
            if *domains == 0 {
                self.domains_by_count.remove(&old);
            }
        }
        if old + delta > 0 {
            self.by_domain.insert(domain, old + delta);
            *self.domains_by_count.entry(old + delta).or_default() += 1;
        } else {
            self.by_domain.swap_remove(&domain);
        }
    }
}

/// The nodes that take part in a spread constraint.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Scope {
    pub(crate) topology_key: Name,
    /// A node needs every key of the pod's constraints, not only this one's.
    pub(crate) required_keys: Vec<Name>,
    pub(crate) node_rules: Option<NodeRules>,
    pub(crate) tolerations: Option<Vec<Toleration>>,
}

impl Scope {
    pub(crate) fn includes(&self, node: &Node) -> bool {
        self.required_keys.iter().all(|key| node.meta.labels.get(key).is_some())
            && self.node_rules.as_ref().is_none_or(|rules| rules.matches(node))
            && self.tolerations.as_ref().is_none_or(|tolerations| node.admits(tolerations))
    }
}
