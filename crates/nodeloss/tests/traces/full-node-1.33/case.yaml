about: On 1.33 the taint waits for the pass that marks 80 pods.
version: 1.33.4
nodes:
- {zone: a, count: 3}
workloads:
- name: web
  startOn: [a-1]
  tolerate: {unreachable: 15, not-ready: 15}
  replicas: 80
  service: true
scenario:
  steps:
  - at: 0
    action: silence
    nodes: [a-1]
  until: 120
judge: {widest: 25}
