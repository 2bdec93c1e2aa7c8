//! What is left of a workload when one node or one zone is lost.

use std::sync::Arc;

use holdfast_model::{Name, Node, Pod, Set};
use holdfast_placement::capacity::{as_available, is_unavailable};
use holdfast_placement::{Rejection, Trial};

use crate::check::cluster::{App, Cluster};

/// A failure domain: a part of the cluster that can be lost as a whole.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Domain {
    Node,
    Zone,
}

impl Domain {
    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::Zone => "zone",
        }
    }

    fn of(self, node: &Node) -> Option<&Name> {
        match self {
            Self::Node => Some(node.meta.name()),
            Self::Zone => node.zone(),
        }
    }

    /// How many nodes, or zones, the cluster has.
    pub(crate) fn count(self, cluster: &Cluster) -> usize {
        cluster.store.all::<Node>().filter_map(|node| self.of(node)).collect::<Set<_>>().len()
    }

    /// The node or zone that has all of the workload's scheduled pods, if one does.
    pub(crate) fn holding<'a>(self, cluster: &'a Cluster, app: &App) -> Option<&'a Name> {
        let mut domains = app.placed().map(|pod| self.of(cluster.node_of(pod)?));
        let first = domains.next()??;
        domains.all(|name| name == Some(first)).then_some(first)
    }
}

/// The one node or zone in which a workload can run.
pub(crate) struct Pinning<'a> {
    pub(crate) domain: Domain,
    pub(crate) name: &'a Name,
    pub(crate) by_volume: bool,
}

/// Where each of the cluster's apps is pinned, in the order of the apps.
pub(crate) fn pinnings(cluster: &Cluster) -> Vec<Option<Pinning<'_>>> {
    let mut engine = cluster.engine();
    let trial = &mut engine.trial();
    let mut domains = vec![Domain::Node, Domain::Zone];
    domains.retain(|domain| cluster.knows_nodes && domain.count(cluster) > 1);
    let pinning = |app: &App| {
        if !app.is_replicated() {
            return None;
        }
        domains.iter().find_map(|&domain| {
            let name = domain.holding(cluster, app)?;

            let mut by_volume = false;
            if app.next.as_ref().is_none_or(|pod| pod.node.is_none()) {
                for pod in app.placed() {
                    by_volume |= rejections(cluster, trial, pod, domain, name)?.iter().any(is_about_volume);
                }
            }
            Some(Pinning { domain, name, by_volume })
        })
    };
    cluster.apps.iter().map(pinning).collect()
}

/// Why each node elsewhere would turn the pod down even if it were empty. `None` if one would take it.
fn rejections(
    cluster: &Cluster,
    trial: &mut Trial<'_>,
    pod: &Arc<Pod>,
    domain: Domain,
    lost: &Name,
) -> Option<Vec<Rejection>> {
    let prepared = trial.prepare(pod).ok()?;
    // A group replaces a node that it has lost.
    let nodes = cluster.store.all::<Node>().chain(cluster.groups.iter().flat_map(|group| &group.templates));
    let elsewhere = nodes.filter(|node| domain.of(node) != Some(lost));
    let rejection = |node: &Arc<Node>| {
        let restored = is_unavailable(node).then(|| as_available(node));
        prepared.check_alone(restored.as_ref().unwrap_or(node)).err()
    };
    elsewhere.map(rejection).collect()
}

fn is_about_volume(rejection: &Rejection) -> bool {
    matches!(rejection, Rejection::VolumeAffinity | Rejection::VolumeZone)
}
