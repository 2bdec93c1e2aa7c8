//! The stock programs whose flags are settings, and which flags those are.

use holdfast_protocol::settings::{
    self, DESCHEDULING_INTERVAL, GRACE, NOT_READY_TOLERATION, STARTUP_GRACE, Setting, UNREACHABLE_TOLERATION,
};
use strum::{Display, EnumIter, EnumString, IntoEnumIterator, IntoStaticStr};

// Flags that matter though they are no settings: the scheduler's, the cluster autoscaler's and the descheduler's.
pub(crate) const CONFIG: &str = "config";
pub(crate) const NAMESPACE: &str = "namespace";
pub(crate) const DRY_RUN: &str = "dry-run";

const HPA_FLAG_PREFIX: &str = "horizontal-pod-autoscaler-";
const CONTROLLER_MANAGER_FLAGS: &str = "node-monitor-period node-eviction-rate secondary-node-eviction-rate \
    large-cluster-size-threshold unhealthy-zone-threshold terminated-pod-gc-threshold pod-eviction-timeout";

const RECOMMENDER_FLAGS: &str = "recommender-interval recommender-name recommendation-margin-fraction \
    pod-recommendation-min-cpu-millicores pod-recommendation-min-memory-mb";

const UPDATER_FLAGS: &str = "min-replicas eviction-tolerance eviction-rate-limit updater-interval";

/// Settings of the cluster autoscaler that say how it is deployed, and nothing of what it decides.
const DEPLOYMENT_FLAGS: &str = "cloud-config cluster-name v stderrthreshold logtostderr alsologtostderr \
    kube-client-qps kube-client-burst write-status-configmap aws-use-static-instance-list";

/// A stock Kubernetes component whose flags are read.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString, IntoStaticStr, EnumIter,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Program {
    #[strum(serialize = "kube-apiserver")]
    ApiServer,
    #[strum(serialize = "kube-controller-manager")]
    ControllerManager,
    #[strum(serialize = "kube-scheduler")]
    Scheduler,
    ClusterAutoscaler,
    VpaRecommender,
    VpaUpdater,
    Descheduler,
}

impl Program {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Mirrors put a prefix on an image's name, and old releases the architecture after it.
    pub fn in_image(image: &str) -> Option<Self> {
        let name = image.split('@').next()?.rsplit('/').next()?.split(':').next()?;
        let name = name.trim_end_matches("-amd64").trim_end_matches("-arm64");
        let name = name.replace("vertical-pod-autoscaler", "vpa");
        Self::iter().find(|program| name.ends_with(program.name()))
    }

    pub(crate) fn is_control_plane(self) -> bool {
        matches!(self, Self::ApiServer | Self::ControllerManager | Self::Scheduler)
    }

    pub(crate) fn takes(self, flag: &str) -> bool {
        let is_it = |setting: &Setting| setting.name == flag;
        let is_among = |flags: &str| flags.split(' ').any(|name| name == flag);
        match self {
            Self::ApiServer => [NOT_READY_TOLERATION, UNREACHABLE_TOLERATION].contains(&flag),
            Self::ControllerManager if flag.starts_with(HPA_FLAG_PREFIX) => settings::all().any(is_it),
            Self::ControllerManager if [GRACE, STARTUP_GRACE].contains(&flag) => true,
            Self::ControllerManager => is_among(CONTROLLER_MANAGER_FLAGS),
            Self::Scheduler => flag == CONFIG,
            Self::ClusterAutoscaler if flag == NAMESPACE => true,
            Self::ClusterAutoscaler => settings::of_autoscaler().any(is_it) && !is_among(DEPLOYMENT_FLAGS),
            Self::VpaRecommender => is_among(RECOMMENDER_FLAGS),
            Self::VpaUpdater => is_among(UPDATER_FLAGS),
            Self::Descheduler => [DESCHEDULING_INTERVAL, DRY_RUN].contains(&flag),
        }
    }
}
