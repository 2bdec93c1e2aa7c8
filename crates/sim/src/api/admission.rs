//! What the API server does to a new pod, in its order: defaults, mutation, then checks.

use std::sync::Arc;

use holdfast_model::admission::{label_keys, limit_range, priority, runtime_class};
use holdfast_model::{
    ContainerRole, Effect, Key, Meta, Pod, PodSpec, PriorityClass, Resource, ResourceRequirements, Resources,
    Toleration, well_known,
};

use super::{Api, Refusal};

pub(super) fn system_priority_classes() -> [PriorityClass; 2] {
    let class = |name: &str, value| PriorityClass {
        meta: Meta::named(Key::global(name)),
        value,
        is_default: false,
        may_preempt: true,
    };
    let cluster_critical = class("system-cluster-critical", well_known::SYSTEM_CRITICAL_PRIORITY);
    [cluster_critical, class("system-node-critical", 2_000_001_000)]
}

impl Api {
    /// Returns whether an autoscaler set the pod's size.
    pub(crate) fn admit(&mut self, pod: &mut Pod) -> Result<bool, Refusal> {
        let mut spec = PodSpec::clone(&pod.spec);
        let namespace = &pod.meta.namespace().clone();
        spec.request_what_is_limited();
        default_pod_level_requests(&mut spec);
        limit_range::apply_defaults(&self.store, namespace, &mut spec);
        let is_sized = self.call_sizing_webhook(pod, &mut spec);
        // Defaults are applied again after mutation.
        default_pod_level_requests(&mut spec);
        priority::resolve(&self.store, &mut spec).map_err(Refusal)?;
        self.add_default_tolerations(&mut spec);
        runtime_class::apply(&self.store, &mut spec);
        label_keys::merge(&mut spec, &pod.meta.labels);
        check_requests(&spec)?;
        limit_range::check(&self.store, namespace, &spec).map_err(Refusal)?;
        self.quotas.check(&self.store, namespace, &spec).map_err(Refusal)?;
        if *self.last_admitted != spec {
            self.last_admitted = Arc::new(spec);
        }
        pod.spec = self.last_admitted.clone();
        Ok(is_sized)
    }

    fn add_default_tolerations(&self, spec: &mut PodSpec) {
        for (key, seconds) in [
            (well_known::NOT_READY, self.settings.default_not_ready_toleration_seconds),
            (well_known::UNREACHABLE, self.settings.default_unreachable_toleration_seconds),
        ] {
            if !spec.tolerations.iter().any(|toleration| toleration.concerns(key, Effect::NoExecute)) {
                spec.tolerations.push(Toleration::exists(key, Effect::NoExecute, Some(seconds.into())));
            }
        }
    }
}

/// A pod with limits of its own requests what its containers do, or else those limits.
fn default_pod_level_requests(spec: &mut PodSpec) {
    if !spec.pod_level.limits.is_empty() {
        let containers = spec.peak(|container| container.resources.requests.clone());
        let is_shared = |resource: &Resource| resource.can_be_pod_level() && !resource.is_huge_pages();
        spec.pod_level.requests.fill_from(&only(&containers, is_shared));
        spec.pod_level.requests.fill_from(&spec.pod_level.limits);
    }
}

/// The part of a list that is about some resources.
pub(super) fn only(list: &Resources, is_kept: impl Fn(&Resource) -> bool) -> Resources {
    let kept = list.iter().filter(|(resource, _)| is_kept(resource));
    kept.map(|(resource, amount)| (resource.clone(), amount)).collect()
}

pub(crate) fn check_requests(spec: &PodSpec) -> Result<(), Refusal> {
    let check = |whose: &str, less: &Resources, more: &Resources, bound: &str| {
        for (resource, request) in less.iter() {
            if let Some(limit) = more.get(resource).filter(|limit| request > *limit) {
                let (request, limit) = (resource.format(request), resource.format(limit));
                let why = format!(
                    "{whose} asks for {request} of {resource}, which is more than {bound} of {limit}"
                );
                return Err(Refusal(why));
            }
        }
        Ok(())
    };
    for container in &spec.containers {
        let ResourceRequirements { requests, limits } = &container.resources;
        check(&format!("container {}", container.name), requests, limits, "its limit")?;
        if container.role == ContainerRole::Main {
            let whose = format!("the limit of container {}", container.name);
            check(&whose, limits, &spec.pod_level.limits, "the pod-level limit")?;
        }
    }
    check("the pod", &spec.pod_level.requests, &spec.pod_level.limits, "its limit")?;
    let containers = spec.peak(|container| container.resources.requests.clone());
    check("the sum of its containers", &containers, &spec.pod_level.requests, "the pod-level request")
}
