//! Lets the replicas of a hard topology spread preempt at the same time.
//!
//! A pod is bound only where it fits with the nominees and without them. If it were nominated only there too, each
//! domain would gain one replica in a grace period. But replicas that fit together can be bound in turn, the emptiest
//! domain first, so their nominations may count on each other.

use holdfast_model::Pod;
use holdfast_model::well_known::HOSTNAME;
use holdfast_placement::{Engine, Rejection, Trial};

use super::attempt::Attempt;
use super::nominee_guard::depends_on;
use super::reservations::{Reservation, ReservationKind};

/// Each binding has the nominees that wait for their turn tried again, so their number is kept down.
const MAX_NOMINEES: usize = 100;

/// How many replicas of a pod with a hard spread may be nominated at once.
pub(super) fn most_nominees(pod: &Pod, engine: &Engine) -> usize {
    let is_by_node = pod.spec.hard_spread().all(|spread| spread.topology_key == HOSTNAME);
    if is_by_node { MAX_NOMINEES.max(engine.node_ids().len()) } else { MAX_NOMINEES }
}

fn can_take_turns(pod: &Pod) -> bool {
    let mut spread = pod.spec.hard_spread().peekable();
    spread.peek().is_some()
        && spread.all(|spread| spread.selector.matches(&pod.meta.labels))
        && pod.spec.affinity.required.is_empty()
}

/// Whether they have the same hard spread, which counts them both. They need not have the same owner.
pub(super) fn take_turns(a: &Pod, b: &Pod) -> bool {
    let are_alike = || {
        let mut keys = a.spec.hard_spread().flat_map(|spread| &spread.match_label_keys);
        a.priority() == b.priority()
            && keys.all(|key| a.meta.labels.get(key) == b.meta.labels.get(key))
            && a.spec.hard_spread().eq(b.spec.hard_spread())
            && (&a.spec.node_rules, &a.spec.tolerations) == (&b.spec.node_rules, &b.spec.tolerations)
    };
    a.meta.namespace() == b.meta.namespace() && can_take_turns(a) && can_take_turns(b) && are_alike()
}

/// Whether the nominee's node has yet to make room for it.
pub(super) fn waits_for_room(engine: &Engine, nominee: &Pod) -> bool {
    engine.pod_info(nominee.uid()).is_some_and(|(id, own)| {
        !engine.node_info(id).has_room_without(&own.footprint, |other| other.standing().is_held)
    })
}

impl<'e> Attempt<'_, 'e> {
    /// Once it is nominated, it also takes turns with its peers of other spreads, or each could wait so as to spare the other.
    pub(super) fn takes_turns_with(&self, room: &Reservation) -> bool {
        let (pod, other) = (self.pod(), &room.pod);
        let are_both_nominated = || {
            self.scope.as_ref().is_some_and(|scope| scope.is_nominated_node)
                && (pod.meta.namespace(), pod.priority()) == (other.meta.namespace(), other.priority())
                && can_take_turns(pod)
                && can_take_turns(other)
                && depends_on(other, &pod.meta.labels)
        };
        let is_coming = match room.kind {
            ReservationKind::Nomination(_) => true,
            // No pod preempts on the strength of a volume, but one that has done so keeps its room.
            ReservationKind::Binding => self.reservation().is_some(),
            ReservationKind::Foreign | ReservationKind::Successor { .. } => false,
        };
        is_coming && other.uid() != pod.uid() && (take_turns(pod, other) || are_both_nominated())
    }

    pub(super) fn nominated_replicas(&self) -> impl Iterator<Item = &Reservation> {
        self.dependent_on_it().filter(|room| self.takes_turns_with(room))
    }

    /// Whether so many of its replicas are nominated that it must wait for one to be bound.
    pub(super) fn has_too_many_ahead(&self, trial: &Trial<'e>) -> bool {
        self.behaviour().nominees_count_on_all_nodes
            && self.reservation().is_none()
            && self.nominated_replicas().count() >= most_nominees(self.pod(), trial)
    }

    /// Under one constraint it is always some replica's turn. Several can each want another replica to go first.
    pub(super) fn is_deadlocked(&self, trial: &mut Trial<'e>) -> bool {
        let replicas: Vec<&Reservation> = self.nominated_replicas().collect();
        let has_one_constraint = self.pod().spec.hard_spread().count() < 2
            && replicas.iter().all(|room| take_turns(self.pod(), &room.pod));
        if has_one_constraint || replicas.iter().any(|room| waits_for_room(trial, &room.pod)) {
            return false;
        }
        let places: Vec<_> =
            replicas.iter().filter_map(|room| Some((&room.pod, trial.node_id(&room.node)?))).collect();
        trial.without(&self.related_reservations(trial), |trial| {
            places.iter().all(|(pod, id)| {
                trial
                    .prepare(pod)
                    .is_ok_and(|own| trial.check_all_but_room(&own, *id) == Err(Rejection::Spread))
            })
        })
    }
}
