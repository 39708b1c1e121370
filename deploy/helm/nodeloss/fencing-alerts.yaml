# A Prometheus rule file, for a controller that fences.
groups:
- name: nodeloss-fencing
  rules:
  - alert: NodelossNoFenceLeader
    expr: absent(nodeloss_fence_leader == 1)
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: No nodeloss controller would fence a lost node.
  - alert: NodelossFenceBlocked
    expr: nodeloss_fences_blocked > 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: A lost node is not being fenced, so its stateful pods stay down. Its NotFenced Event says why.
