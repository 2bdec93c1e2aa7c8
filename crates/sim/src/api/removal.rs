//! Deletion, with its grace period and its cascade, and the Eviction API.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::text::some_of;
use holdfast_model::{Budget, ConditionDetail, Deletion, Key, Kind, Object, Phase, Pod, Time, well_known};
use holdfast_protocol::{Attribution, Cause, Certainty, Disruption, Subject};

use holdfast_protocol::evidence::Verb;

use super::{Api, all_objects};
use crate::transcript::{RemovalRequest, Traffic};

/// Why the Eviction API refused an eviction.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EvictionRefusal {
    /// 404.
    #[error("the pod is gone")]
    NotFound,
    /// 429: worth another try.
    #[error("the eviction would violate the pod's disruption budget {0}")]
    Budget(Key),
    /// 500: the Eviction API cannot weigh more than one budget.
    #[error("the pod has more than one disruption budget: {}", some_of(.0))]
    SeveralBudgets(Vec<Key>),
}

impl Api {
    /// Begins a pod's termination. One that runs nowhere goes at once, and is no disruption.
    pub(crate) fn delete_pod(&mut self, pod: &Arc<Pod>, death: Attribution) {
        self.transcribe_request(&Object::Pod(pod.clone()), Verb::Delete, &death, true);
        self.delete_pod_within(pod, pod.spec.grace, death);
    }

    fn transcribe_request(&mut self, object: &Object, verb: Verb, death: &Attribution, is_accepted: bool) {
        let actors = self.settings.behaviour.actors;
        let request = || RemovalRequest {
            object: object.clone(),
            verb,
            actor: actors.translate(&death.actor).unwrap_or(&death.actor).into(),
            cause: death.cause,
            is_accepted,
        };
        self.transcribe(|| Traffic::Removal(request()));
    }

    fn delete_pod_within(&mut self, pod: &Arc<Pod>, grace: Duration, death: Attribution) {
        self.note_death(pod, death);
        if pod.occupied_node().is_none() || (grace.is_zero() && !pod.is_terminating()) {
            self.remove(Kind::Pod, &pod.meta.key);
        } else if !pod.is_terminating() {
            let end = self.now + grace;
            self.grace_ends.insert(pod.uid().clone(), end);
            self.edit_pod(pod, |pod| pod.meta.deletion = Some(Deletion { due: end.whole_seconds(), grace }));
        }
    }

    /// Removes a pod with no grace period.
    pub(crate) fn force_delete_pod(&mut self, pod: &Arc<Pod>, death: Attribution) {
        self.transcribe_request(&Object::Pod(pod.clone()), Verb::Delete, &death, true);
        self.note_death(pod, death);
        self.remove(Kind::Pod, &pod.meta.key);
    }

    fn note_death(&mut self, pod: &Arc<Pod>, death: Attribution) {
        if pod.is_active_on_node() {
            self.add_death(&Object::Pod(pod.clone()), death);
        }
    }

    /// A real API server is not told who ends a pod or a node, and why. This one is.
    pub(crate) fn add_death(&mut self, object: &Object, mut attribution: Attribution) {
        if self.unseen_dead.contains(&object.meta().uid) {
            return;
        }
        let translated = self.settings.behaviour.actors.translate(&attribution.actor);
        // Only holdfast's own loops have `decided` a death.
        if let Some(actor) = translated.filter(|actor| attribution.actor != *actor) {
            (attribution.actor, attribution.certainty) = (actor.into(), Certainty::Observed);
        }
        self.deaths.push(Disruption { at: self.now, subject: Subject::of(&self.store, object), attribution });
    }

    /// Records the death of an object whose machine has ended. Its later removal is not recorded again.
    pub(crate) fn add_unseen_death(&mut self, object: &Object, attribution: Attribution) {
        self.add_death(object, attribution);
        self.unseen_dead.insert(object.meta().uid.clone());
    }

    pub(crate) fn grace_end(&self, pod: &Pod) -> Option<Time> {
        self.grace_ends.get(pod.uid()).copied().or(pod.meta.deletion.map(|deletion| deletion.due))
    }

    /// Deletes an object with all that it owns or, for a namespace, contains.
    pub(crate) fn delete(&mut self, object: &Object, death: &Attribution) {
        let mut doomed = vec![object.clone()];
        if object.kind() == Kind::Namespace {
            let is_member = |member: &&Object| member.meta().namespace() == object.meta().name();
            doomed.extend(all_objects(&self.store).filter(is_member).cloned());
        } else {
            let mut next = 0;
            while let Some(owner) = doomed.get(next).filter(|owner| owner.kind().is_workload()) {
                let is_below = |dependent: &&Object| dependent.kind() > owner.kind();
                let dependents: Vec<Object> =
                    self.dependents(&owner.meta().uid).filter(is_below).cloned().collect();
                doomed.extend(dependents);
                next += 1;
            }
        }
        let why = format!("its owner {object} was deleted");
        let of_owner = Attribution::observed(Cause::Owner, "garbage-collector", why);
        let pods_death = if object.kind().is_workload() { &of_owner } else { death };
        // Pods go first, while their owners can still be named.
        for victim in doomed.iter().rev() {
            match victim {
                Object::Pod(pod) => self.delete_pod(pod, pods_death.clone()),
                Object::Node(_) => {
                    self.transcribe_request(victim, Verb::Delete, death, true);
                    self.add_death(victim, death.clone());
                    self.remove(Kind::Node, victim.key());
                }
                // Finalizers keep a claim that a pod uses, a volume that a claim does, and a NodeClaim whose machine runs.
                Object::Claim(claim) if self.is_in_use(&claim.meta.key) => self.mark_deleted(victim),
                Object::Volume(volume) if volume.claim.is_some() => self.mark_deleted(victim),
                Object::NodeClaim(_) => self.mark_deleted(victim),
                _ => self.remove(victim.kind(), victim.key()),
            }
        }
    }

    pub(crate) fn is_in_use(&self, claim: &Key) -> bool {
        let mut pods = self.store.in_namespace::<Pod>(&claim.namespace);
        pods.any(|pod| pod.occupied_node().is_some() && pod.uses_claim(claim))
    }

    fn mark_deleted(&mut self, object: &Object) {
        let mut object = object.clone();
        object.meta_mut().deletion = Some(Deletion { due: self.now.whole_seconds(), grace: Duration::ZERO });
        self.put(object);
    }

    pub fn evict(&mut self, key: &Key, death: Attribution) -> Result<(), EvictionRefusal> {
        self.evict_within(key, None, death)
    }

    /// `grace` replaces the pod's own.
    pub(crate) fn evict_within(
        &mut self,
        key: &Key,
        grace: Option<Duration>,
        death: Attribution,
    ) -> Result<(), EvictionRefusal> {
        let pod = self.store.get::<Pod>(key).ok_or(EvictionRefusal::NotFound)?.clone();
        let spent = if pod.is_active() && pod.status.phase != Phase::Pending {
            self.spend_budget(&pod)
        } else {
            Ok(())
        };
        self.transcribe_request(&Object::Pod(pod.clone()), Verb::Evict, &death, spent.is_ok());
        spent?;
        let mark = ConditionDetail::new(well_known::EVICTION_BY_API, "Eviction API: evicting");
        self.edit_pod(&pod, |pod| pod.status.disruption = Some(mark));
        let marked = self.store.get::<Pod>(key).ok_or(EvictionRefusal::NotFound)?.clone();
        match (marked.meta.deletion, grace) {
            (Some(deletion), Some(grace)) => self.shorten_grace(&marked, deletion, grace),
            _ => self.delete_pod_within(&marked, grace.unwrap_or(pod.spec.grace), death),
        }
        Ok(())
    }

    /// A later delete can only shorten a grace period, which still counts from the first.
    fn shorten_grace(&mut self, pod: &Pod, deletion: Deletion, grace: Duration) {
        if grace < deletion.grace {
            let end = (self.grace_end(pod).unwrap_or(deletion.due) - (deletion.grace - grace)).max(self.now);
            self.grace_ends.insert(pod.uid().clone(), end);
            self.edit_pod(pod, |pod| pod.meta.deletion = Some(Deletion { due: end.whole_seconds(), grace }));
        }
    }

    fn spend_budget(&mut self, pod: &Pod) -> Result<(), EvictionRefusal> {
        let budgets: Vec<&Arc<Budget>> = self.store.budgets_of(pod).collect();
        let mut budget = match budgets[..] {
            [] => return Ok(()),
            [budget] if budget.lets_go_freely(pod, budget.status.healthy) => return Ok(()),
            [budget] => Budget::clone(budget),
            _ => {
                let keys = budgets.iter().map(|budget| budget.meta.key.clone());
                return Err(EvictionRefusal::SeveralBudgets(keys.collect()));
            }
        };
        if !budget.status.current || budget.status.allowed == 0 {
            return Err(EvictionRefusal::Budget(budget.meta.key));
        }
        budget.status.allowed -= 1;
        budget.status.disrupted.push(pod.meta.name().clone());
        self.put(budget);
        Ok(())
    }
}
