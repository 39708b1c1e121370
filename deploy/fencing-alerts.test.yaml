# promtool test rules deploy/fencing-alerts.test.yaml
rule_files: [helm/nodeloss/fencing-alerts.yaml]
evaluation_interval: 30s
tests:
- name: a hand-over is quiet, and five minutes with nobody to fence are not
  interval: 1m
  input_series:
  - {series: 'nodeloss_fence_leader{pod="one"}', values: 1 1 0x12}
  - {series: 'nodeloss_fence_leader{pod="two"}', values: 0 0 0 1 1 0x9}
  alert_rule_test:
  - {eval_time: 2m30s, alertname: NodelossNoFenceLeader}
  - {eval_time: 9m, alertname: NodelossNoFenceLeader}
  - eval_time: 11m
    alertname: NodelossNoFenceLeader
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: No nodeloss controller is the leader for fencing, so a lost node would not be fenced.

- name: one failed round is quiet, and a node that stays unfenced is not
  interval: 1m
  input_series:
  - {series: 'nodeloss_fences_blocked{pod="one"}', values: 0 1 0 0 1 1 1 1 0}
  alert_rule_test:
  - {eval_time: 1m30s, alertname: NodelossFenceBlocked}
  - eval_time: 7m
    alertname: NodelossFenceBlocked
    exp_alerts:
    - exp_labels: {severity: critical, pod: one}
      exp_annotations:
        summary: A lost node is not being fenced, so its stateful pods stay down. Its NotFenced Event says why.
  - {eval_time: 8m, alertname: NodelossFenceBlocked}

- name: a method that passes its next check is quiet, and one that keeps failing alerts across a change of leader
  interval: 1m
  input_series:
  - {series: 'nodeloss_fence_check_failed{pod="one",node="a"}', values: 1x5 0x2 stale}
  - {series: 'nodeloss_fence_check_failed{pod="one",node="b"}', values: 1x5 stale}
  - {series: 'nodeloss_fence_check_failed{pod="two",node="b"}', values: _x7 1x6 0x5}
  alert_rule_test:
  - {eval_time: 9m, alertname: NodelossFenceMethodFailing}
  - eval_time: 11m
    alertname: NodelossFenceMethodFailing
    exp_alerts:
    - exp_labels: {severity: warning, node: b}
      exp_annotations:
        summary: A fence method of b fails its check, so the node may not be fenced when it is lost. The controller's log says why.
  - {eval_time: 17m, alertname: NodelossFenceMethodFailing}
