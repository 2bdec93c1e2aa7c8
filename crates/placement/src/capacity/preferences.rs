//! A pod's preferences as requirements. No score can choose a node that was never launched.

use std::cmp::Reverse;
use std::sync::Arc;

use holdfast_model::{NodeSelector, NodeSelectorTerm, Pod, PodAffinity, PodSpec};

/// The pod with all its preferences required, then with one fewer each time, and last as it is. They are given up in
/// Karpenter's order: affinity, anti-affinity, node affinity, spread.
pub fn relaxations(pod: &Arc<Pod>) -> Vec<Arc<Pod>> {
    let (mut wanted, mut forms) = (PodSpec::clone(&pod.spec), Vec::new());
    for terms in [&mut wanted.affinity.preferred, &mut wanted.anti_affinity.preferred] {
        terms.sort_by_key(|term| term.weight);
    }
    wanted.preferred_nodes.sort_by_key(|term| Reverse(term.weight));
    loop {
        let form = required(&wanted);
        let soft = wanted.spread.iter().position(|spread| !spread.hard);
        let has_relaxed = wanted.affinity.preferred.pop().is_some()
            || wanted.anti_affinity.preferred.pop().is_some()
            || (!wanted.preferred_nodes.is_empty() && wanted.preferred_nodes.drain(..1).count() > 0)
            || soft.map(|at| wanted.spread.remove(at)).is_some();
        if !has_relaxed {
            forms.push(pod.clone());
            return forms;
        }
        forms.push(Arc::new(Pod { spec: Arc::new(form), ..Pod::clone(pod) }));
    }
}

pub fn has_preferences(spec: &PodSpec) -> bool {
    !(spec.affinity.preferred.is_empty()
        && spec.anti_affinity.preferred.is_empty()
        && spec.preferred_nodes.is_empty())
        || spec.spread.iter().any(|spread| !spread.hard)
}

/// Of the preferred node affinities only the heaviest counts.
fn required(wanted: &PodSpec) -> PodSpec {
    let mut spec = wanted.clone();
    for PodAffinity { required, preferred } in [&mut spec.affinity, &mut spec.anti_affinity] {
        required.extend(preferred.drain(..).map(|weighted| weighted.term));
    }
    spec.spread.iter_mut().for_each(|spread| spread.hard = true);
    if let Some(heaviest) = std::mem::take(&mut spec.preferred_nodes).first() {
        let any = || NodeSelector(vec![NodeSelectorTerm::default()]);
        for term in &mut spec.node_rules.affinity.get_or_insert_with(any).0 {
            term.labels = term.labels.and(heaviest.term.labels.requirements().iter().cloned());
        }
    }
    spec
}
