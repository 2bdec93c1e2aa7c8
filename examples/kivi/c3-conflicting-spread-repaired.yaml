# C3, repaired: the spread over nodes is only a preference.
apiVersion: holdfast.dev/v1alpha1
kind: NodeGroup
metadata: {name: workers}
spec:
  size: 3
  zones: [a, b]
  template:
    allocatable: {cpu: 8, memory: 64Gi}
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
      topologySpreadConstraints:
      - topologyKey: topology.kubernetes.io/zone
        maxSkew: 1
        whenUnsatisfiable: DoNotSchedule
        labelSelector:
          matchLabels: {app: web}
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
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  minReplicas: 1
  maxReplicas: 6
  metrics:
  - type: Resource
    resource:
      name: cpu
      target: {type: Utilization, averageUtilization: 50}
---
apiVersion: holdfast.dev/v1alpha1
kind: Scenario
metadata: {name: c3-conflicting-spread-repaired}
spec:
  steps:
  - {at: 1m, usage: deployment/web, cpu: 4, total: true}
  expect:
  - {of: deployment/web, running: 6}
