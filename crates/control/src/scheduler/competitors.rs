//! The pods to which another scheduler could give a preemptor's room.
//!
//! kube-scheduler knows only its own nominations, and a pod cannot be bound before its room is free. A taint
//! keeps most of its pods out, but it may be refused, lifted or tolerated. So room is taken to be safe only if no known
//! pod of the other scheduler wants it.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{Kind, Map, Name, Pod, Store, Time, Uid};
use holdfast_placement::{NodeId, PodInfo, Trial};

use super::attempt::Attempt;
use super::other_schedulers::{CompetingPod, is_open_to};
use super::sampler::NodesWithRoom;
use super::terminating::TerminationForecast;
use crate::view::pods_where;

/// A pod that no scheduler has tried by this age is assumed to have no scheduler.
const TRIED_WITHIN: Duration = Duration::from_secs(60);

/// The competing pods of one search for victims.
pub(super) struct CompetingPods<'a, 'e> {
    attempt: &'a Attempt<'a, 'e>,
    /// These compete whichever victims are chosen.
    expected: Vec<CompetingPod>,
    /// By node, the pods that the plan counts as gone, but that are still there for a pod that comes at once.
    leaving: Map<&'a Name, Vec<&'a Arc<Pod>>>,
    nodes_with_room: NodesWithRoom,
}

impl<'e> Attempt<'_, 'e> {
    pub(super) fn competitors<'a>(
        &'a self,
        store: &Store,
        forecast: &'a TerminationForecast,
    ) -> CompetingPods<'a, 'e> {
        let Self { now, others, .. } = *self;
        let mut expected: Vec<_> =
            others.pending.values().filter_map(|pod| as_competitor(now, pod)).collect();
        let mut leaving: Map<&Name, Vec<&Arc<Pod>>> = Map::default();
        let mut missing: Map<Option<&Uid>, usize> = Map::default();
        for pod in forecast.awaited().chain(&forecast.unawaited).take_while(|_| others.exist) {
            pod.node.iter().for_each(|node| leaving.entry(node).or_default().push(pod));
            if !others.replace(pod) {
                continue;
            }
            if !pod.is_terminating() {
                expected.push(CompetingPod::replacing_running(store, pod));
                continue;
            }
            let owner = pod.meta.owner.as_ref().map(|owner| &owner.uid);
            let missing = missing.entry(owner).or_insert_with(|| missing_replicas(store, pod));
            expected.extend((*missing > 0).then(|| CompetingPod::replacing(store, pod, false)));
            *missing = missing.saturating_sub(1);
        }
        CompetingPods { attempt: self, expected, leaving, nodes_with_room: NodesWithRoom::default() }
    }
}

impl<'e> CompetingPods<'_, 'e> {
    /// Finds a competing pod that could keep the preemptor off `node` once these victims are gone.
    pub(super) fn against(
        &mut self,
        trial: &mut Trial<'e>,
        node: NodeId,
        victims: &[Arc<Pod>],
    ) -> Option<CompetingPod> {
        let Attempt { others, gate, reservations, prepared, .. } = *self.attempt;
        // The replacements of the condemned are expected already.
        let replaced = victims.iter().filter(|pod| others.replace(pod) && !gate.is_condemned(pod.uid()));
        let mut competitors: Vec<_> =
            replaced.map(|pod| CompetingPod::replacing_running(trial.store(), pod)).collect();
        // A pod that is nominated for the node is counted there already.
        let is_uncounted = |pod: &Pod| trial.pod_info(pod.uid()).is_none_or(|(id, _)| id != node);
        competitors.extend(self.expected.iter().filter(|other| is_uncounted(&other.pod)).cloned());
        if competitors.is_empty() {
            return None;
        }
        let (at_once, slowly): (Vec<_>, Vec<_>) = victims.iter().partition(|pod| pod.spec.grace.is_zero());
        trial.with_rollback(|trial| {
            at_once.iter().for_each(|victim| trial.remove(victim.uid()));
            competitors.retain(|other| !(other.comes_at_once && self.place_elsewhere(trial, other, node)));
            slowly.iter().for_each(|victim| trial.remove(victim.uid()));
            trial.without(reservations.uids(), |trial| {
                competitors.retain(|competitor| could_go_to(trial, competitor, node))
            });
            competitors.into_iter().find(|competitor| {
                trial.place(&competitor.pod, node);
                !trial.fits(prepared, node)
            })
        })
    }

    /// Places the pod on another node that has room now, unless it could go to a node where a preemptor
    /// waits.
    fn place_elsewhere(&mut self, trial: &mut Trial<'_>, competitor: &CompetingPod, node: NodeId) -> bool {
        let (pod, reservations) = (&competitor.pod, self.attempt.reservations);
        let nominated = reservations.iter().filter(|room| room.has_victims());
        let wanted: Vec<_> = nominated.filter_map(|room| trial.node_id(&room.node)).chain([node]).collect();
        let could_take = |trial: &mut Trial<'_>, id| {
            trial.node_info(id).has_room_for(&pod.footprint()) && could_go_to(trial, competitor, id)
        };
        if trial.without(reservations.uids(), |trial| wanted.iter().any(|id| could_take(trial, *id))) {
            return false;
        }
        let Ok(prepared) = trial.prepare(pod) else { return false };
        let target = self.nodes_with_room.get(trial, pod).iter().copied().find(|id| {
            let leaving = self.leaving.get(&trial.node_info(*id).name).into_iter().flatten();
            trial.with_rollback(|trial| {
                leaving.for_each(|pod| trial.place(pod, *id));
                trial.fits(&prepared, *id)
            })
        });
        target.inspect(|id| trial.place(pod, *id)).is_some()
    }
}

/// A pod that its scheduler has found unschedulable is not expected to go elsewhere, whatever room we see for
/// it.
fn as_competitor(now: Time, pod: &Arc<Pod>) -> Option<CompetingPod> {
    let is_untried = pod.scheduling.unscheduled.is_none();
    let is_unserved = is_untried && pod.meta.created.is_some_and(|created| created + TRIED_WITHIN <= now);
    (!is_unserved).then(|| CompetingPod { pod: pod.clone(), replaces_on: None, comes_at_once: is_untried })
}

/// How many more pods the owner of a terminating pod will make. An owner with no replica count may replace
/// every pod.
fn missing_replicas(store: &Store, pod: &Pod) -> usize {
    let Some(owner) = store.owner_of(&pod.meta) else { return usize::MAX };
    if matches!(owner.kind(), Kind::DaemonSet | Kind::Job) {
        return usize::MAX;
    }
    let selected = store.pods_selected(pod.meta.namespace(), &owner.selector);
    let active = selected.iter().filter(|other| other.meta.owner == pod.meta.owner && other.is_active());
    owner.wanted().saturating_sub(active.count())
}

/// Whether it could take room on the node by the time that the victims are gone. Spread and affinity may be met by
/// then, and a replacement that is blocked may only lack the claims that will be made for it.
fn could_go_to(trial: &mut Trial<'_>, competitor: &CompetingPod, node: NodeId) -> bool {
    let (CompetingPod { pod, replaces_on, .. }, node_info) = (competitor, trial.node_info(node));

    // Its scheduler may add victims of its own to ours.
    let may_preempt = pod.spec.may_preempt != Some(false) && pod.scheduling.nominated_node.is_none();
    let makes_way = |other: &PodInfo| {
        other.pod.is_terminating() || (may_preempt && other.pod.priority() < pod.priority())
    };
    // Two schedulers can overfill a node, which has its room back once the kubelet has rejected a pod.
    let has_room = replaces_on.as_ref() == Some(&node_info.name)
        || node_info.has_room_without(&pod.footprint(), makes_way);
    if !has_room || !is_open_to(node_info, pod) {
        return false;
    }
    replaces_on.is_some()
        || trial.without(pods_where(node_info, makes_way).iter().map(|pod| pod.uid()), |trial| {
            trial
                .prepare(pod)
                .is_ok_and(|prepared| prepared.depends_on_other_pods() || trial.fits(&prepared, node))
        })
}
