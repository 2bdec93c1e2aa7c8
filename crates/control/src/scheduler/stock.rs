//! How kube-scheduler 1.34 treats nominees.

use holdfast_model::Uid;
use holdfast_placement::{NodeId, PreparedPod, Trial};

use super::attempt::Attempt;
use super::reservations::Reservations;
use super::scope::related_reservations;

/// Takes out of the trial, and returns, the nominees that would count on other nodes than their own.
pub(super) fn hide_related_nominees<'e>(
    trial: &mut Trial<'e>,
    prepared: &PreparedPod<'e>,
    reservations: &Reservations,
) -> Vec<Uid> {
    let mut nominees = related_reservations(trial, prepared, reservations);
    nominees.retain(|uid| reservations.nominated_node(uid).is_some());
    nominees.iter().for_each(|uid| trial.remove(uid));
    nominees
}

impl<'e> Attempt<'_, 'e> {
    /// kube-scheduler counts only the nominees of this node, and a pod must fit both with and without them.
    pub(super) fn fits_with_nominated_pods(&self, trial: &mut Trial<'e>, id: NodeId) -> bool {
        let node = &trial.node_info(id).name;
        let unseen = self.unseen_nominees.iter().filter_map(|uid| self.reservations.get(uid));
        let seen: Vec<_> =
            unseen.filter(|room| room.node == *node && room.priority() >= self.pod().priority()).collect();
        trial.fits(self.prepared, id)
            && (seen.is_empty()
                || trial.with_rollback(|trial| {
                    seen.iter().for_each(|reservation| trial.place(&reservation.pod, id));
                    trial.fits(self.prepared, id)
                }))
    }

    /// Its scores count no nominee. These are the ones that would change the scores of the nodes.
    pub(super) fn nominees_in_scores(&self, trial: &Trial<'e>, nodes: &[NodeId]) -> Vec<Uid> {
        if self.behaviour().nominees_count_on_all_nodes || self.reservations.is_empty() || nodes.len() < 2 {
            return Vec::new();
        }
        let on_nodes = nodes.iter().flat_map(|id| self.reservations.on(&trial.node_info(*id).name));
        let namespace = self.pod().meta.namespace();
        let in_namespace = self.reservations.iter().filter(|room| room.pod.meta.namespace() == namespace);
        let nominees = on_nodes.chain(in_namespace).filter(|room| room.nomination().is_some());
        nominees.map(|room| room.uid().clone()).collect()
    }
}
