# Under replica churn, pod starts on one node go from seconds to never, and it stays Ready (kubernetes #120103).
#
# Each pod that ends on workers-1 leaves its slice and 200 mounts behind. The guard taints the node before
# starts time out, so new pods go elsewhere. It removes what was left, and the node takes pods again.
#
# - `--set node-guard=off`: pods keep landing on workers-1, and in the end they hang there.
# - `--set node-guard=warn`: they are steered away, and the node stays tainted.
apiVersion: holdfast.dev/v1alpha1
kind: NodeGroup
metadata: {name: workers}
spec:
  size: 3
  template:
    allocatable: {cpu: 4, memory: 16Gi}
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
      containers:
      - name: web
        image: nginx
        resources:
          requests: {cpu: 100m, memory: 128Mi}
---
apiVersion: holdfast.dev/v1alpha1
kind: Scenario
metadata: {name: slow-starts}
spec:
  settings: {node-guard: repair}
  steps:
  - {at: 0s, degrade: node/workers-1, eachPodLeaves: {mounts: 200, slice: true}}
  - {at: 1m, scale: deployment/web, replicas: 40}
  - {at: 3m, scale: deployment/web, replicas: 1}
  - {at: 5m, scale: deployment/web, replicas: 40}
  - {at: 7m, scale: deployment/web, replicas: 1}
  - {at: 9m, scale: deployment/web, replicas: 40}
  - {at: 11m, scale: deployment/web, replicas: 1}
  - {at: 13m, scale: deployment/web, replicas: 40}
  - {at: 15m, scale: deployment/web, replicas: 1}
  - {at: 17m, scale: deployment/web, replicas: 40}
  - {at: 19m, scale: deployment/web, replicas: 1}
  - {at: 21m, scale: deployment/web, replicas: 40}
  - {at: 23m, scale: deployment/web, replicas: 1}
  - {at: 25m, scale: deployment/web, replicas: 40}
  - {at: 27m, scale: deployment/web, replicas: 1}
  - {at: 29m, scale: deployment/web, replicas: 40}
  - {at: 31m, scale: deployment/web, replicas: 1}
  - {at: 1h, scale: deployment/web, replicas: 40}
  expect:
  - {of: deployment/web, running: 40, slowStarts: 0}
  - {of: node/workers-1, timesTainted: {atLeast: 1}, tainted: 0, running: {atLeast: 10}}
  - {of: node/workers-1, leakedMounts: 0, leakedSlices: 0}
