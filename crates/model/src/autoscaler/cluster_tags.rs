//! The tags that say which cluster a group belongs to.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Name;
use crate::text::some_of;
use crate::versioned_json::is_default;

/// The names of clusters, as a group's tags give them.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterTags {
    /// From `kubernetes.io/cluster/NAME`, `eks:cluster-name` and `KubernetesCluster`.
    #[serde(skip_serializing_if = "is_default")]
    pub owners: BTreeSet<Name>,
    /// From `k8s.io/cluster-autoscaler/NAME`. Only a convention makes NAME a cluster's, so `owners` outrank these.
    #[serde(skip_serializing_if = "is_default")]
    pub discovery: BTreeSet<Name>,
}

impl ClusterTags {
    /// From the keys and values of all of a group's tags.
    pub fn read<'a>(tags: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut found = Self::default();
        for (key, value) in tags {
            let (names, name) = match key.rsplit_once('/') {
                Some(("kubernetes.io/cluster", name)) => (&mut found.owners, name),
                Some(("k8s.io/cluster-autoscaler", "enabled" | "disabled")) => continue,
                Some(("k8s.io/cluster-autoscaler", name)) => (&mut found.discovery, name),
                None if matches!(key, "eks:cluster-name" | "KubernetesCluster") => (&mut found.owners, value),
                _ => continue,
            };
            if !name.is_empty() {
                names.insert(name.into());
            }
        }
        found
    }

    /// Matches a tag of either kind that has this name.
    pub fn named(cluster: &Name) -> Self {
        Self { discovery: [cluster.clone()].into(), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.owners.is_empty() && self.discovery.is_empty()
    }

    /// Whether both name the same cluster. `None` if they cannot tell: one names no cluster, or several.
    pub fn matches(&self, other: &Self) -> Option<bool> {
        if self.is_empty() || other.is_empty() {
            return None;
        }
        let overlap = if self.owners.is_empty() || other.owners.is_empty() {
            self.names().any(|name| other.names().any(|other| other == name))
        } else {
            !self.owners.is_disjoint(&other.owners)
        };
        if overlap && (self.owners.len() > 1 || other.owners.len() > 1) { None } else { Some(overlap) }
    }

    fn names(&self) -> impl Iterator<Item = &Name> {
        self.owners.iter().chain(&self.discovery)
    }
}

impl fmt::Display for ClusterTags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&some_of(if self.owners.is_empty() { &self.discovery } else { &self.owners }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From `KEY=VALUE` pairs, in which `K/` and `A/` stand for the two prefixes.
    fn tags(text: &str) -> ClusterTags {
        let text = text.replace("K/", "kubernetes.io/cluster/").replace("A/", "k8s.io/cluster-autoscaler/");
        ClusterTags::read(text.split(' ').map(|tag| tag.split_once('=').unwrap_or((tag, ""))))
    }

    #[test]
    fn tags_match_if_they_name_one_cluster() {
        for (left, right, verdict) in [
            ("K/a=owned", "eks:cluster-name=a", Some(true)),
            ("KubernetesCluster=a", "A/a", Some(true)),
            ("K/a A/b", "A/b", Some(true)),
            ("A/enabled A/a", "A/enabled A/b", Some(false)),
            ("K/a A/gpu", "K/b A/gpu", Some(false)),
            ("K/a K/b", "K/c", Some(false)),
            ("K/a K/b", "K/a", None),
            ("A/enabled A/node-template/label/a=b K/ eks:cluster-name", "K/a", None),
        ] {
            assert_eq!(tags(left).matches(&tags(right)), verdict, "{left}, {right}");
            assert_eq!(tags(right).matches(&tags(left)), verdict, "{right}, {left}");
        }
    }
}
