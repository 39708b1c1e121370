about: A grace period that is no multiple of the monitor period, and a faster rate.
nodes:
- {zone: a, count: 6}
workloads:
- name: web
  replicas: 6
  spread: host
  spreadOptions: {nodeTaintsPolicy: Honor}
  service: true
  tolerate: {unreachable: 10, not-ready: 10}
scenario:
  settings: {node-monitor-grace-period: 23s, node-monitor-period: 3s, node-eviction-rate: 0.5}
  steps:
  - at: 0
    action: silence
    nodes: [a-1, a-2, a-3]
  until: 70
judge: {widest: 10}
