# A node goes silent, and its pod is evicted after 70s where five minutes were expected (kubernetes #105838).
#
# pod-eviction-timeout does nothing. The API server gave the pod a toleration of 30s, which follows the
# grace period of 40s. To see the sum: holdfast why deployment/web -f THIS_FILE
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
metadata: {name: silent-node-30s}
spec:
  settings:
    node-monitor-grace-period: 40s
    pod-eviction-timeout: 5m
    default-not-ready-toleration-seconds: 30
    default-unreachable-toleration-seconds: 30
  steps:
  - {at: 1m, fail: node/workers-1}
  expect:
  - {of: deployment/web, running: 3, terminating: 1}
  - {cause: taint, disruptions: 1}
