about: One of two lost nodes is fenced under an OrderedReady StatefulSet.
nodes:
- {zone: a, count: 5}
workloads:
- name: db
  kind: StatefulSet
  replicas: 3
  apart: true
  startOn: [a-1, a-2, a-3]
  tolerate: {unreachable: 10, not-ready: 10}
- name: db2
  kind: StatefulSet
  replicas: 2
  apart: true
  startOn: [a-1, a-2]
  tolerate: {unreachable: 10, not-ready: 10}
- {name: agent, kind: DaemonSet}
scenario:
  steps:
  - at: 0
    action: silence
    nodes: [a-1, a-2]
  - at: 90
    action: out-of-service
    nodes: [a-2]
  until: 130
judge: {widest: 22}
