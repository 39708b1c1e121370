about: Deleting the dead Node removes its topology domain.
nodes:
- {zone: a, count: 3}
workloads:
- name: skewed
  replicas: 3
  spread: host
  tolerate: {unreachable: 5, not-ready: 5}
scenario:
  steps:
  - at: 0
    action: silence
    nodes: [a-1]
  - at: 75
    action: delete-node
    nodes: [a-1]
  until: 175
judge: {widest: 42}
