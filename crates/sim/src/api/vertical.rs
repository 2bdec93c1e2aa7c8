//! What the API server does for the vertical autoscaler: its webhook, and `pods/resize`.

use std::sync::Arc;

use holdfast_control::{size_new_pod, size_with_room};
use holdfast_model::admission::limit_range;
use holdfast_model::vertical::{SIZED, Sizing};
use holdfast_model::{ContainerRole, Kind, Object, Phase, Pod, PodSpec, ResourceRequirements};

use super::admission::only;
use super::{Api, Refusal, check_requests};

impl Api {
    pub(crate) fn note_autoscaled(&mut self, pod: &Object) {
        self.autoscaled.insert(pod.meta().uid.clone());
    }

    /// Whether an autoscaler has set its requests.
    pub(crate) fn is_autoscaled(&self, pod: &Pod) -> bool {
        self.autoscaled.contains(pod.uid())
    }

    /// Returns whether the webhook set the pod's size. One that is down lets the pod pass as it is.
    pub(super) fn call_sizing_webhook(&mut self, pod: &Pod, spec: &mut PodSpec) -> bool {
        // A pod that the input shows running was admitted before time 0.
        let is_called = self.has_sizing_webhook
            && pod.status.phase == Phase::Pending
            && self.store.objects(Kind::VerticalPodAutoscaler).len() > 0;
        let defaulted = is_called.then(|| Pod { spec: Arc::new(spec.clone()), ..pod.clone() });
        // The webhook's view is costly to bring up to date, and most pods keep their size.
        let is_changed = |pod: &Pod| {
            size_with_room(&self.store, &self.settings, pod).is_some_and(|sized| sized != *pod.spec)
        };
        let sizing = defaulted
            .filter(is_changed)
            .and_then(|pod| size_new_pod(self.webhook_view.up_to_date(&self.store), &self.settings, &pod));
        sizing.inspect(|sizing| sizing.apply_to(spec)).is_some()
    }

    pub fn resize(&mut self, pod: &Pod, sizing: &Sizing) -> Result<(), Refusal> {
        let mut spec = PodSpec::clone(&pod.spec);
        sizing.apply_to(&mut spec);
        check_resize(pod, &spec).map_err(|rule| Refusal(rule.to_owned()))?;
        check_requests(&spec)?;
        let namespace = pod.meta.namespace();
        limit_range::check(&self.store, namespace, &spec).map_err(Refusal)?;
        self.quotas.check_resize(&self.store, namespace, &pod.spec, &spec).map_err(Refusal)?;
        self.autoscaled.insert(pod.uid().clone());
        self.edit_pod(pod, |pod| pod.spec = Arc::new(spec));
        Ok(())
    }
}

fn check_resize(pod: &Pod, new: &PodSpec) -> Result<(), &'static str> {
    let old = &pod.spec;
    let containers = || old.containers.iter().zip(&new.containers);
    let requests = || containers().map(|(old, new)| (&old.resources.requests, &new.resources.requests));
    let limits = || containers().map(|(old, new)| (&old.resources.limits, &new.resources.limits));
    let lists = || requests().chain(limits());
    let unsized_of = |list| only(list, |resource| !SIZED.contains(resource));
    if old.pod_level != ResourceRequirements::default() {
        Err("a pod with pod-level resources cannot be resized")
    } else if pod.status.phase == Phase::Running && pod.status.applied.is_empty() {
        Err("the pod runs on a node without support for resize")
    } else if old.qos_class() != new.qos_class() {
        Err("a resize may not change the pod's QoS class")
    } else if containers().any(|(old, new)| old.role == ContainerRole::Init && old != new) {
        Err("an init container that is no sidecar cannot be resized")
    } else if lists().any(|(old, new)| old.iter().any(|(resource, _)| new.get(resource).is_none())) {
        Err("a resize may not remove a request or a limit")
    } else if lists().any(|(old, new)| unsized_of(old) != unsized_of(new)) {
        Err("only cpu and memory can be resized")
    } else {
        Ok(())
    }
}
