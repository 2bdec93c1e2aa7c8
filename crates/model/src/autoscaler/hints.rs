//! What owners tell the cluster autoscaler, in annotations and in a ConfigMap.

use std::sync::Arc;
use std::time::Duration;

use crate::autoscaler::Journal;
use crate::descheduler::DeschedulerPolicy;
use crate::karpenter::DoNotDisrupt;
use crate::{Meta, Name};

/// A pod's annotations under `cluster-autoscaler.kubernetes.io/`, and Karpenter's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodHints {
    pub safe_to_evict: Option<SafeToEvict>,
    /// Its first hostPath or disk-backed emptyDir that `safe-to-evict-local-volumes` does not list.
    pub local_volume: Option<Name>,
    /// The first such emptyDir, which is lost even if the pod's replacement gets the same node.
    pub empty_dir: Option<Name>,
    /// `daemonset-pod`: it belongs to its node, though no DaemonSet owns it.
    pub is_daemon: bool,
    /// `enable-ds-eviction`.
    pub evicts_as_daemon: Option<bool>,
    pub scale_up_delay: Option<Duration>,
    pub do_not_disrupt: Option<DoNotDisrupt>,
}

/// The value of a pod's `safe-to-evict` annotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SafeToEvict {
    Yes,
    No,
    OnCompletion,
}

/// Patterns of group names, by priority.
pub type Priorities = Vec<(i64, Vec<Name>)>;

/// The parts of a ConfigMap that the autoscaler or the simulated descheduler reads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConfigMap {
    pub meta: Meta,
    /// The key `priorities` of the one named `PRIORITIES`, or what is wrong with it.
    pub priorities: Option<Result<Priorities, Name>>,
    /// The key `Journal::KEY`, or why it cannot be read.
    pub journal: Option<Result<Journal, Name>>,
    /// Read from files only.
    pub descheduler: Option<Arc<DeschedulerPolicy>>,
}

impl ConfigMap {
    pub const PRIORITIES: &str = "cluster-autoscaler-priority-expander";
}
