{{- $rights := .Files.Get "files/rights.yaml" | fromYaml }}
{{- $settings := .Values.settings }}
{{- $accounts := dict }}
{{- if .Values.ledger.enabled }}{{ $_ := set $accounts "holdfast-ledger" (list "ledger") }}{{ end }}
{{- if .Values.guard.enabled }}{{ $_ := set $accounts "holdfast-guard" (list "guard") }}{{ end }}
{{- range $account, $loops := dict "holdfast" .Values.loops "holdfast-dry-run" .Values.dryRun }}
  {{- $jobs := $loops }}
  {{- if $loops }}{{ $jobs = append $jobs "loop" }}{{ end }}
  {{- if without $loops "node-lifecycle" }}{{ $jobs = append $jobs "placement" }}{{ end }}
  {{- if or (has "vpa" $loops) (has "autoscaler" $loops) (has "consolidation" $loops) }}{{ $jobs = append $jobs "disruption" }}{{ end }}
  {{- if and (eq $account "holdfast") (ne (include "holdfast.evictionWebhook" $) "off") }}{{ $jobs = append $jobs "eviction-webhook" }}{{ end }}
  {{- if $jobs }}{{ $_ := set $accounts $account (append $jobs "gate") }}{{ end }}
{{- end }}

{{- range $account, $jobs := $accounts }}
  {{- $grant := dict "root" $ "account" $account }}
  {{- $writes := ne $account "holdfast-dry-run" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  annotations: {{ ternary dict $.Values.serviceAccountAnnotations (eq $account "holdfast-guard") | toJson }}

  {{- $everywhere := list }}
  {{- $pods := list }}
  {{- range $jobs }}
    {{- $own := get $rights . }}
    {{- $everywhere = concat $everywhere ($own.reads | default list) }}
    {{- if $writes }}
      {{- $everywhere = concat $everywhere ($own.writes | default list) }}
      {{- $pods = concat $pods ($own.pods | default list) }}
    {{- end }}
  {{- end }}
  {{- include "holdfast.grant" (merge (dict "name" $account "rules" (uniq $everywhere)) $grant) }}
  {{- range $.Values.namespaces | default (list "") }}
    {{- include "holdfast.grant" (merge (dict "name" (print $account "-pods") "namespace" . "rules" (uniq $pods)) $grant) }}
  {{- end }}

  {{- $leases := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") }}
  {{- if or (has "node-lifecycle" $jobs) (has "ledger" $jobs) }}
    {{- $rules := list (merge (dict "verbs" (list "get" "list" "watch")) $leases) }}
    {{- include "holdfast.grant" (merge (dict "name" (print $account "-heartbeats") "namespace" "kube-node-lease" "rules" $rules) $grant) }}
  {{- end }}

  {{- if has "guard" $jobs }}
    {{- $rules := list (merge (dict "verbs" (list "list" "create" "delete")) $leases) }}
    {{- include "holdfast.grant" (merge (dict "name" (print $account "-places") "namespace" $.Release.Namespace "rules" $rules) $grant) }}
  {{- end }}

  {{- if and $writes (has "loop" $jobs) }}
    {{- $names := list }}
    {{- range $.Values.loops }}
      {{- $suffix := ternary (print "-" $.Values.schedulerName) "" (and (eq . "scheduler") (ne $.Values.schedulerName "holdfast")) }}
      {{- $names = append $names (print (get $settings "leader-elect-resource-name" | default "holdfast") "-" . $suffix) }}
    {{- end }}
    {{- $rules := list (merge (dict "verbs" (list "create")) $leases) (merge (dict "verbs" (list "get" "patch") "resourceNames" $names) $leases) }}
    {{- $namespace := get $settings "leader-elect-resource-namespace" | default "kube-system" }}
    {{- include "holdfast.grant" (merge (dict "name" (print $account "-election") "namespace" $namespace "rules" $rules) $grant) }}
  {{- end }}

  {{- if has "autoscaler" $jobs }}
    {{- $maps := dict "apiGroups" (list "") "resources" (list "configmaps") }}
    {{- $rules := list (merge (dict "verbs" (list "list" "watch")) $maps) }}
    {{- if $writes }}
      {{- $status := list (get $settings "status-config-map-name" | default "cluster-autoscaler-status") }}
      {{- $rules = concat $rules (list (merge (dict "verbs" (list "create")) $maps) (merge (dict "verbs" (list "get" "patch") "resourceNames" $status) $maps)) }}
    {{- end }}
    {{- $namespace := get $settings "namespace" | default "kube-system" }}
    {{- include "holdfast.grant" (merge (dict "name" (print $account "-autoscaler") "namespace" $namespace "rules" $rules) $grant) }}
  {{- end }}
{{- end }}
