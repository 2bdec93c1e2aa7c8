//! Facts about a pod's workload that both sizing and disruption need: its controller, template and quotas.

pub(crate) mod objection;
pub(crate) mod quota;
pub(crate) mod template;

use std::sync::Arc;

use holdfast_model::{Meta, Name, Pod, Store, Uid, Workload};

/// The topmost controller of a pod that is in view: a Deployment, and not its ReplicaSet.
#[derive(Clone, Copy)]
pub(crate) struct Controller<'a> {
    pub(crate) namespace: &'a Name,
    pub(crate) uid: &'a Uid,
    /// `None` for a kind that holdfast does not model.
    pub(crate) workload: Option<&'a Arc<Workload>>,
}

impl<'a> Controller<'a> {
    pub(crate) fn of(store: &'a Store, pod: &'a Meta) -> Option<Self> {
        let owner = pod.owner.as_ref()?;
        let unknown = Self { namespace: pod.namespace(), uid: &owner.uid, workload: None };
        Some(store.owner_of(pod).map_or(unknown, |workload| Self::over(store, workload)))
    }

    pub(crate) fn over(store: &'a Store, workload: &'a Arc<Workload>) -> Self {
        let top = store.owner_of(&workload.meta).unwrap_or(workload);
        Self { namespace: top.meta.namespace(), uid: &top.meta.uid, workload: Some(top) }
    }

    /// The desired number of replicas. `None` for a kind that has none.
    pub(crate) fn replicas(&self) -> Option<usize> {
        self.workload?.wanted_replicas()
    }

    /// The controller's unfinished pods.
    pub(crate) fn pods<'s>(&self, store: &'s Store) -> Vec<&'s Arc<Pod>> {
        // A released pod has lost only the label that its ReplicaSet adds to its Deployment's selector.
        let mut pods = match self.workload {
            Some(workload) => store.pods_selected(self.namespace, &workload.selector),
            None => store.in_namespace(self.namespace).collect(),
        };
        let is_its_pod = |pod: &Pod| Controller::of(store, &pod.meta).is_some_and(|top| top.uid == self.uid);
        pods.retain(|pod| !pod.is_finished() && is_its_pod(pod));
        pods
    }
}
