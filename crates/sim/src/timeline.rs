//! How the cluster fared over a run, as steps that are recorded on change only.

mod metrics;
mod workloads;

use holdfast_model::{Name, Time};

pub(crate) use self::metrics::Monitor;
pub use self::metrics::{Allowance, ClusterMetrics, NodeStatus, Steps};
pub(crate) use self::workloads::{Tracker, holder_of};

/// How the cluster changed over a run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Timeline {
    /// Sorted by namespace, then by `object`.
    pub workloads: Vec<Track>,
    /// If `Options::records_metrics` asked for them.
    pub metrics: Option<ClusterMetrics>,
}

impl Timeline {
    /// `object` is a topmost owner or a bare pod, as `Kind/name`.
    pub fn track(&self, namespace: &str, object: &str) -> Option<&Track> {
        let by_name =
            |track: &Track| (track.namespace.as_str(), track.object.as_str()).cmp(&(namespace, object));
        self.workloads.get(self.workloads.binary_search_by(by_name).ok()?)
    }
}

/// The pods of one topmost owner, or one bare pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Track {
    pub namespace: Name,
    /// `Kind/name`.
    pub object: String,
    /// Its pods run to completion, so having none that is ready is no outage.
    pub is_batch: bool,
    /// In order of time, each differing from the last. Before the first, it did not exist.
    pub steps: Vec<Count>,
}

impl Track {
    pub(crate) fn is_of_bare_pod(&self) -> bool {
        self.object.starts_with("Pod/")
    }

    /// Whether it lost its last Ready pod at any time, however briefly.
    pub fn was_at_zero(&self) -> bool {
        let is_service = !self.is_batch && !self.is_of_bare_pod();
        is_service && self.steps.windows(2).any(|pair| pair[0].ready > 0 && pair[1].is_down())
    }

    pub fn last(&self) -> Option<&Count> {
        self.steps.last()
    }
}

/// What holds from `at` until the next step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count {
    pub at: Time,
    /// Pods that are Ready and not terminating. One on a silent node does not count, whatever the API
    /// server still believes.
    pub ready: usize,
    /// Its replicas. For a Job the pods that it has, and for a DaemonSet those on nodes that are not
    /// silent. For a bare pod 1, unless it has run to its end.
    pub wanted: usize,
}

impl Count {
    pub(crate) fn is_down(&self) -> bool {
        self.ready == 0 && self.wanted > 0
    }
}
