heartbeats: exact
steps:
- at: 0
  action: silence
  nodes: [a-1, a-2, a-3]
until: 125
