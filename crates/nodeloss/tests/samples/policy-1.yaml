# Frozen: each later release must read this file, and give it the same meaning.
version: 1
cluster-default: {not-ready: 200, unreachable: 300}
rules:
- name: canaries
  selector: track in (canary, test)
  seconds: keep
- name: web
  namespaces: [prod, team-*]
  selector: tier=web,!legacy,example.com/speed!=slow
  owners: [Deployment]
  seconds: 30
- name: caches
  owners: [StatefulSet]
  selector: cache
  seconds: {not-ready: 2m, unreachable: 45}
- name: uploads
  selector: app=uploads
  stateful: true
  seconds: 90
- name: batch
  owners: [Job, Pod, Workflow]
  namespaces: [team-a]
  seconds: {not-ready: 200, unreachable: 8760h}
- namespaces: [prod, nodeloss]
  seconds: 60
