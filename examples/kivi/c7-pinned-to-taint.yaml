# Kivi's C7: `nodeName` goes round the scheduler, and puts each pod on a node whose NoExecute taint throws it
# off again. The ReplicaSet then makes another.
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
      containers:
      - name: web
        image: web
        resources:
          requests: {cpu: 1}
