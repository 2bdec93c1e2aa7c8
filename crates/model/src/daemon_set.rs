//! Where a DaemonSet's pods run, as its controller decides.

use std::sync::Arc;

use crate::admission::limit_range::template_with_defaults;
use crate::well_known::{
    DISK_PRESSURE, MEMORY_PRESSURE, NETWORK_UNAVAILABLE, NOT_READY, PID_PRESSURE, UNREACHABLE, UNSCHEDULABLE,
};
use crate::{Effect, Kind, Meta, Node, Pod, PodSpec, Store, Template, Toleration, Variant, Workload};

/// The pods that the DaemonSets in view would create for the node, each with a UID that no real pod has.
pub fn daemons_for<'a>(store: &'a Store, node: &'a Node) -> impl Iterator<Item = Pod> + 'a {
    let sets = store.objects(Kind::DaemonSet).filter_map(Workload::within);
    sets.filter(|set| set.template.runs_as_daemon_on(node)).map(|set| {
        let meta = Meta {
            uid: format!("{} on {}", set.meta.uid, node.meta.name()).into(),
            labels: set.template.labels.clone(),
            owner: Some(set.as_owner()),
            ..Meta::named(set.meta.key.clone())
        };
        let mut spec = template_with_defaults(store, set);
        // The PriorityClass is not in the store, so assume a high one, as DaemonSets use.
        spec.priority = spec.priority.or(spec.priority_class.as_ref().map(|_| i32::MAX));
        Pod { meta, spec: Arc::new(spec), node: Some(node.meta.name().clone()), ..Pod::default() }
    })
}

impl Template {
    /// Whether a DaemonSet with this template is meant for the node, taints aside.
    pub fn selects(&self, node: &Node) -> bool {
        self.spec.node_rules.matches(node) && self.node.as_ref().is_none_or(|name| name == node.meta.name())
    }

    /// Whether such a DaemonSet would create a pod for it now.
    pub fn runs_as_daemon_on(&self, node: &Node) -> bool {
        self.selects(node) && node.admits_for_holdfast(&daemon_tolerations(&self.spec))
    }
}

/// The template's tolerations, with those that the controller adds.
pub fn daemon_tolerations(spec: &PodSpec) -> Vec<Toleration> {
    let evicting = [NOT_READY, UNREACHABLE].map(|key| Toleration::exists(key, Effect::NoExecute, None));
    let barring = [DISK_PRESSURE, MEMORY_PRESSURE, PID_PRESSURE, UNSCHEDULABLE].into_iter();
    let barring = barring.chain(spec.host_network.then_some(NETWORK_UNAVAILABLE));
    let mut tolerations = spec.tolerations.clone();
    for added in
        evicting.into_iter().chain(barring.map(|key| Toleration::exists(key, Effect::NoSchedule, None)))
    {
        tolerations.retain(|toleration| Toleration { seconds: None, ..toleration.clone() } != added);
        tolerations.push(added);
    }
    tolerations
}
