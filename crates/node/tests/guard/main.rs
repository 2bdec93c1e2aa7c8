//! The guard on its own. Many guards under faults are tested in the simulator.

#![cfg(test)]

mod diagnosis;
mod leftovers;
mod marks;

use std::time::Duration;

use holdfast_model::{Key, Map};
use holdfast_node::PodUid;
use holdfast_node::{Cgroups, MountTally, Occupancy, Reading, Runtime, RuntimePod, Systemd, SystemdLoad};

const MOUNTS_OF_THE_HOST: usize = 30;

fn idle() -> Reading {
    Reading {
        systemd: Systemd::Answered { after: Duration::from_millis(2), load: SystemdLoad::default() },
        mounts: MountTally { total: MOUNTS_OF_THE_HOST, ..MountTally::default() },
        cgroups: Cgroups { pod_slices: Some(Map::default()), ..Cgroups::default() },
        runtime: Ok(Runtime::default()),
        effort: Duration::ZERO,
    }
}

/// Adds a slice and mounts that the runtime knows nothing of.
fn leave(reading: &mut Reading, pod: &str, occupancy: Occupancy, mounts: usize) {
    reading.cgroups.pod_slices.get_or_insert_default().insert(pod.into(), occupancy);
    reading.mounts.total += mounts;
    reading.mounts.by_pod.extend((mounts > 0).then(|| (PodUid::from(pod), mounts)));
}

/// Adds a pod with two containers, whose name is its UID.
fn run<'a>(reading: &'a mut Reading, pod: &str, volumes: usize) -> Option<&'a mut RuntimePod> {
    leave(reading, pod, Occupancy::HoldsProcesses, volumes);
    reading.mounts.total += 5;
    let known = RuntimePod { key: Key::new("shop", pod), containers: 2, shared_paths: Vec::new() };
    Some(reading.runtime.as_mut().ok()?.entry(pod.into()).or_insert(known))
}
