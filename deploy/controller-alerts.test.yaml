# promtool test rules deploy/controller-alerts.test.yaml
rule_files: [helm/nodeloss/alerts.yaml]
evaluation_interval: 30s
tests:
- name: a hand-over is quiet, and two minutes with no leader are not
  interval: 1m
  input_series:
  - {series: 'nodeloss_leader{pod="one"}', values: 1 1 0x8}
  - {series: 'nodeloss_leader{pod="two"}', values: 0 0 0 1 1 0x5}
  alert_rule_test:
  - {eval_time: 2m30s, alertname: NodelossNoLeader}
  - {eval_time: 4m30s, alertname: NodelossNoLeader}
  - eval_time: 8m
    alertname: NodelossNoLeader
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: No nodeloss controller is the leader, so lost nodes go unnoticed and new nodes stay tainted.

- name: yielding alerts at once
  interval: 1m
  input_series:
  - {series: 'nodeloss_yielded{pod="one"}', values: 0 1 0}
  alert_rule_test:
  - {eval_time: 30s, alertname: NodelossYielded}
  - eval_time: 1m
    alertname: NodelossYielded
    exp_alerts:
    - exp_labels: {severity: warning, pod: one}
      exp_annotations:
        summary: The built-in node controllers are running too, so nodeloss has stopped writing.
  - {eval_time: 2m, alertname: NodelossYielded}

- name: built-in controllers alert once they have outlasted a switch-over
  interval: 1m
  input_series:
  - {series: 'nodeloss_built_in_controllers{pod="one"}', values: 0 1x9}
  alert_rule_test:
  - {eval_time: 5m, alertname: NodelossBuiltInControllers}
  - eval_time: 7m
    alertname: NodelossBuiltInControllers
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: A built-in node controller is running too, so holds do not stop evictions. The controller's log has the evidence.
