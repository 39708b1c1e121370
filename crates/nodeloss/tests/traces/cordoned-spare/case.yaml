about: The only spare node is cordoned before the loss.
nodes:
- {zone: a, count: 3}
workloads:
- name: apart
  replicas: 2
  apart: true
  startOn: [a-1, a-2]
  tolerate: {unreachable: 10, not-ready: 10}
  service: true
- name: any
  startOn: [a-1]
  tolerate: {unreachable: 10, not-ready: 10}
  spec: {}
- name: catch-all
  startOn: [a-1]
  tolerations:
  - {operator: Exists, effect: NoExecute, tolerationSeconds: 10}
scenario:
  steps:
  - at: 0
    action: cordon
    nodes: [a-3]
  - at: 3
    action: silence
    nodes: [a-1]
  until: 85
