{{- if .Values.monitoring.enabled }}
{{- $metadata := dict "namespace" .Release.Namespace }}
{{- with .Values.monitoring.labels }}
{{- $_ := set $metadata "labels" . }}
{{- end }}
{{- /* `helm upgrade --reuse-values` brings no new default from values.yaml. */}}
{{- $interval := .Values.monitoring.interval | default "10s" }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{ set $metadata "name" .Release.Name | toJson }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/instance: {{ .Release.Name }}
      app.kubernetes.io/name: nodeloss
  podMetricsEndpoints:
  - port: http
    interval: {{ $interval }}
  {{- if .Values.webhook.enabled }}
  - port: https
    interval: {{ $interval }}
    scheme: https
    tlsConfig:
      serverName: {{ .Release.Name }}-webhook.{{ .Release.Namespace }}.svc
      ca:
        secret: {name: {{ include "nodeloss.webhookSecret" . }}, key: ca.crt}
  {{- end }}
{{- $mode := ternary .Values.controller.mode "" (not (empty .Values.controller.enabled)) }}
{{- $rules := dict }}
{{- if eq $mode "replace" }}
{{- $_ := set $rules .Release.Name "alerts.yaml" }}
{{- end }}
{{- if and .Values.fencing.config (has $mode (list "replace" "alongside")) }}
{{- $_ := set $rules (printf "%s-fencing" .Release.Name) "fencing-alerts.yaml" }}
{{- end }}
{{- if and (.Values.rescue | default dict).enabled (has $mode (list "replace" "alongside")) }}
{{- $_ := set $rules (printf "%s-rescue" .Release.Name) "rescue-alerts.yaml" }}
{{- end }}
{{- if include "nodeloss.exports" . }}
{{- $_ := set $rules (printf "%s-exporter" .Release.Name) "exporter-alerts.yaml" }}
{{- end }}
{{- range $name, $file := $rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ set $metadata "name" $name | toJson }}
spec:
  {{- $.Files.Get $file | nindent 2 }}
{{- end }}
{{- end }}
