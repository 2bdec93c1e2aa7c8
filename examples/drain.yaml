# A node is drained under a budget, and the cluster has no room to spare in the right zone.
#
# The web pods move one at a time. The database cannot leave its volume's zone, and stays Pending.
apiVersion: holdfast.dev/v1alpha1
kind: NodeGroup
metadata: {name: workers}
spec:
  size: 3
  zones: [a, b, c]
  template:
    allocatable: {cpu: 4, memory: 16Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 6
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
          requests: {cpu: 500m, memory: 1Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: web}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 3
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      containers:
      - name: db
        image: postgres
        resources:
          requests: {cpu: 2, memory: 8Gi}
  volumeClaimTemplates:
  - metadata: {name: data}
    spec:
      accessModes: [ReadWriteOnce]
      resources:
        requests: {storage: 10Gi}
---
apiVersion: holdfast.dev/v1alpha1
kind: Scenario
metadata: {name: drain}
spec:
  steps:
  - {at: 1m, drain: node/workers-1}
  expect:
  - {of: deployment/web, running: 6, disruptions: {atMost: 3}}
  - {of: statefulset/db, running: 2, pending: 1}
