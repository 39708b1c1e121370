{{- if include "nodeloss.records" . }}
{{- $name := printf "%s-recordings" .Release.Name }}
# `nodeloss postmortem --fetch` shows the exporters a token of this account. No pod runs as it.
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $name }}, namespace: {{ .Release.Namespace }} }
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }} }
rules:
- {apiGroups: [nodeloss.io], resources: [recordings], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $name }} }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }} }
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }} }]
---
# Bind it to the people who may fetch the recordings.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $name }}-reader, namespace: {{ .Release.Namespace }} }
rules:
- {apiGroups: [""], resources: [pods], verbs: [list]}
- apiGroups: [""]
  resources: [pods/proxy]
  resourceNames: ["{{ .Release.Name }}-exporter-0:9714", "{{ .Release.Name }}-exporter-1:9714"]
  verbs: [get]
- {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [{{ $name }}], verbs: [create]}
---
# The exporter asks the API server who a token belongs to, and what they may do. Neither is stored.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ .Release.Name }}-exporter-reviews}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects: [{kind: ServiceAccount, name: {{ .Release.Name }}-exporter, namespace: {{ .Release.Namespace }} }]
{{- end }}
