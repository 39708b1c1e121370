heartbeats: exact
settings: {node-monitor-grace-period: 23s, node-monitor-period: 3s, node-eviction-rate: 0.5}
steps:
- at: 0
  action: silence
  nodes: [a-1, a-2, a-3]
until: 70
