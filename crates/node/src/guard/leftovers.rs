//! The slices and mounts of pods that the runtime does not know, and the proof that they are orphans.

use std::time::Duration;

use holdfast_model::{Map, Set, Time, Uid, backoff};

use super::Repair;
use crate::{Occupancy, Reading};

/// Between the two looks that prove an orphan.
const PROOF_INTERVAL: Duration = Duration::from_secs(30);
/// Between calls on the API that are unlikely to change anything.
const IDLE_INTERVAL: Duration = Duration::from_secs(5 * 60);
const FIRST_RETRY: Duration = Duration::from_secs(60);
const LONGEST_RETRY: Duration = Duration::from_secs(60 * 60);
const LARGEST_BATCH: usize = 500;

#[derive(Debug, Default)]
pub struct Leftovers {
    by_pod: Map<Uid, Leftover>,
    asked_at: Option<Time>,
    /// There has been a look with the runtime in view since then, and none without it after that.
    has_fresh_look: bool,
    is_systemd_answering: bool,
}

#[derive(Debug, Default)]
struct Leftover {
    has_mounts: bool,
    slice: Option<Occupancy>,
    /// It was there at two looks in a row. Each pod is a leftover for a moment as it starts.
    has_lasted: bool,
    is_asked_about: bool,
    /// At the last answer, or `None` before the first.
    is_in_api: Option<bool>,
    /// The answers in a row at which it was empty and unknown to both.
    sightings: u32,
    tries: u32,
    next_try: Time,
}

/// The kubelet makes a static pod's UID from a hash, and the API server makes none without dashes. Such a
/// pod can be alive with neither a sandbox nor a mirror pod.
fn is_static(pod: &Uid) -> bool {
    pod.len() == 32 && pod.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Leftover {
    fn may_be_orphan(&self, pod: &Uid) -> bool {
        self.is_in_api != Some(true) && self.slice != Some(Occupancy::HoldsProcesses) && !is_static(pod)
    }
}

impl Leftovers {
    pub fn on_look(&mut self, reading: &Reading) {
        let mut before = std::mem::take(&mut self.by_pod);
        let present = reading.cgroups.slices().map(|(pod, _)| pod).chain(reading.mounts.by_pod.keys());
        for pod in present.collect::<Set<_>>() {
            let mut leftover = match (before.swap_remove(pod), &reading.runtime) {
                (_, Ok(runtime)) if runtime.contains_key(pod) => continue,
                (Some(earlier), Ok(_)) => Leftover { has_lasted: true, ..earlier },
                (None, Ok(_)) => Leftover::default(),
                // Without the runtime the counts stand, and every proof starts again.
                (Some(earlier), Err(_)) => Leftover { is_asked_about: false, sightings: 0, ..earlier },
                (None, Err(_)) => continue,
            };
            leftover.has_mounts = reading.mounts.by_pod.contains_key(pod);
            leftover.slice = reading.cgroups.slice_of(pod);
            if leftover.slice == Some(Occupancy::HoldsProcesses) {
                (leftover.is_asked_about, leftover.sightings) = (false, 0);
            }
            self.by_pod.insert(pod.clone(), leftover);
        }
        self.has_fresh_look = reading.runtime.is_ok();
        self.is_systemd_answering = reading.systemd.load().is_some();
    }

    /// Whether, as far as is known, the pod is gone.
    pub fn is_leaked(&self, pod: &Uid) -> bool {
        self.by_pod.get(pod).is_some_and(|own| own.has_lasted && own.is_in_api != Some(true))
    }

    pub fn is_in_api(&self, pod: &Uid) -> bool {
        self.by_pod.get(pod).is_some_and(|own| own.is_in_api == Some(true))
    }

    /// Whether to ask the API for the node's pods now. A node without leftovers never does.
    pub fn wants_pods(&self, now: Time, repairs: bool) -> bool {
        let has_passed = |wait| self.asked_at.is_none_or(|at| now >= at + wait);
        let is_due = |(pod, own): (&Uid, &Leftover)| {
            let is_pressing =
                own.is_in_api.is_none() || (repairs && own.may_be_orphan(pod) && now >= own.next_try);
            own.has_lasted && has_passed(if is_pressing { PROOF_INTERVAL } else { IDLE_INTERVAL })
        };
        self.has_fresh_look && self.by_pod.iter().any(is_due)
    }

    /// The answer speaks only for what was there before the question: a newer slice may be a newer pod's.
    pub fn on_asked(&mut self, now: Time) {
        (self.asked_at, self.has_fresh_look) = (Some(now), false);
        self.by_pod.values_mut().for_each(|own| own.is_asked_about = own.has_lasted);
    }

    /// `None` if the API did not answer.
    pub fn on_pods(&mut self, pods: Option<&Set<Uid>>) {
        for (pod, own) in &mut self.by_pod {
            let is_in_api = pods.filter(|_| own.is_asked_about).map(|pods| pods.contains(pod));
            own.is_in_api = is_in_api.or(own.is_in_api);
            own.sightings = if is_in_api.is_some() && own.may_be_orphan(pod) { own.sightings + 1 } else { 0 };
        }
    }

    /// To be called straight after `on_pods`, while the proof is fresh.
    pub fn take_repairs(&mut self, now: Time) -> Vec<Repair> {
        let mut repairs = Vec::new();
        for (pod, own) in self.by_pod.iter_mut().filter(|(_, own)| own.sightings >= 2 && now >= own.next_try)
        {
            // Unmounting needs no systemd, and is what a choking one needs.
            let (mounts, slice) = (own.has_mounts, own.slice.is_some() && self.is_systemd_answering);
            if (mounts || slice) && repairs.len() < LARGEST_BATCH {
                own.tries += 1;
                own.next_try = now + backoff(own.tries, FIRST_RETRY, LONGEST_RETRY);
                repairs.push(Repair { pod: pod.clone(), mounts, slice });
            }
        }
        repairs
    }

    /// Whether each leftover has been tried twice, or is not ours to remove. A kubelet that is just
    /// setting a slice's limits makes its cgroup again, so one try is too few.
    pub fn are_dealt_with(&self) -> bool {
        self.by_pod.iter().all(|(pod, own)| own.tries >= 2 || !own.may_be_orphan(pod))
    }
}
