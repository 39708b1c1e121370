about: The pod with the shorter toleration takes the last room.
nodes:
- {zone: a, count: 1, cpu: 8}
- {zone: b, count: 2, cpu: 3}
workloads:
- name: early
  startOn: [a-1]
  tolerate: {unreachable: 5, not-ready: 5}
  cpu: 2
  replicas: 2
- name: late
  startOn: [a-1]
  tolerate: {unreachable: 25, not-ready: 25}
  cpu: 2
scenario:
  steps:
  - at: 0
    action: silence
    nodes: [a-1]
  until: 100
