//! Room that is kept for a pod that is not bound yet.
//!
//! A pod with a reservation counts in the engine like any other, so every filter on every node respects it.

use std::sync::Arc;

use holdfast_model::{Key, Map, Name, Pod, Time, Uid};
use holdfast_protocol::Reason;

/// Room on a node that is kept for one pod.
#[derive(Debug)]
pub(super) struct Reservation {
    pub(super) pod: Arc<Pod>,
    pub(super) node: Name,
    pub(super) kind: ReservationKind,
}

/// Why room is reserved.
#[derive(Debug)]
pub(super) enum ReservationKind {
    /// The pod fits, and waits for its volumes or until its binding can be sent.
    Binding,
    /// The pod waits for others to leave.
    Nomination(Nomination),
    /// Another scheduler has nominated the pod.
    Foreign,
    /// The pod was a DaemonSet's and is gone, or is only expected. The DaemonSet's next pod can run nowhere
    /// else.
    Successor { until: Time },
}

/// What is known of one of our pods' nomination to a node.
#[derive(Debug, Default)]
pub(super) struct Nomination {
    /// `None` if there were no victims, or if the decision was made before a restart.
    pub(super) reason: Option<Arc<Reason>>,
    pub(super) has_victims: bool,
    /// It counts on terminating pods that are due by this time, though that is past `preemption-wait`.
    pub(super) waits_until: Option<Time>,
    /// It was read back from the pod, which does not tell whether there were victims.
    pub(super) is_restored: bool,
    /// Some victims were spared because their termination failed, so the choice is to be made again.
    pub(super) is_interrupted: bool,
    /// The pods that wait for another scheduler have changed since the victims were chosen.
    pub(super) has_new_competitors: bool,
    /// The scheduler that has since bound a pod of no higher priority to the node.
    pub(super) taken_by: Option<Name>,
}

impl ReservationKind {
    pub(super) fn restored_nomination() -> Self {
        Self::Nomination(Nomination { is_restored: true, ..Nomination::default() })
    }
}

impl Nomination {
    pub(super) fn may_have_victims(&self) -> bool {
        self.has_victims || self.is_restored
    }

    /// A restored nomination may have counted on any pod, and a restart must not cause more victims.
    pub(super) fn waits_for(&self, due: Time) -> bool {
        self.is_restored || Some(due) <= self.waits_until
    }
}

impl Reservation {
    pub(super) fn new(pod: &Arc<Pod>, node: &Name, kind: ReservationKind) -> Self {
        Self { pod: pod.clone(), node: node.clone(), kind }
    }

    /// Whether `other` is bound to the same node.
    pub(super) fn is_beside(&self, other: &Pod) -> bool {
        other.node.as_ref() == Some(&self.node)
    }

    pub(super) fn has_victims(&self) -> bool {
        self.nomination().is_some_and(|nomination| nomination.has_victims)
    }

    /// When it lapses, if it is kept for a successor.
    pub(super) fn expiry(&self) -> Option<Time> {
        if let ReservationKind::Successor { until } = self.kind { Some(until) } else { None }
    }

    pub(super) fn uid(&self) -> &Uid {
        self.pod.uid()
    }

    pub(super) fn priority(&self) -> i32 {
        self.pod.priority()
    }

    pub(super) fn nomination(&self) -> Option<&Nomination> {
        if let ReservationKind::Nomination(nomination) = &self.kind { Some(nomination) } else { None }
    }

    fn nomination_mut(&mut self) -> Option<&mut Nomination> {
        if let ReservationKind::Nomination(nomination) = &mut self.kind { Some(nomination) } else { None }
    }

    /// Whether a plan for `pod` might count on this room.
    pub(super) fn may_give_way_to(&self, pod: &Pod) -> bool {
        matches!(self.kind, ReservationKind::Successor { .. }) || self.yields_to(pod, true)
    }

    /// Whether `pod` may take this room when it finds no other.
    fn yields_to(&self, pod: &Pod, pinned_pods_go_first: bool) -> bool {
        let had_no_victims = || self.nomination().is_some_and(|nomination| !nomination.may_have_victims());
        let has_less_choice = || pod.spec.pinned_node().is_some() && self.pod.spec.pinned_node().is_none();
        let is_peer = self.priority() == pod.priority();
        self.priority() < pod.priority()
            || (pinned_pods_go_first && is_peer && had_no_victims() && has_less_choice())
    }
}

/// All reservations, by the UID of their pod.
#[derive(Default)]
pub(super) struct Reservations(Map<Uid, Reservation>);

impl Reservations {
    pub(super) fn get(&self, uid: &Uid) -> Option<&Reservation> {
        self.0.get(uid)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Reservation> {
        self.0.values()
    }

    pub(super) fn uids(&self) -> impl Iterator<Item = &Uid> {
        self.0.keys()
    }

    pub(super) fn insert(&mut self, reservation: Reservation) {
        self.0.insert(reservation.uid().clone(), reservation);
    }

    pub(super) fn remove(&mut self, uid: &Uid) -> Option<Reservation> {
        self.0.swap_remove(uid)
    }

    pub(super) fn nominated_node(&self, uid: &Uid) -> Option<&Name> {
        self.get(uid).and_then(|reservation| reservation.nomination().and(Some(&reservation.node)))
    }

    /// The nominations of our other pods.
    pub(super) fn nominees_besides(&self, pod: &Pod) -> impl Iterator<Item = &Reservation> {
        self.iter().filter(|other| other.nomination().is_some() && other.uid() != pod.uid())
    }

    /// The pods that other schedulers have nominated for the node.
    pub(super) fn foreign_nominees(&self, node: &Name) -> impl Iterator<Item = &Arc<Pod>> {
        let foreign = self.iter().filter(|other| matches!(other.kind, ReservationKind::Foreign));
        foreign.filter(move |other| other.node == *node).map(|other| &other.pod)
    }

    pub(super) fn nomination_mut(&mut self, uid: &Uid) -> Option<&mut Nomination> {
        self.0.get_mut(uid)?.nomination_mut()
    }

    /// Notes that another scheduler has bound `pod` where pods of at least its priority are nominated.
    pub(super) fn note_foreign_binding(&mut self, pod: &Pod, node: &Name) {
        let on_node =
            self.0.values_mut().filter(|other| other.node == *node && other.priority() >= pod.priority());
        for nomination in on_node.filter_map(Reservation::nomination_mut) {
            nomination.taken_by = Some(pod.spec.scheduler.clone());
        }
    }

    pub(super) fn note_competitor(&mut self) {
        for nomination in self.0.values_mut().filter_map(Reservation::nomination_mut) {
            nomination.has_new_competitors = true;
        }
    }

    pub(super) fn using(&self, claim: &Key) -> Vec<Uid> {
        self.uids_where(|reservation| reservation.pod.uses_claim(claim)).cloned().collect()
    }

    pub(super) fn yielding_to(&self, pod: &Pod, pinned_pods_go_first: bool) -> Vec<Uid> {
        self.uids_where(|reservation| reservation.yields_to(pod, pinned_pods_go_first)).cloned().collect()
    }

    /// The pods whose room is kept for a successor.
    pub(super) fn predecessors(&self) -> impl Iterator<Item = &Uid> {
        self.uids_where(|reservation| reservation.expiry().is_some())
    }

    /// The reservation that is meant for this DaemonSet pod, by the UID of its predecessor.
    pub(super) fn inherited_by(&self, pod: &Pod, node: &Name) -> Option<Uid> {
        let is_like = |other: &Reservation| other.node == *node && other.pod.meta.owner == pod.meta.owner;
        self.uids_where(|other| other.expiry().is_some() && is_like(other)).next().cloned()
    }

    pub(super) fn expired(&self, now: Time) -> Vec<Uid> {
        self.uids_where(|reservation| reservation.expiry().is_some_and(|at| at <= now)).cloned().collect()
    }

    pub(super) fn next_expiry(&self) -> Option<Time> {
        self.iter().filter_map(Reservation::expiry).min()
    }

    fn uids_where(&self, is_wanted: impl Fn(&Reservation) -> bool) -> impl Iterator<Item = &Uid> {
        self.iter().filter(move |reservation| is_wanted(reservation)).map(Reservation::uid)
    }
}
