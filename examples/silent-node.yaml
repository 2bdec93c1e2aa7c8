# A node goes silent, and every toleration has its default (kubernetes #105838, as it was expected to go).
#
# The pod is evicted 300s after the taint. To see the sum: holdfast why deployment/web -f THIS_FILE
apiVersion: holdfast.dev/v1alpha1
kind: NodeGroup
metadata: {name: workers}
spec:
  size: 3
  template:
    allocatable: {cpu: 4, memory: 16Gi}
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
      containers:
      - name: web
        image: nginx
        resources:
          requests: {cpu: 1, memory: 1Gi}
---
apiVersion: holdfast.dev/v1alpha1
kind: Scenario
metadata: {name: silent-node}
spec:
  settings:
    node-monitor-grace-period: 40s
    pod-eviction-timeout: 5m
  steps:
  - {at: 1m, fail: node/workers-1}
  expect:
  - {of: deployment/web, running: 3, terminating: 1}
  - {cause: taint, disruptions: 1}
