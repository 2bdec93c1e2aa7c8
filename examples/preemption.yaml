# Kubernetes issue 70622: preemption reached the right end, but killed extra pods on the way, because
# the victims' replacements kept slipping into the room that had been freed.
#
# Three Deployments fill 7800m of an 8-CPU node, and then one pod of 4000m arrives. Exactly nine pods
# must die, once each: all of lab1-1 and lab1-2. lab1-3 must never be touched.
apiVersion: v1
kind: Node
metadata:
  name: node-1
  labels: {kubernetes.io/hostname: node-1, kubernetes.io/os: linux}
status:
  allocatable: {cpu: 8, memory: 32Gi, pods: 110}
---
apiVersion: scheduling.k8s.io/v1beta1
kind: PriorityClass
metadata: {name: p1}
value: 1
---
apiVersion: scheduling.k8s.io/v1beta1
kind: PriorityClass
metadata: {name: p2}
value: 2
---
apiVersion: scheduling.k8s.io/v1beta1
kind: PriorityClass
metadata: {name: p3}
value: 3
---
apiVersion: scheduling.k8s.io/v1beta1
kind: PriorityClass
metadata: {name: p4}
value: 4
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: lab1-1}
spec:
  replicas: 5
  selector:
    matchLabels: {app: lab1-1}
  template:
    metadata:
      labels: {app: lab1-1}
    spec:
      priorityClassName: p1
      containers:
      - name: main
        image: nginx
        resources:
          requests: {cpu: 400m}
          limits: {cpu: 400m}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: lab1-2}
spec:
  replicas: 4
  selector:
    matchLabels: {app: lab1-2}
  template:
    metadata:
      labels: {app: lab1-2}
    spec:
      priorityClassName: p2
      containers:
      - name: main
        image: nginx
        resources:
          requests: {cpu: 500m}
          limits: {cpu: 500m}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: lab1-3}
spec:
  replicas: 4
  selector:
    matchLabels: {app: lab1-3}
  template:
    metadata:
      labels: {app: lab1-3}
    spec:
      priorityClassName: p3
      containers:
      - name: main
        image: nginx
        resources:
          requests: {cpu: 950m}
          limits: {cpu: 950m}
---
apiVersion: holdfast.dev/v1alpha1
kind: Scenario
metadata: {name: preemption}
spec:
  steps:
  - at: 30s
    apply:
    - apiVersion: apps/v1
      kind: Deployment
      metadata: {name: lab1-4}
      spec:
        replicas: 1
        selector:
          matchLabels: {app: lab1-4}
        template:
          metadata:
            labels: {app: lab1-4}
          spec:
            priorityClassName: p4
            containers:
            - name: main
              image: nginx
              resources:
                requests: {cpu: 4000m}
                limits: {cpu: 4000m}
  expect:
  - {of: deployment/lab1-1, pending: 5, disruptions: 5}
  - {of: deployment/lab1-2, pending: 4, disruptions: 4}
  - {of: deployment/lab1-3, running: 4, disruptions: 0}
  - {of: deployment/lab1-4, running: 1}
