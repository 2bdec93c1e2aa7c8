//! Terminating pods, and which of them are worth waiting for.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::{Map, Pod, Settings, Time, Uid};

use crate::gate::Gate;

/// How long past its due time a pod counts as stuck. The API drops up to a second from that time.
const OVERDUE_AFTER: Duration = Duration::from_secs(30 + 1);

#[derive(Default)]
pub(super) struct Departures {
    terminating: Map<Uid, Arc<Pod>>,
    /// No pod becomes due or overdue before this.
    next_turn: Option<Time>,
    checked_until: Time,
}

/// The departures as they stand at one moment.
#[derive(Default)]
pub(super) struct Outlook {
    /// Due within `preemption-wait`, and so as good as gone.
    pub(super) leaving: Vec<Arc<Pod>>,
    /// Victims with a longer grace period. Only a nominee waits for them.
    pub(super) slow_victims: Vec<Arc<Pod>>,
    pub(super) stuck: Vec<Arc<Pod>>,
}

impl Outlook {
    pub(super) fn leaving_uids(&self) -> impl Iterator<Item = &Uid> {
        self.leaving.iter().map(|pod| pod.uid())
    }

    /// All that a nominee waits for.
    pub(super) fn awaited_uids(&self) -> impl Iterator<Item = &Uid> {
        self.leaving.iter().chain(&self.slow_victims).map(|pod| pod.uid())
    }
}

/// When a pod starts and stops counting as leaving. Time in which we could not see is not held
/// against it, because its kubelet may have been cut off too.
fn window(due: Time, sighted_since: Time, settings: &Settings) -> [Time; 2] {
    [due - settings.preemption_wait, due.max(sighted_since) + OVERDUE_AFTER]
}

impl Departures {
    pub(super) fn observe(&mut self, now: Time, uid: &Uid, pod: Option<&Arc<Pod>>) {
        match pod.filter(|pod| pod.is_terminating() && pod.occupies().is_some()) {
            Some(pod) => {
                self.terminating.insert(uid.clone(), pod.clone());
                self.review_at(now);
            }
            None => drop(self.terminating.swap_remove(uid)),
        }
    }

    pub(super) fn review_at(&mut self, now: Time) {
        self.next_turn = Some(now);
    }

    pub(super) fn next_turn(&self) -> Option<Time> {
        self.next_turn
    }

    /// The pods that have become due or overdue since the last call.
    pub(super) fn take_turned(
        &mut self,
        now: Time,
        sighted_since: Time,
        settings: &Settings,
    ) -> Vec<Arc<Pod>> {
        if self.next_turn.is_none_or(|turn| now < turn) {
            return Vec::new();
        }
        let turns = |pod: &Pod| {
            pod.meta.deletion.into_iter().flat_map(|deletion| window(deletion.due, sighted_since, settings))
        };
        let since = std::mem::replace(&mut self.checked_until, now);
        self.next_turn =
            self.terminating.values().flat_map(|pod| turns(pod)).filter(|turn| *turn > now).min();
        self.terminating
            .values()
            .filter(|pod| turns(pod).any(|turn| since < turn && turn <= now))
            .cloned()
            .collect()
    }

    pub(super) fn outlook(
        &self,
        now: Time,
        sighted_since: Time,
        settings: &Settings,
        gate: &Gate,
    ) -> Outlook {
        let mut outlook = Outlook::default();
        let condemned = gate.condemned().filter(|pod| !self.terminating.contains_key(pod.uid()));
        for pod in self.terminating.values().chain(condemned) {
            let due = pod.meta.deletion.map_or(now + pod.spec.grace, |deletion| deletion.due);
            let [from, until] = window(due, sighted_since, settings);
            if until <= now {
                outlook.stuck.push(pod.clone());
            } else if from <= now {
                outlook.leaving.push(pod.clone());
            } else if pod.is_preempted() || !pod.is_terminating() {
                outlook.slow_victims.push(pod.clone());
            }
        }
        outlook
    }
}
