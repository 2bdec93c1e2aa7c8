//! `RemovePodsViolatingTopologySpreadConstraint`: evens out each constraint by itself, blind to the others.

use std::cmp::Reverse;
use std::rc::Rc;
use std::sync::Arc;

use holdfast_model::descheduler::SpreadArgs;
use holdfast_model::{
    Map, Name, Node, Pod, Selector, SelectorOperator, SpreadConstraint, Uid, label_requirements,
};

use super::evictor::{NodeInfo, Pass, fits_another};

/// A constraint, as one of the pods that have it sees it.
struct Constraint<'a> {
    spread: &'a SpreadConstraint,
    selector: Selector,
    holder: &'a Pod,
}

impl<'a> Constraint<'a> {
    fn new(spread: &'a SpreadConstraint, holder: &'a Pod) -> Self {
        let requirements =
            label_requirements(&holder.meta.labels, &spread.match_label_keys, SelectorOperator::In);
        Self { spread, selector: spread.selector.and(requirements), holder }
    }

    fn is_like(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.holder.spec, &other.holder.spec);
        (self.spread, &self.selector) == (other.spread, &other.selector)
            && (!self.spread.honours_node_rules || ours.node_rules == theirs.node_rules)
            && (!self.spread.honours_taints || ours.tolerations == theirs.tolerations)
    }

    fn domain_of<'n>(&self, node: &'n Node) -> Option<&'n Name> {
        node.meta.labels.get(&self.spread.topology_key)
    }

    fn includes(&self, node: &Node) -> bool {
        (!self.spread.honours_node_rules || self.holder.spec.node_rules.matches(node))
            && (!self.spread.honours_taints || node.admits(&self.holder.spec.tolerations))
    }
}

type Placed<'a> = (&'a Node, &'a Arc<Pod>);

pub(super) fn balance(pass: &mut Pass<'_>, args: &SpreadArgs) {
    let infos = pass.infos.clone();
    // Pods that may not be evicted are not even counted.
    let mut by_namespace: Map<&Name, Vec<Placed<'_>>> = Map::default();
    for info in &infos {
        for pod in info.pods.iter().filter(|pod| args.pods.matches(&pod.meta.labels) && pass.may_evict(pod)) {
            by_namespace.entry(pod.meta.namespace()).or_default().push((&info.node, pod));
        }
    }
    by_namespace.retain(|namespace, _| args.namespaces.covers(namespace));
    let mut victims: Map<&Uid, (&Arc<Pod>, String)> = Map::default();
    for pods in by_namespace.values() {
        for constraint in constraints(pods, args) {
            let SpreadConstraint { topology_key, max_skew, .. } = constraint.spread;
            let why = format!("the spread over {topology_key} was skewed by more than {max_skew}");
            for pod in surplus(&constraint, pods, &infos, args.must_fit) {
                victims.entry(pod.uid()).or_insert_with(|| (pod, why.clone()));
            }
        }
    }
    for (pod, why) in victims.values() {
        if pass.confirms(pod) {
            pass.evict(pod, why);
        }
    }
}

fn constraints<'a>(pods: &[Placed<'a>], args: &SpreadArgs) -> Vec<Constraint<'a>> {
    let is_enforced =
        |spread: &&SpreadConstraint| if spread.hard { args.enforces_hard } else { args.enforces_soft };
    let mut distinct: Vec<Constraint<'a>> = Vec::new();
    for (_, pod) in pods {
        for spread in pod.spec.spread.iter().filter(is_enforced) {
            let constraint = Constraint::new(spread, pod);
            if !distinct.iter().any(|known| known.is_like(&constraint)) {
                distinct.push(constraint);
            }
        }
    }
    distinct
}

/// The pods to evict, found by moving some from the fullest domain to the emptiest, and so on inwards.
fn surplus<'a>(
    constraint: &Constraint<'_>,
    pods: &[Placed<'a>],
    infos: &[Rc<NodeInfo>],
    must_fit: bool,
) -> Vec<&'a Arc<Pod>> {
    let eligible = || infos.iter().filter(|info| constraint.includes(&info.node));
    let mut domains: Map<&Name, Vec<&'a Arc<Pod>>> =
        eligible().filter_map(|info| Some((constraint.domain_of(&info.node)?, Vec::new()))).collect();
    for (node, pod) in pods.iter().filter(|(_, pod)| constraint.selector.matches(&pod.meta.labels)) {
        if let Some(domain) = constraint.domain_of(node) {
            domains.entry(domain).or_default().push(pod);
        }
    }
    let mean = domains.values().map(Vec::len).sum::<usize>() as f64 / domains.len() as f64;
    let is_short = |domain| domains.get(domain).is_some_and(|pods: &Vec<_>| (pods.len() as f64) < mean);
    let destinations: Vec<_> =
        eligible().filter(|info| constraint.domain_of(&info.node).is_some_and(is_short)).cloned().collect();
    let mut domains: Vec<_> = domains.into_values().collect();
    domains.sort_by_key(Vec::len);

    let (mut emptiest, mut fullest, mut victims) = (0, domains.len().saturating_sub(1), Vec::new());
    while emptiest < fullest {
        if domains[fullest].len() as f64 <= mean {
            fullest -= 1;
        }
        let (few, many) = (domains[emptiest].len() as f64, domains[fullest].len() as f64);
        let excess = many - few - constraint.spread.max_skew as f64;
        let count = (many - mean).min(mean - few).min(excess / 2.0).ceil() as usize;
        if count == 0 {
            emptiest += 1;
            continue;
        }
        // The last go first: those that fit elsewhere, that are not particular about nodes, of low priority.
        let source = &mut domains[fullest];
        source.sort_by_cached_key(|pod| {
            (fits_another(pod, &destinations), !is_particular(pod), Reverse(pod.priority()))
        });
        let moved = source.split_off(source.len() - count);
        victims.extend(moved.iter().filter(|pod| !must_fit || fits_another(pod, &destinations)));
        domains[emptiest].extend(moved);
    }
    victims
}

fn is_particular(pod: &Pod) -> bool {
    let rules = &pod.spec.node_rules;
    !rules.selector.is_empty() || rules.affinity.is_some() || !pod.spec.preferred_nodes.is_empty()
}
