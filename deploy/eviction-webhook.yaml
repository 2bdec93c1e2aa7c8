# Sends evictions to `holdfast run --eviction-webhook`. Set clientConfig to where that listens.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: holdfast-evictions
webhooks:
- name: evictions.holdfast.dev
  clientConfig:
    service: {namespace: holdfast, name: holdfast, port: 9443, path: /evictions}
    # caBundle: the certificate of the authority that signed --tls-cert-file, as base64 of PEM
  # Evictions only. Holding up a DELETE makes stock controllers spin, or give up for good.
  rules:
  - apiGroups: [""]
    apiVersions: [v1]
    operations: [CREATE]
    resources: [pods/eviction]
  # When holdfast is down or slow, evictions go through.
  failurePolicy: Ignore
  timeoutSeconds: 5
  sideEffects: NoneOnDryRun
  admissionReviewVersions: [v1]
