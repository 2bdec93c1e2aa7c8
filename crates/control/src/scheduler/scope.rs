//! Keeps an attempt's cost to the part of the cluster that can matter to it.
//!
//! In a surge, thousands of pods are terminating or nominated. A pod's fit on a node depends only on those of that
//! node and on the few that are related to it, so only those are taken out of a trial.

use std::cell::OnceCell;
use std::sync::Arc;

use holdfast_model::{Map, Pod, Uid};
use holdfast_placement::{NodeId, Occupancy, PodInfo, PreparedPod, Rejection, Standing, Trial};

use super::attempt::{Attempt, could_make_way, keeps_its_room};
use super::reservations::{Reservation, Reservations};
use super::terminating::{TerminationForecast, due};
use crate::gate::Gate;

/// Some nodes, and the reservations that bear on the pod's fit there.
pub(super) struct Scope {
    nodes: Vec<NodeId>,
    reserved: Vec<Uid>,
    /// It has only the node that the pod is nominated for.
    pub(super) is_nominated_node: bool,
}

/// The pods that may come or go, of those that bear on some pod's fit on some nodes.
#[derive(Default)]
pub(super) struct Unsettled {
    pub(super) reserved: Vec<Uid>,
    /// Terminating or condemned.
    pub(super) going: Vec<Arc<Pod>>,
}

impl<'a, 'e> Attempt<'a, 'e> {
    /// The same attempt, which looks at no other nodes.
    pub(super) fn within(&self, trial: &Trial<'e>, nodes: Vec<NodeId>) -> Self {
        let Unsettled { mut reserved, going } = self.unsettled(trial, [(self.prepared, nodes.as_slice())]);
        reserved.extend(self.dependent_on_it().map(|room| room.uid().clone()));
        // Another scheduler can bring the replacement of a pod from any node.
        let forecast = if self.others.exist { OnceCell::new() } else { self.forecast_of(&going).into() };
        let nominated =
            self.reservations.nominated_node(self.pod().uid()).and_then(|name| trial.node_id(name));
        let is_nominated_node = nominated.is_some_and(|id| nodes == [id]);
        Self { scope: Some(Scope { nodes, reserved, is_nominated_node }), forecast, ..*self }
    }

    /// The reservations whose pod's spread or affinity counts this one.
    pub(super) fn dependent_on_it(&self) -> impl Iterator<Item = &'a Reservation> {
        self.reservations.depending_on([&self.pending.pod.meta.labels])
    }

    pub(super) fn nodes(&self, trial: &Trial<'e>) -> Vec<NodeId> {
        self.scope.as_ref().map_or_else(|| trial.nodes_for(self.prepared), |scope| scope.nodes.clone())
    }

    pub(super) fn unsettled<'p>(
        &self,
        trial: &Trial<'e>,
        pods: impl IntoIterator<Item = (&'p PreparedPod<'e>, &'p [NodeId])>,
    ) -> Unsettled
    where
        'e: 'p,
    {
        let is_unsettled = |other: &&PodInfo| {
            other.standing().is_held
                || other.standing().is_terminating
                || self.gate.is_condemned(other.pod.uid())
        };
        let (mut found, mut seen_labels) = (Map::default(), Vec::new());
        for (prepared, nodes) in pods {
            // Replicas have the same related pods.
            let Pod { meta, spec, .. } = &*prepared.pod;
            let kind = (meta.namespace(), &meta.labels, spec);
            let is_new = !seen_labels.contains(&kind);
            seen_labels.extend(is_new.then_some(kind));
            let related = is_new
                .then(|| related_that_could_go(trial, prepared, self.gate, i32::MIN))
                .into_iter()
                .flatten();
            let near = nodes.iter().flat_map(|id| &trial.node_info(*id).pods).chain(related);
            found.extend(near.filter(is_unsettled).map(|other| (other.pod.uid(), other)));
        }
        let mut unsettled = Unsettled::default();
        for (uid, other) in found {
            match other.occupancy {
                Occupancy::Held => unsettled.reserved.push(uid.clone()),
                _ => unsettled.going.push(other.pod.clone()),
            }
        }
        unsettled
    }

    /// The pods with reservations that are related to this one.
    pub(super) fn related_reservations(&self, trial: &Trial<'e>) -> Vec<Uid> {
        related_reservations(trial, self.prepared, self.reservations)
    }

    pub(super) fn forecast(&self) -> &TerminationForecast {
        self.forecast.get_or_init(|| self.forecast_of(self.terminating.with_condemned(self.gate)))
    }

    pub(super) fn forecast_of<'p>(
        &self,
        pods: impl IntoIterator<Item = &'p Arc<Pod>>,
    ) -> TerminationForecast {
        let mut forecast = self.terminating.forecast(self.now, self.settings, pods);
        let is_awaited = |pod: &mut Arc<Pod>| {
            self.reservations.beside(pod).chain(self.reservation()).any(|reservation| {
                reservation.nomination().is_some_and(|nomination| nomination.waits_for(due(self.now, pod)))
                    && !keeps_its_room(pod, &reservation.pod)
            })
        };
        forecast.slow.extend(forecast.unawaited.extract_if(.., is_awaited));
        forecast
    }

    fn in_scope(
        &self,
        all: impl Iterator<Item = &'a Reservation>,
        is_it: impl Fn(&Reservation) -> bool,
    ) -> Vec<Uid> {
        match &self.scope {
            Some(scope) => {
                let reservations = scope.reserved.iter().filter_map(|uid| self.reservations.get(uid));
                reservations.filter(|room| is_it(room)).map(|room| room.uid().clone()).collect()
            }
            None => all.filter(|room| is_it(room)).map(|room| room.uid().clone()).collect(),
        }
    }

    /// The pods whose room this one may take when it finds no other.
    pub(super) fn yielding_reservations(&self) -> Vec<Uid> {
        let (pod, is_first) = (self.pod(), self.behaviour().pinned_pods_go_first);
        self.in_scope(self.reservations.that_may_yield_to(pod), |room| room.yields_to(pod, is_first))
    }

    /// Those of them whose room can make a difference.
    pub(super) fn useful_yielding_reservations(&self, trial: &Trial<'e>) -> Vec<Uid> {
        let (pod, is_first) = (self.pod(), self.behaviour().pinned_pods_go_first);
        if self.reservations.that_may_yield_to(pod).next().is_none() {
            return Vec::new();
        }
        let related = self.related_reservations(trial);
        let below = Reservations::yield_below(pod);
        let may_yield = |other: &PodInfo| other.standing().is_held && other.standing().priority < below;
        let nodes = trial.nodes_holding(self.prepared.demand);
        let nodes = nodes.filter(|node| node.has_room_without(&self.prepared.footprint, may_yield));
        let on_nodes = nodes.flat_map(|node| self.reservations.on(&node.name));
        let useful = on_nodes
            .chain(related.iter().filter_map(|uid| self.reservations.get(uid)))
            .chain(self.dependent_on_it());
        useful.filter(|room| room.yields_to(pod, is_first)).map(|room| room.uid().clone()).collect()
    }

    /// The pods whose room is kept for a successor.
    pub(super) fn predecessors(&self) -> Vec<Uid> {
        self.in_scope(self.reservations.for_successors(), |room| room.expiry().is_some())
    }

    /// Those of the nodes on which some plan could place the pod, up to `most` of them. It errs towards yes.
    pub(super) fn promising(&self, trial: &mut Trial<'e>, nodes: Vec<NodeId>, most: usize) -> Vec<NodeId> {
        let could_go = |other: &PodInfo| {
            could_make_way(other, self.pod(), self.reservations, self.gate, self.behaviour())
        };
        promising(trial, self.prepared, self.gate, could_go, nodes, most)
    }
}

/// The pods with reservations that are related to this one.
pub(super) fn related_reservations<'e>(
    trial: &Trial<'e>,
    prepared: &PreparedPod<'e>,
    reservations: &Reservations,
) -> Vec<Uid> {
    if reservations.is_empty() {
        return Vec::new();
    }
    let held = trial.related_pods(prepared).with(|other| other.is_held);
    held.iter().map(|(_, other)| other.pod.uid().clone()).collect()
}

/// The related pods that have a reservation, are terminating or condemned, or rank below this priority.
fn related_that_could_go<'a, 'e>(
    trial: &'a Trial<'e>,
    prepared: &'a PreparedPod<'e>,
    gate: &Gate,
    below: i32,
) -> Vec<&'a PodInfo> {
    let related = trial.related_pods(prepared);
    if related.is_empty() {
        return Vec::new();
    }
    let could_go = |other: Standing| other.is_held || other.is_terminating || other.priority < below;
    let condemned = gate.condemned().filter_map(|pod| trial.pod_info(pod.uid()));
    let condemned = condemned.filter(|(_, other)| related.includes(other) && !could_go(other.standing()));
    related.with(could_go).into_iter().chain(condemned).map(|(_, other)| other).collect()
}

/// Those of the nodes on which the pod might fit without the pods that `could_go`, up to `most` of them.
pub(super) fn promising<'e>(
    trial: &mut Trial<'e>,
    prepared: &PreparedPod<'e>,
    gate: &Gate,
    could_go: impl Fn(&PodInfo) -> bool,
    nodes: Vec<NodeId>,
    most: usize,
) -> Vec<NodeId> {
    if nodes.is_empty() {
        return nodes;
    }
    let related = related_that_could_go(trial, prepared, gate, prepared.pod.priority()).into_iter();
    let movable: Vec<Arc<Pod>> =
        related.filter(|other| could_go(other)).map(|other| other.pod.clone()).collect();
    // Spread and affinity can be met without some of these pods, and yet not without all.
    let may_ease_spread = movable.iter().any(|pod| !pod.is_terminating());
    trial.without(movable.iter().map(|pod| pod.uid()), |trial| {
        let may_pass = |id| match trial.check_all_but_room(prepared, id) {
            Ok(()) => true,
            Err(Rejection::Spread) => may_ease_spread,
            Err(Rejection::Affinity) => !movable.is_empty(),
            Err(Rejection::AntiAffinity | Rejection::OthersAntiAffinity) => false,
            Err(rejection) => rejection.is_resolvable(),
        };
        let has_room = |id| trial.node_info(id).has_room_without(&prepared.footprint, &could_go);
        nodes.into_iter().filter(|id| may_pass(*id) && has_room(*id)).take(most).collect()
    })
}
