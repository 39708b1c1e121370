# An example of a toleration policy. docs/reference/policy.md describes the format.
version: 1
rules:
- name: system
  namespaces: [kube-system]
  seconds: keep
- name: stateless
  owners: [Deployment]
  seconds: 30
