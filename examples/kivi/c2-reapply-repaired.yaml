# C2, repaired: the manifest that was last applied has no `replicas` either, so kubectl leaves the field
# alone. On a live cluster, `kubectl apply edit-last-applied` gets there.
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
metadata: {name: c2-reapply-repaired}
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
  - {of: deployment/web, running: 3, disruptions: 0}
