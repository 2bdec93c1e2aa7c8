//! A label that a pod asks of its node, and that no node has.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use holdfast_model::text::many_of;
use holdfast_model::{Name, Node, PodSpec, SelectorOperator, well_known};

/// A label's values that a pod would accept, and those that the nodes have.
pub(crate) struct UnmetLabel {
    key: Name,
    wanted: Vec<Name>,
    present: BTreeSet<Name>,
}

impl UnmetLabel {
    /// The first in its `nodeSelector`, or else in a required node affinity that no node meets.
    pub(crate) fn of(spec: &PodSpec, nodes: &[&Arc<Node>]) -> Option<Self> {
        nodes.first()?;
        let selected = spec.node_rules.selector.iter().map(|(key, value)| (key, std::slice::from_ref(value)));
        let affinity = spec
            .node_rules
            .affinity
            .iter()
            .filter(|affinity| !nodes.iter().any(|node| affinity.matches(node)));
        let requirements =
            affinity.flat_map(|affinity| &affinity.0).flat_map(|term| term.labels.requirements());
        let required = requirements.filter_map(|requirement| match &requirement.test {
            SelectorOperator::In(values) => Some((&requirement.key, values.as_slice())),
            _ => None,
        });
        selected.chain(required).find_map(|(key, wanted)| {
            let present: BTreeSet<Name> =
                nodes.iter().filter_map(|node| node.meta.labels.get(key)).cloned().collect();
            let is_unmet = !wanted.iter().any(|value| present.contains(value));
            is_unmet.then(|| Self { key: key.clone(), wanted: wanted.to_vec(), present })
        })
    }

    /// Whether the nodes have a wanted value but for its case.
    pub(crate) fn is_misspelt(&self) -> bool {
        self.wanted.iter().any(|wanted| self.present.iter().any(|value| value.eq_ignore_ascii_case(wanted)))
    }

    pub(crate) fn is_zone(&self) -> bool {
        [well_known::ZONE, well_known::BETA_ZONE].contains(&self.key.as_str())
    }
}

impl fmt::Display for UnmetLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, wanted, present } = self;
        if present.is_empty() {
            return write!(f, "No node has the label {key}");
        }
        write!(f, "No node has {key}={}; the nodes have {}", wanted.join(" or "), many_of(present))
    }
}
