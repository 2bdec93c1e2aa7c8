//! How much a pod counts for, given its containers, sidecars, overhead and any resize under way.

use std::sync::Arc;

use crate::{Amount, Container, ContainerRole, Pod, PodSpec, ResizeStage, Resource, Resources};

/// What scoring assumes of a container that requests no CPU or no memory.
const SCORING_DEFAULTS: [(Resource, Amount); 2] = [(Resource::Cpu, 100), (Resource::Memory, 200 << 20)];

/// A pod's quality of service class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum QosClass {
    BestEffort,
    Burstable,
    Guaranteed,
}

impl Resource {
    /// Whether `spec.resources` can set it.
    pub fn can_be_pod_level(&self) -> bool {
        matches!(self, Self::Cpu | Self::Memory) || self.is_huge_pages()
    }
}

impl PodSpec {
    /// The most that the containers need at once: all lasting ones, or an init container beside the
    /// sidecars that started before it.
    pub fn peak(&self, need: impl Fn(&Container) -> Resources) -> Resources {
        let (mut lasting, mut peak) = (Resources::default(), Resources::default());
        for container in &self.containers {
            let mut amounts = need(container);
            if container.role == ContainerRole::Init {
                amounts.add(&lasting);
                peak.raise_to(&amounts);
            } else {
                lasting.add(&amounts);
            }
        }
        peak.raise_to(&lasting);
        peak
    }

    fn total_requests(&self, need: impl Fn(&Container) -> Resources) -> Resources {
        let mut total = overridden(self.peak(need), &self.pod_level.requests);
        total.add(&self.overhead);
        total
    }

    pub fn requests(&self) -> Resources {
        self.total_requests(|container| container.resources.requests.clone())
    }

    pub fn limits(&self) -> Resources {
        let containers = self.peak(|container| container.resources.limits.clone());
        let mut total = overridden(containers, &self.pod_level.limits);
        for (resource, overhead) in self.overhead.iter() {
            // Overhead raises a limit, but does not create one.
            if let Some(limit @ 1..) = total.get(resource) {
                total.set(resource, limit + overhead);
            }
        }
        total
    }

    pub fn qos_class(&self) -> QosClass {
        let has_pod_level = !(self.pod_level.requests.is_empty() && self.pod_level.limits.is_empty());
        let containers = if has_pod_level { &[][..] } else { &self.containers };
        let parts = containers
            .iter()
            .map(|container| &container.resources)
            .chain(has_pod_level.then_some(&self.pod_level));
        let mut pairs = parts.flat_map(|part| [part.of(&Resource::Cpu), part.of(&Resource::Memory)]);
        if pairs.clone().all(|pair| pair == (0, 0)) {
            QosClass::BestEffort
        } else if pairs.all(|(request, limit)| limit > 0 && request == limit) {
            QosClass::Guaranteed
        } else {
            QosClass::Burstable
        }
    }
}

fn overridden(mut total: Resources, pod_level: &Resources) -> Resources {
    for (resource, amount) in pod_level.iter().filter(|(resource, _)| resource.can_be_pod_level()) {
        total.set(resource, amount);
    }
    total
}

impl Pod {
    /// The room that the pod takes on a node, its one pod slot included.
    pub fn footprint(&self) -> Resources {
        let mut footprint = self.spec.total_requests(|container| self.container_footprint(container));
        footprint.set(&Resource::Pods, 1);
        footprint
    }

    /// Whether a later version of the pod has the same footprints on the same node. It can give a false negative.
    pub fn takes_the_same_room(&self, later: &Self) -> bool {
        Arc::ptr_eq(&self.spec, &later.spec)
            && self.occupied_node() == later.occupied_node()
            && (&self.status.granted, self.status.resize) == (&later.status.granted, later.status.resize)
    }

    /// The footprint for the least-allocated score, which gives default requests to containers that have none.
    pub fn scoring_footprint(&self) -> Resources {
        let mut defaults = Resources::from_iter(SCORING_DEFAULTS);
        if !self.spec.pod_level.requests.is_empty() {
            let requested = self.spec.requests();
            let is_unset = |(resource, _): &(Resource, Amount)| requested.get(resource).is_none();
            defaults = SCORING_DEFAULTS.into_iter().filter(is_unset).collect();
        }
        self.spec.total_requests(|container| {
            let mut footprint = self.container_footprint(container);
            footprint.fill_from(&defaults);
            footprint
        })
    }

    /// During a resize a container holds the larger of its old and new size, unless the kubelet has
    /// refused the new one for good.
    fn container_footprint(&self, container: &Container) -> Resources {
        let wanted = &container.resources.requests;
        let granted = self.status.granted.iter().find(|(name, _)| *name == container.name);
        match granted {
            Some((_, granted)) if container.role != ContainerRole::Init && self.node.is_some() => {
                let mut footprint = granted.clone();
                if self.status.resize.is_none_or(|resize| resize.stage != ResizeStage::Infeasible) {
                    footprint.raise_to(wanted);
                }
                footprint
            }
            _ => wanted.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Resize, ResourceRequirements, Time};

    fn cpu(millis: Amount) -> Resources {
        Resources::from_iter([(Resource::Cpu, millis)])
    }

    fn spec(containers: &[(ContainerRole, Amount)]) -> PodSpec {
        let container = |&(role, millis): &(ContainerRole, Amount)| Container {
            name: format!("{role:?}").into(),
            role,
            resources: ResourceRequirements { requests: cpu(millis), limits: Resources::default() },
            ..Container::default()
        };
        PodSpec { containers: containers.iter().map(container).collect(), ..PodSpec::default() }
    }

    #[test]
    fn an_init_container_runs_beside_earlier_sidecars_only() {
        assert_eq!(
            spec(&[(ContainerRole::Sidecar, 100), (ContainerRole::Init, 900), (ContainerRole::Main, 200)])
                .requests(),
            cpu(1000)
        );
        assert_eq!(
            spec(&[(ContainerRole::Init, 900), (ContainerRole::Sidecar, 100), (ContainerRole::Main, 200)])
                .requests(),
            cpu(900)
        );
        assert_eq!(
            spec(&[(ContainerRole::Init, 250), (ContainerRole::Sidecar, 100), (ContainerRole::Main, 200)])
                .requests(),
            cpu(300)
        );
    }

    #[test]
    fn pod_level_requests_replace_the_sum_and_overhead_comes_last() {
        let mut spec = spec(&[(ContainerRole::Main, 200)]);
        spec.pod_level.requests = cpu(500);
        spec.overhead = cpu(50);
        assert_eq!(spec.requests(), cpu(550));
    }

    #[test]
    fn a_resize_holds_the_larger_size_unless_it_is_infeasible() {
        let footprint = |wanted, granted, is_infeasible: bool| {
            let mut pod = Pod {
                spec: spec(&[(ContainerRole::Main, wanted)]).into(),
                node: Some("n".into()),
                ..Pod::default()
            };
            pod.status.granted = vec![("Main".into(), cpu(granted))];
            pod.status.resize =
                is_infeasible.then_some(Resize { stage: ResizeStage::Infeasible, since: Time::default() });
            pod.footprint().amount(&Resource::Cpu)
        };
        assert_eq!(
            [footprint(100, 500, false), footprint(900, 500, false), footprint(900, 500, true)],
            [500, 900, 500]
        );
    }
}
