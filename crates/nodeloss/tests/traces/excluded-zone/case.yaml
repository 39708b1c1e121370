about: In a zone of excluded nodes, those already tainted compete for each new token.
nodes:
- {zone: a, count: 2}
- zone: x
  count: 3
  labels: {node.kubernetes.io/exclude-disruption: ''}
workloads:
- name: web
  replicas: 5
  spread: host
  spreadOptions: {nodeTaintsPolicy: Honor}
  service: true
  tolerate: {unreachable: 10, not-ready: 10}
scenario:
  steps:
  - at: 0
    action: silence
    nodes: [x-1, x-2, x-3]
  until: 100
judge: {widest: 52, certain: false}
