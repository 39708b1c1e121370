{{- $controller := .Values.controller }}
{{- if not (has $controller.mode (list "shadow" "replace")) }}
{{- fail "controller.mode must be shadow or replace" }}
{{- end }}
{{- $replaces := eq $controller.mode "replace" }}
apiVersion: apps/v1
kind: {{ ternary "DaemonSet" "Deployment" $replaces }}
metadata:
  name: {{ .Release.Name }}-controller
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: nodeloss
      app.kubernetes.io/instance: {{ .Release.Name }}
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: {{ .Release.Name }}
      {{- if $replaces }}
      # Nothing would rescue it from a dead node, and a node's network plugin may itself be waiting
      # for a taint to come off.
      hostNetwork: true
      priorityClassName: system-node-critical
      tolerations:
      - operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: {{ $controller.controlPlaneLabel }}
                operator: Exists
      {{- end }}
      containers:
      - name: controller
        image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
        args:
        - controller
        - --mode={{ $controller.mode }}
        - --listen=0.0.0.0:{{ $controller.port }}
        - --log-json
        {{- range $controller.extraArgs }}
        - {{ quote . }}
        {{- end }}
        env:
        - name: NODE_NAME
          valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
        ports:
        - name: http
          containerPort: {{ $controller.port }}
        livenessProbe:
          httpGet: {path: /healthz, port: http}
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: /readyz, port: http}
        resources: {{ toJson $controller.resources }}
        securityContext:
          runAsNonRoot: true
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
