//! Whether the node takes a pod, or a pod's new size. The reasons are the kubelet's.

use holdfast_model::{ConditionDetail, Node, PodSpec, QosClass, Resource, Resources, Taint, well_known};

use super::spec::BoundPod;
use super::support;

/// The reason of a resize that may fit later.
pub(super) const DEFERRED: &str = "Deferred";

/// The answer to a new pod.
pub(super) enum Admission {
    Admitted,
    /// It fits once the pods that are stopping have stopped.
    Postponed,
    Rejected(ConditionDetail),
}

/// The node's allocatable resources, and the pods that hold a share of them.
pub(super) struct Admitter<'a> {
    pub(super) allocatable: Resources,
    pub(super) all: Vec<&'a PodSpec>,
    /// The pods that are not terminating.
    pub(super) staying: Vec<&'a PodSpec>,
}

/// What the pod asks for that the agent does not implement.
pub(super) fn unsupported(pod: &BoundPod) -> Option<ConditionDetail> {
    support::check_pod(pod).err().map(|why| ConditionDetail::new("Unsupported", why))
}

fn footprint(pod: &PodSpec) -> Resources {
    let mut footprint = pod.requests();
    footprint.set(&Resource::Pods, 1);
    footprint
}

impl Admitter<'_> {
    pub(super) fn admit(&self, pod: &BoundPod, node: &Node, has_memory_pressure: bool) -> Admission {
        let spec = &pod.model.spec;
        let rejected = |reason, message: &str| Admission::Rejected(ConditionDetail::new(reason, message));
        let is_refused_under_pressure = spec.qos_class() == QosClass::BestEffort
            && pod.model.priority() < well_known::SYSTEM_CRITICAL_PRIORITY
            && !Taint::no_schedule(well_known::MEMORY_PRESSURE).is_tolerated(&spec.tolerations);
        if let Some(why) = unsupported(pod) {
            return Admission::Rejected(why);
        } else if has_memory_pressure && is_refused_under_pressure {
            return rejected(well_known::EVICTED, "The node had condition: [MemoryPressure].");
        } else if !spec.node_rules.matches(node) {
            let why = "Predicate NodeAffinity failed: node(s) didn't match Pod's node affinity/selector";
            return rejected("NodeAffinity", why);
        } else if !node.keeps(&spec.tolerations) {
            let why = "Predicate TaintToleration failed: node(s) had taints that the pod didn't tolerate";
            return rejected("TaintToleration", why);
        }
        match (self.obstacle(spec, &self.staying), self.obstacle(spec, &self.all)) {
            (Some(why), _) => Admission::Rejected(why),
            (None, Some(_)) => Admission::Postponed,
            (None, None) => Admission::Admitted,
        }
    }

    /// The pod itself must not be among the admitted pods.
    pub(super) fn admit_resize(&self, wanted: &PodSpec) -> Result<(), ConditionDetail> {
        for (resource, amount) in wanted.requests().iter() {
            let capacity = self.allocatable.amount(resource);
            if amount > capacity {
                let sizes = format!("{resource}, requested: {amount}, capacity: {capacity}");
                let message = format!("Node didn't have enough capacity: {sizes}");
                return Err(ConditionDetail::new("Infeasible", message));
            }
        }
        self.obstacle(wanted, &self.all)
            .map_or(Ok(()), |why| Err(ConditionDetail::new(DEFERRED, why.message)))
    }

    fn obstacle(&self, pod: &PodSpec, others: &[&PodSpec]) -> Option<ConditionDetail> {
        let (mut used, mut has_port_taken) = (Resources::default(), false);
        for other in others {
            used.add(&footprint(other));
            has_port_taken |= other.host_ports().any(|b| pod.host_ports().any(|a| a.collides_with(b)));
        }
        let short = footprint(pod).iter().filter(|(_, amount)| *amount > 0).find_map(|(resource, amount)| {
            let (used, capacity) = (used.amount(resource), self.allocatable.amount(resource));
            let message = || format!("Node didn't have enough resource: {resource}, requested: {amount}, used: {used}, capacity: {capacity}");
            (used + amount > capacity).then(|| ConditionDetail::new(&format!("OutOf{resource}"), message()))
        });
        let ports = "Predicate NodePorts failed: node(s) didn't have free ports for the requested pod ports";
        has_port_taken.then(|| ConditionDetail::new("NodePorts", ports)).or(short)
    }
}
