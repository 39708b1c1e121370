# The cluster behind `--demo`: a small shop in three zones, trimmed to the fields that are read.
apiVersion: v1
kind: List
shared:
- &node-status
  allocatable: {cpu: 4, memory: 16Gi, pods: 110}
  conditions: [{type: Ready, status: "True"}]
  nodeInfo: {kubeletVersion: v1.34.3}
- &default-tolerations
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
- &one-minute
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
- &for-ever
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute}
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute}
- &ready-in-8s
  phase: Running
  conditions:
  - {type: PodScheduled, status: "True", lastTransitionTime: "2026-01-05T09:00:00Z"}
  - {type: Ready, status: "True", lastTransitionTime: "2026-01-05T09:00:08Z"}
- &ready-in-20s
  phase: Running
  conditions:
  - {type: PodScheduled, status: "True", lastTransitionTime: "2026-01-05T09:00:00Z"}
  - {type: Ready, status: "True", lastTransitionTime: "2026-01-05T09:00:20Z"}
- &ready-in-35s
  phase: Running
  conditions:
  - {type: PodScheduled, status: "True", lastTransitionTime: "2026-01-05T09:00:00Z"}
  - {type: Ready, status: "True", lastTransitionTime: "2026-01-05T09:00:35Z"}
items:
- apiVersion: v1
  kind: Node
  metadata:
    name: a-1
    labels: {kubernetes.io/hostname: a-1, topology.kubernetes.io/zone: zone-a}
  spec: {providerID: "aws:///zone-a/a-1"}
  status: *node-status
- apiVersion: v1
  kind: Node
  metadata:
    name: a-2
    labels: {kubernetes.io/hostname: a-2, topology.kubernetes.io/zone: zone-a}
  spec: {providerID: "aws:///zone-a/a-2"}
  status: *node-status
- apiVersion: v1
  kind: Node
  metadata:
    name: b-1
    labels: {kubernetes.io/hostname: b-1, topology.kubernetes.io/zone: zone-b}
  spec: {providerID: "aws:///zone-b/b-1"}
  status: *node-status
- apiVersion: v1
  kind: Node
  metadata:
    name: b-2
    labels: {kubernetes.io/hostname: b-2, topology.kubernetes.io/zone: zone-b}
  spec: {providerID: "aws:///zone-b/b-2"}
  status: *node-status
- apiVersion: v1
  kind: Node
  metadata:
    name: c-1
    labels: {kubernetes.io/hostname: c-1, topology.kubernetes.io/zone: zone-c}
  spec: {providerID: "aws:///zone-c/c-1"}
  status: *node-status
- apiVersion: v1
  kind: Node
  metadata:
    name: c-2
    labels: {kubernetes.io/hostname: c-2, topology.kubernetes.io/zone: zone-c}
  spec: {providerID: "aws:///zone-c/c-2"}
  status: *node-status

- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: web, namespace: prod}
  spec:
    replicas: 2
    selector: &web {matchLabels: {app: web}}
    template:
      metadata: {labels: {app: web}}
      spec: &web-spec
        containers: [{name: web, image: web, resources: {requests: {cpu: 500m}}}]
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata:
    name: web-kmf6qtgdd
    namespace: prod
    ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, controller: true}]
  spec: {replicas: 2, selector: *web, template: {spec: *web-spec}}
- apiVersion: v1
  kind: Pod
  metadata: &web-pod
    name: web-kmf6qtgdd-bqwm8
    namespace: prod
    labels: {app: web}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-kmf6qtgdd, controller: true}]
  spec: {<<: *web-spec, nodeName: a-1, tolerations: *default-tolerations}
  status: *ready-in-20s
- apiVersion: v1
  kind: Pod
  metadata: {<<: *web-pod, name: web-kmf6qtgdd-7ckvw}
  spec: {<<: *web-spec, nodeName: a-1, tolerations: *default-tolerations}
  status: *ready-in-20s
- apiVersion: v1
  kind: Service
  metadata: {name: web, namespace: prod}
  spec: {type: LoadBalancer, selector: {app: web}, ports: [{port: 80}]}

- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: checkout, namespace: prod}
  spec:
    replicas: 3
    selector: &checkout {matchLabels: {app: checkout}}
    template:
      metadata: {labels: {app: checkout}}
      spec: &checkout-spec
        containers: [{name: checkout, image: checkout, resources: {requests: {cpu: 500m}}}]
        tolerations: *one-minute
        affinity:
          podAntiAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
            - {labelSelector: *checkout, topologyKey: kubernetes.io/hostname}
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata:
    name: checkout-pl7h9fljb
    namespace: prod
    ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: checkout, controller: true}]
  spec: {replicas: 3, selector: *checkout, template: {spec: *checkout-spec}}
- apiVersion: v1
  kind: Pod
  metadata: &checkout-pod
    name: checkout-pl7h9fljb-928l8
    namespace: prod
    labels: {app: checkout}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: checkout-pl7h9fljb, controller: true}]
  spec: {<<: *checkout-spec, nodeName: a-1, tolerations: *one-minute}
  status: *ready-in-8s
- apiVersion: v1
  kind: Pod
  metadata: {<<: *checkout-pod, name: checkout-pl7h9fljb-ljhmm}
  spec: {<<: *checkout-spec, nodeName: b-1, tolerations: *one-minute}
  status: *ready-in-8s
- apiVersion: v1
  kind: Pod
  metadata: {<<: *checkout-pod, name: checkout-pl7h9fljb-26pdz}
  spec: {<<: *checkout-spec, nodeName: c-1, tolerations: *one-minute}
  status: *ready-in-8s
- apiVersion: v1
  kind: Service
  metadata: {name: checkout, namespace: prod}
  spec: {selector: {app: checkout}, ports: [{port: 80}]}
- apiVersion: policy/v1
  kind: PodDisruptionBudget
  metadata: {name: checkout, namespace: prod}
  spec: {selector: *checkout, minAvailable: 3}

- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: search, namespace: prod}
  spec:
    replicas: 3
    selector: &search {matchLabels: {app: search}}
    template:
      metadata: {labels: {app: search}}
      spec: &search-spec
        containers: [{name: search, image: search, resources: {requests: {cpu: 1}}}]
        topologySpreadConstraints:
        - labelSelector: *search
          maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: DoNotSchedule
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata:
    name: search-n4qvkhktl
    namespace: prod
    ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: search, controller: true}]
  spec: {replicas: 3, selector: *search, template: {spec: *search-spec}}
- apiVersion: v1
  kind: Pod
  metadata: &search-pod
    name: search-n4qvkhktl-d9w9m
    namespace: prod
    labels: {app: search}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: search-n4qvkhktl, controller: true}]
  spec: {<<: *search-spec, nodeName: a-2, tolerations: *default-tolerations}
  status: *ready-in-35s
- apiVersion: v1
  kind: Pod
  metadata: {<<: *search-pod, name: search-n4qvkhktl-bmx5m}
  spec: {<<: *search-spec, nodeName: b-2, tolerations: *default-tolerations}
  status: *ready-in-35s
- apiVersion: v1
  kind: Pod
  metadata: {<<: *search-pod, name: search-n4qvkhktl-7vjrr}
  spec: {<<: *search-spec, nodeName: c-2, tolerations: *default-tolerations}
  status: *ready-in-35s
- apiVersion: v1
  kind: Service
  metadata: {name: search, namespace: prod}
  spec: {selector: {app: search}, ports: [{port: 80}]}

- apiVersion: apps/v1
  kind: StatefulSet
  metadata: {name: db, namespace: prod}
  spec:
    replicas: 1
    selector: &db {matchLabels: {app: db}}
    template:
      metadata: {labels: {app: db}}
      spec: &db-spec
        containers: [{name: db, image: db, resources: {requests: {cpu: 1}}}]
        volumes: [{name: data, persistentVolumeClaim: {claimName: db}}]
- apiVersion: v1
  kind: Pod
  metadata: &db-pod
    name: db-0
    namespace: prod
    labels: {app: db}
    ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db, controller: true}]
  spec: {<<: *db-spec, nodeName: a-1, tolerations: *default-tolerations}
  status: *ready-in-35s
- apiVersion: v1
  kind: Service
  metadata: {name: db, namespace: prod}
  spec: {selector: {app: db}, ports: [{port: 80}]}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: db, namespace: prod}
  spec: {accessModes: [ReadWriteOnce], volumeName: db, resources: {requests: {storage: 50Gi}}}
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: db}
  spec:
    accessModes: [ReadWriteOnce]
    capacity: {storage: 50Gi}
    csi: {driver: ebs.csi.aws.com, volumeHandle: db}
    nodeAffinity:
      required:
        nodeSelectorTerms:
        - matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [zone-a]}]

- apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: logs, namespace: kube-system}
  spec:
    selector: &logs {matchLabels: {app: logs}}
    template:
      metadata: {labels: {app: logs}}
      spec: &logs-spec
        containers: [{name: logs, image: logs, resources: {requests: {cpu: 100m}}}]
- apiVersion: v1
  kind: Pod
  metadata: &logs-pod
    name: logs-2t5ng
    namespace: kube-system
    labels: {app: logs}
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: logs, controller: true}]
  spec: {<<: *logs-spec, nodeName: a-1, tolerations: *for-ever}
  status: *ready-in-8s
- apiVersion: v1
  kind: Pod
  metadata: {<<: *logs-pod, name: logs-4jdrj}
  spec: {<<: *logs-spec, nodeName: a-2, tolerations: *for-ever}
  status: *ready-in-8s
- apiVersion: v1
  kind: Pod
  metadata: {<<: *logs-pod, name: logs-22slh}
  spec: {<<: *logs-spec, nodeName: b-1, tolerations: *for-ever}
  status: *ready-in-8s
- apiVersion: v1
  kind: Pod
  metadata: {<<: *logs-pod, name: logs-pr6xn}
  spec: {<<: *logs-spec, nodeName: b-2, tolerations: *for-ever}
  status: *ready-in-8s
- apiVersion: v1
  kind: Pod
  metadata: {<<: *logs-pod, name: logs-2wjnf}
  spec: {<<: *logs-spec, nodeName: c-1, tolerations: *for-ever}
  status: *ready-in-8s
- apiVersion: v1
  kind: Pod
  metadata: {<<: *logs-pod, name: logs-9c5kl}
  spec: {<<: *logs-spec, nodeName: c-2, tolerations: *for-ever}
  status: *ready-in-8s
