{{- /*
The API server's own FlowSchemas give these priorities to service accounts in kube-system. Elsewhere
the controller would queue with every other workload, and could lose its Lease in an overload.
*/}}
{{- if and .Values.controller.enabled (ne .Values.controller.mode "shadow") (ne .Release.Namespace "kube-system") }}
{{- $account := dict "kind" "ServiceAccount" "serviceAccount" (dict "name" .Release.Name "namespace" .Release.Namespace) | toJson }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: {{ .Release.Name }}-leader-election}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 200
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects: [{{ $account }}]
    resourceRules:
    - {apiGroups: [coordination.k8s.io], resources: [leases], namespaces: [kube-system], verbs: [get, create, update]}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: {{ .Release.Name }}-controller}
spec:
  priorityLevelConfiguration: {name: workload-high}
  matchingPrecedence: 900
  distinguisherMethod: {type: ByNamespace}
  rules:
  - subjects: [{{ $account }}]
    resourceRules:
    - {apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true, verbs: ["*"]}
{{- end }}
