//! The part of "does it fit?" that is the same for every node, worked out once per pod.

use std::marker::PhantomData;
use std::sync::Arc;

use holdfast_model::{
    Amount, HostPort, Labels, Name, Namespace, Pod, PodAffinityTerm, Resource, Resources, Selector,
    SelectorOperator, SpreadConstraint, label_requirements,
};

use crate::node_filters::NodeFilterId;
use crate::topology::SpreadScope;
use crate::topology_counts::{LabelGroupId, PodQuery, QueryId};
use crate::volumes::VolumeNeeds;
use crate::{Amounts, Blocked, Engine, NodeId, Trial, VolumeStep};

/// A pod's demands, resolved against the cluster. It follows the changes of its trial, and cannot
/// outlive it.
pub struct PreparedPod<'e> {
    pub pod: Arc<Pod>,
    pub footprint: Resources,
    pub demand: Amounts,
    /// It has no host ports, and `demand` is all that it asks for.
    pub(crate) is_plain: bool,
    pub(crate) node_filter: Option<NodeFilterId>,
    /// The footprint without its zeros, which are not checked even on an overcommitted node.
    pub(crate) demands: Vec<(Resource, Amount)>,
    pub(crate) ports: Vec<HostPort>,
    pub(crate) volumes: VolumeNeeds,
    pub(crate) spread: Vec<SpreadLimit>,
    /// One for each required term, all counting the pods that match every term.
    pub(crate) affinity: Vec<QueryId>,
    pub(crate) satisfies_own_affinity: bool,
    pub(crate) anti_affinity: Vec<QueryId>,
    pub(crate) label_group: LabelGroupId,
    pub(crate) namespace_labels: Labels,
    trial: PhantomData<&'e Engine>,
}

/// A hard topology spread constraint, resolved against the topology counts.
pub(crate) struct SpreadLimit {
    pub(crate) query_id: QueryId,
    /// By how much the domain may exceed the global minimum before the pod joins it.
    pub(crate) allowed_skew: i64,
    pub(crate) min_domains: usize,
}

impl PreparedPod<'_> {
    /// Whether taking other pods away can stop this one from fitting.
    pub fn depends_on_other_pods(&self) -> bool {
        !self.affinity.is_empty() || !self.spread.is_empty()
    }
}

impl<'e> Trial<'e> {
    /// If the pod has room reserved, remove it from the trial, or it will be in its own way.
    pub fn prepare(&mut self, pod: &Arc<Pod>) -> Result<PreparedPod<'e>, Blocked> {
        let spec = &pod.spec;
        if let Some(need) = &spec.unsupported {
            return Err(Blocked::Unsupported(need.clone()));
        }
        let volumes = VolumeNeeds::of(pod, self.store())?;
        let footprint = pod.footprint();
        let namespace = self.store().named::<Namespace>(pod.meta.namespace());
        let namespace_labels = namespace.map(|namespace| namespace.meta.labels.clone()).unwrap_or_default();

        let keys: Vec<Name> = spec.hard_spread().map(|spread| spread.topology_key.clone()).collect();
        let spread = (spec.hard_spread())
            .map(|spread| SpreadLimit {
                query_id: self.spread_query(pod, spread, &keys),
                allowed_skew: spread.max_skew
                    - i64::from(spread_selector(pod, spread).matches(&pod.meta.labels)),
                min_domains: spread.min_domains,
            })
            .collect();

        let required = &spec.affinity.required;
        let satisfies_own_affinity = required.iter().all(|term| {
            term.selector.matches(&pod.meta.labels)
                && term.covers(pod.meta.namespace(), pod.meta.namespace(), &namespace_labels)
        });
        Ok(PreparedPod {
            demands: (footprint.iter().filter(|(_, amount)| *amount > 0))
                .map(|(resource, amount)| (resource.clone(), amount))
                .collect(),
            demand: Amounts::of(&footprint),
            is_plain: Amounts::can_hold(&footprint) && spec.host_ports().next().is_none(),
            node_filter: self.engine.node_filters.id_for(spec),
            footprint,
            ports: spec.host_ports().cloned().collect(),
            volumes,
            spread,
            affinity: required
                .iter()
                .map(|term| self.term_query(pod, &term.topology_key, required))
                .collect(),
            satisfies_own_affinity,
            anti_affinity: (spec.anti_affinity.required.iter())
                .map(|term| self.term_query(pod, &term.topology_key, std::slice::from_ref(term)))
                .collect(),
            label_group: self.engine.counts.label_group(pod),
            namespace_labels,
            pod: pod.clone(),
            trial: PhantomData,
        })
    }

    /// The nodes to filter: one for a pinned pod, otherwise all.
    pub fn nodes_for(&self, prepared: &PreparedPod<'e>) -> Vec<NodeId> {
        match prepared.pod.spec.pinned_node() {
            Some(name) => self.node_id(name).into_iter().collect(),
            None => self.node_ids().to_vec(),
        }
    }

    /// What is still to do for the pod's claims on a node that it fits. Empty when all are bound.
    pub fn volume_steps(&self, prepared: &PreparedPod<'e>, id: NodeId) -> Vec<VolumeStep> {
        self.node_info(id)
            .node
            .as_ref()
            .and_then(|node| prepared.volumes.steps(node).ok())
            .unwrap_or_default()
    }

    /// Counts the pods that match all of `terms`, in each domain of the topology `key`.
    pub(crate) fn term_query(&mut self, pod: &Pod, key: &Name, terms: &[PodAffinityTerm]) -> QueryId {
        let namespaces =
            terms.iter().filter_map(|term| self.namespaces_of(pod, term)).reduce(|mut shared, listed| {
                shared.retain(|namespace| listed.contains(namespace));
                shared
            });
        let selector = terms.iter().flat_map(|term| term.selector.requirements()).cloned().collect();
        self.engine.counts.query_id(PodQuery { topology_key: key.clone(), namespaces, selector, scope: None })
    }

    /// `None` for all.
    fn namespaces_of(&self, pod: &Pod, term: &PodAffinityTerm) -> Option<Vec<Name>> {
        match &term.namespace_selector {
            None if term.namespaces.is_empty() => Some(vec![pod.meta.namespace().clone()]),
            None => Some(term.namespaces.clone()),
            Some(selector) if selector.is_empty() => None,
            Some(selector) => {
                let all = self.store().all::<Namespace>().map(|namespace| &namespace.meta);
                let selected = all.filter(|meta| selector.matches(&meta.labels)).map(|meta| meta.name());
                Some(selected.chain(&term.namespaces).cloned().collect())
            }
        }
    }

    /// Only the nodes that have all the label `keys` count.
    pub(crate) fn spread_query(&mut self, pod: &Pod, spread: &SpreadConstraint, keys: &[Name]) -> QueryId {
        let selector = spread_selector(pod, spread);
        self.engine.counts.query_id(PodQuery {
            topology_key: spread.topology_key.clone(),
            namespaces: Some(vec![pod.meta.namespace().clone()]),
            // Here alone, an empty selector counts no pods.
            selector: if selector.is_empty() { Selector::nothing() } else { selector },
            scope: Some(SpreadScope {
                topology_key: spread.topology_key.clone(),
                required_keys: keys.to_vec(),
                node_rules: spread.honours_node_rules.then(|| pod.spec.node_rules.clone()),
                tolerations: spread.honours_taints.then(|| pod.spec.tolerations.clone()),
            }),
        })
    }
}

/// API servers before 1.34 leave `matchLabelKeys` for the scheduler to merge.
fn spread_selector(pod: &Pod, spread: &SpreadConstraint) -> Selector {
    spread.selector.and(label_requirements(&pod.meta.labels, &spread.match_label_keys, SelectorOperator::In))
}
