//! Room that is kept for a pod that is not bound yet.
//!
//! A pod with a reservation counts in the engine like any other, so every filter on every node respects it.

use std::collections::BTreeSet;
use std::sync::Arc;

use holdfast_model::{Key, Labels, Map, Name, Pod, SelectorIndex, Time, Uid};
use holdfast_placement::Diagnosis;
use holdfast_protocol::Reason;

use super::nominee_guard::{counting_selectors, depends_on};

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
    /// Why the pod did not fit when it was nominated.
    pub(super) diagnosis: Option<Diagnosis>,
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
    pub(super) fn yields_to(&self, pod: &Pod, pinned_pods_go_first: bool) -> bool {
        let had_no_victims = || self.nomination().is_some_and(|nomination| !nomination.may_have_victims());
        let has_less_choice = || pod.spec.pinned_node().is_some() && self.pod.spec.pinned_node().is_none();
        let is_peer = self.priority() == pod.priority();
        self.priority() < pod.priority()
            || (pinned_pods_go_first && is_peer && had_no_victims() && has_less_choice())
    }
}

/// All reservations, by the UID of their pod.
#[derive(Default)]
pub(super) struct Reservations {
    all: Map<Uid, Reservation>,
    by_node: Map<Name, Vec<Uid>>,
    by_priority: BTreeSet<(i32, Uid)>,
    expiries: BTreeSet<(Time, Uid)>,
    /// The pending pods that have a hard topology spread or a required affinity.
    dependent: SelectorIndex<Uid>,
}

impl Reservations {
    pub(super) fn get(&self, uid: &Uid) -> Option<&Reservation> {
        self.all.get(uid)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Reservation> {
        self.all.values()
    }

    pub(super) fn uids(&self) -> impl Iterator<Item = &Uid> {
        self.all.keys()
    }

    pub(super) fn on(&self, node: &str) -> impl Iterator<Item = &Reservation> + use<'_> {
        self.each(self.by_node.get(node).into_iter().flatten())
    }

    /// Those on the node that the pod is bound to.
    pub(super) fn beside(&self, pod: &Pod) -> impl Iterator<Item = &Reservation> + use<'_> {
        self.on(pod.node.as_deref().unwrap_or_default())
    }

    /// Those whose pod can stop fitting when a pod with one of these sets of labels comes or goes on any node.
    pub(super) fn depending_on<'a>(
        &'a self,
        labels: impl IntoIterator<Item = &'a Labels>,
    ) -> impl Iterator<Item = &'a Reservation> {
        let mut found = Map::default();
        for labels in labels.into_iter().filter(|_| !self.dependent.is_empty()) {
            let rooms = self.each(self.dependent.candidates(labels));
            found.extend(rooms.filter(|room| depends_on(&room.pod, labels)).map(|room| (room.uid(), room)));
        }
        found.into_values()
    }

    pub(super) fn for_successors(&self) -> impl Iterator<Item = &Reservation> {
        self.each(self.expiries.iter().map(|(_, uid)| uid))
    }

    /// None of this priority or more yields to the pod.
    pub(super) fn yield_below(pod: &Pod) -> i32 {
        pod.priority().saturating_add(pod.spec.pinned_node().is_some().into())
    }

    /// All that yield to the pod, and some more.
    pub(super) fn that_may_yield_to(&self, pod: &Pod) -> impl Iterator<Item = &Reservation> + use<'_> {
        let end = Self::yield_below(pod);
        let lower = self.by_priority.iter().take_while(move |(priority, _)| *priority < end);
        self.each(lower.map(|(_, uid)| uid))
    }

    fn each<'a>(&'a self, uids: impl Iterator<Item = &'a Uid>) -> impl Iterator<Item = &'a Reservation> {
        uids.filter_map(|uid| self.get(uid))
    }

    pub(super) fn insert(&mut self, reservation: Reservation) {
        let uid = reservation.uid().clone();
        self.remove(&uid);
        self.by_node.entry(reservation.node.clone()).or_default().push(uid.clone());
        self.by_priority.insert((reservation.priority(), uid.clone()));
        if let Some(at) = reservation.expiry() {
            self.expiries.insert((at, uid.clone()));
        } else {
            counting_selectors(&reservation.pod)
                .for_each(|selector| self.dependent.insert(selector, uid.clone()));
        }
        self.all.insert(uid, reservation);
    }

    pub(super) fn remove(&mut self, uid: &Uid) -> Option<Reservation> {
        let reservation = self.all.swap_remove(uid)?;
        let on_node = self.by_node.entry(reservation.node.clone()).or_default();
        on_node.retain(|other| other != uid);
        if on_node.is_empty() {
            self.by_node.swap_remove(&reservation.node);
        }
        self.by_priority.remove(&(reservation.priority(), uid.clone()));
        reservation.expiry().inspect(|at| _ = self.expiries.remove(&(*at, uid.clone())));
        counting_selectors(&reservation.pod).for_each(|selector| self.dependent.remove(selector, uid));
        Some(reservation)
    }

    pub(super) fn nominated_node(&self, uid: &Uid) -> Option<&Name> {
        self.get(uid).and_then(|reservation| reservation.nomination().and(Some(&reservation.node)))
    }

    /// The pods that other schedulers have nominated for the node.
    pub(super) fn foreign_nominees(&self, node: &Name) -> impl Iterator<Item = &Arc<Pod>> {
        self.on(node).filter(|other| matches!(other.kind, ReservationKind::Foreign)).map(|other| &other.pod)
    }

    pub(super) fn nomination_mut(&mut self, uid: &Uid) -> Option<&mut Nomination> {
        self.all.get_mut(uid)?.nomination_mut()
    }

    /// Notes that another scheduler has bound `pod` where pods of at least its priority are nominated.
    pub(super) fn note_foreign_binding(&mut self, pod: &Pod, node: &Name) {
        for uid in self.by_node.get(node).into_iter().flatten() {
            let outranking = self.all.get_mut(uid).filter(|other| other.priority() >= pod.priority());
            if let Some(nomination) = outranking.and_then(Reservation::nomination_mut) {
                nomination.taken_by = Some(pod.spec.scheduler.clone());
            }
        }
    }

    pub(super) fn note_competitor(&mut self) {
        for nomination in self.all.values_mut().filter_map(Reservation::nomination_mut) {
            nomination.has_new_competitors = true;
        }
    }

    pub(super) fn using(&self, claim: &Key) -> Vec<Uid> {
        self.iter().filter(|room| room.pod.uses_claim(claim)).map(|room| room.uid().clone()).collect()
    }

    /// The reservation that is meant for this DaemonSet pod, by the UID of its predecessor.
    pub(super) fn inherited_by(&self, pod: &Pod, node: &Name) -> Option<Uid> {
        let is_like =
            |other: &&Reservation| other.expiry().is_some() && other.pod.meta.owner == pod.meta.owner;
        self.on(node).find(is_like).map(|other| other.uid().clone())
    }

    pub(super) fn expired(&self, now: Time) -> Vec<Uid> {
        self.expiries.iter().take_while(|(at, _)| *at <= now).map(|(_, uid)| uid.clone()).collect()
    }

    pub(super) fn next_expiry(&self) -> Option<Time> {
        self.expiries.first().map(|(at, _)| *at)
    }
}
