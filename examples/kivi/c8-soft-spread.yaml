# Kivi's C8: the pods would like to be even over nodes and over spot and on-demand, which one on-demand node
# among five rules out. The scheduler strikes a balance, and the descheduler enforces each wish alone.
apiVersion: holdfast.dev/v1alpha1
kind: NodeGroup
metadata: {name: on-demand}
spec:
  size: 1
  template:
    allocatable: {cpu: 64, memory: 64Gi}
    labels: {lifecycle: on-demand}
---
apiVersion: holdfast.dev/v1alpha1
kind: NodeGroup
metadata: {name: spot}
spec:
  size: 4
  template:
    allocatable: {cpu: 64, memory: 64Gi}
    labels: {lifecycle: spot}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 10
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
      - topologyKey: lifecycle
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {app: web}
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 4
            preference:
              matchExpressions:
              - {key: lifecycle, operator: In, values: [spot]}
          - weight: 5
            preference:
              matchExpressions:
              - {key: lifecycle, operator: In, values: [on-demand]}
      containers:
      - name: web
        image: web
        resources:
          requests: {cpu: 8}
---
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
- name: default
  pluginConfig:
  - name: DefaultEvictor
  - name: RemovePodsViolatingTopologySpreadConstraint
    args:
      constraints: [DoNotSchedule, ScheduleAnyway]
  plugins:
    balance:
      enabled: [RemovePodsViolatingTopologySpreadConstraint]
