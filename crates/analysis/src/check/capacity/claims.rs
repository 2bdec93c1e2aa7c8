//! Volumes that two pods of a workload cannot count on sharing.

use std::fmt;
use std::sync::Arc;

use holdfast_model::storage::{AccessMode, Claim, CsiDriver, Disk, Volume};
use holdfast_model::{Name, Node, well_known};

use crate::check::cluster::{App, Cluster};

/// A PersistentVolumeClaim that only one node, or one pod, can mount at a time.
pub(crate) struct SingleNodeClaim {
    name: Name,
    /// Not even a pod on the same node can share it.
    pub(crate) is_for_one_pod: bool,
}

/// A claim in the template that a second pod may be unable to mount, wherever the scheduler puts that.
pub(crate) fn single_node_claim(cluster: &Cluster, app: &App) -> Option<SingleNodeClaim> {
    let (store, pod) = (&cluster.store, app.next.as_ref()?);
    let keeps_together =
        pod.spec.affinity.required.iter().any(|term| term.topology_key == well_known::HOSTNAME);
    pod.claims().filter_map(|key| store.get::<Claim>(&key)).find_map(|claim| {
        let volume = claim.volume.as_ref().and_then(|name| store.named::<Volume>(name));
        let is_open = |node: &&Arc<Node>| {
            pod.spec.node_rules.matches(node)
                && node.admits(&pod.spec.tolerations)
                && volume.is_none_or(|volume| volume.is_reachable_from(node))
        };
        let may_part = || {
            pod.node.is_none()
                && !keeps_together
                && (!cluster.knows_nodes || store.all::<Node>().filter(is_open).nth(1).is_some())
        };
        let is_for_one_pod = claim.terms.modes.contains(&AccessMode::ReadWriteOncePod);
        let is_for_one_node = claim.terms.modes == [AccessMode::ReadWriteOnce]
            && volume.is_none_or(|volume| volume.is_for_one_node());
        (is_for_one_pod || (is_for_one_node && may_part()))
            .then(|| SingleNodeClaim { name: claim.meta.name().clone(), is_for_one_pod })
    })
}

/// A claim in the template that stays with a silent node for as long as the old pod is there.
pub(crate) fn attached_claim(cluster: &Cluster, app: &App) -> Option<SingleNodeClaim> {
    let store = &cluster.store;
    app.next.as_ref()?.claims().filter_map(|key| store.get::<Claim>(&key)).find_map(|claim| {
        let is_for_one_pod = claim.terms.modes.contains(&AccessMode::ReadWriteOncePod);
        let attaches =
            |disk: &Disk| store.named::<CsiDriver>(&disk.driver).is_none_or(|driver| driver.attaches);
        let is_attached = match claim.volume.as_ref().and_then(|name| store.named::<Volume>(name)) {
            Some(volume) => volume.is_for_one_node() && volume.disk.as_ref().is_some_and(attaches),
            None => claim.terms.modes == [AccessMode::ReadWriteOnce],
        };
        (is_for_one_pod || is_attached)
            .then(|| SingleNodeClaim { name: claim.meta.name().clone(), is_for_one_pod })
    })
}

impl fmt::Display for SingleNodeClaim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mode, who) = if self.is_for_one_pod {
            ("ReadWriteOncePod", "a second pod")
        } else {
            ("ReadWriteOnce", "a pod on another node")
        };
        write!(f, "the {mode} claim {}, which {who} cannot mount", self.name)
    }
}
