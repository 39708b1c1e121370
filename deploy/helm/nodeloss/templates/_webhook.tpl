{{- /* Each way of making the certificate has a Secret of its own, so that a release can change from one to the other. */}}
{{- define "nodeloss.webhookSecret" -}}
{{ .Release.Name }}-webhook-{{ if .Values.webhook.certManager }}issued{{ else }}tls{{ end }}
{{- end }}
