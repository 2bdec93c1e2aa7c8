# C5, repaired: the descheduler looks only at the nodes that have room. `nodeFit` would not help, since each
# of those two has room for the pods of the other.
apiVersion: holdfast.dev/v1alpha1
kind: NodeGroup
metadata: {name: small}
spec:
  size: 3
  template:
    allocatable: {cpu: 12, memory: 64Gi}
---
apiVersion: holdfast.dev/v1alpha1
kind: NodeGroup
metadata: {name: large}
spec:
  size: 2
  template:
    allocatable: {cpu: 64, memory: 64Gi}
    labels: {size: large}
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
      containers:
      - name: web
        image: web
        resources:
          requests: {cpu: 8}
---
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
nodeSelector: size=large
profiles:
- name: default
  pluginConfig:
  - name: DefaultEvictor
  - name: RemoveDuplicates
  plugins:
    balance:
      enabled: [RemoveDuplicates]
---
apiVersion: holdfast.dev/v1alpha1
kind: Scenario
metadata: {name: c5-duplicates-repaired}
spec:
  expect:
  - {of: deployment/web, running: 10, disruptions: {atMost: 1}}
