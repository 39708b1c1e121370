{{- /* Each is empty for no. `helm upgrade --reuse-values` brings no new default from values.yaml. */}}
{{- define "nodeloss.records" -}}
{{- if (.Values.exporter.record | default dict).enabled }}true{{ end }}
{{- end }}

{{- define "nodeloss.exports" -}}
{{- if or .Values.exporter.enabled (include "nodeloss.records" .) }}true{{ end }}
{{- end }}
