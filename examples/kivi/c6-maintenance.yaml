# Kivi's C6: three replicas prefer a node each, and the nodes are drained in turn. The first pod to move
# doubles up and never moves back, so a later drain takes two of the three at once.
apiVersion: holdfast.dev/v1alpha1
kind: NodeGroup
metadata: {name: workers}
spec:
  size: 3
  template:
    allocatable: {cpu: 8, memory: 64Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 3
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {app: web}
      containers:
      - name: web
        image: web
        resources:
          requests: {cpu: 1}
---
apiVersion: holdfast.dev/v1alpha1
kind: Scenario
metadata: {name: c6-maintenance}
spec:
  steps:
  - {at: 10m, drain: node/workers-1}
  - at: 15m
    apply: {apiVersion: v1, kind: Node, metadata: {name: workers-1}, spec: {unschedulable: false}}
  - {at: 20m, drain: node/workers-2}
  - at: 25m
    apply: {apiVersion: v1, kind: Node, metadata: {name: workers-2}, spec: {unschedulable: false}}
  - {at: 30m, drain: node/workers-3}
  - at: 35m
    apply: {apiVersion: v1, kind: Node, metadata: {name: workers-3}, spec: {unschedulable: false}}
  expect:
  - {of: deployment/web, running: 3}
