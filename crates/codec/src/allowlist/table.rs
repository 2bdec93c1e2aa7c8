//! Which fields matter. A snapshot keeps those that `convert` reads, but for `managedFields`, which only tells a
//! restarted process what it has missed. Of a pod's spec and its containers all fields are
//! listed, in the order in which they are tried as a correction for an unknown one.

use holdfast_model::autoscaler::NodeNote;
use holdfast_model::custom::Shape;
use holdfast_model::{Kind, OutageHistory, Release, karpenter, well_known};
use serde_json::{Map, Value, json};

use super::Rule::{self, Also, Bulky, CommandLine, Derived, OfType, Prefixed, Unread, Whole, Within};
use crate::digest::{OMITTED, digest_of};

pub const EVERY_KIND: &[Rule] = &[Whole("apiVersion"), Within("metadata", METADATA)];

const METADATA: &[Rule] = &[
    Whole("name namespace uid resourceVersion generation creationTimestamp labels"),
    Whole("deletionTimestamp deletionGracePeriodSeconds"),
    Derived(qualified_finalizers),
    Within("ownerReferences", &[Whole("apiVersion kind name uid controller")]),
    Within("annotations", ANNOTATIONS),
];

const ANNOTATIONS: &[Rule] = &[
    Whole("kubernetes.io/config.mirror controller.kubernetes.io/pod-deletion-cost"),
    Whole("deprecated.daemonset.template.generation"),
    Whole("autoscaling.alpha.kubernetes.io/metrics autoscaling.alpha.kubernetes.io/behavior"),
    Whole("volume.beta.kubernetes.io/storage-class pv.kubernetes.io/bind-completed"),
    Whole("storageclass.kubernetes.io/is-default-class storageclass.beta.kubernetes.io/is-default-class"),
    Whole("cluster-autoscaler.kubernetes.io/safe-to-evict cluster-autoscaler.kubernetes.io/daemonset-pod"),
    Whole("cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"),
    Whole("cluster-autoscaler.kubernetes.io/enable-ds-eviction"),
    Whole("cluster-autoscaler.kubernetes.io/pod-scale-up-delay"),
    Whole("cluster-autoscaler.kubernetes.io/scale-down-disabled"),
    Prefixed("delay-deletion.cluster-autoscaler.kubernetes.io/"),
    Whole("descheduler.alpha.kubernetes.io/evict descheduler.alpha.kubernetes.io/prefer-no-eviction"),
    Whole("autoscaling.keda.sh/paused autoscaling.keda.sh/paused-replicas cnpg.io/hibernation"),
    Whole(karpenter::DO_NOT_DISRUPT),
    Whole(karpenter::TEMPLATE_HASH[0]),
    Whole(karpenter::TEMPLATE_HASH[1]),
    Whole(karpenter::OPT_IN),
    Whole(karpenter::OPT_IN_AFTER),
    Whole(well_known::SELECTED_NODE),
    Whole(well_known::RESTARTED_AT),
    Whole(well_known::RUNS_FOR),
    Whole(well_known::LOST_ROOMS),
    Whole(well_known::HISTORY),
    Whole(NodeNote::ANNOTATION),
    Whole(Release::ANNOTATION),
    Whole(OutageHistory::ANNOTATION),
];

/// What matters of a ConfigMap depends on the program that it is for.
pub fn of(kind: Kind) -> &'static [Rule] {
    match kind {
        Kind::Namespace | Kind::ConfigMap => &[],
        Kind::Pod => &[Within("spec", POD_SPEC), Within("status", POD_STATUS)],
        Kind::Node => &[Within("spec", NODE_SPEC), Within("status", NODE_STATUS)],
        Kind::InstanceCatalog => &[Within("spec", &[Whole("bootTime types")])],
        Kind::NodePool => {
            &[Within("spec", NODE_POOL_SPEC), Within("status", &[Within("conditions", KARPENTER_CONDITION)])]
        }
        Kind::NodeClaim => &[Within("spec", NODE_CLAIM_SPEC), Within("status", NODE_CLAIM_STATUS)],
        Kind::Lease => &[Within("spec", &[Whole("renewTime")])],
        Kind::Service => &[Within("spec", &[Whole("selector")])],
        Kind::PriorityClass => &[Whole("value globalDefault preemptionPolicy")],
        Kind::RuntimeClass => &[Whole("overhead scheduling")],
        Kind::DisruptionLimit => &[
            Within("spec", &[Whole("pods atLeast per paused")]),
            Within("status", &[Whole("version spending allowed writer")]),
        ],
        Kind::LimitRange => &[Within("spec", &[Whole("limits")])],
        Kind::ResourceQuota => &[Within("spec", &[Whole("hard scopes scopeSelector")])],
        Kind::PodDisruptionBudget => &[Within("spec", BUDGET_SPEC), Within("status", BUDGET_STATUS)],
        Kind::VerticalPodAutoscaler => &[
            Within("spec", &[Whole("targetRef recommenders updatePolicy resourcePolicy startupBoost")]),
            Within("status", &[Whole("observedGeneration recommendation conditions")]),
        ],
        Kind::VerticalPodAutoscalerCheckpoint => {
            &[Within("spec", &[Whole("vpaObjectName containerName")]), Within("status", CHECKPOINT_STATUS)]
        }
        Kind::HorizontalPodAutoscaler => &[Within("spec", HORIZONTAL_SPEC)],
        Kind::PersistentVolumeClaim => CLAIM,
        Kind::PersistentVolume => &[Within("spec", VOLUME_SPEC), Within("status", &[Whole("phase")])],
        Kind::StorageClass => &[Whole("provisioner volumeBindingMode allowedTopologies")],
        Kind::CSINode => &[Within("spec", &[Within("drivers", &[Whole("name allocatable")])])],
        Kind::CSIDriver => &[Within("spec", &[Whole("storageCapacity attachRequired")])],
        Kind::CSIStorageCapacity => &[Whole("storageClassName nodeTopology capacity maximumVolumeSize")],
        Kind::VolumeAttachment => &[Within("spec", ATTACHMENT_SPEC)],
        Kind::CronJob => &[Within("spec", CRON_JOB_SPEC)],
        Kind::Deployment
        | Kind::ReplicaSet
        | Kind::ReplicationController
        | Kind::StatefulSet
        | Kind::DaemonSet
        | Kind::Job => &[Within("spec", WORKLOAD_SPEC), Within("status", WORKLOAD_STATUS)],
    }
}

const BUDGET_SPEC: &[Rule] = &[Whole("selector minAvailable maxUnavailable unhealthyPodEvictionPolicy")];
const BUDGET_STATUS: &[Rule] = &[
    Whole("observedGeneration disruptionsAllowed currentHealthy desiredHealthy expectedPods disruptedPods"),
    Within("conditions", &[Also(CONDITION), OfType("DisruptionAllowed", EXPLANATION)]),
];

const CONDITION: &[Rule] = &[Whole("type status lastTransitionTime lastHeartbeatTime")];
/// Anyone can add a condition, with any text, so only those of known types keep theirs.
const EXPLANATION: &[Rule] = &[Whole("reason message")];

const NODE_SPEC: &[Rule] = &[Whole("taints unschedulable providerID")];
const NODE_STATUS: &[Rule] = &[Whole("allocatable capacity images"), Within("conditions", NODE_CONDITION)];

const NODE_CONDITION: &[Rule] = &[
    Also(CONDITION),
    OfType("Ready MemoryPressure DiskPressure PIDPressure NetworkUnavailable", EXPLANATION),
    OfType(well_known::SLOW_STARTS, EXPLANATION),
    OfType(well_known::EVICTION_HELD, EXPLANATION),
];

pub(crate) const POD_SPEC: &[Rule] = &[
    Within("containers", CONTAINER),
    Within("volumes", POD_VOLUME),
    Whole("nodeName tolerations priority priorityClassName preemptionPolicy schedulerName"),
    Unread("restartPolicy dnsPolicy serviceAccount serviceAccountName securityContext enableServiceLinks"),
    Whole("terminationGracePeriodSeconds affinity nodeSelector"),
    Within("initContainers", CONTAINER),
    Whole("hostNetwork topologySpreadConstraints activeDeadlineSeconds"),
    Unread("automountServiceAccountToken dnsConfig ephemeralContainers hostAliases hostIPC hostPID"),
    Unread("hostUsers hostname hostnameOverride imagePullSecrets os"),
    Whole("overhead readinessGates"),
    Within("resourceClaims", &[]),
    Whole("resources runtimeClassName schedulingGates"),
    Within("schedulingGroup", &[]),
    Unread("setHostnameAsFQDN shareProcessNamespace subdomain"),
    Within("workloadRef", &[]),
];

pub(crate) const CONTAINER: &[Rule] = &[
    Whole("name image resources"),
    Bulky(&["imagePullPolicy", "terminationMessagePath", "terminationMessagePolicy", "volumeMounts", "env"]),
    Within("ports", &[Whole("containerPort hostPort hostIP protocol")]),
    CommandLine,
    Bulky(&["securityContext", "livenessProbe"]),
    Within("readinessProbe startupProbe", &[Whole("initialDelaySeconds")]),
    Bulky(&["envFrom", "lifecycle"]),
    Whole("resizePolicy restartPolicy"),
    Unread("restartPolicyRules stdin stdinOnce tty volumeDevices workingDir"),
];

const POD_VOLUME: &[Rule] = &[
    Derived(kind_of_source),
    Whole("name"),
    Within("emptyDir", &[Whole("medium")]),
    Within("persistentVolumeClaim", &[Whole("claimName")]),
    Within("ephemeral", &[Within("volumeClaimTemplate", CLAIM_TEMPLATE)]),
    IN_TREE_DISK,
];

const IN_TREE_DISK: Rule = Within(
    "awsElasticBlockStore gcePersistentDisk azureDisk cinder portworxVolume iscsi rbd",
    &[Whole("volumeID pdName diskURI iqn image pool readOnly")],
);

pub(crate) const POD_STATUS: &[Rule] = &[
    Bulky(&["hostIPs", "podIPs"]),
    Whole("phase reason message startTime nominatedNodeName"),
    Within("conditions", POD_CONDITION),
    Within("containerStatuses initContainerStatuses", CONTAINER_STATUS),
];

const POD_CONDITION: &[Rule] = &[
    Also(CONDITION),
    OfType("PodScheduled DisruptionTarget", EXPLANATION),
    OfType(well_known::EVICTION_HELD, EXPLANATION),
    OfType("PodResizePending PodResizeInProgress", &[Whole("reason")]),
];

pub(crate) const CONTAINER_STATUS: &[Rule] = &[
    Bulky(&["volumeMounts", "user", "containerID", "image", "imageID"]),
    Whole("name restartCount resources allocatedResources"),
    Within("state lastState", &[Within("waiting running terminated", CONTAINER_STATE)]),
];

const CONTAINER_STATE: &[Rule] = &[Whole("reason exitCode startedAt finishedAt")];

const WORKLOAD_SPEC: &[Rule] = &[
    Whole("replicas selector minReadySeconds strategy paused updateStrategy podManagementPolicy ordinals"),
    Whole("parallelism completions backoffLimit backoffLimitPerIndex suspend"),
    Whole("podFailurePolicy podReplacementPolicy activeDeadlineSeconds"),
    Within("volumeClaimTemplates", CLAIM_TEMPLATE),
    TEMPLATE,
];
const TEMPLATE: Rule =
    Within("template", &[Within("metadata", METADATA), Within("spec", POD_SPEC), Derived(omitted_digest)]);
const CRON_JOB_SPEC: &[Rule] = &[
    Whole("schedule timeZone concurrencyPolicy suspend"),
    Within("jobTemplate", &[Within("metadata", METADATA), Within("spec", WORKLOAD_SPEC)]),
];

/// Analysis arguments, hooks and triggers can hold credentials, so nothing of a custom resource's strategy is kept whole.
pub fn of_custom(shape: &Shape) -> &'static [Rule] {
    const PACE: &[Rule] =
        &[Whole("maxSurge maxUnavailable dynamicStableScale antiAffinity"), Within("trafficRouting", &[])];
    match shape {
        Shape::Template => &[Within(
            "spec",
            &[
                Whole("replicas selector minReadySeconds paused"),
                Within("workloadRef", &[Whole("kind name")]),
                Within(
                    "strategy",
                    &[
                        Whole("type"),
                        Within("blueGreen", &[Whole("antiAffinity")]),
                        Within("canary rollingUpdate rollingParams", PACE),
                    ],
                ),
                Within("updateStrategy", PACE),
                TEMPLATE,
            ],
        )],
        Shape::ScaledObject => &[Within(
            "spec",
            &[
                Whole("minReplicaCount maxReplicaCount"),
                Within("scaleTargetRef", &[Whole("kind name")]),
                Within(
                    "triggers",
                    &[
                        Whole("type metricType"),
                        OfType("cpu memory", &[Within("metadata", &[Whole("value")])]),
                    ],
                ),
                Within("advanced", &[Within("horizontalPodAutoscalerConfig", &[Whole("behavior")])]),
            ],
        )],
        Shape::Operator(_) => &[Within(
            "spec",
            &[
                Derived(|spec, kept| {
                    drop(kept.insert(OMITTED.into(), crate::convert::custom::spec_digest(spec)))
                }),
                Whole("replicas instances shards resources nodeSelector tolerations affinity"),
                Whole("topologySpreadConstraints priorityClassName schedulerName"),
                Within("podMetadata", &[Whole("labels")]),
            ],
        )],
        Shape::Opaque => &[],
    }
}

const WORKLOAD_STATUS: &[Rule] =
    &[Whole("updateRevision succeeded failed startTime"), Within("conditions", CONDITION)];

const STORAGE_TERMS: Rule = Whole("storageClassName accessModes volumeMode volumeAttributesClassName");

const CLAIM: &[Rule] = &[
    Within("spec", &[STORAGE_TERMS, Whole("resources selector volumeName")]),
    Within("status", &[Whole("phase")]),
];

const CLAIM_TEMPLATE: &[Rule] = &[Within("metadata", METADATA), Also(CLAIM)];

const VOLUME_SPEC: &[Rule] = &[
    STORAGE_TERMS,
    Whole("capacity nodeAffinity"),
    Within("claimRef", &[Whole("namespace name uid")]),
    Within("csi", &[Whole("driver volumeHandle")]),
    IN_TREE_DISK,
];

const NODE_POOL_SPEC: &[Rule] = &[
    Whole("disruption limits weight replicas"),
    Within("template", &[Within("metadata", METADATA), Within("spec", NODE_CLAIM_SPEC)]),
];

const NODE_CLAIM_SPEC: &[Rule] =
    &[Whole("requirements taints startupTaints nodeClassRef expireAfter terminationGracePeriod")];

const NODE_CLAIM_STATUS: &[Rule] =
    &[Whole("providerID capacity allocatable"), Within("conditions", KARPENTER_CONDITION)];

const KARPENTER_CONDITION: &[Rule] = &[Whole("type status reason lastTransitionTime")];

const ATTACHMENT_SPEC: &[Rule] = &[Whole("nodeName"), Within("source", &[Whole("persistentVolumeName")])];

const HORIZONTAL_SPEC: &[Rule] = &[
    Whole("scaleTargetRef minReplicas maxReplicas behavior targetCPUUtilizationPercentage"),
    Within("metrics", &[Whole("type resource containerResource")]),
];

const CHECKPOINT_STATUS: &[Rule] = &[
    Whole("version lastUpdateTime firstSampleStart lastSampleStart totalSamplesCount"),
    Whole("cpuHistogram memoryHistogram"),
];

pub const DESCHEDULER_POLICY: &[Rule] = &[
    Whole("apiVersion kind profiles nodeSelector gracePeriodSeconds"),
    Whole("maxNoOfPodsToEvictPerNode maxNoOfPodsToEvictPerNamespace maxNoOfPodsToEvictTotal"),
];

/// Keeps the key that tells a `hostPath` from a `secret`, and nothing under it.
fn kind_of_source(volume: &Value, kept: &mut Map<String, Value>) {
    let sources = volume.as_object().into_iter().flatten().filter(|(_, source)| source.is_object());
    kept.extend(sources.map(|(key, _)| (key.clone(), json!({}))));
}

fn qualified_finalizers(metadata: &Value, kept: &mut Map<String, Value>) {
    let names = metadata["finalizers"].as_array().into_iter().flatten();
    let qualified: Vec<Value> =
        names.filter(|name| name.as_str().is_some_and(|name| name.contains('/'))).cloned().collect();
    kept.extend((!qualified.is_empty()).then(|| ("finalizers".into(), qualified.into())));
}

fn omitted_digest(template: &Value, kept: &mut Map<String, Value>) {
    let difference = digest_of(template) ^ digest_of(&kept.clone().into());
    kept.insert(OMITTED.into(), format!("{difference:016x}").into());
}
