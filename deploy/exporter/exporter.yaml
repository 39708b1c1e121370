# Runs `nodeloss exporter` with rights to list and watch only. Set the image, built from ../Dockerfile.
apiVersion: v1
kind: ServiceAccount
metadata: {name: nodeloss-exporter, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodeloss-exporter}
rules:
- apiGroups: [""]
  resources:
    [nodes, pods, replicationcontrollers, services, persistentvolumes, persistentvolumeclaims, namespaces, events]
  verbs: [list, watch]
- {apiGroups: [apps], resources: [deployments, replicasets, statefulsets, daemonsets], verbs: [list, watch]}
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [csidrivers, volumeattachments], verbs: [list, watch]}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodeloss-exporter}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeloss-exporter}
subjects: [{kind: ServiceAccount, name: nodeloss-exporter, namespace: kube-system}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: nodeloss-exporter, namespace: kube-system}
spec:
  # One must outlive the node whose loss it is to report.
  replicas: 2
  selector: {matchLabels: {app.kubernetes.io/name: nodeloss-exporter}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: nodeloss-exporter}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9714"}
    spec:
      serviceAccountName: nodeloss-exporter
      topologySpreadConstraints:
      - labelSelector: {matchLabels: {app.kubernetes.io/name: nodeloss-exporter}}
        maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: DoNotSchedule
        nodeTaintsPolicy: Honor
      containers:
      - name: exporter
        image: nodeloss
        args: [exporter, "--listen=0.0.0.0:9714"]
        ports: [{name: http, containerPort: 9714}]
        livenessProbe: {httpGet: {path: /healthz, port: http}, initialDelaySeconds: 30, timeoutSeconds: 10}
        readinessProbe: {httpGet: {path: /readyz, port: http}}
        resources: {requests: {cpu: 50m, memory: 128Mi}}
        securityContext:
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          readOnlyRootFilesystem: true
          runAsNonRoot: true
          runAsUser: 65532
          seccompProfile: {type: RuntimeDefault}
