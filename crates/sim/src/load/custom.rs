//! The objects that stand for custom resources, beside what those resources have already made.

use holdfast_model::custom::{CustomKind, Shape};
use holdfast_model::{Budget, Key, Kind, Map, Name, Object, Set, Store, Strategy, Variant, Workload};

use crate::api::{Api, all_objects};

/// Whether the object is our reading of a custom resource.
fn is_reading(object: &Object) -> bool {
    object
        .meta()
        .owner
        .as_ref()
        .is_some_and(|owner| owner.uid.is_empty() && Kind::named(&owner.kind).is_none())
}

/// Whether a real object that its resource owns takes the reading's place. A reading with the resource's own template
/// takes over its pods and ReplicaSets.
fn takes_place_of_reading(object: &Object) -> bool {
    let kind = object.meta().owner.as_ref().and_then(|owner| CustomKind::named(&owner.kind));
    match object.kind() {
        _ if is_reading(object) => false,
        Kind::Pod | Kind::ReplicaSet => kind.is_some_and(|kind| kind.shape != Shape::Template),
        other => other.is_workload() || other == Kind::HorizontalPodAutoscaler,
    }
}

fn resource_of(object: &Object) -> Option<(Name, Key)> {
    let owner = object.meta().owner.as_ref()?;
    Some((owner.kind.clone(), object.key().sibling(&owner.name)))
}

/// The resources that own one of these objects for real.
fn served_by<'a>(objects: impl Iterator<Item = &'a Object>) -> Set<(Name, Key)> {
    objects.filter(|object| takes_place_of_reading(object)).filter_map(resource_of).collect()
}

/// Takes out each reading whose resource owns a real one.
pub(super) fn take_superseded(objects: &mut Vec<Object>) -> Vec<Object> {
    let served = if objects.iter().any(is_reading) { served_by(objects.iter()) } else { Set::default() };
    let is_served = |object: &mut Object| {
        is_reading(object) && resource_of(object).is_some_and(|resource| served.contains(&resource))
    };
    objects.extract_if(.., is_served).collect()
}

/// Whether this is our reading of a resource for which an operator runs real pods.
pub(crate) fn is_superseded(store: &Store, object: &Object) -> bool {
    let served = || served_by(all_objects(store).filter(|other| other.kind().is_workload()));
    object.kind().is_workload()
        && is_reading(object)
        && resource_of(object).is_some_and(|resource| served().contains(&resource))
}

/// Gives each Rollout with a `workloadRef` the template of the Deployment that it names.
pub(crate) fn follow_template_references(api: &mut Api) {
    let with_template = |rollout: &Workload| {
        let Strategy::Deployment(settings) = &rollout.strategy else { return None };
        let source = api
            .store()
            .workload(Kind::Deployment, &rollout.meta.key.sibling(settings.template_from.as_ref()?))?;
        let (template, selector) = (source.template.clone(), source.selector.clone());
        (rollout.template != template).then(|| Workload { template, selector, ..rollout.clone() })
    };
    let deployments = api.store().objects(Kind::Deployment).filter_map(Workload::within);
    let changed: Vec<_> = deployments.filter_map(|rollout| with_template(rollout)).collect();
    changed.into_iter().for_each(|rollout| drop(api.put(rollout)));
}

/// By custom kind, whether it has the scale subresource, where the status of a budget that needs one shows that.
pub(super) fn scales_shown_by_budgets(api: &Api) -> Map<Name, bool> {
    let (store, mut scales) = (api.store(), Map::default());
    for budget in store.all::<Budget>().filter(|budget| budget.needs_scale()) {
        let has_scale = budget.status.failure.is_none();
        if has_scale && budget.status.expected == 0 {
            continue;
        }
        let pods = store.pods_selected(budget.meta.namespace(), &budget.selector);
        let owners = pods.iter().filter_map(|pod| store.owner_of(&pod.meta));
        let owners = owners.map(|owner| store.owner_of(&owner.meta).unwrap_or(owner));
        for owner in owners.filter_map(|owner| owner.stands_in_for()) {
            // A failure may be due to any one of a budget's owners, while success vouches for all.
            *scales.entry(owner.kind.clone()).or_insert(has_scale) |= has_scale;
        }
    }
    scales
}
