# promtool test rules deploy/rescue-alerts.test.yaml
rule_files: [helm/nodeloss/rescue-alerts.yaml]
evaluation_interval: 30s
tests:
- name: a hand-over is quiet, and five minutes with nobody to rescue are not
  interval: 1m
  input_series:
  - {series: 'nodeloss_rescue_leader{pod="one"}', values: 1 1 0x12}
  - {series: 'nodeloss_rescue_leader{pod="two"}', values: 0 0 0 1 1 0x9}
  alert_rule_test:
  - {eval_time: 9m, alertname: NodelossNoRescueLeader}
  - eval_time: 11m
    alertname: NodelossNoRescueLeader
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: No nodeloss controller is the leader for rescue, so a dead node's pods would wait for their tolerations.

- name: a rollout and a new node are quiet, and a missing witness and a firewall are not
  interval: 1m
  input_series:
  - {series: 'nodeloss_rescue_witnesses{pod="one"}', values: 3 2 2 3 2x20}
  - {series: 'nodeloss_rescue_nodes_not_reached{pod="one"}', values: 0 1 1 0 4x20}
  alert_rule_test:
  - {eval_time: 17m, alertname: NodelossTooFewWitnesses}
  - {eval_time: 17m, alertname: NodelossNodesNotReached}
  - eval_time: 20m
    alertname: NodelossTooFewWitnesses
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: Fewer than three nodes have a witness. A rescue needs two on other nodes than the lost one.
  - eval_time: 20m
    alertname: NodelossNodesNotReached
    exp_alerts:
    - exp_labels: {severity: warning, pod: one}
      exp_annotations:
        summary: A witness cannot reach the kubelets of some healthy nodes, so they may not be rescued. Its log names them.

- name: a node that answers is quiet, and a lasting doubt is not
  interval: 1m
  input_series:
  - {series: 'nodeloss_rescue_blocked{pod="one",reason="answers"}', values: 1x6}
  - {series: 'nodeloss_rescue_blocked{pod="one",reason="stale-reports"}', values: 0 0 0 1 1 1 1}
  alert_rule_test:
  - {eval_time: 2m, alertname: NodelossRescueInDoubt}
  - eval_time: 5m
    alertname: NodelossRescueInDoubt
    exp_alerts:
    - exp_labels: {severity: warning, reason: stale-reports}
      exp_annotations:
        summary: A silent node is not being rescued, because of a doubt (stale-reports). Its NotRescued Event says more.
