//! What a namespace's ResourceQuotas leave for one workload's pods.

use std::cell::OnceCell;

use std::sync::Arc;

use holdfast_model::admission::limit_range::template_with_defaults;
use holdfast_model::admission::quota::{self, Counts};
use holdfast_model::vertical::SIZED;
use holdfast_model::{Amount, Kind, Map, Name, Pod, PodSpec, Quota, Resource, Store, Uid};

use super::Controller;

/// An entry of a ResourceQuota that a pod would not pass.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error("ResourceQuota {quota} has too little {entry}")]
pub struct QuotaExceeded {
    pub(crate) quota: Name,
    pub(crate) entry: Name,
}

/// The quotas of one namespace. Their use is added up when first needed.
pub(crate) struct Quotas<'a> {
    store: &'a Store,
    namespace: Name,
    usages: OnceCell<Vec<QuotaUsage>>,
}

/// The use of one ResourceQuota. Amounts are in the order of its `hard` list.
struct QuotaUsage {
    quota: Arc<Quota>,
    /// Includes missing replicas, because their controllers will create them again.
    total: Vec<Amount>,
    missing_pods: usize,
    by_controller: Map<Uid, ControllerUsage>,
}

/// One controller's part of a `QuotaUsage`.
#[derive(Clone)]
struct ControllerUsage {
    total: Vec<Amount>,
    /// Without the pods that are missing or terminating.
    active: Vec<Amount>,
    active_pods: usize,
}

impl QuotaUsage {
    fn new(store: &Store, quota: &Arc<Quota>) -> Self {
        let (namespace, total) = (quota.meta.namespace(), vec![0; quota.hard.len()]);
        let mut usage = Self { quota: quota.clone(), total, missing_pods: 0, by_controller: Map::default() };
        let mut pods_by_owner: Map<&Uid, usize> = Map::default();
        for pod in store.in_namespace::<Pod>(namespace) {
            if let Some(owner) = &pod.meta.owner
                && !pod.is_finished()
                && pod.release.is_none()
            {
                *pods_by_owner.entry(&owner.uid).or_default() += 1;
            }
            if quota::is_in_scope(quota, &pod.spec) {
                let controller = if pod.is_finished() { None } else { Controller::of(store, &pod.meta) };
                usage.add(controller, quota::usage(quota, &pod.spec, pod.is_finished()), pod.is_active());
            }
        }
        let workloads = store.workloads().filter(|workload| workload.meta.namespace() == namespace);
        for workload in workloads.filter(|workload| workload.kind() != Kind::Deployment) {
            let Some(wanted) = workload.wanted_replicas() else { continue };
            let missing = wanted.saturating_sub(pods_by_owner.get(&workload.meta.uid).copied().unwrap_or(0));
            let template = (missing > 0).then(|| template_with_defaults(store, workload));
            if let Some(spec) = template.filter(|spec| quota::is_in_scope(quota, spec)) {
                let amounts = quota::usage(quota, &spec, false).map(|amount| amount * missing as Amount);
                usage.add(Some(Controller::over(store, workload)), amounts, false);
                usage.missing_pods += missing;
            }
        }
        usage
    }

    fn add(&mut self, owner: Option<Controller<'_>>, amounts: impl Iterator<Item = Amount>, is_active: bool) {
        let unused = self.unused();
        let mut usage = owner.map(|owner| self.by_controller.entry(owner.uid.clone()).or_insert(unused));
        for (index, amount) in amounts.enumerate() {
            self.total[index] += amount;
            if let Some(usage) = &mut usage {
                usage.total[index] += amount;
                usage.active[index] += if is_active { amount } else { 0 };
            }
        }
        usage.into_iter().for_each(|usage| usage.active_pods += usize::from(is_active));
    }

    fn unused(&self) -> ControllerUsage {
        let zeros = vec![0; self.total.len()];
        ControllerUsage { total: zeros.clone(), active: zeros, active_pods: 0 }
    }

    fn cost_of(&self, spec: Option<&PodSpec>) -> Vec<Amount> {
        match spec.filter(|spec| quota::is_in_scope(&self.quota, spec)) {
            Some(spec) => quota::usage(&self.quota, spec, false).collect(),
            None => vec![0; self.total.len()],
        }
    }
}

impl<'a> Quotas<'a> {
    pub(crate) fn of(store: &'a Store, namespace: &Name) -> Self {
        Self { store, namespace: namespace.clone(), usages: OnceCell::new() }
    }

    fn all(&self) -> impl Iterator<Item = &'a Arc<Quota>> {
        self.store.in_namespace(&self.namespace)
    }

    fn usages(&self) -> &[QuotaUsage] {
        self.usages.get_or_init(|| self.all().map(|quota| QuotaUsage::new(self.store, quota)).collect())
    }

    /// Whether a pod of size `to` is admitted once `leaving` is gone. Against `from`, only what grows
    /// is checked, and must fit for every replica.
    pub(crate) fn check(
        &self,
        controller: Option<&Controller<'_>>,
        from: Option<&PodSpec>,
        to: &PodSpec,
        leaving: Option<&Pod>,
    ) -> Result<(), QuotaExceeded> {
        for all in self.usages().iter().filter(|usage| quota::is_in_scope(&usage.quota, to)) {
            let usage = controller.and_then(|controller| all.by_controller.get(controller.uid)).cloned();
            let usage = usage.unwrap_or_else(|| all.unused());
            let specs = [from, Some(to), leaving.map(|pod| &*pod.spec)];
            let [before, after, freed] = specs.map(|spec| all.cost_of(spec));
            let wanted = controller.and_then(Controller::replicas).unwrap_or(0).max(usage.active_pods);
            let replicas = from.map_or(0, |_| wanted as Amount);
            let surge = all.cost_of(from.and(controller).and_then(|owner| self.surge_pod(owner)).as_ref());
            for (index, (entry, hard)) in all.quota.hard.iter().enumerate() {
                let left = hard - (all.total[index] - usage.total[index]);
                // A rollout that the quota has room for keeps that room.
                let reserve =
                    if surge[index].saturating_mul(replicas + 1) <= left { surge[index] } else { 0 };
                let needed = (usage.active[index] - freed[index])
                    .saturating_add(after[index])
                    .max(after[index].saturating_mul(replicas).saturating_add(reserve));
                if after[index] > before[index] && needed > left {
                    return Err(QuotaExceeded { quota: all.quota.meta.name().clone(), entry: entry.clone() });
                }
            }
        }
        Ok(())
    }

    /// Fails if a quota obliges the pod to state a request or a limit that it leaves out.
    pub(crate) fn check_stated(&self, spec: &PodSpec) -> Result<(), String> {
        self.all().try_for_each(|quota| quota::check_stated(quota, spec))
    }

    /// Whether some quota bounds how much of the resource the pod may have.
    pub(crate) fn bound(&self, spec: &PodSpec, resource: &Resource) -> bool {
        self.bound_limits(spec, resource) || self.count(spec, &Counts::Requests(resource.clone()))
    }

    pub(crate) fn bound_limits(&self, spec: &PodSpec, resource: &Resource) -> bool {
        self.count(spec, &Counts::Limits(resource.clone()))
    }

    fn count(&self, spec: &PodSpec, counted: &Counts) -> bool {
        let counts_it = |(entry, _): &(Name, Amount)| quota::counts(entry) == *counted;
        self.all().any(|quota| quota.hard.iter().any(counts_it) && quota::is_in_scope(quota, spec))
    }

    /// By how much requests would have to fall, under each quota, for the missing replicas to be admitted.
    pub(crate) fn shortfalls(&self) -> Vec<(&Quota, Resource, Amount)> {
        let mut shortfalls = Vec::new();
        for usage in self.usages().iter().filter(|usage| usage.missing_pods > 0) {
            for ((entry, hard), total) in usage.quota.hard.iter().zip(&usage.total) {
                if let Counts::Requests(resource) = quota::counts(entry)
                    && SIZED.contains(&resource)
                    && total > hard
                {
                    shortfalls.push((&*usage.quota, resource, total - hard));
                }
            }
        }
        shortfalls
    }

    /// The template of a Deployment whose rollout cannot start without one more pod.
    fn surge_pod(&self, controller: &Controller<'_>) -> Option<PodSpec> {
        let workload = controller.workload?;
        (workload.max_unavailable()? == 0).then(|| template_with_defaults(self.store, workload))
    }
}
