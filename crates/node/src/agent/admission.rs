//! Whether the node takes a pod, or a pod's new size. The reasons are the kubelet's.

use holdfast_model::{Condition, Node, PodSpec, QosClass, Resource, Resources, Taint, well_known};

use super::spec::Assigned;
use super::support;

pub(super) enum Admission {
    Admitted,
    /// It fits once the pods that are stopping have stopped.
    Postponed,
    Rejected(Condition),
}

/// The node as it stands.
pub(super) struct Room<'a> {
    pub(super) allocatable: Resources,
    /// With whether each is on its way out.
    pub(super) residents: Vec<(&'a PodSpec, bool)>,
}

/// What the pod asks for that the agent does not implement.
pub(super) fn unsupported(pod: &Assigned) -> Option<Condition> {
    support::check_pod(pod).err().map(|why| Condition::new("Unsupported", why))
}

fn footprint(pod: &PodSpec) -> Resources {
    let mut footprint = pod.requests();
    footprint.set(&Resource::Pods, 1);
    footprint
}

impl Room<'_> {
    pub(super) fn admit(&self, pod: &Assigned, node: &Node, has_memory_pressure: bool) -> Admission {
        let (spec, rejected) =
            (&pod.model.spec, |reason, message: &str| Admission::Rejected(Condition::new(reason, message)));
        let minds_pressure = spec.qos_class() == QosClass::BestEffort
            && pod.model.priority() < well_known::SYSTEM_CRITICAL_PRIORITY
            && !Taint::no_schedule(well_known::MEMORY_PRESSURE).is_tolerated(&spec.tolerations);
        if let Some(why) = unsupported(pod) {
            return Admission::Rejected(why);
        } else if has_memory_pressure && minds_pressure {
            return rejected(well_known::EVICTED, "The node had condition: [MemoryPressure].");
        } else if !spec.node_rules.matches(node) {
            return rejected(
                "NodeAffinity",
                "Predicate NodeAffinity failed: node(s) didn't match Pod's node affinity/selector",
            );
        } else if !node.keeps(&spec.tolerations) {
            return rejected(
                "TaintToleration",
                "Predicate TaintToleration failed: node(s) had taints that the pod didn't tolerate",
            );
        }
        let staying = self.residents.iter().filter(|(_, is_leaving)| !is_leaving);
        match (self.obstacle(spec, staying), self.obstacle(spec, self.residents.iter())) {
            (Some(why), _) => Admission::Rejected(why),
            (None, Some(_)) => Admission::Postponed,
            (None, None) => Admission::Admitted,
        }
    }

    /// The pod itself must not be among the residents.
    pub(super) fn admit_resize(&self, wanted: &PodSpec) -> Result<(), Condition> {
        for (resource, amount) in wanted.requests().iter() {
            let capacity = self.allocatable.amount(resource);
            if amount > capacity {
                let message = format!(
                    "Node didn't have enough capacity: {resource}, requested: {amount}, capacity: {capacity}"
                );
                return Err(Condition::new("Infeasible", message));
            }
        }
        self.obstacle(wanted, self.residents.iter())
            .map_or(Ok(()), |why| Err(Condition::new("Deferred", why.message)))
    }

    fn obstacle<'r>(
        &self,
        pod: &PodSpec,
        others: impl Iterator<Item = &'r (&'r PodSpec, bool)>,
    ) -> Option<Condition> {
        let (mut used, mut has_port_taken) = (Resources::default(), false);
        for (other, _) in others {
            used.add(&footprint(other));
            has_port_taken |=
                other.host_ports().any(|theirs| pod.host_ports().any(|own| own.collides_with(theirs)));
        }
        let short = footprint(pod).iter().filter(|(_, amount)| *amount > 0).find_map(|(resource, amount)| {
            let (used, capacity) = (used.amount(resource), self.allocatable.amount(resource));
            let message = || format!("Node didn't have enough resource: {resource}, requested: {amount}, used: {used}, capacity: {capacity}");
            (used + amount > capacity).then(|| Condition::new(&format!("OutOf{resource}"), message()))
        });
        let ports = "Predicate NodePorts failed: node(s) didn't have free ports for the requested pod ports";
        has_port_taken.then(|| Condition::new("NodePorts", ports)).or(short)
    }
}
