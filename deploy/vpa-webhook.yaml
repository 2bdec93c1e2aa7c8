# Sends new pods to `holdfast run --controllers vpa --tls-cert-file ...`. Set clientConfig to where that listens.
# Without TLS files, holdfast registers this itself.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: holdfast-vpa
webhooks:
- name: vpa.holdfast.dev
  clientConfig:
    service: {namespace: holdfast, name: holdfast, port: 9443, path: /pods}
    # caBundle: the certificate of the authority that signed --tls-cert-file, as base64 of PEM
  rules:
  - apiGroups: [""]
    apiVersions: [v1]
    operations: [CREATE]
    resources: [pods]
    scope: Namespaced
  # When holdfast is down or slow, a pod starts with its template's requests.
  failurePolicy: Ignore
  timeoutSeconds: 5
  sideEffects: None
  # So that containers which later webhooks add are sized too.
  reinvocationPolicy: IfNeeded
  admissionReviewVersions: [v1]
