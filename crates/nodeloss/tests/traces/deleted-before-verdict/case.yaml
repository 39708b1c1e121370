about: The Node is deleted while its pods are still Ready.
nodes:
- {zone: a, count: 3}
workloads:
- name: web
  replicas: 3
  spread: host
  spreadOptions: {nodeTaintsPolicy: Honor}
  service: true
  tolerate: {unreachable: 300, not-ready: 300}
- {name: agent, kind: DaemonSet}
- name: db
  startOn: [a-1]
  kind: StatefulSet
  service: true
- name: job
  startOn: [a-1]
  kind: Job
scenario:
  steps:
  - at: 0
    action: silence
    nodes: [a-1]
  - at: 10
    action: delete-node
    nodes: [a-1]
  until: 125
judge: {widest: 42}
