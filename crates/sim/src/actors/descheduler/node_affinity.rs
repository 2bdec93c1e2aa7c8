//! `RemovePodsViolatingNodeAffinity`: a pod leaves a node that it no longer accepts, or likes less than another.

use std::rc::Rc;

use holdfast_model::descheduler::{NodeAffinityType, PodFilter};
use holdfast_model::{Node, Pod};

use super::evictor::{NodeInfo, Pass, fits};

pub(super) fn deschedule(pass: &mut Pass<'_>, filter: &PodFilter, types: &[NodeAffinityType]) {
    let infos = pass.infos.clone();
    for affinity_type in types {
        for (node, pod) in infos.iter().flat_map(|info| info.pods.iter().map(|pod| (&info.node, pod))) {
            // Any node will do, even the pod's own. So a pod can be evicted for ever for a node that it cannot have.
            if let Some(why) = violation(*affinity_type, pod, node, &infos)
                && pass.accepts(filter, pod)
                && infos.iter().any(|info| fits(pod, info))
            {
                pass.evict(pod, &why);
            }
        }
    }
}

fn violation(
    affinity_type: NodeAffinityType,
    pod: &Pod,
    node: &Node,
    infos: &[Rc<NodeInfo>],
) -> Option<String> {
    let (rules, preferences, name) = (&pod.spec.node_rules, &pod.spec.preferred_nodes, node.meta.name());
    match affinity_type {
        // A `nodeSelector` counts only beside an affinity.
        NodeAffinityType::Required => (rules.affinity.is_some() && !rules.matches(node))
            .then(|| format!("{name} did not match its required node affinity")),
        NodeAffinityType::Preferred if preferences.is_empty() => None,
        NodeAffinityType::Preferred => {
            let weight = |node: &Node| -> i64 {
                let matching = preferences.iter().filter(|preference| preference.term.matches(node));
                matching.map(|preference| preference.weight).sum()
            };
            let own = weight(node);
            let better = infos.iter().find(|info| weight(&info.node) > own)?.node.meta.name();
            Some(format!("its preferred node affinity gave {better} more weight than {name}"))
        }
    }
}
