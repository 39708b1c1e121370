about: A silent node comes back with Ready=False, and is dumped while the countdown
  from its silence still runs.
nodes:
- {zone: a, count: 3}
workloads:
- name: web
  replicas: 3
  spread: host
  spreadOptions: {nodeTaintsPolicy: Honor}
  service: true
  tolerate: {unreachable: 50, not-ready: 50}
scenario:
  steps:
  - at: 0
    action: silence
    nodes: [a-1]
  - at: 65
    action: not-ready
    nodes: [a-1]
  until: 115
dumpAt: 80
