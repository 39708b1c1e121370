about: Each healthy spell starts the countdown again.
nodes:
- {zone: a, count: 3}
workloads:
- name: web
  replicas: 3
  spread: host
  spreadOptions: {nodeTaintsPolicy: Honor}
  service: true
  tolerate: {unreachable: 40, not-ready: 40}
- name: short
  startOn: [a-1]
  tolerate: {unreachable: 10, not-ready: 10}
scenario:
  steps:
  - at: 0
    action: not-ready
    nodes: [a-1]
  - at: 30
    action: recover
    nodes: [a-1]
  - at: 42
    action: not-ready
    nodes: [a-1]
  - at: 72
    action: recover
    nodes: [a-1]
  - at: 85
    action: silence
    nodes: [a-1]
  until: 195
judge: {widest: 32, certain: false}
