# A Prometheus rule file, for replace mode.
groups:
- name: nodeloss-controller
  rules:
  - alert: NodelossNoLeader
    expr: absent(nodeloss_leader == 1)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No nodeloss controller is the leader, so lost nodes go unnoticed and new nodes stay tainted.
  - alert: NodelossYielded
    expr: nodeloss_yielded == 1
    labels: {severity: warning}
    annotations:
      summary: The built-in node controllers are running too, so nodeloss has stopped writing.
  - alert: NodelossBuiltInControllers
    expr: max(nodeloss_built_in_controllers) == 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A built-in node controller is running too, so holds do not stop evictions. The controller's log has the evidence.
