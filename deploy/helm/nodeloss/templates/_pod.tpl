{{- /*
The pod settings that every part takes: the part's value, or else the chart's. It is given `root`,
the part's values as `part`, and what the part itself needs as `tolerations` and `priorityClassName`.
The first toleration that matches wins, so the user's come first.
*/}}
{{- define "nodeloss.podSettings" -}}
{{- $settings := dict }}
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
{{- with index $.part $key | default (index $.root.Values $key) }}
{{- $_ := set $settings $key . }}
{{- end }}
{{- end }}
{{- with .tolerations }}
{{- $_ := set $settings "tolerations" (concat ($settings.tolerations | default list) .) }}
{{- end }}
{{- with $settings.priorityClassName | default .priorityClassName }}
{{- $_ := set $settings "priorityClassName" . }}
{{- end }}
{{- with $settings }}{{ toYaml . }}{{ end }}
{{- end }}

{{- /* A part's disruption budget. It is given `root`, the `component`, and the `limit` as a line of YAML. */}}
{{- define "nodeloss.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: {{ .root.Release.Name }}-{{ .component }}, namespace: {{ quote .root.Release.Namespace }} }
spec:
  {{ .limit | default "maxUnavailable: 1" }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: nodeloss
      app.kubernetes.io/instance: {{ quote .root.Release.Name }}
      app.kubernetes.io/component: {{ .component }}
{{- end }}

{{- /* A controller in replace mode that runs nowhere would leave the cluster with no node controller. */}}
{{- define "nodeloss.requireControlPlaneHost" -}}
{{- with $selector := .Values.controller.nodeSelector | default .Values.nodeSelector }}
{{- $hosts := list }}
{{- range (lookup "v1" "Node" "" "").items }}
{{- $labels := .metadata.labels | default dict }}
{{- if hasKey $labels $.Values.controller.controlPlaneLabel }}
{{- $matches := true }}
{{- range $key, $value := $selector }}
{{- $matches = and $matches (hasKey $labels $key) (eq (get $labels $key) $value) }}
{{- end }}
{{- $hosts = append $hosts $matches }}
{{- end }}
{{- end }}
{{- if and $hosts (not (has true $hosts)) }}
{{- fail (printf "no control-plane host matches the nodeSelector %s, so the controller would run nowhere; set controller.nodeSelector" (toJson $selector)) }}
{{- end }}
{{- end }}
{{- end }}
