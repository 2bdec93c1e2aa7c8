# A busy node vanishes, though the autoscaler never chose it (kubernetes/autoscaler#5952).
#
# One group spans three zones, and three of its six nodes run a Jenkins build. Under `--policy stock`
# the idle ones go after 10 minutes, which leaves the zones at 2:1:0. The cloud evens them out, and
# terminates workers-1 in the middle of its build. holdfast keeps one idle node instead, and says why.
#
# There are two remedies, and each lets all three idle nodes go:
# - Suspend rebalancing: `zoneRebalance: false` below, or `--set suspend-zone-rebalancing=true`.
# - Have one group for each zone: zone-groups.yaml.
apiVersion: holdfast.dev/v1alpha1
kind: NodeGroup
metadata: {name: workers}
spec:
  minSize: 1
  maxSize: 9
  size: 6
  zones: [a, b, c]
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
    nodeName: workers-1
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
  spec: {nodeName: workers-2, restartPolicy: Never, volumes: *volumes, containers: *containers}
- apiVersion: v1
  kind: Pod
  metadata: {name: agent-3, namespace: jenkins, annotations: *build}
  spec: {nodeName: workers-4, restartPolicy: Never, volumes: *volumes, containers: *containers}
---
apiVersion: holdfast.dev/v1alpha1
kind: Scenario
metadata: {name: zone-rebalance}
spec:
  duration: 50m
  settings:
    scale-down-utilization-threshold: "0.06"
    scan-interval: 10s
    scale-down-unneeded-time: 10m
    max-empty-bulk-delete: 2
    max-scale-down-parallelism: 2
    cordon-node-before-terminating: true
    skip-nodes-with-local-storage: true
    skip-nodes-with-system-pods: true
    skip-nodes-with-custom-controller-pods: true
  expect:
  - {of: namespace/jenkins, succeeded: 3, disruptions: 0}
  - {of: nodegroup/workers, cause: scale-down, nodesRemoved: {atLeast: 2}}
  - {of: nodegroup/workers, cause: zone-rebalance, nodesRemoved: 0}
