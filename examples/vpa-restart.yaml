# The vertical autoscaler is restarted under 5,000 pods that have the right size.
#
# They needed 1Gi until ten hours ago, and 400Mi since. Stock's checkpoints leave out the day's peak, so
# with --policy stock every target drops at the restart, and the pods are evicted. holdfast evicts none.
apiVersion: holdfast.dev/v1alpha1
kind: NodeGroup
metadata: {name: workers}
spec:
  size: 100
  template:
    allocatable: {cpu: 16, memory: 128Gi}
---
kind: DeploymentList
items:
- metadata: {name: app, namespace: team-0}
  spec: &app
    replicas: 500
    selector:
      matchLabels: {app: app}
    template:
      metadata:
        labels: {app: app}
      spec:
        containers:
        - name: app
          image: app
          resources:
            requests: {cpu: 126m, memory: 1181Mi}
- {metadata: {name: app, namespace: team-1}, spec: *app}
- {metadata: {name: app, namespace: team-2}, spec: *app}
- {metadata: {name: app, namespace: team-3}, spec: *app}
- {metadata: {name: app, namespace: team-4}, spec: *app}
- {metadata: {name: app, namespace: team-5}, spec: *app}
- {metadata: {name: app, namespace: team-6}, spec: *app}
- {metadata: {name: app, namespace: team-7}, spec: *app}
- {metadata: {name: app, namespace: team-8}, spec: *app}
- {metadata: {name: app, namespace: team-9}, spec: *app}
---
kind: VerticalPodAutoscalerList
items:
- metadata: {name: app, namespace: team-0}
  spec: &autoscaler
    targetRef: {apiVersion: apps/v1, kind: Deployment, name: app}
    updatePolicy: {updateMode: Recreate}
- {metadata: {name: app, namespace: team-1}, spec: *autoscaler}
- {metadata: {name: app, namespace: team-2}, spec: *autoscaler}
- {metadata: {name: app, namespace: team-3}, spec: *autoscaler}
- {metadata: {name: app, namespace: team-4}, spec: *autoscaler}
- {metadata: {name: app, namespace: team-5}, spec: *autoscaler}
- {metadata: {name: app, namespace: team-6}, spec: *autoscaler}
- {metadata: {name: app, namespace: team-7}, spec: *autoscaler}
- {metadata: {name: app, namespace: team-8}, spec: *autoscaler}
- {metadata: {name: app, namespace: team-9}, spec: *autoscaler}
---
apiVersion: holdfast.dev/v1alpha1
kind: Scenario
metadata: {name: vpa-restart}
spec:
  duration: 13h20m
  steps:
  - {at: 0s, usage: deployment/app, namespace: team-0, cpu: 100m, memory: 1Gi}
  - {at: 0s, usage: deployment/app, namespace: team-1, cpu: 100m, memory: 1Gi}
  - {at: 0s, usage: deployment/app, namespace: team-2, cpu: 100m, memory: 1Gi}
  - {at: 0s, usage: deployment/app, namespace: team-3, cpu: 100m, memory: 1Gi}
  - {at: 0s, usage: deployment/app, namespace: team-4, cpu: 100m, memory: 1Gi}
  - {at: 0s, usage: deployment/app, namespace: team-5, cpu: 100m, memory: 1Gi}
  - {at: 0s, usage: deployment/app, namespace: team-6, cpu: 100m, memory: 1Gi}
  - {at: 0s, usage: deployment/app, namespace: team-7, cpu: 100m, memory: 1Gi}
  - {at: 0s, usage: deployment/app, namespace: team-8, cpu: 100m, memory: 1Gi}
  - {at: 0s, usage: deployment/app, namespace: team-9, cpu: 100m, memory: 1Gi}
  - {at: 3h, usage: deployment/app, namespace: team-0, memory: 400Mi}
  - {at: 3h, usage: deployment/app, namespace: team-1, memory: 400Mi}
  - {at: 3h, usage: deployment/app, namespace: team-2, memory: 400Mi}
  - {at: 3h, usage: deployment/app, namespace: team-3, memory: 400Mi}
  - {at: 3h, usage: deployment/app, namespace: team-4, memory: 400Mi}
  - {at: 3h, usage: deployment/app, namespace: team-5, memory: 400Mi}
  - {at: 3h, usage: deployment/app, namespace: team-6, memory: 400Mi}
  - {at: 3h, usage: deployment/app, namespace: team-7, memory: 400Mi}
  - {at: 3h, usage: deployment/app, namespace: team-8, memory: 400Mi}
  - {at: 3h, usage: deployment/app, namespace: team-9, memory: 400Mi}
  - {at: 13h, restart: vpa}
  expect:
  - {running: 5000, disruptions: 0}
