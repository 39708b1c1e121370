about: Three nodes with 30 pods each stop together.
nodes:
- {zone: a, count: 3}
- {zone: b, count: 3}
workloads:
- name: web
  startOn: [a-1, a-2, a-3]
  tolerate: {unreachable: 10, not-ready: 10}
  replicas: 90
  service: true
scenario:
  steps:
  - at: 0
    action: silence
    nodes: [a-1, a-2, a-3]
  until: 125
judge: {widest: 36}
