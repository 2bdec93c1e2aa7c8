//! The objects that stand for custom resources, beside what those resources have already made.

use holdfast_model::custom::{CustomKind, Shape};
use holdfast_model::{Budget, Kind, Map, Name, Object, Set, Strategy, Variant, Workload};

use crate::api::Api;

/// Whether the object is only our reading of a resource from which an operator makes the real one.
pub(crate) fn is_derived(object: &Object) -> bool {
    let owner = object.meta().owner.as_ref().filter(|owner| owner.uid.is_empty());
    owner.and_then(|owner| CustomKind::named(&owner.kind)).is_some_and(|kind| kind.shape != Shape::Template)
}

/// Leaves out each derived object whose resource owns a real one.
pub(super) fn drop_superseded(objects: &mut Vec<Object>) {
    let resource_of = |object: &Object| {
        let owner = object.meta().owner.as_ref()?;
        Some((owner.kind.clone(), object.key().sibling(&owner.name)))
    };
    if objects.iter().any(is_derived) {
        let can_supersede = |object: &&Object| {
            !is_derived(object)
                && matches!(object, Object::Pod(_) | Object::Workload(_) | Object::HorizontalAutoscaler(_))
        };
        let served: Set<_> = objects.iter().filter(can_supersede).filter_map(resource_of).collect();
        objects.retain(|object| {
            !is_derived(object) || resource_of(object).is_none_or(|resource| !served.contains(&resource))
        });
    }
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
