//! What one look at a node finds.

use std::path::PathBuf;
use std::time::Duration;

use holdfast_model::{Key, Map, Name};

use crate::MountTally;
use crate::PodUid;

/// The state of a node's systemd, mounts, cgroups and container runtime at one look.
#[derive(Clone, Debug)]
pub struct Reading {
    pub systemd: Systemd,
    pub mounts: MountTally,
    pub cgroups: Cgroups,
    /// Asked after the rest was read, so it knows each pod that had been started by then.
    pub runtime: Result<Runtime, Name>,
    /// How long the mounts and the cgroups took to read.
    pub effort: Duration,
}

/// How systemd responded to the guard's question.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Systemd {
    Answered {
        after: Duration,
        load: SystemdLoad,
    },
    /// A question has been open for this long.
    Silent(Duration),
    /// The question could not be put, which says nothing of systemd's health.
    Unreachable(Name),
}

/// The counts that systemd's manager reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SystemdLoad {
    pub units: usize,
    pub failed_units: usize,
    pub jobs: usize,
}

impl Systemd {
    pub fn load(&self) -> Option<SystemdLoad> {
        if let Self::Answered { load, .. } = self { Some(*load) } else { None }
    }

    /// How long it has kept us waiting.
    pub fn wait(&self) -> Option<Duration> {
        match self {
            Self::Answered { after: wait, .. } | Self::Silent(wait) => Some(*wait),
            Self::Unreachable(_) => None,
        }
    }
}

/// The counts of the cgroup tree, and its pod slices.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cgroups {
    pub live: usize,
    /// Removed, and kept by the kernel for the memory that is still charged to them.
    pub dying: usize,
    /// `None` without `kubepods.slice`, as under the cgroupfs driver.
    pub pod_slices: Option<Map<PodUid, Occupancy>>,
}

/// Whether a cgroup, or one below it, has a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occupancy {
    Empty,
    HoldsProcesses,
}

impl Cgroups {
    pub fn slices(&self) -> impl Iterator<Item = (&PodUid, Occupancy)> {
        self.pod_slices.iter().flatten().map(|(pod, occupancy)| (pod, *occupancy))
    }

    pub fn slice_of(&self, pod: &PodUid) -> Option<Occupancy> {
        self.pod_slices.as_ref()?.get(pod).copied()
    }
}

/// Each pod that has a sandbox or a container, running or not.
pub type Runtime = Map<PodUid, RuntimePod>;

/// A pod as the container runtime knows it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RuntimePod {
    pub key: Key,
    pub containers: usize,
    /// Read only on a node whose mounts repeat.
    pub shared_paths: Vec<SharedPath>,
}

/// A host path that a container mounts with Bidirectional propagation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SharedPath {
    pub container: Name,
    pub restarts: usize,
    pub path: PathBuf,
}
