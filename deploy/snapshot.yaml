# What `holdfast snapshot` reads, as do `whatif` and `check` without files. Bind it to whoever runs them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: holdfast-snapshot}
rules:
- {apiGroups: [""], resources: [pods, nodes], verbs: [list]}
# It does without any of the rest, and says so.
- apiGroups: [""]
  resources:
    [namespaces, services, replicationcontrollers, limitranges, resourcequotas, persistentvolumes, persistentvolumeclaims]
  verbs: [list]
- {apiGroups: [apps], resources: [deployments, replicasets, statefulsets, daemonsets], verbs: [list]}
- {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list]}
- {apiGroups: [argoproj.io], resources: [rollouts], verbs: [list]}
- {apiGroups: [apps.kruise.io], resources: [clonesets], verbs: [list]}
- {apiGroups: [apps.openshift.io], resources: [deploymentconfigs], verbs: [list]}
- {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [list]}
- {apiGroups: [monitoring.coreos.com], resources: [prometheuses, alertmanagers, thanosrulers], verbs: [list]}
- {apiGroups: [postgresql.cnpg.io], resources: [clusters], verbs: [list]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list]}
- {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers, verticalpodautoscalercheckpoints], verbs: [list]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
- {apiGroups: [karpenter.sh], resources: [nodepools, nodeclaims], verbs: [list]}
- {apiGroups: [holdfast.dev], resources: [instancecatalogs], verbs: [list]}
- {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
- {apiGroups: [holdfast.dev], resources: [disruptionlimits], verbs: [list]}
- apiGroups: [storage.k8s.io]
  resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
  verbs: [list]
# Add the names that your cluster autoscaler and descheduler use, if they differ.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames:
    [cluster-autoscaler-status, cluster-autoscaler-priority-expander, descheduler, descheduler-policy-configmap]
  verbs: [list]
