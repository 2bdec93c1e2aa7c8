//! Whether a pod's owner deleted it. Owners leave no mark, only an Event, and drop those when busy.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{Kind, Pod, Strategy, Workload, well_known};
use holdfast_protocol::{Attribution, CausalStep, Cause, Certainty};

use super::case::{Case, PodDeath};
use crate::ObservedEvent;

const TEMPLATE_GENERATION: &str = "pod-template-generation";
/// A Deployment's scaling Event comes at most this long before the delete.
const SCALING_LEAD: Duration = Duration::from_secs(30);

fn top_owner(PodDeath { pod, evidence, .. }: PodDeath) -> String {
    evidence.owner_chain(&pod.meta).pop().unwrap_or_default()
}

/// Attributes the delete to the owner, if the owner had a reason to delete the pod just then.
pub(super) fn by_circumstance(death: PodDeath) -> Option<Attribution> {
    let PodDeath { case, pod, evidence } = death;
    let owner = evidence.owner_of(&pod.meta)?;
    // A Deployment that is deleted with `--cascade=orphan` takes nothing with it.
    if let Some(at) = evidence.deleted_since(&owner.meta) {
        let is_deleted = |above: &&Arc<Workload>| evidence.deleted_since(&above.meta).is_some();
        let first = evidence.owner_of(&owner.meta).filter(is_deleted).unwrap_or(owner);
        let why = format!("its owner {}/{} was deleted", first.kind(), first.meta.name());
        let step = CausalStep::new(at, &why);
        return Some(Attribution::inferred(Cause::Owner, "garbage-collector", why).after([step]));
    }
    let reason = reason_to_delete(case, pod, owner, evidence.owner_of(&owner.meta).map(|above| &**above))?;
    let why = format!("{} {reason}", top_owner(death));
    Some(Attribution::inferred(Cause::Owner, owner.kind().controller(), why))
}

fn reason_to_delete(case: &Case, pod: &Pod, owner: &Workload, above: Option<&Workload>) -> Option<String> {
    let (rolled_out, wanted) = (Some(Workload::ROLLED_OUT.to_owned()), owner.wanted());
    match &owner.strategy {
        Strategy::ReplicaSet | Strategy::ReplicationController if case.siblings_left < wanted => None,
        Strategy::ReplicaSet | Strategy::ReplicationController => match above {
            Some(deployment) if deployment.template.digest != owner.template.digest => rolled_out,
            _ => Some(format!("was scaled down to {}", above.unwrap_or(owner).wanted())),
        },
        Strategy::StatefulSet(set) => {
            let index = pod.ordinal_in(owner.meta.name())?.checked_sub(set.first_ordinal as usize);
            let revision = pod.meta.labels.get(well_known::REVISION_HASH);
            let is_outdated =
                revision.zip(owner.template.revision.as_ref()).is_some_and(|(current, new)| current != new);
            match index {
                Some(index) if index < wanted => {
                    let is_in_partition = set.partition.is_some_and(|first| index >= first as usize);
                    if is_outdated && is_in_partition { rolled_out } else { None }
                }
                _ => Some(format!("was scaled down to {wanted}")),
            }
        }
        Strategy::DaemonSet(set) => {
            let generations = pod.meta.labels.get(TEMPLATE_GENERATION).zip(set.generation.as_ref());
            let is_outdated = generations.is_some_and(|(current, new)| current != new);
            if set.rolling.is_some() && is_outdated { rolled_out } else { None }
        }
        Strategy::Job(job) if job.suspended => Some("was suspended".to_owned()),
        Strategy::Job(job) if job.finished || job.is_ending => Some("has ended".to_owned()),
        _ => None,
    }
}

/// Adds the owner's Events. One that names the pod makes the attribution observed.
pub(super) fn with_events(death: PodDeath, mut attribution: Attribution) -> Attribution {
    let PodDeath { case, pod, evidence } = death;
    let Some(owner) = &pod.meta.owner else { return attribution };
    let (key, name) = (pod.meta.key.sibling(&owner.name), pod.meta.name());
    let names = |event: &ObservedEvent, name: &str| event.message.split_whitespace().any(|word| word == name);
    // A StatefulSet's next pod has the same name, and may be the one that is meant.
    let is_about_it = |event: &&ObservedEvent| {
        event.uid == owner.uid && names(event, name) && case.coincides_with(event.at)
    };
    let deleted = evidence.events(&owner.kind, &key, ObservedEvent::OWNER_DELETED).find(is_about_it);
    if deleted.is_some() && attribution.cause != Cause::Owner {
        let actor = Kind::named(&owner.kind).map_or(owner.kind.as_str(), |kind| kind.controller());
        attribution = Attribution::observed(Cause::Owner, actor, format!("{} deleted it", top_owner(death)));
    }
    if attribution.cause != Cause::Owner {
        return attribution;
    }
    let deployment = evidence.owner_of(&pod.meta).and_then(|set| set.meta.owner.as_ref());
    let is_recent = |event: &&ObservedEvent| {
        event.at <= case.at + Duration::from_secs(1) && case.at <= event.at + SCALING_LEAD
    };
    let scaled = deployment.and_then(|deployment| {
        let events = evidence.events(&deployment.kind, &key.sibling(&deployment.name), ObservedEvent::SCALED);
        let mut recent = events.filter(is_recent);
        recent.find(|event| event.message.contains("Scaled down") && names(event, &owner.name))
    });
    if deleted.is_some() {
        attribution.certainty = Certainty::Observed;
    }
    let step = |event: &ObservedEvent| {
        CausalStep::new(event.at, format!("{}/{}: {}", event.kind, event.key.name, event.message))
    };
    attribution.after(scaled.into_iter().chain(deleted).map(step))
}
