{{- if .Values.monitoring.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/instance: {{ .Release.Name }}
      app.kubernetes.io/name: nodeloss
  podMetricsEndpoints:
  - port: http
{{- if and .Values.controller.enabled (eq .Values.controller.mode "replace") }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
spec:
  {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
{{- if and .Values.controller.enabled .Values.fencing.config (ne .Values.controller.mode "shadow") }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}-fencing
  namespace: {{ .Release.Namespace }}
spec:
  {{- .Files.Get "fencing-alerts.yaml" | nindent 2 }}
{{- end }}
{{- end }}
