# A dump with every kind, and the word SECRET wherever something private could be.
- kind: Pod
  apiVersion: v1
  metadata:
    name: web-1
    namespace: shop
    uid: u1
    resourceVersion: "7"
    generateName: SECRET-
    creationTimestamp: "2026-01-01T00:00:00Z"
    deletionTimestamp: "2026-01-02T00:00:30Z"
    deletionGracePeriodSeconds: 30
    labels: {app: web}
    finalizers: [example.com/keep]
    managedFields: [{manager: SECRET, fieldsV1: {"f:SECRET": {}}}]
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-abc, uid: u2, controller: true}]
    annotations: &annotations
      kubectl.kubernetes.io/last-applied-configuration: '{"password": "SECRET"}'
      kubectl.kubernetes.io/restartedAt: "2026-01-01T00:00:00Z"
      vault.example.com/token: SECRET
      cluster-autoscaler.kubernetes.io/other: SECRET
      cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
      cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: scratch
      cluster-autoscaler.kubernetes.io/pod-scale-up-delay: 1m
      cluster-autoscaler.kubernetes.io/enable-ds-eviction: "true"
      cluster-autoscaler.kubernetes.io/daemonset-pod: "true"
      controller.kubernetes.io/pod-deletion-cost: "5"
      holdfast.dev/runs-for: 1h
  spec: &spec
    nodeName: n1
    schedulerName: holdfast
    priority: 5
    priorityClassName: high
    preemptionPolicy: Never
    runtimeClassName: sandbox
    overhead: {cpu: 10m}
    resources: {limits: {cpu: 4}}
    hostNetwork: true
    terminationGracePeriodSeconds: 45
    activeDeadlineSeconds: 600
    nodeSelector: {disk: ssd}
    tolerations: [{key: dedicated, operator: Exists}]
    schedulingGates: [{name: wait}]
    readinessGates: [{conditionType: example.com/lb}]
    affinity:
      podAntiAffinity:
        requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, labelSelector: {}}]
    topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule}]
    resourceClaims: [{name: gpu, resourceClaimName: SECRET}]
    serviceAccountName: SECRET
    imagePullSecrets: [{name: SECRET}]
    hostAliases: [{ip: 10.0.0.1, hostnames: [SECRET]}]
    dnsConfig: {searches: [SECRET]}
    securityContext: {windowsOptions: {gmsaCredentialSpec: SECRET}}
    futureField: SECRET
    ephemeralContainers: [{name: debug, command: [SECRET]}]
    initContainers: [{name: proxy, image: "proxy:1", restartPolicy: Always, args: [SECRET]}]
    containers:
    - name: main
      image: web:1
      command: [serve, SECRET]
      args: [--password=SECRET, --min-replicas=SECRET]
      workingDir: /SECRET
      env: [{name: SECRET_NAME, value: SECRET}, {name: B, valueFrom: {secretKeyRef: {name: SECRET, key: SECRET}}}]
      envFrom: [{secretRef: {name: SECRET}}]
      volumeMounts: [{name: keys, mountPath: /SECRET}]
      ports: [{containerPort: 80, name: SECRET}, {containerPort: 53, hostPort: 53, hostIP: 10.0.0.2, protocol: UDP}]
      resources: {requests: {cpu: 100m}, limits: {memory: 1Gi}}
      resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]
      startupProbe: {initialDelaySeconds: 3, exec: {command: [SECRET]}}
      readinessProbe: {initialDelaySeconds: 9, httpGet: {path: /SECRET, httpHeaders: [{name: A, value: SECRET}]}}
      livenessProbe: {httpGet: {httpHeaders: [{name: A, value: SECRET}]}}
      lifecycle: {preStop: {exec: {command: [SECRET]}}}
    volumes:
    - {name: keys, secret: {secretName: SECRET}}
    - {name: inline, csi: {driver: vault, volumeAttributes: {token: SECRET}}}
    - {name: flex, flexVolume: {options: {password: SECRET}}}
    - {name: memory, emptyDir: {medium: Memory}}
    - {name: scratch, emptyDir: {}}
    - {name: host, hostPath: {path: /SECRET}}
    - {name: data, persistentVolumeClaim: {claimName: data}}
    - {name: ceph, rbd: {pool: p, image: i, readOnly: true, user: SECRET, keyring: SECRET}}
    - name: own
      ephemeral:
        volumeClaimTemplate: &claim
          metadata: {name: own, annotations: {token: SECRET, volume.beta.kubernetes.io/storage-class: old}}
          spec:
            accessModes: [ReadWriteOnce]
            resources: {requests: {storage: 1Gi}}
            dataSource: {kind: VolumeSnapshot, name: SECRET}
  status:
    phase: Failed
    reason: Evicted
    message: The node was low on memory
    startTime: "2026-01-01T00:00:02Z"
    nominatedNodeName: n2
    podIP: SECRET
    conditions:
    - {type: PodScheduled, status: "True", lastTransitionTime: "2026-01-01T00:00:01Z"}
    - {type: ContainersReady, status: "True", message: SECRET}
    - {type: example.com/lb, status: "True", reason: SECRET, message: SECRET}
    - {type: DisruptionTarget, status: "True", reason: TerminationByKubelet, message: Low on memory}
    - {type: PodResizePending, status: "True", reason: Infeasible, message: SECRET}
    initContainerStatuses: [{name: proxy, state: {terminated: {exitCode: 1, message: SECRET}}}]
    containerStatuses:
    - name: main
      restartCount: 2
      containerID: SECRET
      resources: {requests: {cpu: 50m}}
      allocatedResources: {cpu: 70m}
      state: {waiting: {reason: CrashLoopBackOff, message: SECRET}}
      lastState: {terminated: {exitCode: 137, reason: OOMKilled, message: SECRET, finishedAt: "2026-01-01T05:00:00Z"}}
- kind: Pod
  metadata: {name: manager, namespace: kube-system, uid: u3, annotations: {kubernetes.io/config.mirror: abc}}
  spec:
    containers:
    - name: main
      command:
      - sh
      - -c
      - TOKEN=SECRET exec kube-controller-manager --token SECRET --node-monitor-grace-period 20s --v=SECRET; echo SECRET
  status:
    conditions: [{type: PodScheduled, status: "False", reason: Unschedulable, message: No room}]
- kind: Pod
  metadata: {name: recommender, uid: u4}
  spec:
    containers:
    - name: main
      image: vpa-recommender:1.4.1
      args: ["--prometheus-address=https://me:SECRET@prometheus", --password, SECRET, --recommender-interval=2m]
- kind: Deployment
  apiVersion: apps/v1
  metadata: {name: web, uid: u5, annotations: *annotations}
  spec:
    replicas: 3
    paused: true
    minReadySeconds: 4
    strategy: {rollingUpdate: {maxSurge: 2}}
    selector: {matchLabels: {app: web}}
    template: &template
      metadata: {labels: {app: web}, annotations: *annotations}
      spec: *spec
  status: {conditions: [{type: ReplicaFailure, status: "True", message: SECRET}]}
- {kind: ReplicaSet, metadata: {name: web-abc}, spec: {replicas: 3, template: *template}}
- {kind: ReplicationController, metadata: {name: old}, spec: {selector: {app: web}, template: *template}}
- kind: StatefulSet
  metadata: {name: db}
  spec:
    template: *template
    podManagementPolicy: Parallel
    ordinals: {start: 1}
    updateStrategy: {rollingUpdate: {partition: 2}}
    volumeClaimTemplates: [*claim]
  status: {updateRevision: db-2}
- kind: DaemonSet
  metadata: {name: agent, annotations: {deprecated.daemonset.template.generation: "3"}}
  spec: {template: *template, updateStrategy: {type: OnDelete}}
- kind: CronJob
  metadata: {name: nightly}
  spec: {schedule: "0 3 * * *", timeZone: Etc/UTC, concurrencyPolicy: Forbid, jobTemplate: {spec: {template: *template, activeDeadlineSeconds: 60}}}
- kind: Job
  metadata: {name: batch}
  spec: {template: *template, parallelism: 2, completions: 5, backoffLimit: 1, suspend: true, podReplacementPolicy: Failed}
  status: {succeeded: 2, failed: 1, conditions: [{type: Failed, status: "True", message: SECRET}]}
- kind: Node
  metadata:
    name: n1
    annotations:
      kubeadm.alpha.kubernetes.io/cri-socket: SECRET
      cluster-autoscaler.kubernetes.io/scale-down-disabled: "true"
      delay-deletion.cluster-autoscaler.kubernetes.io/logs: "true"
  spec: {providerID: "aws:///a/i-1", unschedulable: true, podCIDR: SECRET, taints: [{key: a, effect: NoSchedule}]}
  status:
    capacity: {cpu: 4}
    allocatable: {cpu: 3}
    addresses: [{type: ExternalIP, address: SECRET}]
    nodeInfo: {machineID: SECRET}
    images: [{names: ["web:1"], sizeBytes: 5}]
    conditions:
    - {type: Ready, status: "False", reason: KubeletNotReady, message: PLEG, lastHeartbeatTime: "2026-01-01T00:00:00Z"}
    - {type: DiskPressure, status: "True", reason: Full}
    - {type: KernelDeadlock, status: "True", message: SECRET}
- {kind: Lease, metadata: {name: n1}, spec: {holderIdentity: SECRET, renewTime: "2026-01-01T00:00:00Z"}}
- {kind: Namespace, metadata: {name: shop, labels: {team: a}, annotations: {owner: SECRET}}}
- {kind: Service, metadata: {name: web}, spec: {selector: {app: web}, externalName: SECRET}}
- {kind: PriorityClass, metadata: {name: high}, value: 5, globalDefault: true, preemptionPolicy: Never, description: SECRET}
- {kind: RuntimeClass, metadata: {name: box}, handler: SECRET, overhead: {podFixed: {cpu: 1}}, scheduling: {nodeSelector: {a: b}}}
- {kind: InstanceCatalog, metadata: {name: default}, spec: {types: [{name: m, allocatable: {cpu: 2}, zones: [a], pricePerHour: 0.1}]}}
- kind: NodePool
  metadata: {name: general, annotations: {holdfast.dev/consolidation-policy: WhenEmpty, karpenter.sh/nodepool-hash: "1"}}
  spec:
    limits: {cpu: 100}
    disruption: {consolidateAfter: Never, budgets: [{nodes: "0", schedule: "@daily", duration: 2h, reasons: [Drifted]}]}
    template:
      metadata: {labels: {team: a}}
      spec: {expireAfter: 24h, requirements: [{key: kubernetes.io/arch, operator: In, values: [arm64]}], nodeClassRef: {group: g, kind: K, name: c}}
- kind: NodeClaim
  metadata: {name: general-1, labels: {karpenter.sh/nodepool: general}}
  spec: {expireAfter: Never, terminationGracePeriod: 1h}
  status: {providerID: i-1, imageID: SECRET, capacity: {cpu: 2}, conditions: [{type: Drifted, status: "True", reason: AMIDrift, message: SECRET}]}
- kind: DisruptionLimit
  metadata: {name: default}
  spec: {pods: 3, atLeast: 1, per: 1m, paused: true}
  status: {allowed: 2, writer: a, spending: [{at: "2026-01-01T00:00:00Z", pods: 1}]}
- {kind: LimitRange, metadata: {name: limits}, spec: {limits: [{type: Container, max: {cpu: 2}}]}}
- {kind: ResourceQuota, metadata: {name: quota}, spec: {hard: {pods: 9}, scopes: [BestEffort]}}
- kind: PodDisruptionBudget
  metadata: {name: web, generation: 2}
  spec: {selector: {}, minAvailable: 50%, unhealthyPodEvictionPolicy: AlwaysAllow}
  status: {observedGeneration: 2, disruptionsAllowed: 1, currentHealthy: 3, desiredHealthy: 2, conditions: [{message: SECRET}]}
- kind: VerticalPodAutoscaler
  metadata: {name: web}
  spec:
    targetRef: {kind: Deployment, name: web}
    recommenders: [{name: other}]
    updatePolicy: {updateMode: Initial}
    resourcePolicy: {containerPolicies: [{containerName: main, maxAllowed: {cpu: 1}}]}
  status: {recommendation: {containerRecommendations: [{containerName: main, target: {cpu: 1}}]}}
- kind: VerticalPodAutoscalerCheckpoint
  metadata: {name: web-main}
  spec: {vpaObjectName: web, containerName: main}
  status: {version: v3, totalSamplesCount: 4, cpuHistogram: {totalWeight: 1.5, bucketWeights: {"3": 10000}}}
- kind: HorizontalPodAutoscaler
  metadata: {name: web}
  spec:
    scaleTargetRef: {kind: Deployment, name: web}
    minReplicas: 2
    maxReplicas: 9
    behavior: {scaleDown: {stabilizationWindowSeconds: 60}}
    metrics:
    - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}}
    - {type: External, external: {metric: {name: SECRET, selector: {matchLabels: {queue: SECRET}}}}}
  status: {conditions: [{type: ScalingActive, message: SECRET}]}
- kind: PersistentVolumeClaim
  metadata: {name: data, annotations: {pv.kubernetes.io/bind-completed: "yes", volume.kubernetes.io/selected-node: n1}}
  spec: {storageClassName: fast, volumeName: v1, volumeMode: Block, selector: {matchLabels: {a: b}}}
  status: {phase: Lost}
- kind: PersistentVolume
  metadata: {name: v1}
  spec:
    capacity: {storage: 1Gi}
    claimRef: {namespace: default, name: data, uid: u6}
    mountOptions: [password=SECRET]
    csi: {driver: disk, volumeHandle: h1, volumeAttributes: {key: SECRET}, nodeStageSecretRef: {name: SECRET}}
    nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: Exists}]}]}}
  status: {phase: Bound, message: SECRET}
- kind: StorageClass
  metadata: {name: fast, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
  provisioner: disk
  volumeBindingMode: WaitForFirstConsumer
  allowedTopologies: [{matchLabelExpressions: [{key: zone, values: [a]}]}]
  parameters: {restuserkey: SECRET}
- {kind: CSINode, metadata: {name: n1}, spec: {drivers: [{name: disk, nodeID: SECRET, allocatable: {count: 8}}]}}
- {kind: CSIDriver, metadata: {name: disk}, spec: {attachRequired: false, storageCapacity: true, tokenRequests: [{audience: SECRET}]}}
- {kind: CSIStorageCapacity, metadata: {name: c}, storageClassName: fast, nodeTopology: {}, capacity: 5Gi}
- kind: VolumeAttachment
  metadata: {name: a}
  spec: {nodeName: n1, source: {persistentVolumeName: v1, inlineVolumeSpec: {mountOptions: [SECRET]}}}
  status: {attachmentMetadata: {key: SECRET}}
- kind: ConfigMap
  metadata: {name: cluster-autoscaler-priority-expander}
  data: {priorities: "10: [spot]", notes: SECRET}
  binaryData: {key: SECRET}
- kind: ConfigMap
  metadata: {name: cluster-autoscaler-status}
  data:
    other: SECRET
    status: |
      autoscalerStatus: Running
      nodeGroups:
      - name: workers
        health: {minSize: 1, maxSize: 5}
        scaleUp: {backoffInfo: {errorMessage: SECRET}}
- kind: ConfigMap
  metadata: {name: descheduler}
  data:
    other: SECRET
    policy.yaml: |
      # SECRET
      apiVersion: descheduler/v1alpha2
      kind: DeschedulerPolicy
      maxNoOfPodsToEvictPerNode: 2
      metricsProviders: [{source: Prometheus, prometheus: {url: "https://me:SECRET@prometheus"}}]
      profiles:
      - name: default
        pluginConfig: [{name: RemoveDuplicates}]
        plugins: {balance: {enabled: [RemoveDuplicates]}}
