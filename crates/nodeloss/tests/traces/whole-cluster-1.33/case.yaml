about: Every node stops, on 1.33.
version: 1.33.4
nodes:
- {zone: a, count: 3}
workloads:
- name: web
  replicas: 3
  spread: host
  spreadOptions: {nodeTaintsPolicy: Honor}
  service: true
  tolerate: {unreachable: 20, not-ready: 20}
scenario:
  steps:
  - at: 0
    action: silence
    nodes: [a-1, a-2, a-3]
  until: 100
