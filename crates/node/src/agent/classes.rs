//! The cgroups of the three QoS classes. No pod waits for them.

use holdfast_model::{Amount, PodSpec, QosClass, Resource, Resources};

use super::calls::{Context, Lane};
use super::limits::{CLASSES, Cgroup, Limits};
use super::protocol::HostCall;

#[derive(Default)]
pub(super) struct Classes {
    lane: Lane<(usize, Limits)>,
    /// In the order of `CLASSES`.
    set: [Option<Limits>; 3],
}

impl Classes {
    pub(super) fn step<'a>(&mut self, context: &mut Context<'_>, pods: impl Iterator<Item = &'a PodSpec>) {
        if let Some(((index, limits), outcome)) = self.lane.receive(context) {
            self.set[index] = outcome.ok().map(|_| limits);
        }
        let burstable = pods.filter(|own| own.qos_class() == QosClass::Burstable);
        let millicores: Amount = burstable.map(|own| own.requests().amount(&Resource::Cpu)).sum();
        let wanted = [
            context.site.limits(),
            Limits::new(millicores, &Resources::NONE),
            Limits::new(0, &Resources::NONE),
        ];
        if let Some(index) = (0..CLASSES.len()).find(|own| self.set[*own] != Some(wanted[*own])) {
            self.lane.offer(
                context,
                (index, wanted[index]),
                HostCall::Shape(Cgroup::Class(CLASSES[index]), wanted[index]),
            );
        }
    }
}
