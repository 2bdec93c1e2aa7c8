{{- if .Values.dryRun }}
apiVersion: apps/v1
kind: Deployment
metadata: {name: holdfast-dry-run}
spec:
  replicas: {{ min 1 .Values.replicas }}
  selector:
    matchLabels: {{ include "holdfast.labels" "dry-run" }}
  template:
    metadata:
      labels: {{ include "holdfast.labels" "dry-run" }}
    spec:
      {{- $args := print (include "holdfast.runArgs" (dict "root" . "loops" .Values.dryRun "scheduler" "default-scheduler")) "\n- --dry-run=true" }}
      {{- include "holdfast.pod" (dict "root" . "name" "holdfast-dry-run" "args" $args "resources" .Values.resources) | trim | nindent 6 }}
{{- end }}
