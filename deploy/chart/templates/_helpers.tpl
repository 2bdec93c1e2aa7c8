{{/* "off", record or enforce. YAML 1.1 reads a bare off as false. */}}
{{- define "holdfast.evictionWebhook" }}{{ .Values.evictionWebhook | default "off" }}{{ end }}

{{/* Empty unless `holdfast run` has something to do for real. */}}
{{- define "holdfast.runs" }}{{ if or .Values.loops (ne (include "holdfast.evictionWebhook" .) "off") }}true{{ end }}{{ end }}

{{/* A map as flags. Helm reads numbers as floats, which only JSON prints in full. `$$` keeps the kubelet from expanding `$(NAME)`. */}}
{{- define "holdfast.flags" }}
{{- range $name, $values := . }}
{{- range ternary $values (list $values) (kindIs "slice" $values) }}
- {{ printf "--%s=%s" $name (ternary (toString .) (toJson .) (kindIs "string" .)) | replace "$" "$$" | toJson }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes the name of a workload. */}}
{{- define "holdfast.labels" }}{app.kubernetes.io/name: holdfast, app.kubernetes.io/component: {{ . }}}{{ end }}

{{/* Takes root, name, account, rules and, for a Role, namespace. */}}
{{- define "holdfast.grant" }}
{{- if .rules }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- $metadata := ternary (dict "name" .name) (dict "name" .name "namespace" .namespace) (empty .namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
rules: {{ toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name }}}
subjects:
- {kind: ServiceAccount, name: {{ .account }}, namespace: {{ .root.Release.Namespace | quote }}}
{{- end }}
{{- end }}

{{/* The part of a pod's spec that all but the guard share. Takes root, name, args, resources, and may take env, ports, volumes and mounts. */}}
{{- define "holdfast.pod" }}
{{- $values := .root.Values }}
serviceAccountName: {{ .name }}
imagePullSecrets: {{ toJson $values.imagePullSecrets }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
volumes: {{ concat $values.volumes (.volumes | default list) | toJson }}
containers:
- name: holdfast
  image: {{ required "set image to one that was built from the Containerfile" $values.image | toJson }}
  imagePullPolicy: {{ $values.imagePullPolicy }}
  args:
  {{- .args | trim | nindent 2 }}
  - --metrics-address=:8080
  - --log-format=json
  env: {{ concat $values.env (.env | default list) | toJson }}
  ports: {{ prepend (.ports | default list) (dict "name" "metrics" "containerPort" 8080) | toJson }}
  livenessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 30, timeoutSeconds: 25}
  readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 5, timeoutSeconds: 5}
  resources: {{ toJson .resources }}
  volumeMounts: {{ concat $values.volumeMounts (.mounts | default list) | toJson }}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
{{- end }}

{{/* The arguments of `run`. Takes root, loops and scheduler. */}}
{{- define "holdfast.runArgs" }}
- run
{{- with .loops }}
- --controllers={{ join "," . }}
{{- end }}
- --scheduler-name={{ .scheduler }}
{{- with .root.Values.namespaces }}
- --namespaces={{ join "," . }}
{{- end }}
{{- include "holdfast.flags" .root.Values.settings }}
{{- end }}
