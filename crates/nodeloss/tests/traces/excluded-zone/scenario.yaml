heartbeats: exact
steps:
- at: 0
  action: silence
  nodes: [x-1, x-2, x-3]
until: 100
