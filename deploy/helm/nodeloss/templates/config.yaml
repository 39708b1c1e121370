{{- if and .Values.owners (or (include "nodeloss.exports" .) .Values.webhook.enabled) }}
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}-config, namespace: {{ quote .Release.Namespace }} }
data:
  nodeloss.yaml: {{ dict "version" 1 "owners" .Values.owners | toYaml | toJson }}
{{- end }}
