{{- /* Each replica adds its own certificate to the caBundle. When holdfast is down or slow, requests go through unchanged. */}}
{{- $reviews := ne (include "holdfast.evictionWebhook" .) "off" }}
{{- $sizes := has "vpa" .Values.loops }}
{{- $namespace := .Release.Namespace }}
{{- if and (or $reviews $sizes) (get .Values.settings "namespace") (ne (get .Values.settings "namespace") $namespace) }}
{{- fail "with a webhook, settings.namespace must be the release's" }}
{{- end }}
{{- if or $reviews $sizes }}
apiVersion: v1
kind: Service
metadata: {name: holdfast}
spec:
  selector: {{ include "holdfast.labels" "loops" }}
  ports:
  - {name: webhook, port: 9443}
{{- end }}
{{- if $reviews }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: holdfast-evictions}
webhooks:
- name: evictions.holdfast.dev
  clientConfig:
    service: {namespace: {{ quote $namespace }}, name: holdfast, port: 9443, path: /evictions}
  # Evictions only. Holding up a DELETE makes stock controllers spin, or give up for good.
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction], scope: Namespaced}
  failurePolicy: Ignore
  timeoutSeconds: 5
  sideEffects: NoneOnDryRun
  admissionReviewVersions: [v1]
{{- end }}
{{- if $sizes }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: holdfast-vpa}
webhooks:
- name: vpa.holdfast.dev
  clientConfig:
    service: {namespace: {{ quote $namespace }}, name: holdfast, port: 9443, path: /pods}
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
  failurePolicy: Ignore
  timeoutSeconds: 5
  sideEffects: None
  # So that containers which later webhooks add are sized too.
  reinvocationPolicy: IfNeeded
  admissionReviewVersions: [v1]
{{- $rules := list (dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "create")) }}
{{- include "holdfast.grant" (dict "root" . "account" "holdfast" "name" "holdfast-probe" "namespace" $namespace "rules" $rules) }}
---
# RBAC cannot tell the dry run that probes the webhook from a real pod, which could take the guard's account.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: holdfast-probe}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
  - name: by-holdfast
    expression: request.userInfo.username == "system:serviceaccount:{{ $namespace }}:holdfast"
  validations:
  - {expression: has(request.dryRun) && request.dryRun, message: holdfast creates pods only as dry runs}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: holdfast-probe}
spec:
  policyName: holdfast-probe
  validationActions: [Deny]
{{- end }}
