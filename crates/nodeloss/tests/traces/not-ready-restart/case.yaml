about: The controller restarts while a node reports Ready=False.
nodes:
- {zone: a, count: 3}
workloads:
- name: web
  replicas: 3
  spread: host
  spreadOptions: {nodeTaintsPolicy: Honor}
  service: true
  tolerate: {unreachable: 60, not-ready: 60}
- name: more
  startOn: [a-1]
  tolerate: {unreachable: 60, not-ready: 60}
  replicas: 4
  service: true
scenario:
  steps:
  - at: 0
    action: not-ready
    nodes: [a-1]
  - {at: 30, action: restart-controller}
  until: 110
judge: {widest: 8}
