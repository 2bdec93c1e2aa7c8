//! The cluster as it is about to be: nodes that are going are closed, and the pods that need a home have one
//! if there is any.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{Key, Name, Node, Pod, Policy, Settings, Store, Time};
use holdfast_placement::{NodeId, Resident, Standing, Trial};

use super::alarm::Alarm;
use super::notes::{closed, reopened};
use super::seats::{Lot, Seats, lots};
use crate::vertical::replacement_spec;

/// Past its grace period by this much, a pod is not going to stop by being waited for.
const OVERDUE_AFTER: Duration = Duration::from_secs(30 + 1);

pub(super) fn overdue_at(pod: &Pod) -> Option<Time> {
    pod.meta.deletion.map(|deletion| deletion.due + OVERDUE_AFTER)
}

/// Whether it is on the node, or has been sent there. Others only have their room there in a plan.
pub(super) fn lives_on(resident: &Resident, node: &Name) -> bool {
    match resident.standing {
        Standing::Bound => resident.pod.node.as_ref() == Some(node),
        Standing::Binding => true,
        Standing::Held => false,
    }
}

/// Whether it must leave before its node can go.
pub(super) fn is_movable(pod: &Pod) -> bool {
    pod.is_active() && !pod.mirror && !pod.is_daemon()
}

/// The pod that its controller will make in its place. It keeps the UID, which its own claims name.
pub(super) fn replacement(store: &Store, settings: &Settings, pod: &Pod) -> Arc<Pod> {
    let spec = replacement_spec(store, settings, pod);
    Arc::new(Pod { meta: pod.meta.clone(), spec, ..Pod::default() })
}

pub(super) struct Demand {
    /// The nodes that stay, in the order in which they are filled.
    pub(super) seats: Seats,
    /// The pending pods, and the replacements of those on closed nodes, that fit on none of them.
    pub(super) homeless: Vec<Lot>,
    /// The nodes that turn out to be needed after all, each with a pod that needs it.
    pub(super) reprieved: Vec<(Name, Key)>,
}

/// A node that is going, and whether that is still ours to call off.
pub(super) struct Closing {
    pub(super) node: Arc<Node>,
    /// We are emptying it, so its pods will soon need other nodes.
    pub(super) is_drained: bool,
    pub(super) is_revocable: bool,
}

impl Demand {
    pub(super) fn settle<'a>(
        trial: &mut Trial<'_>,
        (now, alarm): (Time, &mut Alarm),
        settings: &Settings,
        pending: impl Iterator<Item = &'a Arc<Pod>>,
        closing: &[Closing],
    ) -> Self {
        clear_away(trial, now, alarm, settings);
        let mut seekers = Vec::new();
        let mut closed_ids = Vec::new();
        for Closing { node, is_drained, .. } in closing {
            let id = trial.put_node(closed(node, &settings.autoscaler));
            let guests: Vec<Arc<Pod>> = trial.site(id).residents.iter().map(|own| own.pod.clone()).collect();
            for pod in guests.iter().filter(|pod| !pod.mirror && !pod.is_daemon()) {
                trial.remove(pod.uid());
                let comes_back = *is_drained && pod.is_at_work() && pod.meta.owner.is_some();
                seekers.extend(comes_back.then(|| replacement(trial.store(), settings, pod)));
            }
            closed_ids.push(id);
        }
        for pod in pending.filter(|pod| pod.priority() >= settings.autoscaler.expendable_below) {
            let nominated = pod.scheduling.nominated_node.as_ref().and_then(|name| trial.node_id(name));
            match nominated.filter(|id| !closed_ids.contains(id)) {
                _ if trial.resident(pod.uid()).is_some() => {}
                Some(node) => trial.place(pod, node),
                None => seekers.push(pod.clone()),
            }
        }

        let is_open = |id: &NodeId| {
            !closed_ids.contains(id) && trial.site(*id).node.as_ref().is_some_and(|own| own.is_ready())
        };
        let mut open: Vec<NodeId> = trial.node_ids().iter().copied().filter(is_open).collect();
        // As the scheduler does, it leaves the unneeded nodes for last.
        open.sort_by_key(|id| {
            trial.site(*id).node.as_ref().and_then(|node| node.note.as_ref()?.unneeded_since).is_some()
        });
        let mut demand = Self { seats: Seats::new(open), homeless: lots(seekers), reprieved: Vec::new() };
        demand.seats.seat(trial, &mut demand.homeless);
        demand.homeless.retain(|lot| !lot[0].is_daemon());
        for Closing { node, .. } in closing.iter().filter(|own| own.is_revocable) {
            demand.offer(trial, reopened(node, &settings.autoscaler));
        }
        demand
    }

    /// It is better to keep a node than to remove it and add another.
    fn offer(&mut self, trial: &mut Trial<'_>, node: Arc<Node>) {
        let claimant = trial.briefly(|trial| {
            let id = trial.put_node(node.clone());
            let mut heads = self.homeless.iter().map(|lot| &lot[0]).filter(|_| node.is_ready());
            heads.find(|pod| trial.prepare(pod).is_ok_and(|fit| trial.fits(&fit, id)))
        });
        let is_its_own = |pod: &&Arc<Pod>| {
            trial
                .store()
                .pod(&pod.meta.key, pod.uid())
                .is_some_and(|own| own.node.as_ref() == Some(node.meta.name()))
        };
        if let Some(pod) = self.homeless.iter().flatten().find(is_its_own).or(claimant) {
            self.reprieved.push((node.meta.name().clone(), pod.meta.key.clone()));
            let id = trial.put_node(node);
            Seats::new(vec![id]).seat(trial, &mut self.homeless);
        }
    }
}

/// Takes out the pods whose room is there for the taking: the expendable, and those that the scheduler would
/// wait for.
fn clear_away(trial: &mut Trial<'_>, now: Time, alarm: &mut Alarm, settings: &Settings) {
    let mut gives_way = |pod: &Pod| {
        let is_stopping = overdue_at(pod).is_some_and(|at| !alarm.has_come(now, at));
        let is_due = pod.meta.deletion.is_some_and(|deletion| deletion.due <= now + settings.preemption_wait);
        let is_awaited = is_stopping && is_due && settings.policy == Policy::Holdfast;
        !pod.is_daemon()
            && !pod.mirror
            && (is_awaited || pod.priority() < settings.autoscaler.expendable_below)
    };
    let residents = trial.node_ids().iter().flat_map(|id| &trial.site(*id).residents);
    let pods: Vec<Arc<Pod>> = residents.map(|own| &own.pod).filter(|pod| gives_way(pod)).cloned().collect();
    pods.iter().for_each(|pod| trial.remove(pod.uid()));
}
