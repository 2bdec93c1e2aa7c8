//! Which autoscaler controls a pod. It goes by the pod's owners, so a change of selector loses no pod.

use std::sync::Arc;

use holdfast_model::vertical::{ContainerPolicy, SIZED, TargetRef, UpdateMode, VerticalAutoscaler};
use holdfast_model::{Kind, Meta, Store, Workload, owners_of, well_known};
use holdfast_protocol::Settings;

use super::hold::UpdateHold;
use crate::workload::Controller;

/// All that own the pod, directly or not.
pub(crate) fn owners(store: &Store, pod: &Meta) -> Vec<TargetRef> {
    let named = owners_of(pod, |meta| store.owner_of(meta).map(|owner| &owner.meta));
    let mut owners: Vec<TargetRef> =
        named.map(|owner| TargetRef { kind: owner.kind.clone(), name: owner.name.clone() }).collect();
    // A new ReplicaSet's first pods can reach the webhook before the watch shows the set.
    if let [set] = owners.as_slice()
        && pod.is_owned_by(Kind::ReplicaSet)
        && store.owner_of(pod).is_none()
        && let Some((name, hash)) = set.name.rsplit_once('-')
        && pod.labels.get(well_known::TEMPLATE_HASH).is_some_and(|label| label == hash)
    {
        owners.push(TargetRef { kind: Kind::Deployment.name().into(), name: name.into() });
    }
    owners
}

/// The sort key among autoscalers that select the same pod. The oldest that is not `Off` wins.
pub(crate) fn precedence(autoscaler: &VerticalAutoscaler) -> impl Ord + '_ {
    (autoscaler.mode == UpdateMode::Off, autoscaler.meta.created, autoscaler.meta.name())
}

pub fn autoscaler_of<'a>(store: &'a Store, pod: &Meta) -> Option<&'a Arc<VerticalAutoscaler>> {
    let mut autoscalers = store.in_namespace::<VerticalAutoscaler>(pod.namespace()).peekable();
    autoscalers.peek()?;
    let owners = owners(store, pod);
    autoscalers
        .filter(|autoscaler| autoscaler.target.as_ref().is_some_and(|target| owners.contains(target)))
        .min_by_key(|autoscaler| precedence(autoscaler))
}

/// The pod's autoscaler, if that may change it.
pub(crate) fn sizing_autoscaler<'a>(
    store: &'a Store,
    settings: &Settings,
    pod: &Meta,
) -> Option<&'a Arc<VerticalAutoscaler>> {
    autoscaler_of(store, pod).filter(|autoscaler| {
        settings.namespaces.cover(&autoscaler.meta)
            && autoscaler.mode != UpdateMode::Off
            && check_spec(autoscaler).is_ok()
    })
}

/// A new ReplicaSet's first pods can reach the webhook before the watch shows the set.
pub(crate) fn controller_of<'a>(
    store: &'a Store,
    autoscaler: &VerticalAutoscaler,
    pod: &'a Meta,
) -> Option<Controller<'a>> {
    let target = || workload_of(store, autoscaler).map(|workload| Controller::over(store, workload));
    let known = Controller::of(store, pod);
    known.filter(|controller| controller.workload.is_some()).or_else(target).or(known)
}

pub(crate) fn workload_of<'a>(
    store: &'a Store,
    autoscaler: &VerticalAutoscaler,
) -> Option<&'a Arc<Workload>> {
    let target = autoscaler.target.as_ref()?;
    store.workload(Kind::named(&target.kind)?, &autoscaler.meta.key.sibling(&target.name))
}

/// Fails if the autoscaler's spec is invalid.
pub(crate) fn check_spec(autoscaler: &VerticalAutoscaler) -> Result<(), UpdateHold> {
    if let Some(problem) = &autoscaler.problem {
        return Err(UpdateHold::Spec(problem.to_string()));
    }
    autoscaler.target.as_ref().ok_or_else(|| UpdateHold::Spec("it has no targetRef".to_owned()))?;
    for ContainerPolicy { container, min, max, .. } in &autoscaler.policies {
        for resource in &SIZED {
            if let Some((min, max)) = min.get(resource).zip(max.get(resource)).filter(|(min, max)| min > max)
            {
                let [min, max] = [min, max].map(|amount| resource.format(amount));
                return Err(UpdateHold::Spec(format!(
                    "for container {container}, minAllowed {resource} of {min} is above maxAllowed of {max}"
                )));
            }
        }
    }
    Ok(())
}
