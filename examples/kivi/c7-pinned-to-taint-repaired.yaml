# C7, repaired: the pods tolerate the taint.
apiVersion: holdfast.dev/v1alpha1
kind: NodeGroup
metadata: {name: workers}
spec:
  size: 2
  template:
    allocatable: {cpu: 8, memory: 64Gi}
---
apiVersion: holdfast.dev/v1alpha1
kind: NodeGroup
metadata: {name: reserved}
spec:
  size: 1
  template:
    allocatable: {cpu: 8, memory: 64Gi}
    taints:
    - {key: dedicated, value: batch, effect: NoExecute}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 1
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      nodeName: reserved-1
      tolerations:
      - {key: dedicated, value: batch, effect: NoExecute}
      containers:
      - name: web
        image: web
        resources:
          requests: {cpu: 1}
---
apiVersion: holdfast.dev/v1alpha1
kind: Scenario
metadata: {name: c7-pinned-to-taint-repaired}
spec:
  expect:
  - {of: deployment/web, running: 1, disruptions: 0}
