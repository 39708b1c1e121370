about: Eviction resumes when one node of a dead cluster returns.
nodes:
- {zone: a, count: 3}
workloads:
- name: web
  replicas: 3
  spread: host
  spreadOptions: {nodeTaintsPolicy: Honor}
  service: true
  tolerate: {unreachable: 15, not-ready: 15}
scenario:
  steps:
  - at: 0
    action: silence
    nodes: [a-1, a-2, a-3]
  - at: 80
    action: recover
    nodes: [a-3]
  until: 150
judge: {widest: 70, certain: false}
