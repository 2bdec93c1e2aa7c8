//! What has piled up on one machine, and what that does to a pod's start.

use std::time::Duration;

use holdfast_input::{Leak, Leaks, MAX_MOUNTS};
use holdfast_model::{Map, Name, Set, Time, backoff};
use holdfast_node::PodUid;
use holdfast_node::guard::{Repair, Repaired};

use crate::actors::kubelet::containers::{FIRST_BACK_OFF, MAX_BACK_OFF};

/// What is measured on an emulated node: 2,000 leaked mounts add about 6 s to a start, 10,000 add 48 s, and
/// 1,000 leaked slices add 17 s. No start finishes while a table of 10,000 keeps changing.
const FEW_MOUNTS: usize = 2000;
const MILLIS_PER_FIRST_MOUNT: usize = 3;
const MILLIS_PER_FURTHER_MOUNT: usize = 5;
const MILLIS_PER_SLICE: usize = 17;
const MAX_MOUNTS_FOR_START: usize = 10_000;

pub(super) const MODEL: &str = "On a degraded node a pod's start takes 3 ms longer for each of the first 2,000 leaked mounts, \
    5 ms for each further one and 17 ms for each leaked slice, as on an emulated test node; beyond 10,000 leaked \
    mounts systemd is silent and no start finishes. Pods stop as usual";

/// How the mounts that a step leaks are dealt out to pods that are gone.
const MOUNTS_PER_POD: usize = 50;
const FINEST_GROWTH: Duration = Duration::from_secs(10);
const MAX_GROWTH_STEPS: u32 = 1000;

/// The leaked mounts and slices of one machine.
#[derive(Default)]
pub(super) struct Host {
    /// By the pod that left them.
    pub(super) mounts: Map<PodUid, usize>,
    pub(super) slices: Set<PodUid>,
    pub(super) busy_slices: Set<PodUid>,
    pub(super) stray_mounts: usize,
    /// Further mounts on one mount point.
    pub(super) repeats: usize,
    pub(super) each_pod_leaves: Leaks,
    pub(super) multiplier: Option<Multiplier>,
    growths: Map<Leak, Growth>,
    pods_made_up: u64,
}

/// A container that doubles a node's repeated mounts each time that it restarts.
pub(super) struct Multiplier {
    pub(super) pod: PodUid,
    pub(super) container: Name,
    pub(super) restarts: u32,
    restarts_at: Time,
}

/// A leak that grows or shrinks evenly. It goes by differences, so what a repair removes stays removed.
struct Growth {
    from: Time,
    over: Duration,
    total: i64,
    so_far: i64,
}

impl Growth {
    fn pace(&self) -> Duration {
        FINEST_GROWTH.max(Duration::from_secs(self.over.as_secs()) / MAX_GROWTH_STEPS)
    }

    fn due_by(&self, now: Time) -> i64 {
        if now >= self.from + self.over {
            return self.total;
        }
        let share = now.since(self.from).div_duration_f64(self.over);
        (self.total as f64 * share) as i64
    }
}

impl Host {
    pub(super) fn amount(&self, leak: Leak) -> usize {
        match leak {
            Leak::Mounts => self.mounts.values().sum(),
            Leak::StrayMounts => self.stray_mounts,
            Leak::Slices => self.slices.len(),
            Leak::BusySlices => self.busy_slices.len(),
        }
    }

    pub(super) fn leaked_mounts(&self) -> usize {
        self.amount(Leak::Mounts) + self.stray_mounts + self.repeats
    }

    pub(super) fn leaked_slices(&self) -> usize {
        self.slices.len() + self.busy_slices.len()
    }

    /// What the leaks add to a start. `None` if systemd is choked.
    pub(super) fn start_delay(&self) -> Option<Duration> {
        let mounts = Some(self.leaked_mounts()).filter(|mounts| *mounts <= MAX_MOUNTS_FOR_START)?;
        let millis = mounts.min(FEW_MOUNTS) * MILLIS_PER_FIRST_MOUNT
            + mounts.saturating_sub(FEW_MOUNTS) * MILLIS_PER_FURTHER_MOUNT
            + self.leaked_slices() * MILLIS_PER_SLICE;
        Some(Duration::from_millis(millis as u64))
    }

    pub(super) fn head_for(&mut self, now: Time, leak: Leak, amount: usize, over: Duration) {
        let total = amount as i64 - self.amount(leak) as i64;
        self.growths.insert(leak, Growth { from: now, over, total, so_far: 0 });
    }

    pub(super) fn multiply_by(&mut self, now: Time, pod: PodUid, container: Name) {
        self.multiplier = Some(Multiplier { pod, container, restarts: 0, restarts_at: now + FIRST_BACK_OFF });
    }

    /// Does what is due, and returns when there is more.
    pub(super) fn advance(&mut self, now: Time) -> Option<Time> {
        for (leak, growth) in std::mem::take(&mut self.growths) {
            let so_far = growth.due_by(now);
            self.set(leak, self.amount(leak).saturating_add_signed((so_far - growth.so_far) as isize));
            if so_far != growth.total {
                self.growths.insert(leak, Growth { so_far, ..growth });
            }
        }
        let room = self.room();
        if let Some(multiplier) =
            self.multiplier.as_mut().filter(|multiplier| multiplier.restarts_at <= now && room > 0)
        {
            multiplier.restarts += 1;
            multiplier.restarts_at = now + backoff(multiplier.restarts + 1, FIRST_BACK_OFF, MAX_BACK_OFF);
            self.repeats += room.min(self.repeats + 1);
        }
        let restart = match &self.multiplier {
            Some(multiplier) if self.room() > 0 => Some(multiplier.restarts_at),
            _ => None,
        };
        let step = |growth: &Growth| (now + growth.pace()).min(growth.from + growth.over);
        self.growths.values().map(step).chain(restart).min()
    }

    pub(super) fn on_pod_end(&mut self, pod: &PodUid) {
        self.multiplier.take_if(|multiplier| multiplier.pod == *pod);
        if let mounts @ 1.. = self.each_pod_leaves.mounts.min(self.room()) {
            self.mounts.insert(pod.clone(), mounts);
        }
        if self.each_pod_leaves.slice {
            self.slices.insert(pod.clone());
        }
    }

    pub(super) fn repair(&mut self, Repair { pod, mounts, slice }: &Repair) -> Repaired {
        let mounts = mounts.then(|| self.mounts.swap_remove(pod)).flatten().unwrap_or(0);
        let slices = usize::from(*slice && self.slices.swap_remove(pod));
        Repaired { pod: pod.clone(), mounts, slices, trouble: None }
    }

    fn room(&self) -> usize {
        MAX_MOUNTS.saturating_sub(self.leaked_mounts())
    }

    fn set(&mut self, leak: Leak, amount: usize) {
        let mut mounts = self.amount(Leak::Mounts);
        let serial = &mut self.pods_made_up;
        let mut gone_pod = || {
            *serial += 1;
            PodUid::from(format!("gone-{serial}"))
        };
        match leak {
            Leak::StrayMounts => self.stray_mounts = amount,
            Leak::Slices | Leak::BusySlices => {
                let slices = if leak == Leak::Slices { &mut self.slices } else { &mut self.busy_slices };
                slices.truncate(amount);
                slices.extend((slices.len()..amount).map(|_| gone_pod()));
            }
            Leak::Mounts => {
                while let Some((_, of_pod)) = (mounts > amount).then(|| self.mounts.pop()).flatten() {
                    mounts -= of_pod;
                }
                let left = (mounts..amount).step_by(MOUNTS_PER_POD).map(|so_far| amount - so_far);
                self.mounts.extend(left.map(|left| (gone_pod(), left.min(MOUNTS_PER_POD))));
            }
        }
    }
}
