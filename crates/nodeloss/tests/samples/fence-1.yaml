# Frozen: each later release must read this.
version: 1
after: 30s
max-down: 40%
max-fenced: 1
nodes:
- names: [db-1]
  methods:
  - agent: fence_ipmilan
    options:
      ip: 192.0.2.11
      lanplus: 1
      username: fencer
      password: {secret: kube-system/bmc, key: db-1}
    timeout: 30s
    attempts: 3
  - command: [/usr/local/bin/pdu, --outlet, "7"]
- names: [worker-*]
  selector: node-restriction.kubernetes.io/power=redfish
  methods:
  - agent: fence_redfish
    options:
      ip: "{node}.bmc.example"
      ssl_secure: true
      password: {file: "/etc/bmc/{node}"}
