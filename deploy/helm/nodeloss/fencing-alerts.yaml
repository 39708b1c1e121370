# A Prometheus rule file, for a controller that fences.
groups:
- name: nodeloss-fencing
  rules:
  - alert: NodelossNoFenceLeader
    expr: absent(nodeloss_fence_leader == 1)
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: No nodeloss controller is the leader for fencing, so a lost node would not be fenced.
  - alert: NodelossFenceBlocked
    expr: nodeloss_fences_blocked > 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: A lost node is not being fenced, so its stateful pods stay down. Its NotFenced Event says why.
  - alert: NodelossFenceMethodFailing
    # The window bridges a change of leader. The wait covers a second check, 5 minutes after the first.
    expr: max by (node) (max_over_time(nodeloss_fence_check_failed[2m])) == 1
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: A fence method of {{ $labels.node }} fails its check, so the node may not be fenced when it is lost. The controller's log says why.
