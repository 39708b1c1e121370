heartbeats: exact
steps:
- at: 0
  action: cordon
  nodes: [a-3]
- at: 3
  action: silence
  nodes: [a-1]
until: 85
