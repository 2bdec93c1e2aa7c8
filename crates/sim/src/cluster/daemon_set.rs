//! DaemonSets: one pod on each node that suits, bound by the scheduler through node affinity.

use std::sync::Arc;

use holdfast_model::{
    DaemonSet, Effect, Map, Name, Node, NodeSelector, Pod, PodSpec, Rolling, Time, Toleration, Workload,
    well_known,
};

use super::Cluster;
use super::pods::{Availability, is_outdated, revision_of};

/// The template's tolerations, with those that the controller adds.
fn daemon_tolerations(spec: &PodSpec) -> Vec<Toleration> {
    let evicting = [well_known::NOT_READY, well_known::UNREACHABLE].map(|key| (key, Effect::NoExecute));
    let barring = [
        well_known::DISK_PRESSURE,
        well_known::MEMORY_PRESSURE,
        well_known::PID_PRESSURE,
        well_known::UNSCHEDULABLE,
    ]
    .into_iter()
    .chain(spec.host_network.then_some(well_known::NETWORK_UNAVAILABLE))
    .map(|key| (key, Effect::NoSchedule));
    let mut tolerations = spec.tolerations.clone();
    for added in
        evicting.into_iter().chain(barring).map(|(key, effect)| Toleration::exists(key, effect, None))
    {
        tolerations.retain(|own| Toleration { seconds: None, ..own.clone() } != added);
        tolerations.push(added);
    }
    tolerations
}

/// A node that should run the daemon, with its pods that are not on their way out.
struct Post {
    node: Name,
    old: Option<Arc<Pod>>,
    new: Option<Arc<Pod>>,
}

impl Cluster {
    pub(super) fn reconcile_daemon_set(&mut self, set: &Workload, settings: &DaemonSet) -> Option<Time> {
        let mut by_node: Map<Name, Vec<Arc<Pod>>> = Map::default();
        for pod in self.api.pods_of(&set.meta.uid) {
            let node = pod.node.as_ref().or(pod.spec.pinned_node()).cloned().unwrap_or_default();
            by_node.entry(node).or_default().push(pod.clone());
        }
        let (tolerations, revision) = (daemon_tolerations(&set.template.spec), revision_of(set));
        let mut posts = Vec::new();
        for node in self.api.store().all::<Node>().cloned().collect::<Vec<_>>() {
            let (name, pods) = (node.meta.name(), by_node.swap_remove(node.meta.name()).unwrap_or_default());
            let suits = self.is_daemon_node(set, &node);
            for pod in pods.iter().filter(|pod| pod.is_finished() || !suits || !node.keeps(&tolerations)) {
                self.dismiss(set, pod, &format!("no longer wants a pod on {name}"));
            }
            if !suits || !node.admits(&tolerations) {
                continue;
            }
            // The next pod comes only when the last is gone.
            if pods.is_empty() && self.backing_off_until(set).is_none() {
                self.create_daemon(set, name, &tolerations);
            }
            let pod = |outdated| {
                pods.iter().find(|pod| pod.is_active() && is_outdated(pod, &revision) == outdated).cloned()
            };
            posts.push(Post { node: name.clone(), old: pod(true), new: pod(false) });
        }
        for pod in by_node.values().flatten().filter(|pod| pod.node.is_none()) {
            self.dismiss(set, pod, "has lost the node that the pod was for");
        }
        let next = settings.rolling.and_then(|rolling| self.roll_daemons(set, rolling, &posts, &tolerations));
        next.into_iter().chain(self.backing_off_until(set)).min()
    }

    fn is_daemon_node(&self, set: &Workload, node: &Node) -> bool {
        match self.premises.stand_ins.get(&set.meta.uid) {
            Some(nodes) => nodes.contains(node.meta.name()),
            None => {
                set.template.spec.node_rules.matches(node)
                    && set.template.node.as_ref().is_none_or(|own| own == node.meta.name())
            }
        }
    }

    fn roll_daemons(
        &mut self,
        set: &Workload,
        rolling: Rolling,
        posts: &[Post],
        tolerations: &[Toleration],
    ) -> Option<Time> {
        let mut availability = Availability::new(self.now(), set);
        let mut is_up = |pod: &Option<Arc<Pod>>| pod.as_ref().is_some_and(|pod| availability.of(pod));
        let states: Vec<(&Post, bool, bool)> =
            posts.iter().map(|post| (post, is_up(&post.old), is_up(&post.new))).collect();
        let surge = rolling.max_surge.rounded_up(posts.len());
        let mut room = match surge {
            0 => (rolling.max_unavailable.rounded_up(posts.len()).max(1)).saturating_sub(
                states.iter().filter(|(_, old_is_up, new_is_up)| !old_is_up && !new_is_up).count(),
            ),
            _ => surge.saturating_sub(
                states
                    .iter()
                    .filter(|(post, _, new_is_up)| post.old.is_some() && post.new.is_some() && !new_is_up)
                    .count(),
            ),
        };
        for (post, old_is_up, new_is_up) in states {
            let Some(old) = &post.old else { continue };
            if post.new.is_some() {
                if new_is_up || !old_is_up {
                    self.dismiss(set, old, "rolled out a new template");
                }
            } else if !old_is_up || room > 0 {
                room -= usize::from(old_is_up);
                match surge {
                    0 => self.dismiss(set, old, "rolled out a new template"),
                    _ if self.backing_off_until(set).is_some() => {}
                    _ => self.create_daemon(set, &post.node, tolerations),
                }
            }
        }
        availability.next
    }

    fn create_daemon(&mut self, set: &Workload, node: &Name, tolerations: &[Toleration]) {
        let mut pod = self.draft_pod(set, None);
        pod.meta.labels = pod.meta.labels.with(well_known::REVISION_HASH, &revision_of(set));
        let spec = Arc::make_mut(&mut pod.spec);
        (spec.node_rules.affinity, spec.tolerations) = (Some(NodeSelector::only(node)), tolerations.to_vec());
        self.create_pod(set, pod);
    }
}
