//! What webhooks have added to a workload's pods. No input has the webhooks, so a living pod is compared with its template.

use std::sync::Arc;

use holdfast_model::admission::limit_range::template_with_defaults;
use holdfast_model::{
    Container, ContainerRole, Kind, Labels, Map, Name, Pod, PodSpec, ResourceRequirements, Store, Uid,
    Workload, well_known,
};

use crate::api::Api;

/// What a pod has beyond its template, and what its successors will get too.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Injection {
    added: PodSpec,
    labels: Labels,
    /// By container, the size in the template and the size that it was given.
    sizes: Vec<(Name, ResourceRequirements, ResourceRequirements)>,
}

impl Injection {
    fn between(store: &Store, owner: &Workload, pod: &Pod) -> Self {
        let (written, living) = (&*owner.template.spec, &*pod.spec);
        let mut added = PodSpec::default();
        let is_injected = |container: &&Container| written.container(&container.name).is_none();
        added.containers.extend(living.containers.iter().filter(is_injected).cloned());
        let selector = living.node_rules.selector.iter();
        added.node_rules.selector =
            selector.filter(|(key, _)| written.node_rules.selector.get(key).is_none()).cloned().collect();
        if living.scheduler != written.scheduler && written.scheduler == well_known::DEFAULT_SCHEDULER {
            added.scheduler = living.scheduler.clone();
        }
        if written.runtime_class.is_none() && living.runtime_class.is_some() {
            (added.runtime_class, added.overhead) = (living.runtime_class.clone(), living.overhead.clone());
        }
        added.priority_class = living.priority_class.clone().filter(|_| written.priority_class.is_none());
        // A DaemonSet's controller writes these itself.
        if owner.kind() != Kind::DaemonSet {
            // The API server adds the default tolerations, by settings that a question may change.
            let is_default = |key: &str| [well_known::NOT_READY, well_known::UNREACHABLE].contains(&key);
            let tolerations = living.tolerations.iter().filter(|toleration| !is_default(&toleration.key));
            added
                .tolerations
                .extend(tolerations.filter(|toleration| !written.tolerations.contains(toleration)).cloned());
            if written.node_rules.affinity.is_none() {
                added.node_rules.affinity = living.node_rules.affinity.clone();
            }
            if written.spread.is_empty() {
                added.spread = living.spread.clone();
            }
            if written.anti_affinity.required.is_empty() {
                added.anti_affinity.required = living.anti_affinity.required.clone();
            }
        }
        // The simulator plays a VerticalPodAutoscaler's webhook itself.
        let has_vpa = holdfast_control::autoscaler_of(store, &pod.meta).is_some();
        let defaulted = template_with_defaults(store, owner);
        let resized = |old: &Container| {
            let given = &living.container(&old.name)?.resources;
            let is_raised = given
                .requests
                .iter()
                .any(|(resource, amount)| amount > old.resources.requests.amount(resource));
            let written = &written.container(&old.name)?.resources;
            (is_raised && !has_vpa).then(|| (old.name.clone(), written.clone(), given.clone()))
        };
        Self {
            added,
            labels: Labels::default(),
            sizes: defaulted.containers.iter().filter_map(resized).collect(),
        }
    }

    /// Whatever the template says itself stands.
    pub(crate) fn apply_to(&self, labels: &mut Labels, spec: &mut Arc<PodSpec>) {
        *labels = self.labels.merged(labels);
        let (added, spec) = (&self.added, Arc::make_mut(spec));
        for container in &mut spec.containers {
            let size = self
                .sizes
                .iter()
                .find(|(name, written, _)| (name, written) == (&container.name, &container.resources));
            size.inspect(|(.., given)| container.resources = given.clone());
        }
        let missing: Vec<_> =
            added.containers.iter().filter(|new| spec.container(&new.name).is_none()).cloned().collect();
        spec.containers.extend(missing);
        // Init containers and sidecars come first, in their order.
        spec.containers.sort_by_key(|container| container.role == ContainerRole::Main);
        spec.node_rules.selector = added.node_rules.selector.merged(&spec.node_rules.selector);
        spec.node_rules.affinity =
            spec.node_rules.affinity.take().or_else(|| added.node_rules.affinity.clone());
        spec.priority_class = spec.priority_class.take().or_else(|| added.priority_class.clone());
        spec.tolerations.extend(added.tolerations.iter().cloned());
        if !added.scheduler.is_empty() && spec.scheduler == well_known::DEFAULT_SCHEDULER {
            spec.scheduler = added.scheduler.clone();
        }
        if spec.runtime_class.is_none() && added.runtime_class.is_some() {
            (spec.runtime_class, spec.overhead) = (added.runtime_class.clone(), added.overhead.clone());
        }
        if spec.spread.is_empty() {
            spec.spread.clone_from(&added.spread);
        }
        if spec.anti_affinity.required.is_empty() {
            spec.anti_affinity.required.clone_from(&added.anti_affinity.required);
        }
    }
}

/// The labels that all siblings have been given. Where their values are roles, a new pod comes back as a replica.
fn added_labels(owner: &Workload, pods: &[&Arc<Pod>]) -> Labels {
    const PRIMARY: [&str; 3] = ["master", "primary", "leader"];
    let is_of_kubernetes = |key: &str| {
        key.contains("kubernetes.io/")
            || key.starts_with("controller-")
            || key.starts_with("pod-template-")
            || key == well_known::LEGACY_JOB_NAME
    };
    let keys = pods.iter().take(1).flat_map(|pod| pod.meta.labels.iter()).map(|(key, _)| key);
    let common_value = |key: &Name| {
        let mut values: Vec<&Name> =
            pods.iter().map(|pod| pod.meta.labels.get(key)).collect::<Option<_>>()?;
        if values.iter().any(|value| *value != values[0]) {
            values.retain(|value| !PRIMARY.contains(&value.as_str()));
        }
        let first = *values.first()?;
        values.iter().all(|value| *value == first).then(|| (key.clone(), first.clone()))
    };
    keys.filter(|key| owner.template.labels.get(key).is_none() && !is_of_kubernetes(key))
        .filter_map(common_value)
        .collect()
}

/// By the UID of each workload. A Deployment or a CronJob has that of its newest pod, for the owners that it will make.
pub(super) fn all_in(api: &Api, is_dumped: impl Fn(&Pod) -> bool) -> Map<Uid, Arc<Injection>> {
    let store: &Store = api.store();
    let mut found = Vec::new();
    for owner in store.workloads().filter(|owner| !owner.template.is_guessed) {
        // A pod of an earlier template may have a container that has been taken out since.
        let is_current = |pod: &Pod| {
            let revision = pod.meta.labels.get(well_known::REVISION_HASH);
            owner
                .template
                .revision
                .as_ref()
                .zip(revision)
                .is_none_or(|(current, revision)| current == revision)
        };
        let pods = api.pods_of(&owner.meta.uid).filter(|pod| is_dumped(pod) && is_current(pod));
        let pods: Vec<_> = pods.collect();
        if let Some(pod) = pods.iter().max_by_key(|pod| pod.meta.created) {
            let owners = [Some(owner), store.owner_of(&owner.meta)].into_iter().flatten();
            let injection = Arc::new(Injection {
                labels: added_labels(owner, &pods),
                ..Injection::between(store, owner, pod)
            });
            found.extend(owners.map(|owner| (pod.meta.created, owner.meta.uid.clone(), injection.clone())));
        }
    }
    found.sort_by_key(|(created, ..)| *created);
    let mut injections: Map<_, _> = found.into_iter().map(|(_, uid, injection)| (uid, injection)).collect();
    injections.retain(|_, injection| **injection != Injection::default());
    injections
}
