# A Prometheus rule file, for a controller that rescues.
groups:
- name: nodeloss-rescue
  rules:
  - alert: NodelossNoRescueLeader
    expr: absent(nodeloss_rescue_leader == 1)
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: No nodeloss controller is the leader for rescue, so a dead node's pods would wait for their tolerations.
  - alert: NodelossTooFewWitnesses
    # With two, neither one's own node can be rescued.
    expr: max(nodeloss_rescue_witnesses) < 3
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Fewer than three nodes have a witness. A rescue needs two on other nodes than the lost one.
  - alert: NodelossNodesNotReached
    expr: nodeloss_rescue_nodes_not_reached > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: A witness cannot reach the kubelets of some healthy nodes, so they may not be rescued. Its log names them.
  - alert: NodelossRescueInDoubt
    expr: sum by (reason) (nodeloss_rescue_blocked{reason=~"witness-isolated|probe-failed|stale-reports|too-few-witnesses|no-witness-outside-zone"}) > 0
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: A silent node is not being rescued, because of a doubt ({{ $labels.reason }}). Its NotRescued Event says more.
