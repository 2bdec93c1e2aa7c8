//! What a group's next node will be, with the pods that every such node runs.

use std::sync::Arc;

use holdfast_model::{Key, Kind, Meta, Name, Node, Pod, Taint, daemons_for, well_known};

use crate::{Engine, NodeId, PreparedPod, Rejection, Trial};

/// A group's next node, with the DaemonSet and mirror pods that it will run.
pub struct NodeTemplate {
    pub node: Node,
    pub daemons: Vec<Arc<Pod>>,
}

/// The metadata of a new node: its group's labels, with its hostname and its zone in place of theirs.
pub fn new_node_meta(labels: impl Iterator<Item = (Name, Name)>, name: &str, zone: Option<&Name>) -> Meta {
    let hostname = (Name::new_static(well_known::HOSTNAME), name.into());
    let zone = zone.map(|zone| (Name::new_static(well_known::ZONE), zone.clone()));
    Meta { labels: labels.chain([hostname]).chain(zone).collect(), ..Meta::named(Key::global(name)) }
}

impl NodeTemplate {
    /// The same kind of node, with the DaemonSets of today.
    pub fn renewed(&self, engine: &Engine) -> Self {
        let static_pods = self.daemons.iter().filter(|pod| !pod.meta.is_owned_by(Kind::DaemonSet));
        Self::new(engine, self.node.clone(), static_pods.cloned().collect())
    }

    /// A node like the sample, with the daemons that run on it and the taints that are lasting.
    pub fn like(engine: &Engine, sample: &Node, is_lasting: impl Fn(&Taint) -> bool) -> Self {
        let node = Node {
            meta: Meta { labels: sample.meta.labels.clone(), ..Meta::default() },
            taints: sample.taints.iter().filter(|taint| is_lasting(taint)).cloned().collect(),
            allocatable: sample.allocatable.clone(),
            capacity: sample.capacity.clone(),
            ..Node::default()
        };
        let pods = engine.pods_on(sample.meta.name()).iter().map(|pod_info| &pod_info.pod);
        let daemons = pods.filter(|pod| pod.is_active_on_node() && pod.goes_with_its_node());
        Self::new(engine, node, daemons.cloned().collect())
    }

    /// Adds a pod for each DaemonSet that has none among `daemons`.
    ///
    /// A running pod tells more than its DaemonSet's template, which admission has yet to change.
    pub fn new(engine: &Engine, node: Node, mut daemons: Vec<Arc<Pod>>) -> Self {
        for pod in daemons_for(engine.store(), &node) {
            if !daemons.iter().any(|running| running.meta.owner == pod.meta.owner) {
                daemons.push(Arc::new(pod));
            }
        }
        Self { node, daemons }
    }

    pub fn node_named(&self, name: &Name, zone: Option<&Name>) -> Node {
        let moved_to = zone.filter(|zone| self.node.zone() != Some(zone));
        // Storage drivers have zone labels of their own. A zone's id cannot be told from its name.
        let relabelled = self.node.meta.labels.iter().filter_map(|(key, value)| match moved_to {
            Some(zone) if key.ends_with("/zone") => Some((key.clone(), zone.clone())),
            Some(_) if key.ends_with("/zone-id") => None,
            _ => Some((key.clone(), value.clone())),
        });
        Node { meta: new_node_meta(relabelled, name, moved_to), ..self.node.clone() }
    }

    /// Launches a node only if the pod then fits on it.
    pub fn launch_for<'e>(
        &self,
        trial: &mut Trial<'e>,
        prepared: &PreparedPod<'e>,
        name: &Name,
        zone: Option<&Name>,
    ) -> Result<NodeId, Rejection> {
        trial.attempt(|trial| {
            let id = self.launch(trial, name, zone);
            trial.check(prepared, id).map(|()| id)
        })
    }

    /// It replaces a node of the same name, and places the daemons that are missing.
    pub fn launch(&self, trial: &mut Trial<'_>, name: &Name, zone: Option<&Name>) -> NodeId {
        let id = trial.put_node(Arc::new(self.node_named(name, zone)));
        let pods = trial.node_info(id).pods.iter().map(|pod_info| &pod_info.pod);
        let present: Vec<_> = pods.clone().filter_map(|pod| pod.meta.owner.clone()).collect();
        let has_mirror = pods.clone().any(|pod| pod.mirror);
        let is_present = |pod: &Pod| {
            (pod.mirror && has_mirror) || pod.meta.owner.as_ref().is_some_and(|owner| present.contains(owner))
        };
        for (index, daemon) in self.daemons.iter().enumerate().filter(|(_, pod)| !is_present(pod)) {
            let meta = Meta { uid: format!("{name}/{index}").into(), ..daemon.meta.clone() };
            trial.place(&Arc::new(Pod { meta, spec: daemon.spec.clone(), ..Pod::default() }), id);
        }
        id
    }
}
