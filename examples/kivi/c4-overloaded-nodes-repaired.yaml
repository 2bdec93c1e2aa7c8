# C4, repaired: there is a fourth node, and a request that keeps any node from taking a third pod.
apiVersion: holdfast.dev/v1alpha1
kind: NodeGroup
metadata: {name: workers}
spec:
  size: 4
  template:
    allocatable: {cpu: 64, memory: 64Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 7
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
      - name: web
        image: web
        resources:
          requests: {cpu: 22}
---
apiVersion: holdfast.dev/v1alpha1
kind: Scenario
metadata: {name: c4-overloaded-nodes-repaired}
spec:
  settings: {node-fails-at-cpu: 0.98}
  steps:
  - {at: 0s, usage: deployment/web, cpu: 21}
  expect:
  - {of: deployment/web, running: 7, disruptions: 0}
