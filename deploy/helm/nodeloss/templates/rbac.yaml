{{- if .Values.controller.enabled }}
{{- $replaces := eq .Values.controller.mode "replace" }}
{{- $writes := ne .Values.controller.mode "shadow" }}
{{- $fences := not (empty .Values.fencing.config) }}
{{- $rescues := (.Values.rescue | default dict).enabled }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ .Release.Name }} }
rules:
- {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
{{- if $rescues }}
- {apiGroups: [""], resources: [namespaces, persistentvolumeclaims], verbs: [get]}
- {apiGroups: [apps], resources: [replicasets, deployments], verbs: [get]}
{{- end }}
{{- if $writes }}
- {apiGroups: [""], resources: [nodes, pods/status{{ if $replaces }}, nodes/status{{ end }}], verbs: [patch]}
- {apiGroups: [""], resources: [pods], verbs: [delete]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ .Release.Name }} }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .Release.Name }} }
subjects: [{kind: ServiceAccount, name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }} }]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ .Release.Name }}, namespace: kube-node-lease}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ .Release.Name }}, namespace: kube-system}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [nodeloss-holds], verbs: [get, list, watch]}
{{- if $writes }}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [nodeloss-holds], verbs: [patch]}
{{- if $replaces }}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [nodeloss-controller], verbs: [get, patch, update]}
{{- end }}
{{- if $rescues }}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [nodeloss-rescuer], verbs: [get, update]}
{{- end }}
{{- end }}
{{- if or $writes $rescues }}
# RBAC cannot limit a create by name.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
{{- end }}
{{- if or $rescues $fences }}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [nodeloss-witnesses], verbs: [get{{ if $rescues }}, patch{{ end }}]}
{{- end }}
{{- if $fences }}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [nodeloss-fencer, nodeloss-fences, nodeloss-fence-checks], verbs: [get{{ if $writes }}, patch, update{{ end }}]}
{{- if and $writes .Values.fencing.secrets }}
- {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson .Values.fencing.secrets }}, verbs: [get]}
{{- end }}
{{- end }}
{{- range list "kube-node-lease" "kube-system" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ $.Release.Name }}, namespace: {{ . }} }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $.Release.Name }} }
subjects: [{kind: ServiceAccount, name: {{ $.Release.Name }}, namespace: {{ $.Release.Namespace }} }]
{{- end }}
{{- end }}
