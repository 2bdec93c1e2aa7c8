# An image that was built from the Containerfile. Required.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# The loops that holdfast runs: scheduler, node-lifecycle, vpa, autoscaler, consolidation.
loops: []
# The loops that it only shadows, in a pod that can write nothing.
dryRun: []
# The name that the scheduler serves. A dry run always shadows default-scheduler.
schedulerName: holdfast
# If there are any, the loops place, size and end only the pods of these namespaces, and have no right to others.
namespaces: []
# What to do with other programs' evictions: "off", record or enforce.
evictionWebhook: "off"
# Further flags of `holdfast run`, by name. A list repeats its flag.
settings: {}

replicas: 2
priorityClassName: system-cluster-critical
resources:
  requests: {cpu: 100m, memory: 200Mi}

ledger:
  enabled: true
  # Without a volume, the ledger is lost with its pod.
  persistent: true
  size: 2Gi
  storageClassName: ""
  # Further flags of `holdfast watch`. Give it the cloud's, to learn why the cloud takes nodes.
  settings: {}
  resources:
    requests: {cpu: 50m, memory: 100Mi}

guard:
  enabled: false
  # Remove the mounts and slices of pods that are provably gone.
  repair: false
  # Further flags of `holdfast node guard`.
  settings: {}
  resources:
    requests: {cpu: 10m, memory: 32Mi}

# A PodMonitor and the alert rules, for the Prometheus operator.
monitoring:
  enabled: false
  labels: {}

# These are for every pod but the guard's. The first two lead the autoscaler and the ledger to the cloud.
serviceAccountAnnotations: {}
env: []
volumes: []
volumeMounts: []
nodeSelector: {}
tolerations: []
