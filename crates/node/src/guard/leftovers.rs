//! The slices and mounts of pods that the runtime does not know, and the proof that they are orphans.

use std::time::Duration;

use holdfast_model::{Map, Set, Time, backoff};

use super::Repair;
use crate::PodUid;
use crate::{Occupancy, Reading};

/// Between the two looks that prove an orphan.
const PROOF_INTERVAL: Duration = Duration::from_secs(30);
/// Between calls on the API that are unlikely to change anything.
const IDLE_INTERVAL: Duration = Duration::from_secs(5 * 60);
const FIRST_RETRY: Duration = Duration::from_secs(60);
const MAX_RETRY: Duration = Duration::from_secs(60 * 60);
const MAX_BATCH: usize = 500;

/// Tracks each pod that has a slice or mounts, but that the runtime does not know.
#[derive(Debug, Default)]
pub struct Leftovers {
    by_pod: Map<PodUid, Leftover>,
    asked_at: Option<Time>,
    /// The last look came after `asked_at`, and the runtime answered it.
    has_fresh_look: bool,
    is_systemd_answering: bool,
}

/// What remains of one pod, and the evidence that the pod is gone.
#[derive(Debug, Default)]
struct Leftover {
    has_mounts: bool,
    slice: Option<Occupancy>,
    /// It was there at two looks in a row. Each pod is a leftover for a moment as it starts.
    has_lasted: bool,
    is_asked_about: bool,
    /// At the last answer, or `None` before the first.
    is_in_api: Option<bool>,
    /// The answers in a row at which it was empty and unknown to both the runtime and the API.
    sightings: u32,
    tries: u32,
    next_try: Time,
}

/// The kubelet makes a static pod's UID from a hash, and the API server makes none without dashes. Such a
/// pod can be alive with neither a sandbox nor a mirror pod.
fn is_static(pod: &PodUid) -> bool {
    pod.len() == 32 && pod.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Leftover {
    fn may_be_orphan(&self, pod: &PodUid) -> bool {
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
    pub fn is_leaked(&self, pod: &PodUid) -> bool {
        self.by_pod.get(pod).is_some_and(|leftover| leftover.has_lasted && leftover.is_in_api != Some(true))
    }

    pub fn is_in_api(&self, pod: &PodUid) -> bool {
        self.by_pod.get(pod).is_some_and(|leftover| leftover.is_in_api == Some(true))
    }

    /// Whether to ask the API for the node's pods now. A node without leftovers never does.
    pub fn wants_pods(&self, now: Time, repairs: bool) -> bool {
        let has_passed = |wait| self.asked_at.is_none_or(|at| now >= at + wait);
        let is_due = |(pod, leftover): (&PodUid, &Leftover)| {
            let is_due_for_repair = repairs && leftover.may_be_orphan(pod) && now >= leftover.next_try;
            let is_pressing = leftover.is_in_api.is_none() || is_due_for_repair;
            leftover.has_lasted && has_passed(if is_pressing { PROOF_INTERVAL } else { IDLE_INTERVAL })
        };
        self.has_fresh_look && self.by_pod.iter().any(is_due)
    }

    /// The answer speaks only for what was there before the question: a newer slice may be a newer pod's.
    pub fn on_asked(&mut self, now: Time) {
        (self.asked_at, self.has_fresh_look) = (Some(now), false);
        self.by_pod.values_mut().for_each(|leftover| leftover.is_asked_about = leftover.has_lasted);
    }

    /// `None` if the API did not answer.
    pub fn on_pods(&mut self, pods: Option<&Set<PodUid>>) {
        for (pod, leftover) in &mut self.by_pod {
            let is_in_api = if leftover.is_asked_about { pods.map(|pods| pods.contains(pod)) } else { None };
            leftover.is_in_api = is_in_api.or(leftover.is_in_api);
            let is_sighted = is_in_api.is_some() && leftover.may_be_orphan(pod);
            leftover.sightings = if is_sighted { leftover.sightings + 1 } else { 0 };
        }
    }

    /// To be called straight after `on_pods`, while the proof is fresh.
    pub fn take_repairs(&mut self, now: Time) -> Vec<Repair> {
        let mut repairs = Vec::new();
        for (pod, leftover) in &mut self.by_pod {
            let is_due = leftover.sightings >= 2 && now >= leftover.next_try;
            // Unmounting needs no systemd, and is what a choking one needs.
            let mounts = leftover.has_mounts;
            let slice = leftover.slice.is_some() && self.is_systemd_answering;
            if is_due && (mounts || slice) && repairs.len() < MAX_BATCH {
                leftover.tries += 1;
                leftover.next_try = now + backoff(leftover.tries, FIRST_RETRY, MAX_RETRY);
                repairs.push(Repair { pod: pod.clone(), mounts, slice });
            }
        }
        repairs
    }

    /// Whether each leftover has been tried twice, or is not ours to remove. A kubelet that is just
    /// setting a slice's limits makes its cgroup again, so one try is too few.
    pub fn are_dealt_with(&self) -> bool {
        self.by_pod.iter().all(|(pod, leftover)| leftover.tries >= 2 || !leftover.may_be_orphan(pod))
    }
}
