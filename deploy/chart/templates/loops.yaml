{{- if include "holdfast.runs" . }}
{{- $labels := include "holdfast.labels" "loops" }}
apiVersion: apps/v1
kind: Deployment
metadata: {name: holdfast}
spec:
  replicas: {{ .Values.replicas }}
  # A new replica that refuses to start, as it does beside a stock twin, then leaves the old ones running.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{ $labels }}
  template:
    metadata:
      labels: {{ $labels }}
    spec:
      priorityClassName: {{ toJson .Values.priorityClassName }}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {{ $labels }}
      {{- $args := include "holdfast.runArgs" (dict "root" . "loops" .Values.loops "scheduler" .Values.schedulerName) }}
      {{- $args = print $args "\n- --eviction-webhook=" (include "holdfast.evictionWebhook" .) }}
      {{- $ports := list (dict "name" "webhook" "containerPort" 9443) }}
      {{- include "holdfast.pod" (dict "root" . "name" "holdfast" "args" $args "resources" .Values.resources "ports" $ports) | trim | nindent 6 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: holdfast}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ $labels }}
{{- end }}
