//! The kinds of object that holdfast models.

use std::fmt;

macro_rules! kinds {
    ($($kind:ident: $api_version:literal, $plural:literal, $short:literal, $scope:ident;)*) => {
        /// A kind of API object. Each kind comes after those that must be created before it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind { $($kind),* }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$kind => stringify!($kind)),* }
            }

            pub fn named(name: &str) -> Option<Self> {
                match name { $(stringify!($kind) => Some(Self::$kind),)* _ => None }
            }

            pub fn api_version(self) -> &'static str {
                match self { $(Self::$kind => $api_version),* }
            }

            pub fn plural(self) -> &'static str {
                match self { $(Self::$kind => $plural),* }
            }

            fn short_name(self) -> &'static str {
                match self { $(Self::$kind => $short),* }
            }

            pub fn is_namespaced(self) -> bool {
                match self { $(Self::$kind => $scope),* }
            }
        }
    };
}

const NAMESPACED: bool = true;
const CLUSTER: bool = false;

kinds! {
    Namespace: "v1", "namespaces", "ns", CLUSTER;
    PriorityClass: "scheduling.k8s.io/v1", "priorityclasses", "pc", CLUSTER;
    RuntimeClass: "node.k8s.io/v1", "runtimeclasses", "runtimeclass", CLUSTER;
    DisruptionLimit: "holdfast.dev/v1alpha1", "disruptionlimits", "disruptionlimit", CLUSTER;
    LimitRange: "v1", "limitranges", "limits", NAMESPACED;
    ResourceQuota: "v1", "resourcequotas", "quota", NAMESPACED;
    InstanceCatalog: "holdfast.dev/v1alpha1", "instancecatalogs", "instancecatalog", CLUSTER;
    NodePool: "karpenter.sh/v1", "nodepools", "nodepool", CLUSTER;
    NodeClaim: "karpenter.sh/v1", "nodeclaims", "nodeclaim", CLUSTER;
    Node: "v1", "nodes", "no", CLUSTER;
    Lease: "coordination.k8s.io/v1", "leases", "lease", NAMESPACED;
    CSINode: "storage.k8s.io/v1", "csinodes", "csinode", CLUSTER;
    CSIDriver: "storage.k8s.io/v1", "csidrivers", "csidriver", CLUSTER;
    StorageClass: "storage.k8s.io/v1", "storageclasses", "sc", CLUSTER;
    CSIStorageCapacity: "storage.k8s.io/v1", "csistoragecapacities", "csistoragecapacity", NAMESPACED;
    PersistentVolume: "v1", "persistentvolumes", "pv", CLUSTER;
    PersistentVolumeClaim: "v1", "persistentvolumeclaims", "pvc", NAMESPACED;
    VolumeAttachment: "storage.k8s.io/v1", "volumeattachments", "volumeattachment", CLUSTER;
    ConfigMap: "v1", "configmaps", "cm", NAMESPACED;
    Service: "v1", "services", "svc", NAMESPACED;
    PodDisruptionBudget: "policy/v1", "poddisruptionbudgets", "pdb", NAMESPACED;
    VerticalPodAutoscalerCheckpoint: "autoscaling.k8s.io/v1", "verticalpodautoscalercheckpoints", "vpacheckpoint", NAMESPACED;
    VerticalPodAutoscaler: "autoscaling.k8s.io/v1", "verticalpodautoscalers", "vpa", NAMESPACED;
    HorizontalPodAutoscaler: "autoscaling/v2", "horizontalpodautoscalers", "hpa", NAMESPACED;
    Deployment: "apps/v1", "deployments", "deploy", NAMESPACED;
    ReplicaSet: "apps/v1", "replicasets", "rs", NAMESPACED;
    ReplicationController: "v1", "replicationcontrollers", "rc", NAMESPACED;
    StatefulSet: "apps/v1", "statefulsets", "sts", NAMESPACED;
    DaemonSet: "apps/v1", "daemonsets", "ds", NAMESPACED;
    CronJob: "batch/v1", "cronjobs", "cj", NAMESPACED;
    Job: "batch/v1", "jobs", "job", NAMESPACED;
    Pod: "v1", "pods", "po", NAMESPACED;
}

impl Kind {
    /// Reads a kind as kubectl does: `deployment`, `Deployments`, `deploy` or `deployment.apps`.
    pub fn spelled(text: &str) -> Option<Self> {
        let word = text.split('.').next().unwrap_or(text);
        let is_word = |name: &str| name.eq_ignore_ascii_case(word);
        let is_spelled =
            |kind: &Self| is_word(kind.name()) || is_word(kind.plural()) || is_word(kind.short_name());
        Self::ALL.iter().copied().find(is_spelled)
    }

    /// The stock controller that deletes the pods of a workload of this kind.
    pub fn controller(self) -> &'static str {
        match self {
            Self::StatefulSet => "statefulset-controller",
            Self::DaemonSet => "daemonset-controller",
            Self::Job => "job-controller",
            Self::ReplicationController => "replication-controller",
            _ => "replicaset-controller",
        }
    }

    /// Whether it is a workload that says how many pods it wants.
    pub fn has_replicas(self) -> bool {
        self.is_workload() && !matches!(self, Self::DaemonSet | Self::CronJob | Self::Job)
    }

    pub fn is_workload(self) -> bool {
        (Self::Deployment..=Self::Job).contains(&self)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
