//! Pods gathered under what an operator calls a workload, so that each is judged once.

use std::sync::Arc;

use holdfast_control::size_with_room;
use holdfast_input::Program;
use holdfast_model::admission::limit_range::with_defaults;
use holdfast_model::horizontal::HorizontalAutoscaler;
use holdfast_model::vertical::TargetRef;
use holdfast_model::{
    Key, Kind, Map, Meta, Name, Object, Pod, PodSpec, PodVolume, Store, Strategy, Time, Variant, Workload,
    well_known,
};
use holdfast_protocol::Settings;
use holdfast_sim::api::Api;

use super::Sources;
use crate::check::hazard::ObjectRef;

/// A workload that no other owns, the pods of one custom controller, or a pod with no owner.
pub(crate) struct App {
    /// A name and not a `Kind`, because a custom controller may be of any kind.
    kind: Name,
    pub(crate) key: Key,
    pub(crate) about: ObjectRef,
    /// `None` for a lone pod. For a custom controller, its stand-in.
    pub(crate) workload: Option<Arc<Workload>>,
    /// The pods that are neither finished nor terminating.
    pub(crate) pods: Vec<Arc<Pod>>,
    /// Within the bounds of its HorizontalPodAutoscaler.
    pub(crate) replicas: usize,
    pub(crate) horizontal: Option<Arc<HorizontalAutoscaler>>,
    /// One more pod as it would leave admission, without the claims that it would get for itself.
    pub(crate) next: Option<Arc<Pod>>,
    /// Like `next`, for a Deployment's next revision.
    pub(crate) revised: Option<Arc<Pod>>,
}

impl App {
    pub(crate) fn is(&self, kind: Kind) -> bool {
        self.kind == kind.name()
    }

    pub(crate) fn target(&self) -> TargetRef {
        TargetRef { kind: self.kind.clone(), name: self.key.name.clone() }
    }

    /// Whether it keeps a number of pods running, on whichever nodes will have them.
    pub(crate) fn is_replicated(&self) -> bool {
        self.workload.as_ref().is_some_and(|workload| workload.kind().has_replicas())
    }

    /// Whether its pods belong to their nodes, so that neither a drain nor an outage moves them.
    pub(crate) fn stays_on_its_node(&self) -> bool {
        self.is(Kind::DaemonSet) || self.pods.first().is_some_and(|pod| pod.mirror)
    }

    /// Its pods or, if it has none, the one that it would get.
    pub(crate) fn sample_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        if self.pods.is_empty() { self.next.as_slice().iter() } else { self.pods.iter() }
    }

    pub(crate) fn placed(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.iter().filter(|pod| pod.node.is_some())
    }

    /// Whether it runs the program, judging by the workload's name and its images.
    pub(crate) fn runs(&self, program: Program) -> bool {
        let mut containers = self.sample_pods().take(1).flat_map(|pod| &pod.spec.containers);
        self.key.name.ends_with(program.name())
            || containers.any(|container| Program::in_image(&container.image) == Some(program))
    }
}

pub(super) fn all_in(store: &Store, settings: &Settings, sources: &Sources) -> Vec<App> {
    let mut apps: Map<(Name, Key), App> = Map::default();
    let blank = |(kind, key): &(Name, Key), workload: Option<&Arc<Workload>>| App {
        kind: kind.clone(),
        key: key.clone(),
        about: ObjectRef {
            object: format!("{kind}/{}", key.name),
            namespace: Some(key.namespace.clone()),
            origin: workload
                .map_or_else(
                    || sources.origin(Kind::Pod, key),
                    |workload| sources.origin(workload.kind(), &workload.meta.key),
                )
                .cloned(),
        },
        workload: workload.cloned(),
        pods: Vec::new(),
        replicas: usize::from(workload.is_none()),
        horizontal: None,
        next: None,
        revised: None,
    };
    let unowned = store.workloads().filter(|workload| store.owner_of(&workload.meta).is_none());
    for workload in unowned.filter(|workload| !is_over(workload)) {
        let name = name_of(workload);
        apps.entry(name).or_insert_with_key(|name| blank(name, Some(workload))).replicas += workload.wanted();
    }
    for pod in store.all::<Pod>().filter(|pod| pod.is_active()) {
        let owner = store.owner_of(&pod.meta).map(|owner| store.owner_of(&owner.meta).unwrap_or(owner));
        let name =
            owner.map_or_else(|| (Kind::Pod.name().into(), pod.meta.key.clone()), |owner| name_of(owner));
        let app = apps.entry(name).or_insert_with_key(|name| blank(name, owner));
        // A stand-in is in no file, but its pods are.
        if app.about.origin.is_none() {
            app.about.origin = sources.origin(Kind::Pod, &pod.meta.key).cloned();
        }
        app.pods.push(pod.clone());
    }
    for autoscaler in store.all::<HorizontalAutoscaler>().filter(|hpa| hpa.has_bounds()) {
        let Some(TargetRef { kind, name }) = &autoscaler.target else { continue };
        let app = apps.get_mut(&(kind.clone(), autoscaler.meta.key.sibling(name)));
        // It leaves alone a workload that was scaled to zero.
        if let Some(app) = app.filter(|app| app.replicas > 0) {
            app.replicas =
                app.replicas.max(autoscaler.min_replicas as usize).min(autoscaler.max_replicas as usize);
            app.horizontal = Some(autoscaler.clone());
        }
    }
    let mut admission = Admission::new(store, settings);
    for app in apps.values_mut() {
        let hash = app.pods.iter().find_map(|pod| pod.meta.labels.get(well_known::TEMPLATE_HASH));
        app.next = admission.pod_of(app, hash.map(Name::as_str));
        let rolls_out = app.workload.as_ref().is_some_and(|workload| workload.kind() == Kind::Deployment);
        app.revised = rolls_out.then(|| admission.pod_of(app, Some("revised"))).flatten();
    }
    apps.sort_by(|_, a, _, b| a.key.cmp(&b.key));
    apps.into_values().collect()
}

fn name_of(workload: &Workload) -> (Name, Key) {
    match workload.stands_in_for() {
        Some(owner) => (owner.kind.clone(), workload.meta.key.sibling(&owner.name)),
        None => (workload.kind().name().into(), workload.meta.key.clone()),
    }
}

fn is_over(workload: &Workload) -> bool {
    workload.meta.deletion.is_some() || matches!(&workload.strategy, Strategy::Job(job) if job.finished)
}

/// An API server that has no quotas, and so admits what it is asked about.
struct Admission<'a> {
    store: &'a Store,
    settings: &'a Settings,
    api: Api,
    pods_made: usize,
}

impl<'a> Admission<'a> {
    fn new(store: &'a Store, settings: &'a Settings) -> Self {
        let mut api = Api::new(Time::default(), settings);
        for class in store.objects(Kind::PriorityClass).chain(store.objects(Kind::RuntimeClass)) {
            api.put(class.clone());
        }
        Self { store, settings, api, pods_made: 0 }
    }

    fn pod_of(&mut self, app: &App, hash: Option<&str>) -> Option<Arc<Pod>> {
        let workload = app.workload.as_ref()?;
        let (template, labels) = (&workload.template, &workload.template.labels);
        let mut spec = with_defaults(self.store, &app.key.namespace, PodSpec::clone(&template.spec));
        spec.volumes.retain(|volume| is_shared(volume, workload));
        self.pods_made += 1;
        let meta = Meta {
            labels: hash.map_or(labels.clone(), |hash| labels.with(well_known::TEMPLATE_HASH, hash)),
            owner: Some(workload.as_owner()),
            ..Meta::named(app.key.sibling(&format!("new pod {}", self.pods_made)))
        };
        let mut pod = Pod { meta, spec: spec.into(), node: template.node.clone(), ..Pod::default() };
        if let Some(sized) = size_with_room(self.store, self.settings, &pod) {
            pod.spec = sized.into();
        }
        let admitted: Object = self.api.create(pod).ok()?;
        Pod::within(&admitted).cloned()
    }
}

/// Whether all the pods of the workload use this very volume.
fn is_shared(volume: &PodVolume, workload: &Workload) -> bool {
    match (volume, &workload.strategy) {
        (PodVolume::Ephemeral { .. }, _) => false,
        (PodVolume::Claim { volume, .. }, Strategy::StatefulSet(set)) => {
            !set.claim_templates.iter().any(|claim| claim.meta.name() == volume)
        }
        _ => workload.stands_in_for().is_none() || !workload.template.is_guessed,
    }
}
