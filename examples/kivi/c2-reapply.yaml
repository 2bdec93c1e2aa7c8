# Kivi's C2: `replicas` is taken out of a manifest, now that an autoscaler sets it. kubectl apply removes the
# field, which defaults to 1, and pods die until the autoscaler restores its minimum.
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
  maxReplicas: 6
  metrics:
  - type: Resource
    resource:
      name: cpu
      target: {type: Utilization, averageUtilization: 50}
---
apiVersion: holdfast.dev/v1alpha1
kind: Scenario
metadata: {name: c2-reapply}
spec:
  steps:
  - at: 5m
    apply:
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: web}
      spec:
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
  expect:
  - {of: deployment/web, running: 3}
