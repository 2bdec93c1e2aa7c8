//! DaemonSets: one pod on each node that suits, bound by the scheduler through node affinity.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use holdfast_model::{
    DaemonSet, Kind, Map, Name, Node, NodeSelector, Pod, Set, Time, Toleration, Uid, Workload,
    daemon_tolerations, well_known,
};

use super::pod_control::{Availability, PodOwner, is_outdated, revision_of};
use crate::actors::{Context, Task};

/// The DaemonSet controller.
#[derive(Default)]
pub(super) struct DaemonSetController {
    by_set: Map<Uid, DaemonPods>,
}

/// A DaemonSet's pods by node, kept so that a change on one node costs no pass over the others.
#[derive(Default)]
pub(super) struct DaemonPods {
    pods: Map<Name, BTreeMap<Name, Arc<Pod>>>,
    /// The nodes that should run the daemon.
    desired_nodes: Set<Name>,
    /// The nodes to look at again: those that have changed, or that time alone can change.
    unsettled: BTreeSet<Name>,
    /// The desired nodes that have an available pod of an old template, and no other.
    outdated: BTreeSet<Name>,
    /// Those whose only pod is of the current template and not Ready, as on a lost node.
    unready: Set<Name>,
}

impl DaemonPods {
    pub(super) fn revisit(&mut self, node: &Name) {
        self.unsettled.insert(node.clone());
    }

    fn pods_for(&mut self, pod: &Pod) -> &mut BTreeMap<Name, Arc<Pod>> {
        let node = pod.node.as_ref().or(pod.spec.pinned_node()).cloned().unwrap_or_default();
        self.revisit(&node);
        self.pods.entry(node).or_default()
    }

    /// The node's pod that is not on its way out, of an old template or of the current one.
    fn pod_on(&self, node: &Name, revision: &Name, outdated: bool) -> Option<&Arc<Pod>> {
        self.pods.get(node)?.values().find(|pod| pod.is_active() && is_outdated(pod, revision) == outdated)
    }
}

impl DaemonSetController {
    pub(super) fn forget(&mut self, set: &Uid) {
        self.by_set.swap_remove(set);
    }

    pub(super) fn on_node_change(&mut self, cx: &mut Context, node: &Name) {
        self.by_set.values_mut().for_each(|daemon_pods| daemon_pods.revisit(node));
        let sets = cx.api.store().objects(Kind::DaemonSet);
        cx.wake_all(sets.map(|set| Task::Workload((Kind::DaemonSet, set.key().clone()))).collect());
    }

    pub(super) fn on_pod_change(&mut self, before: Option<&Arc<Pod>>, after: Option<&Arc<Pod>>) {
        if let Some(pod) = before {
            self.pods_beside(pod).map(|pods| pods.remove(pod.meta.name()));
        }
        if let Some(pod) = after {
            self.pods_beside(pod).map(|pods| pods.insert(pod.meta.name().clone(), pod.clone()));
        }
    }

    /// The pods that the pod's DaemonSet has on its node.
    fn pods_beside(&mut self, pod: &Pod) -> Option<&mut BTreeMap<Name, Arc<Pod>>> {
        Some(self.by_set.get_mut(&pod.meta.owner.as_ref()?.uid)?.pods_for(pod))
    }

    pub(super) fn reconcile(&mut self, owner: &mut PodOwner<'_>, settings: &DaemonSet) -> Option<Time> {
        let set = owner.workload;
        let mut daemon_pods =
            self.by_set.swap_remove(&set.meta.uid).unwrap_or_else(|| daemon_pods_of(owner.cx, set));
        let (tolerations, revision) = (daemon_tolerations(&set.template.spec), revision_of(&set.template));
        let surges = settings.rolling.is_some_and(|rolling| rolling.max_surge.rounded_up(1) > 0);
        let replace = |owner: &mut PodOwner<'_>, old: &Arc<Pod>, node: &Name| {
            if surges {
                create_daemon(owner, node, &tolerations)
            } else {
                owner.delete(old, Workload::ROLLED_OUT)
            }
        };
        let mut availability = Availability::new(owner.cx.now(), set);
        let (mut unavailable, mut surging) = (0, 0);
        for node in std::mem::take(&mut daemon_pods.unsettled) {
            daemon_pods.outdated.remove(&node);
            daemon_pods.unready.swap_remove(&node);
            if !sync_node(owner, &mut daemon_pods, &node, &tolerations) {
                continue;
            }
            let [old, new] =
                [true, false].map(|outdated| daemon_pods.pod_on(&node, &revision, outdated).cloned());
            let [old_is_up, new_is_up] =
                [&old, &new].map(|pod| pod.as_ref().is_some_and(|pod| availability.of(pod)));
            match (&old, &new) {
                (None, _) if new_is_up => continue,
                (None, Some(new)) if !new.is_ready() => {
                    daemon_pods.unready.insert(node);
                    continue;
                }
                (Some(_), None) if old_is_up => {
                    daemon_pods.outdated.insert(node);
                    continue;
                }
                (Some(_), Some(_)) if old_is_up && !new_is_up => surging += 1,
                (Some(old), Some(_)) => owner.delete(old, Workload::ROLLED_OUT),
                (Some(old), None) if settings.rolling.is_some() => replace(owner, old, &node),
                _ => {}
            }
            unavailable += usize::from(!old_is_up && !new_is_up);
            daemon_pods.revisit(&node);
        }
        let (desired, unavailable) =
            (daemon_pods.desired_nodes.len(), unavailable + daemon_pods.unready.len());
        let room = match settings.rolling {
            Some(rolling) if surges => rolling.max_surge.rounded_up(desired).saturating_sub(surging),
            Some(rolling) => rolling.max_unavailable.rounded_up(desired).max(1).saturating_sub(unavailable),
            None => 0,
        };
        for node in daemon_pods.outdated.iter().take(room) {
            if let Some(old) = daemon_pods.pod_on(node, &revision, true) {
                replace(owner, old, node);
            }
        }
        self.by_set.insert(set.meta.uid.clone(), daemon_pods);
        availability.next.into_iter().chain(owner.backing_off_until()).min()
    }
}

fn daemon_pods_of(cx: &Context, set: &Workload) -> DaemonPods {
    let mut daemon_pods = DaemonPods::default();
    cx.api.store().all::<Node>().for_each(|node| daemon_pods.revisit(node.meta.name()));
    for pod in cx.api.pods_of(&set.meta.uid) {
        daemon_pods.pods_for(pod).insert(pod.meta.name().clone(), pod.clone());
    }
    daemon_pods
}

/// Gives the node a pod or takes its pods away, as it needs. Returns whether it should have one.
fn sync_node(
    owner: &mut PodOwner<'_>,
    daemon_pods: &mut DaemonPods,
    name: &Name,
    tolerations: &[Toleration],
) -> bool {
    let node = owner.cx.node(name).cloned();
    let suitable = node.as_ref().filter(|node| is_daemon_node(owner.cx, owner.workload, node));
    let pods = daemon_pods.pods.get(name).into_iter().flat_map(BTreeMap::values);
    let may_stay = |pod: &Pod| match &node {
        Some(_) => !pod.is_finished() && suitable.is_some_and(|node| node.keeps(tolerations)),
        // The pods of a node that is gone are left to the garbage collector.
        None => pod.node.is_some(),
    };
    for pod in pods.clone().filter(|pod| !may_stay(pod)) {
        owner.delete(pod, &format!("no longer wants a pod on {name}"));
    }
    if !suitable.is_some_and(|node| node.admits(tolerations)) {
        daemon_pods.desired_nodes.swap_remove(name);
        return false;
    }
    // The next pod comes only when the last is gone.
    if pods.count() == 0 {
        create_daemon(owner, name, tolerations);
    }
    daemon_pods.desired_nodes.insert(name.clone());
    true
}

fn is_daemon_node(cx: &Context, set: &Workload, node: &Node) -> bool {
    match cx.premises.stand_ins.get(&set.meta.uid) {
        Some(nodes) => nodes.contains(node.meta.name()),
        None => set.template.selects(node),
    }
}

fn create_daemon(owner: &mut PodOwner<'_>, node: &Name, tolerations: &[Toleration]) {
    if owner.backing_off_until().is_some() {
        return;
    }
    let mut pod = owner.new_pod();
    pod.meta.labels = pod.meta.labels.with(well_known::REVISION_HASH, &revision_of(&owner.workload.template));
    let spec = Arc::make_mut(&mut pod.spec);
    (spec.node_rules.affinity, spec.tolerations) = (Some(NodeSelector::only(node)), tolerations.to_vec());
    owner.create(pod);
}
