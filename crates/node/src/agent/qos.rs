//! The cgroups of the three QoS classes. No pod waits for them.

use holdfast_model::{Amount, PodSpec, QosClass, Resource, Resources};

use super::context::{CallSlot, Context};
use super::limits::{CLASSES, Cgroup, Limits};
use super::protocol::HostCall;

/// Keeps the cgroup of each QoS class at the limits that its pods call for.
#[derive(Default)]
pub(super) struct QosManager {
    slot: CallSlot<(usize, Limits)>,
    /// In the order of `CLASSES`.
    set: [Option<Limits>; 3],
}

impl QosManager {
    pub(super) fn step<'a>(&mut self, context: &mut Context<'_>, pods: impl Iterator<Item = &'a PodSpec>) {
        if let Some(((index, limits), outcome)) = self.slot.receive(context) {
            self.set[index] = outcome.ok().map(|_| limits);
        }
        let burstable = pods.filter(|pod| pod.qos_class() == QosClass::Burstable);
        let millicores: Amount = burstable.map(|pod| pod.requests().amount(&Resource::Cpu)).sum();
        let unlimited = |millicores| Limits::new(millicores, &Resources::NONE);
        let wanted = [context.node.limits(), unlimited(millicores), unlimited(0)];
        if let Some(index) = (0..CLASSES.len()).find(|index| self.set[*index] != Some(wanted[*index])) {
            let call = HostCall::EnsureCgroup(Cgroup::Class(CLASSES[index]), wanted[index]);
            self.slot.offer(context, (index, wanted[index]), call);
        }
    }
}
