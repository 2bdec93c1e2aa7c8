# What each job may do. Under `reads` is all that a dry run gets. `writes` holds everywhere, and `pods` only in
# the namespaces that the loops are confined to. What holds in one namespace is in templates/rights.yaml.

gate:
  reads:
  - {apiGroups: [holdfast.dev], resources: [disruptionlimits], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  writes:
  - {apiGroups: [holdfast.dev], resources: [disruptionlimits], verbs: [create]}
  - {apiGroups: [holdfast.dev], resources: [disruptionlimits/status], verbs: [patch]}

# Every loop. A write that gets no answer is checked with a `get`.
loop:
  reads:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  writes:
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  # To see whether stock does the same work.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames:
      [kube-scheduler, kube-controller-manager, cluster-autoscaler, vpa-admission-controller, vpa-updater, vpa-recommender-lease]
    verbs: [list]
  pods:
  - {apiGroups: [""], resources: [pods], verbs: [get]}

# To tell where a pod could go.
placement:
  reads:
  - apiGroups: [""]
    resources: [namespaces, services, replicationcontrollers, persistentvolumes, persistentvolumeclaims]
    verbs: [list, watch]
  - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list, watch]

# For both autoscalers and consolidation, to tell what would replace a pod. They patch a pod to release it from its ReplicaSet.
disruption:
  reads:
  - {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, daemonsets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  pods:
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # For a pod that a lowered limit keeps down, and for those that are still on a node when its lifecycle hook runs out.
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}

scheduler:
  writes:
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, patch]}
  # To keep another scheduler's pods out of a preemptor's room.
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
  pods:
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, patch]}

node-lifecycle:
  reads:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  writes:
  - {apiGroups: [""], resources: [nodes, nodes/status], verbs: [patch]}
  pods:
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}

vpa:
  reads:
  - {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers, verticalpodautoscalercheckpoints], verbs: [list, watch]}
  - {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
  writes:
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [holdfast-vpa], verbs: [get, patch]}
  pods:
  - {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers], verbs: [get]}
  - {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers/status], verbs: [patch]}
  - {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalercheckpoints], verbs: [get, create, patch, delete]}
  - {apiGroups: [""], resources: [pods/resize], verbs: [patch]}

autoscaler:
  reads:
  - {apiGroups: [holdfast.dev], resources: [instancecatalogs], verbs: [list, watch]}
  writes:
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}

consolidation:
  reads:
  - {apiGroups: [holdfast.dev], resources: [instancecatalogs], verbs: [list, watch]}
  - {apiGroups: [karpenter.sh], resources: [nodepools, nodeclaims], verbs: [list, watch]}
  writes:
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, create, delete]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}

eviction-webhook:
  reads:
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  writes:
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], resourceNames: [holdfast-evictions], verbs: [get, patch]}

ledger:
  reads:
  - {apiGroups: [""], resources: [pods, nodes, events, namespaces, replicationcontrollers], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets, daemonsets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [holdfast.dev], resources: [disruptionlimits, ledgerqueries], verbs: [list, watch]}
  writes:
  - {apiGroups: [holdfast.dev], resources: [ledgerqueries], verbs: [delete]}
  - {apiGroups: [holdfast.dev], resources: [ledgerqueries/status], verbs: [patch]}

guard:
  reads:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  writes:
  - {apiGroups: [""], resources: [nodes, nodes/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
