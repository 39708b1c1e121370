{{- if .Values.controller.enabled }}
{{- $controller := .Values.controller }}
{{- $fences := .Values.fencing.config }}
{{- $rescues := (.Values.rescue | default dict).enabled }}
{{- $isAlongside := eq $controller.mode "alongside" }}
{{- if and $isAlongside (not $fences) (not $rescues) }}
{{- fail "alongside mode needs fencing.config or rescue.enabled" }}
{{- end }}
{{- if $fences }}
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}-fencing, namespace: {{ .Release.Namespace }} }
data:
  fence.yaml: {{ toYaml $fences | quote }}
---
{{- end }}
{{- $replaces := eq $controller.mode "replace" }}
apiVersion: apps/v1
kind: {{ ternary "DaemonSet" "Deployment" $replaces }}
metadata:
  name: {{ .Release.Name }}-controller
  namespace: {{ .Release.Namespace }}
spec:
  {{- $isSpread := and (not $replaces) (or $isAlongside $rescues) }}
  {{- if $isSpread }}
  # On different nodes, since none fences its own, and a rescue needs witnesses on two others.
  replicas: {{ if $rescues }}3{{ else }}2{{ end }}
  strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  {{- end }}
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: nodeloss
      app.kubernetes.io/instance: {{ .Release.Name }}
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels: *labels
      {{- if $fences }}
      # It reads the file only when it starts.
      annotations: {checksum/fencing: {{ toYaml $fences | sha256sum | quote }} }
      {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      {{- $pod := dict "root" . "part" $controller }}
      {{- if $replaces }}
      {{- include "nodeloss.requireControlPlaneHost" . }}
      {{- $_ := set $pod "priorityClassName" "system-node-critical" }}
      {{- $_ := set $pod "tolerations" (list (dict "operator" "Exists")) }}
      {{- end }}
      {{- include "nodeloss.podSettings" $pod | nindent 6 }}
      {{- if $replaces }}
      # Nothing would rescue it from a dead node, and a node's network plugin may itself be waiting
      # for a taint to come off.
      hostNetwork: true
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: {{ $controller.controlPlaneLabel }}
                operator: Exists
      {{- end }}
      {{- if and $isSpread $rescues }}
      # A witness that shares a zone is better than one that stays Pending.
      topologySpreadConstraints:
      - topologyKey: topology.kubernetes.io/zone
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector: {matchLabels: *labels}
      {{- end }}
      {{- if $isSpread }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: kubernetes.io/hostname
            labelSelector: {matchLabels: *labels}
      {{- end }}
      {{- if $fences }}
      volumes:
      - {name: fencing, configMap: {name: {{ .Release.Name }}-fencing}}
      {{- end }}
      containers:
      - name: controller
        image: {{ include "nodeloss.image" . }}
        args:
        - controller
        - --mode={{ $controller.mode }}
        - --listen=0.0.0.0:{{ $controller.port }}
        - --log-json
        {{- if $fences }}
        - --fence-config=/etc/nodeloss/fence.yaml
        {{- end }}
        {{- if $rescues }}
        - --rescue
        {{- end }}
        {{- range $controller.extraArgs }}
        - {{ quote . }}
        {{- end }}
        {{- if $fences }}
        volumeMounts:
        - {name: fencing, mountPath: /etc/nodeloss, readOnly: true}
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
---
{{- /* Kubernetes cannot work out maxUnavailable for a DaemonSet. */}}
{{ include "nodeloss.budget" (dict "root" . "component" "controller" "limit" (ternary "minAvailable: 1" "" $replaces)) }}
{{- end }}
