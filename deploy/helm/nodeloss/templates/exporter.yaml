{{- if include "nodeloss.exports" . }}
{{- $records := include "nodeloss.records" . }}
{{- $name := printf "%s-exporter" .Release.Name }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $name }}, namespace: {{ .Release.Namespace }} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }} }
rules:
- apiGroups: [""]
  resources:
    [nodes, pods, replicationcontrollers, services, persistentvolumes, persistentvolumeclaims, namespaces, events,
     resourcequotas]
  verbs: [list, watch]
- {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [get]}
- {apiGroups: [apps], resources: [deployments, replicasets, statefulsets, daemonsets], verbs: [list, watch]}
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [csidrivers, csinodes, volumeattachments], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list, watch]}
# Custom resources. A rule for one that the cluster lacks has no effect.
- {apiGroups: [apps.kruise.io], resources: [clonesets, statefulsets], verbs: [list, watch]}
- {apiGroups: [apps.openshift.io], resources: [deploymentconfigs], verbs: [list, watch]}
- {apiGroups: [argoproj.io], resources: [rollouts], verbs: [list, watch]}
- {apiGroups: [core.strimzi.io], resources: [strimzipodsets], verbs: [list, watch]}
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list, watch]}
- {apiGroups: [karpenter.sh], resources: [nodeclaims, nodepools], verbs: [list, watch]}
- apiGroups: [kubevirt.io]
  resources: [virtualmachines, virtualmachineinstances, virtualmachineinstancereplicasets]
  verbs: [list, watch]
- {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list, watch]}
- {apiGroups: [longhorn.io], resources: [settings], resourceNames: [node-down-pod-deletion-policy], verbs: [list, watch]}
- apiGroups: [monitoring.coreos.com]
  resources: [alertmanagers, prometheusagents, prometheuses, thanosrulers]
  verbs: [list, watch]
- {apiGroups: [postgresql.cnpg.io], resources: [clusters], verbs: [list, watch]}
- {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications], verbs: [list, watch]}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  verbs: [list, watch]
{{- range .Values.exporter.extraResources }}
- {apiGroups: [{{ splitList "." . | rest | join "." | quote }}], resources: [{{ splitList "." . | first | quote }}], verbs: [list, watch]}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $name }} }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }} }
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }} }]
---
apiVersion: apps/v1
{{- if $records }}
kind: StatefulSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  # A replica on a lost node waits there with its volume, while the other one records.
  annotations: {nodeloss.io/ignore: needs-fencing}
spec:
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  volumeClaimTemplates:
  - metadata: {name: recordings}
    spec:
      accessModes: [ReadWriteOnce]
      resources: {requests: {storage: {{ .Values.exporter.record.volumeSize | default "1Gi" | quote }} } }
      {{- with .Values.exporter.record.storageClassName }}
      storageClassName: {{ quote . }}
      {{- end }}
{{- else }}
kind: Deployment
metadata: {name: {{ $name }}, namespace: {{ .Release.Namespace }} }
spec:
{{- end }}
  # One must outlive the node whose loss it is to report.
  replicas: 2
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: nodeloss
      app.kubernetes.io/instance: {{ .Release.Name }}
      app.kubernetes.io/component: exporter
  template:
    metadata:
      labels: *labels
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9714"
        {{- if $records }}
        nodeloss.io/recordings-account: {{ .Release.Name }}-recordings
        {{- end }}
        {{- with .Values.owners }}
        # The file is read only at start-up.
        checksum/owners: {{ toJson . | sha256sum | quote }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "nodeloss.podSettings" (dict "root" . "part" .Values.exporter) | nindent 6 }}
      {{- if $records }}
      securityContext: {fsGroup: 65532, fsGroupChangePolicy: OnRootMismatch}
      # A volume stays in the zone where its pod first ran.
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm: {labelSelector: {matchLabels: *labels}, topologyKey: topology.kubernetes.io/zone}
      {{- end }}
      topologySpreadConstraints:
      - labelSelector: {matchLabels: *labels}
        maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: DoNotSchedule
        nodeTaintsPolicy: Honor
      containers:
      - name: exporter
        image: {{ include "nodeloss.image" . }}
        {{- $arguments := list "exporter" "--listen=0.0.0.0:9714" }}
        {{- $mounts := list }}
        {{- if $records }}
        {{- $arguments = append $arguments "--record=/var/lib/nodeloss" }}
        {{- $mounts = append $mounts (dict "name" "recordings" "mountPath" "/var/lib/nodeloss") }}
        {{- end }}
        {{- if .Values.owners }}
        {{- $arguments = append $arguments "--config=/etc/nodeloss/config/nodeloss.yaml" }}
        {{- $mounts = append $mounts (dict "name" "config" "mountPath" "/etc/nodeloss/config" "readOnly" true) }}
        {{- end }}
        {{- with $mounts }}
        volumeMounts: {{ toJson . }}
        {{- end }}
        args: {{ concat $arguments .Values.exporter.extraArgs | toJson }}
        ports: [{name: http, containerPort: 9714}]
        livenessProbe: {httpGet: {path: /healthz, port: http}, initialDelaySeconds: 30, timeoutSeconds: 10}
        readinessProbe: {httpGet: {path: /readyz, port: http}}
        resources: {{ toJson .Values.exporter.resources }}
        securityContext:
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          readOnlyRootFilesystem: true
          runAsNonRoot: true
          runAsUser: 65532
          seccompProfile: {type: RuntimeDefault}
      {{- if .Values.owners }}
      volumes: [{name: config, configMap: {name: {{ .Release.Name }}-config} }]
      {{- end }}
---
{{ include "nodeloss.budget" (dict "root" . "component" "exporter") }}
{{- end }}
