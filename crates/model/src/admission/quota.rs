//! The ResourceQuota admission plugin, for what pods use.

use super::AdmissionResult;
use crate::{
    Amount, Change, Key, Map, Name, Pod, PodAffinityTerm, PodSpec, QosClass, Quota, QuotaScope, Resource,
    Store,
};

/// The usage of each ResourceQuota, in the order of its `hard` list.
#[derive(Clone, Default)]
pub struct Quotas(Map<Key, Vec<Amount>>);

/// What one entry of a quota counts.
#[derive(PartialEq, Eq)]
pub enum Counts {
    /// Finished pods too.
    Objects,
    Requests(Resource),
    Limits(Resource),
}

pub fn counts(name: &str) -> Counts {
    match (name.strip_prefix("limits."), name.strip_prefix("requests.")) {
        _ if name == "count/pods" => Counts::Objects,
        (Some(resource), _) => Counts::Limits(Resource::named(resource)),
        (_, resource) => Counts::Requests(Resource::named(resource.unwrap_or(name))),
    }
}

impl Quotas {
    pub fn follow(&mut self, store: &Store, change: &Change) {
        match change.of::<Quota>() {
            (_, Some(quota)) => {
                self.0.insert(quota.meta.key.clone(), vec![0; quota.hard.len()]);
                store.in_namespace::<Pod>(quota.meta.namespace()).for_each(|pod| self.charge(quota, pod, 1));
            }
            (Some(quota), None) => drop(self.0.swap_remove(&quota.meta.key)),
            (None, None) => {}
        }
        let (before, after) = change.of::<Pod>();
        for (pod, sign) in before.map(|pod| (pod, -1)).into_iter().chain(after.map(|pod| (pod, 1))) {
            store.in_namespace::<Quota>(pod.meta.namespace()).for_each(|quota| self.charge(quota, pod, sign));
        }
    }

    fn charge(&mut self, quota: &Quota, pod: &Pod, sign: Amount) {
        if let Some(used) = self.0.get_mut(&quota.meta.key)
            && is_in_scope(quota, &pod.spec)
        {
            let amounts = usage(quota, &pod.spec, pod.is_finished());
            used.iter_mut().zip(amounts).for_each(|(used, amount)| *used += sign * amount);
        }
    }

    pub fn check(&self, store: &Store, namespace: &Name, spec: &PodSpec) -> AdmissionResult {
        self.check_growth(store, namespace, None, spec)
    }

    /// For a pod that is counted already, with the spec `old`.
    pub fn check_resize(
        &self,
        store: &Store,
        namespace: &Name,
        old: &PodSpec,
        new: &PodSpec,
    ) -> AdmissionResult {
        self.check_growth(store, namespace, Some(old), new)
    }

    fn check_growth(
        &self,
        store: &Store,
        namespace: &str,
        old: Option<&PodSpec>,
        spec: &PodSpec,
    ) -> AdmissionResult {
        for quota in store.in_namespace::<Quota>(namespace).filter(|quota| is_in_scope(quota, spec)) {
            let name = quota.meta.name();
            check_stated(quota, spec)?;
            let used = self.0.get(&quota.meta.key).into_iter().flatten();
            let mut had = old.into_iter().flat_map(|old| usage(quota, old, false));
            let growth = usage(quota, spec, false).map(|wanted| wanted - had.next().unwrap_or(0));
            for (((entry, hard), used), wanted) in quota.hard.iter().zip(used).zip(growth) {
                if wanted > 0 && used + wanted > *hard {
                    let (Counts::Requests(resource) | Counts::Limits(resource)) = counts(entry) else {
                        return Err(format!("exceeded quota: {name}, limited: {entry}={hard}"));
                    };
                    let [wanted, hard] = [wanted, *hard].map(|amount| resource.format(amount));
                    return Err(format!(
                        "exceeded quota: {name}, requested: {entry}={wanted}, limited: {entry}={hard}"
                    ));
                }
            }
        }
        Ok(())
    }
}

/// What one pod uses of a quota, in the order of the quota's `hard` list.
pub fn usage(quota: &Quota, spec: &PodSpec, is_finished: bool) -> impl Iterator<Item = Amount> {
    let (requests, limits) = (spec.requests(), spec.limits());
    quota.hard.iter().map(move |(entry, _)| match counts(entry) {
        Counts::Objects => 1,
        _ if is_finished => 0,
        Counts::Requests(Resource::Pods) => 1,
        // An extended resource is counted only under `requests.`, and huge pages have no limits entry.
        Counts::Requests(resource) if resource.name().contains('/') && !entry.starts_with("requests.") => 0,
        Counts::Limits(Resource::Other(_)) => 0,
        Counts::Requests(resource) => requests.amount(&resource),
        Counts::Limits(resource) => limits.amount(&resource),
    })
}

/// A quota on CPU or memory obliges every container to state its own, unless the pod as a whole does.
pub fn check_stated(quota: &Quota, spec: &PodSpec) -> AdmissionResult {
    let refusal =
        |entry| format!("failed quota: {}: every container must specify {entry}", quota.meta.name());
    let unstated =
        quota.hard.iter().find(|(entry, _)| is_unspecified(entry, spec) && is_in_scope(quota, spec));
    unstated.map_or(Ok(()), |(entry, _)| Err(refusal(entry)))
}

fn is_unspecified(entry: &str, spec: &PodSpec) -> bool {
    let mut containers = spec.containers.iter().map(|container| &container.resources);
    spec.pod_level.requests.is_empty()
        && match counts(entry) {
            Counts::Requests(resource @ (Resource::Cpu | Resource::Memory)) => {
                containers.any(|container| container.requests.get(&resource).is_none())
            }
            Counts::Limits(resource @ (Resource::Cpu | Resource::Memory)) => {
                containers.any(|container| container.limits.get(&resource).is_none())
            }
            _ => false,
        }
}

pub fn is_in_scope(quota: &Quota, spec: &PodSpec) -> bool {
    let is_cross_namespace =
        |term: &PodAffinityTerm| !term.namespaces.is_empty() || term.namespace_selector.is_some();
    quota.scopes.iter().all(|scope| match scope {
        QuotaScope::Terminating(wanted) => spec.has_deadline == *wanted,
        QuotaScope::BestEffort(wanted) => (spec.qos_class() == QosClass::BestEffort) == *wanted,
        QuotaScope::PriorityClass(test) => test.passes(spec.priority_class.as_ref()),
        QuotaScope::CrossNamespaceAffinity => {
            spec.affinity.terms().chain(spec.anti_affinity.terms()).any(is_cross_namespace)
        }
        QuotaScope::NotPods => false,
    })
}
