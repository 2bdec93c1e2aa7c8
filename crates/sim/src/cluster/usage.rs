//! What containers use, as the scenario has it, and the metrics that tell of it.

use std::sync::Arc;
use std::time::Duration;

use holdfast_manifest::{Curve, Usage};
use holdfast_model::{
    Amount, Change, Container, Key, Kind, Map, Meta, Name, Object, Phase, Pod, PodSpec, Resource, Role,
    SIZED, Sample, Set, Time, Uid, Variant, Workload,
};

use super::resize::{applied, applied_limit};
use super::{Cluster, Task};
use crate::Footprint;

#[derive(Default)]
pub(super) struct Demands {
    /// By workload or pod.
    by_target: Map<(Kind, Key), Vec<Demand>>,
    /// By target with a total load, the ready pods that share it.
    sharers: Map<(Kind, Key), Set<Uid>>,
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
    scope: Scope,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    EachPod,
    AllReadyPods,
    /// The least that a pod uses for this long after its start.
    Startup(Duration),
}

impl Scope {
    fn startup(self) -> Option<Duration> {
        if let Self::Startup(lasts) = self { Some(lasts) } else { None }
    }
}

impl Demand {
    fn rows_until(&self, now: Time) -> usize {
        let elapsed = now.since(self.from);
        self.curve.partition_point(|(after, _)| *after <= elapsed)
    }

    fn amount_at(&self, now: Time) -> Option<Amount> {
        self.curve[..self.rows_until(now)].last().map(|(_, amount)| *amount)
    }

    fn last_row(&self, now: Time) -> Option<Time> {
        self.curve[..self.rows_until(now)].last().map(|(after, _)| self.from + *after)
    }

    fn next_row(&self, now: Time) -> Option<Time> {
        self.curve.get(self.rows_until(now)).map(|(after, _)| self.from + *after)
    }
}

impl Demands {
    pub(super) fn is_empty(&self) -> bool {
        self.by_target.is_empty()
    }
}

/// Tells what the containers of one pod want just now.
pub(super) struct Meter<'a> {
    now: Time,
    /// Each with the number of pods that share it, if it is a total.
    demands: Vec<(&'a Demand, usize)>,
    template: &'a PodSpec,
    pod: &'a Pod,
    /// `None` for a pod that was running at time 0, and is past its start-up.
    started: Option<Time>,
}

impl Meter<'_> {
    pub(super) fn without_startup(self) -> Self {
        Self { started: None, ..self }
    }

    /// `None` if the scenario says nothing of it.
    pub(super) fn read(&self, container: &Container, resource: &Resource) -> Option<Amount> {
        let applies = |demand: &Demand| {
            demand.resource == *resource
                && demand
                    .container
                    .as_ref()
                    .map_or(container.role == Role::Main, |own| *own == container.name)
        };
        let latest = |of_startup: bool| {
            let demands = self
                .demands
                .iter()
                .filter(|(own, _)| applies(own) && own.scope.startup().is_some() == of_startup);
            let &(demand, sharers) = demands.max_by_key(|(own, _)| own.step)?;
            let amount = demand.amount_at(self.now)?;
            let amount = match demand.scope {
                Scope::EachPod => amount,
                Scope::AllReadyPods if takes_load(self.pod) => amount / sharers.max(1) as Amount,
                Scope::AllReadyPods => 0,
                Scope::Startup(lasts) => (self.now < self.started? + lasts).then_some(amount)?,
            };
            Some(if demand.container.is_some() { amount } else { self.share(amount, container, resource) })
        };
        latest(false).max(latest(true))
    }

    fn next_end_of_startup(&self) -> Option<Time> {
        let ends = self.demands.iter().filter_map(|(own, _)| Some(self.started? + own.scope.startup()?));
        ends.filter(|end| self.now < *end).min()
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

fn takes_load(pod: &Pod) -> bool {
    pod.is_active() && pod.is_ready()
}

impl Cluster {
    pub(crate) fn set_usage(&mut self, kind: Kind, key: Key, usage: &Usage) {
        self.demands.steps_taken += 1;
        let (step, from, target) = (self.demands.steps_taken, self.now(), (kind, key.clone()));
        if usage.is_total {
            let ready = self
                .pods_under(kind, &key)
                .filter(|pod| takes_load(pod))
                .map(|pod| pod.uid().clone())
                .collect();
            self.demands.sharers.insert(target.clone(), ready);
        }
        let scope = if usage.is_total { Scope::AllReadyPods } else { Scope::EachPod };
        let startup = usage.startup.iter().map(|own| (Scope::Startup(own.lasts), &own.curves));
        let demands = self.demands.by_target.entry(target).or_default();
        for (scope, curves) in startup.chain([(scope, &usage.curves)]) {
            for (resource, curve) in curves.iter().cloned() {
                let new = Demand { step, from, container: usage.container.clone(), resource, curve, scope };
                let subject = |own: &Demand| {
                    (own.resource.clone(), own.container.clone(), own.scope.startup().is_some())
                };
                demands.retain(|old| subject(old) != subject(&new));
                demands.push(new);
            }
        }
        self.tasks.add(from, Task::Usage(kind, key));
    }

    pub(super) fn notice_usage(&mut self, change: &Change) {
        // A lease tells that a node has gone silent, or is back.
        let matters = |kind: Kind| kind.is_workload() || matches!(kind, Kind::Pod | Kind::Node | Kind::Lease);
        self.demands.samples.take_if(|_| change.latest().is_some_and(|object| matters(object.kind())));
        let Some(Object::Pod(pod)) = change.latest().filter(|_| !self.demands.is_empty()) else { return };
        let is_sharer = change.after.is_some() && takes_load(pod);
        // The owners of a pod that is going may be gone already.
        let holders = self
            .demands
            .sharers
            .iter()
            .filter(|(_, pods)| pods.contains(pod.uid()))
            .map(|(own, _)| own.clone());
        for target in if is_sharer { self.targets_over(pod) } else { holders.collect() } {
            let Some(sharers) = self.demands.sharers.get_mut(&target) else { continue };
            let has_changed =
                if is_sharer { sharers.insert(pod.uid().clone()) } else { sharers.swap_remove(pod.uid()) };
            if has_changed {
                self.wake(Task::Shares(target.0, target.1));
            }
        }
        self.on_usage_of(pod);
    }

    /// The workloads that own an object, nearest first.
    pub(super) fn owner_keys(&self, meta: &Meta) -> Vec<(Kind, Key)> {
        let store = self.api.store();
        let owners = std::iter::successors(store.owner_of(meta), |own| store.owner_of(&own.meta)).take(2);
        owners.map(|own| (own.kind(), own.meta.key.clone())).collect()
    }

    fn targets_over(&self, pod: &Pod) -> Vec<(Kind, Key)> {
        let mut targets = self.owner_keys(&pod.meta);
        targets.push((Kind::Pod, pod.meta.key.clone()));
        targets
    }

    fn pods_under(&self, kind: Kind, key: &Key) -> impl Iterator<Item = &Arc<Pod>> {
        let target = self.api.store().object(kind, key);
        let children = move || target.into_iter().flat_map(|own| self.api.dependents(&own.meta().uid));
        let grandchildren = children().flat_map(|own| self.api.dependents(&own.meta().uid));
        target.into_iter().chain(children()).chain(grandchildren).filter_map(Pod::within)
    }

    /// When the scenario last changed what the workload's pods use.
    pub(crate) fn load_changed_at(&self, workload: &Workload) -> Time {
        let own = (workload.kind(), workload.meta.key.clone());
        let is_part = |(kind, key): &(Kind, Key)| {
            let part = self.api.store().object(*kind, key);
            part.is_some_and(|part| self.owner_keys(part.meta()).contains(&own))
        };
        let demands = self.demands.by_target.iter().filter(|(target, _)| **target == own || is_part(target));
        demands.flat_map(|(_, own)| own).filter_map(|own| own.last_row(self.now())).max().unwrap_or_default()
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
        self.demands.last_change = now;
        self.spread_usage(kind, key);
        next
    }

    /// Tells all who go by it that each pod of a target may use something else now.
    pub(super) fn spread_usage(&mut self, kind: Kind, key: &Key) -> Option<Time> {
        self.demands.samples = None;
        let has_limit = |pod: &Pod| {
            pod.spec.lasting_containers().any(|own| applied_limit(pod, own, &Resource::Memory).is_some())
        };
        for pod in self.pods_under(kind, key).cloned().collect::<Vec<_>>() {
            if has_limit(&pod) {
                self.wake(Task::Kubelet(pod.meta.key.clone()));
            }
            self.on_usage_of(&pod);
        }
        None
    }

    fn on_usage_of(&mut self, pod: &Pod) {
        self.wake_horizontals_over(&pod.meta);
        pod.node.iter().for_each(|node| self.wake_overload(node));
        if let Some(end) = self.meter(pod).and_then(|meter| meter.next_end_of_startup()) {
            self.tasks.add(end, Task::Startup(pod.meta.key.clone()));
        }
    }

    /// `None` if the scenario says nothing of the pod.
    pub(super) fn meter<'a>(&'a self, pod: &'a Pod) -> Option<Meter<'a>> {
        if self.demands.is_empty() {
            return None;
        }
        let mut demands = Vec::new();
        for target in self.targets_over(pod) {
            let sharers = self.demands.sharers.get(&target).map_or(0, Set::len);
            demands
                .extend(self.demands.by_target.get(&target).into_iter().flatten().map(|own| (own, sharers)));
        }
        let template = self.api.store().owner_of(&pod.meta).map_or(&pod.spec, |owner| &owner.template.spec);
        let started = self.kubelets.start_of(pod);
        (!demands.is_empty()).then_some(Meter { now: self.now(), demands, template, pod, started })
    }

    /// Whether it runs on a node that can be reached.
    pub(super) fn is_measured(&self, pod: &Pod) -> bool {
        let is_reachable = |node: &Name| !self.kubelets.silent.contains(node) && self.node(node).is_some();
        pod.status.phase == Phase::Running && pod.node.as_ref().is_some_and(is_reachable)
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
        let mut samples = Vec::new();
        for pod in self.api.store().all::<Pod>().filter(|pod| self.is_measured(pod)) {
            let Some(meter) = self.meter(pod) else { continue };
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
