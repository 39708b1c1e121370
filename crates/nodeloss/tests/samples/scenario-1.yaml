# Scenario format 1, with every key and action. Frozen: each later release must read it unchanged.
version: 1
heartbeats: exact
settings: {node-monitor-grace-period: 24s, node-eviction-rate: 0.5}
steps:
- {at: 0, action: silence, nodes: [a-1]}
- {at: 10, action: cordon, nodes: [a-2]}
- {at: 20.5, action: not-ready, nodes: [b-1]}
- {at: 1m, action: recover, nodes: [b-1]}
- {at: 120, action: restart-controller}
- {at: 150, action: out-of-service, nodes: [a-1]}
- {at: 200, action: delete-node, nodes: [a-1]}
- {at: 220, action: terminate, nodes: [c-2]}
until: 400
