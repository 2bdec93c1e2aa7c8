//! What containers use, as the scenario has it, and the metrics that tell of it.

use std::sync::Arc;

use holdfast_manifest::{Curve, Usage};
use holdfast_model::{
    Amount, Change, Container, Key, Kind, Map, Name, Phase, Pod, PodSpec, Resource, Role, SIZED, Sample,
    Time, Variant,
};

use super::resize::{applied, applied_limit};
use super::{Cluster, Task};
use crate::Footprint;

#[derive(Default)]
pub(super) struct Demands {
    /// By workload or pod.
    by_target: Map<(Kind, Key), Vec<Demand>>,
    steps_taken: usize,
    last_change: Time,
    /// The last reading, until something happens that could change it.
    samples: Option<Vec<Sample>>,
}

/// What one step says of one resource.
struct Demand {
    /// Where several apply, the latest step counts.
    step: usize,
    from: Time,
    container: Option<Name>,
    resource: Resource,
    curve: Curve,
}

impl Demand {
    fn rows_until(&self, now: Time) -> usize {
        let elapsed = now.since(self.from);
        self.curve.partition_point(|(after, _)| *after <= elapsed)
    }

    fn amount_at(&self, now: Time) -> Option<Amount> {
        self.curve[..self.rows_until(now)].last().map(|(_, amount)| *amount)
    }

    fn next_row(&self, now: Time) -> Option<Time> {
        self.curve.get(self.rows_until(now)).map(|(after, _)| self.from + *after)
    }
}

impl Demands {
    pub(super) fn notice(&mut self, change: &Change) {
        // A lease tells that a node has gone silent, or is back.
        let matters = |kind: Kind| kind.is_workload() || matches!(kind, Kind::Pod | Kind::Node | Kind::Lease);
        self.samples.take_if(|_| change.latest().is_some_and(|object| matters(object.kind())));
    }
}

/// Tells what the containers of one pod want just now.
pub(super) struct Meter<'a> {
    now: Time,
    demands: Vec<&'a Demand>,
    template: &'a PodSpec,
    pod: &'a Pod,
}

impl Meter<'_> {
    /// `None` if the scenario says nothing of it.
    pub(super) fn read(&self, container: &Container, resource: &Resource) -> Option<Amount> {
        let applies = |demand: &&&Demand| {
            demand.resource == *resource
                && demand
                    .container
                    .as_ref()
                    .map_or(container.role == Role::Main, |own| *own == container.name)
        };
        let demand = self.demands.iter().filter(applies).max_by_key(|demand| demand.step)?;
        let amount = demand.amount_at(self.now)?;
        Some(if demand.container.is_some() { amount } else { self.share(amount, container, resource) })
    }

    /// By the template's requests, so that a resize moves no load between containers.
    fn share(&self, amount: Amount, container: &Container, resource: &Resource) -> Amount {
        let mains = || self.pod.spec.containers.iter().filter(|own| own.role == Role::Main);
        let weight = |container: &Container| {
            let written = self.template.containers.iter().find(|own| own.name == container.name);
            written.map_or(0, |own| own.resources.requests.amount(resource))
        };
        match mains().map(weight).sum() {
            0 => amount / mains().count().max(1) as Amount,
            total => amount * weight(container) / total,
        }
    }
}

impl Cluster {
    pub(crate) fn set_usage(&mut self, kind: Kind, key: Key, Usage { container, curves }: &Usage) {
        self.demands.steps_taken += 1;
        let (step, from) = (self.demands.steps_taken, self.now());
        let demands = self.demands.by_target.entry((kind, key.clone())).or_default();
        for (resource, curve) in curves.iter().cloned() {
            demands.retain(|old| (&old.resource, &old.container) != (&resource, container));
            demands.push(Demand { step, from, container: container.clone(), resource, curve });
        }
        self.tasks.add(from, Task::Usage(kind, key));
    }

    pub(crate) fn last_usage_change(&self) -> Time {
        self.demands.last_change
    }

    /// The usage of a target has changed. Returns when it next does.
    pub(super) fn follow_usage(&mut self, kind: Kind, key: &Key) -> Option<Time> {
        let now = self.now();
        let next = self
            .demands
            .by_target
            .get(&(kind, key.clone()))?
            .iter()
            .filter_map(|own| own.next_row(now))
            .min();
        (self.demands.samples, self.demands.last_change) = (None, now);

        let target = self.api.store().object(kind, key);
        let children = || target.into_iter().flat_map(|own| self.api.dependents(&own.meta().uid));
        let grandchildren = children().flat_map(|own| self.api.dependents(&own.meta().uid));
        let pods = target.into_iter().chain(children()).chain(grandchildren).filter_map(Pod::within);
        let has_limit = |pod: &&Arc<Pod>| {
            pod.spec.lasting_containers().any(|own| applied_limit(pod, own, &Resource::Memory).is_some())
        };
        self.wake_all(pods.filter(has_limit).map(|pod| Task::Kubelet(pod.meta.key.clone())).collect());
        next
    }

    /// `None` if the scenario says nothing of the pod.
    pub(super) fn meter<'a>(&'a self, pod: &'a Pod) -> Option<Meter<'a>> {
        if self.demands.by_target.is_empty() {
            return None;
        }
        let store = self.api.store();
        let owner = store.owner_of(&pod.meta);
        let owners = owner.into_iter().chain(owner.and_then(|own| store.owner_of(&own.meta)));
        let targets =
            owners.map(|own| (own.kind(), own.meta.key.clone())).chain([(Kind::Pod, pod.meta.key.clone())]);
        let demands: Vec<&Demand> =
            targets.filter_map(|target| self.demands.by_target.get(&target)).flatten().collect();
        let template = owner.map_or(&pod.spec, |owner| &owner.template.spec);
        (!demands.is_empty()).then_some(Meter { now: self.now(), demands, template, pod })
    }

    /// One for each running container that has a usage, on a node that can be reached.
    pub(crate) fn samples(&mut self, at: Time) -> Vec<Sample> {
        let mut samples = self.demands.samples.take().unwrap_or_else(|| self.measure());
        samples.iter_mut().for_each(|sample| sample.at = at);
        self.demands.samples.insert(samples).clone()
    }

    /// What the containers that have samples request and use, in the order of `SIZED`.
    pub(crate) fn footprint(&self) -> [Footprint; 2] {
        let mut footprint = [Footprint::default(); 2];
        if self.demands.by_target.is_empty() {
            return footprint;
        }
        for Sample { pod, container, cpu, memory, .. } in self.measure() {
            let Some(pod) = self.api.store().get::<Pod>(&pod) else { continue };
            let container = pod.spec.containers.iter().find(|own| own.name == container);
            for ((own, resource), used) in footprint.iter_mut().zip(SIZED).zip([cpu, memory]) {
                own.requested +=
                    container.map_or(0, |container| applied(pod, container).requests.amount(&resource));
                own.used += used;
            }
        }
        footprint
    }

    fn measure(&self) -> Vec<Sample> {
        let is_reachable = |node: &Name| !self.kubelets.silent.contains(node) && self.node(node).is_some();
        let mut samples = Vec::new();
        for pod in self.api.store().all::<Pod>().filter(|pod| pod.status.phase == Phase::Running) {
            let Some(meter) = self.meter(pod).filter(|_| pod.node.as_ref().is_some_and(is_reachable)) else {
                continue;
            };
            for container in pod.spec.lasting_containers().filter(|own| !self.is_down(pod, own)) {
                let [cpu, memory] = SIZED.map(|resource| {
                    let limit = applied_limit(pod, container, &resource).unwrap_or(Amount::MAX);
                    meter.read(container, &resource).map(|wanted| wanted.min(limit))
                });
                samples.extend(cpu.or(memory).map(|_| Sample {
                    pod: pod.meta.key.clone(),
                    container: container.name.clone(),
                    at: self.now(),
                    cpu: cpu.unwrap_or(0),
                    memory: memory.unwrap_or(0),
                }));
            }
        }
        samples
    }
}
