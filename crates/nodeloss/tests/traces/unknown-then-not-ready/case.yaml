about: A silent node comes back with Ready=False.
nodes:
- {zone: a, count: 3}
workloads:
- name: web
  replicas: 3
  spread: host
  spreadOptions: {nodeTaintsPolicy: Honor}
  service: true
  tolerate: {unreachable: 50, not-ready: 50}
- name: pinned
  tolerate: {unreachable: 25, not-ready: 25}
  spec: {nodeName: a-1}
scenario:
  steps:
  - at: 0
    action: silence
    nodes: [a-1]
  - at: 65
    action: not-ready
    nodes: [a-1]
  - at: 120
    action: recover
    nodes: [a-1]
  until: 165
judge: {widest: 32}
