# Kivi's C4: three pods fit a node by their requests, and leave it too little CPU to live. Seven pods on three
# nodes put three on one. It fails, its pods move and bring down the next, and so on.
apiVersion: holdfast.dev/v1alpha1
kind: NodeGroup
metadata: {name: workers}
spec:
  size: 3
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
          requests: {cpu: 21}
---
apiVersion: holdfast.dev/v1alpha1
kind: Scenario
metadata: {name: c4-overloaded-nodes}
spec:
  settings: {node-fails-at-cpu: 0.98}
  steps:
  - {at: 0s, usage: deployment/web, cpu: 21}
