//! What the API server does to a new pod, in its order: defaults, mutation, then checks.

use std::sync::Arc;

use holdfast_model::admission::limit_range;
use holdfast_model::{
    Effect, Key, Labels, Meta, Pod, PodSpec, PriorityClass, Requirements, Resources, Role, RuntimeClass,
    Test, Toleration, own_values, well_known,
};

use super::{Api, Refusal};

pub(super) fn system_priority_classes() -> [PriorityClass; 2] {
    [
        ("system-cluster-critical", well_known::SYSTEM_CRITICAL_PRIORITY),
        ("system-node-critical", 2_000_001_000),
    ]
    .map(|(name, value)| PriorityClass {
        meta: Meta::named(Key::global(name)),
        value,
        is_default: false,
        may_preempt: true,
    })
}

impl Api {
    /// Returns whether an autoscaler set the pod's size.
    pub(crate) fn admit(&mut self, pod: &mut Pod) -> Result<bool, Refusal> {
        let mut spec = PodSpec::clone(&pod.spec);
        let namespace = pod.meta.namespace();
        spec.request_what_is_limited();
        default_pod_level_requests(&mut spec);
        limit_range::apply_defaults(&self.store, namespace, &mut spec);
        let is_sized = self.call_sizing_webhook(pod, &mut spec);
        // Defaults are applied again after mutation.
        default_pod_level_requests(&mut spec);
        self.set_priority(&mut spec)?;
        self.add_default_tolerations(&mut spec);
        self.apply_runtime_class(&mut spec);
        merge_label_keys(&mut spec, &pod.meta.labels);
        check_requests(&spec)?;
        limit_range::check(&self.store, namespace, &spec).map_err(Refusal)?;
        self.quotas.check(&self.store, namespace, &spec).map_err(Refusal)?;
        if *self.last_admitted != spec {
            self.last_admitted = Arc::new(spec);
        }
        pod.spec = self.last_admitted.clone();
        Ok(is_sized)
    }

    fn set_priority(&self, spec: &mut PodSpec) -> Result<(), Refusal> {
        let class = match &spec.priority_class {
            Some(name) => Some(
                (self.store.named::<PriorityClass>(name))
                    .ok_or_else(|| Refusal(format!("no PriorityClass with name {name} was found")))?,
            ),
            None => self
                .store
                .all::<PriorityClass>()
                .filter(|class| class.is_default)
                .min_by_key(|class| class.value),
        };
        let (priority, may_preempt) = class.map_or((0, true), |class| (class.value, class.may_preempt));
        if let Some(written) = spec.priority.filter(|written| *written != priority) {
            return Err(Refusal(format!(
                "spec.priority is {written}, but its PriorityClass gives {priority}; set priorityClassName only"
            )));
        }
        if spec.may_preempt.is_some_and(|written| written != may_preempt) {
            return Err(Refusal(
                "spec.preemptionPolicy differs from that of its PriorityClass; set it on the class only"
                    .to_owned(),
            ));
        }
        spec.priority_class = class.map(|class| class.meta.name().clone());
        (spec.priority, spec.may_preempt) = (Some(priority), Some(may_preempt));
        Ok(())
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

    /// A class that the input lacks is taken to add nothing.
    fn apply_runtime_class(&self, spec: &mut PodSpec) {
        let Some(class) = spec.runtime_class.as_ref().and_then(|name| self.store.named::<RuntimeClass>(name))
        else {
            return;
        };
        spec.overhead = class.overhead.clone();
        spec.node_rules.selector = spec.node_rules.selector.merged(&class.node_selector);
        let all = [std::mem::take(&mut spec.tolerations), class.tolerations.clone()].concat();
        for (index, toleration) in all.iter().enumerate() {
            let later = all[index + 1..].iter().filter(|later| *later != toleration);
            if !spec.tolerations.iter().chain(later).any(|other| covers(other, toleration)) {
                spec.tolerations.push(toleration.clone());
            }
        }
    }
}

/// Whether `wide` tolerates all that `narrow` does, for at least as long.
fn covers(wide: &Toleration, narrow: &Toleration) -> bool {
    (wide.key.is_empty() || wide.key == narrow.key)
        && (wide.effect.is_none() || wide.effect == narrow.effect)
        && (wide.value.is_none() || wide.value == narrow.value)
        && wide.seconds.is_none_or(|seconds| narrow.seconds.is_some_and(|own| own <= seconds))
}

/// A pod with limits of its own requests what its containers do, or else those limits.
fn default_pod_level_requests(spec: &mut PodSpec) {
    if !spec.pod_level.limits.is_empty() {
        let containers = spec.peak(|container| container.resources.requests.clone());
        let shared = containers
            .iter()
            .filter(|(resource, _)| resource.can_be_pod_level() && !resource.is_huge_pages());
        spec.pod_level
            .requests
            .fill_from(&shared.map(|(resource, amount)| (resource.clone(), amount)).collect());
        spec.pod_level.requests.fill_from(&spec.pod_level.limits);
    }
}

fn merge_label_keys(spec: &mut PodSpec, labels: &Labels) {
    for term in spec.affinity.terms_mut().chain(spec.anti_affinity.terms_mut()) {
        let same = own_values(labels, &term.match_label_keys, Test::In);
        term.selector =
            term.selector.and(same.chain(own_values(labels, &term.mismatch_label_keys, Test::NotIn)));
    }
    for spread in &mut spec.spread {
        spread.selector = spread.selector.and(own_values(labels, &spread.match_label_keys, Test::In));
    }
}

pub(crate) fn check_requests(spec: &PodSpec) -> Result<(), Refusal> {
    let check = |whose: &str, less: &Resources, more: &Resources, bound: &str| {
        for (resource, request) in less.iter() {
            if let Some(limit) = more.get(resource).filter(|limit| request > *limit) {
                let (request, limit) = (resource.format(request), resource.format(limit));
                return Err(Refusal(format!(
                    "{whose} asks for {request} of {resource}, which is more than {bound} of {limit}"
                )));
            }
        }
        Ok(())
    };
    for container in &spec.containers {
        let Requirements { requests, limits } = &container.resources;
        check(&format!("container {}", container.name), requests, limits, "its limit")?;
        if container.role == Role::Main {
            check(
                &format!("the limit of container {}", container.name),
                limits,
                &spec.pod_level.limits,
                "the pod-level limit",
            )?;
        }
    }
    check("the pod", &spec.pod_level.requests, &spec.pod_level.limits, "its limit")?;
    let containers = spec.peak(|container| container.resources.requests.clone());
    check("the sum of its containers", &containers, &spec.pod_level.requests, "the pod-level request")
}
