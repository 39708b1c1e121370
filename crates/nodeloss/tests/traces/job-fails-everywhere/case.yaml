about: A Job out of retries deletes its pods on healthy nodes too.
nodes:
- {zone: a, count: 3}
workloads:
- name: job
  kind: Job
  apart: true
  replicas: 2
  startOn: [a-1, a-2]
  tolerate: {unreachable: 10, not-ready: 10}
  job: {parallelism: 2, completions: 2, backoffLimit: 0}
- name: many
  startOn: [a-1]
  tolerate: {unreachable: 10, not-ready: 10}
  kind: Job
  replicas: 3
  job: {parallelism: 3, completions: 3}
scenario:
  steps:
  - at: 0
    action: silence
    nodes: [a-1]
  until: 125
judge: {widest: 38}
