//! `RemoveDuplicates`: no node keeps more than its even share of an owner's pods.

use std::sync::Arc;

use holdfast_model::descheduler::DuplicatesArgs;
use holdfast_model::text::counted;
use holdfast_model::{ContainerRole, Map, Name, Node, Pod, Uid};

use super::evictor::Pass;

/// Pods are duplicates if they have the same owner and the same images.
type DuplicateKey = (Uid, Vec<Name>);

pub(super) fn balance(pass: &mut Pass<'_>, args: &DuplicatesArgs) {
    let infos = pass.infos.clone();
    let mut duplicates: Map<DuplicateKey, Map<&Name, Vec<&Arc<Pod>>>> = Map::default();
    for info in &infos {
        for pod in info.pods.iter().filter(|pod| args.namespaces.covers(pod.meta.namespace())) {
            let Some(owner) = &pod.meta.owner else { continue };
            if args.excluded_owner_kinds.contains(&owner.kind) || !pass.may_evict(pod) || !pass.confirms(pod)
            {
                continue;
            }
            let mains = pod.spec.containers.iter().filter(|container| container.role == ContainerRole::Main);
            let mut images: Vec<Name> = mains.map(|container| container.image.clone()).collect();
            images.sort();
            let by_node = duplicates.entry((owner.uid.clone(), images)).or_default();
            by_node.entry(info.node.meta.name()).or_default().push(pod);
        }
    }
    for by_node in duplicates.values() {
        let Some(sample) = by_node.values().find_map(|pods| pods.get(1)) else { continue };
        // A node counts though it has no room, which is how this strategy comes to evict for ever.
        let suits =
            |node: &Node| sample.spec.node_rules.matches(node) && node.admits(&sample.spec.tolerations);
        let nodes @ 2.. = infos.iter().filter(|info| suits(&info.node)).count() else { continue };
        let share = by_node.values().map(Vec::len).sum::<usize>().div_ceil(nodes);
        for (node, pods) in by_node {
            let count = counted(pods.len(), "pod");
            let why =
                format!("{node} had {count} of one owner, whose even share of {nodes} nodes is {share}");
            for pod in pods.iter().skip(share) {
                pass.evict(pod, &why);
            }
        }
    }
}
