//! Keys, condition types and reasons that have a meaning to Kubernetes or to holdfast.

pub const DEFAULT_NAMESPACE: &str = "default";
pub const SYSTEM_NAMESPACE: &str = "kube-system";
pub const NODE_LEASE_NAMESPACE: &str = "kube-node-lease";
pub const DEFAULT_SCHEDULER: &str = "default-scheduler";
pub const HOLDFAST_SCHEDULER: &str = "holdfast";
/// The priority of `system-cluster-critical`, the lower of the two classes that every cluster has.
pub const SYSTEM_CRITICAL_PRIORITY: i32 = 2_000_000_000;

pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub const OS: &str = "kubernetes.io/os";
pub const ARCH: &str = "kubernetes.io/arch";
pub const BETA_OS: &str = "beta.kubernetes.io/os";
pub const BETA_ARCH: &str = "beta.kubernetes.io/arch";
pub const EXCLUDE_DISRUPTION: &str = "node.kubernetes.io/exclude-disruption";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const REGION: &str = "topology.kubernetes.io/region";
pub const BETA_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
pub const BETA_REGION: &str = "failure-domain.beta.kubernetes.io/region";
pub const EBS_ZONE: &str = "topology.ebs.csi.aws.com/zone";
pub const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";
pub const TEMPLATE_HASH: &str = "pod-template-hash";
pub const REVISION_HASH: &str = "controller-revision-hash";
pub const STATEFUL_POD_NAME: &str = "statefulset.kubernetes.io/pod-name";
pub const POD_INDEX: &str = "apps.kubernetes.io/pod-index";
pub const JOB_NAME: &str = "batch.kubernetes.io/job-name";
pub const LEGACY_JOB_NAME: &str = "job-name";

pub const NOT_READY: &str = "node.kubernetes.io/not-ready";
pub const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
pub const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";
pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
pub const MEMORY_PRESSURE: &str = "node.kubernetes.io/memory-pressure";
pub const DISK_PRESSURE: &str = "node.kubernetes.io/disk-pressure";
pub const PID_PRESSURE: &str = "node.kubernetes.io/pid-pressure";
pub const NETWORK_UNAVAILABLE: &str = "node.kubernetes.io/network-unavailable";

// The cluster autoscaler's taints. Each has the Unix second at which its state began as its value.
pub const DELETION_CANDIDATE: &str = "DeletionCandidateOfClusterAutoscaler";
pub const TO_BE_DELETED: &str = "ToBeDeletedByClusterAutoscaler";

pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
pub const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";
pub const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";

/// What `kubectl rollout restart` puts on a pod template.
pub const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

pub const RUNS_FOR: &str = "holdfast.dev/runs-for";
/// The annotation of an Eviction that holdfast's gate has passed.
pub const PASSED_GATE: &str = "holdfast.dev/passed-gate";
/// Its prefix keeps cluster-autoscaler from expecting it on new nodes.
pub const PREEMPTION_TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/holdfast-preemption";
/// The field manager of node lifecycle's writes of taints.
pub const LIFECYCLE_MANAGER: &str = "holdfast-node-lifecycle";
pub const LOST_ROOMS: &str = "holdfast.dev/lost-rooms";

/// The type of the condition on a pod or a node whose evictions are held.
pub const EVICTION_HELD: &str = "holdfast.dev/EvictionHeld";

/// The type of the condition, and the key of the taint, on a node that its guard finds sick.
pub const SLOW_STARTS: &str = "holdfast.dev/SlowStarts";
pub const SLOW_STARTS_TAINT: &str = "holdfast.dev/slow-starts";

/// The reason of the `PodScheduled` condition that autoscalers look for.
pub const POD_UNSCHEDULABLE: &str = "Unschedulable";

/// Its reason while a node is on its way for the pod, so that no autoscaler launches another.
pub const POD_AWAITS_NODE: &str = "WaitingForNode";

// Reasons of the `DisruptionTarget` condition.
pub const PREEMPTION_BY_SCHEDULER: &str = "PreemptionByScheduler";
pub const EVICTION_BY_API: &str = "EvictionByEvictionAPI";
pub const DELETION_BY_TAINT_MANAGER: &str = "DeletionByTaintManager";
pub const DELETION_BY_DEVICE_TAINT_MANAGER: &str = "DeletionByDeviceTaintManager";
pub const DELETION_BY_POD_GC: &str = "DeletionByPodGC";
pub const TERMINATION_BY_KUBELET: &str = "TerminationByKubelet";

// Reasons of a silent node's conditions.
pub const NODE_STATUS_UNKNOWN: &str = "NodeStatusUnknown";
pub const NODE_STATUS_NEVER_UPDATED: &str = "NodeStatusNeverUpdated";

/// The `status.reason` of a pod that its kubelet has evicted.
pub const EVICTED: &str = "Evicted";

/// The annotation of a checkpoint that holds the exact history.
pub const HISTORY: &str = "holdfast.dev/history";
/// The label of the dry-run pod that shows whether the sizing webhook is in the path of new pods.
pub const PROBE: &str = "holdfast.dev/probe";
/// The condition of a VerticalPodAutoscaler whose pods do not get their target just now.
pub const UPDATE_HELD: &str = "UpdateHeld";
/// The reason of `UPDATE_HELD` while pods wait for the `DisruptionLimit`.
pub const HELD_BY_LIMIT: &str = "DisruptionLimit";
