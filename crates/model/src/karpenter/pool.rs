//! A NodePool: which nodes Karpenter may launch, and when it may disrupt them.

use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;

use super::{
    CAPACITY_TYPE, ClaimSpec, DisruptionReason, NODE_POOL, NodeBudget, NodeClaim, ON_DEMAND, RESERVED,
};
use crate::catalog::{InstanceCatalog, InstanceType};
use crate::text::clipped;
use crate::{
    Key, Kind, Labels, Meta, Name, Owner, Random, Requirement, Resources, SelectorOperator, Time, named,
    well_known,
};

/// The domains of the labels that only a cloud can give a node.
const RESERVED_DOMAINS: [&str; 7] = [
    "kubernetes.io",
    "k8s.io",
    "k8s.aws",
    "amazonaws.com",
    "karpenter.sh",
    "karpenter.azure.com",
    "karpenter.kwok.sh",
];
/// Under those, anyone may set these.
const OPEN_DOMAINS: [&str; 2] = ["kops.k8s.io", "node-restriction.kubernetes.io"];
/// How many sets of values are tried for the labels that a pool lets a pod choose.
const MAX_CHOICES: usize = 16;
const NAME_LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

named! {
    /// Which nodes may be consolidated.
    ConsolidationPolicy {
        WhenEmpty = "WhenEmpty",
        WhenEmptyOrUnderutilized = "WhenEmptyOrUnderutilized",
        Balanced = "Balanced",
    }
}

/// A `consolidationPolicy` with its `consolidateAfter`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Consolidation {
    pub policy: ConsolidationPolicy,
    pub after: Duration,
}

/// A NodePool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodePool {
    pub meta: Meta,
    /// These three are its template.
    pub labels: Labels,
    pub annotations: Labels,
    pub spec: Arc<ClaimSpec>,
    /// The annotations in which Karpenter has summed that template up.
    pub template_hash: Labels,
    pub weight: u32,
    /// On the nodes' summed capacity. The resource `nodes` counts them.
    pub limits: Resources,
    /// Karpenter's own. `None` for `consolidateAfter: Never`.
    pub consolidation: Option<Consolidation>,
    /// What its annotations ask of holdfast.
    pub opt_in: Option<Consolidation>,
    pub budgets: Vec<NodeBudget>,
    /// Its condition `Ready` is false, so Karpenter launches nothing for it.
    pub is_unready: bool,
    /// It has `replicas`, and so a size that pods do not change.
    pub is_static: bool,
    /// Something in it that holdfast does not understand, or cannot keep to.
    pub unsupported: Option<Name>,
}

/// Why holdfast does not plan a pool.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LeftAlone<'a> {
    #[error("it does not opt in")]
    NotAsked,
    #[error("Karpenter consolidates it too; set its spec.disruption.consolidateAfter to Never")]
    Contested,
    #[error("{0}")]
    Unsupported(&'a Name),
    #[error("it uses capacity reservations, and holdfast cannot tell which of those are free")]
    Reserved,
    #[error("it has a fixed number of replicas")]
    Static,
    #[error("no instance type tells of its requirement on {0}; add that label to the InstanceCatalog")]
    OpaqueRequirement(&'a Name),
}

impl NodePool {
    /// How holdfast is to consolidate it. With `takes_over`, a pool that Karpenter consolidates is taken to have opted in.
    pub fn planned_by_holdfast(
        &self,
        catalog: &InstanceCatalog,
        takes_over: bool,
    ) -> Result<Consolidation, LeftAlone<'_>> {
        let wanted = self.opt_in.or(self.consolidation.filter(|_| takes_over)).ok_or(LeftAlone::NotAsked)?;
        match (&self.unsupported, self.opaque_requirement(catalog)) {
            (Some(why), _) => Err(LeftAlone::Unsupported(why)),
            _ if self.is_static => Err(LeftAlone::Static),
            _ if self.names_capacity_type(RESERVED) => Err(LeftAlone::Reserved),
            (_, Some(key)) => Err(LeftAlone::OpaqueRequirement(key)),
            _ if self.opt_in.is_some() && self.consolidation.is_some() => Err(LeftAlone::Contested),
            _ => Ok(wanted),
        }
    }

    fn names_capacity_type(&self, kind: &str) -> bool {
        self.spec.requirements.requirements().iter().any(|Requirement { key, test }| {
            key == CAPACITY_TYPE
                && matches!(test, SelectorOperator::In(kinds) if kinds.iter().any(|own| own == kind))
        })
    }

    /// The labels that Karpenter gives all its nodes.
    pub fn common_labels(&self) -> Labels {
        let (labels, class) = (self.labels.with(NODE_POOL, self.meta.name()), &self.spec.node_class);
        let class_key = format!("{}/{}", class.group, class.kind.to_lowercase());
        if class.name.is_empty() { labels } else { labels.with(&class_key, &class.name) }
    }

    /// How many of its `nodes` may be down at once, if more go for this reason.
    pub fn allowed_disruptions(&self, now: Time, reason: DisruptionReason, nodes: usize) -> usize {
        self.budgets.iter().filter_map(|budget| budget.allows(now, reason, nodes)).min().unwrap_or(usize::MAX)
    }

    pub fn next_budget_change(&self, now: Time) -> Option<Time> {
        self.budgets.iter().filter_map(|budget| budget.next_change(now)).min()
    }

    /// A requirement of which the catalog cannot tell whether an instance type meets it.
    pub fn opaque_requirement(&self, catalog: &InstanceCatalog) -> Option<&Name> {
        let is_opaque = |Requirement { key, test }: &&Requirement| {
            let can_be_chosen = matches!(test, SelectorOperator::In(_)) || test.passes(None);
            !catalog.has_label(key) && self.labels.get(key).is_none() && (is_reserved(key) || !can_be_chosen)
        };
        self.spec.requirements.requirements().iter().find(is_opaque).map(|requirement| &requirement.key)
    }

    /// The labels that its node could have on such a machine. Opaque requirements are taken to be met.
    pub fn label_choices(&self, catalog: &InstanceCatalog, machine: &Labels) -> Vec<Labels> {
        let mut labels = machine.merged(&self.common_labels());
        // A catalog does not tell of reservations, so any machine that is sold on demand may be one.
        let is_on_demand = labels.get(CAPACITY_TYPE).is_some_and(|kind| kind == ON_DEMAND);
        if is_on_demand && self.names_capacity_type(RESERVED) && !self.names_capacity_type(ON_DEMAND) {
            labels = labels.with(CAPACITY_TYPE, RESERVED);
        }
        let mut choices = vec![labels.clone()];
        for Requirement { key, test } in self.spec.requirements.requirements() {
            let is_open = labels.get(key).is_none() && !catalog.has_label(key);
            match test {
                SelectorOperator::In(values)
                    if is_open && choices.iter().all(|own| own.get(key).is_none()) =>
                {
                    let values = if is_reserved(key) { &values[..values.len().min(1)] } else { values };
                    let each = |own: &Labels| Vec::from_iter(values.iter().map(|value| own.with(key, value)));
                    choices = choices.iter().flat_map(each).take(MAX_CHOICES).collect();
                }
                _ => choices.retain(|own| (is_open && own.get(key).is_none()) || test.passes(own.get(key))),
            }
        }
        choices
    }

    /// Whether its requirements could be met by this type at all. It is quick, and errs towards yes.
    pub fn may_allow(&self, instance_type: &InstanceType) -> bool {
        self.spec.requirements.requirements().iter().all(|Requirement { key, test }| {
            let name = (key == well_known::INSTANCE_TYPE).then_some(&instance_type.name);
            name.or(instance_type.labels.get(key)).is_none_or(|value| test.passes(Some(value)))
        })
    }

    /// A name for a new NodeClaim. It is short enough to be a label's value, and too long to be drawn twice.
    pub fn claim_name(&self, random: &mut Random) -> Name {
        let letters = (0..8).map(|_| char::from(NAME_LETTERS[random.random_range(0..NAME_LETTERS.len())]));
        format!("{}-{}", clipped(self.meta.name(), 54).trim_end_matches('.'), String::from_iter(letters))
            .into()
    }

    /// The NodeClaim for a node with these labels, as Karpenter would write it.
    pub fn claim(&self, name: &str, node: &Labels) -> NodeClaim {
        let is_pinned = |key: &str| {
            [well_known::INSTANCE_TYPE, well_known::ZONE, well_known::ARCH, well_known::OS, CAPACITY_TYPE]
                .contains(&key)
        };
        let required = self.spec.requirements.requirements().iter();
        let chosen = required.clone().filter(|own| !is_reserved(&own.key));
        let chosen = chosen.filter_map(|own| Some((own.key.clone(), node.get(&own.key)?.clone())));
        let labels = chosen.collect::<Labels>().merged(&self.common_labels());
        let pinned =
            node.iter().filter(|(key, _)| is_pinned(key)).cloned().collect::<Labels>().merged(&labels);
        let pins = pinned.iter().map(|(key, value)| Requirement::equals(key, value));
        // Providers read only the first requirement on a key, so a pin takes the place of the pool's own.
        let rest = required.filter(|own| {
            labels.get(&own.key).is_none() && !(is_pinned(&own.key) && node.get(&own.key).is_some())
        });
        let spec =
            ClaimSpec { requirements: pins.chain(rest.cloned()).collect(), ..ClaimSpec::clone(&self.spec) };
        let owner = Owner {
            kind: Kind::NodePool.name().into(),
            name: self.meta.name().clone(),
            uid: self.meta.uid.clone(),
        };
        NodeClaim {
            meta: Meta { labels, owner: Some(owner), ..Meta::named(Key::global(name)) },
            annotations: self.annotations.merged(&self.template_hash),
            spec: Arc::new(spec),
            ..NodeClaim::default()
        }
    }
}

fn is_reserved(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let is_under = |domains: &[&str]| domains.iter().any(|own| domain.ends_with(own));
    is_under(&RESERVED_DOMAINS) && !is_under(&OPEN_DOMAINS)
}
