# A Prometheus rule file for `nodeloss exporter`. Scrape it at least every 10 s.
groups:
- name: nodeloss-exporter
  interval: 5s
  rules:
  # A node is overdue after two missed heartbeats, some 30 s before it turns NotReady, so no `for`.
  - alert: NodelossLeaseStale
    expr: max by (node) (nodeloss_node_lease_age_seconds and on (node) nodeloss_node_state{state="overdue"})
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.node }} has been silent for {{ $value }}s and still shows Ready."
  - alert: NodelossControllerStalled
    expr: max(nodeloss_nodes{state="controller-stalled"}) > 0 or sum(nodeloss_stuck_pods{state="eviction-overdue"}) > 0
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: The node controller is late to mark a node Unknown, taint it or evict its pods. Run `nodeloss explain`.
  - alert: NodelossZoneHalted
    expr: max by (zone, state) (nodeloss_zone_state{state=~"halted|all-zones-down"}) == 1 and on (zone) nodeloss_zone_nodes_down > 0
    for: 30s
    labels: {severity: critical}
    annotations:
      summary: "Eviction has stopped in zone {{ $labels.zone }}, so pods on its lost nodes will not move."
  - alert: NodelossPodStuck
    expr: max by (workload, state) (nodeloss_stuck_pods) > 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.workload }} is waiting for a pod on a lost node, and no timeout will resolve that."
  - alert: NodelossReplicasLost
    expr: >-
      max by (workload) (nodeloss_workload_replicas_desired - nodeloss_workload_replicas_ready) > 0
      and on (workload) max_over_time(nodeloss_workload_replicas_lost[15m]) > 0
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.workload }} is missing {{ $value }} of its replicas after a node loss."
  - alert: NodelossExporterBlind
    expr: min(nodeloss_view_age_seconds) > 30 or absent(nodeloss_view_age_seconds)
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: No nodeloss exporter has a current view of the cluster, so its other alerts cannot be trusted.
  - alert: NodelossRecorderFailing
    expr: nodeloss_recorder_failing == 1
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} cannot write its recordings, perhaps because its volume is full. Read its log."
