# Kivi's C1: new pods use their whole request for five minutes. The autoscaler takes that for load and adds
# pods, which do the same. Replicas climb to the maximum and fall back, with no change in traffic.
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
      containers:
      - name: web
        image: web
        resources:
          requests: {cpu: 1}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  minReplicas: 3
  maxReplicas: 10
  metrics:
  - type: Resource
    resource:
      name: cpu
      target: {type: Utilization, averageUtilization: 50}
---
apiVersion: holdfast.dev/v1alpha1
kind: Scenario
metadata: {name: c1-startup-burn}
spec:
  steps:
  - {at: 0s, usage: deployment/web, cpu: 370m, startup: {cpu: 1, for: 5m}}
  expect:
  - {of: deployment/web, running: 3}
