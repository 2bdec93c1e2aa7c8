# All that `holdfast run --controllers vpa` needs around it. Run it in this namespace, with this service
# account and the label app=holdfast.
apiVersion: v1
kind: Namespace
metadata: {name: holdfast}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: holdfast, namespace: holdfast}
---
apiVersion: v1
kind: Service
metadata: {name: holdfast, namespace: holdfast}
spec:
  selector: {app: holdfast}
  ports:
  - {name: webhook, port: 9443}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: holdfast-vpa}
rules:
- {apiGroups: [holdfast.dev], resources: [disruptionlimits], verbs: [get, list, watch, create]}
- {apiGroups: [holdfast.dev], resources: [disruptionlimits/status], verbs: [patch]}
- {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers], verbs: [get, list, watch]}
- {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers/status], verbs: [patch]}
- {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalercheckpoints], verbs: [get, list, watch, create, patch]}
- {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [pods/status, pods/resize], verbs: [patch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
# To tell whether a replacement would be admitted and placed.
- apiGroups: [""]
  resources: [namespaces, nodes, services, replicationcontrollers, limitranges, resourcequotas, persistentvolumes, persistentvolumeclaims]
  verbs: [list, watch]
- {apiGroups: [apps], resources: [deployments, replicasets, statefulsets, daemonsets], verbs: [list, watch]}
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- apiGroups: [storage.k8s.io]
  resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
  verbs: [list, watch]
# Not needed with TLS files.
- {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], verbs: [create]}
- {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [holdfast-vpa], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: holdfast-vpa}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: holdfast-vpa}
subjects:
- {kind: ServiceAccount, name: holdfast, namespace: holdfast}
---
# For the dry-run pod that probes the webhook.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: holdfast-vpa, namespace: holdfast}
rules:
- {apiGroups: [""], resources: [pods], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: holdfast-vpa, namespace: holdfast}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: holdfast-vpa}
subjects:
- {kind: ServiceAccount, name: holdfast, namespace: holdfast}
