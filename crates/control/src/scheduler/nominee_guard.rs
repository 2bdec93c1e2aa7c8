//! Keeps a placement from undoing a nominee's topology spread or affinity.
//!
//! A reservation protects a nominee's resources, ports and anti-affinity. Spread and affinity are checked
//! only for the pod that is being placed, so a pod with no rules of its own could break them.

use std::sync::Arc;

use holdfast_model::{Labels, Pod, Selector, Uid};
use holdfast_placement::{NodeId, PreparedPod, Trial};

use super::attempt::Attempt;
use super::scope::Unsettled;

type Nominee<'e> = (PreparedPod<'e>, NodeId);

/// The nominees that must still fit on their nodes after a placement.
#[derive(Default)]
pub(super) struct NomineeGuard<'e> {
    protected: Vec<Nominee<'e>>,
    /// Which of them fit while the pods with reservations are counted, and which while they are not. One that waits for
    /// its turn is only among the first, and one that is to displace a lesser nominee only among the second.
    with_reserved: Vec<usize>,
    without_reserved: Vec<usize>,
    /// The pods that will be gone when the protected nominees are bound.
    awaited: Vec<Uid>,
    /// The pods with reservations. A nominee must fit with and without them, as must any pod that is bound.
    reserved: Vec<Uid>,
}

/// Whether the pod's hard spread or required affinity counts pods with such labels.
pub(super) fn depends_on(pod: &Pod, labels: &Labels) -> bool {
    counting_selectors(pod).any(|selector| selector.matches(labels))
}

/// Those of the pod's hard spread and required affinity.
pub(super) fn counting_selectors(pod: &Pod) -> impl Iterator<Item = &Selector> {
    let spread = pod.spec.hard_spread().map(|spread| &spread.selector);
    spread.chain(pod.spec.affinity.required.iter().map(|term| &term.selector))
}

impl<'e> Attempt<'_, 'e> {
    /// Guards each nominee that is in the trial, whose rules count one of these pods, and that would fit once the
    /// awaited pods are gone.
    pub(super) fn guard(&self, trial: &mut Trial<'e>, pods: &[&Arc<Pod>]) -> NomineeGuard<'e> {
        if !self.behaviour().nominees_count_on_all_nodes {
            return NomineeGuard::default();
        }
        let at_risk = self.reservations.depending_on(pods.iter().map(|pod| &pod.meta.labels));
        let others = || pods.iter().filter(|pod| pod.uid() != self.pod().uid());
        let protected: Vec<_> = at_risk
            .filter(|room| {
                !self.takes_turns_with(room) || others().any(|pod| depends_on(&room.pod, &pod.meta.labels))
            })
            .filter_map(|room| Some((trial.pod_info(room.uid())?.0, trial.prepare(&room.pod).ok()?)))
            .map(|(node, prepared)| (prepared, node))
            .collect();
        let places = protected.iter().map(|(prepared, node)| (prepared, std::slice::from_ref(node)));
        let Unsettled { reserved, going } = self.unsettled(trial, places);
        let awaited: Vec<Uid> = self.forecast_of(&going).awaited().map(|pod| pod.uid().clone()).collect();
        let fitting =
            |trial: &mut Trial<'e>| (0..protected.len()).filter(|at| fits(trial, &protected[*at])).collect();
        let (with_reserved, without_reserved) =
            trial.without(&awaited, |trial| (fitting(trial), trial.without(&reserved, fitting)));
        NomineeGuard { protected, with_reserved, without_reserved, awaited, reserved }
    }
}

fn fits<'e>(trial: &mut Trial<'e>, (prepared, node): &Nominee<'e>) -> bool {
    trial.without([prepared.pod.uid()], |trial| trial.fits(prepared, *node))
}

impl<'e> NomineeGuard<'e> {
    pub(super) fn is_empty(&self) -> bool {
        self.with_reserved.is_empty() && self.without_reserved.is_empty()
    }

    /// Keeps the nodes on which `pod` would leave every protected nominee fitting. A nominee must not come to
    /// depend on `pod`, or the two could wait for each other.
    pub(super) fn retain_allowed(&self, trial: &mut Trial<'e>, pod: &Arc<Pod>, nodes: &mut Vec<NodeId>) {
        if !self.is_empty() {
            trial.without(&self.awaited, |trial| {
                self.retain_harmless(trial, &self.with_reserved, pod, nodes);
                trial.without(&self.reserved, |trial| {
                    self.retain_harmless(trial, &self.without_reserved, pod, nodes)
                });
            });
        }
    }

    fn retain_harmless(
        &self,
        trial: &mut Trial<'e>,
        which: &[usize],
        pod: &Arc<Pod>,
        nodes: &mut Vec<NodeId>,
    ) {
        let all_fit = |trial: &mut Trial<'e>| which.iter().all(|at| fits(trial, &self.protected[*at]));
        let fit_without_it = all_fit(trial);
        let fit_with_it = |trial: &mut Trial<'e>, node| {
            trial.place(pod, node);
            all_fit(trial)
        };
        nodes.retain(|node| fit_without_it && trial.with_rollback(|trial| fit_with_it(trial, *node)));
    }
}
