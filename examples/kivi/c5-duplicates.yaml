# Kivi's C5: RemoveDuplicates wants two of the ten pods on each of five nodes, but three of those have room
# for only one. What it evicts from the other two comes straight back.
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
profiles:
- name: default
  pluginConfig:
  - name: DefaultEvictor
  - name: RemoveDuplicates
  plugins:
    balance:
      enabled: [RemoveDuplicates]
