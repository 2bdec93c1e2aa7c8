//! Terminating pods, and which of them are worth waiting for.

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
    /// No pod becomes due or overdue before this.
    pub(super) next_transition: Option<Time>,
    checked_until: Time,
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
    pub(super) stuck: Vec<Arc<Pod>>,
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
        self.stuck.iter().find(|pod| pod.node.as_ref() == Some(node) && pod.is_preempted())
    }

    /// The pods that nominees wait for.
    pub(super) fn awaited(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.leaving.iter().chain(&self.slow)
    }
}

impl TerminatingPods {
    pub(super) fn observe(&mut self, now: Time, uid: &Uid, pod: Option<&Arc<Pod>>, settings: &Settings) {
        match pod.filter(|pod| pod.is_terminating() && pod.occupied_node().is_some()) {
            Some(pod) => {
                self.terminating.insert(uid.clone(), pod.clone());
                // Look only at this pod's times, since a lost zone leaves thousands terminating.
                let transitions = self.window(now, pod, settings).into_iter().filter(|at| now < *at);
                self.next_transition = transitions.chain(self.next_transition).min();
            }
            None => {
                self.terminating.swap_remove(uid);
                self.known_stuck.swap_remove(uid);
            }
        }
    }

    pub(super) fn on_sync_change(&mut self, now: Time, is_synced: bool, settings: &Settings) {
        if is_synced {
            (self.synced_since, self.next_transition) = (now, Some(now));
        } else {
            let stuck = self.terminating.values().filter(|pod| self.window(now, pod, settings)[1] <= now);
            self.known_stuck = stuck.map(|pod| pod.uid().clone()).collect();
        }
    }

    /// The pods that have become due or overdue since the last call.
    pub(super) fn take_changed(&mut self, now: Time, settings: &Settings) -> Vec<Arc<Pod>> {
        if self.next_transition.is_none_or(|transition| now < transition) {
            return Vec::new();
        }
        let since = std::mem::replace(&mut self.checked_until, now);
        let transitions = |pod: &Pod| self.window(now, pod, settings).into_iter();
        let has_changed = |pod: &&Arc<Pod>| transitions(pod).any(|at| since < at && at <= now);
        let changed = self.terminating.values().filter(has_changed).cloned().collect();
        let all = self.terminating.values().flat_map(|pod| transitions(pod));
        self.next_transition = all.filter(|at| now < *at).min();
        changed
    }

    pub(super) fn forecast(&self, now: Time, settings: &Settings, gate: &Gate) -> TerminationForecast {
        let mut forecast = TerminationForecast::default();
        let condemned = gate.condemned().filter(|pod| !self.terminating.contains_key(pod.uid()));
        for pod in self.terminating.values().chain(condemned) {
            let [from, until] = self.window(now, pod, settings);
            if until <= now {
                forecast.stuck.push(pod.clone());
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
