# A shop on a Karpenter NodePool, whose load falls by a quarter after ten minutes. The prices are made up.
#
#   holdfast simulate examples/consolidation.yaml --compare
#
# sets holdfast's bill and evictions beside those of the simulated Karpenter.
apiVersion: holdfast.dev/v1alpha1
kind: InstanceCatalog
metadata: {name: default}
spec:
  types:
  - {name: compute-4, allocatable: {cpu: 3900m, memory: 7Gi}, zones: &zones [a, b], pricePerHour: 0.16}
  - {name: compute-8, allocatable: {cpu: 7900m, memory: 15Gi}, zones: *zones, pricePerHour: 0.32}
  - {name: general-4, allocatable: {cpu: 3900m, memory: 15Gi}, zones: *zones, pricePerHour: 0.20}
  - {name: general-16, allocatable: {cpu: 15900m, memory: 62Gi}, zones: *zones, pricePerHour: 0.80}
  - {name: memory-4, allocatable: {cpu: 3900m, memory: 31Gi}, zones: *zones, pricePerHour: 0.26}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
  disruption: {consolidationPolicy: WhenEmptyOrUnderutilized, consolidateAfter: 1m}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 60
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
          requests: {cpu: 1, memory: 1Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  replicas: 40
  selector:
    matchLabels: {app: api}
  template:
    metadata:
      labels: {app: api}
    spec:
      containers:
      - name: api
        image: api
        resources:
          requests: {cpu: 500m, memory: 2Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cache}
spec:
  replicas: 16
  selector:
    matchLabels: {app: cache}
  template:
    metadata:
      labels: {app: cache}
    spec:
      containers:
      - name: cache
        image: cache
        resources:
          requests: {cpu: 500m, memory: 6Gi}
---
apiVersion: holdfast.dev/v1alpha1
kind: Scenario
metadata: {name: consolidation}
spec:
  duration: 2h
  steps:
  - {at: 10m, scale: deployment/web, replicas: 45}
  - {at: 10m, scale: deployment/api, replicas: 30}
  expect:
  - {of: deployment/web, running: 45}
  - {of: deployment/api, running: 30}
  - {of: deployment/cache, running: 16}
