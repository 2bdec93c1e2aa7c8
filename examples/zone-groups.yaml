# The cluster of zone-rebalance.yaml, with one group for each zone and balance-similar-node-groups.
#
# A group in one zone has nothing to even out, so all three idle nodes go and no build is lost, under
# either policy. When three more builds come, the new nodes go to the smallest groups: 2:1:0 becomes 2:2:2.
apiVersion: holdfast.dev/v1alpha1
kind: NodeGroup
metadata: {name: workers-a}
spec:
  minSize: 0
  maxSize: 4
  size: 2
  zones: [a]
  zoneRebalance: true
  template:
    allocatable: {cpu: 3920m, memory: 15Gi}
    labels: {kubernetes.io/os: linux}
---
apiVersion: holdfast.dev/v1alpha1
kind: NodeGroup
metadata: {name: workers-b}
spec:
  minSize: 0
  maxSize: 4
  size: 2
  zones: [b]
  zoneRebalance: true
  template:
    allocatable: {cpu: 3920m, memory: 15Gi}
    labels: {kubernetes.io/os: linux}
---
apiVersion: holdfast.dev/v1alpha1
kind: NodeGroup
metadata: {name: workers-c}
spec:
  minSize: 0
  maxSize: 4
  size: 2
  zones: [c]
  zoneRebalance: true
  template:
    allocatable: {cpu: 3920m, memory: 15Gi}
    labels: {kubernetes.io/os: linux}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: node-agent, namespace: kube-system}
spec:
  selector:
    matchLabels: {app: node-agent}
  template:
    metadata:
      labels: {app: node-agent}
    spec:
      containers:
      - name: agent
        image: node-agent
        resources:
          requests: {cpu: 210m}       # an idle node stands at 0.054
---
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Pod
  metadata:
    name: agent-1
    namespace: jenkins
    annotations: &build {holdfast.dev/runs-for: 45m}
  spec:
    nodeName: workers-a-1
    restartPolicy: Never
    volumes: &volumes
    - {name: workspace, emptyDir: {}}
    containers: &containers
    - name: jnlp
      image: jenkins/inbound-agent
      resources:
        requests: {cpu: 3, memory: 8Gi}
- apiVersion: v1
  kind: Pod
  metadata: {name: agent-2, namespace: jenkins, annotations: *build}
  spec: {nodeName: workers-b-1, restartPolicy: Never, volumes: *volumes, containers: *containers}
- apiVersion: v1
  kind: Pod
  metadata: {name: agent-3, namespace: jenkins, annotations: *build}
  spec: {nodeName: workers-a-2, restartPolicy: Never, volumes: *volumes, containers: *containers}
---
apiVersion: holdfast.dev/v1alpha1
kind: Scenario
metadata: {name: zone-groups}
spec:
  duration: 50m
  settings:
    balance-similar-node-groups: true
    scale-down-utilization-threshold: "0.06"
    scan-interval: 10s
    scale-down-unneeded-time: 10m
    max-empty-bulk-delete: 2
    max-scale-down-parallelism: 2
    cordon-node-before-terminating: true
    skip-nodes-with-local-storage: true
    skip-nodes-with-system-pods: true
    skip-nodes-with-custom-controller-pods: true
  steps:
  - at: 20m
    apply:
      apiVersion: batch/v1
      kind: Job
      metadata:
        name: nightly
        namespace: jenkins
        annotations: {holdfast.dev/runs-for: 25m}
      spec:
        parallelism: 3
        template:
          spec:
            restartPolicy: Never
            containers:
            - name: jnlp
              image: jenkins/inbound-agent
              resources:
                requests: {cpu: 3, memory: 8Gi}
  expect:
  - {of: namespace/jenkins, succeeded: 6, disruptions: 0}
  - {cause: scale-down, nodesRemoved: 3}
  - {cause: zone-rebalance, nodesRemoved: 0}
  - {of: nodegroup/workers-b, nodes: 2, nodesAdded: 1}
  - {of: nodegroup/workers-c, nodes: 2, nodesAdded: 2}
