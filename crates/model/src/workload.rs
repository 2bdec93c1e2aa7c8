//! The objects that own pods.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use crate::storage::Claim;
use crate::{Kind, Labels, Meta, Name, Owner, PodSpec, Selector, Time};

/// A Deployment, ReplicaSet, ReplicationController, StatefulSet, DaemonSet, CronJob or Job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Workload {
    pub meta: Meta,
    pub selector: Selector,
    pub template: Template,
    /// For a Job, its parallelism. `None` where the manifest leaves it out.
    pub replicas: Option<u32>,
    pub min_ready: Duration,
    pub strategy: Strategy,
}

impl Workload {
    /// The reason for deleting a pod in a rollout. It follows the workload's name in a sentence.
    pub const ROLLED_OUT: &str = "rolled out a new template";

    pub fn kind(&self) -> Kind {
        match self.strategy {
            Strategy::Deployment(_) => Kind::Deployment,
            Strategy::ReplicaSet => Kind::ReplicaSet,
            Strategy::ReplicationController => Kind::ReplicationController,
            Strategy::StatefulSet(_) => Kind::StatefulSet,
            Strategy::DaemonSet(_) => Kind::DaemonSet,
            Strategy::CronJob(_) => Kind::CronJob,
            Strategy::Job(_) => Kind::Job,
        }
    }

    pub fn wanted(&self) -> usize {
        self.replicas.unwrap_or(1) as usize
    }

    /// The desired number of replicas. `None` for a kind that has none.
    pub fn wanted_replicas(&self) -> Option<usize> {
        self.kind().has_replicas().then(|| self.wanted())
    }

    /// How many pods a Deployment's rolling update may have unavailable. `None` for any other strategy.
    pub fn max_unavailable(&self) -> Option<usize> {
        let Strategy::Deployment(deployment) = &self.strategy else { return None };
        Some(deployment.rolling?.max_unavailable.rounded_down(self.wanted()))
    }

    /// The custom controller that this workload represents, if the workload was synthesised for one.
    pub fn stands_in_for(&self) -> Option<&Owner> {
        let owner = self.meta.owner.as_ref()?;
        // An owner that a reading of a custom resource has been given has no UID.
        ((self.template.is_guessed || owner.uid.is_empty()) && Kind::named(&owner.kind).is_none())
            .then_some(owner)
    }

    pub fn as_owner(&self) -> Owner {
        Owner { kind: self.kind().name().into(), name: self.meta.name().clone(), uid: self.meta.uid.clone() }
    }
}

/// A workload's pod template.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Template {
    pub labels: Labels,
    pub spec: Arc<PodSpec>,
    pub node: Option<Name>,
    /// Covers the whole template, modelled or not. Templates that would not start a rollout share it.
    pub digest: u64,
    /// The `controller-revision-hash` of up-to-date pods, where a dump tells it.
    pub revision: Option<Name>,
    /// It was derived from a pod, because the real template is not known.
    pub is_guessed: bool,
    /// The part of `digest` that comes from `kubectl rollout restart`.
    pub restart: Option<u64>,
}

impl Template {
    /// Marks a template that has no mark of a restart yet.
    pub fn restarted(self, restart: Option<u64>) -> Self {
        Self { digest: self.digest ^ restart.unwrap_or(0), restart, ..self }
    }
}

/// The kind of a workload, with the fields that only that kind has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Strategy {
    Deployment(Deployment),
    ReplicaSet,
    ReplicationController,
    StatefulSet(StatefulSet),
    DaemonSet(DaemonSet),
    CronJob(CronJob),
    Job(Job),
}

/// A count of pods, or a percentage of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum IntOrPercent {
    #[strum(to_string = "{0}")]
    Count(u32),
    #[strum(to_string = "{0}%")]
    Percent(u32),
}

impl FromStr for IntOrPercent {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let share = match text.strip_suffix('%') {
            Some(number) => number.parse().map(Self::Percent),
            None => text.parse().map(Self::Count),
        };
        share.map_err(|_| "expected a whole number, or a percentage such as 25%")
    }
}

impl IntOrPercent {
    pub fn rounded_up(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count as usize,
            Self::Percent(percent) => total.saturating_mul(percent as usize).div_ceil(100),
        }
    }

    pub fn rounded_down(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count as usize,
            Self::Percent(percent) => total.saturating_mul(percent as usize) / 100,
        }
    }
}

/// The `maxSurge` and `maxUnavailable` of a rolling update.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RollingUpdate {
    pub max_surge: IntOrPercent,
    pub max_unavailable: IntOrPercent,
}

impl RollingUpdate {
    pub const DEPLOYMENT: Self =
        Self { max_surge: IntOrPercent::Percent(25), max_unavailable: IntOrPercent::Percent(25) };
    pub const DAEMON_SET: Self =
        Self { max_surge: IntOrPercent::Count(0), max_unavailable: IntOrPercent::Count(1) };
}

/// The fields that only a Deployment has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Deployment {
    /// `None` for `Recreate`.
    pub rolling: Option<RollingUpdate>,
    pub paused: bool,
    /// For a blue-green Rollout, or a canary with traffic routing: no old pod goes until all new ones are available.
    pub keeps_old_pods: bool,
    /// The Deployment that a Rollout's `workloadRef` names.
    pub template_from: Option<Name>,
}

/// The fields that only a CronJob has. Its template and replicas are those of its Jobs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CronJob {
    pub schedule: Name,
    pub time_zone: Option<Name>,
    pub concurrency: ConcurrencyPolicy,
    pub is_suspended: bool,
    pub job: Job,
}

/// What a CronJob does when its last Job is still running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ConcurrencyPolicy {
    #[default]
    Allow,
    Forbid,
    Replace,
}

/// The fields that only a StatefulSet has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StatefulSet {
    pub parallel: bool,
    /// Pods from this index up get a new template. `None` for `OnDelete`.
    pub partition: Option<u32>,
    pub first_ordinal: u32,
    pub claim_templates: Vec<Claim>,
}

/// The fields that only a DaemonSet has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DaemonSet {
    /// `None` for `OnDelete`.
    pub rolling: Option<RollingUpdate>,
    /// Of its template, as the API server counts and its pods are labelled.
    pub generation: Option<Name>,
}

/// The spec and status fields that only a Job has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Job {
    pub completions: Option<u32>,
    pub backoff_limit: u32,
    pub suspended: bool,
    /// `podReplacementPolicy: Failed`: a terminating pod is replaced only once it has stopped.
    pub waits_for_terminating: bool,
    /// Whether its failure policy ignores pods with `DisruptionTarget`.
    pub ignores_disruptions: bool,
    /// Whether its failure policy or `backoffLimitPerIndex` could fail it for an eviction within `backoffLimit`.
    pub may_fail_sooner: bool,
    /// Whether one eviction is sure to fail it, with a pod that ends on SIGTERM or SIGKILL.
    pub fails_when_evicted: bool,
    /// `activeDeadlineSeconds`.
    pub deadline: Option<Duration>,
    pub started: Option<Time>,
    pub succeeded: u32,
    pub failed: u32,
    /// It has `FailureTarget` or `SuccessCriteriaMet`, and waits for its pods to stop.
    pub is_ending: bool,
    pub finished: bool,
}

/// A Service. Only its selector is kept, which default topology spreading uses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Service {
    pub meta: Meta,
    pub selector: Selector,
}
