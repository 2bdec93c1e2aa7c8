//! Whether a pod's owner deleted it. Owners leave no mark, only an Event, and drop those when busy.

use std::sync::Arc;

use holdfast_model::{Key, Kind, Owner, Pod, Strategy, Uid, Workload, well_known};
use holdfast_protocol::evidence::ObservedEvent;
use holdfast_protocol::{Attribution, CausalStep, Cause, Certainty};

use super::case::{Ending, PodDeath};
use super::evidence::Evidence;
use super::{SKEW, motives};
use crate::programs::{GARBAGE_COLLECTOR, Program};

const TEMPLATE_GENERATION: &str = "pod-template-generation";

pub(super) fn top_owner(death: PodDeath<'_>) -> &str {
    death.owners.last().map_or("its owner", String::as_str)
}

/// The object that an Event of an owner or of a scaler tells of, beside the one that it is about.
pub(super) fn named_in(event: &ObservedEvent) -> Option<(Kind, Key)> {
    let (kind, name) = match event.reason.as_str() {
        ObservedEvent::OWNER_CREATED | ObservedEvent::OWNER_DELETED => {
            let pod = event.word_after("ed pod: ").or_else(|| event.word_after("te pod "));
            pod.map(|name| (Kind::Pod, name)).or_else(|| Some((Kind::Job, event.word_after("ed job ")?)))?
        }
        ObservedEvent::SCALED => {
            (Kind::ReplicaSet, event.word_after("replica set ").or_else(|| event.word_after("replicaset "))?)
        }
        // These do not name their target, so they are filed under their namespace.
        ObservedEvent::RESCALED | ObservedEvent::DEACTIVATED => {
            return Some((Kind::Namespace, Key::global(&event.key.namespace)));
        }
        _ => return None,
    };
    Some((kind, event.key.sibling(name)))
}

/// Attributes the delete to the owner, if the owner had a reason to delete the pod just then.
pub(super) fn by_circumstance(death: PodDeath) -> Option<Attribution> {
    let PodDeath { case, pod, evidence, .. } = death;
    let owner = evidence.owner_of(&pod.meta)?;
    // A Deployment that is deleted with `--cascade=orphan` takes nothing with it.
    if let Some(at) = evidence.deleted_since(&owner.meta) {
        let is_deleted = |above: &&Arc<Workload>| evidence.deleted_since(&above.meta).is_some();
        let first = evidence.owner_of(&owner.meta).filter(is_deleted).unwrap_or(owner);
        let why = format!("its owner {}/{} was deleted", first.kind(), first.meta.name());
        let step = CausalStep::new(at, &why);
        return Some(Attribution::inferred(Cause::Owner, GARBAGE_COLLECTOR, why).after([step]));
    }
    // A list counts the pod's own replacement among its siblings.
    let is_replaced = !case.visibility.saw_every_version() && evidence.has_later_sibling(pod);
    let counts_siblings = matches!(owner.strategy, Strategy::ReplicaSet | Strategy::ReplicationController);
    let reason =
        reason_to_delete(pod, case.siblings_left?, evidence).filter(|_| !(is_replaced && counts_siblings))?;
    // A CronJob does not end with its Job, and an unknown owner's ReplicaSet may be only one of several.
    let is_of_top =
        owner.kind() != Kind::Job && (owner.meta.owner.is_none() || evidence.owner_of(&owner.meta).is_some());
    let subject = if is_of_top { top_owner(death) } else { death.owners.first()? };
    let why = format!("{subject} {reason}");
    Some(Attribution::inferred(Cause::Owner, owner.kind().controller(), why))
}

/// Whether its owner has a reason of its own to delete it.
pub(super) fn is_unwanted(pod: &Pod, siblings_left: Option<usize>, evidence: &Evidence) -> bool {
    siblings_left.is_some_and(|left| reason_to_delete(pod, left, evidence).is_some())
}

/// The same for the moment of the delete. A list shows a later state, in which a pod that was wanted has been replaced.
pub(super) fn was_unwanted(death @ PodDeath { case, pod, evidence, .. }: PodDeath) -> bool {
    let owner = evidence.owner_of(&pod.meta);
    let deleted = owner.and_then(|owner| evidence.deleted_since(&owner.meta));
    if case.visibility.saw_every_version() {
        return case.was_unwanted || deleted.is_some_and(|at| at <= case.at + SKEW);
    } else if deleted.is_some() || (pod.is_terminating() && motives::of(death).is_some()) {
        return true;
    }
    pod.is_terminating()
        && case.siblings_left.is_some()
        && !evidence.is_replaced(pod)
        && is_unwanted(pod, Some(evidence.active_siblings(pod)), evidence)
}

fn reason_to_delete(pod: &Pod, siblings_left: usize, evidence: &Evidence) -> Option<String> {
    // A stand-in wants just the pods that it has, which says nothing of the real owner.
    let owner = evidence.owner_of(&pod.meta).filter(|owner| !owner.template.is_guessed)?;
    let above = evidence.owner_of(&owner.meta);
    let (rolled_out, wanted) = (Some(Workload::ROLLED_OUT.to_owned()), owner.wanted());
    match &owner.strategy {
        Strategy::ReplicaSet | Strategy::ReplicationController if siblings_left < wanted => None,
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

/// Attributes the delete by the owner's Event that names the pod.
pub(super) fn by_event(death: PodDeath, known: &Attribution) -> Option<Attribution> {
    let PodDeath { case, pod, .. } = death;
    let owner = pod
        .meta
        .owner
        .as_ref()
        .filter(|_| matches!(known.cause, Cause::Owner | Cause::Deleted | Cause::Unknown))?;
    let event = delete_event(death)?;
    let actor = Kind::named(&owner.kind).map_or(owner.kind.as_str(), |kind| kind.controller());
    let mut attribution = match known.cause {
        Cause::Owner => known.clone(),
        _ => Attribution::inferred(Cause::Owner, actor, format!("{} deleted it", top_owner(death))),
    };
    let was_seen =
        case.ending == Ending::Deleted && (case.visibility.saw_every_version() || pod.is_terminating());
    if was_seen || Program::named(actor).is_some_and(|program| !program.clears_away) {
        attribution.certainty = Certainty::Observed;
    }
    Some(attribution.after([event.step_with_object()]))
}

pub(super) fn delete_event(death: PodDeath<'_>) -> Option<&ObservedEvent> {
    let mut owner = death.pod.meta.owner.clone()?;
    if death.evidence.owner_of(&death.pod.meta).is_some_and(|stand_in| stand_in.template.is_guessed) {
        owner.uid = Uid::default();
    }
    // A StatefulSet's next pod has the same name, and may be the one that is meant.
    let is_about_it = |event: &&ObservedEvent| is_about(event, &owner) && death.case.coincides_with(event.at);
    death.events(ObservedEvent::OWNER_DELETED).find(is_about_it)
}

fn is_about(event: &ObservedEvent, owner: &Owner) -> bool {
    (&event.kind, &event.key.name) == (&owner.kind, &owner.name)
        && (event.uid == owner.uid || event.uid.is_empty() || owner.uid.is_empty())
}
