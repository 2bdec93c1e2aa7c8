//! Where a DaemonSet's pods run, as its controller decides.

use crate::{Effect, Node, PodSpec, Template, Toleration, well_known};

impl Template {
    /// Whether a DaemonSet with this template is meant for the node, taints aside.
    pub fn selects(&self, node: &Node) -> bool {
        self.spec.node_rules.matches(node) && self.node.as_ref().is_none_or(|own| own == node.meta.name())
    }
}

/// The template's tolerations, with those that the controller adds.
pub fn daemon_tolerations(spec: &PodSpec) -> Vec<Toleration> {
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
