{{- if .Values.guard.enabled }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: holdfast-guard}
spec:
  selector:
    matchLabels: {{ include "holdfast.labels" "guard" }}
  template:
    metadata:
      labels: {{ include "holdfast.labels" "guard" }}
    spec:
      serviceAccountName: holdfast-guard
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
      - operator: Exists
      # It reads the node's mounts, and reaches its systemd and its runtime, through PID 1.
      hostPID: true
      containers:
      - name: holdfast
        image: {{ required "set image to one that was built from the Containerfile" .Values.image | toJson }}
        imagePullPolicy: {{ .Values.imagePullPolicy }}
        args:
        - node
        - guard
        - --host-root=/proc/1/root
        - --node-name=$(NODE_NAME)
        - --namespace={{ .Release.Namespace }}
        - --metrics-address=0.0.0.0:8080
        - --log-format=json
        {{- if .Values.guard.repair }}
        - --repair
        {{- end }}
        {{- include "holdfast.flags" .Values.guard.settings | trim | nindent 8 }}
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef: {fieldPath: spec.nodeName}
        ports:
        - {name: metrics, containerPort: 8080}
        resources: {{ toJson .Values.guard.resources }}
        securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
{{- end }}
