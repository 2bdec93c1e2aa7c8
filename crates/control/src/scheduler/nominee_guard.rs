//! Keeps a placement from undoing a nominee's topology spread or affinity.
//!
//! A reservation protects a nominee's resources, ports and anti-affinity. Spread and affinity are checked
//! only for the pod that is being placed, so a pod with no rules of its own could break them.

use std::sync::Arc;

use holdfast_model::{Labels, Pod, Uid};
use holdfast_placement::{NodeId, PreparedPod, Trial};

use super::reservations::Reservations;

/// The nominees that must still fit on their nodes after a placement.
#[derive(Default)]
pub(super) struct NomineeGuard<'e> {
    protected: Vec<(PreparedPod<'e>, NodeId)>,
    /// The pods that will be gone when the protected nominees are bound.
    awaited: Vec<Uid>,
    /// The pods with reservations. A nominee must fit with and without them, as must any pod that is bound.
    reserved: Vec<Uid>,
}

/// Whether the pod's hard spread or required affinity counts pods with such labels.
pub(super) fn depends_on(pod: &Pod, labels: &Labels) -> bool {
    pod.spec.hard_spread().any(|spread| spread.selector.matches(labels))
        || pod.spec.affinity.required.iter().any(|term| term.selector.matches(labels))
}

impl<'e> NomineeGuard<'e> {
    /// Guards each nominee that is in the trial, is `at_risk`, and would fit once `awaited` are gone.
    pub(super) fn new(
        trial: &mut Trial<'e>,
        reservations: &Reservations,
        at_risk: impl Fn(&Pod) -> bool,
        awaited: impl FnOnce() -> Vec<Uid>,
    ) -> Self {
        let nominees = reservations.iter().filter(|room| room.expiry().is_none() && at_risk(&room.pod));
        let nominees: Vec<_> =
            nominees.filter_map(|room| Some((&room.pod, trial.pod_info(room.uid())?.0))).collect();
        if nominees.is_empty() {
            return Self::default();
        }
        let (awaited, reserved): (Vec<Uid>, Vec<Uid>) = (awaited(), reservations.uids().cloned().collect());
        let protect = |trial: &mut Trial<'e>, pod, node| {
            let prepared = trial.prepare(pod).ok()?;
            let fits =
                trial.fits(&prepared, node) && trial.without(&reserved, |trial| trial.fits(&prepared, node));
            fits.then_some((prepared, node))
        };
        let protected = trial.without(&awaited, |trial| {
            let nominees = nominees.into_iter();
            nominees
                .filter_map(|(pod, node)| trial.without([pod.uid()], |trial| protect(trial, pod, node)))
                .collect()
        });
        Self { protected, awaited, reserved }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.protected.is_empty()
    }

    /// Keeps the nodes on which `pod` would leave every protected nominee fitting. A nominee must not come to
    /// depend on `pod`, or the two could wait for each other.
    pub(super) fn retain_allowed(&self, trial: &mut Trial<'e>, pod: &Arc<Pod>, nodes: &mut Vec<NodeId>) {
        if !self.is_empty() {
            trial.without(&self.awaited, |trial| {
                self.retain_harmless(trial, pod, nodes);
                trial.without(&self.reserved, |trial| self.retain_harmless(trial, pod, nodes));
            });
        }
    }

    fn retain_harmless(&self, trial: &mut Trial<'e>, pod: &Arc<Pod>, nodes: &mut Vec<NodeId>) {
        let fit_without_it = self.all_fit(trial);
        let fit_with_it = |trial: &mut Trial<'e>, node| {
            trial.place(pod, node);
            self.all_fit(trial)
        };
        nodes.retain(|node| fit_without_it && trial.with_rollback(|trial| fit_with_it(trial, *node)));
    }

    fn all_fit(&self, trial: &mut Trial<'e>) -> bool {
        let mut nominees = self.protected.iter();
        nominees
            .all(|(prepared, node)| trial.without([prepared.pod.uid()], |trial| trial.fits(prepared, *node)))
    }
}
