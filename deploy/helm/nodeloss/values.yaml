image:
  # Build it from deploy/Dockerfile, and push it where your nodes can pull it.
  repository: nodeloss
  # Defaults to the chart's appVersion.
  tag: ""

# As in a pod's spec, for all components. The same keys under controller, exporter or webhook override these.
imagePullSecrets: []
# In replace mode the controller runs only on control-plane hosts, so those must match this selector.
nodeSelector: {}
tolerations: []
# In replace mode the controller defaults to system-node-critical.
priorityClassName: ""

controller:
  enabled: true
  # shadow: one pod that can only read. replace: one on every control-plane host.
  # alongside: two pods that only fence, or three that rescue.
  mode: shadow
  # Such as --readiness-brake or --node-monitor-grace-period=40s.
  extraArgs: []
  # For /healthz, /readyz and /metrics. In replace mode it is a port on the host.
  port: 9713
  # A label that the control-plane hosts have, with any value.
  controlPlaneLabel: node-role.kubernetes.io/control-plane
  resources:
    requests: {cpu: 20m, memory: 64Mi}

fencing:
  # The fence configuration, as in docs/reference/fencing.md. The image must have its agents.
  config: {}
  # The Secrets in kube-system that the configuration names. The controller may read these, and no others.
  secrets: []

rescue:
  # Runs three witnesses, spread over zones, as in docs/reference/rescue.md. In shadow mode they only log
  # what they would do. In replace mode the controllers on the control-plane hosts are the witnesses.
  enabled: false

# Read-only metrics. Two replicas, on different nodes.
exporter:
  enabled: false
  # Records every loss for `nodeloss postmortem --fetch`, with a volume for each replica. It turns the exporter on too.
  record:
    enabled: false
    # Each replica keeps at most 500Mi and 30 days, unless extraArgs has --record-max-size or --record-max-age.
    volumeSize: 1Gi
    # Defaults to the cluster's default class.
    storageClassName: ""
  # Such as --node-monitor-grace-period=40s.
  extraArgs: []
  # Further custom resources that it may read, such as databases.example.com for a kind in `owners`.
  extraResources: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}

# Your own kinds that own pods, as in .nodeloss.yaml, for the exporter and the webhook.
owners: []

# A PodMonitor and alert rules. They need the Prometheus operator.
monitoring:
  enabled: false
  # Labels that your Prometheus selects them by. kube-prometheus-stack wants `release: ITS_RELEASE_NAME`.
  labels: {}
  # With a longer time between scrapes, NodelossLeaseStale may fire after the node is marked Unknown, or not at all.
  interval: 10s

# Gives new pods their tolerations. It never changes pods in the release's own namespace.
webhook:
  enabled: false
  # As in docs/reference/policy.md: here, or with --set-file webhook.policy=policy.yaml.
  policy: null
  # If true, cert-manager issues and renews the certificate. Otherwise Helm makes one that lasts ten years.
  certManager: false
  replicas: 2
  port: 9715
  # The longest that a new pod waits for the webhook.
  timeoutSeconds: 2
  resources:
    requests: {cpu: 10m, memory: 32Mi}
