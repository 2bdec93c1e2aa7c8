# `holdfast run --controllers autoscaler`, with its rights. Fill in the image, the region and the cluster's
# name, and give the service account the cloud's permissions that docs/clouds.md lists.
apiVersion: v1
kind: ServiceAccount
metadata: {name: holdfast-autoscaler, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: holdfast-autoscaler}
rules:
- {apiGroups: [holdfast.dev], resources: [disruptionlimits], verbs: [get, list, watch, create]}
- {apiGroups: [holdfast.dev], resources: [disruptionlimits/status], verbs: [patch]}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
# For the pods that are still on a node when its lifecycle hook runs out.
- {apiGroups: [""], resources: [pods], verbs: [delete]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
# To tell where a pod could go.
- apiGroups: [""]
  resources: [namespaces, services, replicationcontrollers, persistentvolumes, persistentvolumeclaims]
  verbs: [list, watch]
- {apiGroups: [apps], resources: [replicasets, statefulsets, daemonsets], verbs: [list, watch]}
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- apiGroups: [storage.k8s.io]
  resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: holdfast-autoscaler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: holdfast-autoscaler}
subjects:
- {kind: ServiceAccount, name: holdfast-autoscaler, namespace: kube-system}
---
# For its status and journal, and the priority expander's list.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: holdfast-autoscaler, namespace: kube-system}
rules:
- {apiGroups: [""], resources: [configmaps], verbs: [list, watch, create]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: holdfast-autoscaler, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: holdfast-autoscaler}
subjects:
- {kind: ServiceAccount, name: holdfast-autoscaler, namespace: kube-system}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: holdfast-autoscaler, namespace: kube-system}
spec:
  # It elects no leader, so two must never run at once.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: holdfast-autoscaler}
  template:
    metadata:
      labels: {app: holdfast-autoscaler}
      annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
    spec:
      serviceAccountName: holdfast-autoscaler
      priorityClassName: system-cluster-critical
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        fsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: holdfast
        # Any image that has the binary and root certificates.
        image: YOUR-IMAGE
        command: [holdfast, run, --controllers=autoscaler, --leader-elect=false]
        args:
        - --cloud-provider=aws
        - --node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled,k8s.io/cluster-autoscaler/YOUR-CLUSTER
        env:
        - {name: AWS_REGION, value: YOUR-REGION}
        resources:
          requests: {cpu: 100m, memory: 600Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
