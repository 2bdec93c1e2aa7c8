//! The VerticalPodAutoscalers that change pods.

use holdfast_control::{UpdateHold, update_holds};
use holdfast_model::admission::limit_range::with_defaults;
use holdfast_model::vertical::{Recommendation, SIZED, UpdateMode, VerticalAutoscaler};
use holdfast_model::{Container, Kind, Meta, Pod, PodSpec, Resources};

use super::{App, Cluster};
use crate::check::hazard::ObjectRef;

/// A VerticalPodAutoscaler that is not Off, with its target.
pub(crate) struct Vpa<'a> {
    cluster: &'a Cluster,
    pub(crate) autoscaler: &'a VerticalAutoscaler,
    pub(crate) about: ObjectRef,
    pub(crate) app: &'a App,
    /// A new pod's spec, as the autoscaler's webhook would receive it.
    pub(crate) spec: PodSpec,
}

impl Cluster {
    pub(crate) fn vpas(&self) -> impl Iterator<Item = Vpa<'_>> {
        let active = self.store.all::<VerticalAutoscaler>().filter(|vpa| vpa.mode != UpdateMode::Off);
        active.filter_map(|autoscaler| {
            let app = self.target_of(autoscaler)?;
            let written = PodSpec::clone(&app.workload.as_ref()?.template.spec);
            let spec = with_defaults(&self.store, &app.key.namespace, written);
            let about = self.sources.about(Kind::VerticalPodAutoscaler, &autoscaler.meta.key);
            Some(Vpa { cluster: self, autoscaler, about, app, spec })
        })
    }
}

impl Vpa<'_> {
    pub(crate) fn has_recommendation(&self) -> bool {
        !self.autoscaler.status.recommendations.is_empty()
    }

    /// What keeps the pods from its recommendation or, while it has none, from growing by a tenth.
    pub(crate) fn holds(&self) -> Vec<UpdateHold> {
        let mut autoscaler = self.autoscaler.clone();
        if !self.has_recommendation() {
            autoscaler.status.recommendations = self.spec.containers.iter().map(a_tenth_more).collect();
        }
        let owner = self.app.workload.as_ref().map(|workload| workload.as_owner());
        let meta = Meta { owner, ..Meta::named(self.app.key.clone()) };
        let pod = Pod { meta, spec: self.spec.clone().into(), ..Pod::default() };
        update_holds(&self.cluster.store, &self.cluster.settings, &autoscaler, &pod)
    }
}

fn a_tenth_more(container: &Container) -> Recommendation {
    let mut target = Resources::default();
    for resource in &SIZED {
        let request = container.resources.requests.amount(resource);
        target.set(resource, request + (request / 10).max(1));
    }
    Recommendation { container: container.name.clone(), target, ..Recommendation::default() }
}
