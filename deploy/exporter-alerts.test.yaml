# promtool test rules deploy/exporter-alerts.test.yaml
rule_files: [helm/nodeloss/exporter-alerts.yaml]
evaluation_interval: 5s
tests:
- name: a silent node alerts before its verdict at 50 s, and no longer after it
  interval: 10s
  input_series:
  - {series: 'nodeloss_node_lease_age_seconds{node="a-1"}', values: 1+10x9}
  - {series: 'nodeloss_node_lease_age_seconds{node="a-2"}', values: 9x9}
  - {series: 'nodeloss_node_state{node="a-1",state="overdue"}', values: _ _ 1 1 1 stale}
  - {series: 'nodeloss_node_state{node="a-1",state="tainted"}', values: _x5 1x4}
  alert_rule_test:
  - {eval_time: 15s, alertname: NodelossLeaseStale}
  - eval_time: 20s
    alertname: NodelossLeaseStale
    exp_alerts:
    - exp_labels: {severity: warning, node: a-1}
      exp_annotations: {summary: a-1 has been silent for 21s and still shows Ready.}
  - {eval_time: 60s, alertname: NodelossLeaseStale}

- name: a halted zone alerts, and a slowed or an unharmed one does not
  interval: 10s
  input_series:
  - {series: 'nodeloss_zone_state{zone="a",state="halted"}', values: 0 1x9}
  - {series: 'nodeloss_zone_nodes_down{zone="a"}', values: 2 3x9}
  - {series: 'nodeloss_zone_state{zone="b",state="halted"}', values: 0x10}
  - {series: 'nodeloss_zone_state{zone="b",state="slowed"}', values: 1x10}
  - {series: 'nodeloss_zone_nodes_down{zone="b"}', values: 60x10}
  - {series: 'nodeloss_zone_state{zone="rate-zero",state="halted"}', values: 1x10}
  - {series: 'nodeloss_zone_nodes_down{zone="rate-zero"}', values: 0x10}
  alert_rule_test:
  - {eval_time: 30s, alertname: NodelossZoneHalted}
  - eval_time: 45s
    alertname: NodelossZoneHalted
    exp_alerts:
    - exp_labels: {severity: critical, zone: a, state: halted}
      exp_annotations:
        summary: Eviction has stopped in zone a, so pods on its lost nodes will not move.

- name: a stuck pod alerts once, however many exporters see it
  interval: 1m
  input_series:
  - {series: 'nodeloss_stuck_pods{workload="prod/db",state="terminating",instance="one"}', values: 1x5}
  - {series: 'nodeloss_stuck_pods{workload="prod/db",state="terminating",instance="two"}', values: 1x5}
  alert_rule_test:
  - {eval_time: 1m, alertname: NodelossPodStuck}
  - {eval_time: 3m, alertname: NodelossControllerStalled}
  - eval_time: 3m
    alertname: NodelossPodStuck
    exp_alerts:
    - exp_labels: {severity: critical, workload: prod/db, state: terminating}
      exp_annotations:
        summary: prod/db is waiting for a pod on a lost node, and no timeout will resolve that.

- name: lost replicas alert until they are replaced, and a rollout does not
  interval: 1m
  input_series:
  - {series: 'nodeloss_workload_replicas_desired{workload="prod/web"}', values: 3x9}
  - {series: 'nodeloss_workload_replicas_ready{workload="prod/web"}', values: 3 1x4 3x3}
  - {series: 'nodeloss_workload_replicas_lost{workload="prod/web"}', values: 0 2 2 0x6}
  - {series: 'nodeloss_workload_replicas_desired{workload="prod/rolling"}', values: 3x9}
  - {series: 'nodeloss_workload_replicas_ready{workload="prod/rolling"}', values: 2x9}
  - {series: 'nodeloss_workload_replicas_lost{workload="prod/rolling"}', values: 0x9}
  alert_rule_test:
  - eval_time: 4m
    alertname: NodelossReplicasLost
    exp_alerts:
    - exp_labels: {severity: warning, workload: prod/web}
      exp_annotations: {summary: prod/web is missing 2 of its replicas after a node loss.}
  - {eval_time: 7m, alertname: NodelossReplicasLost}

- name: a stalled controller and a blind exporter alert
  interval: 1m
  input_series:
  - {series: 'nodeloss_nodes{state="controller-stalled"}', values: 0 0 0 1x3}
  - {series: nodeloss_view_age_seconds, values: 1 1 1 40+60x3}
  alert_rule_test:
  - {eval_time: 2m, alertname: NodelossControllerStalled}
  - {eval_time: 2m, alertname: NodelossExporterBlind}
  - eval_time: 5m
    alertname: NodelossControllerStalled
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations: {summary: "The node controller is late to mark a node Unknown, taint it or evict its pods. Run `nodeloss explain`."}
  - eval_time: 5m
    alertname: NodelossExporterBlind
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: No nodeloss exporter has a current view of the cluster, so its other alerts cannot be trusted.

- name: a recorder that cannot write alerts, though the other one can
  interval: 1m
  input_series:
  - {series: 'nodeloss_recorder_failing{instance="one"}', values: 0 0 1x4}
  - {series: 'nodeloss_recorder_failing{instance="two"}', values: 0x6}
  alert_rule_test:
  - {eval_time: 2m, alertname: NodelossRecorderFailing}
  - eval_time: 4m
    alertname: NodelossRecorderFailing
    exp_alerts:
    - exp_labels: {severity: warning, instance: one}
      exp_annotations: {summary: "one cannot write its recordings, perhaps because its volume is full. Read its log."}
