//! kube-scheduler's default scores. Each ranks the nodes from 0 to 100, and their weighted sum decides.

use holdfast_model::{
    Effect, Kind, Name, Node, Pod, PodAffinityTerm, PodSpec, ResourceRequirements, Selector,
    SpreadConstraint, well_known,
};

use crate::node_info::{SCORED, scoring_footprint};
use crate::summary::{NodeSummary, to_f64};
use crate::topology_counts::{DomainCounts, TermEffect, preferred_terms};
use crate::{NodeId, PreparedPod, Trial};

const MAX_NODE_SCORE: i64 = 100;

/// Returns nothing when it would give every node the same.
type Score = for<'e> fn(&mut Trial<'e>, &PreparedPod<'e>, &[NodeId]) -> Vec<i64>;

const SCORES: [(i64, Score); 7] = [
    (3, taint_toleration),
    (2, node_affinity),
    (2, pod_topology_spread),
    (2, inter_pod_affinity),
    (1, least_allocated),
    (1, balanced_allocation),
    (1, image_locality),
];

impl<'e> Trial<'e> {
    /// A score for each of `nodes`, which must all fit the pod. Only the differences mean anything.
    pub fn scores(&mut self, prepared: &PreparedPod<'e>, nodes: &[NodeId]) -> Vec<i64> {
        let mut totals = vec![0; nodes.len()];
        for (weight, score) in SCORES {
            for (total, score) in totals.iter_mut().zip(score(self, prepared, nodes)) {
                *total += weight * score;
            }
        }
        totals
    }

    fn each(&self, nodes: &[NodeId], score: impl Fn(&Node) -> i64) -> Vec<i64> {
        nodes.iter().map(|id| self.node_info(*id).node.as_deref().map_or(0, &score)).collect()
    }

    fn each_summary(&self, nodes: &[NodeId], score: impl Fn(&NodeSummary) -> i64) -> Vec<i64> {
        nodes.iter().map(|id| score(self.summary(*id))).collect()
    }
}

fn normalize(mut scores: Vec<i64>) -> Vec<i64> {
    if let Some(highest @ 1..) = scores.iter().copied().max() {
        scores.iter_mut().for_each(|score| *score = MAX_NODE_SCORE * *score / highest);
    }
    scores
}

fn taint_toleration<'e>(trial: &mut Trial<'e>, prepared: &PreparedPod<'e>, nodes: &[NodeId]) -> Vec<i64> {
    if !nodes.iter().any(|id| trial.summary(*id).has_soft_taints) {
        return Vec::new();
    }
    let unwanted = trial.each(nodes, |node| {
        let soft = node.taints.iter().filter(|taint| taint.effect == Effect::PreferNoSchedule);
        soft.filter(|taint| !taint.is_tolerated(&prepared.pod.spec.tolerations)).count() as i64
    });
    normalize(unwanted).into_iter().map(|share| MAX_NODE_SCORE - share).collect()
}

fn node_affinity<'e>(trial: &mut Trial<'e>, prepared: &PreparedPod<'e>, nodes: &[NodeId]) -> Vec<i64> {
    let preferences = &prepared.pod.spec.preferred_nodes;
    if preferences.is_empty() {
        return Vec::new();
    }
    normalize(trial.each(nodes, |node| {
        let matching = preferences.iter().filter(|preference| preference.term.matches(node));
        matching.map(|preference| preference.weight).sum()
    }))
}

fn pod_topology_spread<'e>(trial: &mut Trial<'e>, prepared: &PreparedPod<'e>, nodes: &[NodeId]) -> Vec<i64> {
    let pod = &prepared.pod;
    // With the default constraints, a node that has no zone is still spread over by hostname.
    let (constraints, required_keys): (Vec<SpreadConstraint>, Vec<Name>) = match pod.spec.spread.as_slice() {
        [] => (default_spread(trial, pod), Vec::new()),
        declared => declared
            .iter()
            .filter(|spread| !spread.hard)
            .map(|spread| (spread.clone(), spread.topology_key.clone()))
            .unzip(),
    };
    if constraints.is_empty() {
        return Vec::new();
    }
    let queries: Vec<_> =
        constraints.iter().map(|spread| trial.spread_query(pod, spread, &required_keys)).collect();
    let counts: Vec<_> = queries.iter().map(|query_id| trial.counts.per_domain(*query_id)).collect();
    let takes_part = |id: &NodeId| counts.iter().all(|counts| counts.topology.domain(*id).is_some());
    if required_keys.is_empty() {
        return spread_scores(&constraints, &counts, nodes);
    }
    let taking_part: Vec<NodeId> = nodes.iter().copied().filter(takes_part).collect();
    let mut scores = spread_scores(&constraints, &counts, &taking_part).into_iter();
    nodes.iter().map(|id| if takes_part(id) { scores.next().unwrap_or(0) } else { 0 }).collect()
}

fn spread_scores(
    constraints: &[SpreadConstraint],
    counts: &[DomainCounts<'_>],
    nodes: &[NodeId],
) -> Vec<i64> {
    let mut raw_scores = vec![0.0; nodes.len()];
    for (spread, domain_counts) in constraints.iter().zip(counts) {
        let is_by_host = spread.topology_key == well_known::HOSTNAME;
        let domains = if is_by_host { nodes.len() } else { domain_counts.topology.count_domains(nodes) };
        let (weight, base) = ((domains as f64 + 2.0).ln(), (spread.max_skew - 1) as f64);
        for (id, raw_score) in nodes.iter().zip(&mut raw_scores) {
            if let Some(count) = domain_counts.in_domain_of(*id) {
                *raw_score += count as f64 * weight + base;
            }
        }
    }
    // No value is negative, so adding a half and truncating rounds it.
    let mut scores: Vec<i64> = raw_scores.into_iter().map(|value: f64| (value + 0.5) as i64).collect();
    let (min, max) = extremes(scores.iter().copied());
    for score in &mut scores {
        *score = if max == 0 { MAX_NODE_SCORE } else { MAX_NODE_SCORE * (max + min - *score) / max };
    }
    scores
}

/// A pod with no constraints of its own is spread from its siblings and from its Services' other pods.
fn default_spread(trial: &Trial<'_>, pod: &Pod) -> Vec<SpreadConstraint> {
    let store = trial.store();
    let spreads = |kind| matches!(kind, Kind::ReplicaSet | Kind::ReplicationController | Kind::StatefulSet);
    let owner = store.owner_of(&pod.meta).filter(|owner| spreads(owner.kind())).map(|owner| &owner.selector);
    let selectors = store.services_of(pod).map(|service| &service.selector).chain(owner);
    let selector: Selector = selectors.flat_map(Selector::requirements).cloned().collect();
    let constraint = |(key, max_skew): (&str, i64)| SpreadConstraint {
        topology_key: key.into(),
        max_skew,
        hard: false,
        selector: selector.clone(),
        match_label_keys: Vec::new(),
        min_domains: 1,
        honours_node_rules: true,
        honours_taints: false,
    };
    let defaults = [(well_known::HOSTNAME, 3), (well_known::ZONE, 5)];
    if selector.is_empty() { Vec::new() } else { defaults.map(constraint).into() }
}

fn inter_pod_affinity<'e>(trial: &mut Trial<'e>, prepared: &PreparedPod<'e>, nodes: &[NodeId]) -> Vec<i64> {
    let pod = &prepared.pod;
    let mut query =
        |term: &PodAffinityTerm| trial.term_query(pod, &term.topology_key, std::slice::from_ref(term));
    let preferred: Vec<_> = preferred_terms(pod).map(|(term, weight)| (query(term), weight)).collect();
    let ours = preferred.into_iter().map(|(query_id, weight)| (weight, trial.counts.per_domain(query_id)));
    let theirs = (trial.counts.terms_selecting(
        prepared.label_group,
        pod.meta.namespace(),
        &prepared.namespace_labels,
    ))
    .filter_map(|(_, effect, pods)| match effect {
        TermEffect::Weighs(weight) => Some((weight, pods)),
        TermEffect::Forbids => None,
    });
    let terms: Vec<(i64, DomainCounts<'_>)> = ours.chain(theirs).collect();
    if terms.is_empty() {
        return Vec::new();
    }
    let sum_at =
        |id: &NodeId| terms.iter().map(|(weight, pods)| weight * pods.in_domain_of(*id).unwrap_or(0)).sum();
    let sums: Vec<i64> = nodes.iter().map(sum_at).collect();
    let (min, max) = extremes(sums.iter().copied());
    let score = |sum: &i64| (MAX_NODE_SCORE as f64 * ((sum - min) as f64 / (max - min) as f64)) as i64;
    if min < max { sums.iter().map(score).collect() } else { Vec::new() }
}

fn extremes(values: impl Iterator<Item = i64>) -> (i64, i64) {
    values.fold((i64::MAX, i64::MIN), |(min, max), value| (min.min(value), max.max(value)))
}

fn least_allocated<'e>(trial: &mut Trial<'e>, prepared: &PreparedPod<'e>, nodes: &[NodeId]) -> Vec<i64> {
    // For the incoming pod, kube-scheduler 1.34 overlooks pod-level requests in this score.
    let requests = if prepared.pod.spec.pod_level.requests.is_empty() {
        scoring_footprint(&prepared.pod)
    } else {
        let spec =
            PodSpec { pod_level: ResourceRequirements::default(), ..PodSpec::clone(&prepared.pod.spec) };
        scoring_footprint(&Pod { spec: spec.into(), ..Pod::default() })
    };
    let requests = requests.map(to_f64);
    trial.each_summary(nodes, |summary| {
        let spare = |index: usize| {
            let (capacity, spare) =
                (summary.capacity[index], (summary.spare[index] - requests[index]).max(0.0));
            (capacity > 0.0).then(|| (spare * MAX_NODE_SCORE as f64 / capacity) as i64)
        };
        match (spare(0), spare(1)) {
            (Some(cpu), Some(memory)) => (cpu + memory) / 2,
            (cpu, memory) => cpu.or(memory).unwrap_or(0),
        }
    })
}

fn balanced_allocation<'e>(trial: &mut Trial<'e>, prepared: &PreparedPod<'e>, nodes: &[NodeId]) -> Vec<i64> {
    let requests = SCORED.map(|resource| prepared.footprint.amount(&resource));
    if requests == [0, 0] {
        return Vec::new();
    }
    let requests = requests.map(to_f64);
    trial.each_summary(nodes, |summary| {
        let share = |index: usize| {
            let capacity = summary.capacity[index];
            let used = capacity - summary.free.0[index] as f64 + requests[index];
            (capacity > 0.0).then(|| if used < capacity { used / capacity } else { 1.0 })
        };
        let deviation = share(0).zip(share(1)).map_or(0.0, |(cpu, memory)| (cpu - memory).abs() / 2.0);
        ((1.0 - deviation) * MAX_NODE_SCORE as f64) as i64
    })
}

/// An image counts by its size, and less if few nodes have it, so that those do not draw every pod.
fn image_locality<'e>(trial: &mut Trial<'e>, prepared: &PreparedPod<'e>, nodes: &[NodeId]) -> Vec<i64> {
    const MIN_BYTES: i64 = 23 << 20;
    const MAX_BYTES_PER_CONTAINER: i64 = 1000 << 20;
    let containers = &prepared.pod.spec.containers;
    let prevalence = |image| Some(*trial.nodes_with_image.get(image)? as f64 / trial.node_ids().len() as f64);
    let images = containers.iter().map(|container| &container.image);
    let images: Vec<_> = images.filter_map(|image| Some((image, prevalence(image)?))).collect();
    if images.is_empty() {
        return Vec::new();
    }
    let max_bytes = MAX_BYTES_PER_CONTAINER * containers.len() as i64;
    trial.each(nodes, |node| {
        let bytes = images.iter().filter_map(|(image, prevalence)| {
            let index = node.images.binary_search_by(|(name, _)| name.cmp(image)).ok()?;
            Some((node.images[index].1 as f64 * prevalence) as i64)
        });
        MAX_NODE_SCORE * (bytes.fold(0, i64::saturating_add).clamp(MIN_BYTES, max_bytes) - MIN_BYTES)
            / (max_bytes - MIN_BYTES)
    })
}
