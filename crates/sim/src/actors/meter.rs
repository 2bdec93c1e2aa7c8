//! What the containers of one pod want, given the demands that cover it.

use std::rc::Rc;

use holdfast_model::{Amount, Container, ContainerRole, Kind, Meta, Pod, PodSpec, Resource, Time};

use super::Context;
use super::demands::{Demand, Scope, takes_load};
use super::runtime::applied_limit;

/// Each with its amount just now.
type Demands<'a> = Rc<[(&'a Demand, Option<Amount>)]>;

/// Makes meters, cheaply for each pod that has the same owner as the last.
pub(super) struct Meters<'a> {
    cx: &'a Context,
    last: Option<Inherited<'a>>,
}

/// What a pod has from its owners.
struct Inherited<'a> {
    pod: &'a Meta,
    demands: Demands<'a>,
    template: Option<&'a PodSpec>,
}

impl<'a> Meters<'a> {
    pub(super) fn new(cx: &'a Context) -> Self {
        Self { cx, last: None }
    }

    /// `None` if the scenario says nothing of the pod.
    pub(super) fn of(&mut self, pod: &'a Pod) -> Option<Meter<'a>> {
        let (cx, now, meta) = (self.cx, self.cx.now(), &pod.meta);
        if cx.demands.is_empty() {
            return None;
        }
        self.last.take_if(|last| last.pod.owner != meta.owner || last.pod.namespace() != meta.namespace());
        let inherited = self.last.get_or_insert_with(|| Inherited {
            pod: meta,
            demands: cx.owner_keys(meta).iter().flat_map(|owner| cx.demands.on(owner, now)).collect(),
            template: cx.api.store().owner_of(meta).map(|owner| &*owner.template.spec),
        });
        let mut demands = inherited.demands.clone();
        if cx.demands.names_pods {
            let of_pod = cx.demands.on(&(Kind::Pod, meta.key.clone()), now);
            demands = demands.iter().copied().chain(of_pod).collect();
        }
        let has_startup = demands.iter().any(|(demand, _)| demand.scope.startup().is_some());
        let started = if has_startup { cx.runtime.start_of(pod) } else { None };
        let template = inherited.template.unwrap_or(&pod.spec);
        (!demands.is_empty()).then_some(Meter {
            now,
            demands,
            template,
            pod,
            started,
            takes_load: takes_load(pod),
        })
    }
}

/// Tells what the containers of one pod want just now.
pub(super) struct Meter<'a> {
    now: Time,
    demands: Demands<'a>,
    template: &'a PodSpec,
    pod: &'a Pod,
    /// `None` for a pod that was running at time 0, and is past its start-up.
    started: Option<Time>,
    /// Whether it has a share of a total load.
    takes_load: bool,
}

impl Meter<'_> {
    pub(super) fn without_startup(self) -> Self {
        Self { started: None, ..self }
    }

    /// What is left however many pods share the load.
    pub(super) fn without_shared_load(self) -> Self {
        Self { takes_load: false, ..self }
    }

    /// `None` if the scenario says nothing of it.
    pub(super) fn read(&self, container: &Container, resource: &Resource) -> Option<Amount> {
        let applies = |demand: &Demand| {
            let is_main = container.role == ContainerRole::Main;
            demand.resource == *resource
                && demand.container.as_ref().map_or(is_main, |name| *name == container.name)
        };
        let latest = |of_startup: bool| {
            let applying = self.demands.iter().filter(|(demand, _)| applies(demand));
            let demands = applying.filter(|(demand, _)| demand.scope.startup().is_some() == of_startup);
            let &(demand, amount) = demands.max_by_key(|(demand, _)| demand.step)?;
            let amount = amount?;
            let amount = match demand.scope {
                Scope::EachPod => amount,
                Scope::AllReadyPods if self.takes_load => amount,
                Scope::AllReadyPods => 0,
                Scope::Startup(lasts) => (self.now < self.started? + lasts).then_some(amount)?,
            };
            let is_all_its_own = demand.container.is_some() || self.pod.spec.containers.len() == 1;
            Some(if is_all_its_own { amount } else { self.share(amount, container, resource) })
        };
        latest(false).max(self.started.and_then(|_| latest(true)))
    }

    /// What it wants, as far as its limit allows.
    pub(super) fn used(&self, container: &Container, resource: &Resource) -> Option<Amount> {
        let limit = applied_limit(self.pod, container, resource).unwrap_or(Amount::MAX);
        Some(self.read(container, resource)?.min(limit))
    }

    pub(super) fn next_end_of_startup(&self) -> Option<Time> {
        let ends =
            self.demands.iter().filter_map(|(demand, _)| Some(self.started? + demand.scope.startup()?));
        ends.filter(|end| self.now < *end).min()
    }

    /// By the template's requests, so that a resize moves no load between containers.
    fn share(&self, amount: Amount, container: &Container, resource: &Resource) -> Amount {
        let mains = || self.pod.spec.containers.iter().filter(|spec| spec.role == ContainerRole::Main);
        let weight = |container: &Container| {
            let written = self.template.containers.iter().find(|spec| spec.name == container.name);
            written.map_or(0, |spec| spec.resources.requests.amount(resource))
        };
        match mains().map(weight).sum() {
            0 => amount / mains().count().max(1) as Amount,
            total => amount * weight(container) / total,
        }
    }
}

impl Context {
    /// `None` if the scenario says nothing of the pod.
    pub(super) fn meter<'a>(&'a self, pod: &'a Pod) -> Option<Meter<'a>> {
        Meters::new(self).of(pod)
    }
}
