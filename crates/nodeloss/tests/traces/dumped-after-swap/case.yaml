about: Ready=False, then silence, dumped while the countdowns from the first taint
  still run.
nodes:
- {zone: a, count: 3}
workloads:
- name: same
  startOn: [a-1]
  tolerate: {unreachable: 120, not-ready: 120}
- name: shorter
  startOn: [a-1]
  tolerate: {not-ready: 150, unreachable: 20}
- name: longer
  startOn: [a-1]
  tolerate: {not-ready: 100, unreachable: 130}
- name: then-forever
  startOn: [a-1]
  tolerate: {not-ready: 100, unreachable: forever}
scenario:
  steps:
  - at: 0
    action: not-ready
    nodes: [a-1]
  - at: 10
    action: silence
    nodes: [a-1]
  until: 165
dumpAt: 90
