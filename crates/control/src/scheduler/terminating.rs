//! Terminating pods, and which of them are worth waiting for.

use std::collections::BTreeSet;
use std::sync::Arc;

use holdfast_model::{Map, Name, Pod, Set, Time, Uid};
use holdfast_protocol::Settings;

use crate::gate::Gate;
use crate::view::OVERDUE_AFTER;

/// The terminating pods that still take up room, and when each becomes due or overdue.
#[derive(Default)]
pub(super) struct TerminatingPods {
    terminating: Map<Uid, Arc<Pod>>,
    /// When the last of the watches came up.
    synced_since: Time,
    /// Pods that were already overdue when a watch went down.
    known_stuck: Set<Uid>,
    /// When pods become due or overdue.
    transitions: BTreeSet<(Time, Uid)>,
}

/// The terminating and condemned pods at one moment, grouped by how soon their room will be free.
#[derive(Clone, Default)]
pub(super) struct TerminationForecast {
    /// Due within `preemption-wait`, so plans count them as gone.
    pub(super) leaving: Vec<Arc<Pod>>,
    /// Those of `leaving` that would be overdue if the watches had been up all along.
    pub(super) maybe_stuck: Vec<Arc<Pod>>,
    /// Due later, but a nominee waits for them: victims, and pods whose room it uses in place of more
    /// victims.
    pub(super) slow: Vec<Arc<Pod>>,
    /// The others that are due later.
    pub(super) unawaited: Vec<Arc<Pod>>,
    /// By node, a victim that never stopped.
    stuck_victims: Map<Name, Arc<Pod>>,
    /// Condemned pods that the plan assumes will keep running.
    pub(super) spared: Vec<Uid>,
}

impl TerminationForecast {
    pub(super) fn with_spared(mut self, spared: Vec<Uid>) -> Self {
        self.leaving.retain(|pod| !spared.contains(pod.uid()));
        self.slow.retain(|pod| !spared.contains(pod.uid()));
        Self { spared, ..self }
    }

    /// A victim that never stopped. More victims on its node would most likely not stop either.
    pub(super) fn stuck_victim_on(&self, node: &Name) -> Option<&Arc<Pod>> {
        self.stuck_victims.get(node)
    }

    /// The pods that nominees wait for.
    pub(super) fn awaited(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.leaving.iter().chain(&self.slow)
    }
}

impl TerminatingPods {
    pub(super) fn observe(&mut self, now: Time, uid: &Uid, pod: Option<&Arc<Pod>>, settings: &Settings) {
        if let Some(old) = self.terminating.swap_remove(uid) {
            self.window(now, &old, settings)
                .iter()
                .for_each(|at| _ = self.transitions.remove(&(*at, uid.clone())));
        }
        match pod.filter(|pod| pod.is_terminating() && pod.occupied_node().is_some()) {
            Some(pod) => {
                self.terminating.insert(uid.clone(), pod.clone());
                let coming = self.window(now, pod, settings).into_iter().filter(|at| now < *at);
                self.transitions.extend(coming.map(|at| (at, uid.clone())));
            }
            None => _ = self.known_stuck.swap_remove(uid),
        }
    }

    pub(super) fn on_sync_change(&mut self, now: Time, is_synced: bool, settings: &Settings) {
        if is_synced {
            self.synced_since = now;
        } else {
            let stuck = self.terminating.values().filter(|pod| self.window(now, pod, settings)[1] <= now);
            self.known_stuck = stuck.map(|pod| pod.uid().clone()).collect();
        }
        let all = self
            .terminating
            .iter()
            .flat_map(|(uid, pod)| self.window(now, pod, settings).map(|at| (at, uid)));
        self.transitions = all.filter(|(at, _)| now < *at).map(|(at, uid)| (at, uid.clone())).collect();
    }

    pub(super) fn next_transition(&self) -> Option<Time> {
        self.transitions.first().map(|(at, _)| *at)
    }

    /// The pods that have become due or overdue since the last call.
    pub(super) fn take_changed(&mut self, now: Time) -> Vec<Arc<Pod>> {
        let mut changed = Vec::new();
        while self.next_transition().is_some_and(|at| at <= now)
            && let Some((_, uid)) = self.transitions.pop_first()
        {
            changed.extend(self.terminating.get(&uid).cloned());
        }
        changed
    }

    pub(super) fn with_condemned<'a>(&'a self, gate: &'a Gate) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.terminating
            .values()
            .chain(gate.condemned().filter(|pod| !self.terminating.contains_key(pod.uid())))
    }

    /// Each of the pods is terminating or condemned.
    pub(super) fn forecast<'p>(
        &self,
        now: Time,
        settings: &Settings,
        pods: impl IntoIterator<Item = &'p Arc<Pod>>,
    ) -> TerminationForecast {
        let mut forecast = TerminationForecast::default();
        for pod in pods {
            let [from, until] = self.window(now, pod, settings);
            if until <= now {
                if let Some(node) = pod.node.as_ref().filter(|_| pod.is_preempted()) {
                    forecast.stuck_victims.entry(node.clone()).or_insert_with(|| pod.clone());
                }
            } else if from <= now {
                forecast.leaving.push(pod.clone());
                forecast.maybe_stuck.extend((due(now, pod) + OVERDUE_AFTER <= now).then(|| pod.clone()));
            } else if pod.is_preempted() || !pod.is_terminating() {
                forecast.slow.push(pod.clone());
            } else {
                forecast.unawaited.push(pod.clone());
            }
        }
        forecast
    }

    /// When a pod starts and stops counting as leaving. Time with a watch down does not count towards being
    /// overdue, because its kubelet may have been cut off too.
    fn window(&self, now: Time, pod: &Pod, settings: &Settings) -> [Time; 2] {
        let due = due(now, pod);
        let since = if self.known_stuck.contains(pod.uid()) { due } else { due.max(self.synced_since) };
        [due - settings.preemption_wait, since + OVERDUE_AFTER]
    }
}

/// When the pod's grace period ends. A pod that is condemned but not yet deleted counts as deleted now.
pub(super) fn due(now: Time, pod: &Pod) -> Time {
    pod.meta.deletion.map_or(now + pod.spec.grace, |deletion| deletion.due)
}
