//! Domains, such as zones or hosts, and counts per domain.

use std::collections::BTreeMap;

use holdfast_model::{Map, Name, Node, RequiredNodeAffinity, Set, Toleration};

use crate::NodeId;

pub(crate) type Domain = usize;

/// The domain of each node under one topology key.
#[derive(Debug, Default)]
pub(crate) struct Topology {
    values: Set<Name>,
    of_node: Vec<Option<u32>>,
}

impl Topology {
    pub(crate) fn assign(&mut self, id: NodeId, value: Option<&Name>) {
        if self.of_node.len() <= id.0 {
            self.of_node.resize(id.0 + 1, None);
        }
        self.of_node[id.0] = value.map(|value| self.values.insert_full(value.clone()).0 as u32);
    }

    #[inline]
    pub(crate) fn domain(&self, id: NodeId) -> Option<Domain> {
        self.of_node.get(id.0)?.map(|domain| domain as Domain)
    }

    /// How many domains the nodes are in. Those that lack the key make one.
    pub(crate) fn count_domains(&self, nodes: &[NodeId]) -> usize {
        let mut is_seen = vec![false; self.size() + 1];
        nodes.iter().for_each(|id| is_seen[self.domain(*id).unwrap_or(self.size())] = true);
        is_seen.into_iter().filter(|is_seen| *is_seen).count()
    }

    /// How many values it has ever seen.
    pub(crate) fn size(&self) -> usize {
        self.values.len()
    }
}

const WORDS: usize = 16;

/// Zones are few, so they have the first numbers.
const FIRST: usize = 4;

/// Positive counts by domain, with the least of them at hand.
#[derive(Debug, Default)]
pub(crate) struct Counts {
    first: [i64; FIRST],
    /// The other domains.
    rest: Map<Domain, i64>,
    /// How many of those have each count.
    rest_by_count: BTreeMap<i64, usize>,
    /// Hosts are many, so most have no count, and this spares them a look-up. Each domain has the bit of its number,
    /// wrapped round, and only a rebuild of the topology counts clears it.
    ever_occupied: [u64; WORDS],
}

impl Counts {
    #[inline]
    pub(crate) fn get(&self, domain: Domain) -> i64 {
        match self.first.get(domain) {
            Some(count) => *count,
            None if self.ever_occupied[domain / 64 % WORDS] & (1 << (domain % 64)) == 0 => 0,
            None => self.rest.get(&domain).copied().unwrap_or(0),
        }
    }

    fn occupied_first(&self) -> impl Iterator<Item = i64> {
        self.first.into_iter().filter(|count| *count > 0)
    }

    pub(crate) fn occupied_domains(&self) -> usize {
        self.occupied_first().count() + self.rest.len()
    }

    /// The least count among the occupied domains.
    pub(crate) fn least(&self) -> i64 {
        self.occupied_first().chain(self.rest_by_count.keys().next().copied()).min().unwrap_or(0)
    }

    pub(crate) fn add(&mut self, domain: Domain, delta: i64) {
        if let Some(count) = self.first.get_mut(domain) {
            *count = (*count + delta).max(0);
            return;
        }
        self.ever_occupied[domain / 64 % WORDS] |= 1 << (domain % 64);
        let count = self.rest.entry(domain).or_default();
        let old = std::mem::replace(count, *count + delta);
        if old + delta > 0 {
            *self.rest_by_count.entry(old + delta).or_default() += 1;
        } else {
            self.rest.swap_remove(&domain);
        }
        if let Some(domains) = self.rest_by_count.get_mut(&old) {
            *domains -= 1;
            if *domains == 0 {
                self.rest_by_count.remove(&old);
            }
        }
    }
}

/// The nodes that take part in a spread constraint.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SpreadScope {
    pub(crate) topology_key: Name,
    /// A node needs every key of the pod's constraints, not only this one's.
    pub(crate) required_keys: Vec<Name>,
    pub(crate) node_rules: Option<RequiredNodeAffinity>,
    pub(crate) tolerations: Option<Vec<Toleration>>,
}

impl SpreadScope {
    pub(crate) fn includes(&self, node: &Node) -> bool {
        self.required_keys.iter().all(|key| node.meta.labels.get(key).is_some())
            && self.node_rules.as_ref().is_none_or(|rules| rules.matches(node))
            && self.tolerations.as_ref().is_none_or(|tolerations| node.admits_for_holdfast(tolerations))
    }
}

#[cfg(test)]
mod tests {
    use holdfast_model::digest;

    use super::*;

    #[test]
    fn counts_agree_with_a_plain_list() {
        let (mut counts, mut plain) = (Counts::default(), [0; 3000]);
        for step in 0..2000_u32 {
            let roll = digest(step.to_string().as_bytes()) as usize >> 8;
            let domain = roll % [8, plain.len()][step as usize % 2];
            let delta = if plain[domain] > 0 && step % 3 > 0 { -1 } else { 1 };
            plain[domain] += delta;
            counts.add(domain, delta);
            let mut sample = (0..8).chain((domain % 64..plain.len()).step_by(64));
            assert!(sample.all(|other| counts.get(other) == plain[other]));
            let occupied = || plain.iter().copied().filter(|count| *count > 0);
            assert_eq!(
                (counts.occupied_domains(), counts.least()),
                (occupied().count(), occupied().min().unwrap_or(0))
            );
        }
    }
}
