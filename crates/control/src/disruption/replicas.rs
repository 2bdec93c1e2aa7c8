//! How many replicas of a workload are in service, and whether it can spare one more.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::autoscaler::RemovalPurpose;
use holdfast_model::{Name, Node, Pod, Set, Store, Strategy, Time, Uid, Workload};

use crate::gate::Gate;
use crate::workload::Controller;
use crate::workload::objection::Objection;
use crate::writes::Writes;

/// A pod that crashed this lately may crash again. It is more than the kubelet's longest back-off.
const CRASH_LOOP_WINDOW: Duration = Duration::from_secs(6 * 60);

/// A successor without probes is Ready at once, so it must also outlive its start.
const SUCCESSOR_READY_FOR: Duration = Duration::from_secs(30);

/// The availability of one workload's replicas at one moment.
pub(super) struct Replicas {
    /// The desired number of replicas, or the actual number if a rollout makes that higher.
    pub(super) wanted: usize,
    available: Set<Uid>,
    /// The pods that are Ready between two crashes.
    flapping: Set<Uid>,
    next_available: Option<Time>,
    /// A pod is terminating, waits for a node, or has just had its turn.
    is_changing: bool,
    /// An ordered StatefulSet's name, and its first ordinal that keeps failing. It starts none after that one.
    first_failing: Option<(Name, usize)>,
}

impl Replicas {
    pub(super) fn count(now: Time, store: &Store, gate: &Gate, writes: &Writes, top: Controller<'_>) -> Self {
        let mut pods = top.pods(store);
        let is_surging = pods.extract_if(.., |pod| pod.release.is_some()).count() > 0;
        let is_leaving = |pod: &Pod| pod.is_terminating() || gate.is_condemned(pod.uid());
        let staying = pods.iter().filter(|pod| !is_leaving(pod)).count();
        let min_ready = top.workload.map(|workload| workload.min_ready).unwrap_or_default();
        let min_ready = if is_surging { min_ready.max(SUCCESSOR_READY_FOR) } else { min_ready };
        let (mut available, mut flapping, mut next_available) =
            (Set::default(), Set::default(), None::<Time>);
        for pod in pods.iter().filter(|pod| !is_leaving(pod) && !is_about_to_stop(store, writes, pod)) {
            match pod.status.ready_since.map(|since| since + min_ready) {
                Some(from) if now < from && !min_ready.is_zero() => {
                    next_available = Some(next_available.map_or(from, |next| next.min(from)));
                }
                Some(_) if is_crash_looping(now, pod) => drop(flapping.insert(pod.uid().clone())),
                Some(_) => drop(available.insert(pod.uid().clone())),
                None => {}
            }
        }
        Self {
            wanted: top.replicas().unwrap_or(pods.len()).max(staying),
            available,
            flapping,
            next_available,
            is_changing: pods.iter().any(|pod| is_leaving(pod) || pod.node.is_none()),
            first_failing: top.workload.and_then(|workload| first_failing(now, workload, &pods)),
        }
    }

    /// `batch` is how many replicas may be out of service at once.
    pub(super) fn can_spare(&self, pod: &Pod, is_down: bool, batch: usize) -> Result<(), Objection> {
        let missing = self.wanted.saturating_sub(self.available.len());
        if pod.release.is_some() {
            let has_successor = !self.available.is_empty() || self.wanted == 0;
            return has_successor.then_some(()).ok_or(Objection::SuccessorNotReady(self.next_available));
        }
        let would_not_return =
            self.first_failing.as_ref().is_some_and(|(set, first)| pod.ordinal_in(set) > Some(*first));
        // Disrupting a pod that is down costs nothing, and the other replicas may be down as well.
        if is_down && batch >= self.wanted {
            return Ok(());
        }
        let can_go = if is_down {
            !self.is_changing
        } else if self.flapping.contains(pod.uid()) {
            missing <= batch
        } else {
            self.available.contains(pod.uid()) && missing < batch
        };
        (can_go && !would_not_return).then_some(()).ok_or(Objection::ReplicasNotReady(self.next_available))
    }

    pub(super) fn take(&mut self, pod: &Pod) {
        self.available.swap_remove(pod.uid());
        self.is_changing = true;
    }
}

/// Whether the pod is a Deployment's, whose pods of other revisions keep as many Ready as its strategy asks for.
pub(crate) fn is_spare_in_rollout(store: &Store, pod: &Pod) -> bool {
    let Some(controller) = Controller::of(store, &pod.meta) else { return false };
    let Some(workload) = controller.workload else { return false };
    let Some(max_unavailable) = workload.max_unavailable() else { return false };
    let mut ready = controller.pods(store);
    ready.retain(|sibling| sibling.is_ready() && !sibling.is_terminating());
    ready.iter().any(|sibling| sibling.meta.owner != pod.meta.owner)
        && ready.len() + max_unavailable >= workload.wanted()
}

/// Whether the pod is about to be terminated or restarted, though it may still be Ready.
fn is_about_to_stop(store: &Store, writes: &Writes, pod: &Pod) -> bool {
    let is_lost = |node: &Arc<Node>| {
        !node.is_ready() || node.removal().is_some_and(|removal| removal.purpose == RemovalPurpose::Cloud)
    };
    pod.awaiting_restart().next().is_some()
        || writes.is_restarting(pod)
        || store.node_of(pod).is_none_or(is_lost)
}

/// Whether one of its containers has failed and waits for its restart, or has only just had one.
pub(super) fn is_crash_looping(now: Time, pod: &Pod) -> bool {
    let mut failures = pod.status.crashes.iter().filter(|crash| crash.exit_code != 0);
    failures.any(|crash| crash.is_latest || crash.at > Some(now - CRASH_LOOP_WINDOW))
}

fn first_failing(now: Time, workload: &Workload, pods: &[&Arc<Pod>]) -> Option<(Name, usize)> {
    if !matches!(&workload.strategy, Strategy::StatefulSet(set) if !set.parallel) {
        return None;
    }
    let failing = pods.iter().filter(|pod| !pod.is_ready() || is_crash_looping(now, pod));
    let name = workload.meta.name();
    Some((name.clone(), failing.filter_map(|pod| pod.ordinal_in(name)).min()?))
}
